"""Lists a source's sparse files, and reads them a window at a time, without their holes."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256

from msgspec import Struct

from volward.copier import extents
from volward.copier.errors import PassFailedError, quoted
from volward.copier.extents import BLOCK, Range
from volward.copier.layout import Layout, measure
from volward.copier.survey import walk

WINDOW = 4 * 2**20  # bytes of data
_ZEROS = bytes(BLOCK)


class SparseFile(Struct, frozen=True, array_like=True):
    name: bytes
    size: int
    modified: int  # in nanoseconds
    layout: Layout
    same_as: bytes = b""  # an earlier name in the list, of which this is a hard link


class Window(Struct, frozen=True):
    """A stretch of a file. All of it that lies outside `ranges` is zeros."""

    end: int
    ranges: list[Range]
    reserved: list[Range]
    data: bytes | None = None  # that of all the ranges
    digest: bytes = b""  # in place of the data


def sparse_files(top: str) -> list[SparseFile]:
    prefix = os.fsencode(os.path.join(top, ""))
    files: list[SparseFile] = []
    first_names: dict[tuple[int, int], bytes] = {}
    with _reading(b""):
        for path, found in walk(top):
            if stat.S_ISREG(found.st_mode) and (layout := measure(path, found)).is_sparse:
                name = first = path.removeprefix(prefix)
                if found.st_nlink > 1:
                    first = first_names.setdefault((found.st_dev, found.st_ino), name)
                same_as = b"" if first == name else first
                files.append(SparseFile(name, found.st_size, found.st_mtime_ns, layout, same_as))
    return files


def window(top: str, file: SparseFile, start: int, with_data: bool) -> Window:
    with _reading(file.name), _opened(top, file.name) as opened:
        ranges, end = _first_bytes(extents.data(opened, start, file.size), file.size)
        data = read(opened, ranges)
        reserved = extents.reserved(opened, start, extents.ENDLESS if end == file.size else end)
    if len(data) != extents.length(ranges):
        raise PassFailedError(f"{quoted(file.name)} has shrunk in the source")
    if file.layout.hides_holes:
        ranges, data = _without_zeros(ranges, data)
    if with_data:
        return Window(end, ranges, reserved, data=data)
    return Window(end, ranges, reserved, digest=digest(data))


def read(file: int, ranges: Iterable[Range]) -> bytes:
    # Reserved space that is read ahead into the cache would pass for data at the next seek.
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    return b"".join(os.pread(file, end - start, start) for start, end in ranges)


def digest(data: bytes) -> bytes:
    return sha256(data).digest()


def parts(name: bytes) -> list[bytes]:
    """The steps of a name that the other end has sent. None of them leads out of the volume."""
    steps = name.split(b"/")
    if {b"", b".", b".."} & set(steps):
        raise PassFailedError(f"{quoted(name)} is not a name inside the volume")
    return steps


def _first_bytes(ranges: Iterable[Range], size: int) -> tuple[list[Range], int]:
    """As many ranges as fill a window, and where that window ends."""
    taken, left = [], WINDOW
    for start, end in ranges:
        taken.append((start, min(end, start + left)))
        left -= end - start
        if left <= 0:
            return taken, taken[-1][1]
    return taken, size


def _without_zeros(ranges: list[Range], data: bytes) -> tuple[list[Range], bytes]:
    kept: list[Range] = []
    blocks, at = [], 0
    for start, end in ranges:
        for first in range(start, end, BLOCK):
            block = data[at : at + min(BLOCK, end - first)]
            at += len(block)
            if not _ZEROS.startswith(block):
                joins = kept and kept[-1][1] == first
                kept.append((kept.pop()[0] if joins else first, first + len(block)))
                blocks.append(block)
    return kept, b"".join(blocks)


@contextmanager
def _opened(top: str, name: bytes) -> Iterator[int]:
    """Follows no symbolic link on the way, since one could lead out of the volume."""
    with ExitStack() as stack:
        opened = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, opened)
        for step in parts(name):
            opened = os.open(step, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=opened)
            stack.callback(os.close, opened)
        if not stat.S_ISREG(os.fstat(opened).st_mode):
            raise PassFailedError(f"{quoted(name)} is no longer a file in the source")
        yield opened


@contextmanager
def _reading(name: bytes) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = quoted(name or os.fsencode(error.filename or b""))
        raise PassFailedError(f"cannot read {where} in the source: {error.strerror}") from None
