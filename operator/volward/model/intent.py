"""A swap of disks that has begun. The field names here are part of the ledger's format."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from volward.model.backup import Backup
from volward.model.secrets import Seal
from volward.model.sources import Empty, FilesOf, FromBackup, Restored, Source
from volward.model.volume import Mode, Volume, digest

SwapAction = Literal["recreate", "delete", "restore", "create"]
# Why a request is blocked, where it did not simply fail.
Obstacle = Literal[
    "",
    "not_copied",
    "not_restored",
    "not_new",
    "too_small",
    "job_failed",
    "empty_source",
    "cannot_carry",
]


class FirstPass(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A run of the copy job that has copied the data while its job was up."""

    ended: float
    last_pass: int | None = None  # the seconds that the last pass is expected to take
    caught_up_in: float = 0.0  # how long this run took, if an earlier run had copied the bulk


class Build(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One attempt to make a new disk, while the old one keeps its ID."""

    staging_id: str
    since: float
    source_index: int  # the old volume's ModifyIndex, which any claim raises
    run: int = 1  # of the copy job, if one fills the disk
    failures: int = 0  # of its earlier runs
    verified: str = ""  # the source's fingerprint or the backup's ID, once a run has verified it
    is_before_stop: bool = False  # a job still has the source, so no run counts as the copy
    ready_on: tuple[str, ...] = ()  # the nodes on which a first pass or a trial has succeeded
    first_pass: FirstPass | None = None
    seed_id: str = ""  # of a temporary clone of the source, which a first pass reads
    no_first_pass: str = ""  # why no first pass can be made, although the plan expected one


class Commit(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The swaps that must all happen, or none. One member's intent holds the commit for all."""

    members: tuple[str, ...]  # each as `Intent.serial` gives it
    is_made: bool = False  # from then on, every member goes forward


class Intent(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A swap of disks that has begun. Which step is next is found by looking at the cluster."""

    action: SwapAction
    old: Volume  # where the ID is `vacant`, the disk that the data comes from
    new: Volume | None = None  # masked; a removal has none
    source: Source = Empty()
    mode: Mode = "create"  # how the new disk comes
    seal: Seal = Seal()
    retired_id: str = ""  # empty where the old disk is not set aside
    discard: bool = False  # whether the old disk may be deleted after its grace
    request: str = ""  # a digest of the file that asked for the swap
    consent: str = ""  # a digest of that file's settings for the data
    called_off: bool = False  # the swap is being undone, and may begin again
    failure: str = ""  # the swap is being undone, and its request is refused
    passing: bool = False  # the failure may end by itself, as a lack of space does
    obstacle: Obstacle = ""  # of the failure
    build: Build | None = None
    vacant: bool = False  # no disk has the ID, so the new disk only has to take it
    new_id: str = ""  # of a new host volume, once Nomad has chosen it
    new_path: str = ""  # where that volume's data is, under whatever name
    retypes: bool = False  # `old` is of the other type, and is retired before the new one is named
    moved_to: str = ""  # of that removal: the ID of the volume that has its data
    avoided: str = ""  # the name of the node that a host volume leaves for `avoid_nodes`
    commit: Commit | None = None
    cuts_over: bool = False  # a new CSI disk, alone in its change, may have had the ID

    @property
    def serial(self) -> str:
        """A short name for this swap, which no other attempt has."""
        attempt = self.build.staging_id if self.build else self.new and self.new.storage
        return digest(self.old.key, self.old.storage, attempt, length=12)

    @property
    def creates(self) -> bool:
        return self.action in ("recreate", "create") and self.mode == "create"

    @property
    def copies(self) -> bool:
        """Whether the new disk must get all the data of the old disk."""
        return self.source.is_copy and not self.vacant

    @property
    def restore_from(self) -> str:
        """The `restore_from` line that the swap spends, if any."""
        return self.source.line if isinstance(self.source, Restored) else ""

    @property
    def retires_first(self) -> bool:
        """Whether the old host volume is retired before its replacement is made."""
        is_host_recreate = (self.action, self.old.type) == ("recreate", "host")
        return is_host_recreate and bool(self.retired_id) and self.build is None

    @property
    def by_job(self) -> bool:
        """Whether a job copies the files of the old disk."""
        return self.build is not None and isinstance(self.source, FilesOf)

    @property
    def backup(self) -> Backup | None:
        """The backup that a job restores."""
        return self.source.backup if isinstance(self.source, FromBackup) else None

    @property
    def is_filled_by_a_job(self) -> bool:
        return self.build is not None and self.source.means == "job"

    @property
    def is_before_stop(self) -> bool:
        """Whether the last pass has yet to begin, so that jobs may go on writing to the source."""
        return self.build is not None and self.build.is_before_stop

    @property
    def replaces_source(self) -> bool:
        """Whether the volume that is copied is retired afterwards."""
        return self.retypes or not self.vacant

    def for_vacant_id(self, action: Literal["create", "recreate"]) -> "Intent":
        return replace(self, action=action, retired_id="", vacant=True)

    def in_place_of_source(self) -> "Intent":
        return replace(self, action="recreate", retypes=True)
