"""What volward remembers of snapshots, since Nomad remembers nothing.

The field names here are the format of those records. A new field needs a default.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from volward.model.volume import Key, Volume, digest

# A "copy" is taken only to fill a new disk, and is deleted after that.
Kind = Literal["scheduled", "before_change", "manual", "copy"]
REFUSALS = 2  # after so many, the plugin is believed to have nothing under that name
_MAX_ERROR = 300
_CLOCK_SLACK = 60.0


class Snapshot(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """It is recorded before the plugin is asked for it, and until the plugin has deleted it."""

    name: str
    volume: Key
    kind: Kind
    plugin_id: str
    disk: str  # the external ID of its source
    asked: float  # the members of a set share this time
    size: int = 0  # of its source; the plugin's own figure may be that of an archive
    fs_type: str = ""
    parameters: dict[str, str] = {}  # those of its source that a restore is known to keep
    change: str = ""  # a digest of the change that waits for it
    index: int = 0  # its source's ModifyIndex, if that was free
    snapshot_id: str = ""  # empty until the plugin has answered
    created: float = 0.0
    ready: bool = False
    refusals: int = 0  # how often the plugin has failed to take it, up to REFUSALS
    spoiled: bool = False  # it may be half done or too late, and is asked for only to delete it
    error: str = ""  # of the latest call
    deleting: bool = False  # its delete may have been sent

    @classmethod
    def of(
        cls, volume: Key, source: Volume, kind: Kind, now: float, kept: Collection[str] = ()
    ) -> "Snapshot":
        return cls(
            name=_name(volume, source, kind, now),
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
        """What the steps for it go by, so that they hold up none of its volume's."""
        return self.volume._replace(id=self.name)

    @property
    def storage(self) -> tuple[str, str]:
        return self.plugin_id, self.disk

    @property
    def time(self) -> float:
        return self.created or self.asked

    @property
    def is_usable(self) -> bool:
        return self.ready and not (self.deleting or self.spoiled)

    def is_misdated(self, now: float) -> bool:
        """Whether its time has not come yet, as after a pass under a clock that was ahead."""
        return self.asked > now + _CLOCK_SLACK

    def in_round(self, asked: float) -> "Snapshot":
        return replace(self, asked=asked)

    def for_change(self, change: str, index: int) -> "Snapshot":
        return replace(self, change=change, index=index)

    def answered(self, snapshot_id: str, created: float, now: float, *, ready: bool) -> "Snapshot":
        """The plugin's clock is believed only as far as it can be right."""
        created = self.created or max(self.asked, min(created or now, now))
        return replace(self, snapshot_id=snapshot_id, created=created, ready=ready, error="")

    def not_taken(self, error: str, refusals: int, *, spoils: bool) -> "Snapshot":
        refusals, spoiled = min(REFUSALS, self.refusals + refusals), self.spoiled or spoils
        return replace(self, error=error[:_MAX_ERROR], refusals=refusals, spoiled=spoiled)

    def abandoned(self) -> "Snapshot":
        return replace(self, spoiled=True)

    def being_deleted(self) -> "Snapshot":
        return replace(self, deleting=True)

    def not_deleted(self, error: str, *, untouched: bool) -> "Snapshot":
        return replace(self, error=error[:_MAX_ERROR], deleting=not untouched)

    def left_to_a_person(self) -> "Snapshot":
        """No rule deletes it from now on."""
        return replace(self, kind="manual")

    def followed_rename(self, volume: Key) -> "Snapshot":
        return replace(self, volume=volume)

    def for_export(self) -> "Snapshot":
        """Without Nomad's index, which means nothing to servers that start again."""
        return replace(self, index=0, change="") if self.change else self


def _name(volume: Key, source: Volume, kind: Kind, now: float) -> str:
    """A plugin keys snapshots by name, across namespaces. GCE's rules for one are the strictest."""
    stem = "-".join(re.findall("[a-z0-9]+", volume.id.lower()))[:32].rstrip("-")
    stem = stem if stem[:1].isalpha() else f"v{stem}"
    time = datetime.fromtimestamp(now, UTC).strftime("%Y%m%d-%H%M%S")
    return f"{stem}-{time}-{digest(volume, source.storage, kind, now, length=6)}"


def name_in(line: str) -> str:
    """The snapshot that a `restore_from` names. What follows a `#` only makes it a new line."""
    return line.partition("#")[0]


class Catalog(Struct, frozen=True, dict=True):
    """Every recorded snapshot, by its name."""

    named: Mapping[str, Snapshot] = {}

    def of(self, volume: Key) -> Sequence[Snapshot]:
        """Oldest first."""
        return self._by_volume.get(volume, ())

    def newest(self, volume: Key) -> float | None:
        """When the last one was taken that is ready, and is to be kept."""
        kept = (each for each in self.of(volume) if each.is_usable and each.kind != "copy")
        return max((each.time for each in kept), default=None)

    def of_disk(self, volume: Key, disk: Volume) -> list[Snapshot]:
        """Those of a volume that the plugin has, and took from this disk."""
        taken = (each for each in self.of(volume) if each.snapshot_id and not each.deleting)
        return [each for each in taken if each.storage == disk.storage]

    @cached_property
    def _by_volume(self) -> dict[Key, list[Snapshot]]:
        found = defaultdict(list)
        for snapshot in sorted(self.named.values(), key=lambda each: each.asked):
            found[snapshot.volume].append(snapshot)
        return dict(found)


class Standing(Struct, frozen=True):
    """How well one volume is covered by snapshots."""

    newest: float | None  # when the newest ready one was taken
    due: float | None  # when the schedule asks for one after the last that became ready
    error: str = ""  # why the latest cannot be taken, or an old one not deleted
