"""What volward remembers of snapshots, since Nomad remembers nothing.

The field names here are the format of those records. A new field needs a default.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from volward.model.backup import BackupStanding
from volward.model.interning import NO_ITEMS, interned
from volward.model.point import Point
from volward.model.take import HooksRun, Kind, Take
from volward.model.units import CLOCK_SLACK
from volward.model.volume import Key, Volume, digest

REFUSALS = 2  # after so many refusals, the plugin is believed to have no snapshot of that name
_MAX_ERROR = 300


class Snapshot(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    """A snapshot's record, kept from before the plugin is asked until it has deleted it."""

    name: str
    volume: Key
    kind: Kind
    plugin_id: str
    disk: str  # the external ID of its source
    asked: float  # the members of a set share this time
    size: int = 0  # of its source; the plugin's own figure may be that of an archive
    fs_type: str = ""
    parameters: dict[str, str] = {}  # the source's parameters that a restore is known to keep
    change: str = ""  # a digest of the change that waits for the snapshot
    index: int = 0  # the source's ModifyIndex, if the source was not in use
    snapshot_id: str = ""  # empty until the plugin has answered
    created: float = 0.0
    ready: bool = False
    refusals: int = 0  # how often the plugin has failed to take it, up to REFUSALS
    spoiled: bool = False  # it may be half done or too late, and is asked for only to delete it
    error: str = ""  # of the latest call
    deleting: bool = False  # its delete may have been sent
    point: str = ""  # the name that it shares with the snapshots of other volumes
    point_size: int = 0  # how many volumes that point has once it is complete
    hooks: HooksRun = ""
    wished: bool = False  # a change waits for it, and the plugin has surely not been asked yet

    @classmethod
    def of(
        cls, volume: Key, source: Volume, kind: Kind, now: float, kept: Collection[str] = ()
    ) -> "Snapshot":
        return cls(
            name=new_name(volume.id, now, volume, source.storage, kind),
            volume=volume,
            kind=kind,
            plugin_id=source.plugin_id,
            disk=source.external_id,
            asked=now,
            size=source.capacity,
            fs_type=source.fs_type,
            parameters={key: source.parameters[key] for key in kept},
        )

    @property
    def key(self) -> Key:
        """The executor's key for the snapshot's steps, so that they hold up no volume's step."""
        return self.volume._replace(id=self.name)

    @property
    def storage(self) -> tuple[str, str]:
        return self.plugin_id, self.disk

    @property
    def point_name(self) -> str:
        """The name of the snapshot's point. A snapshot taken alone is a point of its own."""
        return self.point or self.name

    @property
    def time(self) -> float:
        return self.created or self.asked

    @property
    def is_usable(self) -> bool:
        return self.ready and not (self.deleting or self.spoiled)

    def is_misdated(self, now: float) -> bool:
        """Whether the snapshot is dated in the future, as by a pass whose clock was ahead."""
        return self.asked > now + CLOCK_SLACK

    def compact(self) -> "Snapshot":
        """Return an equal record, which shares the facts of its source with the other snapshots."""
        volume, plugin_id, disk, size, fs_type = interned(
            (self.volume, self.plugin_id, self.disk, self.size, self.fs_type)
        )
        return replace(
            self,
            volume=volume,
            plugin_id=plugin_id,
            disk=disk,
            size=size,
            fs_type=fs_type,
            parameters=self.parameters or NO_ITEMS,
        )

    def in_round(self, asked: float) -> "Snapshot":
        return replace(self, asked=asked)

    def for_change(self, change: str, index: int) -> "Snapshot":
        return replace(self, change=change, index=index)

    def wished_for(self) -> "Snapshot":
        return replace(self, wished=True)

    def in_point(self, point: str, size: int) -> "Snapshot":
        return replace(self, point=point, point_size=size, wished=False)

    def with_hooks(self, hooks: HooksRun) -> "Snapshot":
        return replace(self, hooks=hooks)

    def answered(
        self, snapshot_id: str, created: float, call: tuple[float, float], *, ready: bool
    ) -> "Snapshot":
        """Record the plugin's answer.

        `call` is when the call was sent and answered. It bounds `created`, which the plugin gives
        only in whole seconds.
        """
        sent, now = call
        is_from_an_earlier_call = 0 < created < sent - 1
        earliest = self.asked if is_from_an_earlier_call else max(sent, self.asked)
        created = self.created or max(earliest, min(created or now, now))
        return replace(self, snapshot_id=snapshot_id, created=created, ready=ready, error="")

    def not_taken(self, error: str, refusals: int, *, spoils: bool) -> "Snapshot":
        refusals, spoiled = min(REFUSALS, self.refusals + refusals), self.spoiled or spoils
        return replace(self, error=error[:_MAX_ERROR], refusals=refusals, spoiled=spoiled)

    def abandoned(self) -> "Snapshot":
        return replace(self, spoiled=True, change="", index=0)

    def being_deleted(self) -> "Snapshot":
        return replace(self, deleting=True)

    def not_deleted(self, error: str, *, untouched: bool) -> "Snapshot":
        return replace(self, error=error[:_MAX_ERROR], deleting=not untouched)

    def made_manual(self) -> "Snapshot":
        """Make the snapshot a manual one, which no rule deletes."""
        return replace(self, kind="manual")

    def followed_rename(self, volume: Key) -> "Snapshot":
        return replace(self, volume=volume)

    def for_export(self) -> "Snapshot":
        """Leave out Nomad's index, which means nothing to a rebuilt cluster."""
        return replace(self, index=0, change="") if self.change else self


