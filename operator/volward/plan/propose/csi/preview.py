"""What follows once a CSI disk has its ID again. A plan announces that beside its next steps."""

from msgspec.structs import replace

from volward.model.entry import (
    InService,
)
from volward.model.volume import Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import means
from volward.plan.rules import consent, restore_line


def with_later_edits(
    ctx: VolumeContext,
    disk: Volume,
    past: InService | None,
    proposal: Proposal,
    *,
    grown: bool = False,
) -> Proposal:
    """Add the restore, recreate and growth that the file will ask of a disk with entry `past`."""
    changes, sizing = disks.fixed_changes(ctx, disk), disks.sizing(ctx, disk)
    restore, notes = restore_line.still_to_come(ctx, past.restored_from) if past else (None, [])
    conflict = consent.conflict(replace(ctx, entry=past), disk, changes, sizing.too_large)
    then = restore and replace(restore, changes=())
    if conflict and not restore:
        is_allowed = ctx.settings.recreate != "never"
        then = edits.Replace(means.for_recreate(ctx, disk, conflict).source if is_allowed else None)
        changes, notes = list(conflict.changes), [reasons.then_recreated(then.source)]
    if sizing.grows:
        notes += [] if grown else [f"then {reasons.grows(disk, sizing.sizes[0]).text}"]
        changes += fields.size_changes(disk.sizes, sizing.sizes)
    changes += restore.changes if restore else ()
    return ctx.followed_by(proposal, then, changes).noting(*notes)
