"""The snapshots that the model's plugin has, and the habits with which it takes them."""

from dataclasses import dataclass
from itertools import count

from support.model.refusals import RefusedError
from volward.cluster.snapshots import Answer
from volward.model.errors import Fault

# Ways for a call to fail: the fault, and gRPC's code if it reached the plugin.
INTERNAL = Fault.PASSING, "Internal"
INVALID = Fault.REFUSED, "InvalidArgument"
PINNED = Fault.REFUSED, "FailedPrecondition"
DENIED = Fault.DENIED, ""
TICK = 0.001  # the time that a step takes whose result is named for the moment
HALF = "half of the data"


@dataclass
class Taken:
    id: str
    disk: str
    size: int
    data: object
    time: float
    asks: int = 0


@dataclass(frozen=True)
class Habits:
    asks_in_vain: int = 0  # so many creates say that it is not ready
    takes_again: bool = False  # on each repeat of the create, over the first
    take_fails: tuple = ()  # the plugin still answers for a name that it knows
    delete_fails: tuple = ()
    leaves_half: bool = False  # after an internal failure, and a repeat calls that ready
    pins: bool = False  # a snapshot cannot be deleted while a disk made from it lives


class Store:
    def __init__(self):
        self.habits = Habits()
        self.named = {}
        self._serial = count()

    def by_id(self, snapshot_id):
        return next((each for each in self.named.values() if each.id == snapshot_id), None)

    def data(self):
        return [each.data for each in self.named.values()]

    def take(self, name, disk_id, disk, now):
        habits, known = self.habits, self.named.get(name)
        new = Taken(f"snap{next(self._serial)}", disk_id, disk.size, disk.data, now)
        if habits.take_fails == DENIED or (habits.take_fails and not known):
            if habits.leaves_half and habits.take_fails == INTERNAL:
                self.named[name], new.data = new, HALF
            raise RefusedError(*habits.take_fails)
        taken = self.named.setdefault(name, new)
        assert taken.disk == disk_id, "one name was used for two disks"
        if habits.takes_again:
            taken.size, taken.data, taken.time = new.size, new.data, now
        taken.asks += 1
        return Answer(taken.id, int(taken.time), taken.asks > habits.asks_in_vain)

    def delete(self, name, disks):
        habits, taken = self.habits, self.named.get(name)
        if habits.delete_fails:
            raise RefusedError(*habits.delete_fails)
        if taken and habits.pins and any(disk.origin == taken.id for disk in disks):
            raise RefusedError(*PINNED)
        self.named.pop(name, None)
