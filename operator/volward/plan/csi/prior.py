"""The snapshot that a change waits for. `plan.snapshots` takes it, once it is recorded."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.live import Live
from volward.model.ops import RecordSnapshot
from volward.model.snapshot import Kind, Snapshot
from volward.model.volume import digest
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks

_FRESH_FOR = 24 * 3600.0  # for one of a volume in use, whose change keeps failing


def snapshot(ctx: VolumeContext, source: Live, kind: Kind, *change: object) -> Snapshot:
    """The one that was recorded for this change if it still serves, or else a new one."""
    now, tag = ctx.inputs.now, digest(source.volume.storage, *change)
    index = 0 if source.allocations else source.index
    for each in reversed(ctx.inputs.snapshots.of(ctx.key)):
        if (each.kind, each.change) != (kind, tag) or each.deleting:
            continue
        if not each.snapshot_id:
            return each  # whatever becomes of it, it is seen through before another is begun
        is_fresh = each.index == index and (index or now < each.time + _FRESH_FOR)
        if is_fresh and not each.spoiled:  # guard: snapshot-is-fresh
            return each
    return disks.new_snapshot(ctx.inputs, ctx.key, source.volume, kind).for_change(tag, index)


def after(ctx: VolumeContext, needed: Snapshot, decision: Decision) -> Decision:
    """The decision as it is once the snapshot is ready, and until then without its ops."""
    decision = replace(decision, snapshots=(needed.name,))
    if needed.is_usable:  # guard: change-waits-for-its-snapshot
        return decision
    if needed.name not in ctx.inputs.snapshots.named:
        notes = (*decision.notes, reasons.snapshots.TAKEN_FIRST)
        record = RecordSnapshot(needed.name, needed)
        return replace(decision, cause="snapshot", notes=notes, ops=(record,))
    if error := ctx.inputs.snapshot_trouble(needed):
        return replace(decision, ops=()).because(reasons.snapshots.awaited_fails(needed, error))
    return replace(decision, ops=()).because(reasons.snapshots.awaited(needed))


def before_change(ctx: VolumeContext, live: Live, decision: Decision, *change: object) -> Decision:
    """Holds a growth or a recreate as `before_change` asks. Such a wait is told ahead, too."""
    if not ctx.settings.snapshots.before_change:
        return decision
    plugin = ctx.inputs.plugin(live.volume.plugin_id)
    if not plugin.can_snapshot and not plugin.trouble:  # guard: no-snapshot-no-change
        reason = reasons.snapshots.unprotected(reasons.snapshots.not_supported(plugin.id))
        return replace(decision, ops=(), destroys=False).because(reason)
    if decision.state != "ready":
        return replace(decision, notes=(*decision.notes, reasons.snapshots.TAKEN_FIRST))
    return after(ctx, snapshot(ctx, live, "before_change", *change), decision)
