"""Copying and removing a folder that stands in for a disk."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

_COPY = ("cp", "--archive", "--remove-destination", "--no-target-directory")


def copy(source: Path, target: Path) -> None:
    """Copy owners, modes, times, links, holes, attributes and special files into a folder."""
    if os.listdir(source):
        done = subprocess.run([*_COPY, source, target], capture_output=True)
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace").strip())
    else:  # most disks are empty, and starting a program would be most of their snapshot's cost
        facts = source.stat()
        os.chown(target, facts.st_uid, facts.st_gid)
        shutil.copystat(source, target)


def remove(folder: Path) -> None:
    """Remove a folder if it exists, even one with read-only folders in it."""
    try:
        shutil.rmtree(folder)
    except OSError:
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)


def content_size(folder: Path) -> int:
    """Return the bytes in the folder's regular files."""
    every = (Path(parent, name).lstat() for parent, _, names in os.walk(folder) for name in names)
    return sum(facts.st_size for facts in every if stat.S_ISREG(facts.st_mode))
