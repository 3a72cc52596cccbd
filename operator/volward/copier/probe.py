"""Learns what metadata a target can keep, by creating an empty copy of each sample file there."""

import errno
import os
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from volward.copier import attributes
from volward.copier.errors import NO_ROOM, CannotCarryError, NoRoomError, quoted
from volward.copier.inspection import Sample
from volward.model.errors import VolwardError

Trait = Literal["kind", "owner", "links", "attribute", "time", "mode", "access"]
SOMEBODY = (999, 999)  # neither root, nor the user that NFS turns root into
_FINE_TIME = 1_600_000_000_123_456_789  # nanoseconds
_LAST_ROOM = 64 * 1024  # bytes. A file system that has refused a write may still have a few blocks
_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "symbolic link",
    stat.S_IFIFO: "named pipe",
    stat.S_IFSOCK: "socket",
}


@dataclass(frozen=True)
class Loss:
    sample: Sample
    trait: Trait
    cause: str
    attribute: bytes = b""

    def __str__(self) -> str:
        what, remedy = self._subject_and_remedy()
        name = quoted(self.sample.name)
        return f"the target cannot keep {what} of {name} ({self.cause}). {remedy}"

    def _subject_and_remedy(self) -> tuple[str, str]:
        mode, (user, group) = self.sample.mode, self.sample.owner
        if self.attribute in (attributes.ACCESS_ACL, attributes.DEFAULT_ACL):
            return "the POSIX ACL", "Choose storage that has POSIX ACLs, or remove them."
        remove = "Choose storage that can, or remove that from the source."
        change = "Choose storage that can, or change that in the source."
        squash = "On NFS, export the target with no_root_squash"
        return {
            "kind": (f"the file type ({_KINDS.get(stat.S_IFMT(mode), 'device')})", remove),
            "owner": (f"the owner {user}:{group}", f"{squash}; or choose storage that has owners."),
            "links": ("the hard links", remove),
            "attribute": (f"the attribute {quoted(self.attribute)}", remove),
            "time": ("the time of modification", change),
            "mode": (f"the mode {stat.S_IMODE(mode):04o}", change),
            "access": ("a readable copy", f"{squash}; or let the file's owner read it."),
        }[self.trait]


@dataclass(frozen=True)
class Abilities:
    has_root_access: bool  # false under root_squash, and for an ordinary user
    has_nanoseconds: bool
    losses: tuple[Loss, ...] = ()


def probe(target: str, samples: Sequence[Sample]) -> Abilities:
    """Return what the target supports, and what it would lose of the samples. Change nothing."""
    try:
        with _scratch(target) as folder:
            path = os.path.join(folder, "plain")
            with open(path, "xb") as file:
                file.write(b"\n")
            with suppress(OSError):  # the samples show whether a failure here matters
                os.utime(path, ns=(_FINE_TIME, _FINE_TIME))
                os.chown(path, *SOMEBODY)
            losses = (_loss(each, f"{path}{number}") for number, each in enumerate(samples))
            return Abilities(
                has_root_access=os.geteuid() == 0 and _owner(path) == SOMEBODY,
                has_nanoseconds=os.stat(path).st_mtime_ns == _FINE_TIME,
                losses=tuple(filter(None, losses)),
            )
    except OSError as error:
        if error.errno in NO_ROOM:  # an earlier run may have filled it; the size check decides
            return Abilities(has_root_access=os.geteuid() == 0, has_nanoseconds=True)
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTSUP):
            raise VolwardError(f"cannot write to the target: {error.strerror}") from None
        raise CannotCarryError(
            f"the copy job may not write to the target's top folder, or set its times "
            f"({error.strerror}). Mount it writable; on NFS, export it with no_root_squash, or "
            "give that folder to the user that root is squashed to."
        ) from None


