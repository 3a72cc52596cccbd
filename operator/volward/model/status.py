"""The loop's status, as its page and its Variable in Nomad show it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from volward.model.decision import TROUBLE_FIRST, Action, Change, Data, Decision, Exit, State
from volward.model.entry import Entry
from volward.model.freeze import Freeze
from volward.model.fullness import BY_GROW, NEARLY_FULL, Grow, Reading
from volward.model.progress import Progress
from volward.model.spec import Problem
from volward.model.units import moment, size_in_a_file
from volward.model.volume import Key

SnapshotTrouble = Literal["", "overdue", "failing"]
BackupTrouble = Literal[SnapshotTrouble, "not_restoring"]
# Only a person ends these waits: by a line in git, or by bringing something back.
_STUCK_CAUSES = ("plugin_down", "no_node", "stranded", "ineligible", "no_room")
_LOSS_SHOWN_FOR = 24 * 3600.0


class Row(Struct, frozen=True):
    type: str
    namespace: str
    id: str
    state: State
    action: Action = "none"
    reason: str = ""
    node: str = ""
    size: int = 0
    file: str = ""
    since: float | None = None  # when a volume that is not in sync came to this state
    newest_snapshot: float | None = None  # when the newest ready snapshot was taken
    snapshot_trouble: SnapshotTrouble = ""
    cause: str = ""
    changes: tuple[Change, ...] = ()
    data: Data = "kept"
    plugin: str = ""
    node_name: str = ""
    progress: Progress | None = None
    newest_backup: float | None = None
    verified: float | None = None  # when a backup was last restored and checked
    backup_trouble: BackupTrouble = ""
    is_stuck: bool = False  # the volume waits for something that does not come by itself
    used_bytes: int | None = None
    available_bytes: int | None = None
    used_percent: float | None = None
    inodes_used_percent: float | None = None
    measured_at: float | None = None
    is_shared: bool = False  # all but `used_bytes` is of a file system that holds more
    counted_at: float | None = None  # when a copy or a backup counted `used_bytes`, if no node did

    @property
    def key(self) -> Key:
        """The key of the volume's readings, which for a host volume always has the node."""
        return Key("csi" if self.type == "csi" else "host", self.namespace, self.id, self.node)

    @property
    def lasting_state(self) -> State:
        """The state with `done` as `in_sync`, since `done` is shown for one pass only."""
        return "in_sync" if self.state == "done" else self.state

    @classmethod
    def of(
        cls,
        decision: Decision,
        since: float | None,
        newest_snapshot: float | None = None,
        snapshot_trouble: SnapshotTrouble = "",
        node_name: str = "",
    ) -> "Row":
        kind, namespace, name, _ = decision.key
        reason = "\n".join(filter(None, (decision.explanation, *decision.notes)))
        return cls(
            kind,
            namespace,
            name,
            decision.state,
            decision.action,
            reason,
            decision.node,
            decision.size,
            decision.file,
            since,
            newest_snapshot,
            snapshot_trouble,
            decision.cause,
            decision.changes,
            decision.data,
            decision.plugin,
            node_name,
            decision.progress,
            is_stuck=_is_stuck(decision),
        )

    @classmethod
    def in_ledger(cls, key: Key, entry: Entry, node_name: str) -> "Row":
        """Return the row of a volume in sync, from its entry alone."""
        disk = entry.disk or entry.applied
        size = disk.capacity or disk.capacity_min
        place = {"node": entry.node, "node_name": node_name, "file": entry.path}
        return replace(cls(*key[:3], "in_sync", size=size, plugin=disk.plugin_id), **place)

    def measured(self, reading: Reading | None) -> "Row":
        """Return the row with its usage. A nearly full disk gets the line that would grow it."""
        if reading is None or reading.capacity not in (0, self.size):
            return self
        row = replace(
            self,
            used_bytes=reading.used,
            available_bytes=reading.available,
            used_percent=reading.percent,
            inodes_used_percent=reading.inodes_percent,
            measured_at=reading.time,
            is_shared=reading.is_shared,
            counted_at=reading.counted_at,
        )
        has_advice = self.is_nearly_full or BY_GROW in row.reason or row.cause == "cannot_expand"
        if has_advice or not row.is_nearly_full or row.state in ("paused", "failed"):
            return row
        return replace(row, reason=f"{row.reason}\n{row.how_to_make_room}".strip())

    @property
    def fullest(self) -> float:
        return max(self.used_percent or 0, self.inodes_used_percent or 0)

    @property
    def is_nearly_full(self) -> bool:
        return self.fullest >= NEARLY_FULL and self.action != "expand"

    @property
    def how_to_make_room(self) -> str:
        what = "full" if self.fullest == self.used_percent else "out of inodes"
        if self.is_shared or not self.size:
            return f"its file system is nearly {what}. Free some space there, or move the volume."
        larger = size_in_a_file(Grow().size_after(self.size))
        keys = ("capacity_min", "capacity_max")[: 1 + (self.type == "host")]
        lines = "\n".join(f'{key} = "{larger}"' for key in keys)
        return f"the disk is nearly {what}. To grow it, write:\n{lines}"

    def is_of(self, key: Key) -> bool:
        return (self.type, self.namespace, self.id) == key[:3] and key.node in ("", self.node)

    @property
    def needs_a_person(self) -> bool:
        is_failing = {self.snapshot_trouble, self.backup_trouble} & {"failing", "not_restoring"}
        is_held = self.state in ("failed", "blocked") or self.is_stuck
        return is_held or bool(is_failing) or self.is_nearly_full

    @property
    def has_recovery_trouble(self) -> bool:
        """Whether the volume's snapshots or backups are overdue or fail."""
        return bool(self.snapshot_trouble or self.backup_trouble)

    @property
    def is_in_trouble(self) -> bool:
        return self.state not in ("in_sync", "done") or self.has_recovery_trouble

    @property
    def rank(self) -> int:
        """A sort key with trouble first. A lack of cover or space sorts no later than "ready"."""
        rank = TROUBLE_FIRST.index(self.state)
        return (
            min(rank, TROUBLE_FIRST.index("ready"))
            if self.has_recovery_trouble or self.is_nearly_full
            else rank
        )


