"""What volward remembers because Nomad cannot tell it.

The field names here are the ledger's format. An entry changes only through its methods, each of
which keeps every field that it does not name.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from volward.model import copy_job
from volward.model.copy_job import JobKey
from volward.model.freeze import Freeze
from volward.model.live import Live
from volward.model.restart import Restart
from volward.model.schedule import Window
from volward.model.secrets import Seal
from volward.model.spec import OnRemove, Origin, Settings
from volward.model.units import size
from volward.model.volume import Key, Mode, Volume

# In the middle of a recreate an entry holds a volume's definition four times.
MAX_VOLUME_BYTES = 12 * 1024
MAX_RESTORES = 50  # spent `restore_from` lines that an entry remembers


# Why a request is blocked, where it did not simply fail.
Obstacle = Literal[
    "", "not_copied", "not_restored", "not_new", "too_small", "job_failed", "empty_source"
]


class Build(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One attempt to make a new disk, while the old one keeps its ID."""

    staging_id: str
    since: float
    source_index: int  # the old volume's ModifyIndex, which any claim raises
    by_job: bool = False  # the new disk is made empty, and a copy job fills it
    run: int = 1  # of that job
    failures: int = 0  # of its earlier runs
    verified: str = ""  # the source's fingerprint, when a run last verified the copy


