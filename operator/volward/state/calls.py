"""The writes that are still unanswered when the write lock is released, for all copies to see."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from volward.cluster.variables import Variables
from volward.model.ops import Call


class CallStore:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._path = variables.path("calls")
        self._index = 0
        self._calls: tuple[Call, ...] = ()

    def load(self, listing: Mapping[str, int]) -> tuple[Call, ...]:
        """`listing` has the index of each Variable that the token may see."""
        if self._path not in listing:
            self._index, self._calls = 0, ()
        elif listing[self._path] != self._index:
            self._read()
        return self._calls

    def save(self, sender: str, own: Sequence[Call], ended: Collection[Call]) -> None:
        """Replaces one sender's calls, and drops those of others that have `ended`."""

        def wanted() -> set[Call]:
            others = (call for call in self._calls if call.sender != sender and call not in ended)
            return {*others, *own}

        if wanted() != set(self._calls):
            self._read()
            calls = tuple(sorted(wanted(), key=lambda call: call.key))
            items = {"calls": msgspec.json.encode(calls).decode()}
            self._index, self._calls = self._variables.write(self._path, items, self._index), calls

    def _read(self) -> None:
        found = self._variables.read(self._path)
        text = found.item("calls") if found else "[]"
        self._index = found.modify_index if found else 0
        try:
            self._calls = msgspec.json.decode(text, type=tuple[Call, ...])
        except msgspec.DecodeError:
            self._calls = ()  # none of them would count for longer than a few minutes
