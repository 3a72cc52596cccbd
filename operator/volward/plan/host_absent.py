"""A host volume that is not to be had: a new one, one that vanished, or one on a lost node."""

from msgspec.structs import replace

from volward.model.decision import Action, Decision
from volward.model.errors import Fault
from volward.model.ledger import Entry, Refusal
from volward.model.ops import Op, Record, Register
from volward.model.units import size
from volward.model.volume import Volume
from volward.plan import sets
from volward.plan.context import VolumeContext, emptied
from volward.plan.placement import Obstacle, Placer


def node_name(case: VolumeContext, node_id: str) -> str:
    node = case.inputs.cluster.nodes.get(node_id)
    return node.name if node else node_id


def stranded_advice(have: Volume) -> str:
    drop = f"nomad volume delete -type=host -force -namespace={have.namespace} {have.id}"
    return f"Bring the node back, or give it up: {drop}"


def stranded(case: VolumeContext, have: Volume) -> Decision | None:
    node = case.inputs.cluster.nodes.get(have.node_id)
    if node and node.ready:
        return None
    reason = f"stranded: node {node_name(case, have.node_id)} is {'down' if node else 'gone'}"
    if case.key.node == have.node_id:
        return case.decide("none", "waiting", reason, advice=stranded_advice(have))
    token = case.token(have.id)
    if not case.consents(token) or case.inputs.stale_checkout:
        advice = case.offer(token, "To start empty on another node")
        return case.decide("none", "waiting", reason, advice=advice)
    entry = case.entry_for(None)
    given_up = Record(case.key, replace(entry, abandoned=(*entry.abandoned, have.id)))
    decision = case.decide("recreate", "ready", f"{reason}; starts empty on another", given_up)
    return replace(decision, destroys=True)


def decide(case: VolumeContext, placer: Placer) -> Decision:
    entry = case.entry
    if entry and entry.intent:
        case.mode = case.spec.declared_mode
        if entry.intent.old.plugin_id:
            case.notes.append("the old volume has been erased")
        return replace(_make(case, placer, "recreate", entry, entry.intent.old), underway=True)
    if entry and entry.disk:
        return stranded(case, entry.disk) or _restore(case, placer, entry, entry.disk)
    case.mode = case.spec.declared_mode
    return _make(case, placer, case.mode, case.entry_for(None))


def _restore(case: VolumeContext, placer: Placer, entry: Entry, disk: Volume) -> Decision:
    if entry.lost:
        return _make(case, placer, "restore", entry, disk, emptied(entry.lost))
    if case.want.host_path and not disk.plugin_id:
        case.mode = "register"
        return _make(
            case, placer, "restore", entry, reason="it vanished from Nomad, and is registered again"
        )
    # With no plugin, since Nomad would let that make a new, empty folder under the new ID.
    again = Register(replace(disk, id="", plugin_id="", constraints=()))
    if not case.failure(again, Fault.GONE):
        reason = f"it vanished from Nomad; {disk.host_path} comes back, if it is still there"
        return _haunted(case, placer, "restore", again) or case.decide(
            "restore", "ready", reason, again
        )
    if case.settings.recreate == "never":
        advice = 'Bring the folder back, or remove recreate = "never" to get an empty one.'
        return case.decide(
            "restore", "blocked", f"it vanished, and so did {disk.host_path}", advice=advice
        )
    case.mode = "create"
    lost = replace(entry, lost=disk.host_path, mode="create")
    return _make(case, placer, "restore", lost, disk, emptied(disk.host_path))


def _make(
    case: VolumeContext,
    placer: Placer,
    action: Action,
    entry: Entry,
    replacing: Volume | None = None,
    reason: str = "",
) -> Decision:
    want, node = case.want, case.inputs.cluster.nodes.get(case.key.node)
    if case.settings.per_node and node and (want.constraints, node.id) in case.inputs.unfit:
        refusal = Refusal(sets.fitness(want, node), "the node does not meet the constraints")
        passed_over = replace(case.entry_for(None), refusal=refusal)
        return case.decide("none", "in_sync", "", Record(case.key, passed_over))
    target = placer.place(case, replacing)
    if isinstance(target, Obstacle):
        return case.decide(action, target.state, target.reason, advice=target.advice)
    where = f"node {node_name(case, target.nodes[0])}"
    op: Op = replace(target, volume=replace(target.volume, id="", host_path=""))
    if case.mode == "register":
        # Never with a plugin: Nomad's delete would run it on the path.
        op = Register(replace(want, id="", plugin_id=""))
        if case.entry and case.failure(op, Fault.GONE):
            advice = "Make the folder, or change host_path."
            return case.decide(action, "blocked", f"{where} has no {want.host_path}", advice=advice)
        reason = reason or f"{want.host_path} on {where}"
    elif want.constraints and not want.node_id:
        where = f"{where}, if it meets" if len(target.nodes) == 1 else "a node that meets"
        where += " the constraints"
    amount = f"{size(want.capacity_min)} " if want.capacity_min else ""
    reason = reason or f"{amount}with {want.plugin_id} on {where}"
    begin = case.record(replace(entry, placing=target.nodes[0]))
    return _haunted(case, placer, action, op) or case.decide(action, "ready", reason, *begin, op)


def _haunted(case: VolumeContext, placer: Placer, action: Action, op: Op) -> Decision | None:
    node = placer.ghost(case)
    if node is None or not case.failure(op, Fault.STALE):
        return None
    reason = f"node {node.name} has a volume of this name that the servers do not list"
    advice = (
        f"Its data is under the client's host_volumes_dir, in {node.volumes[case.want.name]}. "
        "Save it and clear the client's state. Until then nothing is made on another node."
    )
    return case.decide(action, "blocked", reason, advice=advice)
