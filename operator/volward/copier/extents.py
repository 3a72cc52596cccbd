"""Where in an open file the data, the holes and the reserved space lie."""

import ctypes
import errno
import fcntl
import os
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from volward.copier import kernel

Range = tuple[int, int]  # the first byte, and the one after the last
BLOCK = 4096
ENDLESS = 2**63 - 1

_UNSUPPORTED = (errno.ENOTSUP, errno.ENOTTY, errno.ENOSYS, errno.EINVAL)
_KEEP_SIZE, _PUNCH_HOLE = 1, 2
_FIEMAP, _UNWRITTEN, _AT_ONCE = 0xC020660B, 0x800, 256
_MAP, _EXTENT = struct.Struct("=QQIII4x"), struct.Struct("=Q8xQ16xI12x")
_GET_FLAGS, _PREALLOCATED = 0x801C581F, 0x2


def length(ranges: Iterable[Range]) -> int:
    return sum(end - start for start, end in ranges)


def gaps(ranges: Iterable[Range], start: int, end: int) -> Iterator[Range]:
    """Yield the stretches between `start` and `end` that the sorted ranges do not cover."""
    for first, after in (*ranges, (end, end)):
        if start < min(first, end):
            yield start, min(first, end)
        start = after


def without(ranges: Iterable[Range], taken: list[Range]) -> Iterator[Range]:
    """Yield the parts of the ranges that lie outside the sorted ranges `taken`."""
    for start, end in ranges:
        first = bisect_right(taken, start, key=lambda each: each[1])
        after = bisect_right(taken, end, key=lambda each: each[0])
        yield from gaps(taken[first:after], start, end)


def disable_readahead(file: int) -> None:
    """Turn off read-ahead: reserved space in the cache would look like data to the next seek."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)


def data(file: int, start: int, end: int) -> Iterator[Range]:
    """Yield the file's ranges of data. If the file system reports no holes, all of it is data."""
    while start < end:
        try:
            first = os.lseek(file, start, os.SEEK_DATA)
            after = os.lseek(file, first, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                return
            if error.errno not in _UNSUPPORTED:
                raise
            first = after = start
        if not start <= first < after:  # the file system refuses or ignores such seeks
            first, after = start, end
        if first < end:
            yield first, min(after, end)
        start = after


def reserved(file: int, start: int, end: int) -> list[Range]:
    """Return the ranges that fallocate has reserved, which may lie beyond the file's end."""
    found = os.fstat(file)
    try:
        ranges = list(_unwritten(file, start, end))
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        # Without an extent map, as on NFS, only a wholly reserved file can be recognised.
        ranges = [(start, found.st_size)] if found.st_blocks * 512 >= found.st_size else []
    if ranges and ranges[-1][1] > found.st_size and _reserves_unasked(file):
        end = min(end, found.st_size)
    clipped = ((max(first, start), min(after, end)) for first, after in ranges)
    return [(first, after) for first, after in clipped if first < after]


def reserve(file: int, start: int, end: int) -> None:
    """Reserve disk space for the range, if the file system can. The file's length is unchanged."""
    size = os.fstat(file).st_size
    if start < size:  # NFS can do this only without a flag
        _fallocate(file, 0, start, min(end, size))
    if end > size:
        _fallocate(file, _KEEP_SIZE, max(start, size), end)


def punch(file: int, start: int, end: int) -> None:
    """Turn the range into a hole, if the file system can."""
    _fallocate(file, _PUNCH_HOLE | _KEEP_SIZE, start, end)


def _unwritten(file: int, start: int, end: int) -> Iterator[Range]:
    while start < end:
        asked = bytearray(_MAP.pack(start, end - start, 0, 0, _AT_ONCE))
        asked += bytes(_AT_ONCE * _EXTENT.size)
        fcntl.ioctl(file, _FIEMAP, asked)
        count = _MAP.unpack_from(asked)[3]
        for first, size, flags in _EXTENT.iter_unpack(asked[_MAP.size :][: count * _EXTENT.size]):
            start = first + size
            if flags & _UNWRITTEN:
                yield first, start
        if count < _AT_ONCE:
            return


def _reserves_unasked(file: int) -> bool:
    """Whether the space reserved past the file's end is only XFS's temporary preallocation.

    XFS reserves space behind any growing file for a while, but flags a file that called fallocate.
    """
    if kernel.file_system(file) != kernel.XFS:
        return False
    return not struct.unpack_from("=I", fcntl.ioctl(file, _GET_FLAGS, bytes(28)))[0] & _PREALLOCATED


def _fallocate(file: int, mode: int, start: int, end: int) -> None:
    # os.posix_fallocate takes no mode, and writes to each block where the call is not supported.
    while kernel.libc.fallocate(file, mode, ctypes.c_int64(start), ctypes.c_int64(end - start)):
        number = ctypes.get_errno()
        if number in _UNSUPPORTED:
            return
        if number != errno.EINTR:
            raise OSError(number, os.strerror(number))
