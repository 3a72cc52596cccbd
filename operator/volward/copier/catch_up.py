"""Copies the contents of all regular files, for a first pass or for a last pass that has notes."""

from dataclasses import replace
from pathlib import Path

from volward.copier import sources, target
from volward.copier.inspection import Inspection
from volward.copier.meter import Meter
from volward.copier.mirror import Mirror
from volward.copier.notes import Notes
from volward.copier.reader import Listing
from volward.copier.rsync import Rsync
from volward.copier.stamps import Stamping


def open_notes(rsync: Rsync, inspection: Inspection, *, for_writing: bool) -> Notes:
    notes = Notes(Path(rsync.target, inspection.unused_name))
    notes.take(for_writing=for_writing)
    return notes


def excluding_notes(rsync: Rsync, inspection: Inspection) -> Rsync:
    return replace(rsync, spared=inspection.unused_name)


def catch_up(rsync: Rsync, inspection: Inspection, notes: Notes, stamping: Stamping) -> Mirror:
    """Make each regular file in the target equal to the source's, unless the notes prove it is."""
    found, folder = inspection.survey, rsync.target
    meter = Meter("copying", found.total)
    if found.lost_found == "absent":
        target.empty_lost_found(folder)
    if (free := target.free(folder)) is None or free < found.total:
        excluding_notes(rsync, inspection).delete_extras()  # their room may be needed
    if not rsync.abilities.has_root_access:
        target.make_writable(folder)
    mirror = Mirror(rsync.source, folder, rsync.abilities, notes, meter.reach)
    # The source may have gained the name of the notes since it was inspected.
    reserved = inspection.unused_name.encode()
    mirror.copy(
        file
        for file in sources.files(rsync.source, Listing(stamping))
        if reserved not in (file.name.partition(b"/")[0], file.same_as.partition(b"/")[0])
    )
    return mirror
