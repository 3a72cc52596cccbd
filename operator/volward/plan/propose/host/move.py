"""Replacing a host volume by building the new volume first, and keeping the old."""

from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.intent import Build
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.secrets import masked
from volward.model.sources import Empty, Source
from volward.plan import edits, reasons
from volward.plan.backends.host import destination, fit, names
from volward.plan.backends.host.placement import Placer
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import consent, copy_job, refusals


def objection(ctx: VolumeContext, live: Live) -> str:
    """Return why a copy job cannot move the volume's data, or "" if it can."""
    are_created = ctx.mode == ctx.spec.declared_mode == "create"
    if not are_created or ctx.settings.copy not in ("auto", "job"):
        return reasons.host.NOT_COPIED
    why = copy_job.objection(ctx, live.volume, ctx.want)
    return why and reasons.host.no_clone(why)


def can_build_first(ctx: VolumeContext) -> bool:
    """Whether an empty volume can be made beside the volume that it replaces.

    Not by a plugin that keys its folders by name, where the old volume has to be purged first.
    """
    remembered = refusals.remembered(ctx)
    keys_by_name = remembered is not None and remembered.obstacle in ("not_copied", "not_new")
    is_purged_first = keys_by_name and not ctx.settings.grace  # guard: purged-first-by-consent
    return ctx.mode == ctx.spec.declared_mode == "create" and not is_purged_first


def judge_first(ctx: VolumeContext, live: Live, found: consent.Conflict) -> Proposal | None:
    """Ask Nomad whether the volume's node meets new constraints. If it does, nothing moves."""
    have = live.volume
    cannot_move = objection(ctx, live) and not ctx.spec.member_of  # most members stay
    if consent.discards(ctx, found) or cannot_move or ctx.entry is None:
        return None
    if fit.must_leave(ctx, have) is not None or refusal(ctx):
        return None
    is_unedited = not ctx.spec.member_of and ctx.entry.applied.constraints == ctx.want.constraints
    return None if is_unedited or ctx.inputs.stale_checkout else fit.judge(ctx, have, found.changes)


def begin(
    ctx: VolumeContext, live: Live, found: consent.Conflict, source: Source, placer: Placer
) -> Proposal:
    have, now, discard = live.volume, ctx.inputs.now, isinstance(source, Empty)
    edit = edits.Replace(source, changes=found.changes)
    advice = reasons.host.PURGE_FIRST if discard else reasons.token_offer(ctx.spec, found.token)
    target = refusal(ctx, advice) or destination.choose(ctx, have, placer.moves, discard=discard)
    if isinstance(target, Reason):
        return ctx.propose(edit, target).blocked_by(ctx.in_use(ctx.claims(live)))
    node = placer.moves[ctx.key] = target.nodes[0]
    if node != have.node_id:
        ctx = ctx.noting(*_destination_notes(ctx, target.nodes, placer))
    intent = replace(
        ctx.intent("recreate", have, masked(ctx.want), source),
        retired_id=names.retired(have),
        discard=discard,
        avoided=ctx.inputs.node_name(have.node_id) if ctx.avoids(have.node_id) else "",
        build=Build(names.staging(ctx.key, have.id, now), now, live.index),
    )
    intent = copy_job.before_stop(intent, ctx.claims(live))
    ctx = ctx.noting(copy_job.foretold(ctx, intent, live))
    entry = ctx.declared(ctx.entry or ctx.synced(live).sent(have))
    record = Record(ctx.key, entry.swap_begun(intent).placed_on(node))
    reason = reasons.host.swap(intent)
    in_use = ctx.in_use(ctx.claims(live))  # guard: claimed-host-is-not-moved
    unable = None if discard else no_job_can_run(ctx, have.node_id, node)
    proposal = ctx.propose(
        replace(edit, nodes=target.nodes, copies_ahead=intent.is_before_stop), reason, record
    )
    proposal = proposal.blocked_by(unable, in_use)
    return proposal if discard else copy_job.vetted(ctx, have, proposal)


def refusal(ctx: VolumeContext, offer: str = "") -> Reason | None:
    """Return why a move that was refused is not tried again yet for the same file."""
    last, remembered = ctx.entry and ctx.entry.refusal, refusals.remembered(ctx)
    if remembered is None:
        is_nowhere = last and last.request == destination.question(ctx)
        return reasons.host.fits_nowhere(ctx.want) if is_nowhere else None
    if remembered.obstacle in ("not_copied", "not_new"):
        return reasons.host.not_built(remembered, offer)
    return reasons.refused_before(remembered, offer)


def no_job_can_run(ctx: VolumeContext, *node_ids: str) -> Reason | None:
    nodes = (ctx.inputs.cluster.nodes.get(each) for each in node_ids)
    return next((reasons.host.takes_no_job(n) for n in nodes if n and not n.eligible), None)


def _destination_notes(ctx: VolumeContext, nodes: tuple[str, ...], placer: Placer) -> Iterator[str]:
    """Yield notes on the target node, since a waiting move's reason tells only of the wait."""
    name = ctx.inputs.node_name(nodes[0])
    yield reasons.host.moves_to(name, is_sure=len(nodes) == 1)
    members = destination.other_members(ctx, placer.moves).items()
    if beside := sorted(key.id for key, node in members if node == nodes[0]):
        yield reasons.host.will_share(name, beside)
