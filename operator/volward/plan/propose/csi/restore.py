"""A CSI volume that Nomad lacks and that has had a disk: it vanished, or is declared again."""

from msgspec.structs import replace

from volward.model.entry import InService, Lost, Retired
from volward.model.errors import Fault
from volward.model.ops import Create, Op, Record, Register
from volward.model.secrets import masked
from volward.model.volume import Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import preview, restore_from
from volward.plan.rules import consent, loss, refusals, restore_line, timing


def decide(ctx: VolumeContext) -> Proposal | None:
    entry = ctx.entry
    if ctx.live:
        if isinstance(entry, Lost) and not entry.holds(ctx.live.volume):
            return loss.report(ctx, entry.lost)
        return None
    if entry and entry.disk:  # guard: vanished-gets-its-own-disk
        return _vanished(ctx, entry, entry.disk)
    if removed := ctx.inputs.removed(ctx.key):
        return _declared_again(ctx, removed, removed.disk)
    return None


def _declared_again(ctx: VolumeContext, removed: Retired, disk: Volume) -> Proposal:
    if removed.is_doomed and ctx.inputs.cluster.observed(removed.key) == ():
        too_late = Record(ctx.key, removed.brought_back().lost_disk())
        way_back = restore_line.offer(ctx)
        reason = reasons.starts_empty(disk.external_id)
        reason = reasons.csi.lost_with_snapshots(disk, way_back) if way_back else reason
        return ctx.propose(edits.Recover(starts_empty=True), reason, too_late)
    if waiting := timing.open_delete(ctx.inputs, removed):
        return ctx.propose(edits.Recover(), waiting)
    reason, back = reasons.csi.declared_again(removed.key), Record(ctx.key, removed.brought_back())
    return preview.with_later_edits(
        ctx, disk, removed.brought_back(), ctx.propose(edits.Recover(), reason, back)
    )


def _vanished(ctx: VolumeContext, entry: InService, disk: Volume) -> Proposal:
    token = consent.token(ctx, disk.external_id)
    consents = consent.has_token(ctx, token)
    if ctx.mode == "register" and (consents or fields.other_storage(disk, ctx.want)):
        return ctx.propose(
            edits.Create("register"), reasons.csi.OTHER_STORAGE, Record(ctx.key, None)
        )
    if isinstance(entry, Lost) or consents:
        return _from_snapshot(ctx, disk, token) or _start_empty(ctx, entry, disk)
    if trouble := ctx.inputs.plugin(disk.plugin_id).trouble:
        moved = disk.plugin_id != ctx.want.plugin_id
        if (
            moved
            and restore_from.asks_for_a_backup(ctx)
            and (back := restore_from.into_vacant(ctx))
        ):
            return back
        offer = restore_line.offer(ctx) + reasons.token_offer(ctx.spec, token) if moved else ""
        return ctx.propose(edits.Recover(), reasons.plugin_down(trouble, offer))
    # Register the disk as it was. If the file differs, the usual rules apply afterwards.
    again = Register(disks.registration(ctx, disk))
    failure = ctx.failure(again, Fault.GONE)
    if failure is None:
        return _register_again(ctx, entry, disk, again)
    if _is_never_replaced(ctx):
        return ctx.propose(edits.Recover(), reasons.csi.disk_gone(disk, ctx.mode))
    if way_back := _from_snapshot(ctx, disk, token):
        return way_back
    offer = reasons.token_offer(ctx.spec, token)
    if not _may_be_replaced(ctx, disk):  # guard: loss-is-confirmed
        return ctx.propose(edits.Recover(), reasons.csi.loss_unconfirmed(disk, failure, offer))
    return _start_empty(ctx, entry, disk)


def _from_snapshot(ctx: VolumeContext, disk: Volume, token: str) -> Proposal | None:
    """Propose the restore that the file asks for, or else offer a restore."""
    if restored := restore_from.into_vacant(ctx):
        return restored
    way_back = "" if consent.has_token(ctx, token) else restore_line.offer(ctx)
    if way_back:  # guard: snapshot-beats-an-empty-disk
        offers = way_back + reasons.token_offer(ctx.spec, token)
        return ctx.propose(edits.Recover(), reasons.csi.lost_with_snapshots(disk, offers))
    return None


def _is_never_replaced(ctx: VolumeContext) -> bool:
    return ctx.mode == "register" or ctx.settings.recreate == "never"


def _may_be_replaced(ctx: VolumeContext, disk: Volume) -> bool:
    """Whether a disk that the plugin calls NotFound may be replaced by an empty disk.

    Some plugins say that of a disk that exists, so the plugin's list decides, if it has one.
    """
    listed = ctx.inputs.cluster.backing.get(disk.plugin_id)
    return ctx.settings.recreate == "discard" if listed is None else disk.external_id not in listed


def _register_again(
    ctx: VolumeContext, entry: InService, disk: Volume, again: Register
) -> Proposal:
    own = disks.file_for(ctx, disk)
    file, seal = masked(own), ctx.inputs.secrets.seal(own)
    applied = replace(entry.applied, secrets=file.secrets, mount_flags=file.mount_flags)
    done = Record(ctx.key, entry.sent(applied, seal).registered_again())
    # Only a register shows whether the disk is there, so a dry run tells of both outcomes.
    unsure = ctx.inputs.policy.dry_run and _would_be_replaced(ctx, disk)
    reason = reasons.csi.vanished(disk, may_start_empty=unsure)
    step = ctx.propose(edits.Recover(), reason, again, *ctx.wake_jobs(), done)
    return preview.with_later_edits(ctx, disk, entry, step)


def _would_be_replaced(ctx: VolumeContext, disk: Volume) -> bool:
    """Whether the volume would start empty, if its disk turned out to be gone."""
    if _is_never_replaced(ctx) or restore_line.offer(ctx):
        return False
    return ctx.inputs.plugin(disk.plugin_id).can_list or ctx.settings.recreate == "discard"


def _start_empty(ctx: VolumeContext, entry: InService, disk: Volume) -> Proposal:
    edit, refusal = edits.Recover(starts_empty=True), refusals.remembered(ctx)
    if blocker := ctx.plugin_down(ctx.want.plugin_id) or (
        refusal and reasons.refused_before(refusal)
    ):
        return ctx.propose(edit, blocker)
    file, reason = ctx.inputs.secrets.resolve(ctx.want), reasons.starts_empty(disk.external_id)
    create = Create(replace(file, name=disks.fresh_name(ctx, disk), external_id=""))
    missed = entry.missed(disks.retired_id(disk), ctx.inputs.now)
    ops: tuple[Op, ...] = *ctx.record(entry.lost_disk()), create
    if not isinstance(entry, Lost) and missed.key not in ctx.inputs.ledger.entries:
        ops = (Record(missed.key, missed),)
    return ctx.propose(edit, reason, *ops)
