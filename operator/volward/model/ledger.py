"""The ledger: what volward remembers because Nomad cannot tell it. `Pin` is a stored format."""

from collections.abc import Mapping

from msgspec import Struct

from volward.model.copy_job import JobKey
from volward.model.entry import Entry
from volward.model.freeze import Freeze
from volward.model.restart import Restart
from volward.model.spec import Origin
from volward.model.volume import Key


class Pin(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where the files came from when they were last applied."""

    origin: Origin
    commit: str
    namespace: str
    environment: str = ""  # a release without environments refuses this field, and writes nothing
    # While volumes are missing since a loss: the commit after which the ledger may lack what was
    # done to them. It is empty if the ledger knows nothing.
    gap_after: str | None = None
    # The volumes that the gap blocks, each with its commit, since a file may leave and return.
    unrecovered: tuple[tuple[Key, str], ...] = ()


class Ledger(Struct, frozen=True):
    entries: Mapping[Key, Entry] = {}
    pin: Pin | None = None
    restarts: Mapping[JobKey, Restart] = {}
    freeze: Freeze | None = None  # still set after it has expired
