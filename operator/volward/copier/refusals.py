"""The failures that another run cannot mend. Each has its own exit code and last line."""

import os

from volward.model.errors import VolwardError
from volward.model.progress import CANNOT_CARRY, TOO_SMALL, Progress
from volward.model.units import size

_LONGEST_NAME = 90


class RefusalError(VolwardError):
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


def quoted(name: bytes) -> str:
    """A file's or an attribute's name as one short line. The empty name is the top folder's."""
    if not name:
        return "the top folder"
    text, half = repr(os.fsdecode(name)), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[-half:]}"
