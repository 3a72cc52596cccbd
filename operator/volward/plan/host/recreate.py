"""An edit that a host volume cannot take as an update, so that another volume takes its place."""

from msgspec.structs import replace

from volward.model.decision import Change, Decision, Reason
from volward.model.ledger import Intent, Refusal
from volward.model.live import Live
from volward.model.ops import Create, Deregister, Op
from volward.model.volume import Volume, digest
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import (
    create,
    fit,
    identity,
    move,
    names,
    probe,
    stranded,
    takeover,
    update,
)
from volward.plan.host.placement import Placer, fitness, suits
from volward.plan.rules import consent, fields, meanwhile


def conflict(ctx: VolumeContext, have: Volume) -> consent.Conflict | None:
    too_large = update.sizing(ctx, have).too_large and ctx.mode == "create"
    discarded = identity.discarded_match(ctx, have)
    return consent.conflict(ctx, have, fit.changes(ctx, have), too_large, discarded)


def while_stranded(ctx: VolumeContext, _placer: Placer) -> Decision | None:
    """An edit that waits for the volume's node to return counts towards --max-destroy too."""
    decision = stranded.decide(ctx)
    if decision is None or ctx.live is None or ctx.entry is None:
        return decision
    changes = fit.changes(ctx, ctx.live.volume)
    is_edited = changes and not fields.unedited(changes, ctx.entry.applied, ctx.want)
    return replace(decision, destroys=True) if is_edited else decision


def decide(ctx: VolumeContext, placer: Placer) -> Decision | None:
    live, entry = ctx.live, ctx.entry
    found = conflict(ctx, live.volume) if live else None
    if live is None or found is None:
        return None
    decision = (
        takeover.begin(ctx, live, found)
        or move.judge_first(ctx, live, found)
        or _offering_takeover(
            ctx, found, _objection(ctx, live, found) or _replace(ctx, live, found, placer)
        )
    )
    if entry is None:
        return decision
    if entry.intent:
        undone = ctx.record(entry.swap_undone())
        return decision if decision.ops else replace(decision, ops=undone)
    harmless = update.harmless(ctx, live)
    if harmless.state != "ready":
        return decision
    if decision.state == "ready":
        return meanwhile.in_reserve(decision, harmless)
    return meanwhile.beside(decision, harmless)


def _objection(ctx: VolumeContext, live: Live, found: consent.Conflict) -> Decision | None:
    """For a set, writing out `copy = "job"` is the edit that lets its members move."""
    if ctx.spec.member_of and ctx.entry:
        as_made = replace(ctx.entry.applied, constraints=live.volume.constraints, node_pool="")
        ctx = replace(ctx, entry=ctx.entry.sent(as_made))
    return consent.objection(ctx, live.volume, found)


def _offering_takeover(ctx: VolumeContext, found: consent.Conflict, decision: Decision) -> Decision:
    """Tells of the way to keep the data, where there is one or the file counts on one."""
    if not takeover.is_possible(ctx, found):
        in_vain = ctx.settings.copy == "in-place" and ctx.mode == "create"
        note = (reasons.host.TAKEOVER_DOES_NOT_FIT,) if in_vain else ()
        return replace(decision, notes=(*decision.notes, *note))
    if decision.data == "retired" and ctx.mode == "create":
        return replace(decision, notes=(*decision.notes, reasons.host.TAKEOVER_WOULD_KEEP))
    refusal = fit.refusal(ctx)
    keys_by_name = refusal and refusal.obstacle == "not_copied"  # so it would take another folder
    if decision.cause in ("cannot_copy", "no_consent") and not keys_by_name:
        return replace(decision, advice=f"{reasons.host.TAKEOVER_OFFER}\n{decision.advice}")
    return decision


def _replace(ctx: VolumeContext, live: Live, found: consent.Conflict, placer: Placer) -> Decision:
    only_registered = ctx.mode == "register" and ctx.want.host_path
    if not only_registered and not consent.discards(ctx, found):
        if not (why := move.objection(ctx, live)):
            return move.begin(ctx, live, found, discard=False)
        reason = reasons.cannot_copy("volume", why, reasons.token_offer(ctx.spec, found.token))
        return ctx.decide("recreate", reason, changes=found.changes)
    if move.can_build_first(ctx):
        return move.begin(ctx, live, found, discard=True)
    ctx = ctx.in_mode(ctx.spec.declared_mode)
    decision = _take_away(ctx, live, placer, found.changes)
    return replace(decision, data=create.fate(live.volume, ctx.mode))


