"""How much disk space a file takes, and whether it has holes or reserved space that rsync loses."""

import os

from msgspec import Struct

from volward.copier import extents
from volward.copier.extents import BLOCK

LARGE = 2**20  # a smaller file with all its blocks is not opened: its zeros are soon written
_BOOKKEEPING = 16 * BLOCK  # of a file's blocks, this much may hold attributes and the like


class Layout(Struct, frozen=True):
    data: int  # the bytes outside holes
    taken: int  # the bytes of data and of reserved space
    is_sparse: bool = False  # it has holes or reserved space, which rsync cannot keep as they are
    hides_holes: bool = False  # it has few blocks, but its file system reports no holes


def measure(path: bytes, found: os.stat_result) -> Layout:
    size, blocks = found.st_size, found.st_blocks * 512
    whole_blocks = -(-size // BLOCK) * BLOCK
    dense = Layout(size, max(size, min(blocks, whole_blocks)))
    has_more_blocks = blocks >= whole_blocks + _BOOKKEEPING
    if size <= blocks and size < LARGE and not has_more_blocks:
        return dense
    try:
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except BlockingIOError:  # the job that still uses the source has a lease on the file
        return Layout(size, min(blocks, whole_blocks))
    try:
        data = extents.length(extents.data(file, 0, size))
        if data == size and size - blocks >= LARGE:  # holes on NFSv3, or else compression
            return Layout(size, size, is_sparse=True, hides_holes=True)
        if data == size and not has_more_blocks:
            return dense
        start = whole_blocks if data == size else 0
        reserved = extents.length(extents.reserved(file, start, extents.ENDLESS))
    finally:
        os.close(file)
    if data == size and not reserved:
        return dense
    # Data that has not reached the disk yet counts as reserved too, so the blocks are the limit.
    return Layout(data, max(data, min(blocks, data + reserved)), is_sparse=True)
