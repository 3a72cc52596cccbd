"""Records as JSON items in numbered Variables, or shards, of which each holds at most 64 KiB.

A new record goes to the first shard with room. A record that outgrows its shard is written to a
higher shard, and the highest copy counts, so a move needs no second write to be safe.
"""

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from itertools import starmap
from typing import Generic, TypeVar

import msgspec

from volward.cluster.client import in_parallel
from volward.cluster.variables import MAX_BYTES, Variables
from volward.model.errors import VolwardError
from volward.state import parts
from volward.state.format import Format, with_format

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
_FILL_TO = MAX_BYTES * 3 // 4  # leaves room for the records in a shard to grow


@dataclass(frozen=True)
class _Shard(Generic[K, V]):
    cas: int
    records: dict[K, V]
    weight: int  # the bytes that the records take up in the Variable

    @property
    def texts(self) -> dict[K, str]:
        """Encoded when needed, since keeping them would add a third to the records' memory."""
        return {key: _text(record) for key, record in self.records.items()}


def _text(record: object) -> str:
    return msgspec.json.encode(record).decode()


class Shards(Generic[K, V]):
    def __init__(
        self,
        variables: Variables,
        folder: str,
        form: Format[V],
        *,
        key: Callable[[V], K],
        label: Callable[[K], str],
    ) -> None:
        self._variables, self._folder, self._format = variables, folder, form
        self._key, self._label = key, label
        self._pattern = re.compile(re.escape(variables.path(folder)) + "/([0-9]+)")
        self._shards: dict[int, _Shard[K, V]] = {}
        self.records: Mapping[K, V] = {}  # the same object for as long as nothing changes

    @property
    def exist(self) -> bool:
        return bool(self._shards)

    def check_access(self, listing: Mapping[str, int]) -> None:
        """Raise if the token may not read the shards, which Nomad would list as empty."""
        if self._path(0) not in listing:  # guard: forbidden-ledger-is-not-empty
            self._variables.read(self._path(0))

    def listed(self, listing: Mapping[str, int]) -> dict[int, int]:
        """Return the index of each shard in `listing`, by the shard's number."""
        found = ((self._pattern.fullmatch(path), index) for path, index in listing.items())
        return {int(match[1]): index for match, index in found if match}

    def load(self, listing: Mapping[str, int], *, must_persist: bool) -> None:
        """Reads the shards whose index in `listing` is new."""
        listed = self.listed(listing)
        gone = self._shards.keys() - listed.keys()
        if gone and must_persist:  # guard: vanished-ledger-is-an-error
            raise self._format.vanished(self._path(min(gone)))
        known = {number: shard.cas for number, shard in self._shards.items()}
        changed = [number for number, index in listed.items() if known.get(number) != index]
        if changed or gone:
            read = dict(zip(changed, in_parallel(self._read, changed), strict=True))
            self._shards = {number: read.get(number) or self._shards[number] for number in listed}
            self._merge()

    def save(self, changes: Mapping[K, V | None]) -> None:
        try:
            self._drop_stale_copies()
            self._write(self._place(changes))
        finally:
            self._merge()

    def _merge(self) -> None:
        records: dict[K, V] = {}
        for number in sorted(self._shards):
            records |= self._shards[number].records
        self.records = records

    def _homes(self, keys: Mapping[K, object]) -> dict[K, int]:
        shards = sorted(self._shards.items())
        return {
            key: number for number, shard in shards for key in shard.records.keys() & keys.keys()
        }

    def _drop_stale_copies(self) -> None:
        if sum(len(shard.records) for shard in self._shards.values()) == len(self.records):
            return
        homes = self._homes(self.records)
        self._write(
            {
                number: {key: text for key, text in shard.texts.items() if homes[key] == number}
                for number, shard in self._shards.items()
                if any(homes[key] != number for key in shard.records)
            }
        )

    def _weight(self, key: K, text: str) -> int:
        return parts.weight(self._label(key), text)

    def _place(self, changes: Mapping[K, V | None]) -> dict[int, dict[K, str]]:
        """Return the new content of each shard that changes."""
        homes = self._homes(changes)
        drafts: dict[int, dict[K, str]] = {}
        weights = {number: shard.weight for number, shard in self._shards.items()}

        def texts(number: int) -> dict[K, str]:
            if number not in drafts:
                drafts[number] = self._shards[number].texts if number in self._shards else {}
            return drafts[number]

        def weight(number: int) -> int:
            return weights.get(number, 0)

        def put(number: int, key: K, text: str | None) -> None:
            weights[number] = weight(number) + (self._weight(key, text) if text else 0)
            if old := texts(number).pop(key, None):
                weights[number] -= self._weight(key, old)
            if text:
                drafts[number][key] = text

        cursor = 0
        for key, record in changes.items():
            home = homes.get(key)
            if record is None:
                if home is not None:
                    put(home, key, None)
                continue
            text = _text(record)
            needed = self._weight(key, text)
            if needed > parts.ROOM:
                raise VolwardError(f"{key} does not fit in {self._format.what}: {needed:,} bytes")
            had = 0 if home is None else self._weight(key, _text(self._shards[home].records[key]))
            if home is None or weight(home) + needed - had > parts.ROOM:
                number = cursor if home is None else max(cursor, home + 1)
                while weight(number) and weight(number) + needed > _FILL_TO:
                    number += 1
                cursor, home = (number if home is None else cursor), number
            put(home, key, text)
        return drafts

    def _write(self, drafts: dict[int, dict[K, str]]) -> None:
        def write(number: int) -> None:
            before, texts = self._shards.get(number) or _Shard(0, {}, 0), drafts[number]
            path, earlier = self._path(number), before.texts
            records = {
                key: before.records[key]
                if earlier.get(key) == text
                else self._format.decode(path, text)
                for key, text in texts.items()
            }
            items = with_format({self._label(key): text for key, text in texts.items()})
            expected = before.cas  # guard: check-and-set
            cas = parts.write(self._variables, path, items, expected)
            self._shards[number] = _Shard(cas, records, sum(starmap(self._weight, texts.items())))

        in_parallel(write, drafts)

    def _path(self, number: int) -> str:
        return self._variables.path(self._folder, str(number))

    def _read(self, number: int) -> _Shard[K, V]:
        path, before = self._path(number), self._shards.get(number)
        known = before.records if before else {}
        variable = parts.read(self._variables, path, map(_text, known.values()))
        if variable is None:
            raise self._format.vanished(path)
        texts = self._format.texts(path, variable.items)
        records = (self._format.decode(path, text) for text in texts.values())
        weight = sum(starmap(parts.weight, texts.items()))
        return _Shard(variable.modify_index, {self._key(each): each for each in records}, weight)
