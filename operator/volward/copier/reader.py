"""Lists a source's regular files, and reads them a window at a time, without their holes."""

import os
import stat
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice

from msgspec import Struct

from volward.copier import blocks, extents
from volward.copier.blocks import Window
from volward.copier.errors import PassFailedError, quoted
from volward.copier.extents import BLOCK, Range
from volward.copier.layout import LARGE, Layout, measure
from volward.copier.stamps import Stamping, stamper
from volward.copier.survey import GONE, walk

_PAGE = 2000  # files in one reply
_THREADS = 2
_ZEROS = bytes(BLOCK)


class File(Struct, frozen=True, array_like=True):
    name: bytes
    size: int
    modified: int  # in nanoseconds
    layout: Layout
    mode: int = 0o600
    owner: tuple[int, int] = (0, 0)
    inode: int = 0
    stamp: bytes = b""  # changes with any write. Empty if the file's times prove nothing
    same_as: bytes = b""  # an earlier name in the listing, of which this is a hard link


class Listing(Struct, frozen=True):
    stamping: Stamping = "none"
    only_sparse: bool = False


class Outline(Struct, frozen=True):
    """Where a file has data or reserved space. The rest of the file is holes."""

    starts: list[int]  # of the windows with data
    reserved: list[Range]


class Want(Struct, frozen=True, array_like=True):
    file: File
    start: int
    held: bytes | None  # the digests of the target's blocks. None asks for all digests and no data


class Windows(Struct, frozen=True):
    each: list[Window | None]  # None where a writer has deleted, replaced or cut the file
    seconds: float  # that the source took to read the windows


class Reader:
    def __init__(self, top: str) -> None:
        self.top = top
        self._listed: Iterator[File] = iter(())
        self._threads = ThreadPoolExecutor(_THREADS)

    def files(self, listing: Listing | None) -> list[File]:
        """Return the first page of a new listing, or with None the next page. Empty at the end."""
        if listing:
            self._listed = _files(self.top, listing)
        return list(islice(self._listed, _PAGE))

    def outline(self, file: File) -> Outline | None:
        with _reading(file.name), _opened(self.top, file) as opened:
            starts = blocks.starts(extents.data(opened, 0, file.size))
            return Outline(starts, extents.reserved(opened, 0, extents.ENDLESS))
        return None

    def windows(self, wants: list[Want]) -> Windows:
        began = time.monotonic()
        # On small files, threads would only wait for each other.
        are_large = sum(want.file.size >= LARGE for want in wants) * 2 > len(wants)
        each = list((self._threads.map if are_large else map)(self._window, wants))
        return Windows(each, time.monotonic() - began)

    def _window(self, want: Want) -> Window | None:
        file, window = want.file, blocks.span(want.start, want.file.size)
        with _reading(file.name), _opened(self.top, file) as opened:
            ranges = [window]
            if file.layout.is_sparse:
                extents.disable_readahead(opened)
                ranges = list(extents.data(opened, *window))
            elif file.stamp:
                # On ext4 a seek for data waits for a write under way, which a read does not.
                any(extents.data(opened, *window))
            data = blocks.read(opened, ranges)
            if data is None or os.fstat(opened).st_size < window[1]:
                return None
            if file.layout.hides_holes:
                ranges, data = _without_zeros(ranges, data)
            if want.held is None:
                return Window(blocks.digests(window, ranges, data), [window], ranges)
            return blocks.difference(window, ranges, data, want.held)
        return None


def parts(name: bytes) -> list[bytes]:
    """Split a path that the other end has sent. Raise if the path could lead out of the volume."""
    steps = name.split(b"/")
    if {b"", b".", b".."} & set(steps):
        raise PassFailedError(f"{quoted(name)} is not a name inside the volume")
    return steps


def _files(top: str, listing: Listing) -> Iterator[File]:
    prefix = os.fsencode(os.path.join(top, ""))
    first_names: dict[tuple[int, int], bytes] = {}
    with _failing(b""):
        stamp = stamper(top, listing.stamping).stamp
        for path, found in walk(top):
            layout, name = None, path.removeprefix(prefix)
            if stat.S_ISREG(found.st_mode):
                with _reading(name):
                    layout = measure(path, found)
            if layout is None or (listing.only_sparse and not layout.is_sparse):
                continue
            first = name
            if found.st_nlink > 1:
                first = first_names.setdefault((found.st_dev, found.st_ino), name)
            yield File(
                name,
                found.st_size,
                found.st_mtime_ns,
                layout,
                mode=found.st_mode,
                owner=(found.st_uid, found.st_gid),
                inode=found.st_ino,
                stamp=stamp(found),
                same_as=b"" if first == name else first,
            )


def _without_zeros(ranges: list[Range], data: memoryview) -> tuple[list[Range], memoryview]:
    kept, pieces, at = [], [], 0
    for start, end in ranges:
        for first in range(start, end, BLOCK):
            piece = data[at : at + min(BLOCK, end - first)]
            at += len(piece)
            if not _ZEROS.startswith(piece):
                kept.append((first, first + len(piece)))
                pieces.append(piece)
    return blocks.joined(kept), memoryview(b"".join(pieces))


@contextmanager
def _opened(top: str, file: File) -> Iterator[int]:
    """Open a listed file without following symbolic links, which could lead out of the volume."""
    steps = parts(file.name)
    opened = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for step in steps:
            inner = os.open(step, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=opened)
            opened, outer = inner, opened
            os.close(outer)
        found = os.fstat(opened)
        # A folder that is swapped away and back leaves no trace in the stamps of its files.
        is_another = file.stamp and found.st_ino != file.inode  # guard: stamped-file-is-read
        if is_another or not stat.S_ISREG(found.st_mode):
            raise _OutOfReachError
        yield opened
    finally:
        os.close(opened)


class _OutOfReachError(Exception):
    """A writer has replaced the listed file with another."""


@contextmanager
def _reading(name: bytes) -> Iterator[None]:
    """Leave the `with` block early if a writer has removed the file or holds a lease on it."""
    with _failing(name), suppress(_OutOfReachError, BlockingIOError):
        try:
            yield
        except OSError as error:
            if error.errno not in GONE:
                raise


@contextmanager
def _failing(name: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = quoted(name or os.fsencode(error.filename or b""))
        raise PassFailedError(f"cannot read {where} in the source: {error.strerror}") from None
