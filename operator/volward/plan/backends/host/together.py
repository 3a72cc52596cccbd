"""The host volumes that one allocation mounts, which are of use only on one node."""

from collections.abc import Iterable
from typing import NamedTuple

from volward.model.spec import Spec
from volward.model.volume import Key, Volume
from volward.plan.backends.host import fit, identity
from volward.plan.backends.host.placement import mounted_beside
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs


class Companion(NamedTuple):
    spec: Spec
    node: str  # where the volume is, or is to go; empty while that is being chosen
    leaves: bool | None  # whether it must leave that node; None while that is not known


def companions_of(ctx: VolumeContext) -> list[Companion]:
    found = (_companion(ctx.inputs, spec) for spec in mounted_beside(ctx.inputs, ctx.spec))
    return list(filter(None, found))


def staying(beside: Iterable[Companion], have: Volume) -> Key | None:
    """Return a co-mounted volume that stays on this volume's node."""
    return next((c.spec.key for c in beside if c.node == have.node_id and c.leaves is False), None)


def _companion(inputs: PlanInputs, spec: Spec) -> Companion | None:
    entry, found = identity.entry_of(inputs, spec), inputs.cluster.observed(spec.key)
    if entry and entry.intent and entry.intent.build:
        made = (each for each in inputs.cluster.hosts.volumes if each.id == entry.intent.new_id)
        return Companion(spec, next((each.node_id for each in made), ""), False)
    if not isinstance(found, tuple):
        return Companion(spec, "", None)
    ctx, _ = identity.as_found(VolumeContext.of(inputs, spec, entry), found)
    if ctx.live is None:
        return None
    have = ctx.live.volume
    if spec.key.node:
        return Companion(spec, spec.key.node, False)
    return Companion(spec, have.node_id, fit.must_leave(ctx, have))
