"""What lies behind a sandbox plugin: disks and snapshots, each a folder."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from sandbox import folders
from sandbox.habits import Habits

SERVER, SHARE = "nfs.invalid", "export"


class RefusedError(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = grpc.StatusCode[code]


@dataclass
class Copy:
    """A copy under way."""

    began: float = field(default_factory=time.monotonic)
    calls: int = 0

    def has_ended(self, habits: Habits) -> bool:
        return (
            time.monotonic() >= self.began + habits.copy_seconds
            and self.calls >= habits.copy_calls
            and (habits.copy_gate is None or habits.copy_gate.is_set())
        )


@dataclass
class Disk:
    id: str
    name: str
    size: int
    parameters: dict[str, str]
    folder: Path
    context: dict[str, str]
    mounts: set[str] = field(default_factory=set)
    origin: str = ""  # the ID of the disk that it was copied from
    restored_from: str = ""  # the ID of a snapshot
    copy: Copy | None = None
    mountable: bool = True


@dataclass
class Snapshot:
    id: str
    name: str
    source: Disk
    folder: Path
    size: int = 0  # of the source
    archive_size: int = 512
    taken: float = field(default_factory=time.time)
    takes: int = 0  # how often its data was taken
    calls: int = 0  # the creates and lists that reported it


class Storage:
    def __init__(self, habits: Habits, folder: Path) -> None:
        self.habits = habits
        self.habits_by_prefix: dict[str, Habits] = {}  # for the disks whose names start so
        self.folder = folder
        self.disks: dict[str, Disk] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self.lock = threading.Condition()
        # A cluster sets this, since only it knows the processes behind a disk's mounts.
        self.pause_users: Callable[[Disk], AbstractContextManager[None]] = lambda _: nullcontext()
        self._by_name: dict[str, Disk] = {}
        self._snapshots_by_name: dict[str, Snapshot] = {}
        self._names: dict[str, str] = {}  # of erased disks and snapshots too

    def name_of(self, name_or_id: str) -> str:
        """The name of the disk. A snapshot's ID gives that of its source."""
        return self._names.get(name_or_id, name_or_id)

    def habits_of(self, name_or_id: str) -> Habits:
        name, own = self.name_of(name_or_id), list(self.habits_by_prefix.items())
        return next((habits for prefix, habits in own if name.startswith(prefix)), self.habits)

    def named(self, name: str) -> Disk | None:
        return self._by_name.get(name)

    def find(self, disk_id: str) -> Disk:
        if disk_id not in self.disks:
            raise RefusedError("NOT_FOUND", f"no disk {disk_id}")
        return self.disks[disk_id]

    def is_copying(self, disk: Disk) -> bool:
        return disk.copy is not None and not disk.copy.has_ended(self.habits_of(disk.name))

    def add_disk(self, name: str, size: int = 0, parameters: dict[str, str] | None = None) -> Disk:
        parameters, ids = parameters or {}, self.habits_of(name).ids
        if ids == "share":
            fixed = parameters.get("subDir")
            folder = fixed or name
            disk_id = "#".join((SERVER, SHARE, folder, name if fixed else "", ""))
            context = {"server": SERVER, "share": f"/{SHARE}", **parameters, "subDir": folder}
        else:
            disk_id = folder = name if ids == "name" else f"disk-{uuid.uuid4().hex[:12]}"
            context = {"folder": folder}
        disk = Disk(disk_id, name, size, parameters, self.folder / folder, context)
        disk.folder.mkdir(parents=True, exist_ok=ids == "share")
        self.disks[disk_id] = self._by_name[name] = disk
        self._names[disk_id] = name
        return disk

    def erase(self, disk_id: str) -> None:
        if disk := self.disks.pop(disk_id, None):
            del self._by_name[disk.name]
            folders.remove(disk.folder)

    def copy_files(self, source: Disk | Snapshot, target: Path) -> None:
        """Copy the source as it is at one instant, which is what a power cut would leave."""
        try:
            with self.pause_users(source) if isinstance(source, Disk) else nullcontext():
                folders.copy(source.folder, target)
        except OSError as error:
            raise RefusedError("INTERNAL", f"the copy failed: {error}") from error

    def snapshot_named(self, name: str) -> Snapshot | None:
        return self._snapshots_by_name.get(name)

    def is_ready(self, snapshot: Snapshot) -> bool:
        habits = self.habits_of(snapshot.source.name)
        was_asked = not habits.snapshot_calls or snapshot.calls > habits.snapshot_calls
        return was_asked and (habits.snapshot_gate is None or habits.snapshot_gate.is_set())

    def add_snapshot(self, name: str, source: Disk, *, empty: bool = False) -> Snapshot:
        snapshot_id = f"snapshot-{uuid.uuid4().hex[:12]}"
        snapshot = Snapshot(snapshot_id, name, source, self.folder / snapshot_id, source.size)
        snapshot.folder.mkdir()
        if not empty:
            self.take(snapshot)
        self.snapshots[snapshot_id] = self._snapshots_by_name[name] = snapshot
        self._names[snapshot_id] = source.name
        return snapshot

    def take(self, snapshot: Snapshot) -> None:
        """Fill a snapshot with its source's data, in place of any that it has."""
        folders.remove(snapshot.folder)
        snapshot.folder.mkdir()
        self.copy_files(snapshot.source, snapshot.folder)
        snapshot.archive_size = 512 + folders.content_size(snapshot.folder)
        snapshot.size, snapshot.taken = snapshot.source.size, time.time()
        snapshot.takes += 1

    def erase_snapshot(self, snapshot_id: str) -> None:
        if snapshot := self.snapshots.pop(snapshot_id, None):
            self._snapshots_by_name.pop(snapshot.name, None)
            folders.remove(snapshot.folder)
