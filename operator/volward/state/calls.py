"""The writes that are still unanswered when the write lock is released, for other processes."""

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
        """Return the open calls. `listing` has the index of each Variable that the token sees."""
        if self._path not in listing:
            self._index, self._calls = 0, ()
        elif listing[self._path] != self._index:
            self._read()
        return self._calls

    def save(self, sender: str, own: Sequence[Call], ended: Collection[Call]) -> None:
        """Replace one sender's calls, and drop the calls of other senders that have `ended`."""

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
            self._calls = ()  # no call would count for longer than a few minutes
