"""The freeze, in a Variable of its own. A thaw empties it, since no policy allows a destroy."""

from collections.abc import Mapping

import msgspec

from volward.cluster.variables import Variables
from volward.model.freeze import Freeze


class FreezeStore:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self.path = variables.path("freeze")
        self.exists = False  # even if it is thawed
        self._index: int | None = None
        self._freeze: Freeze | None = None

    def load(self, listing: Mapping[str, int]) -> Freeze | None:
        """Return the freeze. The first load reads it, since a list hides a forbidden Variable."""
        if listing.get(self.path, 0) != self._index:
            self.read()
        return self._freeze

    def read(self) -> Freeze | None:
        """Read the freeze. Raise if the token may not, since that must not pass for a thaw."""
        found = self._variables.read(self.path)
        self._index, self.exists = (found.modify_index, True) if found else (0, False)
        text = found.item("freeze") if found else "null"
        try:
            self._freeze = msgspec.json.decode(text, type=Freeze | None)
        except msgspec.DecodeError:
            why = f"{self.path} is damaged"
            self._freeze = Freeze("somebody", why, 0.0)  # guard: damaged-freeze-holds
        return self._freeze

    def save(self, freeze: Freeze | None) -> None:
        self._variables.write(self.path, {"freeze": msgspec.json.encode(freeze).decode()})
