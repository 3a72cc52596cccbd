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
    """What the sorted ranges leave free between `start` and `end`."""
    for first, after in (*ranges, (end, end)):
        if start < min(first, end):
            yield start, min(first, end)
        start = after


def without(ranges: Iterable[Range], taken: list[Range]) -> Iterator[Range]:
    """The parts of the ranges that lie outside the sorted ranges `taken`."""
    for start, end in ranges:
        first = bisect_right(taken, start, key=lambda each: each[1])
        after = bisect_right(taken, end, key=lambda each: each[0])
        yield from gaps(taken[first:after], start, end)


def read_no_further(file: int) -> None:
    """Reserved space that is read ahead into the cache would pass for data at the next seek."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)


def data(file: int, start: int, end: int) -> Iterator[Range]:
    """The ranges outside holes. Where the file system does not tell, that is everything."""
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
    """The ranges that fallocate has set aside, which may lie beyond the file's end."""
    found = os.fstat(file)
    try:
        ranges = list(_unwritten(file, start, end))
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        # Without a map, as on NFS, only a file that is reserved as a whole can be told.
        ranges = [(start, found.st_size)] if found.st_blocks * 512 >= found.st_size else []
    if ranges and ranges[-1][1] > found.st_size and _reserves_unasked(file):
        end = min(end, found.st_size)
    clipped = ((max(first, start), min(after, end)) for first, after in ranges)
    return [(first, after) for first, after in clipped if first < after]


def reserve(file: int, start: int, end: int) -> None:
    """Sets the range aside, where the file system can. The file's length stays."""
    size = os.fstat(file).st_size
    if start < size:  # NFS can do this only without a flag
        _fallocate(file, 0, start, min(end, size))
    if end > size:
        _fallocate(file, _KEEP_SIZE, max(start, size), end)


def punch(file: int, start: int, end: int) -> None:
    """Turns the range into a hole, where the file system can."""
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
    """XFS sets space aside behind a growing file for a while. It flags a file that asked."""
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
