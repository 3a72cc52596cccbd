"""What volward remembers because Nomad cannot tell it.

The field names here are the ledger's format. A new field needs a default.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from volward.model.secrets import Seal
from volward.model.spec import OnRemove, Origin
from volward.model.volume import Key, Mode, Volume

MAX_ENTRY_BYTES = 65_000
# In the middle of a recreate an entry holds a volume's definition four times.
MAX_VOLUME_BYTES = 12 * 1024


class Intent(Struct, frozen=True, omit_defaults=True):
    """A swap of disks that has begun. Which step is next is found by looking at the cluster."""

    action: Literal["recreate", "delete", "restore"]
    old: Volume
    new: Volume | None = None  # masked; a removal has none
    mode: Mode = "create"  # how the new one comes
    seal: Seal = Seal()
    retired_id: str = ""  # empty where the old disk is not set aside
    discard: bool = False  # whether the old disk may be deleted after its grace
    request: str = ""  # a digest of the file that asked for it
    failure: str = ""  # once set, the swap is being undone
    passing: bool = False  # the failure may end by itself, as a lack of space does


class Retirement(Struct, frozen=True, omit_defaults=True):
    former_id: str
    cause: Literal["recreate", "delete", "restore"]
    since: float
    expires: float | None = None  # None: only a person deletes it
    held_since: float | None = None  # the grace stands still from this moment
    doomed: bool = False  # its delete was sent, so its absence is no surprise


class Refusal(Struct, frozen=True):
    """A request that failed for good, kept so that it is not tried for ever."""

    request: str
    message: str
    seal: Seal = Seal()
    until: float | None = None  # from then on it is tried again


class Entry(Struct, frozen=True, omit_defaults=True):
    key: Key
    mode: Mode
    applied: Volume  # the last applied file, masked
    path: str = ""
    seal: Seal = Seal()
    on_remove: OnRemove = "retain"
    grace: float = 0.0
    disk: Volume | None = None  # as Nomad last had it; None until one is made
    index: int = 0  # Nomad's ModifyIndex of `disk`
    made_as: str = ""  # the plugin's name for a disk that was renamed since
    restores: int = 0  # of a retired disk, by hand; each spends all earlier tokens
    intent: Intent | None = None
    retirement: Retirement | None = None
    refusal: Refusal | None = None
    placing: str = ""  # the node that a host volume's create goes to first
    abandoned: tuple[str, ...] = ()  # IDs of stranded host volumes that were given up
    lost: str = ""  # the disk that is gone, until an empty one stands in
    note: str = ""


class Pin(Struct, frozen=True):
    """Where the files came from when they were last applied."""

    origin: Origin
    commit: str
    namespace: str


class Ledger(Struct, frozen=True):
    entries: Mapping[Key, Entry] = {}
    pin: Pin | None = None
