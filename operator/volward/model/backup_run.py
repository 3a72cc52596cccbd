"""The records of runs: the backups, restore tests and prunes that are due, under way or failed.

The class names and fields here are the format of those records. A new field needs a default.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from volward.model import copy_job
from volward.model.backup import Backup, Repository, Series, SetName, Verify
from volward.model.backup_order import Tend
from volward.model.copy_job import Family, JobKey
from volward.model.point import Point
from volward.model.take import Hooks, HooksRun
from volward.model.volume import Key, digest

# What a backup job reads: a temporary disk that is made from a "snapshot" or as a "clone", or the
# volume itself, "live" beside its writer or "alone".
Method = Literal["", "snapshot", "clone", "live", "alone"]


class _Run(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag=True
):
    """A run is recorded before its jobs and temporary disks are made, and until they are gone."""

    name: str
    repository: Repository
    state: Literal["queued", "running", "failed", "done"] = "queued"
    is_ending: bool = False  # the jobs of its last attempt have yet to be purged
    is_manual: bool = False
    request: str = ""  # a digest of the run's settings; if they change, it is retried at once
    asked: float = 0.0  # when it was queued
    since: float = 0.0  # when its last attempt began
    kills: int = 0  # attempts in a row that ended without a verdict, as with their node
    failures: int = 0
    error: str = ""  # the last error, kept through the next attempt
    retry_at: float = 0.0

    @property
    def key(self) -> Key:
        """The executor's key for the run's steps, so that they hold up no step of a volume."""
        return Key("csi", self.repository.namespace, f"{self.name}/run")

    @property
    def is_active(self) -> bool:
        return self.state == "running" or self.is_ending

    @property
    def attempt(self) -> str:
        return digest(self.name, self.since)

    @property
    def family(self) -> Family:
        prefix = copy_job.family(self.key._replace(id=self.name), self.attempt)
        return Family(prefix, (self.repository.namespace,))

    def job(self, role: str) -> JobKey:
        return JobKey(self.repository.namespace, self.family.prefix + role)

    def begun(self, now: float) -> Self:
        return replace(self, state="running", since=now)

    def put_off(self, *, was_killed: bool = False) -> Self:
        return replace(self, state="queued", is_ending=True, kills=self.kills + was_killed)

    def failed(self, error: str, retry_at: float) -> Self:
        failed = replace(self, state="failed", is_ending=True, kills=0, failures=self.failures + 1)
        return replace(failed, error=error, retry_at=retry_at)

    def done(self) -> Self:
        return replace(self, state="done", is_ending=self.is_active, error="")


class Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One volume of a backup run."""

    key: Key  # in the ledger
    disk: str
    backup: Backup  # the backup that is to be made
    hooks: Hooks | None = None
    allow_changes: bool = False
    stop_jobs: bool = False
    method: Method = ""
    seed_id: str = ""

    @property
    def has_seed(self) -> bool:
        return self.method in ("snapshot", "clone")


class BackupRun(_Run, frozen=True, kw_only=True):
    """The backups of the volumes that one allocation writes to, in their order."""

    parts: tuple[Part, ...]
    no_seed: str = ""  # why the plugin gave no still image
    take: str = ""  # the name of its take, once that has begun
    taken: float = 0.0  # the moment whose data the backups hold
    hooks: HooksRun = ""
    is_solo: bool = False  # its one job waits for no signal
    is_read: bool = False  # every last pass has been made, so no job has to stay stopped

    @property
    def stops_jobs(self) -> bool:
        return any(each.stop_jobs for each in self.parts)

    @property
    def volumes(self) -> list[Key]:
        return [each.backup.volume for each in self.parts]

    @property
    def scratch_ids(self) -> list[str]:
        return [each.seed_id for each in self.parts if each.seed_id]

    def snapshot_name(self, part: Part) -> str:
        """Return the part's name in the take, which is also that of its temporary snapshot."""
        return f"vw{digest(self.attempt, part.key, length=12)}-backup"

    def after_take(self, now: float, hooks: HooksRun) -> "BackupRun":
        return replace(self, taken=now, hooks=hooks or self.hooks)


