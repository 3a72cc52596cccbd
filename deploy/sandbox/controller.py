"""The controller service of a sandbox plugin. Each method is a CSI call, made under the lock."""

import re
import shutil
import time
from typing import Any

from sandbox.habits import CLONE, SNAPSHOT, UNACCEPTABLE, Habits
from sandbox.storage import Copy, Disk, RefusedError, Snapshot, Storage

MIB = 1 << 20
ZONE = {"zone": "a"}  # of every node
Reply = dict[str, Any]
Source = Disk | Snapshot


class Controller:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def controller_get_capabilities(self, _: Any) -> Reply:
        return abilities(*self._storage.habits.abilities)

    def create_volume(self, request: Any) -> Reply:
        habits, wanted = self._storage.habits_of(request.name), request.capacity_range
        name, parameters = request.name[: habits.name_limit], dict(request.parameters)
        if habits.plain_names and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}", name):
            raise RefusedError("INVALID_ARGUMENT", "the name has a character that is not allowed")
        size = _rounded(wanted.required_bytes or wanted.limit_bytes or MIB)
        size = size if habits.has_sizes else 0
        known = self._storage.named(name)
        try:
            source = self._source(request.source, habits)
            _judge(habits, size, parameters, source)
        except RefusedError:
            if habits.leaves_failed_copy and request.HasField("source") and not known:
                self._storage.add_disk(name, size, parameters)
            raise
        checks_size = known and known.size and not habits.name_limit
        if known and checks_size and not size <= known.size <= (wanted.limit_bytes or known.size):
            raise RefusedError("ALREADY_EXISTS", "a disk of that name has another size")
        disk = known or self._storage.add_disk(name, size, parameters)
        is_repeat = self._storage.is_copying(disk)
        if source and (not known or (habits.copies_again and not is_repeat)):
            _begin_copy(habits, source, disk)
        self._await_copy(habits, disk, is_repeat)
        reply = _entry(disk)
        if source and habits.clone_keeps_size:
            reply["volume"]["capacity_bytes"] = size
        if habits.topology == "always" or (habits.topology == "first_reply" and not known):
            asked = [dict(each.segments) for each in request.topologies.required]
            reply["volume"]["topologies"] = [{"segments": asked[0] if asked else ZONE}]
        return reply

    def delete_volume(self, request: Any) -> None:
        """Goes ahead even while the disk is mounted, as real plugins do."""
        storage = self._storage
        disk, habits = storage.disks.get(request.volume_id), storage.habits_of(request.volume_id)
        if disk is None or habits.keeps_deleted:
            return
        if storage.is_copying(disk):
            raise RefusedError("ABORTED", "an operation on this disk is under way")
        if habits.pins_origin and any(each.origin == disk.id for each in storage.disks.values()):
            disk.mountable = False
            raise RefusedError("FAILED_PRECONDITION", "the disk has dependent clones")
        snapshots = [each.id for each in storage.snapshots.values() if each.source is disk]
        if snapshots and habits.snapshots_on_delete == "refuse":
            raise RefusedError("FAILED_PRECONDITION", "the disk has snapshots")
        if habits.snapshots_on_delete == "die":
            for snapshot_id in snapshots:
                storage.erase_snapshot(snapshot_id)
        storage.erase(disk.id)

    def validate_volume_capabilities(self, request: Any) -> None:
        answer = self._storage.habits_of(request.volume_id).on_register
        if answer == "never_found":
            raise RefusedError("NOT_FOUND", f"no disk {request.volume_id}")
        if answer == "gone_is_internal" and request.volume_id not in self._storage.disks:
            raise RefusedError("INTERNAL", "volume not found")
        if answer != "always_found":
            self._storage.find(request.volume_id)

    def list_volumes(self, _: Any) -> Reply:
        return {"entries": [_entry(disk) for disk in self._storage.disks.values()]}

    def controller_expand_volume(self, request: Any) -> Reply:
        disk, wanted = self._storage.find(request.volume_id), request.capacity_range.required_bytes
        habits = self._storage.habits_of(disk.name)
        if not habits.has_sizes:
            return {"capacity_bytes": wanted}
        if disk.mounts and not habits.grows_online:
            raise RefusedError("FAILED_PRECONDITION", "the disk is attached")
        disk.size = max(disk.size, _rounded(wanted))
        return {"capacity_bytes": disk.size, "node_expansion_required": True}

    def create_snapshot(self, request: Any) -> Reply:
        source = self._storage.find(request.source_volume_id)
        taken = self._storage.snapshots.values()
        known = next((each for each in taken if each.name == request.name), None)
        if known and known.source is not source:
            raise RefusedError("ALREADY_EXISTS", "a snapshot of that name has another source")
        return _snapshot_entry(known or self._storage.add_snapshot(request.name, source))

    def delete_snapshot(self, request: Any) -> None:
        self._storage.erase_snapshot(request.snapshot_id)

    def list_snapshots(self, _: Any) -> Reply:
        return {"entries": [_snapshot_entry(each) for each in self._storage.snapshots.values()]}

    def _source(self, named: Any, habits: Habits) -> Source | None:
        if not named.volume.id and not named.snapshot.id:
            return None
        if (CLONE if named.volume.id else SNAPSHOT) not in habits.abilities:
            if habits.ignores_source:
                return None
            raise RefusedError("INVALID_ARGUMENT", "this kind of source is not supported")
        if named.volume.id:
            return self._storage.find(named.volume.id)
        if named.snapshot.id not in self._storage.snapshots:
            raise RefusedError("NOT_FOUND", f"no snapshot {named.snapshot.id}")
        return self._storage.snapshots[named.snapshot.id]

    def _await_copy(self, habits: Habits, disk: Disk, is_repeat: bool) -> None:
        if disk.copy is None or not self._storage.is_copying(disk):
            return
        disk.copy.calls += 1
        if habits.while_copying == "aborts" or (is_repeat and habits.while_copying == "blocks"):
            raise RefusedError("ABORTED", "the copy is still under way")
        deadline = time.monotonic() + habits.deadline
        while self._storage.is_copying(disk):
            if time.monotonic() >= deadline:
                raise RefusedError("DEADLINE_EXCEEDED", "context deadline exceeded")
            self._storage.lock.wait(0.02)


