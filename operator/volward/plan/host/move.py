"""Replacing a host volume by one that is built first, while the old one is kept."""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.ledger import Build, Intent
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.secrets import masked
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import build, destination, fit, names, swap
from volward.plan.rules import consent, copy_job


def objection(ctx: VolumeContext, live: Live) -> str:
    """Why its data cannot be moved, if so."""
    are_created = ctx.mode == ctx.spec.declared_mode == "create"
    if not are_created or ctx.settings.copy not in ("auto", "job"):
        return reasons.host.NOT_COPIED
    why = copy_job.objection(ctx, live.volume, ctx.want)
    return why and reasons.host.no_clone(why)


def can_build_first(ctx: VolumeContext) -> bool:
    """Whether an empty volume can be made beside the one that it replaces.

    Not by a plugin that keys its folders by name, where the old volume has to be purged first.
    """
    refusal = fit.refusal(ctx)
    keys_by_name = refusal is not None and refusal.obstacle in ("not_copied", "not_new")
    is_purged_first = keys_by_name and not ctx.settings.grace  # guard: purged-first-by-consent
    return ctx.mode == ctx.spec.declared_mode == "create" and not is_purged_first


def judge_first(ctx: VolumeContext, live: Live, found: consent.Conflict) -> Decision | None:
    """New constraints move nothing if its node meets them."""
    have = live.volume
    if consent.discards(ctx, found) or objection(ctx, live) or ctx.entry is None:
        return None
    if fit.must_leave(ctx, have) is not None or build.refusal(ctx):
        return None
    is_unedited = not ctx.spec.member_of and ctx.entry.applied.constraints == ctx.want.constraints
    return None if is_unedited or ctx.inputs.stale_checkout else fit.judge(ctx, have, found.changes)


def begin(ctx: VolumeContext, live: Live, found: consent.Conflict, *, discard: bool) -> Decision:
    have, now = live.volume, ctx.inputs.now
    intent = Intent(
        "recreate",
        have,
        masked(ctx.want),
        retired_id=names.retired(have),
        discard=discard,
        request=ctx.file_digest,
        build=Build(names.staging(ctx.key, have.id, now), now, live.index, by_job=not discard),
    )
    decision = _once_possible(ctx, live, intent, found)
    return replace(swap.described(decision, intent), changes=tuple(found.changes))


def _once_possible(
    ctx: VolumeContext, live: Live, intent: Intent, found: consent.Conflict
) -> Decision:
    have = live.volume
    line = ctx.spec.lines.get(found.changes[0].setting, 0)
    offer = reasons.token_offer(ctx.spec, found.token)
    advice = reasons.host.PURGE_FIRST if intent.discard else offer
    target = build.refusal(ctx, advice) or destination.choose(ctx, have, discard=intent.discard)
    if isinstance(target, Reason):
        return replace(ctx.decide("recreate", target), line=line)
    if intent.by_job and (unable := build.no_job_can_run(ctx, have.node_id, target.nodes[0])):
        return replace(ctx.decide("recreate", unable), line=line)
    if claims := ctx.claims(live):  # guard: claimed-host-is-not-moved
        return replace(ctx.wait_for(claims, "recreate", found.changes), destroys=True)
    entry = ctx.declared(ctx.entry or ctx.synced(live).sent(have))
    record = Record(ctx.key, entry.swap_begun(intent).placed_on(target.nodes[0]))
    reason = reasons.host.swap(intent, _where(ctx, target.volume.constraints, target.nodes))
    decision = replace(ctx.decide("recreate", reason, record), line=line, destroys=True)
    return copy_job.vetted(ctx, have, decision) if intent.by_job else decision


def _where(ctx: VolumeContext, constraints: object, nodes: tuple[str, ...]) -> str:
    return "" if constraints and len(nodes) > 1 else ctx.inputs.node_name(nodes[0])
