"""The checks that must pass before a copy writes anything. A trial runs the same checks."""

from volward.copier import target
from volward.copier.errors import CannotCarryError, TooSmallError
from volward.copier.inspection import Inspection
from volward.copier.probe import probe
from volward.copier.rsync import Rsync
from volward.copier.sources import Source
from volward.copier.survey import LOST_FOUND, Survey, survey


def check_metadata_support(source: Source, inspection: Inspection, folder: str) -> Rsync:
    """Raise unless the target can keep the source's file types and metadata.

    Return an `Rsync` that is set up for this source and target.
    """
    abilities, lost_found = probe(folder, inspection.samples), inspection.survey.lost_found
    skips = target.skips_lost_found(folder, lost_found)
    losses = list(abilities.losses)
    if lost_found == "empty":  # mkfs made it for root, which is no reason to refuse a copy
        losses = [each for each in losses if each.sample.name != LOST_FOUND.encode()]
        skips = skips or len(losses) < len(abilities.losses)
    if losses:  # guard: loss-in-the-target-blocks
        raise CannotCarryError(str(losses[0]))
    return Rsync(source, folder, skips, abilities)


def must_fit(found: Survey, folder: str, room: int | None) -> None:
    """Raise if the source's data cannot fit in the target.

    Files already in the target count as free space, since the copy reuses or deletes them.
    """
    free = target.free(folder)
    if free is not None and found.least > free:
        free += survey(folder).least
    elif room is None or found.least <= room:
        return
    limit = min(each for each in (room, free) if each is not None)
    # The source may compress, and so may the target: refuse only data that surely cannot fit.
    if found.least > limit:
        raise TooSmallError(found.total, limit)


def check_final_size(found: Survey, folder: str, room: int | None) -> None:
    """Raise if data that was compressed in the source takes more than `room` in the target."""
    if room is not None and found.total > room and survey(folder).least > room:
        raise TooSmallError(found.total, room)