def new_name(subject: str, now: float, *unique: object) -> str:
    """Return a name for a snapshot or a point that is unique, and valid for any plugin.

    A plugin keys snapshots by name, across namespaces. GCE's rules for names are the strictest.
    """
    stem = "-".join(re.findall("[a-z0-9]+", subject.lower()))[:32].rstrip("-")
    stem = stem if stem[:1].isalpha() else f"v{stem}"
    time = datetime.fromtimestamp(now, UTC).strftime("%Y%m%d-%H%M%S")
    return f"{stem}-{time}-{digest(*unique, now, length=6)}"


def name_in(line: str) -> str:
    """Return the snapshot or point that a `restore_from` names. `#…` only makes the line new."""
    return line.partition("#")[0].rpartition("@")[2]


def volume_in(line: str) -> str:
    """The other volume that a `restore_from` names, as `ID` or `NAMESPACE/ID`, if it names one."""
    return line.partition("#")[0].rpartition("@")[0]


def unspent_line(line: str, spent: Collection[str]) -> str:
    """Return a `restore_from` line that names the same as `line`, and is not yet spent."""
    plain = line.partition("#")[0]
    lines = (f"{plain}#{number}" if number > 1 else plain for number in count(1))
    return next(each for each in lines if each not in spent)


class Catalog(Struct, frozen=True, dict=True):
    """Every recorded snapshot by its name, and the takes that are under way or have failed."""

    named: Mapping[str, Snapshot] = {}
    takes: Mapping[str, Take] = {}

    def point(self, name: str) -> Point[Snapshot] | None:
        """Return the point of this name. A snapshot's name gives a point of that snapshot alone."""
        if snapshot := self.named.get(name):
            return Point(name, [snapshot.in_point("", 0) if snapshot.point else snapshot])
        return self._points.get(name)

    def point_of(self, snapshot: Snapshot) -> Point[Snapshot]:
        return self._points.get(snapshot.point) or Point(snapshot.name, [snapshot])

    def is_in_complete_point(self, snapshot: Snapshot) -> bool:
        return snapshot.is_usable and self.point_of(snapshot).is_complete

    def takes_of(self, volume: Key) -> Sequence[Take]:
        """Return the recorded takes that include this volume, oldest first."""
        return self._takes_by_volume.get(volume, ())

    def failed_take(self, volume: Key, kind: Kind) -> Take | None:
        """The volume's latest take of this kind that has failed, if none has succeeded since."""
        failed = [each for each in self.takes_of(volume) if each.kind == kind and each.error]
        if not failed:
            return None
        since = (each for each in self.of(volume) if each.time > failed[-1].began)
        return None if any(each.kind == kind and each.is_usable for each in since) else failed[-1]

    def open_take_of(self, snapshot: Snapshot) -> Take | None:
        takes = (each for each in self.takes_of(snapshot.volume) if each.is_open)
        return next((each for each in takes if snapshot.name in each.snapshots), None)

    def of(self, volume: Key) -> Sequence[Snapshot]:
        """Return the volume's recorded snapshots, oldest first."""
        return self._by_volume.get(volume, ())

    def newest(self, volume: Key) -> float | None:
        """Return the time of the volume's newest usable snapshot that is not just for a copy."""
        kept = (each for each in self.of(volume) if each.is_usable and each.kind != "copy")
        return max((each.time for each in kept), default=None)

    def of_disk(self, volume: Key, disk: Volume) -> list[Snapshot]:
        """Return the volume's snapshots that the plugin has, and took from this disk."""
        taken = (each for each in self.of(volume) if each.snapshot_id and not each.deleting)
        return [each for each in taken if each.storage == disk.storage]

    @cached_property
    def _by_volume(self) -> dict[Key, list[Snapshot]]:
        found = defaultdict(list)
        for snapshot in sorted(self.named.values(), key=lambda each: each.asked):
            found[snapshot.volume].append(snapshot)
        return dict(found)

    @cached_property
    def _points(self) -> dict[str, Point[Snapshot]]:
        found = defaultdict(list)
        members = (each for each in self.named.values() if each.point)
        for snapshot in sorted(members, key=lambda each: (each.time, each.volume)):
            found[snapshot.point].append(snapshot)
        return {name: Point(name, snapshots) for name, snapshots in found.items()}

    @cached_property
    def _takes_by_volume(self) -> dict[Key, list[Take]]:
        found = defaultdict(list)
        for take in sorted(self.takes.values(), key=lambda each: each.began):
            for volume in take.volumes:
                found[volume].append(take)
        return dict(found)


class Standing(Struct, frozen=True):
    """How well one volume is covered by snapshots, and by backups."""

    newest: float | None = None  # when the newest ready snapshot was taken
    due: float | None = None  # when the schedule asks for the next snapshot after the last ready
    error: str = ""  # why the latest snapshot cannot be taken, or an old one cannot be deleted
    backups: BackupStanding | None = None

    @property
    def tells_of_snapshots(self) -> bool:
        return self.backups is None or (self.newest, self.due, self.error) != (None, None, "")
