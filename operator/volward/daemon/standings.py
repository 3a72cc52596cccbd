"""How well snapshots and backups cover each volume, as time passes between two plans."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from volward.model.snapshot import Standing
from volward.model.status import BackupTrouble, SnapshotTrouble
from volward.model.volume import Key

OVERDUE_AFTER = 3600.0  # a plugin takes one snapshot at a time. Also in deploy/alerts.yml
BACKUP_OVERDUE_AFTER = 6 * 3600.0  # a few backups run at a time, and each may take hours

Standings = Mapping[Key, Standing]


def keep_due_times(before: Standings, planned: Standings, now: float) -> Standings:
    """Return the planned standings, keeping the earlier due time of a snapshot that is still due.

    Each plan makes a first snapshot due at the plan's own time, so it would never become overdue.
    """

    def carry_on(old: Standing | None, new: Standing) -> Standing:
        if old is None or old.due is None or new.due is None or old.newest != new.newest:
            return new
        return replace(new, due=old.due) if old.due < new.due <= now else new

    return {key: carry_on(before.get(key), each) for key, each in planned.items()}


def trouble(standing: Standing, now: float) -> SnapshotTrouble:
    if standing.error:
        return "failing"
    return "overdue" if _overdue_at(standing) <= now else ""


def backup_trouble(standing: Standing, now: float) -> BackupTrouble:
    if standing.backups and standing.backups.verify_error:
        return "not_restoring"
    if standing.backups and standing.backups.error:
        return "failing"
    return "overdue" if _backup_overdue_at(standing) <= now else ""


def next_overdue(standings: Standings, now: float) -> float:
    """Return the next time at which a volume's snapshot or backup becomes overdue."""
    times = (
        when(each) for each in standings.values() for when in (_overdue_at, _backup_overdue_at)
    )
    return min((at for at in times if at > now), default=math.inf)


def _overdue_at(standing: Standing) -> float:
    return math.inf if standing.due is None else standing.due + OVERDUE_AFTER


def _backup_overdue_at(standing: Standing) -> float:
    due = standing.backups.due if standing.backups else None
    return math.inf if due is None else due + BACKUP_OVERDUE_AFTER
