"""The steps that a plan is made of, and how one can go wrong."""

from typing import Literal

from msgspec import Struct

from volward.model.errors import Fault
from volward.model.ledger import Entry
from volward.model.volume import Key, Mode, Volume


class Record(Struct, frozen=True):
    """Writes a ledger entry, or with none drops it."""

    key: Key
    entry: Entry | None


class Create(Struct, frozen=True):
    volume: Volume
    nodes: tuple[str, ...] = ()  # for a host volume: tried in order until one fits


class Register(Struct, frozen=True):
    volume: Volume


class Update(Struct, frozen=True):
    """Replaces the whole record of a volume that must still be there."""

    volume: Volume
    route: Mode


class Deregister(Struct, frozen=True):
    volume: Volume
    # Nomad itself refuses only for the allocations that it lists.
    unless: Literal["claimed", "listed"] = "claimed"


class Delete(Struct, frozen=True):
    """Erases data. For CSI the ID is always a retired one, which no job names."""

    volume: Volume


class Evaluate(Struct, frozen=True):
    namespace: str
    job: str


VolumeOp = Create | Register | Update | Deregister | Delete
Op = Record | VolumeOp | Evaluate


class OpFailure(Struct, frozen=True):
    """An op that failed. The planner decides what follows from it."""

    op: Op | None  # None holds back every op, for steps that go round in a circle
    fault: Fault
    message: str
