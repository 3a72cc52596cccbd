"""The freeze: a person's order that no new change begin. The field names are its format."""

from msgspec import Struct

from volward.model.units import moment


class Freeze(Struct, frozen=True):
    by: str
    reason: str
    since: float
    until: float | None = None  # None: until it is thawed

    def holds_at(self, now: float) -> bool:
        return self.until is None or now < self.until

    def __str__(self) -> str:
        return self.in_words()

    def in_words(self, flags: str = "") -> str:
        """`flags` are what `volward thaw` needs to reach this ledger, each after a space."""
        end = f"volward thaw{flags}" if self.until is None else moment(self.until)
        return f"frozen by {self.by} until {end}{self.reason and ': '}{self.reason}"
