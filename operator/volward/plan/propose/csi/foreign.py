"""A live CSI volume that somebody else has made in place of the volume that volward made."""

from msgspec.structs import replace

from volward.model.entry import (
    InService,
)
from volward.model.live import Live
from volward.model.ops import Record
from volward.plan import edits, reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import preview
from volward.plan.rules import replaced, restore_line


def decide(ctx: VolumeContext) -> Proposal | None:
    entry, live = ctx.entry, ctx.live
    if entry is None or entry.disk is None or live is None:
        return None
    if replaced.has_another_disk(ctx.want, entry, live):
        missed = entry.missed(disks.retired_id(entry.disk), ctx.inputs.now)
        way_back = restore_line.offer(ctx)
        restores = isinstance(restore_line.asked(ctx), restore_line.Asked)
        proposal = replaced.decide(
            ctx, entry, live, Record(missed.key, missed), way_back=way_back, restores=restores
        )
        return (
            preview.with_later_edits(ctx, live.volume, entry, proposal)
            if proposal.ops
            else proposal
        )
    return _made_anew(ctx, entry, live) if replaced.may_be_made_anew(entry, live) else None


def _made_anew(ctx: VolumeContext, entry: InService, live: Live) -> Proposal:
    """Accept a volume that was created again by hand. It may be the old disk, so nothing blocks."""
    spared = replaced.spare(ctx.inputs.snapshots.of(ctx.key))
    reason = reasons.csi.made_anew(has_snapshots=bool(spared))
    seen = Record(ctx.key, entry.took_over(live, reason.text if spared else entry.note))
    return ctx.propose(edits.Update(), reason, *spared, *ctx.wake_jobs(), seen)


def spare_snapshots_first(
    inputs: PlanInputs, entry: InService | None, live: Live, step: Proposal
) -> Proposal:
    """Protect the snapshots of a disk that may have been made anew, before a rename or removal.

    Either gives the disk another record in Nomad, after which nothing would show the doubt.
    """
    is_suspect = entry and replaced.may_be_made_anew(entry, live)
    spared = replaced.spare(inputs.snapshots.of(live.volume.key)) if is_suspect else []
    if not (spared and step.ops):
        return step
    notes = *step.notes, reasons.csi.made_anew(has_snapshots=True).text
    return replace(step, ops=(*spared, *step.ops), notes=notes)


def at_adoption(ctx: VolumeContext, live: Live, proposal: Proposal) -> Proposal:
    """Protect the snapshots of any other disk that the volume had before it left the ledger."""
    others = (s for s in ctx.inputs.snapshots.of(ctx.key) if s.storage != live.volume.storage)
    spared = replaced.spare(others) if ctx.entry is None and proposal.ops else []
    return replace(proposal, ops=(*spared, *proposal.ops)) if spared else proposal
