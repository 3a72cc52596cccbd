"""What follows once a host volume is back. A plan announces that beside its next steps."""

from msgspec.structs import replace

from volward.model.entry import Entry, InService
from volward.model.sources import Empty, Existing, FilesOf, InPlace, Source
from volward.model.volume import Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.host import fit
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import consent, restore_line, sizes


def with_later_edits(ctx: VolumeContext, past: InService, proposal: Proposal) -> Proposal:
    """Add the restore, recreate and growth that the file will ask of the volume in `past`."""
    have, later = as_declared(past), replace(ctx, entry=past, mode=past.mode)
    want = fields.ignoring(ctx.want, have, ctx.settings.ignore)
    restore, notes = restore_line.still_to_come(ctx, past.restored_from)
    changes, then = fit.changes(later, have), restore and replace(restore, changes=())
    changes += restore.changes if restore else ()
    is_too_large = past.mode == "create" and sizes.host(want, have, past.applied).too_large
    if not restore and (conflict := consent.conflict(later, have, changes, is_too_large)):
        then = edits.Replace(_source(later, conflict))
        changes, notes = list(conflict.changes), [reasons.then_recreated(then.source)]
    if want.capacity_min > max(have.capacity, have.capacity_min):
        notes.append(f"then {reasons.grows(have, want.capacity_min).text}")
        changes += fields.size_changes(have.sizes, want.sizes)
    return ctx.followed_by(proposal, then, changes).noting(*notes)


def _source(ctx: VolumeContext, conflict: consent.Conflict) -> Source | None:
    if ctx.settings.recreate == "never":
        return None
    if ctx.mode == "register" and ctx.want.host_path:
        return Existing()
    if ctx.settings.copy == "in-place" and [c.field for c in conflict.changes] == ["plugin_id"]:
        return InPlace()
    return Empty() if consent.discards(ctx, conflict) else FilesOf()


def as_declared(entry: Entry) -> Volume:
    """Return the entry's volume, with the constraints that its file had last."""
    assert entry.disk
    return replace(entry.disk, constraints=entry.applied.constraints)
