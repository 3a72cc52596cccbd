"""Copies while the source's job still runs, and leaves notes that make the last pass short."""

import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from volward.copier import checks, sources, target
from volward.copier.catch_up import catch_up, excluding_notes, open_notes
from volward.copier.errors import NoRoomError, TooSmallError
from volward.copier.inspection import Inspection
from volward.copier.meter import Meter, say
from volward.copier.notes import Notes
from volward.copier.rsync import Rsync
from volward.copier.survey import survey
from volward.model.progress import Progress

Kind = Literal["live", "seed"]
MOST_PASSES = 8
SHORT_ENOUGH = 0.25  # seconds
_WORTH_ANOTHER = 0.8  # stop once a pass takes this share of the previous pass's time, or more


@dataclass(frozen=True)
class _Times:
    """The seconds that the parts of a pass took."""

    contents: float  # to list, read, write and flush the regular files
    reading: float  # the part of `contents` that the source spent on reading
    rsync: float


def first_pass(
    origin: str, folder: str, key_file: str | None, room: int | None, kind: Kind
) -> None:
    """Copy a source that is in use, and end with the progress line `ahead`, or raise."""
    folder = os.path.realpath(folder)
    with sources.opened(origin, key_file, folder) as source:
        began = time.monotonic()
        inspection = sources.present(source.inspect(Meter("measuring").reach))
        found, walk_seconds = inspection.survey, time.monotonic() - began
        rsync = replace(
            checks.check_metadata_support(source, inspection, folder), tolerates_writer=True
        )
        checks.must_fit(found, folder, room)
        rsync.rehearse()
        notes = open_notes(rsync, inspection, for_writing=True)
        times = _passes(rsync, inspection, notes, kind)
        checks.check_final_size(found, folder, room)
        if not rsync.abilities.has_root_access:
            target.make_writable(folder)  # the top folder may have got a read-only mode
        notes.seal()
    if not notes:  # the last pass will read both sides
        contents = max(times.contents, 2 * times.reading)
    elif kind == "seed":
        contents = times.reading + walk_seconds
    else:
        contents = times.contents
    # The last pass also walks the source twice and the target once, and runs rsync twice.
    left = math.ceil(contents + 3 * walk_seconds + 2 * times.rsync)
    say(Progress("ahead", total=found.total, files=found.files, left=left))


def _passes(rsync: Rsync, inspection: Inspection, notes: Notes, kind: Kind) -> _Times:
    """Repeat passes while they get shorter, and return the times of the last pass."""
    before = math.inf
    for _ in range(MOST_PASSES if kind == "live" else 1):
        times = _pass_that_fits(rsync, inspection, notes, kind)
        if not notes or not SHORT_ENOUGH < times.contents < before * _WORTH_ANOTHER:
            break
        before = times.contents
    return times


def _pass_that_fits(rsync: Rsync, inspection: Inspection, notes: Notes, kind: Kind) -> _Times:
    with suppress(NoRoomError):
        return _pass(rsync, inspection, notes, kind)
    notes.drop()
    try:
        rsync.delete_extras()
        return _pass(rsync, inspection, notes, kind)
    except NoRoomError as error:
        held = survey(rsync.target).total
        raise TooSmallError(inspection.survey.total, held, str(error)) from None


def _pass(rsync: Rsync, inspection: Inspection, notes: Notes, kind: Kind) -> _Times:
    began = time.monotonic()
    mirror = catch_up(rsync, inspection, notes, "take" if kind == "live" else "none")
    notes.end_pass()
    copied = time.monotonic()
    excluding_notes(rsync, inspection).copy_all_but_files()
    in_rsync = time.monotonic() - copied
    with target.flushing(rsync.target):
        pass
    return _Times(time.monotonic() - began - in_rsync, mirror.reading_seconds, in_rsync)
