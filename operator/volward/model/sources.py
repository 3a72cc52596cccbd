"""Where the data of a new disk comes from. The class names and fields are part of the ledger."""

from typing import ClassVar, Literal

from msgspec import Struct

from volward.model.backup import Backup

Means = Literal["", "clone", "snapshot", "job"]  # by which a new disk gets its data


class _Source(Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    means: ClassVar[Means] = ""
    # A copy must have all that its source has, so no job may write to the source meanwhile.
    is_copy: ClassVar[bool] = False


class Empty(_Source, frozen=True):
    """The new disk gets none of the volume's data."""


class CloneOf(_Source, frozen=True):
    """The plugin clones the source disk."""

    means = "clone"
    is_copy = True


class SnapshotOf(_Source, frozen=True):
    """The plugin copies the source disk by way of a fresh snapshot."""

    means = "snapshot"
    is_copy = True


class FilesOf(_Source, frozen=True):
    """The new disk is made empty, and a copy job fills it with the files of the source."""

    means = "job"
    is_copy = True


class FromSnapshot(_Source, frozen=True):
    """The plugin restores the snapshot that a `restore_from` line names."""

    means = "snapshot"
    line: str


class FromBackup(_Source, frozen=True):
    """The new disk is made empty, and a job restores the backup that a line names into it."""

    means = "job"
    line: str
    backup: Backup | None = None  # None while the repository has not been looked into


class Existing(_Source, frozen=True):
    """No disk is made: the storage is the user's own, or a retired disk that comes back."""


class InPlace(_Source, frozen=True):
    """Another plugin takes over the folder of a host volume."""


Restored = FromSnapshot | FromBackup
Source = Empty | CloneOf | SnapshotOf | FilesOf | Restored | Existing | InPlace
