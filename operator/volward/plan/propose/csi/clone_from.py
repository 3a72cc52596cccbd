"""A new CSI volume that must start as a copy: of its `clone_from`, or of its host volume."""

from functools import partial

from volward.model.live import Live
from volward.model.ops import Record
from volward.model.sources import SnapshotOf
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import prior
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import build, means
from volward.plan.rules import clone_source, copy_job, refusals


def decide(ctx: VolumeContext) -> Proposal | None:
    """Propose the copy for a volume that has never had a disk, if its file asks for one."""
    return clone_source.propose(ctx, partial(_copy, ctx))


def _copy(ctx: VolumeContext, live: Live) -> Proposal:
    have, refusal = live.volume, refusals.remembered(ctx)
    if refusal and not refusal.is_of_copy_method:
        return ctx.propose(edits.Create(), reasons.refused_before(refusal))
    source, why = means.choose(ctx, have, fields.fixed_changes(have, ctx.want), refusal)
    least = min(have.capacity, have.capacity_min or have.capacity)
    if 0 < ctx.want.capacity_max < least and ctx.settings.copy != "job":
        why = reasons.snapshots.too_small(have.capacity)
    if why or source is None:
        return ctx.propose(edits.Create(), reasons.not_a_copy(ctx.key, have.key, why))
    snapshot = prior.snapshot(ctx, live, "copy") if isinstance(source, SnapshotOf) else None
    intent = build.begin_vacant(ctx, have, source, snapshot)
    intent = intent.in_place_of_source() if have.type == "host" else intent
    if obstacle := build.obstacle(ctx, intent):
        return ctx.propose(edits.Create(), obstacle)
    record = Record(ctx.key, ctx.synced(None).swap_begun(intent))
    begin = ctx.propose(edits.of_swap(intent), reasons.csi.swap(intent), record)
    if intent.by_job:
        return copy_job.vetted_if_free(ctx, live, begin)
    return prior.after(ctx, snapshot, begin) if snapshot else begin