class VerifyRun(_Run, frozen=True, kw_only=True):
    """A restore into a scratch volume, which is deleted afterwards."""

    volume: Key  # in the ledger
    backup: Backup
    check: Verify = Verify()
    scratch: Key | None = None

    @property
    def volumes(self) -> list[Key]:
        return [self.backup.volume]

    @property
    def scratch_ids(self) -> list[str]:
        return [self.scratch.id] if self.scratch else []


class RepositoryRun(_Run, frozen=True, kw_only=True):
    """A listing of a repository, or deletes, which need the repository to themselves."""

    order: Tend
    volumes: tuple[Key, ...]
    lines: tuple[tuple[Key, str], ...] = ()  # the `restore_from` lines that it looks for
    judged: tuple[tuple[Key, str], ...] = ()  # each volume's `keep_digest`

    @property
    def deletes(self) -> bool:
        return bool(self.order.delete or self.order.tidy)

    @property
    def scratch_ids(self) -> list[str]:
        return []


Run = BackupRun | VerifyRun | RepositoryRun


class Backups(Struct, frozen=True, dict=True):
    """All that a plan knows of backups. `lists` has only the sets that the plan needs."""

    series: Mapping[Key, Series] = {}
    runs: Mapping[str, Run] = {}
    lists: Mapping[SetName, Sequence[Backup]] = {}

    def runs_of(self, volume: Key) -> Sequence[Run]:
        return self._runs_by_volume.get(volume, ())

    def of(self, volume: Key) -> Sequence[Backup]:
        """Return the backups under this volume's name, as CSI or host volume, oldest first."""
        return self._by_volume.get(volume[1:], ())

    def point(self, name: str) -> Point[Backup] | None:
        """Return the point of this name. A backup's name gives a point of that backup alone."""
        return self._points.get(name)

    def point_of(self, backup: Backup) -> Point[Backup]:
        return self._points[backup.point_name]

    def test_error(self, backup: Backup) -> str:
        """Return why this backup failed its test. Only a volume's latest test is on record."""
        tests = (run for run in self.runs_of(backup.volume) if isinstance(run, VerifyRun))
        # Until a test ends, it carries the error of the test before it.
        failed = (run for run in tests if run.state == "failed")
        return next((run.error for run in failed if run.backup.name == backup.name), "")

    @cached_property
    def scratch_ids(self) -> set[str]:
        """The temporary volumes that a run is still at work on."""
        running = (each for each in self.runs.values() if each.state == "running")
        return {name for run in running for name in run.scratch_ids}

    @cached_property
    def snapshot_names(self) -> set[str]:
        """The temporary snapshots that a run may still have a use for."""
        runs = (r for r in self.runs.values() if isinstance(r, BackupRun) and r.state == "running")
        return {run.snapshot_name(part) for run in runs for part in run.parts}

    @cached_property
    def _runs_by_volume(self) -> dict[Key, list[Run]]:
        found = defaultdict(list)
        for run in self.runs.values():
            for volume in run.volumes:
                found[volume].append(run)
        return dict(found)

    def _usable(self) -> Iterator[Backup]:
        """Yield the listed backups, oldest first, except any whose delete may be under way."""
        tending = (r for r in self.runs.values() if isinstance(r, RepositoryRun) and r.is_active)
        being_deleted = {name for run in tending for name in run.order.delete}
        every = (backup for each in self.lists.values() for backup in each)
        for backup in sorted(every, key=lambda each: (each.time, each.name)):
            if backup.snapshot_id not in being_deleted:  # guard: doomed-backup-is-not-restored
                yield backup

    @cached_property
    def _by_volume(self) -> dict[tuple[str, ...], list[Backup]]:
        found: dict[tuple[str, ...], list[Backup]] = defaultdict(list)
        for backup in self._usable():
            found[backup.volume[1:]].append(backup)
        return dict(found)

    @cached_property
    def _points(self) -> dict[str, Point[Backup]]:
        found = defaultdict(list)
        for backup in self._usable():
            found[backup.name] = [replace(backup, point="", point_size=0)]
            if backup.point:
                found[backup.point].append(backup)
        return {name: Point(name, backups) for name, backups in found.items()}
