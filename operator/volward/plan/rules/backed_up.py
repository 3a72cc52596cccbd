"""A volume that has a backup never starts empty without a token, also where the ledger is lost."""

from msgspec.structs import replace

from volward.model.backup import Backup
from volward.model.decision import Reason
from volward.model.ops import RecordSeries
from volward.model.sources import Restored
from volward.model.volume import digest
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import backup_looks, restore_line


def checked(ctx: VolumeContext, proposal: Proposal) -> Proposal:
    """Hold the creation of a volume until it is known to have no backup."""
    edit, entry = proposal.edit, ctx.entry
    if not isinstance(edit, edits.Create) or edit.mode != "create" or proposal.disk:
        return proposal
    if isinstance(edit.source, Restored) or (entry and (entry.intent or entry.abandoned)):
        return proposal
    if blocker := objection(ctx):  # guard: backed-up-never-starts-empty
        return replace(proposal, blockers=(blocker, *proposal.blockers))
    series = ctx.inputs.series(ctx.key)
    if proposal.ops and series and series.newest and series.newest.series == series.id:
        anew = RecordSeries(series.volume, series.begun_anew(ctx.inputs.now))
        return replace(proposal, ops=(anew, *proposal.ops))
    return proposal


def objection(ctx: VolumeContext) -> Reason | None:
    """Return why a volume without a disk may not simply get a new disk, if so."""
    if ctx.disk or ctx.spec.declared_mode != "create":
        return None
    if not backup_looks.is_listed(ctx.inputs, ctx.spec):
        return backup_looks.pending(ctx.inputs, ctx.spec)
    series = ctx.inputs.series(ctx.key)
    if series is None or series.newest is None:
        return _under_its_former_id(ctx)
    token = _token(ctx, series.newest)
    if token in ctx.settings.discard_once:
        return None
    is_set_lost = not any(map(ctx.inputs.has_disk, ctx.inputs.members(ctx.spec)))
    offer = restore_line.offer(ctx, with_its_set=is_set_lost)
    return reasons.backups.has_backups(
        offer + reasons.token_line(ctx.spec, token, "To start empty")
    )


def _under_its_former_id(ctx: VolumeContext) -> Reason | None:
    """Block a renamed volume that was lost before its first backup under the new ID."""
    formers = ctx.spec.meant_by(ctx.settings.renamed_from)[:1]
    earlier = [each for key in formers for each in ctx.inputs.backups_of(key)]
    if not earlier or (token := _token(ctx, earlier[-1])) in ctx.settings.discard_once:
        return None
    offer = reasons.backups.offer_of_former_id(earlier[-1], ctx.inputs.now)
    return reasons.backups.has_backups(
        offer + reasons.token_line(ctx.spec, token, "To start empty")
    )


def _token(ctx: VolumeContext, newest: Backup) -> str:
    """Return a token for one backup series, so a token left in git covers no later loss."""
    return digest(ctx.key[:3], newest.series)
