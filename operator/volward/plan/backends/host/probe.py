"""Asking Nomad whether a node meets constraints, which it tells only by making a volume there."""

from collections.abc import Sequence

from msgspec.structs import replace

from volward.model import probes
from volward.model.live import Live
from volward.model.ops import Create, Delete, VolumeOp
from volward.model.volume import Volume
from volward.plan import gate
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal


def ask(ctx: VolumeContext, question: str, volume: Volume, nodes: Sequence[str]) -> Create:
    """Create a probe on the first of these nodes where Nomad would create `volume`."""
    probe = Volume(
        type="host",
        name=probes.name(ctx.key, question),
        namespace=volume.namespace,
        plugin_id=probes.PLUGIN,
        node_id=volume.node_id,
        node_pool=volume.node_pool,
        constraints=volume.constraints,
    )
    return Create(probe, tuple(nodes))


def answer(ctx: VolumeContext, question: str, nodes: Sequence[str]) -> str:
    """Return the node on which Nomad made the probe, or "" if it is none of these."""
    name = probes.name(ctx.key, question)
    homes = {each.node_id for each in ctx.inputs.probes_of(ctx.key) if each.name == name}
    return next((node for node in nodes if node in homes), "")


def clear(ctx: VolumeContext) -> tuple[Delete, ...]:
    """Return the deletes of the volume's probes that can be deleted now."""
    inputs = ctx.inputs
    reachable = (each for each in inputs.probes_of(ctx.key) if inputs.is_up(each.node_id))
    verdicts = (gate.authorize(inputs, Live(each), "probe") for each in reachable)
    return tuple(each for each in verdicts if isinstance(each, Delete))


def cleared(ctx: VolumeContext, proposal: Proposal) -> Proposal:
    """Add the deletes of probes once the volume has no other call to make, so none is delayed."""
    deletes = clear(ctx)
    if deletes and proposal.blockers:
        return replace(proposal, upkeep=(*proposal.upkeep, *deletes))
    if not deletes or any(isinstance(op, VolumeOp) for op in proposal.ops):
        return proposal
    return replace(proposal, ops=(*proposal.ops, *deletes))
