"""Tells an NFSv4 ACL that somebody set from an ACL that the server derives from a file's mode."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_ALLOW, _DENY = 0, 1
_HARMLESS_FLAGS = 0x40 | 0x80  # "names a group" and "was inherited"
_READ, _WRITE, _APPEND, _EXECUTE, _DELETE_CHILD = 0x1, 0x2, 0x4, 0x20, 0x40
_DELETE, _WRITE_ACL, _WRITE_OWNER = 0x10000, 0x40000, 0x80000
_OWNER, _GROUP, _EVERYONE = b"OWNER@", b"GROUP@", b"EVERYONE@"
# Each kind of user: the entries that apply, and where the mode has that user's three bits.
_USERS = (
    ({_OWNER, _EVERYONE}, 6),
    ({_OWNER, _GROUP, _EVERYONE}, 6),
    ({_GROUP, _EVERYONE}, 3),
    ({_EVERYONE}, 0),
)


class _Entry(NamedTuple):
    type: int
    flags: int
    mask: int
    who: bytes


@lru_cache(maxsize=64)
def mirrors_mode(xdr: bytes, mode: int) -> bool:
    """Whether the ACL says no more than the file's mode. Servers write such an ACL in many ways."""
    try:
        entries = list(_entries(xdr))
    except (struct.error, ValueError):
        return False
    if not all(map(_is_plain, entries)):
        return False
    return not entries or all(_agrees(entries, names, mode >> shift) for names, shift in _USERS)


def _entries(xdr: bytes) -> Iterator[_Entry]:
    (count,), at = struct.unpack_from(">I", xdr), 4
    for _ in range(count):
        kind, flags, mask, length = struct.unpack_from(">4I", xdr, at)
        yield _Entry(kind, flags, mask, xdr[at + 16 : at + 16 + length])
        at += 16 + length + -length % 4
    if at > len(xdr) or any(xdr[at:]):
        raise ValueError("the ACL's length is not that of its entries")


def _is_plain(entry: _Entry) -> bool:
    """Whether the entry names no user or group, audits nothing, and is not passed to new files."""
    return (
        entry.who in (_OWNER, _GROUP, _EVERYONE)
        and entry.type in (_ALLOW, _DENY)
        and not entry.flags & ~_HARMLESS_FLAGS
    )


def _agrees(entries: list[_Entry], names: set[bytes], bits: int) -> bool:
    allowed = denied = 0
    for entry in entries:  # the first entry that mentions a right decides it
        if entry.who in names and entry.type == _ALLOW:
            allowed |= entry.mask & ~denied
        elif entry.who in names:
            denied |= entry.mask & ~allowed
    rights = {4: _READ, 2: _WRITE | _APPEND, 1: _EXECUTE}
    return (
        all(allowed & mask == (mask if bits & bit else 0) for bit, mask in rights.items())
        and not (bits & 2 and denied & (_DELETE | _DELETE_CHILD))
        and (_OWNER in names or not allowed & (_WRITE_ACL | _WRITE_OWNER))
    )
