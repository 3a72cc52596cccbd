"""What the `snapshot` commands print."""

from collections.abc import Sequence

from volward.model.decision import Decision
from volward.model.snapshot import Snapshot
from volward.model.units import moment
from volward.report import text
from volward.report.phrases import printable


def fields(snapshot: Snapshot) -> dict[str, object]:
    return {
        "name": snapshot.name,
        "namespace": snapshot.volume.namespace,
        "volume": snapshot.volume.id,
        "snapshot_id": snapshot.snapshot_id,
        "created": snapshot.time,
        "ready": snapshot.is_usable,
        "kind": snapshot.kind,
        "plugin_id": snapshot.plugin_id,
        "external_id": snapshot.disk,
        "error": snapshot.error,
    }


def table(snapshots: Sequence[Snapshot]) -> list[str]:
    rows = [(s.name, str(s.volume), moment(s.time), s.kind, state(s)) for s in snapshots]
    return text.table([("NAME", "VOLUME", "CREATED", "KIND", "STATE"), *rows]) if rows else []


def state(snapshot: Snapshot) -> str:
    if snapshot.is_usable:
        return f"ready; not deleted: {snapshot.error}" if snapshot.error else "ready"
    word = "not ready"
    if snapshot.deleting or (snapshot.spoiled and snapshot.snapshot_id):
        word = "being deleted"
    return f"{word}: {snapshot.error}" if snapshot.error else word


def deleted(snapshot: Snapshot) -> str:
    if snapshot.snapshot_id:
        return f"deleted snapshot {snapshot.name}"
    return f"forgot {snapshot.name}; if the plugin has a snapshot of that name, delete it by hand"


def left_at(snapshot: Snapshot, step: Decision) -> str:
    return printable(f"volward: snapshot {snapshot.name}: {step.reason}. {step.advice}".strip(". "))
