"""Backups: what a file asks for, one backup in a repository, and the record of a volume's series.

The field names here are the format of those records. A new field needs a default.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from volward.model.schedule import Schedule
from volward.model.take import HooksRun
from volward.model.usage import set_of
from volward.model.volume import Key, digest

SOURCE_PATH = "/volward/source"  # where a job mounts the volume that it reads


class Repository(NamedTuple):
    """A restic repository, and the Nomad Variable that holds restic's environment for it."""

    url: str
    credentials: str
    namespace: str


class Keep(Struct, frozen=True, omit_defaults=True):
    """The `keep` block: how many hours, days, weeks, months and years each keep a backup."""

    last: int = 0
    hourly: int = 0
    daily: int = 0
    weekly: int = 0
    monthly: int = 0
    yearly: int = 0


class Verify(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The `verify` block."""

    every: float = 0.0  # with 0, backups are verified only by hand
    image: str = ""  # for the command; volward's own by default
    command: tuple[str, ...] = ()


class BackupRule(Struct, frozen=True):
    """The `backup` block."""

    url: str
    credentials: str
    schedule: Schedule | None = None
    keep: Keep | None = None  # None deletes no backup
    verify: Verify = Verify()
    allow_changes: bool = False
    stop_jobs: bool = False

    def repository(self, namespace: str) -> Repository:
        return Repository(self.url, self.credentials, namespace)


class SetName(NamedTuple):
    """The name by which backups are looked up: that of a volume of either type, or of a set."""

    namespace: str
    id: str

    @classmethod
    def of(cls, volume: Key) -> "SetName":
        return cls(volume.namespace, set_of(volume).id)


def owner(name: str, environment: str) -> str:
    """Return the tag that tells apart the backups of two ledgers with the same volume IDs."""
    return f"{name}/{environment}" if environment else name


class Backup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One of restic's snapshots. Its tags hold every field except the time of `verified`."""

    name: str
    volume: Key  # with a node only if several volumes have this name
    repository: Repository
    time: float
    kind: Literal["scheduled", "manual"] = "scheduled"
    owner: str = ""  # the `--name` and the environment that made it
    series: str = ""
    snapshot_id: str = ""  # restic's; empty until the backup is made
    path: str = SOURCE_PATH
    size: int = 0
    files: int = 0
    fs_type: str = ""  # as the volume's job asked for it
    point: str = ""  # the name that it shares with the backups of other volumes
    point_size: int = 0  # how many volumes that point has once it is complete
    mates: tuple[SetName, ...] = ()  # the other volumes and sets of that point
    hooks: HooksRun = ""
    spent: tuple[str, ...] = ()  # a digest of each `restore_from` line that had been carried out
    verified: float | None = None

    @property
    def point_name(self) -> str:
        """The name of the backup's point. A backup that was made alone is a point of its own."""
        return self.point or self.name

    @property
    def is_usable(self) -> bool:
        return bool(self.snapshot_id)


class Series(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What volward remembers of one volume's backups, in a record of constant size.

    `keep` deletes only backups that are tagged with this record's `id`. Another cluster has another
    `id`, and a volume that starts empty gets a new one.
    """

    volume: Key
    id: str
    since: float
    disk: tuple[str, str] = ("", "")  # the storage that was backed up last
    listed_in: str = ""  # the repository that volward has looked into for this volume
    looked_for: tuple[str, ...] = ()  # the `restore_from` lines that were looked up there
    newest: Backup | None = None  # even if it was made before the ledger was lost
    asked: float = 0.0  # when the last scheduled backup fell due
    run: str = ""  # the name of the run that was queued for that backup
    owed_since: float = 0.0  # when the oldest backup fell due that is still not made
    verified: float | None = None
    verified_name: str = ""
    untidy_since: float = 0.0  # since when the repository may have drafts
    judged: str = ""  # `keep_digest`, when `keep` was last applied

    @classmethod
    def new(cls, volume: Key, now: float) -> "Series":
        return cls(volume=volume, id=digest(volume, now, length=16), since=now)

    def begun_anew(self, now: float) -> "Series":
        """Give a volume that starts empty a new series, so no rule deletes its earlier backups."""
        return replace(self, id=self.new(self.volume, now).id)

    def keep_digest(self, keep: Keep) -> str:
        return digest(keep, self.newest and self.newest.name, self.verified_name)

    def awaits_keep(self, rule: BackupRule | None) -> bool:
        """Whether `keep` may have a backup to delete."""
        keep = rule.keep if rule and self.newest else None
        return keep is not None and self.judged != self.keep_digest(keep)

    def listed(self, url: str, own: Iterable[Backup]) -> "Series":
        """Record that the repository at `url` has exactly these backups of the volume."""
        elsewhere = [self.newest] if self.newest and self.newest.repository.url != url else []
        newest = max((*own, *elsewhere), key=_time, default=None)
        # A repository that is new to the volume, or has lost its last backup, gets one at once.
        starts_over = self.listed_in not in ("", url) or (self.newest and not newest)
        return replace(self, newest=newest, asked=0.0 if starts_over else self.asked)

    def for_export(self) -> "Series":
        """Keep only what no repository can tell, so that a backup does not change the export."""
        return Series(volume=self.volume, id=self.id, since=self.since, disk=self.disk)


def _time(backup: Backup) -> float:
    return backup.time


class BackupStanding(Struct, frozen=True):
    """How well one volume is covered by backups."""

    newest: float | None
    verified: float | None
    due: float | None  # when the schedule asks for the next backup after the last one made
    verify_due: float | None = None
    error: str = ""  # why no backup can be made, or an old backup cannot be deleted
    verify_error: str = ""
