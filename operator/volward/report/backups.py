"""What the `backup` commands print."""

from collections.abc import Sequence

from volward.model.backup import Backup
from volward.model.backup_run import Backups
from volward.model.decision import Reason
from volward.model.point import Point
from volward.model.units import moment, size
from volward.report import snapshots, text
from volward.report.phrases import counted


def fields(known: Backups, backup: Backup) -> dict[str, object]:
    point = known.point(backup.point_name)
    return {
        "name": backup.name,
        "namespace": backup.volume.namespace,
        "volume": backup.volume.id,
        "point": backup.point_name,
        "created": backup.time,
        "bytes": backup.size,
        "verified": backup.verified,
        "test_error": known.test_error(backup),
        "complete": point is not None and point.is_complete,
        "kind": backup.kind,
        "hooks": backup.hooks,
        "node": backup.volume.node,
        "repository": backup.repository.url,
        "snapshot_id": backup.snapshot_id,
    }


def by_point(known: Backups, backups: Sequence[Backup]) -> tuple[str, list[str]]:
    """A title, and a table with one row for each point that has any of these backups."""
    points = {b.point_name: known.point(b.point_name) or Point(b.name, [b]) for b in backups}
    rows = [_row(known, each) for each in points.values()]
    head = "NAME", "VOLUMES", "CREATED", "KIND", "SIZE", "HOOKS", "STATE"
    title = counted(len(rows), "point" if any(p.size > 1 for p in points.values()) else "backup")
    return title, text.table([head, *rows]) if rows else []


def _row(known: Backups, point: Point[Backup]) -> tuple[str, ...]:
    members = point.members
    volumes = snapshots.volumes([each.volume for each in members])
    total = size(sum(each.size for each in members))
    if point.is_complete:
        worst = min(members, key=lambda each: (not known.test_error(each), each.verified or 0))
        told = state(known, worst)
    else:
        told = f"incomplete: {len(members)} of {point.size}"
    return point.name, volumes, moment(point.time), members[0].kind, total, point.hooks or "-", told


def table(known: Backups, backups: Sequence[Backup]) -> list[str]:
    """One volume's own backups."""
    rows = [
        (b.name, b.point or "-", moment(b.time), size(b.size), state(known, b)) for b in backups
    ]
    return text.table([("BACKUP", "POINT", "CREATED", "SIZE", "STATE"), *rows]) if rows else []


def state(known: Backups, backup: Backup) -> str:
    if error := known.test_error(backup):
        return f"FAILED its test: {error}"
    return f"verified {moment(backup.verified)}" if backup.verified else "not verified"


def left_at(about: str, reason: Reason) -> str:
    return f"{about}: {reason.text}. {reason.advice}".strip(". ")
