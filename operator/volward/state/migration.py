"""Reads what older releases stored. No other module knows an older format, and none writes one.

Each function maps decoded JSON of any older format to the JSON of the present one.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from volward.model.entry import (
    Entry,
)
from volward.model.restart import Restart
from volward.model.snapshot import Snapshot
from volward.model.volume import Key, staging_id

Json = dict[str, Any]
_IN_SERVICE_ONLY = "index", "window", "refusal", "placing"


def upgrade_entry(old: dict[str, Any]) -> dict[str, Any]:
    """Map an entry of ledger formats 1 to 4, or of an export of format 1."""
    state = _state(old)
    dropped = {"retires", "lost", *(_IN_SERVICE_ONLY if old.get("retirement") else ())}
    new = {name: value for name, value in old.items() if name not in dropped}
    if state == "replacing":
        new["intent"] = _upgrade_intent(Key(*old["key"]), old["intent"])
    return {"state": state} | new


def _state(old: Json) -> str:
    """Return an older entry's state, which it told by which of its fields were set."""
    if retirement := old.get("retirement"):
        return "abandoned" if retirement["cause"] == "attempt" else "retired"
    if old.get("intent"):
        return "replacing"
    if not old.get("disk"):
        return "creating"
    return "lost" if old.get("lost") else "managed"


def _upgrade_intent(key: Key, old: Json) -> Json:
    """Map an older intent, which told its source by flags and had no request once called off."""
    new = {name: value for name, value in old.items() if name != "restore_from"}
    new["source"] = _source(key, old)
    if build := old.get("build"):
        new["build"] = {name: value for name, value in build.items() if name != "by_job"}
        new["called_off"] = not old.get("request")
    elif key.type == "csi" and _makes_a_disk(old):
        # The first release made the disk last, unchecked and under the volume's own ID. The swap
        # is rolled back unless that disk has come, and a disk of its name is cleaned up.
        staging = staging_id(key, old["new"]["name"])
        new["build"] = {"staging_id": staging, "since": 0.0, "source_index": 0}
        new["called_off"] = True
    return new


def _makes_a_disk(intent: Json) -> bool:
    return intent["action"] in ("recreate", "create") and intent.get("mode", "create") == "create"


def _source(key: Key, intent: Json) -> Json:
    new, build = intent.get("new") or {}, intent.get("build") or {}
    if line := intent.get("restore_from"):
        return {"type": "FromSnapshot", "line": line}
    if build.get("by_job"):
        return {"type": "FilesOf"}
    if not new or (intent.get("discard") and (_makes_a_disk(intent) or intent.get("retired_id"))):
        return {"type": "Empty"}
    if not _makes_a_disk(intent):
        return {"type": "Existing"}
    if key.type == "host":
        return {"type": "InPlace"}
    return {"type": "SnapshotOf" if new.get("snapshot_id") else "CloneOf"}


# A record whose type is not listed has kept its fields.
_UPGRADES: dict[object, Callable[[Json], Json]] = {Entry: upgrade_entry}
_EXPORTED = {"entries": Entry, "snapshots": Snapshot, "restarts": Restart}


def upgrade_item(shape: object, text: str) -> str:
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


def _upgrade(shape: object, record: Any) -> Json:
    try:
        return _UPGRADES[shape](record)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise msgspec.DecodeError(f"no release wrote such a record: {error!r}") from None
