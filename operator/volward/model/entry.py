"""The ledger's entry for one volume or one disk, with a class for each state.

The class names and fields here are the ledger's format. An entry changes only through its methods,
each of which keeps every field that it does not name.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from volward.model import copy_job
from volward.model.fullness import Growth
from volward.model.intent import Build, Commit, FirstPass, Intent, Obstacle
from volward.model.live import Live
from volward.model.schedule import Window
from volward.model.secrets import Seal
from volward.model.spec import OnRemove, Settings
from volward.model.units import size
from volward.model.volume import Key, Mode, Volume

MAX_RESTORES = 50  # spent `restore_from` lines that an entry remembers
_State = TypeVar("_State", bound="_Entry")


class Retirement(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    former_id: str
    # "lost" has no ID in Nomad. "attempt" is a build that was given up, under its staging ID.
    cause: Literal["recreate", "delete", "restore", "lost", "attempt"]
    since: float
    expires: float | None = None  # None: only a person deletes the disk
    held_since: float | None = None  # the grace stands still from this moment
    doomed: bool = False  # its delete was sent, so its absence is no surprise
    moved_to: str = ""  # the ID of the volume of the other type that has its data


class Refusal(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request that failed for good, recorded so that volward does not retry it for ever."""

    request: str
    message: str
    seal: Seal = Seal()
    until: float | None = None  # from then on the request is tried again
    obstacle: Obstacle = ""

    @property
    def is_of_copy_method(self) -> bool:
        """Whether the plugin refused a clone or a restore, and not the new disk as such."""
        return self.obstacle in ("not_copied", "not_restored")


