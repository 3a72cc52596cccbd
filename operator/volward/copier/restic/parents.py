"""Chooses the parent snapshot, by which restic skips the files that have not changed.

restic skips a file whose inode, size and times are the same as in the parent. `stamps` explains why
that is no proof for a file that was written around the time of the parent's pass. So such files are
taken out of the parent.
"""

import os
import re
import stat
from dataclasses import replace
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from volward.copier.restic import snapshots
from volward.copier.restic.program import Restic
from volward.copier.restic.snapshots import DRAFT_HOST, Snapshot
from volward.copier.stamps import SETTLED_AFTER, Stamper
from volward.copier.survey import walk

_MOST_PATTERNS = 1000  # restic tries each pattern on every file
_NOT_LITERAL = re.compile(rb"[^A-Za-z0-9/._-]+")  # a pattern that matches too much costs only time


class Parent(NamedTuple):
    id: str
    stamper: Stamper  # from the flush before its pass
    ended: int  # in nanoseconds


def proof_tags(stamper: Stamper) -> list[str]:
    """Return the tags that let a later job use this pass's snapshot as its parent."""
    if stamper.settled_before is None:
        return []
    return [f"mount={_mount(stamper)}", f"settled={stamper.settled_before}"]


def among(earlier: list[Snapshot], source: str, mounted: Stamper) -> Parent | None:
    """Return the newest snapshot taken of the same file system since its node last booted."""
    for each in reversed(earlier):
        is_alike = each.label("mount") == _mount(mounted) and each.paths == [source]
        if is_alike and each.summary and (settled := each.label("settled")).isdecimal():
            ended = int(each.summary.backup_end.timestamp() * 1e9)
            return Parent(each.id, replace(mounted, settled_before=int(settled)), ended)
    return None


def option_for(restic: Restic, parent: Parent | None, source: str) -> str:
    """Return the option that has `restic backup` skip only what is proven to be unchanged."""
    if parent is None or parent.stamper.settled_before is None:
        return "--force"
    unproven = {
        path
        for path, found in walk(source)
        if stat.S_ISREG(found.st_mode) and not parent.stamper.stamp(found)
        if found.st_ctime_ns <= parent.ended + SETTLED_AFTER  # restic notices a later ctime
    }
    if not unproven:  # guard: unproven-files-are-read-again
        return f"--parent={parent.id}"
    while len(unproven) > _MOST_PATTERNS:
        deepest = max(each.count(b"/") for each in unproven)
        unproven = {os.path.dirname(e) if e.count(b"/") == deepest else e for e in unproven}
    patterns = restic.work / "unproven"
    patterns.write_bytes(b"\n".join(_NOT_LITERAL.sub(b"*", each) for each in unproven))
    without = f"--exclude-file={patterns}"
    return f"--parent={snapshots.rewritten(restic, parent.id, DRAFT_HOST, without)}"


def _mount(stamper: Stamper) -> str:
    return xxh3_64_hexdigest(b"%b %d" % (stamper.mount, stamper.device))
