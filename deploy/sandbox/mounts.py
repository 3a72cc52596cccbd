"""A container's mounts, stood in for by rewriting paths."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sandbox.agent import NOBODY
from sandbox.storage import Disk, Storage

_PER_ALLOCATION = "/per-alloc/"


class Mount(NamedTuple):
    folder: Path
    read_only: bool  # as asked for: nothing enforces it
    is_host_volume: bool = False


def resolve(host_config: Mapping[str, Any], plugins: Iterable[Storage]) -> dict[str, Mount]:
    """The real folder behind each destination. Fails if one is missing."""
    published = dict(_published(plugins))
    mounts = {}
    for bind in host_config.get("Binds") or []:
        source, destination, *options = bind.split(":")
        mounts[destination] = Mount(Path(source), "ro" in ",".join(options).split(","))
    for each in host_config.get("Mounts") or []:
        if each["Type"] == "bind":
            source = each["Source"]
            disk = published.get(source.partition(_PER_ALLOCATION)[2])
            folder = disk or Path(source)
            if not folder.exists():
                raise FileNotFoundError(f"bind source path does not exist: {source}")
            mounts[each["Target"]] = Mount(folder, bool(each.get("ReadOnly")), disk is None)
    return mounts


def _published(plugins: Iterable[Storage]) -> Iterator[tuple[str, Path]]:
    """Nomad gives the plugin and Docker different paths for one mount, which end alike."""
    for plugin in plugins:
        with plugin.lock:
            found = [(path, disk.folder) for disk in plugin.disks.values() for path in disk.mounts]
        for path, folder in found:
            if end := path.partition(_PER_ALLOCATION)[2]:
                yield end, folder


def allocations_on(disk: Disk) -> set[str]:
    """Return the IDs of the allocations that have a disk mounted."""
    return {path.partition(_PER_ALLOCATION)[2].partition("/")[0] for path in disk.mounts} - {""}


def rewrite(text: str, mounts: Mapping[str, Mount]) -> str:
    """Replaces each destination that begins a path in the text."""
    if not mounts:
        return text
    destinations = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
    pattern = rf"(?<![\w./-])(?:{destinations})(?![\w.-])"
    return re.sub(pattern, lambda found: str(mounts[found[0]].folder), text)


def hand_over(folder: Path) -> None:
    """Lets a host volume's plugin, which is root on a real node but not here, delete the tree.

    Only the owners of folders change. Files, modes and times of modification stay.
    """
    if os.geteuid() == 0:
        for each, _, _ in os.walk(folder):
            with suppress(FileNotFoundError):
                os.chown(each, NOBODY, -1, follow_symlinks=False)
