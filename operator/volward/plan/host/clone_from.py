"""`clone_from`: a new host volume starts as a copy of another, or not at all."""

from volward.model.decision import Decision, Reason
from volward.model.ledger import Build, Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Record
from volward.model.secrets import masked
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import build, identity, names, swap
from volward.plan.host.placement import Placer
from volward.plan.rules import clone_source, copy_job, replaced, retype


def decide(ctx: VolumeContext, placer: Placer) -> Decision | None:
    """For a volume that has never had a folder."""
    inputs, sources = ctx.inputs, ctx.spec.clone_sources
    if ctx.entry and ctx.entry.abandoned:
        return None
    if former := retype.source(ctx):
        if not isinstance(former, Live):
            return former
        return retype.told(ctx, _copy(ctx.in_mode("create"), former, placer))
    if not sources:
        return retype.moved_away(ctx) or retype.not_asked_for(ctx)
    for key in sources:
        found = inputs.cluster.observed(key)
        if isinstance(found, Unknown):
            return ctx.decide("create", reasons.unreadable(f"clone_from: {found.reason}"))
        found = identity.in_service(inputs, found)
        if len(found) > 1:  # guard: one-source-to-clone
            return ctx.decide("create", reasons.host.several_to_clone(key))
        if any(inputs.ledger.entries[each].intent for each in inputs.namesakes(key)):
            return ctx.decide("create", reasons.host.source_is_changing(key))
        if found:
            return _copy(ctx.in_mode("create"), found[0], placer)
        if waiting := clone_source.awaited(ctx, key):
            return waiting
    return ctx.decide("create", reasons.snapshots.no_clone_source(sources[0]))


def _copy(ctx: VolumeContext, live: Live, placer: Placer) -> Decision:
    if doubt := replaced.as_a_source(ctx.inputs, live):
        return ctx.decide("create", doubt)
    source, now = live.volume, ctx.inputs.now
    is_created = ctx.spec.declared_mode == "create"
    why = copy_job.objection(ctx, source, ctx.want) if is_created else reasons.copy_job.NOT_CREATED
    if why:
        return ctx.decide("create", reasons.not_a_copy(ctx.key, source.key, why))
    staging = Build(names.staging(ctx.key, "", now), now, live.index, by_job=True)
    intent = Intent("create", source, masked(ctx.want), request=ctx.file_digest, build=staging)
    intent = intent.for_vacant_id("create")
    intent = intent.in_place_of_source() if source.type == "csi" else intent
    return swap.described(_once_possible(ctx, live, intent, placer), intent)


def _once_possible(ctx: VolumeContext, live: Live, intent: Intent, placer: Placer) -> Decision:
    source = live.volume
    if source.type == "host" and not ctx.inputs.is_up(source.node_id):
        node = ctx.inputs.node_name(source.node_id)
        return ctx.decide("create", reasons.host.node_not_ready(node))
    target = build.refusal(ctx) or placer.place(ctx, staged=True)
    if isinstance(target, Reason):
        return ctx.decide("create", target)
    if unable := build.no_job_can_run(ctx, source.node_id, target.nodes[0]):
        return ctx.decide("create", unable)
    if claims := copy_job.users(ctx, live):
        return ctx.decide("create", reasons.in_use(claims, source.namespace))
    entry = ctx.synced(None).swap_begun(intent).placed_on(target.nodes[0])
    begin = ctx.decide("create", reasons.host.swap(intent), Record(ctx.key, entry))
    return copy_job.vetted(ctx, source, begin)
