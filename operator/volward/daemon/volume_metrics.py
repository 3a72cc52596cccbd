"""The metrics of single volumes, which are most of a scrape and seldom change."""

import math
from collections.abc import Iterator, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from volward.daemon.standings import Standings
from volward.daemon.tracker import StatusTracker
from volward.model.status import Row


class VolumeMetrics(Collector):
    def __init__(self, tracker: StatusTracker) -> None:
        self._tracker = tracker
        self.with_size_and_state = True
        self._last: tuple[object, bytes] = None, b""

    def collect(self) -> Iterator[Metric]:
        tracker = self._tracker
        if tracker.leading:
            yield from _snapshots(tracker.standings)
            yield from _each_volume(tracker.status.volumes) if self.with_size_and_state else ()

    def text(self) -> bytes:
        """Made again only after a change."""
        tracker = self._tracker
        facts = tracker.leading, tracker.status.volumes, tracker.standings
        if facts != (last := self._last)[0]:
            last = self._last = facts, generate_latest(self)
        return last[1]


def _each_volume(rows: Sequence[Row]) -> Iterator[Metric]:
    labels = ["type", "namespace", "volume", "node"]
    name = "volward_volume_capacity_bytes"
    sizes = GaugeMetricFamily(name, "A volume's size", labels=[*labels, "plugin"])
    states = GaugeMetricFamily("volward_volume_state", "1 for its state", labels=[*labels, "state"])
    # Two host volumes of one name may both be waiting for a node.
    for own, row in {(r.type, r.namespace, r.id, r.node_name or r.node): r for r in rows}.items():
        sizes.add_metric([*own, row.plugin], row.size)
        states.add_metric([*own, row.lasting_state], 1)
    yield from (sizes, states)


def _snapshots(standings: Standings) -> Iterator[GaugeMetricFamily]:
    def gauge(name: str, meaning: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(
            f"volward_snapshot_{name}", meaning, labels=["namespace", "volume"]
        )

    newest = gauge("newest_timestamp_seconds", "When the newest ready snapshot was taken")
    due = gauge("due_timestamp_seconds", "When the next scheduled snapshot is or was due")
    failing = gauge("failing", "1 while a snapshot cannot be taken, or an old one not deleted")
    for key, standing in standings.items():
        labels = [key.namespace, key.id]
        if standing.newest is not None:
            newest.add_metric(labels, standing.newest)
        if standing.due is not None and math.isfinite(standing.due):
            due.add_metric(labels, standing.due)
        failing.add_metric(labels, int(bool(standing.error)))
    yield from (newest, due, failing)
