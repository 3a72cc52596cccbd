"""The ways in which a copy fails."""

import errno
import os

from volward.model.errors import VolwardError
from volward.model.progress import CANNOT_CARRY, REFUSED, TOO_SMALL, Progress
from volward.model.units import size

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_LONGEST_NAME, _LONGEST_CAUSE = 90, 800


class PassFailedError(VolwardError):
    """A pass failed. If a write to the source was the cause, the next pass may succeed."""


class NoRoomError(VolwardError):
    """The target filled up during a pass."""


class RefusalError(VolwardError):
    """A failure that a retry cannot fix. Each subclass has its own exit code and last line."""

    code: int
    progress: Progress


class TooSmallError(RefusalError):
    code = TOO_SMALL

    def __init__(self, total: int, room: int, words: str = "") -> None:
        sizes = f"the data takes {size(total)}, and the target holds {size(room)}"
        super().__init__(f"{sizes}: {words}" if words else sizes)
        self.progress = Progress("too_small", total=total, room=room)


class CannotCarryError(RefusalError):
    code = CANNOT_CARRY

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.progress = Progress("cannot_carry", why=why)


class ResticError(RefusalError):
    """restic failed. It has its own retries, so running the job again would fail too."""

    code = REFUSED

    def __init__(self, why: str, restic_code: int = 0) -> None:
        super().__init__(why)
        self.restic_code = restic_code
        self.progress = Progress("refused", why=why[:_LONGEST_CAUSE])


def quoted(name: bytes) -> str:
    """Return a file's or an attribute's name as one short line. An empty name is the top folder."""
    if not name:
        return "the top folder"
    text, half = repr(os.fsdecode(name)), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[-half:]}"
