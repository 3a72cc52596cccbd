"""The orders for a batch job that runs restic. The job reads its order from its own Variable."""

from typing import Literal

from msgspec import Struct

from volward.model.backup import Backup, Repository, SetName
from volward.model.take import HooksRun


class _Order(Struct, frozen=True, tag=True, omit_defaults=True):
    repository: Repository


class BackUp(_Order, frozen=True):
    """Back up the source, as `backup` describes it."""

    backup: Backup
    reads: Literal["still", "alone", "live"]  # a still image, a free volume, or a volume in use
    patience: float  # how long to wait for a signal
    allow_changes: bool = False
    had_files: bool = False  # if so, an empty source means that the mount is missing


class Restore(_Order, frozen=True):
    """Fill the target from a backup, and check every file."""

    backup: Backup
    is_test: bool = False


class Tend(_Order, frozen=True):
    """Delete the named backups, then list the backups of these volumes and of their points."""

    sets: tuple[SetName, ...]
    may_create: bool = False
    delete: tuple[str, ...] = ()  # restic's IDs
    tidy: tuple[str, ...] = ()  # the series whose drafts are to go


Order = BackUp | Restore | Tend


class Signal(Struct, frozen=True, omit_defaults=True):
    """How far a backup job may go. With "go" it makes its last pass, and with "keep" it ends."""

    step: Literal["wait", "go", "keep"] = "keep"
    hooks: HooksRun = ""
