"""The source that a new volume is copied from, by `clone_from` or by a change of type."""

from collections.abc import Callable

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.live import Live, Unknown
from volward.model.spec import Spec
from volward.model.volume import Key
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import replaced, retype


def propose(ctx: VolumeContext, copy: Callable[[Live], Proposal]) -> Proposal | None:
    """Propose a new volume as a copy, or return None if its file names no source.

    `copy` makes the proposal, once the source is known to be fit for copying.
    """
    former = retype.source(ctx)
    found = former or _named(ctx)
    if found is None or isinstance(found, Proposal):
        return found
    if isinstance(found, Live):
        found = replaced.as_a_source(ctx.inputs, found) or found
    proposal = copy(found) if isinstance(found, Live) else ctx.propose(edits.Create(), found)
    if former and isinstance(proposal.edit, edits.Create):
        proposal = replace(proposal, edit=retype.edit(ctx))
    return retype.noted(ctx, proposal) if former else proposal


def _named(ctx: VolumeContext) -> Live | Reason | None:
    inputs, sources = ctx.inputs, ctx.spec.clone_sources
    for key in sources:
        found = inputs.cluster.observed(key)
        if isinstance(found, Unknown):
            return reasons.unreadable(f"clone_from: {found.reason}")
        lives = [each for each in found if each.volume.id not in inputs.set_aside]
        if len(lives) > 1:  # guard: one-source-to-clone
            return reasons.host.several_to_clone(key)
        if any(inputs.ledger.entries[each].intent for each in inputs.namesakes(key)):
            return reasons.host.source_is_changing(key)
        if lives:
            return lives[0]
        if _spec(inputs, key) and key[:3] != ctx.key[:3]:  # its file has no volume yet
            is_a_circle = _leads_back(inputs, key, ctx.key)
            snapshots = reasons.snapshots
            return snapshots.clones_in_a_circle(key) if is_a_circle else snapshots.after_source(key)
    return reasons.snapshots.no_clone_source(sources[0]) if sources else None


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
