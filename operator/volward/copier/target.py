"""Checks and changes to the target volume that rsync does not make itself."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from volward.copier.children import StderrTail, child
from volward.copier.survey import LOST_FOUND, LostFound, lost_found, walk
from volward.model.errors import VolwardError


def free(target: str) -> int | None:
    """Return the bytes that this user can still write, or None if the file system does not say."""
    found = os.statvfs(target)
    blocks = found.f_bfree if os.geteuid() == 0 else found.f_bavail
    return blocks * found.f_frsize if found.f_blocks else None


def skips_lost_found(target: str, in_source: LostFound) -> bool:
    """Whether rsync must leave lost+found alone. Otherwise it is copied like any other folder."""
    if in_source == "empty":
        return lost_found(target) == "unreadable"
    return in_source != "filled"


def empty_lost_found(target: str) -> None:
    """Empty the target's lost+found, but keep the folder: fsck needs its blocks from mkfs."""
    if lost_found(target) == "filled":
        try:
            with os.scandir(os.path.join(target, LOST_FOUND)) as entries:
                for entry in entries:
                    delete = shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink
                    delete(entry.path)
        except OSError as error:
            raise VolwardError(
                f"cannot empty the target's {LOST_FOUND}: {error.strerror}"
            ) from None


def drop_hard_links(target: str) -> None:
    """Delete the target's files with several names: rsync makes hard links but splits none."""
    for path, found in walk(target):
        if found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode):
            with suppress(OSError):  # the verification fails if this file mattered
                os.unlink(path)


def make_writable(target: str) -> None:
    """Let the owner write to each file and folder in the target. rsync sets each mode again."""
    for path, found in chain([(os.fsencode(target), os.stat(target))], walk(target)):
        has_content = stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)
        if has_content and not found.st_mode & stat.S_IWUSR:
            with suppress(OSError):  # rsync fails if this file mattered
                os.chmod(path, found.st_mode | stat.S_IWUSR)


@contextmanager
def flushing(target: str) -> Iterator[None]:
    """Flush the target to its disk while the `with` block runs, and wait for that at the end."""
    with child(["sync", "-f", target], stderr=subprocess.PIPE) as sync:
        yield
        if sync.wait():
            stderr_tail = StderrTail()
            assert sync.stderr
            stderr_tail.drain(sync.stderr)
            raise VolwardError(f"the copy did not reach the disk: {stderr_tail}")


def flush(target: str) -> None:
    with flushing(target):
        pass
