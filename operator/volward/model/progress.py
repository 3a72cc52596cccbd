"""What a copy job prints, a line of JSON at a time, and its exit codes.

The image may be of another release than the volward that reads this, so fields are only added.
"""

from datetime import timedelta
from typing import Literal

from msgspec import Struct

from volward.model.backup import Backup
from volward.model.units import size

TOO_SMALL = 3  # the exit code where the data does not fit
CANNOT_CARRY = 4  # the exit code where the copy would lack something that the source has
REFUSED = 5  # the exit code where restic has failed, and a retry would fail too
_VERBS = {
    "copying": "copied",
    "verifying": "verified",
    "backing_up": "read",
    "restoring": "restored",
}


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
        "backing_up",
        "restoring",
        "held",  # a backup's last pass is made
        "locked",  # another process has the repository to itself
        "refused",
    ]
    done: int = 0  # bytes, in this phase
    total: int = 0  # the bytes that the data takes
    left: int | None = None  # seconds until this phase ends; once ahead, those of a last pass
    room: int = 0  # the bytes that the target can hold, where it is too small
    fingerprint: str = ""  # once done: a digest that changes with any write to the source
    files: int | None = None  # once ahead or done: how many the source has, folders apart
    why: str = ""  # what cannot be carried or done, and what a person can do about it
    backups: tuple[Backup, ...] = ()  # once done: the backup that was made, or the backups found

    @property
    def text(self) -> str:
        """The progress as people read it. It is empty in a phase that has no amount."""
        if self.phase == "locked":
            return "it waits for a lock on the repository"
        verb = _VERBS.get(self.phase)
        left = "" if self.left is None else f", about {timedelta(seconds=self.left)} left"
        return f"{verb} {size(self.done)} of {size(self.total)}{left}" if verb else ""