class Contents(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a copy job found on its source, and so put on the new volume."""

    source: str  # the external ID, or a host volume's ID
    files: int
    size: int
    time: float = 0.0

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
        """Return the stricter of two policies in each respect. The window of `other` wins."""
        on_remove = self.on_remove if self.on_remove == other.on_remove else "retain"
        return RemovalPolicy(on_remove, max(self.grace, other.grace), other.window or self.window)


class _Entry(
    Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
    tag_field="state",
    tag=str.lower,
):
    """What an entry has in every state."""

    key: Key
    mode: Mode
    applied: Volume  # the last applied file, masked
    disk: Volume | None = None  # as Nomad last had it
    path: str = ""
    seal: Seal = Seal()
    on_remove: OnRemove = "retain"
    grace: float = 0.0
    note: str = ""
    imported: bool = False  # from an export, and Nomad may not have its ID yet
    # Shared by the volumes whose edits must happen together, until each is made or taken back. A
    # retired disk keeps it. It is stored since their job may be purged, or a file may break.
    change: str = ""
    # The volume's past
    made_as: str = ""  # the plugin's name for a disk that was renamed, or that a job filled
    restores: int = 0  # how often `retired restore` ran; each time spends all earlier tokens
    restored_from: tuple[str, ...] = ()  # the `restore_from` lines that are spent
    abandoned: tuple[str, ...] = ()  # IDs of stranded host volumes that were given up
    meets: str = ""  # a digest of constraints that its node meets, and Nomad's record lacks
    last_copy: Contents | None = None  # what a copy job last copied from or to the disk

    def _become(self, state: type[_State], **changed: Any) -> _State:
        """Return the entry in another state, without the fields that this state lacks."""
        shared = (name for name in state.__struct_fields__ if name in self.__struct_fields__)
        return state(**{name: getattr(self, name) for name in shared} | changed)

    @property
    def disk_name(self) -> str:
        """The name under which the plugin knows the disk."""
        return self.made_as or (self.disk.name if self.disk else "")

    @property
    def node(self) -> str:
        """The ID of a host volume's node."""
        return self.disk.node_id if self.disk else self.key.node

    @property
    def is_swapping(self) -> bool:
        """Whether the steps of `plan.replace` decide what happens to the volume next."""
        return False

    def holds(self, disk: Volume | None) -> bool:
        return bool(self.disk and disk and self.disk.storage == disk.storage)

    def sent(self, applied: Volume, seal: Seal | None = None) -> Self:
        """Record how much of the volume's file has been sent to Nomad."""
        return replace(self, applied=applied, seal=seal or self.seal)

    def spent(self, lines: Iterable[str]) -> Self:
        """Mark these `restore_from` lines as carried out, so that they do nothing from now on."""
        spent = dict.fromkeys(filter(None, (*self.restored_from, *lines)))
        return replace(self, restored_from=tuple(spent)[-MAX_RESTORES:])

    def for_export(self) -> Self:
        return replace(self, imported=False)

    def from_export(self) -> Self:
        return replace(self.for_export(), imported=self.key.type == "csi")

    def import_settled(self) -> Self:
        """End an import, since Nomad has the volume's ID or is not to get it.

        The seal is dropped, because the volume may have been registered without its secrets.
        """
        return replace(self, imported=False, seal=Seal())


class _InService(_Entry, frozen=True, kw_only=True):
    """The entry of a volume, under the ID that jobs name."""

    retirement: ClassVar[None] = None

    index: int = 0  # Nomad's ModifyIndex of `disk`
    window: Window | None = None  # the window that a removal waits for
    refusal: Refusal | None = None
    placing: str = ""  # the node that a host volume's create goes to first
    growth: Growth | None = None

    @property
    def policy(self) -> RemovalPolicy:
        return RemovalPolicy(self.on_remove, self.grace, self.window)

    def declared(self, key: Key, path: str, policy: RemovalPolicy) -> Self:
        """Record the file that declares the volume from now on, and its removal policy."""
        on_remove, grace, window = policy
        window = window if on_remove == "delete" else None
        return replace(self, key=key, path=path, on_remove=on_remove, grace=grace, window=window)

    def tightened(self, policy: RemovalPolicy) -> Self:
        """Adopt a stricter removal policy, which takes back or puts off consent to a delete."""
        return self.declared(self.key, self.path, self.policy.at_least(policy))

    def synced(
        self, mode: Mode, applied: Volume, seal: Seal, live: Live | None
    ) -> "Creating | Managed":
        """Record that the file is applied, `live` is the volume's disk, and no swap is open."""
        entry: Creating | Managed
        if live is None:
            entry = self._become(Creating, disk=None, index=0)
        elif isinstance(self, Managed):
            entry = replace(self, disk=live.volume, index=live.index)
        else:
            entry = self._become(Managed, disk=live.volume, index=live.index)
        return replace(
            entry, mode=mode, applied=applied, seal=seal, refusal=None, placing="", imported=False
        )

    def took_over(self, live: Live, note: str) -> "Managed":
        """Accept a record that somebody else has put in Nomad, perhaps without the secrets."""
        made_as = self.disk_name if self.holds(live.volume) else live.volume.name
        entry = self._become(Managed, disk=live.volume, index=live.index, made_as=made_as)
        return replace(entry, note=note, seal=Seal(), refusal=None, last_copy=None)

    def registered_again(self) -> Self:
        """Forget the index, since volward has given the disk a new record in Nomad."""
        return replace(self, index=0)

    def seen_again(self) -> Self:
        """Note the disk's name, since a new record's indexes make a disk look never mounted."""
        return replace(self, made_as=self.disk_name)

    def renamed(self, key: Key, name: str, disk: Volume) -> "Managed":
        """Record a new ID. The plugin keeps the disk's first name, which no volume may take."""
        return self._become(
            Managed,
            key=key,
            applied=replace(self.applied, id=key.id, name=name),
            disk=replace(disk, id=key.id, name=name or disk.name),
            index=0,
            made_as=self.made_as or disk.name,
        )

    def for_export(self) -> Self:
        """Leave out Nomad's indexes, which mean nothing to a rebuilt cluster."""
        return replace(self, index=0, imported=False)

    def grown(self, growth: Growth | None) -> Self:
        return replace(self, growth=growth)

    def bound_to(self, change: str) -> Self:
        return replace(self, change=change)

    def placed_on(self, node_id: str) -> Self:
        return replace(self, placing=node_id)

    def refused(self, refusal: Refusal | None) -> Self:
        return replace(self, refusal=refusal)

    def judged(self, meets: str) -> Self:
        return replace(self, meets=meets)

    def gave_up(self, volume_id: str) -> Self:
        """Record that this stranded host volume no longer belongs to the entry."""
        return replace(self, abandoned=(*self.abandoned, volume_id))

    def took_back(self, volume_id: str) -> Self:
        """Forget a stranded host volume that has returned, and has its own entry by now."""
        return replace(self, abandoned=tuple(each for each in self.abandoned if each != volume_id))

    def retired_stranded(self, disk: Volume, retired_id: str, now: float) -> "Retired":
        """Return the entry of a host volume that a backup replaced while its node was down."""
        key, retirement = self.key._replace(id=retired_id), Retirement(self.key.id, "recreate", now)
        as_it_was = replace(self.applied, node_id=self.applied.node_id and disk.node_id)
        fields = {"applied": as_it_was, "abandoned": (), "last_copy": None}
        return self._become(Retired, key=key, disk=disk, retirement=retirement, **fields)

    def lost_disk(self, mode: Mode | None = None) -> "Lost":
        """Mark the volume's disk as lost, before an empty disk is made in its place."""
        return self._become(Lost, mode=mode or self.mode)

    def started_empty(self, note: str) -> Self:
        return replace(self, note=note, made_as="", last_copy=None)

    def swap_begun(self, intent: Intent) -> "Replacing":
        """Begin a swap. A refused clone or restore stays refused, in case it is called off."""
        refusal = self.refusal if self.refusal and self.refusal.is_of_copy_method else None
        return self._become(Replacing, intent=intent, refusal=refusal, imported=False)

    def swap_undone(self) -> "Creating | Managed":
        """End a rolled-back swap. The old disk may be registered anew, so drop its index."""
        return self._become(Managed, index=0) if self.disk else self._become(Creating, index=0)

    def missed(self, retired_id: str, now: float) -> "Retired":
        """Return a retired entry for a disk that seems gone, so that the disk can come back."""
        retirement = Retirement(self.key.id, "lost", now)
        return self._become(Retired, key=self.key._replace(id=retired_id), retirement=retirement)

    def attempt_given_up(self, new: Volume, now: float) -> "Abandoned":
        """Return the entry of an unwanted new disk, which has a staging ID and may not exist."""
        retirement = Retirement(self.key.id, "attempt", now)
        return Abandoned(
            key=new.key, mode="create", applied=new, disk=new, path=self.path, retirement=retirement
        )


class Creating(_InService, frozen=True, kw_only=True):
    """A volume whose first disk has been asked for, or refused."""

    intent: ClassVar[None] = None
    disk: None = None


class Managed(_InService, frozen=True, kw_only=True):
    """A volume that has its disk, as far as volward knows."""

    intent: ClassVar[None] = None
    disk: Volume


class Lost(_InService, frozen=True, kw_only=True):
    """A volume whose disk is gone, until an empty disk replaces it."""

    intent: ClassVar[None] = None
    disk: Volume

    @property
    def lost(self) -> str:
        """The external ID or the path of the disk that is gone."""
        return self.disk.storage[1]


class Replacing(_InService, frozen=True, kw_only=True):
    """A volume in the middle of a swap. `disk` is None if the swap brings its first disk."""

    intent: Intent

    @property
    def is_swapping(self) -> bool:
        """False for a host volume that keeps its name or has lost it: other rules apply."""
        return self.key.type == "csi" or bool(self.intent.retired_id or self.intent.build)

    @property
    def build(self) -> Build:
        assert self.intent.build
        return self.intent.build

    @property
    def staging_key(self) -> Key | None:
        return self.key._replace(id=self.build.staging_id) if self.intent.build else None

    @property
    def seed_key(self) -> Key | None:
        build = self.intent.build
        return self.key._replace(id=build.seed_id) if build and build.seed_id else None

    @property
    def copy_family(self) -> str:
        """The prefix that the IDs of the build's jobs share."""
        return copy_job.family(self.key, self.build.staging_id)

    @property
    def copy_jobs(self) -> copy_job.Family:
        source = self.intent.old.key if self.intent.by_job else None
        namespaces = {self.key.namespace, (source or self.key).namespace}
        return copy_job.Family(self.copy_family, tuple(sorted(namespaces)), source)

    def for_export(self) -> Self:
        build = replace(self.build, source_index=0) if self.intent.build else None
        return replace(super().for_export(), intent=replace(self.intent, build=build))

    def swap_failed(self, message: str, *, passing: bool = False, obstacle: Obstacle = "") -> Self:
        return self._with_intent(failure=message, passing=passing, obstacle=obstacle)

    def called_off(self) -> Self:
        """Mark the swap to be undone, after which another attempt can begin."""
        return self._with_intent(called_off=True)

    def cutting_over(self) -> Self:
        return self._with_intent(cuts_over=True)

    def not_cut_over(self) -> Self:
        """Record that the new disk has surely never had the volume's ID."""
        return self._with_intent(cuts_over=False)

    def part_of(self, commit: Commit) -> Self:
        return self._with_intent(commit=commit)

    def new_volume_is(self, volume: Volume) -> Self:
        """Record the new host volume's ID, by which the swap finds it whatever its name."""
        return self._with_intent(new_id=volume.id, new_path=volume.host_path)

    def nothing_built(self) -> Self:
        """Drop the build: the plugin refused the new disk, so there is nothing to clean up."""
        return self._with_intent(build=None)

    def run_again(self, *, failed: bool = False, verified: str = "") -> Self:
        build = self.build
        again = replace(build, run=build.run + 1, failures=build.failures + failed)
        return self._with_intent(build=replace(again, verified=verified or build.verified))

    def ready_for_stop(self, nodes: tuple[str, ...], first_pass: FirstPass | None) -> Self:
        """Record that a first pass or a trial has succeeded on these nodes."""
        return self._with_intent(build=replace(self.build, ready_on=nodes, first_pass=first_pass))

    def to_catch_up(self, now: float) -> Self:
        """Ask for another run of the copy job, for what was written since the first pass."""
        build = self.build
        again = replace(build, ready_on=(), run=build.run + 1, failures=0, since=now)
        return self._with_intent(build=again)

    def seeded_by(self, seed_id: str) -> Self:
        return self._with_intent(build=replace(self.build, seed_id=seed_id))

    def without_first_pass(self, why: str) -> Self:
        """Record why no first pass can be made. The copy job's next run is then a trial."""
        build = self.build
        return self._with_intent(
            build=replace(build, no_first_pass=why, run=build.run + 1, failures=0)
        )

    def source_is_free(self, now: float) -> Self:
        """Begin the last pass, with a fresh timeout and a fresh count of failures."""
        build = self.build
        copying = replace(build, is_before_stop=False, run=build.run + 1, failures=0, since=now)
        return self._with_intent(build=copying)

    def copied(self, contents: Contents) -> Self:
        return replace(self, last_copy=contents)

    def nothing_to_retire(self) -> Self:
        """Skip retiring the old disk, which is lost or, on a host, out of the way by now."""
        return self._with_intent(retired_id="")

    def swap_finished(self, applied: Volume, live: Live, made_as: str) -> "Creating | Managed":
        intent = self.intent
        is_stranded = intent.vacant and intent.backup and self.disk and self.key.type == "host"
        if intent.is_filled_by_a_job and self.key.type == "csi":
            made_as = live.volume.name  # nothing else tells it from a disk that was never mounted
        return replace(
            self.synced(intent.mode, applied, intent.seal, live).spent([intent.restore_from]),
            made_as=made_as,
            restores=self.restores + (intent.action == "restore"),
            note="",
            change="",
            last_copy=self.last_copy if intent.is_filled_by_a_job else None,
            abandoned=(*self.abandoned, intent.old.id) if is_stranded else self.abandoned,
        )

    def set_aside(self, now: float, *, expires: bool) -> "Retired":
        """Return the entry of the old disk, which this swap has retired."""
        intent = self.intent
        assert intent.action != "create"
        retirement = Retirement(self.key.id, intent.action, now)
        if intent.moved_to:
            retirement = replace(retirement, cause="recreate", moved_to=intent.moved_to)
        elif expires:
            retirement = replace(retirement, expires=now + self.grace)
        key = self.key._replace(id=intent.retired_id)
        return self._become(Retired, key=key, disk=intent.old, retirement=retirement)

    def _with_intent(self, **changed: object) -> Self:
        return replace(self, intent=replace(self.intent, **changed))


class _SetAside(_Entry, frozen=True, kw_only=True):
    """The entry of a disk, under an ID that no job names."""

    intent: ClassVar[None] = None
    refusal: ClassVar[None] = None
    disk: Volume
    retirement: Retirement

    @property
    def former_key(self) -> Key:
        """The key of the volume that the disk belonged to, or was made for."""
        return self.key._replace(id=self.retirement.former_id)

    @property
    def is_doomed(self) -> bool:
        return self.retirement.doomed

    @property
    def is_missed(self) -> bool:
        return self.retirement.cause == "lost"

    def purge_refused(self, note: str) -> Self:
        """Cancel the disk's expiry after a refused delete, so that only a person deletes it."""
        return replace(self._retired(doomed=False, expires=None, held_since=None), note=note)

    def followed_rename(self, volume_id: str) -> Self:
        return self._retired(former_id=volume_id)

    def _retired(self, **changed: object) -> Self:
        return replace(self, retirement=replace(self.retirement, **changed))


class Retired(_SetAside, frozen=True, kw_only=True):
    """A disk that a volume has had, and that can still come back."""

    def tightened(self, policy: RemovalPolicy) -> Self:
        """Adopt a stricter removal policy, which lengthens a running grace or ends its expiry."""
        on_remove, grace, _ = RemovalPolicy(self.on_remove, self.grace).at_least(policy)
        retirement, expires = self.retirement, self.retirement.expires
        if expires is not None and retirement.cause == "delete" and on_remove == "retain":
            retirement = replace(retirement, expires=None, held_since=None)
        elif expires is not None and grace > self.grace:
            retirement = replace(retirement, expires=expires + grace - self.grace)
        return replace(self, on_remove=on_remove, grace=grace, retirement=retirement)

    def grace_held(self, now: float) -> Self:
        return self._retired(held_since=self.retirement.held_since or now)

    def grace_extended(self, until: float) -> Self:
        return self._retired(expires=until)

    def grace_resumed(self, now: float) -> Self:
        expires, held_since = self.retirement.expires, self.retirement.held_since
        assert expires is not None
        assert held_since is not None
        return self._retired(expires=expires + now - held_since, held_since=None)

    def doomed(self) -> Self:
        """Record that the disk's delete is about to be sent."""
        return self._retired(doomed=True, held_since=None)

    def spared(self) -> Self:
        """Record that no delete of the disk can land any more."""
        return self._retired(doomed=False)

    def brought_back(self) -> Managed:
        """Return the entry that the volume has once it gets this disk back."""
        return self._become(Managed, key=self.former_key, change="")

    def restored_by_hand(self, earlier: "Entry") -> Managed:
        """Return the volume's entry after `retired restore`. It spends the tokens of `earlier`."""
        back = self.brought_back().spent(earlier.restored_from)
        return replace(back, restores=earlier.restores + 1)


# Part of the stored format: a ledger marks such a disk by these very words.
_MAY_HAVE_SERVED = "it may have had the ID, and so a job's writes; it is kept until purged"


class Abandoned(_SetAside, frozen=True, kw_only=True):
    """A new disk that was given up. It is deleted as soon as its plugin lets go of it."""

    @property
    def may_have_served(self) -> bool:
        """Whether a job may have written to the disk, which only `retired purge` then deletes."""
        return self.note == _MAY_HAVE_SERVED

    def kept_for_its_writes(self) -> Self:
        return self.purge_refused(_MAY_HAVE_SERVED)


InService = Creating | Managed | Lost | Replacing
SetAside = Retired | Abandoned
Entry = InService | SetAside


def compact(entry: Entry) -> Entry:
    """Return an equal entry that takes less memory."""
    applied, disk = entry.applied.compact(), entry.disk and entry.disk.compact()
    same = {"id": applied.id, "name": applied.name, "parameters": applied.parameters}
    if disk and (disk.id, disk.name, disk.parameters) == tuple(same.values()):
        disk = replace(disk, **same)
    return replace(entry, applied=applied, disk=disk)


def differs(entry: Entry, other: Entry) -> bool:
    """Whether two entries differ in more than the index, which every claim moves."""
    if entry == other:
        return False
    if isinstance(entry, InService) and isinstance(other, InService):
        return replace(entry, index=other.index) != other
    return True
