"""Deleting an abandoned staging host volume."""

from collections.abc import Iterator

from msgspec.structs import replace

from volward.model import probes
from volward.model.decision import Reason
from volward.model.entry import Abandoned, InService
from volward.model.live import Live, Unknown
from volward.model.ops import Op, Record, Update
from volward.model.volume import STAGING_PREFIX
from volward.plan import edits, gate, reasons
from volward.plan.backends.host import identity, names
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal


def decide(inputs: PlanInputs, entry: Abandoned) -> Proposal | None:
    """Delete an abandoned staging volume. This never makes a plan differ or fail."""
    live = _find(inputs, entry)
    if isinstance(live, Unknown) or identity.in_swap(inputs, entry) or (live and entry.note):
        return None
    if entry.key.id in inputs.backups.scratch_ids:
        return None
    ctx, failure = VolumeContext.without_file(inputs, entry, live), inputs.failures.get(entry.key)
    ops = _next_ops(ctx, entry)
    if ops and not (failure and failure.op in (*ops, None)):
        return ctx.in_sync(*ops)
    why = f": {failure.message}" if failure else ""
    note = f"an unwanted new volume of {entry.former_key}, deleted as soon as that can be done"
    return ctx.noting(note + why).in_sync()


def purge(inputs: PlanInputs, entry: Abandoned) -> Proposal:
    """Handle `retired purge`, which also deletes a staging volume that volward has kept."""
    live = _find(inputs, entry)
    if isinstance(live, Unknown):
        return VolumeContext.without_file(inputs, entry).propose(
            edits.Purge(), reasons.retired.HIDDEN
        )
    ctx = VolumeContext.without_file(inputs, entry, live)
    if parent := identity.in_swap(inputs, entry):
        return ctx.propose(edits.Purge(), reasons.retired.still_needed(parent.key))
    if entry.key.id in inputs.backups.scratch_ids:
        return ctx.propose(edits.Purge(), reasons.retired.still_needed(entry.former_key))
    if ops := _next_ops(ctx, entry):
        return ctx.propose(edits.Purge(), reasons.retired.attempt_purged(entry.former_key), *ops)
    assert live
    have = live.volume
    if isinstance(refusal := gate.authorize(inputs, live, "given_up", entry), Reason):
        return ctx.propose(edits.Purge(), refusal)
    node, advice = inputs.cluster.nodes.get(have.node_id), reasons.host.give_up_advice(have)
    return ctx.propose(edits.Purge(), reasons.host.stranded(have, node, advice))


def unrecorded(inputs: PlanInputs) -> Iterator[Proposal]:
    """Record stray staging volumes: a killed process's create can land after the rollback."""
    staged = [
        each
        for each in inputs.cluster.hosts.volumes
        if each.name.startswith(STAGING_PREFIX) and each.id not in inputs.set_aside
        if not probes.is_probe(each) and each.host_path
        if each.name not in inputs.backups.scratch_ids
    ]
    every = inputs.ledger.entries.values() if staged else ()
    entries = [each for each in every if each.key.type == "host" and isinstance(each, InService)]
    for stray in staged:
        owners = [each for each in entries if names.is_staged_for(stray, each)]
        if owners and not any(each.intent for each in owners):
            given_up = owners[0].attempt_given_up(stray, inputs.now)
            yield VolumeContext.without_file(inputs, given_up).in_sync(Record(stray.key, given_up))


def _find(inputs: PlanInputs, entry: Abandoned) -> Live | Unknown | None:
    others = names.creation_name(entry.key.id), entry.former_key.id
    return names.find(inputs, entry.key, entry.disk.id, *others)


def _next_ops(ctx: VolumeContext, entry: Abandoned) -> tuple[Op, ...]:
    if ctx.live is None:
        return (Record(entry.key, None),)
    have = ctx.live.volume
    if not ctx.inputs.is_up(have.node_id):
        return ()
    if not have.name.startswith(STAGING_PREFIX):
        creation_name = replace(have, host_path=entry.disk.host_path)
        leave = names.free(have, have.name), names.rename_unmountable(creation_name, entry.key.id)
        return () if ctx.usage.holders(have) else leave
    delete = gate.authorize(ctx.inputs, ctx.live, "given_up", entry)
    if not isinstance(delete, Reason):
        return delete, Record(entry.key, None)
    if delete.cause != "shared_disk" or have.plugin_id == probes.PLUGIN or ctx.claims(ctx.live):
        return ()
    # Nomad cannot deregister a plugin's volume. Switched to mkdir, only an empty folder is deleted.
    harmless = replace(have, plugin_id=probes.PLUGIN, parameters={}, capacity_min=0, capacity_max=0)
    return (Update(harmless, "create", from_plugin=have.plugin_id),)
