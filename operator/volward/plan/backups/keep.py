"""Which backups a `keep` rule no longer wants."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, tzinfo

from volward.model.backup import Backup, Keep, SetName
from volward.model.point import Point
from volward.model.spec import Spec
from volward.model.units import CLOCK_SLACK
from volward.model.volume import Key
from volward.plan import gate
from volward.plan.inputs import PlanInputs

_PERIODS = {
    "hourly": "%Y%m%d%H",
    "daily": "%Y%m%d",
    "weekly": "%G%V",
    "monthly": "%Y%m",
    "yearly": "%Y",
}


def kept(rule: Keep, times: Sequence[float], zone: tzinfo) -> set[float]:
    """Return the times to keep, as restic would: the newest in each recent period with a backup."""
    newest_first = sorted(set(times), reverse=True)
    found = set(newest_first[: max(1, rule.last)])  # guard: newest-backup-is-kept
    for name, pattern in _PERIODS.items():
        periods: dict[str, float] = {}
        for time in newest_first if getattr(rule, name) else ():
            periods.setdefault(datetime.fromtimestamp(time, zone).strftime(pattern), time)
        found.update(list(periods.values())[: getattr(rule, name)])
    return found


def is_applied(inputs: PlanInputs, spec: Spec) -> bool:
    """Whether a file's `keep` rule may have a backup to delete, and is safe to follow."""
    series = inputs.series(spec.key)
    is_due = series is not None and series.awaits_keep(spec.settings.backup)
    return is_due and not why_not(inputs, spec)


def why_not(inputs: PlanInputs, spec: Spec) -> str:
    """Return why `keep` is not followed now. While a disk is missing, any backup may be needed."""
    entry, found = inputs.entry(spec.key), inputs.cluster.observed(spec.key)
    lives = found if isinstance(found, tuple) else ()
    own = next((each.volume for each in lives if entry and entry.holds(each.volume)), None)
    if spec.settings.paused:
        return "it is paused"
    if own is None or (own.node_id and not inputs.is_up(own.node_id)):
        return "its disk is missing"  # guard: lost-volume-keeps-its-backups
    return inputs.distrust(spec)  # guard: distrusted-deletes-no-backup


class Pruning:
    """One plan's backup deletes. A complete point goes only once all its volumes agree."""

    def __init__(self, inputs: PlanInputs) -> None:
        self._inputs = inputs
        self._released: dict[Key, set[str]] = {}

    def is_read(self, spec: Spec) -> bool:
        return SetName.of(spec.key) in self._inputs.backups.lists

    def expired(self, spec: Spec) -> list[Sequence[Backup]]:
        """Return the backups to delete, oldest first, each with the rest of its point."""
        backups, found = self._inputs.backups, []
        for backup in self._inputs.backups_of(spec.key):
            point = backups.point_of(backup)
            going = point.members if point.is_complete else [backup]
            if all(map(self._agrees, (backup, *going))):  # guard: backups-go-by-points
                found.append(going)
        return found

    def _agrees(self, backup: Backup) -> bool:
        if backup.volume not in self._released:
            spec = self._inputs.declaring(backup.volume)
            self._released[backup.volume] = self._by_own_rule(spec) if spec else set()
        return backup.name in self._released[backup.volume]

    def _by_own_rule(self, spec: Spec) -> set[str]:
        inputs, rule, series = self._inputs, spec.settings.backup, self._inputs.series(spec.key)
        if not (rule and rule.keep and series) or why_not(inputs, spec):
            return set()
        listed = inputs.backups_of(spec.key)
        in_series = [b for b in listed if b.series == series.id]  # guard: keep-only-its-own-series
        own = [
            each
            for each in in_series
            if each.kind == "scheduled" and each.repository.url == rule.url
            if each.time <= inputs.now + CLOCK_SLACK
        ]
        points = {each.name: inputs.backups.point_of(each) for each in own}
        zone = rule.schedule.zone if rule.schedule else UTC

        def wanted(counts: Callable[[Point[Backup]], bool]) -> set[float]:
            assert rule.keep
            return kept(rule.keep, [p.time for p in points.values() if counts(p)], zone)

        # A point that lacks a volume pushes out no complete one.
        times = wanted(lambda _: True) | wanted(lambda point: point.is_complete)
        expired = (each for each in own if points[each.name].time not in times)
        proven = {series.verified_name}  # guard: verified-backup-is-kept
        return {b.name for b in expired if not gate.backup_is_needed(inputs, b)} - proven