def must_not_be_full(target: str) -> None:
    """Raise if a test write finds the target full.

    statvfs cannot tell: it counts blocks that ext4 gives to nobody, and knows nothing of quotas.
    """
    try:
        with _scratch(target) as folder, open(os.path.join(folder, "plain"), "xb") as file:
            file.write(os.urandom(_LAST_ROOM))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if error.errno in NO_ROOM:
            raise NoRoomError(error.strerror) from None


@contextmanager
def _scratch(target: str) -> Iterator[str]:
    """Make a temporary folder in the target. After a kill, the next copy deletes it."""
    before = os.stat(target)
    times = before.st_atime_ns, before.st_mtime_ns
    os.utime(target, ns=times)  # fail before any change if the times cannot be put back
    try:
        folder = tempfile.mkdtemp(prefix=".volward-", dir=target)
        try:
            yield folder
        finally:
            for entry in list(os.scandir(folder)):  # rmtree would have to read each folder
                (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
            os.rmdir(folder)
    finally:
        os.utime(target, ns=times)


def _loss(sample: Sample, path: str) -> Loss | None:
    """Recreate a sample at `path`, in rsync's order of steps, and return the first trait lost."""
    # An ACL may take away the right to set the other attributes.
    ordered = sorted(sample.attributes, key=lambda each: each[0].startswith(b"system."))
    steps: list[tuple[Trait, bytes, Callable[[Sample, str], bool]]] = [
        ("kind", b"", _keeps_kind),
        ("links", b"", _keeps_links),
        ("owner", b"", _keeps_owner),
        *(("attribute", key, partial(_keeps_attribute, key, value)) for key, value in ordered),
        ("time", b"", _keeps_time),
        ("mode", b"", _keeps_mode),
        ("access", b"", _can_be_verified),
    ]
    for trait, key, keeps in steps:
        try:
            if not keeps(sample, path):
                return Loss(sample, trait, "it does not read back alike", key)
        except OSError as error:
            # ext4 also says "no space" of attributes that outgrow their one block.
            if error.errno in NO_ROOM and trait != "attribute":
                raise
            return Loss(sample, trait, str(error.strerror), key)
    return None


def _keeps_kind(sample: Sample, path: str) -> bool:
    kind = stat.S_IFMT(sample.mode)
    if kind == stat.S_IFDIR:
        os.mkdir(path, 0o700)
    elif kind == stat.S_IFLNK:
        os.symlink("nowhere", path)
    elif kind == stat.S_IFREG:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    else:
        os.mknod(path, kind | 0o600, sample.device)
    return stat.S_IFMT(os.lstat(path).st_mode) == kind


def _keeps_links(sample: Sample, path: str) -> bool:
    if not sample.is_linked:
        return True
    os.link(path, f"{path}-again", follow_symlinks=False)
    return os.lstat(f"{path}-again").st_nlink > 1


def _keeps_owner(sample: Sample, path: str) -> bool:
    if _owner(path) != sample.owner:
        os.lchown(path, *sample.owner)
    return _owner(path) == sample.owner


def _owner(path: str) -> tuple[int, int]:
    found = os.lstat(path)
    return found.st_uid, found.st_gid


def _keeps_attribute(key: bytes, value: bytes, _: Sample, path: str) -> bool:
    os.setxattr(path, key, value, follow_symlinks=False)
    return os.getxattr(path, key, follow_symlinks=False) == value


def _keeps_time(sample: Sample, path: str) -> bool:
    if stat.S_ISLNK(sample.mode):
        return True
    os.utime(path, (sample.modified, sample.modified))
    return os.stat(path).st_mtime_ns // 10**9 == sample.modified


def _keeps_mode(sample: Sample, path: str) -> bool:
    if stat.S_ISLNK(sample.mode):
        return True
    if os.stat(path).st_mode != sample.mode:
        os.chmod(path, stat.S_IMODE(sample.mode))
    return os.stat(path).st_mode == sample.mode


def _can_be_verified(sample: Sample, path: str) -> bool:
    if stat.S_ISREG(sample.mode) or stat.S_ISDIR(sample.mode):
        os.close(os.open(path, os.O_RDONLY))
    return True
