"""A new volume starts as a copy of another, or not at all: by `clone_from`, or of a host volume."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.live import Live, Unknown
from volward.model.ops import Record
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import build, means, prior, swap
from volward.plan.rules import clone_source, copy_job, fields, replaced, retype


def decide(ctx: VolumeContext) -> Decision | None:
    """For a volume that has never had a disk."""
    inputs, sources = ctx.inputs, ctx.spec.clone_sources
    if former := retype.source(ctx):
        return retype.told(ctx, _copy(ctx, former)) if isinstance(former, Live) else former
    for key in sources:
        found = inputs.cluster.observed(key)
        if isinstance(found, Unknown):
            return ctx.decide("create", reasons.unreadable(f"clone_from: {found.reason}"))
        if found:
            return _copy(ctx, found[0])
        if waiting := clone_source.awaited(ctx, key):
            return waiting
    return ctx.decide("create", reasons.snapshots.no_clone_source(sources[0])) if sources else None


def _copy(ctx: VolumeContext, live: Live) -> Decision:
    if doubt := replaced.as_a_source(ctx.inputs, live):
        return ctx.decide("create", doubt)
    source, refusal = live.volume, swap.remembered_refusal(ctx)
    if refusal and not means.falls_to_the_next(refusal):
        return ctx.decide("create", reasons.refused_before(refusal))
    chosen, why = means.choose(ctx, source, fields.fixed_changes(source, ctx.want), refusal)
    least = min(source.capacity, source.capacity_min or source.capacity)
    if 0 < ctx.want.capacity_max < least and ctx.settings.copy != "job":
        why = reasons.snapshots.too_small(source.capacity)
    if why:
        return ctx.decide("create", reasons.not_a_copy(ctx.key, source.key, why))
    snapshot = prior.snapshot(ctx, live, "copy") if chosen == "snapshot" else None
    intent = build.begin_vacant(ctx, source, snapshot, by_job=chosen == "job")
    intent = intent.in_place_of_source() if source.type == "host" else intent
    if obstacle := build.obstacle(ctx, intent):
        return ctx.decide("create", obstacle)
    entry = ctx.synced(None).swap_begun(intent)
    begin = ctx.decide("create", reasons.csi.swap(intent), Record(ctx.key, entry))
    decision = replace(begin, data="copied", means=chosen)
    if chosen != "job":
        return prior.after(ctx, snapshot, decision) if snapshot else decision
    if claims := copy_job.users(ctx, live):
        return replace(decision, ops=()).because(reasons.in_use(claims, source.namespace))
    return copy_job.vetted(ctx, source, decision)
