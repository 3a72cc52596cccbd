"""A host volume that vanished from Nomad."""

from msgspec.structs import replace

from volward.model.entry import Lost
from volward.model.errors import Fault
from volward.model.ops import Register
from volward.plan import edits, reasons
from volward.plan.backends.host.placement import Placer
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.host import create, preview, restore_from
from volward.plan.rules import consent, restore_line

_EMPTY = edits.Recover(starts_empty=True)


def decide(ctx: VolumeContext, placer: Placer) -> Proposal | None:
    entry = ctx.entry
    if entry is None or entry.disk is None:
        return None
    disk = entry.disk
    if isinstance(entry, Lost):
        if restored := restore_from.decide(ctx, placer):
            return restored
        return create.make(ctx, placer, _EMPTY, entry, disk, reasons.starts_empty(entry.lost))
    if ctx.want.host_path and not disk.plugin_id:
        reason = reasons.host.REGISTERED_AGAIN
        return create.make(ctx.in_mode("register"), placer, edits.Recover(), entry, reason=reason)
    # With no plugin, since Nomad would let that make a new, empty folder under the new ID.
    again = Register(replace(disk, id="", plugin_id="", constraints=()))
    if refused := create.refused_by_node(ctx, again):
        return ctx.propose(edits.Recover(), refused)
    if not ctx.failure(again, Fault.GONE):
        return preview.with_later_edits(
            ctx, entry, ctx.propose(edits.Recover(), reasons.host.vanished(disk), again)
        )
    if ctx.settings.recreate == "never":
        return ctx.propose(edits.Recover(), reasons.host.folder_gone(disk))
    if restored := restore_from.decide(ctx, placer):
        return restored
    token, way_back = consent.token(ctx, disk.id), restore_line.offer(ctx)
    if way_back and not consent.has_token(ctx, token):  # guard: backup-beats-an-empty-folder
        offers = way_back + reasons.token_offer(ctx.spec, token)
        return ctx.propose(edits.Recover(), reasons.backups.folder_gone(disk, offers))
    lost, reason = entry.lost_disk("create"), reasons.starts_empty(disk.host_path)
    return create.make(ctx.in_mode("create"), placer, _EMPTY, lost, disk, reason)
