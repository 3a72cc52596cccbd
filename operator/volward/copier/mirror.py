"""Copies the contents of regular files block by block, and reads back each block that it writes.

rsync reads every hole, either fills holes or turns written zeros into holes, and must read both
sides to find a changed block. So this module copies sparse files, and all files when the pass has
notes. rsync then finds each file's length and time right, and sets the remaining metadata.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass

from volward.copier import blocks, extents
from volward.copier.blocks import Window
from volward.copier.errors import PassFailedError, quoted
from volward.copier.layout import LARGE
from volward.copier.notes import Note, Notes
from volward.copier.probe import Abilities
from volward.copier.reader import File, Outline, Want
from volward.copier.sources import Source
from volward.copier.target_file import Paths, TargetFile, working_on

Tick = Callable[[int], None]  # is told the bytes done, of the survey's total
# One question to the source asks for at most this much, which bounds memory and open files.
_WINDOWS_AT_ONCE, _FILES_AT_ONCE = 4, 256


@dataclass
class _Visit:
    """A file whose windows are being fetched from the source."""

    file: File
    copy: TargetFile
    outline: Outline
    windows_left: int
    is_missed: bool = False


class Mirror:
    """One pass that copies a list of the source's files into the target."""

    def __init__(
        self, source: Source, folder: str, abilities: Abilities, notes: Notes, tick: Tick
    ) -> None:
        self._source, self._abilities, self._notes, self._tick = source, abilities, notes, tick
        self._paths = Paths(folder)
        self._visits: dict[bytes, _Visit] = {}
        self._wants: list[Want] = []
        self._wanted = 0  # bytes
        self._shared: set[int] = set()  # the target's inodes with several names that are in use
        self.done = 0  # bytes
        self.reading_seconds = 0.0  # that the source spent on reading
        self._missed: bytes | None = None  # a file that a writer took away or cut short

    def copy(self, files: Iterable[File], *, trusts_times: bool = False) -> None:
        """Make the files' contents in the target equal to the source's.

        With `trusts_times`, a file with the right length and time is skipped, and verified later.
        """
        try:
            for file in files:
                if file.name in self._visits:  # a folder that is written to may list a name twice
                    continue
                with working_on(file.name):
                    if file.same_as:
                        self._link(file)
                    else:
                        self._copy(file, trusts_times)
            self._fetch()
        finally:
            for visit in self._visits.values():
                visit.copy.close()

    def must_be_complete(self) -> None:
        if self._missed is not None:
            raise PassFailedError(f"{quoted(self._missed)} has vanished or shrunk in the source")

    def is_equal(self, file: File) -> bool:
        """Whether a file has the same checksums in the source and the target. Writes nothing."""
        outline = self._outline(file)
        with (
            working_on(file.name),
            closing(TargetFile(self._paths.of(file.name), file, os.O_RDONLY)) as copy,
        ):
            if outline is None or not all(map(copy.is_empty, copy.holes(outline))):
                return False
            for start in outline.starts:
                (window,) = self._source.windows([Want(file, start, None)]).each
                if window is None or not copy.holds(start, window):
                    return False
                self._count(extents.length(window.ranges))
        return True

    def _copy(self, file: File, trusts_times: bool) -> None:
        found = self._own_copy(file.name)
        note = self._notes.file(file.name) if found else None
        if found and note and note.copy != _state(found):  # guard: notes-match-the-target
            note = None
        if note and file.stamp and note.stamp == file.stamp:  # guard: skip-only-on-proof
            self._notes.keep_file(file.name, note)
            self._count(file.layout.taken)
        elif not (trusts_times and found and self._looks_done(file, found)):
            self._visit(file, is_noted=note is not None)

    def _own_copy(self, name: bytes) -> os.stat_result | None:
        """Return the status of the target's file of this name, if the file can be reused.

        The name is deleted if it is a hard link to the copy of another source file.
        """
        found = self._paths.clear(name)
        if found and found.st_nlink > 1:
            if found.st_ino in self._shared:  # guard: parted-names-are-parted
                os.unlink(self._paths.of(name))
                return None
            self._shared.add(found.st_ino)
        return found

    def _looks_done(self, file: File, found: os.stat_result) -> bool:
        """Whether the target's file has the source's length and time, and still has its holes.

        The time is set last, so a file whose copy was cut short has a different time.
        """
        grain = 1 if self._abilities.has_nanoseconds else 10**9
        return (
            (found.st_size, found.st_mtime_ns // grain) == (file.size, file.modified // grain)
            # rsync fills the holes of a file that appears in the source during a pass.
            and found.st_blocks * 512 < file.layout.taken + LARGE
        )

    def _link(self, file: File) -> None:
        first, path = self._paths.of(file.same_as), self._paths.of(file.name)
        wanted, found = self._paths.clear(file.same_as), self._paths.clear(file.name)
        if wanted is None:
            self._missed = file.name
        elif not (found and os.path.samestat(found, wanted)):
            if found:
                os.unlink(path)
            os.link(first, path)
            self._shared.add(wanted.st_ino)
            note = self._notes.file(file.same_as)
            if note and note.copy == _state(wanted):  # the new name has moved its ctime
                self._notes.keep_file(file.same_as, Note(_state(os.lstat(first)), note.stamp))

    def _outline(self, file: File) -> Outline | None:
        if file.layout.is_sparse:
            return self._source.outline(file)
        return Outline(blocks.starts([(0, file.size)]), [])

    def _visit(self, file: File, *, is_noted: bool) -> None:
        self._notes.forget_file(file.name)
        if (outline := self._outline(file)) is None:
            self._missed = file.name
            return
        copy = TargetFile(self._paths.of(file.name), file, os.O_RDWR | os.O_CREAT)
        visit = self._visits[file.name] = _Visit(file, copy, outline, len(outline.starts))
        copy.shape(outline)
        emptied = [*copy.holes(outline), (file.size, extents.ENDLESS)]
        for stretch in emptied if is_noted else [(0, extents.ENDLESS)]:
            self._notes.forget_windows(file.name, *stretch)  # guard: emptied-windows-are-forgotten
        if not outline.starts:
            self._finish(visit)
        for start in outline.starts:
            noted = self._notes.window(file.name, start) if is_noted else None
            held = noted or copy.digests(start)
            if held and not noted:
                self._notes.keep_window(file.name, start, held)
            self._wants.append(Want(file, start, held))
            self._wanted += extents.length([blocks.span(start, file.size)])
            is_batch_full = self._wanted >= _WINDOWS_AT_ONCE * blocks.WINDOW
            if is_batch_full or len(self._wants) >= _FILES_AT_ONCE:
                self._fetch()

    def _fetch(self) -> None:
        wants, self._wants, self._wanted = self._wants, [], 0
        if not wants:
            return
        windows = self._source.windows(wants)
        self.reading_seconds += windows.seconds
        for want, window in zip(wants, windows.each, strict=True):
            visit = self._visits[want.file.name]
            with working_on(want.file.name):
                if window is None:
                    visit.is_missed = True
                elif window.digests:
                    self._write(visit, want.start, window)
                visit.windows_left -= 1
                self._count(visit.file.layout.taken // len(visit.outline.starts))
                if not visit.windows_left:
                    self._finish(visit)

    def _write(self, visit: _Visit, start: int, window: Window) -> None:
        name = visit.file.name
        visit.copy.write(start, window)
        if not visit.copy.holds(start, window):  # guard: blocks-are-read-back
            raise PassFailedError(f"the target did not keep what was written to {quoted(name)}")
        self._notes.keep_window(name, start, window.digests)

    def _finish(self, visit: _Visit) -> None:
        file = visit.file
        if visit.is_missed:  # guard: missed-file-is-not-noted
            self._missed = file.name
        else:
            # Anybody but root could not write to the file again, once it had the source's mode.
            found = visit.copy.finish(visit.outline, with_owner=self._abilities.has_root_access)
            self._notes.keep_file(file.name, Note(_state(found), file.stamp))
        self._visits.pop(file.name).copy.close()

    def _count(self, done: int) -> None:
        self.done += done
        self._tick(self.done)


def _state(found: os.stat_result) -> bytes:
    """Return a target file's size and times, which change if anything else writes to the file.

    The inode number is left out, since not every mount keeps it.
    """
    return b"%d %d %d" % (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
