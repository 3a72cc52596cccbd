"""Failures that a user should read as one line, and what can be done about each kind."""

import traceback
from enum import Enum, auto


class VolwardError(Exception):
    """The whole command cannot go on. The message is complete and holds no secret."""


class Fault(Enum):
    """Why a call to Nomad did not succeed."""

    PASSING = auto()  # likely to work if repeated
    UNCLEAR = auto()  # no answer came, so a write may or may not have happened
    STALE = auto()  # the cluster changed since it was read
    WAITING = auto()  # a plugin or node is not there yet
    IN_USE = auto()  # an allocation must let go first
    NO_ROOM = auto()  # the storage is out of space or quota
    UNFIT = auto()  # the node does not meet the volume's constraints
    GONE = auto()  # the storage behind the volume no longer exists
    DENIED = auto()  # the token lacks a capability
    REFUSED = auto()  # the same request will get the same answer


def describe(error: BaseException) -> str:
    """One line. A fault of volward's own gives its place and no values, which could be secret."""
    if isinstance(error, VolwardError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "volward" in frame.filename] or frames
    places = (f"{frame.filename.rpartition('volward/')[2]}:{frame.lineno}" for frame in own[-3:])
    return f"internal error: {type(error).__name__} at {' > '.join(places)}; please report it"
