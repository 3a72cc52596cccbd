"""Reads what older releases stored. No other module knows an older format, and none writes one.

Each function maps decoded JSON of any older format to the JSON of the present one.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from volward.model.ledger import Entry
from volward.model.restart import Restart
from volward.model.snapshot import Snapshot

Json = dict[str, Any]


def upgrade_entry(old: dict[str, Any]) -> dict[str, Any]:
    """Map an entry of ledger formats 1 to 4, or of an export of format 1."""
    return {name: value for name, value in old.items() if name != "retires"}


# A record whose type is not listed has kept its fields.
_UPGRADES: dict[type, Callable[[Json], Json]] = {Entry: upgrade_entry}
_EXPORTED = {"entries": Entry, "snapshots": Snapshot, "restarts": Restart}


def upgrade_item(shape: type, text: str) -> str:
    """Map one item of a Variable of an older format. Raises a DecodeError if it is damaged."""
    if shape not in _UPGRADES:
        return text
    return msgspec.json.encode(_upgrade(shape, msgspec.json.decode(text))).decode()


def upgrade_export(old: Json) -> Json:
    """Map the records in an export of format 1. Raises a DecodeError if one is damaged."""
    return old | {
        name: [_upgrade(shape, record) for record in old[name]]
        for name, shape in _EXPORTED.items()
        if shape in _UPGRADES and isinstance(old.get(name), list)
    }


def _upgrade(shape: type, record: Any) -> Json:
    try:
        return _UPGRADES[shape](record)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise msgspec.DecodeError(f"no release wrote such a record: {error!r}") from None
