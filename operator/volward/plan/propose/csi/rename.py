"""`renamed_from`: the same CSI disk under a new ID, with no copy and no delete."""

from msgspec.structs import replace

from volward.model.decision import Change, Reason
from volward.model.entry import (
    InService,
    RemovalPolicy,
)
from volward.model.live import Live, Unknown
from volward.model.ops import (
    Deregister,
    Evaluate,
    Op,
    Record,
    RecordOp,
    RecordSnapshot,
    Register,
)
from volward.model.secrets import masked
from volward.model.volume import Key, Volume
from volward.plan import edits, reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import foreign, preview, update
from volward.plan.rules import replaced, timing


def decide(ctx: VolumeContext) -> Proposal | None:
    """Return the next step of a rename, or None once there is nothing left to rename."""
    former, inputs = ctx.spec.former_key, ctx.inputs
    if former is None:
        return None
    found = inputs.cluster.observed(former)
    if isinstance(found, Unknown):
        return ctx.propose(edits.Rename(), reasons.unreadable(found.reason))
    old = found[0] if found else None
    old_entry = inputs.entry(former) if inputs.has_disk(former) else None
    disk = old.volume if old else old_entry and old_entry.disk
    if not disk:
        return None if ctx.disk else _from_removed(ctx, former)
    has_disk = inputs.has_disk(ctx.key)
    if has_disk and ctx.disk and ctx.disk.storage != disk.storage:
        return None  # done long ago, and the former ID may have a new use

    if obstacle := _obstacle(ctx, former, disk):
        return _step(ctx, former, disk, obstacle)
    if old is None and old_entry and not has_disk:
        moved = Record(ctx.key, ctx.declared(old_entry).renamed(ctx.key, ctx.want.name, disk))
        return _step(ctx, former, disk, reasons.csi.RENAMED, *ctx.wake_jobs(), moved)
    if old is None:
        forget = *_move_records(ctx, former), Record(former, None)
        return _step(ctx, former, disk, reasons.csi.RENAMED, *forget)
    if old_entry and replaced.has_another_disk(ctx.want, old_entry, old):
        settled = foreign.decide(_under_former_id(ctx, former, old, old_entry))
        assert settled
        return replace(settled, key=ctx.key)
    return foreign.spare_snapshots_first(
        inputs, old_entry, old, _move_id(ctx, former, old, old_entry)
    )


def _under_former_id(
    ctx: VolumeContext, former: Key, old: Live, old_entry: InService | None
) -> VolumeContext:
    spec = replace(ctx.spec, key=former, volume=replace(ctx.want, id=former.id))
    return VolumeContext.of(ctx.inputs, spec, old_entry, old)


def _move_id(ctx: VolumeContext, former: Key, old: Live, old_entry: InService | None) -> Proposal:
    disk = old.volume
    if claims := ctx.claims(old):
        waiting = reasons.in_use(claims, former.namespace)
        if ctx.live and not ctx.live.allocations:
            # With both IDs registered, two jobs could write to a disk that takes one writer.
            return _step(ctx, former, disk, waiting, Deregister(ctx.live.volume, "listed"))
        return _wait(ctx, former, old, old_entry, waiting)
    if ctx.live:
        drop = _step(ctx, former, disk, reasons.csi.RENAMED, Deregister(disk))
        return drop.at("committed")
    if trouble := ctx.inputs.plugin(disk.plugin_id).trouble:
        return _step(ctx, former, disk, reasons.plugin_down(trouble))
    adoption = () if old_entry else (Record(former, _adopted(ctx, former, old)),)
    renamed = replace(disks.registration(ctx, disk), name=ctx.want.name or disk.name)
    # If the edit is reverted, an entry with no disk tells that the new ID is volward's to drop.
    begun = ctx.record(ctx.synced(None).sent(replace(masked(ctx.want), name=renamed.name)))
    return _step(ctx, former, disk, reasons.csi.RENAMED, *adoption, *begun, Register(renamed))


def _wait(
    ctx: VolumeContext, former: Key, old: Live, old_entry: InService | None, reason: Reason
) -> Proposal:
    """Wait for the rename. Meanwhile the disk grows and gets new secrets under its former ID."""
    harmless = update.harmless(_under_former_id(ctx, former, old, old_entry), old)
    goes_on = harmless.state == "ready" or harmless.snapshots
    if ctx.live or not goes_on:  # guard: growth-beside-a-rename
        return _step(ctx, former, old.volume, reason)
    if old_entry is None:  # it is adopted when the rename begins
        ops = (op for op in harmless.ops if not isinstance(op, Record | Evaluate))
        harmless = replace(harmless, ops=tuple(ops))
    return replace(_step(ctx, former, old.volume, reason, grown=True), interim=harmless)


def _step(
    ctx: VolumeContext, former: Key, disk: Volume, reason: Reason, *ops: Op, grown: bool = False
) -> Proposal:
    removed = ctx.inputs.removed(former)
    past = ctx.inputs.entry(former) or (removed.brought_back() if removed else None)
    edit = edits.Rename(changes=(Change("id", former.id, ctx.key.id),))
    step = replace(ctx.propose(edit, reason, *ops), size=disk.capacity or disk.capacity_min)
    renamed = replace(disk, name=ctx.want.name or disk.name)
    return preview.with_later_edits(ctx, renamed, past, step, grown=grown)


def _from_removed(ctx: VolumeContext, former: Key) -> Proposal | None:
    removed = ctx.inputs.removed(former)
    if not removed or not removed.disk or former in ctx.inputs.specs:
        return None
    if waiting := timing.open_delete(ctx.inputs, removed):
        return _step(ctx, former, removed.disk, waiting)
    back = ctx.declared(removed.brought_back()).renamed(ctx.key, ctx.want.name, removed.disk)
    ops = *_move_records(ctx, former), Record(ctx.key, back)
    return _step(ctx, former, removed.disk, reasons.csi.renamed_from_removed(removed.key), *ops)


def _move_records(ctx: VolumeContext, former: Key) -> list[RecordOp]:
    """Move retired disks and snapshots to the new ID, so that they can still be restored."""
    retired, snapshots = ctx.inputs.retired_from(former), ctx.inputs.snapshots.of(former)
    return [
        *(Record(each.key, each.followed_rename(ctx.key.id)) for each in retired),
        *(RecordSnapshot(each.name, each.followed_rename(ctx.key)) for each in snapshots),
    ]


def _obstacle(ctx: VolumeContext, former: Key, disk: Volume) -> Reason | None:
    inputs = ctx.inputs
    old_entry = inputs.entry(former)
    if former in inputs.specs or former in inputs.desired.held:
        return reasons.csi.former_is_declared(former)
    if former in inputs.owners:
        return reasons.csi.former_has_owner(former, inputs.owners[former])
    if old_entry and old_entry.intent:
        return reasons.csi.former_is_in_swap(former, old_entry.intent)
    if ctx.disk and ctx.disk.storage != disk.storage:
        return reasons.csi.both_exist(ctx.key, former)
    if disk.plugin_id != ctx.want.plugin_id:
        return reasons.csi.former_is_elsewhere(former, disk.plugin_id)
    return None


def _adopted(ctx: VolumeContext, former: Key, old: Live) -> InService:
    entry = ctx.in_mode(disks.inferred_mode(ctx)).synced(old)
    return entry.declared(former, entry.path, RemovalPolicy("retain", entry.grace))