class Intent(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A swap of disks that has begun. Which step is next is found by looking at the cluster."""

    action: Literal["recreate", "delete", "restore", "create"]
    old: Volume  # where the ID is `vacant`, the disk that the data comes from
    new: Volume | None = None  # masked; a removal has none
    mode: Mode = "create"  # how the new one comes
    seal: Seal = Seal()
    retired_id: str = ""  # empty where the old disk is not set aside
    discard: bool = False  # whether the old disk may be deleted after its grace
    request: str = ""  # a digest of the file that asked for it
    failure: str = ""  # once set, the swap is being undone
    passing: bool = False  # the failure may end by itself, as a lack of space does
    obstacle: Obstacle = ""  # of the failure
    build: Build | None = None
    restore_from: str = ""  # the line that it spends
    vacant: bool = False  # no disk has the ID, so the new one only has to take it
    new_id: str = ""  # of a new host volume, once Nomad has chosen it
    new_path: str = ""  # where that volume's data is, under whatever name
    retypes: bool = False  # `old` is of the other type, and is retired before the new one is named
    moved_to: str = ""  # of that removal: the ID of the volume that has its data

    @property
    def creates(self) -> bool:
        return self.action in ("recreate", "create") and self.mode == "create"

    @property
    def fills(self) -> bool:
        """Whether the new disk starts with data."""
        return self.creates and not self.discard

    @property
    def copies(self) -> bool:
        """Whether the new disk must have all that the old one has."""
        return self.fills and not self.restore_from and not self.vacant

    @property
    def retires_first(self) -> bool:
        """Whether a host volume is retired before the one that replaces it is made."""
        return self.action == "recreate" and bool(self.retired_id) and self.new is None

    @property
    def by_job(self) -> bool:
        return self.build is not None and self.build.by_job

    @property
    def replaces_source(self) -> bool:
        """Whether the volume that is copied is retired afterwards."""
        return self.retypes or not self.vacant

    def for_vacant_id(self, action: Literal["create", "recreate"]) -> "Intent":
        return replace(self, action=action, retired_id="", vacant=True)

    def in_place_of_source(self) -> "Intent":
        return replace(self, action="recreate", retypes=True)


class Retirement(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    former_id: str
    # "lost" has no ID in Nomad. "attempt" is a build that was given up, under its staging ID.
    cause: Literal["recreate", "delete", "restore", "lost", "attempt"]
    since: float
    expires: float | None = None  # None: only a person deletes it
    held_since: float | None = None  # the grace stands still from this moment
    doomed: bool = False  # its delete was sent, so its absence is no surprise
    moved_to: str = ""  # the ID of the volume of the other type that has its data


class Refusal(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request that failed for good, kept so that it is not tried for ever."""

    request: str
    message: str
    seal: Seal = Seal()
    until: float | None = None  # from then on it is tried again
    obstacle: Obstacle = ""


class Contents(Struct, frozen=True, forbid_unknown_fields=True):
    """What a copy job found on its source, and so put on the new volume."""

    source: str  # the external ID, or a host volume's ID
    files: int
    size: int

    def __str__(self) -> str:
        return f"{self.files:,} file{'s' * (self.files != 1)}, {size(self.size)}"


class RemovalPolicy(NamedTuple):
    """What happens to a volume when its file is removed."""

    on_remove: OnRemove
    grace: float
    window: Window | None = None

    @classmethod
    def of(cls, settings: Settings) -> "RemovalPolicy":
        return cls(settings.on_remove, settings.grace, settings.window)

    def at_least(self, other: "RemovalPolicy") -> "RemovalPolicy":
        """The stricter of the two in each respect. Of two windows, the other's counts."""
        on_remove = self.on_remove if self.on_remove == other.on_remove else "retain"
        return RemovalPolicy(on_remove, max(self.grace, other.grace), other.window or self.window)


class Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One volume, or one retired disk."""

    key: Key
    mode: Mode
    applied: Volume  # the last applied file, masked
    path: str = ""
    seal: Seal = Seal()
    on_remove: OnRemove = "retain"
    grace: float = 0.0
    disk: Volume | None = None  # as Nomad last had it; None until one is made
    index: int = 0  # Nomad's ModifyIndex of `disk`
    made_as: str = ""  # the plugin's name for a disk that was renamed, or that a job filled
    restores: int = 0  # of a retired disk, by hand; each spends all earlier tokens
    intent: Intent | None = None
    retirement: Retirement | None = None
    refusal: Refusal | None = None
    placing: str = ""  # the node that a host volume's create goes to first
    abandoned: tuple[str, ...] = ()  # IDs of stranded host volumes that were given up
    lost: str = ""  # the disk that is gone, until an empty one stands in
    note: str = ""
    imported: bool = False  # from an export, and Nomad may not have its ID yet
    restored_from: tuple[str, ...] = ()  # the `restore_from` lines that are spent
    retires: bool = False  # only read: some stored entries have it, and every removal retires
    meets: str = ""  # a digest of constraints that its node meets, and Nomad's record lacks
    window: Window | None = None  # that a removal waits for
    last_copy: Contents | None = None  # by a job, from or to its disk

    @property
    def policy(self) -> RemovalPolicy:
        return RemovalPolicy(self.on_remove, self.grace, self.window)

    @property
    def disk_name(self) -> str:
        """The name under which the plugin knows the disk."""
        return self.made_as or (self.disk.name if self.disk else "")

    @property
    def node(self) -> str:
        """Of a host volume."""
        return self.disk.node_id if self.disk else self.key.node

    @property
    def former_key(self) -> Key:
        """The key of the volume that a retired disk belonged to."""
        return self.key._replace(id=self._retirement.former_id)

    @property
    def is_doomed(self) -> bool:
        return self.retirement is not None and self.retirement.doomed

    @property
    def is_attempt(self) -> bool:
        return self.retirement is not None and self.retirement.cause == "attempt"

    @property
    def is_missed(self) -> bool:
        return self.retirement is not None and self.retirement.cause == "lost"

    @property
    def is_changing_names(self) -> bool:
        """Whether a host volume is being set aside, or coming back."""
        intent = self.intent if self.key.type == "host" else None
        return intent is not None and bool(intent.retired_id or intent.build)

    @property
    def staging_key(self) -> Key | None:
        build = self.intent.build if self.intent else None
        return self.key._replace(id=build.staging_id) if build else None

    @property
    def copy_family(self) -> str:
        """How the IDs of its build's jobs begin."""
        return copy_job.family(self.key, self._build.staging_id)

    def holds(self, disk: Volume | None) -> bool:
        return bool(self.disk and disk and self.disk.storage == disk.storage)

    def differs_from(self, other: "Entry") -> bool:
        """Every claim moves the index, which is not worth a write."""
        return self != other and replace(self, index=other.index) != other

    # Following the file

    @classmethod
    def new(cls, key: Key, mode: Mode, applied: Volume) -> "Entry":
        return cls(key, mode, applied)

    def declared(self, key: Key, path: str, policy: RemovalPolicy) -> "Entry":
        """This file speaks for the volume from now on."""
        return replace(self._under(policy), key=key, path=path)

    def _under(self, policy: RemovalPolicy) -> "Entry":
        deletes = policy.on_remove == "delete"
        return replace(
            self,
            on_remove=policy.on_remove,
            grace=policy.grace,
            retires=False,
            window=policy.window if deletes and not self.retirement else None,
        )

    def synced(self, mode: Mode, applied: Volume, seal: Seal, live: Live | None) -> "Entry":
        """The file has been applied, this is its disk, and nothing is under way."""
        return replace(
            self,
            mode=mode,
            applied=applied,
            seal=seal,
            disk=live.volume if live else None,
            index=live.index if live else 0,
            intent=None,
            refusal=None,
            placing="",
            lost="",
            imported=False,
        )

    def took_over(self, live: Live, note: str) -> "Entry":
        """Somebody else has given the volume this record, perhaps without its secrets."""
        made_as = self.disk_name if self.holds(live.volume) else live.volume.name
        entry = replace(self, disk=live.volume, index=live.index, made_as=made_as, note=note)
        return replace(entry, seal=Seal(), refusal=None, last_copy=None)

    def registered_again(self) -> "Entry":
        """volward has given the disk a new record in Nomad, whose index it has yet to read."""
        return replace(self, index=0)

    def seen_again(self) -> "Entry":
        """A new record's indexes would make the disk look as if it had never been mounted."""
        return replace(self, made_as=self.disk_name)

    def sent(self, applied: Volume, seal: Seal | None = None) -> "Entry":
        """Nomad has this much of the file."""
        return replace(self, applied=applied, seal=seal or self.seal)

    def spent(self, lines: Iterable[str]) -> "Entry":
        """These `restore_from` lines do nothing from now on."""
        spent = dict.fromkeys(filter(None, (*self.restored_from, *lines)))
        return replace(self, restored_from=tuple(spent)[-MAX_RESTORES:])

    def tightened(self, policy: RemovalPolicy) -> "Entry":
        """Consent to a deletion is taken back, or put off. A running grace gets longer too."""
        on_remove, grace, *_ = stricter = self.policy.at_least(policy)
        retirement = self.retirement
        if retirement and (expires := retirement.expires) is not None:
            if retirement.cause == "delete" and on_remove == "retain":
                retirement = replace(retirement, expires=None, held_since=None)
            elif grace > self.grace:
                retirement = replace(retirement, expires=expires + grace - self.grace)
        return replace(self._under(stricter), retirement=retirement)

    def renamed(self, key: Key, name: str, disk: Volume) -> "Entry":
        """The plugin still knows the disk by its first name, which no other volume may take."""
        return replace(
            self,
            key=key,
            applied=replace(self.applied, id=key.id, name=name),
            disk=replace(disk, id=key.id, name=name or disk.name),
            index=0,
            made_as=self.made_as or disk.name,
        )

    # Export and import

    def for_export(self) -> "Entry":
        """Without Nomad's indexes, which mean nothing to servers that start again."""
        build = self.intent.build if self.intent else None
        entry = self._intended(build=replace(build, source_index=0)) if build else self
        return replace(entry, index=0, imported=False)

    def from_export(self) -> "Entry":
        return replace(self.for_export(), imported=self.key.type == "csi")

    def import_settled(self) -> "Entry":
        """Nomad has its ID, or is not to get it. Secrets may not have been sent with it."""
        return replace(self, imported=False, seal=Seal())

    # Making a disk

    def placed_on(self, node_id: str) -> "Entry":
        return replace(self, placing=node_id)

    def refused(self, refusal: Refusal | None) -> "Entry":
        return replace(self, refusal=refusal)

    def judged(self, meets: str) -> "Entry":
        return replace(self, meets=meets)

    def gave_up(self, volume_id: str) -> "Entry":
        """A stranded host volume is no longer this entry's."""
        return replace(self, abandoned=(*self.abandoned, volume_id))

    def lost_disk(self, disk: str, mode: Mode | None = None) -> "Entry":
        """An empty disk is about to be made in place of this one."""
        return replace(self, lost=disk, mode=mode or self.mode)

    def started_empty(self, note: str) -> "Entry":
        return replace(self, note=note, made_as="", last_copy=None)

    # Swapping disks

    def swap_begun(self, intent: Intent) -> "Entry":
        return replace(self, intent=intent, refusal=None, imported=False)

    def swap_failed(
        self, message: str, *, passing: bool = False, obstacle: Obstacle = ""
    ) -> "Entry":
        return self._intended(failure=message, passing=passing, obstacle=obstacle)

    def new_volume_is(self, volume: Volume) -> "Entry":
        """From now on the swap knows this host volume by its ID, whatever its name."""
        return self._intended(new_id=volume.id, new_path=volume.host_path)

    def nothing_built(self) -> "Entry":
        """The plugin refused the new disk outright, so there is nothing to clean up."""
        return self._intended(build=None)

    def run_again(self, *, failed: bool = False, verified: str = "") -> "Entry":
        build = self._build
        again = replace(build, run=build.run + 1, failures=build.failures + failed)
        return self._intended(build=replace(again, verified=verified or build.verified))

    def copied(self, contents: Contents) -> "Entry":
        return replace(self, last_copy=contents)

    def copy_went_stale(self) -> "Entry":
        """No file asks for this attempt, so it is undone, and another can begin."""
        return self._intended(request="")

    def old_volume_is_out_of_the_way(self) -> "Entry":
        """All that is left of the swap is to make the new host volume."""
        return self._intended(retired_id="")

    def old_disk_missed(self) -> "Entry":
        """The plugin no longer has it, so it cannot be set aside."""
        return self._intended(retired_id="")

    def swap_undone(self) -> "Entry":
        """The old disk may have lost its ID, and been registered again."""
        return replace(self, intent=None, index=0)

    def swap_finished(self, applied: Volume, live: Live, made_as: str) -> "Entry":
        assert self.intent
        if self.intent.by_job and self.key.type == "csi":
            made_as = live.volume.name  # nothing else tells it from a disk that was never mounted
        done = self.synced(self.intent.mode, applied, self.intent.seal, live)
        return replace(
            done.spent([self.intent.restore_from]),
            made_as=made_as,
            restores=self.restores + (self.intent.action == "restore"),
            note="",
            last_copy=self.last_copy if self.intent.by_job else None,
        )

    def set_aside(self, now: float, *, expires: bool) -> "Entry":
        """The entry of the disk that this entry's swap has retired."""
        assert self.intent
        assert self.intent.action != "create"
        retirement = Retirement(self.key.id, self.intent.action, now)
        if moved_to := self.intent.moved_to:
            retirement = replace(retirement, cause="recreate", moved_to=moved_to)
        elif expires:
            retirement = replace(retirement, expires=now + self.grace)
        return replace(
            self,
            key=self.key._replace(id=self.intent.retired_id),
            disk=self.intent.old,
            index=0,
            intent=None,
            refusal=None,
            retirement=retirement,
            window=None,
        )

    def attempt_given_up(self, new: Volume, now: float) -> "Entry":
        """The entry of a new disk that is not wanted. It has its staging ID, and may not exist."""
        retirement = Retirement(self.key.id, "attempt", now)
        return Entry(new.key, "create", new, self.path, disk=new, retirement=retirement)

    def missed(self, retired_id: str, now: float) -> "Entry":
        """The entry of a disk that seems gone, so that it can still come back."""
        retirement = Retirement(self.key.id, "lost", now)
        missed = replace(self, key=self.key._replace(id=retired_id), retirement=retirement)
        return replace(missed, index=0, lost="", intent=None, refusal=None, window=None)

    @property
    def _build(self) -> Build:
        assert self.intent
        assert self.intent.build
        return self.intent.build

    def _intended(self, **changed: object) -> "Entry":
        assert self.intent
        return replace(self, intent=replace(self.intent, **changed))

    # A retired disk

    def grace_held(self, now: float) -> "Entry":
        return self._retired(held_since=self._retirement.held_since or now)

    def grace_resumed(self, now: float) -> "Entry":
        expires, held_since = self._retirement.expires, self._retirement.held_since
        assert expires is not None
        assert held_since is not None
        return self._retired(expires=expires + now - held_since, held_since=None)

    def doomed(self) -> "Entry":
        """Its delete is about to be sent."""
        return self._retired(doomed=True, held_since=None)

    def spared(self) -> "Entry":
        """No delete of it can land any more."""
        return self._retired(doomed=False, held_since=None)

    def purge_refused(self, note: str) -> "Entry":
        """From now on only a person deletes it."""
        return replace(self._retired(doomed=False, expires=None, held_since=None), note=note)

    def followed_rename(self, volume_id: str) -> "Entry":
        return self._retired(former_id=volume_id)

    def brought_back(self) -> "Entry":
        """The entry of its volume, once that has this disk again."""
        return replace(self, key=self.former_key, retirement=None)

    def restored_by_hand(self, earlier: "Entry") -> "Entry":
        """`earlier` is the entry that it replaces, whose tokens are spent with this."""
        back = self.brought_back().spent(earlier.restored_from)
        return replace(back, restores=earlier.restores + 1)

    @property
    def _retirement(self) -> Retirement:
        assert self.retirement
        return self.retirement

    def _retired(self, **changed: object) -> "Entry":
        return replace(self, retirement=replace(self._retirement, **changed))


class Pin(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where the files came from when they were last applied."""

    origin: Origin
    commit: str
    namespace: str
    environment: str = ""  # a version that knows none refuses the field, and so writes nothing
    # While volumes are missing since a loss: the commit after which the ledger may lack what was
    # done to them. It is empty if the ledger knows nothing.
    gap_after: str | None = None
    # The volumes that are blocked for that, each with its commit. A file may leave and return.
    unrecovered: tuple[tuple[Key, str], ...] = ()


class Ledger(Struct, frozen=True):
    entries: Mapping[Key, Entry] = {}
    pin: Pin | None = None
    restarts: Mapping[JobKey, Restart] = {}
    freeze: Freeze | None = None  # also once its time is over
