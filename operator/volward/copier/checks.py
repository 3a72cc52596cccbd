"""What must hold before a copy writes anything. A trial makes the same checks."""

from volward.copier import target
from volward.copier.errors import CannotCarryError, TooSmallError
from volward.copier.inspection import Inspection
from volward.copier.probe import probe
from volward.copier.rsync import Rsync
from volward.copier.sources import Source
from volward.copier.survey import LOST_FOUND, Survey, survey


def must_carry(source: Source, inspection: Inspection, folder: str) -> Rsync:
    """Raises unless the target can hold all that the source has. Gives an rsync that suits both."""
    abilities, lost_found = probe(folder, inspection.samples), inspection.survey.lost_found
    skips = target.skips_lost_found(folder, lost_found)
    losses = list(abilities.losses)
    if lost_found == "empty":  # mkfs made it for root, and it is no reason to refuse a copy
        losses = [each for each in losses if each.sample.name != LOST_FOUND.encode()]
        skips = skips or len(losses) < len(abilities.losses)
    if losses:  # guard: loss-in-the-target-blocks
        raise CannotCarryError(str(losses[0]))
    return Rsync(source, folder, skips, abilities)


def must_fit(found: Survey, folder: str, room: int | None) -> None:
    """Raises if the data cannot fit. What the target holds already is reused or deleted."""
    free = target.free(folder)
    if free is not None and found.least > free:
        free += survey(folder).least
    elif room is None or found.least <= room:
        return
    limit = min(each for each in (room, free) if each is not None)
    # Few blocks may be compression, which the target may have too: only a sure misfit is refused.
    if found.least > limit:
        raise TooSmallError(found.total, limit)


def must_have_fitted(found: Survey, folder: str, room: int | None) -> None:
    """Raises if data that the source had compressed takes more than `room` in the target."""
    if room is not None and found.total > room and survey(folder).least > room:
        raise TooSmallError(found.total, room)
