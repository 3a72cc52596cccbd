"""Catches a size that is probably a typo, which could not be undone as a disk never shrinks."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.ops import Create
from volward.model.spec import Spec
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal

_SUSPECT = 10  # times the present size
_SMALLEST = 1000**2  # for a smaller disk, the earlier size was the typo
_COSTLY = 1024**4  # a suspect growth by more than this is blocked


def checked(inputs: PlanInputs, spec: Spec, proposal: Proposal) -> Proposal:
    """Block or note a growth that is too large. A volume that is larger already may stay so."""
    asked, limit = spec.asked_size, spec.settings.max_capacity
    if "capacity_min" in spec.settings.ignore and proposal.size:
        return proposal
    if asked <= proposal.size or proposal.action == "none" or proposal.is_underway:
        return proposal
    only_heals = proposal.action == "restore" and not any(
        isinstance(o, Create) for o in proposal.ops
    )
    if limit:
        if asked <= limit or only_heals:  # guard: max-capacity
            return proposal
        return _blocked(spec, proposal, reasons.over_max_capacity(asked, limit))
    least = spec.volume.capacity_min
    have = proposal.size or (_comparable_size(inputs, spec) if least > _COSTLY else 0)
    if not 0 < have * _SUSPECT < least:
        return proposal
    if least - have > _COSTLY and not only_heals:  # guard: costly-slip
        return _blocked(spec, proposal, reasons.costly_growth(have, least))
    return proposal.noting(reasons.large_growth(have, least) if have >= _SMALLEST else "")


def _comparable_size(inputs: PlanInputs, spec: Spec) -> int:
    """Return the size of a new volume's source, or of the largest member of its set."""
    keys = *spec.clone_sources, *inputs.members(spec)
    found = (each for each in map(inputs.cluster.observed, keys) if isinstance(each, tuple))
    disks = [live.volume for each in found for live in each]
    disks += (each.disk for each in inputs.formers_of_other_type(spec) if each.disk)
    return max((each.capacity or each.capacity_min for each in disks), default=0)


def _blocked(spec: Spec, proposal: Proposal, reason: Reason) -> Proposal:
    line = spec.lines.get("capacity_min" if spec.volume.capacity_min else "capacity_max", 0)
    held = replace(proposal, ops=(), upkeep=(), interim=None, snapshots=(), notes=(), holders=())
    return replace(held, line=line, blockers=(reason, *proposal.blockers))
