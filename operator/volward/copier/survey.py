"""Walks a tree once to find its size and its fingerprint, without reading any file's content."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import Literal

from msgspec import Struct

from volward.copier.layout import measure
from volward.model.errors import VolwardError

LOST_FOUND = "lost+found"
LostFound = Literal["absent", "unreadable", "empty", "filled"]
# The errors for a file that a writer has just deleted, or replaced by another kind.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE, errno.ENXIO, errno.ESPIPE)
Visit = Callable[[bytes, bytes, os.stat_result], None]  # is given a file's name, path and status
_DIGEST_BYTES = 16


class Survey(Struct, frozen=True):
    total: int  # the bytes that the files take: with reserved space, no holes, and hard links once
    least: int  # the part of `total` that has blocks: less where the file system compresses
    length: int  # the bytes that rsync counts, which include holes
    names: int  # below the top folder, apart from lost+found itself
    files: int  # the names that are not folders
    sparse: int  # the files with holes or reserved space
    lost_found: LostFound
    links: str  # a digest of which names are hard links, and of how many
    fingerprint: str


class UnreadableError(VolwardError):
    def __init__(self, words: str, name: bytes) -> None:
        super().__init__(words)
        self.name = name


def survey(
    top: str, tick: Callable[[int], None] = lambda _: None, visit: Visit = lambda *_: None
) -> Survey:
    """Walk `top`, and now and then tell `tick` the bytes found so far."""
    total = least = length = 0.0
    names = files = sparse = links = 0
    prefix = os.fsencode(os.path.join(top, ""))
    try:
        # A sum of digests needs no order, so no folder's names have to be held and sorted.
        fingerprint = _stamp(b"", os.stat(top))
        visit(b"", prefix, os.stat(top))
        for count, (path, found) in enumerate(walk(top)):
            name = path.removeprefix(prefix)
            try:
                visit(name, path, found)
                layout = measure(path, found) if stat.S_ISREG(found.st_mode) else None
            except OSError as error:
                _raise_unless_gone(error)
                continue
            fingerprint += _stamp(name, found)
            names += name != LOST_FOUND.encode()
            files += not stat.S_ISDIR(found.st_mode)
            if found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode):
                links += _digest(b"%d %b" % (found.st_nlink, name))
            if layout:
                shares = found.st_nlink or 1
                sparse += layout.is_sparse
                total += layout.taken / shares
                least += min(layout.taken, found.st_blocks * 512) / shares
                length += found.st_size / shares
            if count % 256 == 0:
                tick(round(total))
        return Survey(
            total=round(total),
            least=round(least),
            length=round(length),
            names=names,
            files=files,
            sparse=sparse,
            lost_found=lost_found(top),
            links=_hex(links),
            fingerprint=_hex(fingerprint),
        )
    except OSError as error:
        where = os.fsencode(error.filename or top)
        message = f"cannot read {os.fsdecode(where)!r}: {error.strerror}"
        if isinstance(error, PermissionError):
            raise UnreadableError(message, where[len(prefix) :]) from None
        raise VolwardError(message) from None


def _raise_unless_gone(error: OSError) -> None:
    if error.errno not in GONE:
        raise error


def walk(top: str) -> Iterator[tuple[bytes, os.stat_result]]:
    """Yield each path below `top` with its status, skipping files that vanish during the walk.

    Only one folder is open for each level of depth.
    """
    closed = os.fsencode(os.path.join(top, LOST_FOUND)) if lost_found(top) == "unreadable" else None
    folders = [os.scandir(os.fsencode(top))]
    try:
        while folders:
            try:
                entry = next(folders[-1], None)
                if entry is None:
                    folders.pop()
                    continue
                found = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(found.st_mode) and entry.path != closed:
                    folders.append(os.scandir(entry.path))
            except OSError as error:
                _raise_unless_gone(error)
                continue
            yield entry.path, found
    finally:
        for folder in folders:
            folder.close()


def lost_found(top: str) -> LostFound:
    """Return the state of lost+found, the folder that mkfs makes and only root may read."""
    path = os.path.join(top, LOST_FOUND)
    if os.path.islink(path) or not os.path.isdir(path):
        return "absent"
    try:
        with os.scandir(path) as entries:
            return "filled" if any(entries) else "empty"
    except PermissionError:
        return "unreadable"


def _stamp(name: bytes, of: os.stat_result) -> int:
    size = 0 if stat.S_ISDIR(of.st_mode) else of.st_size  # some mounts make up a folder's size
    facts = (size, of.st_mode, of.st_uid, of.st_gid, of.st_mtime_ns, of.st_ctime_ns, name)
    return _digest(b"%d %d %d %d %d %d %b" % facts)


def _digest(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=_DIGEST_BYTES).digest())


def _hex(digests: int) -> str:
    return (digests % (1 << 8 * _DIGEST_BYTES)).to_bytes(_DIGEST_BYTES).hex()
