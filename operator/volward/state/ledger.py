"""The storage of the ledger with its pin, and of the records of snapshots, backups and jobs."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import cast

import msgspec
from msgspec.structs import replace

from volward.cluster.client import in_parallel
from volward.cluster.errors import NomadError
from volward.cluster.variables import ROOT, Variables
from volward.model.copy_job import JobKey
from volward.model.entry import (
    Entry,
    compact,
)
from volward.model.errors import Fault, VolwardError
from volward.model.ledger import Ledger, Pin
from volward.model.restart import Restart
from volward.model.snapshot import Catalog, Snapshot
from volward.model.take import Take
from volward.model.volume import Key
from volward.state import migration, parts
from volward.state.backups import BackupStore
from volward.state.format import OLDER_FORMATS, DamagedError, Format, with_format
from volward.state.freeze import FreezeStore
from volward.state.shards import Shards

_SHARD = re.compile(rf"{ROOT}/([^/]+)/ledger/([0-9]+)")
_SNAPSHOT_SHARD = re.compile(rf"{ROOT}/([^/]+)/snapshots/([0-9]+)")
_LABEL = re.compile(r"(csi|host) ([^/]*)/(.*?)(?: ([0-9a-f-]{36}))?")
# Dropping a damaged pin would lose the last commit, by which an old checkout is recognised.
_PIN = Format("the ledger", Pin, lambda _: "Pull the newest files, and run once with --new-source")


_ForeignShard = dict[Key, tuple[str, str] | None]


class _NamedDisk(msgspec.Struct):
    plugin_id: str = ""
    name: str = ""


class _ForeignEntry(msgspec.Struct):
    disk: _NamedDisk | None = None
    made_as: str = ""


def _disk_name(text: str, version: str) -> tuple[str, str] | None:
    try:
        text = migration.upgrade_item(Entry, text) if version in OLDER_FORMATS else text
        entry = msgspec.json.decode(text, type=_ForeignEntry)
    except msgspec.DecodeError:
        return None
    return (entry.disk.plugin_id, entry.made_as or entry.disk.name) if entry.disk else None


def _label(key: Key) -> str:
    return " ".join(filter(None, (key.type, str(key), key.node)))


class LedgerStore:
    def __init__(self, variables: Variables, *, new_source: bool = False) -> None:
        """With `new_source`, a damaged pin counts as none, and can be replaced."""

        def or_drop(result: str) -> Callable[[str], str]:
            purge = f"nomad var purge -namespace={variables.namespace}"
            return lambda path: f"Repair it, or drop it, and {result}: {purge} {path}"

        self._variables = variables
        self._new_source = new_source
        self._must_persist = False
        self._entries = Shards[Key, Entry](
            variables,
            "ledger",
            Format(
                "the ledger",
                cast("type[Entry]", Entry),
                or_drop("its volumes are adopted again"),
                compact,
            ),
            key=lambda entry: entry.key,
            label=_label,
        )
        self._snapshot_format = Format(
            "the list of snapshots",
            Snapshot,
            or_drop("its snapshots are forgotten"),
            Snapshot.compact,
        )
        self._snapshots = Shards[str, Snapshot](
            variables,
            "snapshots",
            self._snapshot_format,
            key=lambda snapshot: snapshot.name,
            label=str,
        )
        self._takes = Shards[str, Take](
            variables,
            "snapshots/takes",  # where the policies that show the snapshots show these too
            Format("the list of hooks under way", Take, or_drop("run the after hooks by hand")),
            key=lambda take: take.name,
            label=str,
        )
        self._restarts = Shards[JobKey, Restart](
            variables,
            "jobs",
            Format("the list of stopped jobs", Restart, or_drop("start them by hand")),
            key=lambda restart: restart.job,
            label="/".join,
        )
        self.freeze = FreezeStore(variables)
        self.backups = BackupStore(variables, or_drop)
        self._foreign: dict[tuple[str, int], _ForeignShard] = {}
        self._foreign_snapshots: dict[tuple[str, int], list[Snapshot]] = {}
        self._foreign_catalog = Catalog()
        self.listing: dict[str, int] = {}
        self._pin_index = 0
        self.current = Ledger()  # as last loaded or saved
        self._catalog = Catalog()
        self.table_index = 0

    def load(self) -> Ledger:
        """Read the ledger, and return the same object for as long as nothing changes."""
        pin = self._load_pin()
        self.listing, self.table_index = self._variables.listing()
        self._entries.check_access(self.listing)
        self._entries.load(self.listing, must_persist=self._must_persist)
        if self._entries.exist and pin is None:
            pin = self._load_pin()  # another process may have just begun the ledger
        self._restarts.load(self.listing, must_persist=self._must_persist)
        was, freeze = self.current, self.freeze.load(self.listing)
        is_same = self._entries.records is was.entries and self._restarts.records is was.restarts
        if not is_same or (pin, freeze) != (was.pin, was.freeze):
            self.current = Ledger(self._entries.records, pin, self._restarts.records, freeze)
        return self.current

    def load_snapshots(self, *, needed: bool = True) -> Catalog:
        """Load the snapshots as of the last `load`. Unless `needed`, the token may lack access."""
        if needed:  # guard: forbidden-snapshots-are-not-absent
            self._snapshots.check_access(self.listing)
        self._snapshots.load(self.listing, must_persist=self._must_persist)
        self._takes.load(self.listing, must_persist=self._must_persist)
        return self.snapshots

    def load_backups(self, *, needed: bool = True) -> BackupStore:
        """Load the records of backups as of the last `load`."""
        self.backups.load(self.listing, needed=needed, must_persist=self._must_persist)
        return self.backups

    def foreign_snapshots(self) -> Catalog:
        """Return the snapshots of ledgers with another `--name`, as far as the token sees them."""
        shards = (
            (path, index)
            for path, index in self.listing.items()
            if (found := _SNAPSHOT_SHARD.fullmatch(path)) and found[1] != self._variables.name
        )
        versions, known = sorted(shards), self._foreign_snapshots
        if versions != list(known):
            unread = [version for version in versions if version not in known]
            read = in_parallel(lambda version: self._read_foreign_snapshots(version[0]), unread)
            known = known | dict(zip(unread, read, strict=True))
            self._foreign_snapshots = {version: known[version] for version in versions}
            self._foreign_catalog = Catalog({s.name: s for v in versions for s in known[v]})
        return self._foreign_catalog

    def _read_foreign_snapshots(self, path: str) -> list[Snapshot]:
        """Read a shard of another ledger's snapshots, as empty if damaged, forbidden or newer."""
        form = self._snapshot_format
        try:
            variable = parts.read(self._variables, path)
            texts = form.texts(path, variable.items).values() if variable else ()
            return [form.decode(path, text) for text in texts]
        except VolwardError as error:
            if isinstance(error, NomadError) and error.fault is not Fault.DENIED:
                raise
            return []

    @property
    def snapshots(self) -> Catalog:
        """The catalog as last loaded or saved: the same object for as long as nothing changes."""
        named, takes = self._snapshots.records, self._takes.records
        if named is not self._catalog.named or takes is not self._catalog.takes:
            self._catalog = Catalog(named, takes)
        return self._catalog

    def holds_up_a_job(self) -> bool:
        """Whether a job may be stopped or paused by volward, as of the last `load`."""
        with suppress(VolwardError):
            self._takes.load(self.listing, must_persist=False)
        return bool(
            self.current.restarts or any(t.owes_after for t in self._takes.records.values())
        )

    @property
    def may_be_lost(self) -> bool:
        """Whether the last `load` found no shard or no pin. An emptied ledger still has both."""
        return not self._entries.exist or self.current.pin is None

    @contextmanager
    def must_persist(self) -> Iterator[None]:
        """Within this block, a part of the ledger that vanishes is an error, not a fresh start."""
        self._must_persist = True
        try:
            yield
        finally:
            self._must_persist = False

    def owners(self) -> dict[Key, str]:
        """Return the volumes of other ledgers, each with its `--name`, as of the last `load`."""
        return {key: name for name, shard in self._foreign_shards() for key in shard}

    def foreign_disk_names(self) -> dict[tuple[str, str], Key]:
        """Return the plugin and name of each CSI disk in other ledgers, with its volume."""
        shards = self._foreign_shards()
        return {disk: key for _, shard in shards for key, disk in shard.items() if disk}

    def _foreign_shards(self) -> list[tuple[str, _ForeignShard]]:
        names = {
            (path, index): found[1]
            for path, index in self.listing.items()
            if (found := _SHARD.fullmatch(path)) and found[1] != self._variables.name
        }
        unread = [version for version in names if version not in self._foreign]
        keys = in_parallel(lambda version: self._read_foreign(version[0]), unread)
        known = self._foreign | dict(zip(unread, keys, strict=True))
        self._foreign = {version: known[version] for version in names}
        return [(name, known[version]) for version, name in names.items()]

    def _read_foreign(self, path: str) -> _ForeignShard:
        """Read another ledger's shard by item names, so damage or a newer format is no error."""
        variable, shard = parts.read(self._variables, path), {}
        items = (variable and variable.items) or {}
        version = items.get("format", "")
        for label, text in items.items():
            if found := _LABEL.fullmatch(label):
                key = Key(
                    "csi" if found[1] == "csi" else "host", found[2], found[3], found[4] or ""
                )
                shard[key] = _disk_name(text, version) if key.type == "csi" else None
        return shard

    def save(self, changes: Mapping[Key, Entry | None]) -> None:
        try:
            self._entries.save(changes)
        finally:
            self.current = replace(self.current, entries=self._entries.records)

    def save_restarts(self, changes: Mapping[JobKey, Restart | None]) -> None:
        try:
            self._restarts.save(changes)
        finally:
            self.current = replace(self.current, restarts=self._restarts.records)

    def save_snapshots(self, changes: Mapping[str, Snapshot | None]) -> None:
        self._snapshots.save(changes)

    def save_takes(self, changes: Mapping[str, Take | None]) -> None:
        self._takes.save(changes)

    def save_pin(self, pin: Pin) -> None:
        items = with_format({"source": msgspec.json.encode(pin).decode()})
        self._pin_index = self._variables.write(
            self._variables.path("source"), items, self._pin_index
        )

    def _load_pin(self) -> Pin | None:
        path = self._variables.path("source")
        variable = self._variables.read(path)
        if variable is None and self._pin_index and self._must_persist:
            raise _PIN.vanished(path)
        self._pin_index = variable.modify_index if variable else 0
        if variable is None:
            return None
        try:
            return _PIN.decode(path, _PIN.texts(path, variable.items).get("source", ""))
        except DamagedError:
            if self._new_source:
                return None
            raise
