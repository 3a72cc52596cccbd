"""A host volume whose node is down or gone."""

from volward.model.ops import Record
from volward.model.sources import Empty
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.proposal import Proposal
from volward.plan.rules import consent


def decide(ctx: VolumeContext, _placer: object = None) -> Proposal | None:
    have = ctx.disk
    if have is None:
        return None
    node = ctx.inputs.cluster.nodes.get(have.node_id)
    if node and node.ready:  # guard: down-node-strands
        return None
    if ctx.key.node == have.node_id:
        advice = reasons.host.give_up_advice(have)
        return ctx.propose(KEEP, reasons.host.stranded(have, node, advice))
    token = consent.token(ctx, have.id)
    if not consent.has_token(ctx, token) or ctx.inputs.stale_checkout:
        offer = reasons.token_offer(ctx.spec, token, "To start empty on another node")
        return ctx.propose(KEEP, reasons.host.stranded(have, node, offer))
    given_up = Record(ctx.key, ctx.synced(None).gave_up(have.id))
    edit = edits.Replace(Empty(), is_staged=False)
    return ctx.propose(edit, reasons.host.given_up(have, node), given_up)
