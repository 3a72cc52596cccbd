"""A `clone_from` whose source has a file, and no volume yet."""

from volward.model.decision import Decision
from volward.model.spec import Spec
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs


def awaited(ctx: VolumeContext, source: Key) -> Decision | None:
    """None if no other file declares it."""
    if _spec(ctx.inputs, source) is None or source[:3] == ctx.key[:3]:
        return None
    if _leads_back(ctx.inputs, source, ctx.key):
        return ctx.decide("create", reasons.snapshots.clones_in_a_circle(source))
    return ctx.decide("create", reasons.snapshots.after_source(source))


def _spec(inputs: PlanInputs, key: Key) -> Spec | None:
    return inputs.specs.get(key) if key.type == "csi" else next(iter(inputs.host_specs(key)), None)


def _leads_back(inputs: PlanInputs, source: Key, own: Key) -> bool:
    seen = set()
    while source[:3] != own[:3] and source not in seen and not inputs.cluster.observed(source):
        seen.add(source)
        spec = _spec(inputs, source)
        declared = (each for each in (spec.clone_sources if spec else ()) if _spec(inputs, each))
        source = next(declared, source)
    return source[:3] == own[:3]
