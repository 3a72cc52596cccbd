"""Makes a target equal to a source, and verifies the result."""

import os
import sys
from collections.abc import Callable

from volward.copier import checks, probe, sources, target
from volward.copier.catch_up import catch_up, open_notes
from volward.copier.errors import NoRoomError, PassFailedError, TooSmallError
from volward.copier.inspection import Inspection
from volward.copier.meter import Meter, say
from volward.copier.rsync import Rsync
from volward.copier.survey import LOST_FOUND, Survey, survey
from volward.copier.transfer import Transfer
from volward.model.errors import VolwardError
from volward.model.progress import Progress

TRIES = 3


def pull(origin: str, folder: str, key_file: str | None, room: int | None, verified: str) -> None:
    """Copy and verify the source, and end with the progress line `done`, or raise."""
    folder = os.path.realpath(folder)
    with sources.opened(origin, key_file, folder) as source:
        rsync, inspection = _prepare(source, folder, Meter("measuring").reach)
        found = inspection.survey
        if found.lost_found == "unreadable":
            print(f"volward: {LOST_FOUND} is left out: only root may read it", file=sys.stderr)
        if found.fingerprint != verified or not rsync.looks_equal():
            found = _copy_at_rest(rsync, inspection, room)
    say(
        Progress(
            "done",
            done=found.total,
            total=found.total,
            fingerprint=found.fingerprint,
            files=found.files,
        )
    )


def _copy_at_rest(rsync: Rsync, inspection: Inspection, room: int | None) -> Survey:
    """Repeat the copy until the source has not changed during a copy, at most `TRIES` times."""
    source, folder = rsync.source, rsync.target
    for _ in range(TRIES):
        found = inspection.survey
        try:
            failure = _try_copy(rsync, inspection, room)
        except NoRoomError as error:
            raise TooSmallError(found.total, survey(folder).total, str(error)) from None
        if source.survey(lambda _: None).fingerprint == found.fingerprint:
            if failure:
                raise failure
            return found
        rsync, inspection = _prepare(source, folder, lambda _: None)
    raise VolwardError(f"the source changed during each of {TRIES} copies: something writes to it")


def _try_copy(rsync: Rsync, inspection: Inspection, room: int | None) -> PassFailedError | None:
    """Copy once. Return, not raise, a failure that a write to the source may have caused."""
    found = inspection.survey
    try:
        checks.must_fit(found, rsync.target, room)
        if not _copy_by_notes(rsync, inspection):
            _copy(rsync, found)
        checks.check_final_size(found, rsync.target, room)
    except PassFailedError as error:
        # When rsync's receiver dies of a full disk, its message is at times lost with it.
        probe.must_not_be_full(rsync.target)
        return error
    return None


def _prepare(
    source: sources.Source, folder: str, tick: Callable[[int], None]
) -> tuple[Rsync, Inspection]:
    inspection = sources.present(source.inspect(tick))
    return checks.check_metadata_support(source, inspection, folder), inspection


def _copy_by_notes(rsync: Rsync, inspection: Inspection) -> bool:
    """Finish the copy from a first pass's notes, and return whether the target is now equal."""
    found = inspection.survey
    if not (notes := open_notes(rsync, inspection, for_writing=False)):
        return False
    try:
        catch_up(rsync, inspection, notes, "compare").must_be_complete()
    except NoRoomError:
        return False  # the room of the notes may be what was missing
    finally:
        notes.drop()
    rsync.copy(lambda _: None)
    Meter("verifying", found.total, found.total)
    with target.flushing(rsync.target):
        return not rsync.metadata_difference() and survey(rsync.target).links == found.links


def _copy(rsync: Rsync, found: Survey) -> None:
    held = survey(rsync.target)
    if found.lost_found == "absent":
        target.empty_lost_found(rsync.target)

    transfer, meter = Transfer(rsync, found), Meter("copying", found.total, held.total)
    if held.names:
        transfer.resume(meter.reach)
        held = survey(rsync.target)
    transfer.copy(lambda done: meter.reach(held.total + done))
    if held.names and survey(rsync.target).links != found.links:
        target.drop_hard_links(rsync.target)
        transfer.copy(meter.reach)
    if _difference(transfer, rsync.target, found):
        target.drop_hard_links(rsync.target)
        transfer.repair(Meter("copying", found.total).reach)
        if difference := _difference(transfer, rsync.target, found):
            raise PassFailedError(f"the copy still differs from the source: {difference}")


def _difference(transfer: Transfer, folder: str, found: Survey) -> str | None:
    meter = Meter("verifying", found.total)
    with target.flushing(folder):
        return transfer.difference(meter.reach)
