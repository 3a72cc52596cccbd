"""Writes and checks the contents of sparse files, in a time that follows their data.

rsync reads every hole, and either fills holes or turns written zeros into holes. So these files
are written first. rsync then finds their length and time right, and sets the rest.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from volward.copier import extents
from volward.copier.errors import NO_ROOM, NoRoomError, PassFailedError, quoted
from volward.copier.extents import Range
from volward.copier.layout import LARGE
from volward.copier.sources import Source
from volward.copier.sparse_source import WINDOW, SparseFile, Window, digest, parts, read


@dataclass(frozen=True)
class SparseTarget:
    source: Source
    folder: str
    has_nanoseconds: bool

    def copy(self, file: SparseFile, *, by_checksum: bool) -> Iterator[int]:
        """Makes the file's content equal, and yields the bytes of each window as it is done."""
        with _working_on(file.name):
            path = self._clear_the_way(file.name)
            if file.same_as:
                _link(self._clear_the_way(file.same_as), path)
            elif by_checksum or not self._looks_done(file, path):
                with _opened(path, os.O_RDWR | os.O_CREAT) as opened:
                    yield from self._write(file, opened)
                os.utime(path, ns=(file.modified, file.modified))

    def compare(self, file: SparseFile) -> Iterator[tuple[int, bool]]:
        """Yields the bytes of each window, and whether the target has them."""
        path = os.path.join(os.fsencode(self.folder), *parts(file.name))
        with _working_on(file.name), _opened(path, os.O_RDONLY) as opened:
            start = 0
            while start < file.size:
                window = self.source.window(file, start, False)
                holes = extents.gaps(window.ranges, start, window.end)
                is_clean = not any(any(_not_zeros(opened, hole)) for hole in holes)
                yield extents.length(window.ranges), is_clean and _holds(opened, window)
                start = window.end

    def _write(self, file: SparseFile, opened: int) -> Iterator[int]:
        """What an earlier run has written is compared, and is not sent again."""
        held = os.fstat(opened).st_size
        if held != file.size:
            os.ftruncate(opened, file.size)
        start = 0
        while True:  # even an empty file may have reserved space
            window = self.source.window(file, start, not any(extents.data(opened, start, held)))
            if window.data is None and not (_has_blocks(opened, window) and _holds(opened, window)):
                window = self.source.window(file, start, True)
            for hole in extents.gaps(window.ranges, start, min(window.end, held)):
                _empty(opened, hole)
            if window.data:
                _write_ranges(opened, window.ranges, window.data)
            for each in window.reserved:
                extents.reserve(opened, *each)
            yield extents.length(window.ranges)
            if (start := window.end) >= file.size:
                return

    def _looks_done(self, file: SparseFile, path: bytes) -> bool:
        """The time is set last, so a file that was cut short has another."""
        if not os.path.exists(path):
            return False
        found, grain = os.stat(path), 1 if self.has_nanoseconds else 10**9
        return (
            (found.st_size, found.st_mtime_ns // grain) == (file.size, file.modified // grain)
            # rsync fills the holes of a file that appears in the source during a pass.
            and found.st_blocks * 512 < file.layout.taken + LARGE
        )

    def _clear_the_way(self, name: bytes) -> bytes:
        """Makes the folders of a file, in place of whatever has their names. Gives its path."""
        *folders, last = parts(name)
        path = os.fsencode(self.folder)
        for folder in folders:
            path = os.path.join(path, folder)
            if not _keep_if(stat.S_IFDIR, path):
                os.mkdir(path, 0o700)
        path = os.path.join(path, last)
        _keep_if(stat.S_IFREG, path)
        return path


def _keep_if(kind: int, path: bytes) -> bool:
    """Deletes what is of another kind, such as a link that leads out of the target."""
    try:
        found = stat.S_IFMT(os.lstat(path).st_mode)
    except FileNotFoundError:
        return False
    if found != kind:  # guard: no-write-through-a-link
        (shutil.rmtree if found == stat.S_IFDIR else os.unlink)(path)
        return False
    return True


def _link(first: bytes, path: bytes) -> None:
    if os.path.exists(path):
        if os.path.samefile(first, path):
            return
        os.unlink(path)
    os.link(first, path)


def _holds(file: int, window: Window) -> bool:
    return digest(read(file, window.ranges)) == window.digest


def _has_blocks(file: int, window: Window) -> bool:
    """A hole has the checksum of written zeros, and not their room."""
    held = sum(extents.length(extents.data(file, *each)) for each in window.ranges)
    return held == extents.length(window.ranges)


def _not_zeros(file: int, within: Range) -> Iterator[Range]:
    for first, end in extents.data(file, *within):
        for start in range(first, end, WINDOW):
            piece = start, min(end, start + WINDOW)
            if (data := read(file, [piece])) != bytes(len(data)):
                yield piece


def _empty(file: int, hole: Range) -> None:
    if any(extents.data(file, *hole)) and not extents.punch(file, *hole):
        for start, end in _not_zeros(file, hole):
            _write_ranges(file, [(start, end)], bytes(end - start))


def _write_ranges(file: int, ranges: list[Range], data: bytes) -> None:
    rest = memoryview(data)
    for start, end in ranges:
        at = start
        while at < end:
            written = os.pwrite(file, rest[: end - at], at)
            at, rest = at + written, rest[written:]


@contextmanager
def _opened(path: bytes, flags: int) -> Iterator[int]:
    file = os.open(path, flags | os.O_NOFOLLOW, 0o600)
    try:
        yield file
    finally:
        os.close(file)


@contextmanager
def _working_on(name: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = NoRoomError if error.errno in NO_ROOM else PassFailedError
        raise kind(f"cannot copy {quoted(name)}: {error.strerror}") from None
