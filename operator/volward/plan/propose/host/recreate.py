"""An edit that a host volume cannot take as an update, so that another volume takes its place."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import (
    Abandoned,
    InService,
    Refusal,
)
from volward.model.live import Live
from volward.model.ops import Create, Deregister, Op
from volward.model.sources import Empty, FilesOf
from volward.model.volume import Volume, digest
from volward.plan import edits, fields, reasons
from volward.plan.backends.host import fit, identity, names, probe
from volward.plan.backends.host.placement import Placer, fitness, suits
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.host import create, move, stranded, takeover, update
from volward.plan.rules import consent, refusals


def conflict(ctx: VolumeContext, have: Volume) -> consent.Conflict | None:
    too_large = update.sizing(ctx, have).too_large and ctx.mode == "create"
    discarded = identity.discarded_match(ctx, have)
    return consent.conflict(ctx, have, fit.changes(ctx, have), too_large, discarded)


def while_stranded(ctx: VolumeContext, _placer: Placer) -> Proposal | None:
    """Handle a volume whose node is down. An edit that waits counts towards --max-destroy too."""
    proposal = stranded.decide(ctx)
    if proposal is None or ctx.live is None or ctx.entry is None:
        return proposal
    changes = fit.changes(ctx, ctx.live.volume)
    is_edited = changes and not fields.unedited(changes, ctx.entry.applied, ctx.want)
    waits = is_edited and proposal.action == "none"
    return replace(proposal, edit=edits.Edit(then=edits.Replace())) if waits else proposal


def decide(ctx: VolumeContext, placer: Placer) -> Proposal | None:
    live, entry = ctx.live, ctx.entry
    found = conflict(ctx, live.volume) if live else None
    if live is None or found is None:
        return None
    proposal = (
        _pinned_to_avoided_node(ctx, live.volume, found)
        or takeover.begin(ctx, live, found)
        or move.judge_first(ctx, live, found)
        or _offering_takeover(
            ctx, found, _objection(ctx, live, found) or _replace(ctx, live, found, placer)
        )
    )
    if entry is None:
        return proposal
    if entry.intent:
        return replace(proposal, upkeep=ctx.record(entry.swap_undone()))
    harmless = update.harmless(ctx, live)
    return replace(proposal, interim=harmless) if harmless.state == "ready" else proposal


def _pinned_to_avoided_node(
    ctx: VolumeContext, have: Volume, found: consent.Conflict
) -> Proposal | None:
    if not (ctx.key.node == have.node_id and ctx.avoids(have.node_id)):
        return None
    reason = reasons.host.node_is_avoided(ctx.inputs.cluster.nodes[have.node_id], ctx.want)
    return ctx.propose(edits.Replace(changes=found.changes), reason)


def _objection(ctx: VolumeContext, live: Live, found: consent.Conflict) -> Proposal | None:
    """Check consent. For a member on the wrong node, an explicit `copy = "job"` is the edit."""
    if ctx.spec.member_of and ctx.entry:
        as_made = replace(ctx.entry.applied, constraints=live.volume.constraints, node_pool="")
        ctx = replace(ctx, entry=ctx.entry.sent(as_made))
    return consent.objection(ctx, live.volume, found)


def _offering_takeover(ctx: VolumeContext, found: consent.Conflict, proposal: Proposal) -> Proposal:
    """Mention `copy = "in-place"` where it would keep the data, or is set and does not fit."""
    if not takeover.is_possible(ctx, found):
        in_vain = ctx.settings.copy == "in-place" and ctx.mode == "create"
        return proposal.noting(reasons.host.TAKEOVER_DOES_NOT_FIT if in_vain else "")
    if proposal.edit.data == "retired" and ctx.mode == "create":
        return proposal.noting(reasons.host.TAKEOVER_WOULD_KEEP)
    refusal = refusals.remembered(ctx)
    keys_by_name = refusal and refusal.obstacle == "not_copied"  # so it would take another folder
    if proposal.cause in ("cannot_copy", "no_consent") and not keys_by_name:
        first, *others = proposal.blockers
        offer = replace(first, advice=f"{reasons.host.TAKEOVER_OFFER}\n{first.advice}")
        return replace(proposal, blockers=(offer, *others))
    return proposal


def _replace(ctx: VolumeContext, live: Live, found: consent.Conflict, placer: Placer) -> Proposal:
    only_registered = ctx.mode == "register" and ctx.want.host_path
    if not only_registered and not consent.discards(ctx, found):
        if not (why := move.objection(ctx, live)):
            return move.begin(ctx, live, found, FilesOf(), placer)
        reason = reasons.cannot_copy("volume", why, reasons.token_offer(ctx.spec, found.token))
        return ctx.propose(edits.Replace(changes=found.changes), reason)
    if move.can_build_first(ctx):
        return move.begin(ctx, live, found, Empty(), placer)
    ctx = ctx.in_mode(ctx.spec.declared_mode)
    return _take_away(ctx, live, placer, create.in_place_of(live.volume, ctx.mode, found.changes))


def _take_away(ctx: VolumeContext, live: Live, placer: Placer, edit: edits.Replace) -> Proposal:
    """Retire or deregister the old volume, when the new volume cannot be made beside it."""
    have = live.volume
    entry = ctx.declared(ctx.entry or ctx.synced(live).sent(have))
    given_up = (
        each for each in ctx.inputs.retired_hosts_named(ctx.key.id) if isinstance(each, Abandoned)
    )
    if trial := next((each for each in given_up if each.former_key[:3] == ctx.key[:3]), None):
        return ctx.propose(edit, reasons.retired.after_attempt(trial))
    must_ask = ctx.mode == "create" and bool(ctx.want.constraints)
    question = _placement_digest(ctx, have) if must_ask else ""
    target = placer.place(ctx, replacing=have, in_turn=not must_ask)
    if must_ask and _fits_nowhere(ctx, target, question):
        reason = reasons.host.fits_nowhere(ctx.want)
        refused = entry.swap_undone().refused(Refusal(question, reason.text))
        return ctx.propose(edit, reason, *ctx.record(refused))
    if isinstance(target, Reason) and target.state != "ready":
        return ctx.propose(edit, target)
    intent, reason = ctx.intent("recreate", have), reasons.host.REGISTERED_ANEW
    if have.plugin_id:  # guard: discarded-host-is-retired
        intent = replace(intent, mode=ctx.mode, retired_id=names.retired(have), discard=True)
        reason = reasons.host.swap(intent)
    ops: tuple[Op, ...] = () if have.plugin_id else (Deregister(have),)
    begun: InService = entry.swap_begun(intent)
    if must_ask and isinstance(target, Create):  # guard: constraints-come-first
        if node := probe.answer(ctx, question, target.nodes):
            begun = begun.placed_on(node)
        else:
            ctx, begun = ctx.noting(reasons.host.JUDGED_FIRST), entry.swap_undone()
            ops = (probe.ask(ctx, question, target.volume, target.nodes),)
    edit = replace(edit, nodes=target.nodes) if isinstance(target, Create) else edit
    proposal = ctx.propose(edit, reason, *ctx.record(begun), *ops)
    return proposal.blocked_by(ctx.in_use(ctx.claims(live)))


def _placement_digest(ctx: VolumeContext, have: Volume) -> str:
    """Return a digest of everything that decides which nodes can take the new volume."""
    want, cluster = ctx.want, ctx.inputs.cluster
    nodes = sorted(
        (node.id, fitness(want, node), suits(node, want)) for node in cluster.nodes.values()
    )
    taken = sorted(each.node_id for each in cluster.hosts.named(want.name))
    return digest(have.id, want.node_id, nodes, taken)


def _fits_nowhere(ctx: VolumeContext, target: Create | Reason, question: str) -> bool:
    """Whether Nomad has turned down every node for the new volume, now or in an earlier pass."""
    if ctx.entry and ctx.entry.refusal and ctx.entry.refusal.request == question:
        return True
    unfit = {node for constraints, node in ctx.inputs.unfit if constraints == ctx.want.constraints}
    if isinstance(target, Create):
        return not ctx.want.node_id and unfit.issuperset(target.nodes)
    return bool(unfit) and not ctx.key.node and target.cause == "no_node"


def finish(ctx: VolumeContext, placer: Placer) -> Proposal | None:
    """Make the new volume, once the old volume is retired or gone."""
    entry = ctx.entry
    if entry is None or entry.intent is None:
        return None
    old = entry.intent.old
    ctx = ctx.in_mode(ctx.spec.declared_mode)
    return create.make(ctx, placer, create.in_place_of(old, ctx.mode), entry, old).at("committed")
