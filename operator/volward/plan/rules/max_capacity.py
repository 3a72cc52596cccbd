"""A size that is probably a slip. A disk never shrinks, so it could not be taken back."""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.ops import Create
from volward.model.spec import Spec
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.rules.meanwhile import without_ops

_SUSPECT = 10  # times the present size
_SMALLEST = 1000**2  # below it, the slip was the earlier size
_COSTLY = 1024**4  # a suspect growth by more than this is blocked


def checked(inputs: PlanInputs, spec: Spec, decision: Decision) -> Decision:
    """A volume that is larger already may stay so."""
    asked, limit = spec.asked_size, spec.settings.max_capacity
    if "capacity_min" in spec.settings.ignore and decision.size:
        return decision
    if asked <= decision.size or decision.action == "none" or decision.underway:
        return decision
    only_heals = decision.action == "restore" and not any(
        isinstance(o, Create) for o in decision.ops
    )
    if limit:
        if asked <= limit or only_heals:  # guard: max-capacity
            return decision
        return _blocked(spec, decision, reasons.over_max_capacity(asked, limit))
    least = spec.volume.capacity_min
    have = decision.size or (_size_of_its_kin(inputs, spec) if least > _COSTLY else 0)
    if not 0 < have * _SUSPECT < least:
        return decision
    if least - have > _COSTLY and not only_heals:  # guard: costly-slip
        return _blocked(spec, decision, reasons.costly_growth(have, least))
    note = (reasons.large_growth(have, least),) if have >= _SMALLEST else ()
    return replace(decision, notes=(*decision.notes, *note))


def _size_of_its_kin(inputs: PlanInputs, spec: Spec) -> int:
    """For a new volume: the size of what it is a copy of, or of its set's largest member."""
    keys = *spec.clone_sources, *inputs.members(spec)
    found = (each for each in map(inputs.cluster.observed, keys) if isinstance(each, tuple))
    disks = [live.volume for each in found for live in each]
    disks += (each.disk for each in inputs.formers_of_other_type(spec) if each.disk)
    return max((each.capacity or each.capacity_min for each in disks), default=0)


def _blocked(spec: Spec, decision: Decision, reason: Reason) -> Decision:
    line = spec.lines.get("capacity_min" if spec.volume.capacity_min else "capacity_max", 0)
    held = replace(without_ops(decision), meanwhile=None, snapshots=())
    return replace(held, notes=(), line=line, destroys=False, held_by=()).because(reason)
