"""The metrics of single volumes, which are most of a scrape and seldom change."""

import math
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from volward.daemon.standings import Standings
from volward.daemon.tracker import StatusTracker
from volward.model.backup import BackupStanding
from volward.model.status import Row

_USAGE: dict[str, tuple[str, Callable[[Row], float | None]]] = {
    "used_bytes": ("What its files take", lambda row: row.used_bytes),
    "available_bytes": ("What its file system has free", lambda row: row.available_bytes),
    "used_percent": ("How full its file system is", lambda row: row.used_percent),
    "inodes_used_percent": ("The same for inodes", lambda row: row.inodes_used_percent),
    "measured_timestamp_seconds": ("When it was measured", lambda row: row.measured_at),
}


class VolumeMetrics(Collector):
    def __init__(self, tracker: StatusTracker) -> None:
        self._tracker = tracker
        self.with_size_and_state = True
        self._last: tuple[object, bytes] = None, b""

    def collect(self) -> Iterator[Metric]:
        tracker = self._tracker
        if tracker.leading:
            yield from _snapshots(tracker.standings)
            yield from _backups(tracker.standings)
            yield from _each_volume(tracker.measured.volumes) if self.with_size_and_state else ()

    def text(self) -> bytes:
        """Made again only after a change."""
        tracker = self._tracker
        facts = tracker.leading, tracker.measured.volumes, tracker.standings
        if facts != (last := self._last)[0]:
            last = self._last = facts, generate_latest(self)
        return last[1]


def _each_volume(rows: Sequence[Row]) -> Iterator[Metric]:
    labels = ["type", "namespace", "volume", "node"]
    name = "volward_volume_capacity_bytes"
    sizes = GaugeMetricFamily(name, "A volume's size", labels=[*labels, "plugin"])
    states = GaugeMetricFamily("volward_volume_state", "1 for its state", labels=[*labels, "state"])
    # Two host volumes of one name may both be waiting for a node.
    labelled = {(r.type, r.namespace, r.id, r.node_name or r.node): r for r in rows}
    for own, row in labelled.items():
        sizes.add_metric([*own, row.plugin], row.size)
        states.add_metric([*own, row.lasting_state], 1)
    yield from (sizes, states)
    for name, (meaning, figure) in _USAGE.items():
        family = GaugeMetricFamily(f"volward_volume_{name}", meaning, labels=labels)
        for own, row in labelled.items():
            if row.measured_at and (value := figure(row)) is not None:
                family.add_metric(own, value)
        yield family


def _snapshots(standings: Standings) -> Iterator[GaugeMetricFamily]:
    def gauge(name: str, meaning: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(
            f"volward_snapshot_{name}", meaning, labels=["namespace", "volume"]
        )

    newest = gauge("newest_timestamp_seconds", "When the newest ready snapshot was taken")
    due = gauge("due_timestamp_seconds", "When the next scheduled snapshot is or was due")
    failing = gauge("failing", "1 while a snapshot cannot be taken, or an old one not deleted")
    for key, standing in standings.items():
        if not standing.tells_of_snapshots:
            continue
        labels = [key.namespace, key.id]
        if standing.newest is not None:
            newest.add_metric(labels, standing.newest)
        if standing.due is not None and math.isfinite(standing.due):
            due.add_metric(labels, standing.due)
        failing.add_metric(labels, int(bool(standing.error)))
    yield from (newest, due, failing)


def _backups(standings: Standings) -> Iterator[GaugeMetricFamily]:
    """`volward_backup_failing` is about the ledger's own backup, so these have another stem."""
    figures: dict[str, tuple[str, Callable[[BackupStanding], float | None]]] = {
        "newest_timestamp_seconds": ("When the newest backup was made", lambda b: b.newest),
        "due_timestamp_seconds": ("When the next scheduled backup is or was due", lambda b: b.due),
        "verified_timestamp_seconds": (
            "When a backup was last restored and checked",
            lambda b: b.verified,
        ),
        "verify_due_timestamp_seconds": (
            "When the next test is or was due",
            lambda b: b.verify_due,
        ),
        "failing": (
            "1 while a backup cannot be made, or an old one not deleted",
            lambda b: bool(b.error),
        ),
        "verify_failing": (
            "1 while the last test of a backup has failed",
            lambda b: bool(b.verify_error),
        ),
    }
    for name, (meaning, figure) in figures.items():
        labels = ["type", "namespace", "volume", "node"]
        family = GaugeMetricFamily(f"volward_volume_backup_{name}", meaning, labels=labels)
        for key, standing in standings.items():
            if standing.backups and (value := figure(standing.backups)) is not None:
                family.add_metric(key, value)
        yield family
