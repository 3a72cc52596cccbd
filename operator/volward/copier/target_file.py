"""Makes room for a regular file in the target, and writes and checks its content."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from volward.copier import blocks, extents, kernel
from volward.copier.blocks import Window
from volward.copier.errors import NO_ROOM, NoRoomError, PassFailedError, quoted
from volward.copier.extents import Range
from volward.copier.layout import LARGE
from volward.copier.reader import File, Outline, parts

_LEFT_IN_CACHE = 3 * blocks.WINDOW  # behind a write, where the disk may still be at work


class TargetFile:
    """The target's copy of a listed file, open until `close`."""

    def __init__(self, path: bytes, file: File, flags: int) -> None:
        self._file = file
        self._opened = os.open(path, flags | os.O_NOFOLLOW, 0o600)
        found = os.fstat(self._opened)
        self._held, self._had_blocks = found.st_size, found.st_blocks > 0
        if file.layout.is_sparse:
            extents.disable_readahead(self._opened)

    def close(self) -> None:
        os.close(self._opened)

    def holes(self, outline: Outline) -> Iterator[Range]:
        """Return the file's ranges that lie outside all of the source's windows with data."""
        size = self._file.size
        return extents.gaps((blocks.span(start, size) for start in outline.starts), 0, size)

    def shape(self, outline: Outline) -> None:
        """Set the file's length, and free any data and reserved space that the source lacks."""
        size, opened = self._file.size, self._opened
        reserved = extents.reserved(opened, 0, extents.ENDLESS) if self._had_blocks else []
        if self._held != size or (reserved and reserved[-1][1] > size + extents.BLOCK):
            os.ftruncate(opened, min(self._held, size))  # which frees what lies behind the end
            os.ftruncate(opened, size)
        self._held = min(self._held, size)
        for hole in self.holes(outline):
            self._empty(hole)
        # Data that has not reached the disk yet counts as reserved too.
        for each in extents.without(reserved, outline.reserved):
            start, end = each[0], min(each[1], size)
            for unused in list(extents.gaps(extents.data(opened, start, end), start, end)):
                extents.punch(opened, *unused)

    def digests(self, start: int) -> bytes:
        """Return the digests of a window of the target's file, or b"" if the window has no data."""
        window = blocks.span(start, self._file.size)
        ranges = list(extents.data(self._opened, start, min(window[1], self._held)))
        data = blocks.read(self._opened, ranges) if ranges else None
        return b"" if data is None else blocks.digests(window, ranges, data)

    def write(self, start: int, window: Window) -> None:
        for hole in _holes(window):
            self._empty(hole)
        self._write_ranges(window.ranges, window.data)
        if self._file.size >= LARGE:
            kernel.begin_flush(self._opened, *blocks.span(start, self._file.size))
        if len(window.data) == blocks.WINDOW and start >= _LEFT_IN_CACHE:
            # A bulk copy would push the running job's own pages out of the node's cache.
            os.posix_fadvise(
                self._opened, start - _LEFT_IN_CACHE, blocks.WINDOW, os.POSIX_FADV_DONTNEED
            )

    def holds(self, start: int, window: Window) -> bool:
        """Whether the window's changed blocks, read back from the target, match the source."""
        if not all(map(self.is_empty, _holes(window))):
            return False
        data = blocks.read(self._opened, window.ranges)
        return blocks.matches(blocks.span(start, self._file.size), window, data)

    def is_empty(self, hole: Range) -> bool:
        return not any(self._not_zeros(hole))

    def finish(self, outline: Outline, *, with_owner: bool) -> os.stat_result:
        """Reserve space, and set the owner and mode if asked, and then the time.

        The time comes last, because it tells rsync that the content is complete.
        """
        for each in outline.reserved:
            extents.reserve(self._opened, *each)
        if with_owner:
            with suppress(OSError):  # rsync sets both again, and tells if it cannot
                os.fchown(self._opened, *self._file.owner)
                os.fchmod(self._opened, self._file.mode & 0o777)
        os.utime(self._opened, ns=(self._file.modified, self._file.modified))
        return os.fstat(self._opened)

    def _not_zeros(self, within: Range) -> Iterator[Range]:
        for first, end in extents.data(self._opened, *within):
            for start in range(first, end, blocks.WINDOW):
                piece = start, min(end, start + blocks.WINDOW)
                if (data := os.pread(self._opened, piece[1] - start, start)) != bytes(len(data)):
                    yield piece

    def _empty(self, hole: Range) -> None:
        hole = hole[0], min(hole[1], self._held)  # nothing was written past the old end
        if any(extents.data(self._opened, *hole)):
            extents.punch(self._opened, *hole)
            for start, end in self._not_zeros(hole):  # where the file system cannot punch holes
                self._write_ranges([(start, end)], bytes(end - start))

    def _write_ranges(self, ranges: list[Range], data: bytes) -> None:
        rest = memoryview(data)
        for start, end in ranges:
            at = start
            while at < end:
                written = os.pwrite(self._opened, rest[: end - at], at)
                at, rest = at + written, rest[written:]


class Paths:
    """Clears the way for files in the target. Nothing else may change the target meanwhile."""

    def __init__(self, top: str) -> None:
        self._top = os.fsencode(top)
        self._folders: list[bytes] = []  # the last file's folders, which the next mostly shares

    def of(self, name: bytes) -> bytes:
        return b"/".join((self._top, *parts(name)))

    def clear(self, name: bytes) -> os.stat_result | None:
        """Make a file's parent folders, and return the status of the file if it already exists.

        Anything of the wrong type in the place of a folder or of the file is deleted.
        """
        folders = parts(name)[:-1]
        if folders != self._folders:
            path = self._top
            for folder in folders:
                path = os.path.join(path, folder)
                if not _keep_if(stat.S_IFDIR, path):
                    os.mkdir(path, 0o700)
            self._folders = folders
        return _keep_if(stat.S_IFREG, self.of(name))


@contextmanager
def working_on(name: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = NoRoomError if error.errno in NO_ROOM else PassFailedError
        raise kind(f"cannot copy {quoted(name)}: {error.strerror}") from None


def _holes(window: Window) -> Iterator[Range]:
    return extents.without(window.changed, window.ranges)


def _keep_if(kind: int, path: bytes) -> os.stat_result | None:
    """Return the status of `path` if it has this file type, and otherwise delete it.

    A symbolic link in its place could lead out of the target.
    """
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return None
    if stat.S_IFMT(found.st_mode) != kind:  # guard: no-write-through-a-link
        (shutil.rmtree if stat.S_ISDIR(found.st_mode) else os.unlink)(path)
        return None
    return found
