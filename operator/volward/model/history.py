"""What was done to volumes. The field names are the history's format, and only grow."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from volward.model.decision import Action, Change, Data, State
from volward.model.entry import Contents
from volward.model.sources import Means
from volward.model.usage import Member, split_index
from volward.model.volume import Key


class Commit(NamedTuple):
    id: str
    author: str = ""
    subject: str = ""


class JobStop(Struct, frozen=True):
    job: str
    since: float
    seconds: float = 0.0  # until the job ran again, or until the event if it has not
    member: Member | None = None  # where the job's other members ran on


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    serial: str  # stable, so an event that a killed process has written is not added twice
    volume: Key
    action: Action
    state: State = "done"
    cause: str = ""
    reason: str = ""
    changes: tuple[Change, ...] = ()
    data: Data = "kept"
    means: Means = ""
    began: float = 0.0
    time: float = 0.0
    revision: str = ""  # the commit that edited the file, or for a repair the one in force
    author: str = ""  # of that edit
    subject: str = ""
    by: str = ""  # the process that began the event
    disk: str = ""
    old_disk: str = ""
    retired_as: str = ""  # the ID that the old disk has had since
    purged: str = ""  # the ID of the retired disk that this deleted, in place of the volume
    stops: tuple[JobStop, ...] = ()
    copied: Contents | None = None  # what a copy job copied

    @property
    def former_id(self) -> str:
        renames = (each.old for each in self.changes if each.field == "id")
        return str(next(renames, "")) if self.action == "rename" else ""


class Begun(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An event that is recorded before its first step, so that a crash cannot lose it."""

    key: Key  # the decision's key, which for a purge is the retired disk's
    event: Event
    asked: str  # a digest of the file
    before: str  # a digest of the volume as it was
    path: str = ""  # of the file, if an edit of that is the cause
    swap: str = ""  # the serial by which a change of several volumes names this volume's swap
    has_failed: bool = False  # the history has the failure already
    job_has_failed: bool = False  # the history has the failure of the restarted job already


def is_named(key: Key, name: str) -> bool:
    """Whether `name` is the ID of this volume or of its set, with or without the namespace."""
    ids = key.id, split_index(key.id)[0]
    return name in (*ids, *(f"{key.namespace}/{each}" for each in ids))


def about(events: Iterable[Event], name: str) -> list[Event]:
    """Return the events of one volume, set or retired disk, also those from before a rename."""
    found: list[Event] = []
    former_keys: set[Key] = set()
    for event in reversed(list(events)):
        other_ids = filter(None, (event.former_id, event.retired_as, event.purged))
        if not (is_named(event.volume, name) or event.volume in former_keys):
            found += [event] * any(
                is_named(event.volume._replace(id=each), name) for each in other_ids
            )
        else:
            found.append(event)
            former_keys |= {event.volume._replace(id=event.former_id)} if event.former_id else set()
    return found[::-1]
