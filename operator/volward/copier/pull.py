"""Makes a target equal to a source, and proves it."""

import os
import sys

from volward.copier import sources, target
from volward.copier.meter import Meter, say
from volward.copier.rsync import NoRoomError, Rsync, RsyncError
from volward.copier.survey import LOST_FOUND, Survey, survey
from volward.model.errors import VolwardError
from volward.model.progress import Progress
from volward.model.units import size

TRIES = 3


class TooSmallError(VolwardError):
    def __init__(self, total: int, room: int, words: str = "") -> None:
        sizes = f"the data takes {size(total)}, and the target holds {size(room)}"
        super().__init__(f"{sizes}: {words}" if words else sizes)
        self.progress = Progress("too_small", total=total, room=room)


def pull(origin: str, folder: str, key_file: str | None, room: int | None, verified: str) -> None:
    """Ends with the line `done`, or raises."""
    folder = os.path.realpath(folder)
    with sources.opened(origin, key_file, folder) as source:
        found = source.survey(Meter("measuring").reach)
        if found.lost_found == "unreadable":
            print(f"volward: {LOST_FOUND} is left out: only root may read it", file=sys.stderr)
        if found.fingerprint != verified or not _rsync(source, folder, found).looks_equal():
            found = _copy_at_rest(source, folder, found, room)
    say(
        Progress(
            "done",
            done=found.total,
            total=found.total,
            fingerprint=found.fingerprint,
            files=found.files,
        )
    )


def _rsync(source: sources.Source, folder: str, found: Survey) -> Rsync:
    return Rsync(source, folder, target.skips_lost_found(folder, found.lost_found))


def _copy_at_rest(source: sources.Source, folder: str, found: Survey, room: int | None) -> Survey:
    """Copies until the source is the same afterwards as before."""
    for _ in range(TRIES):
        failure = None
        try:
            _copy(_rsync(source, folder, found), found, room)
        except RsyncError as error:
            failure = error  # which a writer may have caused
        except NoRoomError as error:
            raise TooSmallError(found.total, survey(folder).total, str(error)) from None
        before, found = found, source.survey(lambda _: None)
        if found.fingerprint == before.fingerprint:
            if failure:
                raise failure
            return found
    raise VolwardError(f"the source changed during each of {TRIES} copies: something writes to it")


def _copy(rsync: Rsync, found: Survey, room: int | None) -> None:
    held = survey(rsync.target)
    free = target.free(rsync.target)
    # Few blocks may be compression, which the target may have too: only a sure misfit is refused.
    _must_fit(found.least, found, room, None if free is None else free + held.least)
    if found.lost_found == "absent":
        target.empty_lost_found(rsync.target)

    meter = Meter("copying", found.total, held.total)
    scale = found.total / (found.length or 1)

    def copied(sent: int) -> None:
        meter.reach(held.total + round(sent * scale))

    if held.names:
        rsync.finish_files(lambda sent: meter.reach(round(sent * scale)))
        held = survey(rsync.target)
    rsync.copy(copied)
    if held.names and survey(rsync.target).links != found.links:
        target.drop_hard_links(rsync.target)
        rsync.copy(copied)
    if _difference(rsync, found):
        meter = Meter("copying", found.total)
        target.drop_hard_links(rsync.target)
        rsync.copy(lambda sent: meter.reach(round(sent * scale)), by_checksum=True)
        if difference := _difference(rsync, found):
            raise RsyncError(f"the copy still differs from the source: {difference}")
    if room is not None and found.total > room:
        _must_fit(survey(rsync.target).least, found, room)


def _must_fit(needed: int, found: Survey, *limits: int | None) -> None:
    room = min((each for each in limits if each is not None), default=needed)
    if needed > room:
        raise TooSmallError(found.total, room)


def _difference(rsync: Rsync, found: Survey) -> str | None:
    meter = Meter("verifying", found.total)
    with target.flushing(rsync.target):
        return rsync.difference(lambda read: meter.reach(read * found.total // (found.length or 1)))
