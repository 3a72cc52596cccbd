"""The controller service of a sandbox plugin. Each method is a CSI call, made under the lock."""

import re
import time
from typing import Any

from sandbox.habits import CLONE, LIST_SNAPSHOTS, SNAPSHOT, UNACCEPTABLE, Habits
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
            if source.folder != disk.folder:
                self._storage.copy_files(source, disk.folder)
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
        has_snapshots = any(each.source is disk for each in self._storage.snapshots.values())
        if has_snapshots and not habits.grows_with_snapshots:
            raise RefusedError("FAILED_PRECONDITION", "a disk that has snapshots cannot grow")
        if disk.size >= wanted and not habits.repeats_growth:
            raise RefusedError("INTERNAL", "the new size must be larger")
        while disk.size < wanted and habits.growth_gate and not habits.growth_gate.is_set():
            self._storage.lock.wait(0.02)
        disk.size = max(disk.size, _rounded(wanted))
        return {"capacity_bytes": disk.size, "node_expansion_required": True}

    def create_snapshot(self, request: Any) -> Reply:
        storage = self._storage
        source, known = storage.find(request.source_volume_id), storage.snapshot_named(request.name)
        habits = storage.habits_of(source.name)
        _judge_snapshot(habits, source, dict(request.parameters))
        if habits.snapshot_refusal and not (known and habits.leaves_failed_snapshot):
            if habits.leaves_failed_snapshot:
                storage.add_snapshot(request.name, source, empty=True)
            raise RefusedError(habits.snapshot_refusal, "the snapshot failed")
        if known and known.source is not source:
            raise RefusedError("ALREADY_EXISTS", "a snapshot of that name has another source")
        if known and habits.snapshots_again:
            storage.take(known)
        return self._report(known or storage.add_snapshot(request.name, source))

    def delete_snapshot(self, request: Any) -> None:
        storage, snapshot_id = self._storage, request.snapshot_id
        habits = storage.habits_of(snapshot_id)
        _require_secret(habits.snapshot_secret, request)
        restored = (disk for disk in storage.disks.values() if disk.restored_from == snapshot_id)
        if habits.pins_snapshot and any(restored):
            raise RefusedError("FAILED_PRECONDITION", "the snapshot has dependent clones")
        storage.erase_snapshot(snapshot_id)

    def list_snapshots(self, request: Any) -> Reply:
        """The token is a position, so a delete between two pages hides another snapshot."""
        habits, every = self._storage.habits, list(self._storage.snapshots.values())
        if LIST_SNAPSHOTS not in habits.abilities:
            raise RefusedError("UNIMPLEMENTED", "snapshots cannot be listed")
        _require_secret(habits.listing_secret, request)
        token = request.starting_token or "0"
        if not token.isdecimal() or int(token) > len(every):
            raise RefusedError("ABORTED", "the token is not valid")
        end = int(token) + (request.max_entries or len(every))
        entries = [self._report(each) for each in every[int(token) : end]]
        return {"entries": entries, "next_token": str(end) if end < len(every) else ""}

    def _report(self, snapshot: Snapshot) -> Reply:
        """Counts as a call for the snapshot. A plugin without sizes gives that of the archive."""
        snapshot.calls += 1
        fields = {
            "size_bytes": snapshot.size or snapshot.archive_size,
            "snapshot_id": snapshot.id,
            "source_volume_id": snapshot.source.id,
            "creation_time": {"seconds": int(snapshot.taken)},
            "ready_to_use": self._storage.is_ready(snapshot),
        }
        return {"snapshot": fields}

    def _source(self, named: Any, habits: Habits) -> Source | None:
        if not named.volume.id and not named.snapshot.id:
            return None
        if (CLONE if named.volume.id else SNAPSHOT) not in habits.abilities:
            if habits.ignores_source:
                return None
            raise RefusedError("INVALID_ARGUMENT", "this kind of source is not supported")
        if named.volume.id:
            return self._storage.find(named.volume.id)
        snapshot = self._storage.snapshots.get(named.snapshot.id)
        if snapshot is None:
            raise RefusedError("NOT_FOUND", f"no snapshot {named.snapshot.id}")
        if not self._storage.is_ready(snapshot):
            raise RefusedError("FAILED_PRECONDITION", "the snapshot is not ready")
        return snapshot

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


def _judge_snapshot(habits: Habits, source: Disk, parameters: dict[str, str]) -> None:
    for key in habits.snapshot_needs:
        if parameters.get(key) != source.parameters.get(key):
            raise RefusedError("INTERNAL", f"the parameter {key} must be set")
    if habits.snapshot_keys is not None and (unknown := parameters.keys() - habits.snapshot_keys):
        raise RefusedError("INVALID_ARGUMENT", f"the parameter {min(unknown)} is not known")


def _require_secret(name: str, request: Any) -> None:
    if name and not request.secrets.get(name):
        raise RefusedError("INVALID_ARGUMENT", f"the secret {name} is not given")


def _begin_copy(habits: Habits, source: Source, disk: Disk) -> None:
    if isinstance(source, Disk):
        origin, ignored = source, habits.clone_ignores
        disk.size = source.size if habits.clone_keeps_size else disk.size
    else:
        origin, ignored = source.source, habits.restore_ignores
        disk.restored_from = source.id
        disk.size = source.size if habits.restore_keeps_size else disk.size
    disk.parameters = {key: value for key, value in disk.parameters.items() if key not in ignored}
    disk.parameters |= {key: value for key, value in origin.parameters.items() if key in ignored}
    disk.origin, disk.copy = origin.id, Copy()


def _rounded(size: int) -> int:
    return -(-size // MIB) * MIB


def _entry(disk: Disk) -> Reply:
    return {"volume": {"capacity_bytes": disk.size, "volume_id": disk.id, "context": disk.context}}
