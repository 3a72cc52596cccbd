"""The ledger as one JSON document, and what importing such a document adds to a ledger."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from volward.model.errors import VolwardError
from volward.model.ledger import Entry, Ledger, Pin
from volward.model.secrets import masked
from volward.model.volume import Key

FORMAT_VERSION = 1
KIND = "volward-state"
MAX_BYTES = 256 << 20


class BadExportError(VolwardError):
    """Its message goes on from the file's name."""


class Export(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int
    kind: str
    name: str
    source: Pin | None
    entries: tuple[Entry, ...]

    @classmethod
    def of(cls, name: str, ledger: Ledger) -> "Export":
        entries = tuple(ledger.entries[key].for_export() for key in sorted(ledger.entries))
        return cls(
            format_version=FORMAT_VERSION, kind=KIND, name=name, source=ledger.pin, entries=entries
        )

    def text(self) -> str:
        """In ASCII, which a shell's redirection cannot garble."""
        return msgspec.json.format(json.dumps(msgspec.to_builtins(self, order="sorted")), indent=2)

    def says_the_same_as(self, other: "Export") -> bool:
        """The last commit apart, which moves with every push."""
        pins = [each.source and replace(each.source, commit="") for each in (self, other)]
        return self.entries == other.entries and pins[0] == pins[1]


def parse(data: bytes, name: str) -> Export:
    """Raises BadExportError unless this is a whole export of that name, understood in full."""
    document = _document(data)
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise BadExportError("is not from volward state export")
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BadExportError(
            f"has format {version}, and this volward reads format {FORMAT_VERSION}; upgrade it"
        )
    try:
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


class Merged(NamedTuple):
    """What an import does with one entry of the export."""

    entry: Entry
    result: Literal["added", "present", "conflict"]
    reason: str = ""


def merge(export: Export, ledger: Ledger, owners: Mapping[Key, str]) -> list[Merged]:
    """`owners` has the volumes of other names."""
    exported = {(e.key, e.disk.storage) for e in export.entries if e.disk}
    # The disks that the ledger has under another ID than the export, as after a rename.
    moved = {
        entry.disk.storage: key
        for key, entry in ledger.entries.items()
        if entry.disk and (key, entry.disk.storage) not in exported
    }

    def one(entry: Entry) -> Merged:
        if own := ledger.entries.get(entry.key):  # guard: import-overwrites-nothing
            if entry.disk and _disk(own) != _disk(entry):
                reason = f"the ledger has {_disk(own) or 'no disk'}, and the export {_disk(entry)}"
                return Merged(entry, "conflict", reason)
            return Merged(entry, "present")
        if owner := owners.get(entry.key):
            return Merged(entry, "conflict", f"it belongs to the volward named {owner}")
        # Registered shares may all have one dummy external ID, and volward never deletes them.
        holder = moved.get(entry.disk.storage) if entry.disk and entry.mode == "create" else None
        if holder:  # guard: import-shares-no-disk
            return Merged(entry, "conflict", f"the ledger has {_disk(entry)} as {holder}")
        return Merged(entry, "added")

    return [one(entry) for entry in export.entries]


def _disk(entry: Entry) -> str:
    return f"disk {entry.disk.storage[1]}" if entry.disk else ""
