"""Fills a volume from a backup, and has restic read every file back."""

import os
import posixpath
import shutil
import stat
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from volward.copier import target
from volward.copier.errors import ResticError, TooSmallError
from volward.copier.meter import say
from volward.copier.restic.program import UNTIL_STALE, Restic
from volward.copier.survey import survey
from volward.model.backup import Backup
from volward.model.backup_order import Restore
from volward.model.errors import VolwardError
from volward.model.progress import Progress
from volward.model.units import size

_GO_MODE_BITS = {1 << 23: stat.S_ISUID, 1 << 22: stat.S_ISGID, 1 << 20: stat.S_ISVTX}
_LABELS = ("security.selinux", "security.SMACK64")  # the new volume has its own labels
_MARK = ".volward-restore"  # tells a retry that the files are from an interrupted restore
_SPARE = 0.05  # of a node's disk, which a test restore leaves to the node's services


class _Attribute(Struct):
    name: str
    value: bytes | None = None


class _Node(Struct):
    name: str
    mtime: datetime
    mode: int = 0
    uid: int = 0
    gid: int = 0
    extended_attributes: list[_Attribute] | None = None


class _Tree(Struct):
    nodes: list[_Node]


def restore(restic: Restic, order: Restore, folder: str, *, shares_its_disk: bool) -> None:
    """Restore the backup, and end with the progress line `done`, or raise.

    A restore that was interrupted resumes from the files that it has already written.
    """
    backup, mark = order.backup, Path(folder, _MARK)
    if not mark.exists() and _has_data(folder):  # guard: restore-overwrites-nothing
        raise ResticError("the new volume is not empty, so its plugin has handed out an old disk")
    mark.touch()
    _must_fit(order, folder, shares_its_disk=shares_its_disk)
    # A restore must not wait half an hour for the lock of a cluster that has died.
    locking = () if order.is_test else ("--no-lock",)
    try:
        top = _top_folder(restic, backup)
        arguments = "--json", "--sparse", "--verify", *locking, f"--target={folder}"
        named = f"{backup.snapshot_id}:{backup.path}"
        restic.run("restore", *arguments, named, phase="restoring", patience=UNTIL_STALE)
    except ResticError as error:
        if "no space left on device" in str(error):
            raise TooSmallError(backup.size, survey(folder).total) from None
        if error.restic_code == 1 and not order.is_test:
            raise VolwardError(str(error)) from None  # a prune may have moved the data meanwhile
        raise
    with target.flushing(folder):  # it can take minutes, and a retry still needs the mark
        found = survey(folder)
    mark.unlink()
    _give_attributes(folder, top)
    target.flush(folder)
    say(Progress("done", found.total, found.total, files=found.files - 1))


def _has_data(folder: str) -> bool:
    """Whether the volume has files, ignoring the hidden top-level files that some plugins add."""
    hidden = sum(each.is_file() for each in Path(folder).glob(".*"))
    return survey(folder).files > hidden


def _must_fit(order: Restore, folder: str, *, shares_its_disk: bool) -> None:
    """Raise if a test restore would fill its node's disk.

    A real restore is tried in any case, since the new volume may compress.
    """
    usage = shutil.disk_usage(folder)
    room = usage.free - int(usage.total * _SPARE)
    if order.is_test and shares_its_disk and order.backup.size > max(room, usage.free // 2):
        needs = f"{size(order.backup.size)}, and its node has {size(usage.free)} free"
        raise ResticError(f"a test would fill the disk: it takes {needs}")


def _top_folder(restic: Restic, backup: Backup) -> _Node:
    """Return the metadata of the backup's top folder. restic restores only its contents."""
    above, name = posixpath.split(backup.path)
    output = restic.run("cat", "--no-lock", "tree", f"{backup.snapshot_id}:{above}").output
    return next(each for each in msgspec.json.decode(output, type=_Tree).nodes if each.name == name)


def _give_attributes(folder: str, top: _Node) -> None:
    special = sum(bit for go_bit, bit in _GO_MODE_BITS.items() if top.mode & go_bit)
    try:
        os.chown(folder, top.uid, top.gid)
        for each in top.extended_attributes or ():
            if each.name not in _LABELS:
                os.setxattr(folder, each.name, each.value or b"")
        os.chmod(folder, top.mode & 0o777 | special)
        os.utime(folder, (top.mtime.timestamp(),) * 2)
    except OSError as error:
        what = "the owner, mode and attributes of the top folder"
        raise ResticError(f"the new volume does not take {what}: {error.strerror}") from None
