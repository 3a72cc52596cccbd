"""A host volume that was set aside: kept, or deleted after its grace."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.ledger import Entry
from volward.model.live import Live, Unknown
from volward.model.ops import Delete, Deregister, Record, Rename
from volward.model.usage import Claim
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import folders, identity, names
from volward.plan.inputs import PlanInputs
from volward.plan.rules import grace


def decide(inputs: PlanInputs, entry: Entry) -> Decision | None:
    """None for a volume that simply stays where it is."""
    ctx = context(inputs, entry)
    if ctx is None or identity.in_swap(inputs, entry):
        return None
    spec = identity.declaring(inputs, entry)
    wanted_back = spec is not None and identity.wants_back(inputs, spec, entry)
    retired = grace.Retired(ctx, entry, spec, wanted_back)
    if retired.is_due:
        return purge(inputs, entry) if ctx.live or entry.is_doomed else None
    return retired.kept() or _hidden_again(ctx, entry)


def context(inputs: PlanInputs, entry: Entry) -> VolumeContext | None:
    """None if it could not be read."""
    assert entry.disk
    live = names.find(inputs, entry.key, entry.disk.id, entry.former_key.id)
    if isinstance(live, Unknown):
        return None
    return replace(VolumeContext.without_file(inputs, entry, live), notes=())


def _hidden_again(ctx: VolumeContext, entry: Entry) -> Decision | None:
    """A purge that was cut off, and is no longer due, has left it under its old name."""
    have = ctx.live.volume if ctx.live else None
    if have is None or have.name == entry.key.id or not ctx.inputs.is_up(have.node_id):
        return None
    return ctx.in_sync(names.out_of_reach(have, entry.key.id))


def purge(inputs: PlanInputs, entry: Entry) -> Decision:
    """Deletes a retired volume, if it is still as the ledger set it aside."""
    ctx, disk = context(inputs, entry), entry.disk
    assert disk
    if ctx is None:
        return VolumeContext.without_file(inputs, entry).decide("delete", reasons.csi.HIDDEN)
    if parent := identity.in_swap(inputs, entry):
        return ctx.decide("delete", reasons.csi.still_needed(parent.key))
    if ctx.live is None:
        gone = reasons.csi.DELETED if entry.is_doomed else reasons.host.forgotten(disk)
        return ctx.decide("delete", gone, Record(entry.key, None))
    have = ctx.live.volume
    if have.capabilities or not entry.holds(have):  # guard: purge-only-what-was-set-aside
        return ctx.decide("delete", reasons.host.changed_by_hand(entry.key))
    other = folders.other_user(inputs, have) if have.plugin_id else ""
    if other:  # guard: shared-host-is-not-purged
        return ctx.decide("delete", reasons.host.shares_its_folder(other))
    decision = _delete(ctx, entry, ctx.live)
    return replace(decision, data="erased") if have.plugin_id else decision


def _delete(ctx: VolumeContext, entry: Entry, live: Live) -> Decision:
    have, reason = live.volume, reasons.csi.purged(entry.former_key)
    if not ctx.inputs.is_up(have.node_id):
        node = ctx.inputs.cluster.nodes.get(have.node_id)
        advice = reasons.host.purge_stranded_advice(have, entry.key)
        return ctx.decide("delete", reasons.host.stranded(have, node, advice))
    if claims := _claims(ctx, entry, have):  # guard: held-host-is-not-purged
        return ctx.wait_for(claims, "delete")
    if back := _old_name(ctx, entry, have):
        return ctx.decide("delete", reason, back)
    take_away = Delete(have, jobs_count=False) if have.plugin_id else Deregister(have, "listed")
    ops = *ctx.record(entry.doomed()), take_away, Record(entry.key, None)
    decision = ctx.decide("delete", reason, *ops)
    return decision if entry.is_doomed else replace(decision, undo=(Record(entry.key, entry),))


def _claims(ctx: VolumeContext, entry: Entry, have: Volume) -> list[Claim]:
    """Those on its node by its old name count too, unless another volume there has that."""
    name = entry.former_key.id
    claims = ctx.usage.claims(replace(have, name=entry.key.id))
    if names.is_taken(ctx.inputs, have, name):
        return claims
    return claims + ctx.usage.holders(replace(have, name=name))


def _old_name(ctx: VolumeContext, entry: Entry, have: Volume) -> Rename | None:
    """Deleted under that name, it is the one that its plugin knows, and its node frees the name."""
    name, node = entry.former_key.id, ctx.inputs.cluster.nodes[have.node_id]
    has_passed_on = node.volumes.get(name, have.id) != have.id
    if have.name == name or has_passed_on or names.is_taken(ctx.inputs, have, name):
        return None
    back = names.out_of_reach(have, name)
    return None if ctx.failure(back, Fault.STALE, Fault.GONE) else back
