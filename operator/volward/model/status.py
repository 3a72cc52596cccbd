"""The loop's status, as its page and its Variable in Nomad show it."""

from typing import Literal

from msgspec import Struct

from volward.model.decision import TROUBLE_FIRST, Action, Change, Data, Decision, State
from volward.model.entry import Entry
from volward.model.freeze import Freeze
from volward.model.progress import Progress
from volward.model.spec import Problem
from volward.model.units import moment
from volward.model.volume import Key

SnapshotTrouble = Literal["", "overdue", "failing"]
BackupTrouble = Literal[SnapshotTrouble, "not_restoring"]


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
    newest_snapshot: float | None = None  # when the newest ready one was taken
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

    @property
    def lasting_state(self) -> State:
        """`done` is shown for one pass only."""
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
        )

    def is_of(self, key: Key) -> bool:
        return (self.type, self.namespace, self.id) == key[:3] and key.node in ("", self.node)

    @property
    def needs_a_person(self) -> bool:
        is_failing = {self.snapshot_trouble, self.backup_trouble} & {"failing", "not_restoring"}
        return self.state in ("failed", "blocked") or bool(is_failing)

    @property
    def lacks_cover(self) -> bool:
        """Whether its snapshots or its backups are overdue or fail."""
        return bool(self.snapshot_trouble or self.backup_trouble)

    @property
    def is_in_trouble(self) -> bool:
        return self.state not in ("in_sync", "done") or self.lacks_cover

    @property
    def rank(self) -> int:
        """Sorts trouble first. That with snapshots or backups comes no later than pending work."""
        rank = TROUBLE_FIRST.index(self.state)
        return min(rank, TROUBLE_FIRST.index("ready")) if self.lacks_cover else rank


class RetiredDisk(Struct, frozen=True):
    type: str
    namespace: str
    id: str
    former_id: str
    plugin: str
    disk: str
    size: int
    since: float
    expires: float | None  # None: only a person deletes it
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
        return moment(self.expires) if self.expires else "you purge it"


class Loss(Struct, frozen=True):
    """A disk that was found gone, and replaced by an empty one."""

    volume: str
    revision: str  # of the pass that found it, shortened


class Backup(Struct, frozen=True):
    """The state branch."""

    branch: str
    commit: str = ""  # that was last seen to hold the ledger
    error: str = ""  # why the branch is behind the ledger


class Status(Struct, frozen=True):
    format_version: int = 1
    leader: str = ""
    revision: str = ""
    subject: str = ""  # of that commit
    history: tuple[str, ...] = ()  # it and the commits before it, shortened
    changed_at: float = 0.0
    settled: bool = False  # nothing is left to do now
    exit_code: int = 1
    error: str = ""  # what stops the passes or the fetches
    dry_run: bool = False
    volumes: tuple[Row, ...] = ()
    omitted: int = 0  # volumes in trouble for which the Variable had no room
    problems: tuple[Problem, ...] = ()
    unchecked: tuple[str, ...] = ()  # digests of the ledger's keys that the pass did not look at
    unreadable_since: float | None = None  # when the leader's polls of the source began to fail
    rejected: tuple[str, ...] = ()  # commits that the source has and the loop refuses, shortened
    losses: tuple[Loss, ...] = ()  # the latest; a pass exits 3 only once for each
    backup: Backup | None = None
    freeze: Freeze | None = None
    prunes: bool | None = None  # None from a release that did not tell
    retired: tuple[RetiredDisk, ...] = ()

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
        """Those that a pass over this commit or a later one found."""
        for position, each in enumerate(self.history):
            if _same_commit(each, revision):
                since = self.history[: position + 1]
                return tuple(loss for loss in self.losses if loss.revision in since)
        return ()


def _same_commit(one: str, other: str) -> bool:
    """Either may be shortened."""
    return one[: len(other)] == other[: len(one)]
