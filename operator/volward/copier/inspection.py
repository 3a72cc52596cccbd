"""Picks sample files that show what the target must support, and finds what no copy can keep."""

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Hashable

from msgspec import Struct

from volward.copier import attributes
from volward.copier.errors import CannotCarryError, quoted
from volward.copier.survey import GONE, LOST_FOUND, Survey, UnreadableError, lost_found, survey

NOTES = ".volward-notes"
_SAMPLES_OF_A_TRAIT = 64  # a loss that only a further sample would show fails the verification
_NO_ATTRIBUTE = (errno.ENODATA, errno.ENOTSUP)


class Sample(Struct, frozen=True):
    """A source file's metadata, without its content."""

    name: bytes
    mode: int
    owner: tuple[int, int]
    modified: int  # in seconds
    device: int = 0
    is_linked: bool = False
    attributes: tuple[tuple[bytes, bytes], ...] = ()


class Inspection(Struct, frozen=True):
    survey: Survey
    samples: tuple[Sample, ...]
    unused_name: str  # a name that the source's top folder lacks, for the notes in the target


def inspect(top: str, tick: Callable[[int], None]) -> Inspection:
    """Survey `top` and pick sample files in the same walk. A job may be writing to the source."""
    try:
        sampler = _Sampler(skips_lost_found=lost_found(top) == "unreadable")
        return Inspection(survey(top, tick, sampler.visit), sampler.samples(), _unused_name(top))
    except UnreadableError as error:
        raise CannotCarryError(
            f"the copy job may not read {quoted(error.name)} in the source, so it would be "
            "missing. On NFS, export the source with no_root_squash; otherwise let root read it."
        ) from None


def _unused_name(top: str) -> str:
    name = NOTES
    while os.path.lexists(os.path.join(top, name)):
        name += "_"
    return name


class _Sampler:
    """Keeps a sample file for each distinct owner, mode and so on.

    For each family of attributes, the sample is the file with the most bytes of attributes.
    """

    def __init__(self, *, skips_lost_found: bool) -> None:
        self._skipped = LOST_FOUND.encode() if skips_lost_found else None
        self._kept: dict[str, dict[Hashable, tuple[int, Sample]]] = defaultdict(dict)
        self._last: object = None

    def samples(self) -> tuple[Sample, ...]:
        kept = (sample for trait in self._kept.values() for _, sample in trait.values())
        return tuple(dict.fromkeys(kept))

    def visit(self, name: bytes, path: bytes, found: os.stat_result) -> None:
        if name == self._skipped:
            return
        mode, owner = found.st_mode, (found.st_uid, found.st_gid)
        if stat.S_ISREG(mode) and not os.access(path, os.R_OK):
            os.close(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))  # raises the cause
        carried = _carried(name, path, mode)
        modified = found.st_mtime_ns // 10**9
        is_linked = found.st_nlink > 1 and not stat.S_ISDIR(mode)
        era = modified >> 31  # not every file system has times before 1970 or after 2038
        # lost+found may be left out of the copy, so it cannot be the sample for other folders.
        traits = (mode, owner, is_linked, era, found.st_rdev, name == LOST_FOUND.encode())
        if traits == self._last and not carried:
            return
        self._last = traits
        sample = Sample(name, mode, owner, modified, found.st_rdev, is_linked, carried)
        if traits[-1]:
            self._keep(LOST_FOUND, None, sample)
            return
        self._keep("owner", owner, sample)
        self._keep("mode", mode, sample)
        self._keep("kind", (stat.S_IFMT(mode), is_linked, bool(found.st_rdev)), sample)
        self._keep("era", era, sample)
        weight = sum(len(key) + len(value) for key, value in carried)
        for key, _ in carried:
            self._keep("attribute", (stat.S_IFMT(mode), attributes.family(key)), sample, weight)

    def _keep(self, trait: str, value: Hashable, sample: Sample, weight: int = 0) -> None:
        kept = self._kept[trait]
        if kept[value][0] < weight if value in kept else len(kept) < _SAMPLES_OF_A_TRAIT:
            kept[value] = weight, sample


def _carried(name: bytes, path: bytes, mode: int) -> tuple[tuple[bytes, bytes], ...]:
    """Return the file's attributes that rsync copies. Raise if the copy would lose an attribute."""
    carried = []
    for key in _attribute_names(path):
        if attributes.is_node_local(key) or (value := _attribute(path, key)) is None:
            continue
        fate = attributes.fate(key, value, mode)
        if fate == "blocks" and os.lstat(path).st_mode != mode:
            continue  # a writer's chmod came between the two reads, and the fingerprint has changed
        if fate == "blocks":  # guard: dropped-attribute-blocks
            raise CannotCarryError(_why_dropped(name, key))
        if fate == "carried":
            carried.append((key, value))
    return tuple(carried)


def _attribute_names(path: bytes) -> list[bytes]:
    try:
        return [os.fsencode(key) for key in os.listxattr(path, follow_symlinks=False)]
    except OSError as error:
        if error.errno in _NO_ATTRIBUTE:
            return []
        raise


def _attribute(path: bytes, key: bytes) -> bytes | None:
    try:
        return os.getxattr(path, key, follow_symlinks=False)
    except OSError as error:
        if error.errno in _NO_ATTRIBUTE or error.errno in GONE:
            return None
        raise


def _why_dropped(name: bytes, key: bytes) -> str:
    if key in attributes.NFS4_ACLS:
        return (
            f"{quoted(name)} has an NFSv4 ACL that says more than its mode, and the copy would "
            "lose it. Note such ACLs with nfs4_getfacl, remove them, and set them again after "
            "the move; or move the data with the storage's own tools."
        )
    return (
        f"{quoted(name)} has the attribute {quoted(key)}, and the copy would lose it. "
        "Remove the attribute, or move the data with the storage's own tools."
    )
