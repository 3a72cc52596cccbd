"""A host volume whose node is down or gone."""

from msgspec.structs import replace

from volward.model.live import Live
from volward.model.ops import Record
from volward.model.sources import Empty
from volward.plan import edits, reasons
from volward.plan.backends.host import names
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.proposal import Proposal
from volward.plan.rules import consent, restore_line


def decide(ctx: VolumeContext, _placer: object = None) -> Proposal | None:
    have = ctx.disk
    if have is None:
        return None
    node = ctx.inputs.cluster.nodes.get(have.node_id)
    if node and node.ready:  # guard: down-node-strands
        return None
    if ctx.key.node == have.node_id:
        advice = reasons.host.give_up_advice(have)
        if not ctx.settings.per_node and (way_back := restore_line.offer(ctx)):
            advice = f"{reasons.backups.ANOTHER_NODE_ID}\n{way_back}{advice}"
        return ctx.propose(KEEP, reasons.host.stranded(have, node, advice))
    token = consent.token(ctx, have.id)
    if not consent.has_token(ctx, token) or ctx.inputs.stale_checkout:
        offer = reasons.token_offer(ctx.spec, token, "To start empty on another node")
        return ctx.propose(KEEP, reasons.host.stranded(have, node, restore_line.offer(ctx) + offer))
    given_up = Record(ctx.key, ctx.synced(None).gave_up(have.id))
    edit = edits.Replace(Empty(), is_staged=False)
    return ctx.propose(edit, reasons.host.given_up(have, node), given_up)


def returned(ctx: VolumeContext, found: tuple[Live, ...], proposal: Proposal) -> Proposal:
    """Retire a volume that a restore has replaced, once its node is back with its stale data."""
    entry, inputs = ctx.entry, ctx.inputs
    is_restored = entry is not None and entry.abandoned and entry.restored_from and ctx.live
    if not (entry and is_restored) or (proposal.ops and not proposal.blockers):
        return proposal
    stale = [each.volume for each in found if each.volume.id in entry.abandoned]
    if holders := [claim for have in stale for claim in ctx.usage.holders(have)]:
        return proposal.blocked_by(reasons.backups.stale_one_in_use(holders, ctx.key.namespace))
    back = next((have for have in stale if inputs.is_up(have.node_id)), None)
    if retired_id := next((each for each in entry.abandoned if each in inputs.set_aside), None):
        ops = (Record(ctx.key, entry.took_back(retired_id)),)
    elif back:  # guard: returned-volume-is-retired
        retired = entry.retired_stranded(back, names.retired(back), inputs.now)
        ops = (Record(retired.key, retired),)  # a later step gives it its retired name
    else:
        return proposal
    return replace(proposal, upkeep=ops) if proposal.blockers else replace(proposal, ops=ops)