def abilities(*types: int) -> Reply:
    return {"abilities": [{"kind": {"type": each}} for each in types]}


def _judge(habits: Habits, size: int, parameters: dict[str, str], source: Source | None) -> None:
    """Raises the refusals that no repeat will change."""
    for key, value in parameters.items():
        if value == UNACCEPTABLE:
            raise RefusedError(habits.refusal_code, f"the parameter {key} is not valid")
    if source and habits.smaller_code and size < source.size:
        raise RefusedError(habits.smaller_code, "a clone cannot be smaller than its source")
    if isinstance(source, Disk):
        for key in habits.clone_refuses:
            if parameters.get(key) != source.parameters.get(key):
                raise RefusedError("INVALID_ARGUMENT", f"a clone cannot change {key}")


def _begin_copy(habits: Habits, source: Source, disk: Disk) -> None:
    if isinstance(source, Disk):
        origin, ignored = source, habits.clone_ignores
        disk.size = source.size if habits.clone_keeps_size else disk.size
    else:
        origin, ignored = source.source, habits.restore_ignores
    disk.parameters = {key: value for key, value in disk.parameters.items() if key not in ignored}
    disk.parameters |= {key: value for key, value in origin.parameters.items() if key in ignored}
    disk.origin, disk.copy = origin.id, Copy()
    if source.folder != disk.folder:
        shutil.copytree(source.folder, disk.folder, dirs_exist_ok=True)


def _rounded(size: int) -> int:
    return -(-size // MIB) * MIB


def _entry(disk: Disk) -> Reply:
    return {"volume": {"capacity_bytes": disk.size, "volume_id": disk.id, "context": disk.context}}


def _snapshot_entry(snapshot: Snapshot) -> Reply:
    """A plugin without sizes gives that of the archive."""
    files = (path for path in snapshot.folder.rglob("*") if path.is_file())
    fields = {
        "size_bytes": snapshot.size or 512 + sum(path.stat().st_size for path in files),
        "snapshot_id": snapshot.id,
        "source_volume_id": snapshot.source.id,
        "creation_time": {"seconds": snapshot.taken},
        "ready_to_use": True,
    }
    return {"snapshot": fields}
