"""What a copy job prints, a line of JSON at a time, and its exit codes.

The image may be of another release than the volward that reads this, so fields are only added.
"""

from datetime import timedelta
from typing import Literal

from msgspec import Struct

from volward.model.units import size

TOO_SMALL = 3  # the exit code where the data does not fit
CANNOT_CARRY = 4  # the exit code where the copy would lack something that the source has


class Progress(Struct, frozen=True, omit_defaults=True):
    phase: Literal[
        "measuring",
        "copying",
        "verifying",
        "ahead",
        "done",
        "tried",
        "too_small",
        "cannot_carry",
        "serving",
    ]
    done: int = 0  # bytes, in this phase
    total: int = 0  # the bytes that the data takes
    left: int | None = None  # seconds until this phase ends; once ahead, those of a last pass
    room: int = 0  # the bytes that the target can hold, where it is too small
    fingerprint: str = ""  # once done: it changes with any write to the source
    files: int | None = None  # once ahead or done: how many the source has, folders apart
    why: str = ""  # what cannot be carried, and what a person can do about it

    @property
    def text(self) -> str:
        """Empty in a phase that has no amount."""
        verb = {"copying": "copied", "verifying": "verified"}.get(self.phase)
        left = "" if self.left is None else f", about {timedelta(seconds=self.left)} left"
        return f"{verb} {size(self.done)} of {size(self.total)}{left}" if verb else ""
