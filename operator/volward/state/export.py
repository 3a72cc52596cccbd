"""The ledger and the records of snapshots as one JSON document, and what importing it adds."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from volward.model.backup import Series
from volward.model.entry import Entry, Managed
from volward.model.errors import VolwardError
from volward.model.freeze import Freeze
from volward.model.ledger import Ledger, Pin
from volward.model.live import ClusterState, Unknown
from volward.model.restart import Restart
from volward.model.secrets import masked
from volward.model.snapshot import Catalog, Snapshot
from volward.model.volume import Key, Volume
from volward.state import migration

FORMAT_VERSION = 2
KIND = "volward-state"
MAX_BYTES = 256 << 20
_END_OF_TIME = 250e9  # a date cannot be printed beyond the year 9999

Result = Literal["added", "present", "conflict"]


class BadExportError(VolwardError):
    """An export cannot be used. The message is printed after the file's name."""


class Export(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    format_version: int
    kind: str
    name: str
    source: Pin | None
    entries: tuple[Entry, ...]
    snapshots: tuple[Snapshot, ...] = ()
    restarts: tuple[Restart, ...] = ()
    freeze: Freeze | None = None
    backups: tuple[Series, ...] = ()

    @classmethod
    def of(
        cls,
        name: str,
        ledger: Ledger,
        snapshots: Catalog | None = None,
        series: Mapping[Key, Series] | None = None,
    ) -> "Export":
        named = snapshots.named if snapshots else {}
        entries = tuple(ledger.entries[key].for_export() for key in sorted(ledger.entries))
        return cls(
            format_version=FORMAT_VERSION,
            kind=KIND,
            name=name,
            source=ledger.pin,
            entries=entries,
            snapshots=tuple(named[each].for_export() for each in sorted(named)),
            restarts=tuple(ledger.restarts[job] for job in sorted(ledger.restarts)),
            freeze=ledger.freeze,
            backups=tuple(each.for_export() for _, each in sorted((series or {}).items())),
        )

    def text(self) -> str:
        """Return the export as JSON in ASCII, which a shell's redirection cannot garble."""
        return msgspec.json.format(json.dumps(msgspec.to_builtins(self, order="sorted")), indent=2)

    def has_same_content(self, other: "Export") -> bool:
        """Whether two exports are equal apart from the last commit, which every push moves."""
        ours, theirs = (
            (e.entries, e.restarts, e.freeze, e.backups, e.source and replace(e.source, commit=""))
            for e in (self, other)
        )
        return ours == theirs and self.has_snapshots_of(other)

    def has_snapshots_of(self, other: "Export") -> bool:
        """Whether two exports have the same snapshots, apart from their errors and refusals."""
        return len(self.snapshots) == len(other.snapshots) and all(
            one == two or replace(one, error=two.error, refusals=two.refusals) == two
            for one, two in zip(self.snapshots, other.snapshots, strict=True)
        )


def parse(data: bytes, name: str) -> Export:
    """Return the export, or raise BadExportError unless it is whole, understood and of `name`."""
    document = _document(data)
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise BadExportError("is not from volward state export")
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BadExportError(
            f"has format {version}, and this volward reads format {FORMAT_VERSION}; upgrade it"
        )
    try:
        if version == 1:
            document = migration.upgrade_export(document) | {"format_version": FORMAT_VERSION}
        # By way of JSON, so that only what the ledger can store gets through.
        export = msgspec.json.decode(msgspec.json.encode(document), type=Export)
    except (msgspec.MsgspecError, ValueError, OverflowError, RecursionError) as error:
        newer = ", or from a newer volward" * ("unknown field" in str(error))
        raise BadExportError(f"is damaged{newer} ({str(error)[:200]})") from None
    if export.name != name:  # guard: export-of-another-name
        raise BadExportError(f"is the state of --name {export.name[:64]!r}, not of {name!r}")
    if flaw := next(_flaws(export), ""):
        raise BadExportError(f"is damaged ({flaw})")
    return export


def _document(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise BadExportError(f"is larger than {MAX_BYTES >> 20} MiB")
    if not data.strip():
        raise BadExportError("is empty")
    try:
        return json.loads(data)
    except RecursionError:
        raise BadExportError("is nested too deeply") from None
    except ValueError as error:
        raise BadExportError(f"is not JSON, or is cut off ({error})") from None


def _flaws(export: Export) -> Iterator[str]:
    if export.format_version != FORMAT_VERSION:
        yield f"there is no format {export.format_version}"
    seen = set()
    for entry in export.entries:
        key, label = entry.key, repr(str(entry.key)[:200])
        volumes = list(filter(None, (entry.applied, entry.disk)))
        if key in seen:
            yield f"{label} is listed twice"
        if not key.id or any((v.type, v.namespace) != key[:2] for v in volumes):
            yield f"{label} does not match the volume that it describes"
        if any(masked(each) != each for each in volumes):
            yield f"{label} holds the value of a secret"
        seen.add(key)
    yield from _snapshot_flaws(export.snapshots)
    times = [each.until for restart in export.restarts for each in restart.setbacks]
    times += [export.freeze.until or 0] if export.freeze else []
    if not all(0 <= each < _END_OF_TIME for each in times):
        yield "a freeze or a job's record has an impossible time"


def _snapshot_flaws(snapshots: Iterable[Snapshot]) -> Iterator[str]:
    seen = set()
    for each in snapshots:
        label = f"snapshot {each.name[:200]!r}"
        if each.name in seen:
            yield f"{label} is listed twice"
        if not (each.name and each.plugin_id and each.volume.id and each.volume.type == "csi"):
            yield f"{label} lacks a name, a plugin or a CSI volume"
        if each.ready and not each.snapshot_id:
            yield f"{label} is ready, and has no ID"
        if not (0 <= each.asked < _END_OF_TIME and 0 <= each.created < _END_OF_TIME):
            yield f"{label} has an impossible time"
        seen.add(each.name)


class Merged(NamedTuple):
    """What an import does with one entry of the export."""

    entry: Entry
    result: Result
    reason: str = ""
    # What has the entry's ID with another disk, in the ledger and in Nomad:
    recorded: Entry | None = None
    live: Volume | None = None


def to_compare(export: Export, ledger: Ledger) -> list[Key]:
    """Return the volumes whose record in Nomad `merge` needs.

    A volume that was in a swap at the export is left out: another disk is no surprise there, and
    the plan decides.
    """
    return [
        each.key
        for each in export.entries
        if isinstance(each, Managed)
        if not (own := ledger.entries.get(each.key)) or not own.holds(each.disk)
    ]


def merge(
    export: Export, ledger: Ledger, owners: Mapping[Key, str], cluster: ClusterState
) -> list[Merged]:
    """Decide what an import does with each entry. `owners` has the volumes of other ledgers."""
    compared = set(to_compare(export, ledger))
    host_ids = {e.disk.id for e in export.entries if e.disk and e.key.type == "host"}
    exported = {(e.key, e.disk.storage) for e in export.entries if e.disk}
    # The disks that the ledger has under another ID than the export, as after a rename.
    moved = {
        entry.disk.storage: key
        for key, entry in ledger.entries.items()
        if entry.disk and (key, entry.disk.storage) not in exported
    }

    def one(entry: Entry) -> Merged:
        live = _conflicting_volume(entry, cluster, host_ids) if entry.key in compared else None
        if own := ledger.entries.get(entry.key):  # guard: import-overwrites-nothing
            if entry.disk and _disk(own) != _disk(entry):
                reason = f"the ledger has {_disk(own) or 'no disk'}, and the export {_disk(entry)}"
                return Merged(entry, "conflict", reason, own, live)
            return Merged(entry, "present")
        if owner := owners.get(entry.key):
            return Merged(entry, "conflict", f"it belongs to the volward named {owner}")
        # Registered shares may all have one dummy external ID, and volward never deletes them.
        holder = moved.get(entry.disk.storage) if entry.disk and entry.mode == "create" else None
        if holder:  # guard: import-shares-no-disk
            return Merged(entry, "conflict", f"the ledger has {_disk(entry)} as {holder}")
        # The next pass would adopt that disk, and drop the only record of the exported disk.
        if live:  # guard: import-checks-nomad
            reason = f"Nomad has disk {live.storage[1]}, and the export {_disk(entry)}"
            return Merged(entry, "conflict", reason, live=live)
        return Merged(entry, "added")

    return [one(entry) for entry in export.entries]


def _conflicting_volume(entry: Entry, cluster: ClusterState, host_ids: set[str]) -> Volume | None:
    """Return the live volume that has this entry's ID or name, if no such volume has its disk."""
    key, found = entry.key, cluster.observed(entry.key)
    if isinstance(found, Unknown):
        raise VolwardError(f"cannot compare {key} with Nomad: {found.reason}. Nothing was written")
    volumes = [each.volume for each in found if key.node in ("", each.volume.node_id)]
    if any(map(entry.holds, volumes)):
        return None
    if key.type == "host":  # names repeat, so the export may know one as another volume
        volumes = [v for v in volumes if v.id not in host_ids and v.id not in entry.abandoned]
    return next(iter(volumes), None)


class MergedSnapshot(NamedTuple):
    """What an import does with one snapshot of the export."""

    snapshot: Snapshot
    result: Result
    reason: str = ""


def merge_snapshots(
    export: Export, recorded: Catalog, entries: Iterable[Merged]
) -> list[MergedSnapshot]:
    """Decide what an import does with each snapshot. `entries` is the result of `merge`."""
    left_out = {each.entry.key for each in entries if each.result == "conflict"}

    def one(snapshot: Snapshot) -> MergedSnapshot:
        if snapshot.name in recorded.named:  # guard: import-overwrites-no-snapshot
            return MergedSnapshot(snapshot, "present")
        # It may be ready by now, and some plugins overwrite a snapshot that is asked for again.
        if not snapshot.ready:  # guard: import-repeats-no-snapshot
            known_as = f"as {snapshot.snapshot_id}" if snapshot.snapshot_id else "by that name"
            reason = f"it was not ready at the export; plugin {snapshot.plugin_id} may have it"
            return MergedSnapshot(snapshot, "conflict", f"{reason} {known_as}")
        # Else `keep` could delete this snapshot in favour of the snapshots of a wrong disk.
        if snapshot.volume in left_out:
            return MergedSnapshot(snapshot, "conflict", f"{snapshot.volume} is left out")
        return MergedSnapshot(snapshot, "added")

    return [one(each) for each in export.snapshots]


def _disk(entry: Entry) -> str:
    return f"disk {entry.disk.storage[1]}" if entry.disk else ""
