"""The ledger's storage: one JSON item for each volume, in numbered Variables.

A new entry goes to the first shard with room. One that outgrows its shard is written to a higher
one, and the highest copy counts, so a move needs no second write to be safe.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import msgspec

from volward.cluster.client import in_parallel
from volward.cluster.variables import MAX_BYTES, ROOT, Items, Variables
from volward.model.errors import VolwardError
from volward.model.ledger import MAX_ENTRY_BYTES, Entry, Ledger, Pin
from volward.model.volume import Key

T = TypeVar("T")
FORMAT = 2  # the newest. Each Variable is written in the oldest that holds its content
_FILL_TO = MAX_BYTES * 3 // 4  # leaves room for the entries in a shard to grow
_SHARD = re.compile(rf"{ROOT}/([^/]+)/ledger/([0-9]+)")
_LABEL = re.compile(r"(csi|host) ([^/]*)/(.*?)(?: ([0-9a-f-]{36}))?")


class _Shard(NamedTuple):
    cas: int
    items: dict[Key, str]
    entries: dict[Key, Entry]


def _label(key: Key) -> str:
    return " ".join(filter(None, (key.type, str(key), key.node)))


def _weight(key: Key, text: str) -> int:
    return len(_label(key).encode()) + len(text.encode())


class LedgerStore:
    def __init__(self, variables: Variables, *, new_source: bool = False) -> None:
        """With `new_source`, a damaged pin counts as none, and can be replaced."""
        self._variables = variables
        self._new_source = new_source
        self._must_persist = False
        self._shards: dict[int, _Shard] = {}
        self._foreign: dict[tuple[str, int], list[Key]] = {}
        self.listing: dict[str, int] = {}
        self._pin_index = 0
        self.current = Ledger()  # as last loaded or saved
        self.table_index = 0

    def load(self) -> Ledger:
        """The same object for as long as nothing changes."""
        pin = self._load_pin()
        self.listing, self.table_index = self._variables.listing()
        if self._path(0) not in self.listing:  # guard: forbidden-ledger-is-not-empty
            # Nomad answers a forbidden list with [], which must not pass for an empty ledger.
            self._variables.read(self._path(0))
        own = {
            int(found[2]): index
            for path, index in self.listing.items()
            if (found := _SHARD.fullmatch(path)) and found[1] == self._variables.name
        }
        for number in self._shards.keys() - own.keys():
            self._note_absence(self._path(number))
        if own and pin is None:
            pin = self._load_pin()  # another process may have just begun the ledger
        changed = [
            n for n, index in own.items() if n not in self._shards or self._shards[n].cas != index
        ]
        if changed or len(own) != len(self._shards) or pin != self.current.pin:
            read = in_parallel(self._read_shard, changed)
            shards = self._shards | dict(zip(changed, read, strict=True))
            self._shards = {number: shards[number] for number in own}
            self._merge(pin)
        return self.current

    @property
    def may_be_lost(self) -> bool:
        """As of the last `load`. A ledger whose last entry has left still has a shard and a pin."""
        return not self._shards or self.current.pin is None

    @contextmanager
    def must_persist(self) -> Iterator[None]:
        """Within this, a part of the ledger that vanishes is an error, and no fresh start."""
        self._must_persist = True
        try:
            yield
        finally:
            self._must_persist = False

    def _note_absence(self, path: str) -> None:
        if self._must_persist:  # guard: vanished-ledger-is-an-error
            raise _vanished(path)

    def owners(self) -> dict[Key, str]:
        """The volumes in the ledgers of other names, as of the last `load`."""
        names = {
            (path, index): found[1]
            for path, index in self.listing.items()
            if (found := _SHARD.fullmatch(path)) and found[1] != self._variables.name
        }
        unread = [version for version in names if version not in self._foreign]
        keys = in_parallel(lambda version: self._labelled(version[0]), unread)
        known = self._foreign | dict(zip(unread, keys, strict=True))
        self._foreign = {version: known[version] for version in names}
        return {key: name for version, name in names.items() for key in known[version]}

    def _labelled(self, path: str) -> list[Key]:
        """By the items' names alone, so that another name's damage or newer format is its own."""
        variable = self._variables.read(path)
        labels = map(_LABEL.fullmatch, variable.items or () if variable else ())
        return [
            Key("csi" if found[1] == "csi" else "host", found[2], found[3], found[4] or "")
            for found in labels
            if found
        ]

    def save(self, changes: Mapping[Key, Entry | None]) -> None:
        try:
            self._drop_stale_copies()
            self._write(self._place(changes))
        finally:
            self._merge(self.current.pin)

    def save_pin(self, pin: Pin) -> None:
        items = {"format": "1", "source": msgspec.json.encode(pin).decode()}
        self._pin_index = self._variables.write(
            self._variables.path("source"), items, self._pin_index
        )

    def _merge(self, pin: Pin | None) -> None:
        entries: dict[Key, Entry] = {}
        for _, shard in sorted(self._shards.items()):
            entries |= shard.entries
        self.current = Ledger(entries, pin)

    def _homes(self) -> dict[Key, int]:
        return {
            key: number for number in sorted(self._shards) for key in self._shards[number].items
        }

    def _drop_stale_copies(self) -> None:
        homes = self._homes()
        self._write(
            {
                number: {key: text for key, text in shard.items.items() if homes[key] == number}
                for number, shard in self._shards.items()
                if any(homes[key] != number for key in shard.items)
            }
        )

    def _place(self, changes: Mapping[Key, Entry | None]) -> dict[int, dict[Key, str]]:
        """The new content of each shard that changes."""
        homes = self._homes()
        drafts: dict[int, dict[Key, str]] = {}
        weights: dict[int, int] = {}

        def items(number: int) -> dict[Key, str]:
            shard = self._shards.get(number)
            return drafts.get(number, shard.items if shard else {})

        def weight(number: int) -> int:
            if number not in weights:
                weights[number] = sum(_weight(*item) for item in items(number).items())
            return weights[number]

        def put(number: int, key: Key, text: str | None) -> None:
            weights[number] = weight(number) + (_weight(key, text) if text else 0)
            if number not in drafts:
                drafts[number] = dict(items(number))
            if old := drafts[number].pop(key, None):
                weights[number] -= _weight(key, old)
            if text:
                drafts[number][key] = text

        cursor = 0
        for key, entry in changes.items():
            home = homes.get(key)
            if entry is None:
                if home is not None:
                    put(home, key, None)
                continue
            text = msgspec.json.encode(entry).decode()
            needed = _weight(key, text)
            if needed > MAX_ENTRY_BYTES:
                raise VolwardError(f"{key} does not fit in the ledger: {needed:,} bytes")
            if (
                home is None
                or weight(home) + needed - _weight(key, items(home)[key]) > MAX_ENTRY_BYTES
            ):
                number = cursor if home is None else max(cursor, home + 1)
                while items(number) and weight(number) + needed > _FILL_TO:
                    number += 1
                cursor, home = (number if home is None else cursor), number
            put(home, key, text)
        return drafts

    def _write(self, drafts: dict[int, dict[Key, str]]) -> None:
        def write(number: int) -> None:
            before = self._shards.get(number, _Shard(0, {}, {}))
            texts = drafts[number]
            entries = {
                key: before.entries[key]
                if before.items.get(key) == text
                else msgspec.json.decode(text, type=Entry)
                for key, text in texts.items()
            }
            version = max((entry.format for entry in entries.values()), default=1)
            items = {"format": str(version)} | {_label(key): text for key, text in texts.items()}
            expected = before.cas  # guard: check-and-set
            cas = self._variables.write(self._path(number), items, expected)
            self._shards[number] = _Shard(cas, texts, entries)

        in_parallel(write, drafts)

    def _path(self, number: int) -> str:
        return self._variables.path("ledger", str(number))

    def _read_shard(self, number: int) -> _Shard:
        path = self._path(number)
        variable = self._variables.read(path)
        if variable is None:
            raise _vanished(path)
        texts = self._contents(path, variable.items).values()
        found = [(self._decode(path, text, Entry), text) for text in texts]
        items = {entry.key: text for entry, text in found}
        return _Shard(variable.modify_index, items, {entry.key: entry for entry, _ in found})

    def _load_pin(self) -> Pin | None:
        path = self._variables.path("source")
        variable = self._variables.read(path)
        if variable is None and self._pin_index:
            self._note_absence(path)
        self._pin_index = variable.modify_index if variable else 0
        if variable is None:
            return None
        try:
            return self._decode(path, self._contents(path, variable.items).get("source", ""), Pin)
        except _DamagedError:
            if self._new_source:
                return None
            raise

    def _contents(self, path: str, items: Items | None) -> Items:
        contents = dict(items or {})
        version = contents.pop("format", "")
        if version.isdecimal() and len(version) < 9 and int(version) > FORMAT:
            raise VolwardError(
                f"the ledger at {path} has format {version}, from a newer volward; this one reads "
                f"up to {FORMAT}. Nothing was written. Upgrade volward"
            )
        if version not in map(str, range(1, FORMAT + 1)):  # guard: damaged-ledger
            raise self._damaged(path, "it has no format version")
        return contents

    def _decode(self, path: str, text: str, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(text, type=shape)
        except msgspec.DecodeError as error:
            if "unknown field" in str(error):
                message = f"the ledger at {path} may be from a newer volward ({error})"
                raise VolwardError(f"{message}. Nothing was written. Upgrade volward") from None
            raise self._damaged(path, str(error)) from None

    def _damaged(self, path: str, cause: str) -> "_DamagedError":
        if path == self._variables.path("source"):
            # Dropping it would lose the last commit, which is what tells an old checkout.
            advice = "Pull the newest files, and run once with --new-source"
        else:
            purge = f"nomad var purge -namespace={self._variables.namespace} {path}"
            advice = f"Repair it, or drop it, and its volumes are adopted again: {purge}"
        return _DamagedError(
            f"the ledger at {path} is damaged ({cause}). Nothing was written. {advice}"
        )


class _DamagedError(VolwardError):
    pass


def _vanished(path: str) -> VolwardError:
    return VolwardError(f"the ledger at {path} vanished while volward was at work, so it stopped")