def _is_stuck(decision: Decision) -> bool:
    """Whether only a person can end the wait. A claim that ends by itself has no advice."""
    is_claimed = decision.cause == "in_use" and decision.advice and not decision.stops
    return (
        decision.state == "waiting"
        and not decision.settling
        and bool(is_claimed or decision.cause in _STUCK_CAUSES)
    )


class RetiredDisk(Struct, frozen=True):
    type: str
    namespace: str
    id: str
    former_id: str
    plugin: str
    disk: str
    size: int
    since: float
    expires: float | None  # None: only a person deletes the disk
    cause: str

    @classmethod
    def of(cls, entry: Entry) -> "RetiredDisk":
        disk, retirement = entry.disk or entry.applied, entry.retirement
        assert retirement
        return cls(
            *entry.key[:3],
            retirement.former_id,
            disk.plugin_id,
            disk.storage[1],
            disk.capacity or disk.capacity_min,
            retirement.since,
            None if retirement.held_since else retirement.expires,
            retirement.cause,
        )

    @property
    def kept_until(self) -> str:
        if self.cause == "lost":
            return "not kept: it is lost"
        return moment(self.expires) if self.expires else "you purge it"


class Loss(Struct, frozen=True):
    """A disk that was found gone, and replaced by an empty disk."""

    volume: str
    revision: str  # of the pass that found it, shortened
    type: str = "csi"
    time: float = 0.0


class Backup(Struct, frozen=True):
    """The status of the state branch, which holds a copy of the ledger in git."""

    branch: str
    commit: str = ""  # the commit that was last seen to hold the ledger
    error: str = ""  # why the branch is behind the ledger


class Status(Struct, frozen=True):
    format_version: int = 1
    leader: str = ""
    revision: str = ""
    subject: str = ""  # of that commit
    history: tuple[str, ...] = ()  # `revision` and the commits before it, shortened
    changed_at: float = 0.0
    settled: bool = False  # nothing is left to do now
    exit_code: int = 1
    error: str = ""  # what stops the passes or the fetches
    dry_run: bool = False
    volumes: tuple[Row, ...] = ()
    omitted: int = 0  # volumes in trouble for which the Variable had no room
    problems: tuple[Problem, ...] = ()
    unreadable_since: float | None = None  # when the leader's polls of the source began to fail
    rejected: tuple[str, ...] = ()  # commits that the source has and the loop refuses, shortened
    losses: tuple[Loss, ...] = ()  # the latest losses; a pass exits 3 only once for each
    backup: Backup | None = None
    freeze: Freeze | None = None
    prunes: bool | None = None  # None from a release that did not tell
    retired: tuple[RetiredDisk, ...] = ()
    as_of: float | None = None  # when the volumes' states were last known to hold
    plugins_down: tuple[str, ...] = ()
    has_annex: bool = False  # the rows for which the Variable had no room are published beside it

    @property
    def is_current(self) -> bool:
        """Whether the states are those of the newest files and of the cluster as it is."""
        return not self.error

    def out_of_date(self, why: str) -> "Status":
        return replace(self, error=why, exit_code=int(Exit.ERROR))

    def measured(self, readings: Mapping[Key, Reading]) -> "Status":
        if not readings:
            return self
        rows = [row.measured(readings.get(row.key)) for row in self.volumes]
        if any(row.is_nearly_full for row in rows):
            rows.sort(key=lambda row: row.rank)
        return replace(self, volumes=tuple(rows))

    def open_losses(self, now: float) -> dict[str, RetiredDisk | None]:
        """Return the volumes whose loss nobody has dealt with, each with its lost disk's record.

        A host volume leaves no such record to purge, so its loss is shown for a day.
        """
        lost = {f"{d.namespace}/{d.former_id}": d for d in self.retired if d.cause == "lost"}
        return {
            each.volume: lost.get(each.volume)
            for each in self.losses
            if each.volume in lost or (each.type == "host" and now < each.time + _LOSS_SHOWN_FOR)
        }

    @property
    def tells_of_usage(self) -> bool:
        return any(row.measured_at for row in self.volumes)

    @property
    def tells_of_snapshots(self) -> bool:
        return any(row.newest_snapshot or row.snapshot_trouble for row in self.volumes)

    @property
    def tells_of_backups(self) -> bool:
        return any(row.newest_backup or row.backup_trouble for row in self.volumes)

    def covers(self, revision: str) -> bool:
        """Whether the pass was over this commit or a later one."""
        return any(_same_commit(each, revision) for each in self.history)

    def rejects(self, revision: str) -> bool:
        refused = any(_same_commit(each, revision) for each in self.rejected)
        return refused and not self.covers(revision)

    def is_done_with(self, revision: str) -> bool:
        return (self.settled and self.covers(revision)) or self.rejects(revision)

    def losses_since(self, revision: str) -> tuple[Loss, ...]:
        """Return the lost disks that were found by a pass over this commit or a later one."""
        for position, each in enumerate(self.history):
            if _same_commit(each, revision):
                since = self.history[: position + 1]
                return tuple(loss for loss in self.losses if loss.revision in since)
        return ()


def _same_commit(one: str, other: str) -> bool:
    """Whether two commit IDs match. Either may be shortened."""
    return one[: len(other)] == other[: len(one)]
