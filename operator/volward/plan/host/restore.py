"""A host volume that vanished from Nomad."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.ops import Register
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import create, preview
from volward.plan.host.placement import Placer


def decide(ctx: VolumeContext, placer: Placer) -> Decision | None:
    entry = ctx.entry
    if entry is None or entry.disk is None:
        return None
    disk = entry.disk
    if entry.lost:
        return create.make(ctx, placer, "restore", entry, disk, reasons.starts_empty(entry.lost))
    if ctx.want.host_path and not disk.plugin_id:
        reason = reasons.host.REGISTERED_AGAIN
        return create.make(ctx.in_mode("register"), placer, "restore", entry, reason=reason)
    # With no plugin, since Nomad would let that make a new, empty folder under the new ID.
    again = Register(replace(disk, id="", plugin_id="", constraints=()))
    if refused := create.refused_by_node(ctx, again):
        return ctx.decide("restore", refused)
    if not ctx.failure(again, Fault.GONE):
        return preview.told(ctx, entry, ctx.decide("restore", reasons.host.vanished(disk), again))
    if ctx.settings.recreate == "never":
        return ctx.decide("restore", reasons.host.folder_gone(disk))
    lost, reason = entry.lost_disk(disk.host_path, "create"), reasons.starts_empty(disk.host_path)
    return create.make(ctx.in_mode("create"), placer, "restore", lost, disk, reason)
