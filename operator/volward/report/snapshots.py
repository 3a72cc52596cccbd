"""What the `snapshot` commands print."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from volward.model.decision import Decision
from volward.model.point import Point
from volward.model.snapshot import Catalog, Snapshot, name_in
from volward.model.units import moment
from volward.model.usage import set_of
from volward.model.volume import Key
from volward.report import text
from volward.report.phrases import counted


def fields(catalog: Catalog, snapshot: Snapshot) -> dict[str, object]:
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
        "point": snapshot.point_name,
        "complete": catalog.is_in_complete_point(snapshot),
        "hooks": snapshot.hooks,
    }


def by_point(catalog: Catalog, snapshots: Sequence[Snapshot]) -> tuple[str, list[str]]:
    """A title, and a table with one row for each point that has any of these snapshots."""
    points = {each.point_name: catalog.point_of(each) for each in snapshots}.values()
    rows = [
        (
            p.name,
            volumes([s.volume for s in p.members]),
            moment(p.time),
            p.members[0].kind,
            p.hooks or "-",
            _state_of(p),
        )
        for p in points
    ]
    head = "NAME", "VOLUMES", "CREATED", "KIND", "HOOKS", "STATE"
    title = counted(len(rows), "point" if any(p.size > 1 for p in points) else "snapshot")
    return title, text.table([head, *rows]) if rows else []


def volumes(keys: Sequence[Key]) -> str:
    """Join the volumes' names in the order given, with a set's members as one name."""
    by_set = defaultdict(list)
    for volume in dict.fromkeys(keys):
        by_set[str(set_of(volume))].append(volume)
    return ",".join(f"{stem}[*]" if own[1:] else str(own[0]) for stem, own in by_set.items())


def _state_of(point: Point[Snapshot]) -> str:
    troubled = next((each for each in point.members if each.error), None)
    if point.size == 1 or point.is_complete:
        return state(max(point.usable or point.members, key=lambda each: bool(each.error)))
    ready = f"incomplete: {len(point.usable)} of {point.size} ready"
    return f"{ready}; {troubled.volume.id}: {troubled.error}" if troubled else ready


def table(snapshots: Sequence[Snapshot]) -> list[str]:
    """One volume's own snapshots."""
    rows = [(s.name, s.point or "-", moment(s.time), s.kind, state(s)) for s in snapshots]
    return text.table([("SNAPSHOT", "POINT", "CREATED", "KIND", "STATE"), *rows]) if rows else []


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


def troubles(catalog: Catalog, volume: Key) -> Iterator[str]:
    for take in catalog.takes_of(volume):
        began = f"the point that was begun at {moment(take.began)}"
        yield from [f"{began} failed: {take.error}"] if take.error else ()
        yield from [f"the job may be paused for {began}"] if take.owes_after else ()


def spent(line: str, again: str) -> str:
    return f"restore_from {name_in(line)} is spent; to restore it anew, write {json.dumps(again)}"


def left_at(name: str, step: Decision) -> str:
    return f"snapshot {name}: {step.reason}. {step.advice}".strip(". ")
