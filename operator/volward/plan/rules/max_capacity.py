"""A size that is probably a slip. A disk never shrinks, so it could not be taken back."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ops import Create
from volward.model.spec import Spec
from volward.plan import reasons
from volward.plan.rules.meanwhile import without_ops

_SUSPECT = 10  # times the present size
_SMALLEST = 1000**2  # below it, the slip was the earlier size


def checked(spec: Spec, decision: Decision) -> Decision:
    """A volume that is larger already may stay so."""
    asked, limit = spec.asked_size, spec.settings.max_capacity
    if "capacity_min" in spec.settings.ignore and decision.size:
        return decision
    if asked <= decision.size or decision.action == "none" or decision.underway:
        return decision
    if not limit:
        is_suspect = _SMALLEST <= decision.size < spec.volume.capacity_min / _SUSPECT
        note = (reasons.large_growth(decision.size, asked),) if is_suspect else ()
        return replace(decision, notes=(*decision.notes, *note))
    only_heals = decision.action == "restore" and not any(
        isinstance(o, Create) for o in decision.ops
    )
    if asked <= limit or only_heals:  # guard: max-capacity
        return decision
    line = spec.lines.get("capacity_min" if spec.volume.capacity_min else "capacity_max", 0)
    held = replace(without_ops(decision), meanwhile=None, snapshots=())
    blocked = replace(held, notes=(), line=line, destroys=False, held_by=())
    return blocked.because(reasons.over_max_capacity(asked, limit))
