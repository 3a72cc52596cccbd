"""Compares a file between source and target, block by block.

A file is read one window at a time, and each window is divided into small blocks.
"""

import os
import threading
from collections.abc import Iterable, Iterator

from msgspec import Struct
from xxhash import xxh3_128_digest

from volward.copier.extents import Range, length

WINDOW = 4 * 2**20
# A database changes scattered pages, and each one costs a whole block on the wire and the disk.
SIZE = 16 * 2**10
_DIGEST = 16
_NO_DATA = bytes(_DIGEST)
_scratch = threading.local()


class Window(Struct, frozen=True, array_like=True):
    """How a window of the source differs from what the target holds."""

    digests: bytes = b""  # of all the window's blocks; empty if no block differs
    changed: list[Range] = []  # the blocks that differ
    ranges: list[Range] = []  # the data in those blocks. The rest of them is holes
    data: bytes = b""  # the bytes of those ranges


def span(start: int, size: int) -> Range:
    """Return the byte range of the window that begins at `start`, in a file of `size` bytes."""
    return start, min(start + WINDOW, size)


def starts(ranges: Iterable[Range]) -> list[int]:
    """Return the start of each window that overlaps the sorted ranges."""
    found: list[int] = []
    for first, end in ranges:
        found += range(max(first - first % WINDOW, found[-1] + WINDOW if found else 0), end, WINDOW)
    return found


def read(file: int, ranges: list[Range]) -> memoryview | None:
    """Return the bytes of the ranges in one window, or None if the file ends too early.

    The thread's next read overwrites the result: fresh memory would cost more than the read itself.
    """
    if not hasattr(_scratch, "buffer") or len(_scratch.buffer) < WINDOW:
        _scratch.buffer = memoryview(bytearray(WINDOW))
    buffer: memoryview = _scratch.buffer
    at = 0
    for start, end in ranges:
        while start < end:
            if not (count := os.preadv(file, [buffer[at : at + end - start]], start)):
                return None
            start, at = start + count, at + count
    return buffer[:at]


def digests(window: Range, ranges: list[Range], data: memoryview) -> bytes:
    """Return a digest for each block of a window, covering the block's data and its holes."""
    start, end = window
    if ranges == [window]:
        return b"".join([xxh3_128_digest(data[at : at + SIZE]) for at in range(0, len(data), SIZE)])
    found = [_NO_DATA] * len(range(start, end, SIZE))
    for (first, after), piece in _pieces(ranges, data):
        index, digest = (first - start) // SIZE, xxh3_128_digest(piece)
        if first % SIZE or after != min(first + SIZE, end):
            digest = xxh3_128_digest(b"%b %b %d" % (found[index], digest, first))
        found[index] = digest
    return b"".join(found)


def difference(window: Range, ranges: list[Range], data: memoryview, held: bytes) -> Window:
    """Return the source's blocks whose digests differ from `held`, the target's digests."""
    start, end = window
    if (found := digests(window, ranges, data)) == held:
        return Window()
    if not held:
        return Window(found, [window], ranges, bytes(data))
    changed = {
        first
        for first, at in zip(range(start, end, SIZE), range(0, len(found), _DIGEST), strict=True)
        if found[at : at + _DIGEST] != held[at : at + _DIGEST]
    }
    sent = [each for each in _pieces(ranges, data) if each[0][0] // SIZE * SIZE in changed]
    return Window(
        found,
        joined((first, min(first + SIZE, end)) for first in sorted(changed)),
        joined(where for where, _ in sent),
        b"".join(piece for _, piece in sent),
    )


def matches(window: Range, wanted: Window, data: memoryview | None) -> bool:
    """Whether the target's data at `wanted.ranges` has the source's digest in changed blocks."""
    if data is None or len(data) != length(wanted.ranges):
        return False
    found = digests(window, wanted.ranges, data)
    places = (
        slice((first - window[0]) // SIZE * _DIGEST, -((window[0] - end) // SIZE) * _DIGEST)
        for first, end in wanted.changed
    )
    return all(found[place] == wanted.digests[place] for place in places)


def joined(ranges: Iterable[Range]) -> list[Range]:
    """Return the sorted ranges with adjacent ranges merged."""
    found: list[Range] = []
    for first, end in ranges:
        found.append((found.pop()[0] if found and found[-1][1] == first else first, end))
    return found


def _pieces(ranges: list[Range], data: memoryview) -> Iterator[tuple[Range, memoryview]]:
    """Yield the ranges and their data, cut at the borders of blocks."""
    at = 0
    for first, end in ranges:
        while first < end:
            after = min(end, first - first % SIZE + SIZE)
            yield (first, after), data[at : at + after - first]
            first, at = after, at + after - first
