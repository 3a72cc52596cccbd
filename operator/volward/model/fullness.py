"""How full a disk is, and the rule by which a full one grows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from volward.model.volume import Key, Volume

NEARLY_FULL = 90.0  # percent. deploy/alerts.yml has the same figure
BY_GROW = "the disk is at least"  # how each note and reason of a `grow` block begins
_MIB, _GIB = 2**20, 2**30


class Grow(Struct, frozen=True):
    """The `grow` block."""

    above: float = 85.0  # percent, of the bytes or of the inodes
    by_percent: float = 25.0
    by_bytes: int = 0  # in place of `by_percent`
    rest: float = 6 * 3600.0

    def size_after(self, size: int) -> int:
        """Return the next size. A percentage is rounded up, since most plugins give whole GiB."""
        if self.by_bytes:
            return size + self.by_bytes
        unit = _GIB if size >= _GIB else _MIB
        return math.ceil(size * (1 + self.by_percent / 100) / unit) * unit


class Growth(Struct, frozen=True, forbid_unknown_fields=True):
    """A volume's last growth by its `grow` block, as the ledger has it."""

    size: int  # a floor from now on, as `capacity_min` is
    time: float
    percent: int  # how full the disk was
    file_system_size: int  # before the growth
    of_inodes: bool = False  # `percent` is of the inodes, which were fuller than the bytes


class Reading(Struct, frozen=True, array_like=True, gc=False):
    """How full one volume was at one time. A figure that is not known is None."""

    disk: str
    capacity: int  # of the volume at that time
    time: float
    used: int | None = None
    available: int | None = None
    percent: float | None = None  # of the file system's bytes, as df counts
    inodes_percent: float | None = None
    file_system_size: int = 0
    is_shared: bool = False  # the volume is a folder on a file system that holds more
    counted_at: float | None = None  # when a copy or a backup counted `used`, if no node did

    @property
    def fullest(self) -> float:
        return max(self.percent or 0, self.inodes_percent or 0)

    @property
    def inodes_are_fuller(self) -> bool:
        return self.fullest != self.percent

    def is_of(self, disk: Volume) -> bool:
        """Whether the volume still has the disk and the size that were measured."""
        return (self.disk, self.capacity) == (disk.disk_id, disk.capacity)


def gauge_key(disk: Volume) -> Key:
    """Return the key of a volume's readings, which for a host volume always has the node."""
    return disk.key._replace(node=disk.node_id)


class FileSystem(NamedTuple):
    """One mount in a node's statistics."""

    device: str
    mount_point: str
    size: int
    used: int
    available: int
    inodes_percent: float


class Mounted(NamedTuple):
    """A volume that is mounted on a node, with the allocation that mounts a CSI volume."""

    disk: Volume
    allocation: str = ""  # of a CSI volume


def readings(
    volumes: Iterable[Mounted], mounts: Sequence[FileSystem], now: float
) -> dict[Key, Reading]:
    """Return a reading of each volume that one node's statistics show."""
    by_path = {each.mount_point: each for each in mounts if each.size}
    by_allocation = {_allocation_and_volume(path): each for path, each in by_path.items()}
    places = defaultdict(list)
    for path, each in by_path.items():
        places[each.device].append(path)
    found = {}
    for disk, allocation in volumes:
        mount = by_allocation.get((allocation, disk.id)) if allocation else _mount_of(disk, by_path)
        if mount:
            is_shared = _is_shared(disk, mount, places[mount.device])
            found[gauge_key(disk)] = _reading(disk, mount, now, is_shared=is_shared)
    return found


def _allocation_and_volume(path: str) -> tuple[str, ...]:
    """Parse a CSI file system's mount point, which is `…/per-alloc/ALLOCATION/VOLUME/MODE`."""
    parts = path.rpartition("/per-alloc/")[2].split("/")
    return tuple(parts[:2]) if len(parts) == 3 and "file-system" in parts[2] else ()


def _mount_of(disk: Volume, by_path: dict[str, FileSystem]) -> FileSystem | None:
    """Return the mount that holds a host volume's folder."""
    path = disk.host_path.rstrip("/")
    while path and path not in by_path:
        path = path.rpartition("/")[0]
    return by_path.get(path or "/") if disk.host_path else None


def _is_shared(disk: Volume, mount: FileSystem, mounted_at: Sequence[str]) -> bool:
    """Whether the volume is only a folder on a larger file system.

    A plugin may also bind such a folder, which then shows as a mount of its own.
    """
    if disk.type == "host" and mount.mount_point != disk.host_path.rstrip("/"):
        return True
    elsewhere = (path for path in mounted_at if path != mount.mount_point)
    return mount.size > disk.capacity and any(f"/{disk.id}/" not in path for path in elsewhere)


def _reading(disk: Volume, mount: FileSystem, now: float, *, is_shared: bool) -> Reading:
    return Reading(
        disk.disk_id,
        disk.capacity,
        now,
        used=None if is_shared else mount.used,
        available=mount.available,
        percent=round(100 * mount.used / max(1, mount.used + mount.available), 1),
        inodes_percent=round(mount.inodes_percent, 1) if mount.inodes_percent else None,  # btrfs
        file_system_size=mount.size,
        is_shared=is_shared,
    )
