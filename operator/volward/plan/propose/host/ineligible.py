"""A host volume on a node that is up and takes no new allocations."""

from msgspec.structs import replace

from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal


def told(ctx: VolumeContext, proposal: Proposal) -> Proposal:
    """Report that no job can start with the volume. That holds back no change to the volume."""
    node = ctx.inputs.cluster.nodes.get(ctx.live.volume.node_id) if ctx.live else None
    if node is None or node.eligible or not node.ready:
        return proposal
    if ctx.settings.avoids(node) and ctx.settings.per_node:
        return proposal  # the node is being emptied, and this volume is meant to stay
    reason = reasons.host.ineligible(node, ctx.spec)
    # Jobs find a per_node volume on the other nodes, and none asks for a spare member.
    is_needed = not (ctx.settings.per_node or ctx.spec.spare)
    if is_needed and proposal.state == "in_sync":
        return replace(proposal, why=reason)
    return proposal.noting(reason.text)