def _take_away(ctx: VolumeContext, live: Live, placer: Placer, changes: list[Change]) -> Decision:
    """Retires or deregisters the old volume, for a new one that cannot be made beside it."""
    have = live.volume
    entry = ctx.declared(ctx.entry or ctx.synced(live).sent(have))
    given_up = (each for each in ctx.inputs.once_named(ctx.key.id) if each.is_attempt)
    if trial := next((each for each in given_up if each.former_key[:3] == ctx.key[:3]), None):
        return ctx.decide("recreate", reasons.csi.after_attempt(trial), changes=changes)
    must_ask = ctx.mode == "create" and bool(ctx.want.constraints)
    question = _question(ctx, have) if must_ask else ""
    target = placer.place(ctx, replacing=have, in_turn=not must_ask)
    if must_ask and _fits_nowhere(ctx, target, question):
        reason = reasons.host.fits_nowhere(ctx.want)
        refused = entry.swap_undone().refused(Refusal(question, reason.text))
        return ctx.decide("recreate", reason, *ctx.record(refused), changes=changes)
    if isinstance(target, Reason) and target.state != "ready":
        return ctx.decide("recreate", target, changes=changes)
    if claims := ctx.claims(live):
        return ctx.wait_for(claims, "recreate", changes)
    intent, reason = Intent("recreate", have), reasons.host.REGISTERED_ANEW
    if have.plugin_id:  # guard: discarded-host-is-retired
        aside, asked = names.retired(have), ctx.file_digest
        intent = Intent(
            "recreate", have, None, ctx.mode, retired_id=aside, discard=True, request=asked
        )
        reason = reasons.host.swap(intent)
    ops: tuple[Op, ...] = () if have.plugin_id else (Deregister(have),)
    begun = entry.swap_begun(intent)
    if must_ask and isinstance(target, Create):  # guard: constraints-come-first
        if node := probe.answer(ctx, question, target.nodes):
            begun = begun.placed_on(node)
        else:
            ctx, begun = ctx.noting(reasons.host.JUDGED_FIRST), entry.swap_undone()
            ops = (probe.ask(ctx, question, target.volume, target.nodes),)
    decision = ctx.decide("recreate", reason, *ctx.record(begun), *ops, changes=changes)
    return replace(decision, destroys=True)


def _question(ctx: VolumeContext, have: Volume) -> str:
    """Changes whenever it could change which nodes can take the new volume."""
    want, cluster = ctx.want, ctx.inputs.cluster
    nodes = sorted(
        (node.id, fitness(want, node), suits(node, want)) for node in cluster.nodes.values()
    )
    taken = sorted(each.node_id for each in cluster.hosts.named(want.name))
    return digest(have.id, want.node_id, nodes, taken)


def _fits_nowhere(ctx: VolumeContext, target: Create | Reason, question: str) -> bool:
    """Whether Nomad has turned down every node that could take it, now or on an earlier pass."""
    if ctx.entry and ctx.entry.refusal and ctx.entry.refusal.request == question:
        return True
    unfit = {node for constraints, node in ctx.inputs.unfit if constraints == ctx.want.constraints}
    if isinstance(target, Create):
        return not ctx.want.node_id and unfit.issuperset(target.nodes)
    return bool(unfit) and not ctx.key.node and target.cause == "no_node"


def finish(ctx: VolumeContext, placer: Placer) -> Decision | None:
    """Makes the new volume, once the old one is retired or gone."""
    entry = ctx.entry
    if entry is None or entry.intent is None:
        return None
    old = entry.intent.old
    ctx = ctx.in_mode(ctx.spec.declared_mode)
    decision = create.make(ctx, placer, "recreate", entry, old)
    return replace(decision, underway=True, data=create.fate(old, ctx.mode))
