"""A retired host volume: kept, or deleted after its grace."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Replacing, Retired
from volward.model.errors import Fault
from volward.model.live import Unknown
from volward.model.ops import Delete, Deregister, Op, Record, Rename
from volward.model.volume import Volume
from volward.plan import edits, gate, reasons
from volward.plan.backends.host import identity, names
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.retention import grace


def decide(inputs: PlanInputs, entry: Retired) -> Proposal | None:
    """Return the next step for a retired volume, or None if the volume simply stays."""
    ctx = context(inputs, entry)
    if ctx is None:
        return None
    spec = identity.declaring(inputs, entry)
    if parent := identity.in_swap(inputs, entry):
        return grace.purge_after_swap(ctx, entry, parent, spec) if ctx.live else None
    wanted_back = spec is not None and identity.wants_back(inputs, spec, entry)
    own = identity.entry_of(inputs, spec) if spec and wanted_back and ctx.live else None
    # In mid-swap a file briefly has no volume, which does not mean it wants the retired one back.
    if isinstance(own, Replacing) and (due := grace.purge_after_swap(ctx, entry, own, spec)):
        return due
    retired = grace.Grace(ctx, entry, spec, wanted_back)
    if retired.is_due:
        return purge(inputs, entry, "grace_ended") if ctx.live or entry.is_doomed else None
    return retired.kept() or _retire_name_again(ctx, entry)


def context(inputs: PlanInputs, entry: Retired) -> VolumeContext | None:
    """Return the retired volume's context, or None if the volume could not be read."""
    live = names.find(inputs, entry.key, entry.disk.id, entry.former_key.id)
    if isinstance(live, Unknown):
        return None
    return VolumeContext.without_file(inputs, entry, live)


def _retire_name_again(ctx: VolumeContext, entry: Retired) -> Proposal | None:
    """Restore the retired name of a volume whose purge was cut off and is no longer due."""
    have = ctx.live.volume if ctx.live else None
    if have is None or have.name == entry.key.id or not ctx.inputs.is_up(have.node_id):
        return None
    return ctx.in_sync(names.rename_unmountable(have, entry.key.id))


def purge(inputs: PlanInputs, entry: Retired, consent: gate.Consent = "purge_command") -> Proposal:
    """Delete a retired volume, if it is unchanged since the ledger set it aside."""
    ctx, disk = context(inputs, entry), entry.disk
    if ctx is None:
        return VolumeContext.without_file(inputs, entry).propose(
            edits.Purge(), reasons.retired.HIDDEN
        )
    if parent := identity.in_swap(inputs, entry):
        return ctx.propose(edits.Purge(), reasons.retired.still_needed(parent.key))
    if ctx.live is None:
        gone = reasons.retired.DELETED if entry.is_doomed else reasons.host.forgotten(disk)
        return ctx.propose(edits.Purge(only_forgets=True), gone, Record(entry.key, None))
    have = ctx.live.volume
    if have.capabilities or not entry.holds(have):  # guard: purge-only-what-was-set-aside
        return ctx.propose(edits.Purge(), reasons.host.changed_by_hand(entry.key))
    verdict = gate.authorize(inputs, ctx.live, consent, entry)
    if isinstance(verdict, Reason) and verdict.state == "blocked" and have.plugin_id:
        return ctx.propose(edits.Purge(), verdict)
    proposal = _delete(ctx, entry, have, verdict)
    return replace(proposal, edit=edits.Purge(only_forgets=not have.plugin_id))


def _delete(ctx: VolumeContext, entry: Retired, have: Volume, verdict: Delete | Reason) -> Proposal:
    """Delete the volume. Without a plugin it is only deregistered, unless it is in use."""
    reason = reasons.retired.purged(entry.former_key)
    if not ctx.inputs.is_up(have.node_id):
        node = ctx.inputs.cluster.nodes.get(have.node_id)
        advice = reasons.host.purge_stranded_advice(have, entry.key)
        return ctx.propose(edits.Purge(), reasons.host.stranded(have, node, advice))
    if isinstance(verdict, Reason) and verdict.claims:
        return ctx.propose(edits.Purge(), verdict)
    if back := _rename_back(ctx, entry, have):
        return ctx.propose(edits.Purge(), reason, back)
    take_away: Op = Deregister(have, "listed")
    if have.plugin_id:
        assert isinstance(verdict, Delete)
        take_away = verdict
    ops = *ctx.record(entry.doomed()), take_away, Record(entry.key, None)
    proposal = ctx.propose(edits.Purge(), reason, *ops)
    return proposal if entry.is_doomed else replace(proposal, undo=(Record(entry.key, entry),))


def _rename_back(ctx: VolumeContext, entry: Retired, have: Volume) -> Rename | None:
    """Restore the old name before the delete: the plugin knows it, and the node then frees it."""
    name, node = entry.former_key.id, ctx.inputs.cluster.nodes[have.node_id]
    has_passed_on = node.volumes.get(name, have.id) != have.id
    if have.name == name or has_passed_on or ctx.inputs.is_name_taken(have, name):
        return None
    back = names.rename_unmountable(have, name)
    return None if ctx.failure(back, Fault.STALE, Fault.GONE) else back
