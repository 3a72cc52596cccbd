"""The snapshot that a change waits for. `plan.snapshots` takes it, once it is recorded."""

from msgspec.structs import replace

from volward.model.live import Live
from volward.model.ops import RecordSnapshot
from volward.model.snapshot import Snapshot
from volward.model.take import Kind
from volward.model.volume import digest
from volward.plan import reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal

_FRESH_FOR = 24 * 3600.0  # for a snapshot of a volume in use, whose change keeps failing


def snapshot(ctx: VolumeContext, source: Live, kind: Kind, *change: object) -> Snapshot:
    """Return the snapshot recorded for this change if it is still fresh, or else a new one."""
    now, tag = ctx.inputs.now, digest(source.volume.storage, *change)
    index = 0 if source.allocations else source.index
    for each in reversed(ctx.inputs.snapshots.of(ctx.key)):
        if (each.kind, each.change) != (kind, tag) or each.deleting:
            continue
        if not each.snapshot_id:
            return each  # a pending snapshot succeeds or fails before another is begun
        is_fresh = each.index == index and (index or now < each.time + _FRESH_FOR)
        if is_fresh and not each.spoiled:  # guard: snapshot-is-fresh
            return each
    new = disks.new_snapshot(ctx.inputs, ctx.key, source.volume, kind).for_change(tag, index)
    return new.wished_for() if kind == "before_change" and _may_be_in_a_point(ctx) else new


def _may_be_in_a_point(ctx: VolumeContext) -> bool:
    settings = ctx.settings
    return bool(settings.hooks or settings.is_set or ctx.inputs.mates.of(ctx.key))


def after(ctx: VolumeContext, needed: Snapshot, proposal: Proposal) -> Proposal:
    """Hold a proposal until the `needed` snapshot is ready, recording the snapshot if it is new."""
    proposal = replace(proposal, snapshots=(needed.name,))
    if needed.is_usable:  # guard: change-waits-for-its-snapshot
        return proposal
    if needed.name not in ctx.inputs.snapshots.named:
        why, record = replace(proposal.why, cause="snapshot"), RecordSnapshot(needed.name, needed)
        return replace(proposal, why=why, ops=(record,), sequel=()).noting(
            reasons.snapshots.TAKEN_FIRST
        )
    error = ctx.inputs.snapshot_trouble(needed)
    blocker = (
        reasons.snapshots.awaited_fails(needed, error)
        if error
        else reasons.snapshots.awaited(needed)
    )
    return replace(proposal, ops=(), sequel=()).blocked_by(blocker)


def before_change(ctx: VolumeContext, live: Live, proposal: Proposal, *change: object) -> Proposal:
    """Hold a growth or recreate for its `before_change` snapshot, or announce that snapshot."""
    if not ctx.settings.snapshots.before_change:
        return proposal
    plugin = ctx.inputs.plugin(live.volume.plugin_id)
    if not plugin.can_snapshot and not plugin.trouble:  # guard: no-snapshot-no-change
        return replace(proposal, ops=()).blocked_by(
            reasons.snapshots.unprotected(reasons.snapshots.not_supported(plugin.id))
        )
    if proposal.state != "ready":
        return proposal.noting(reasons.snapshots.TAKEN_FIRST)
    return after(ctx, snapshot(ctx, live, "before_change", *change), proposal)
