"""Prometheus metrics. Labels are few and fixed, but for plugins, namespaces and volumes.

Anybody can read them, so no label holds a parameter, a reason or a person's name.
"""

import math
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Iterator, Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from volward.daemon.poller import SourcePoller
from volward.daemon.tracker import StatusTracker
from volward.daemon.volume_metrics import VolumeMetrics
from volward.model.decision import TROUBLE_FIRST, Exit
from volward.model.freeze import Freeze
from volward.model.status import RetiredDisk, Row
from volward.notify.outbox import RESULTS, Outbox

_PLACE = ["namespace", "plugin"]


class Metrics(Collector):
    def __init__(
        self, tracker: StatusTracker, poller: SourcePoller, outboxes: Sequence[Outbox] = ()
    ) -> None:
        self._tracker, self._poller, self._outboxes = tracker, poller, outboxes
        self.volumes = VolumeMetrics(tracker)
        self._overall = registry = CollectorRegistry()
        self.passes = Counter("volward_passes", "Passes, by result", ["result"], registry=registry)
        self.duration = Histogram(
            "volward_pass_duration_seconds",
            "How long a pass took",
            buckets=(0.01, 0.05, 0.1, 0.5, 1, 5, 15, 60, 300),
            registry=registry,
        )
        self.lost = Counter(
            "volward_disks_lost", "Disks found gone, and replaced by empty ones", registry=registry
        )
        self.webhooks = Counter(
            "volward_webhooks", "Webhooks, by HTTP status", ["status"], registry=registry
        )
        for result in Exit:
            self.passes.labels(result.name.lower())
        ProcessCollector(registry=registry)
        registry.register(self)

    def text(self) -> bytes:
        """Return all metrics, in the text format that a scrape gets."""
        return generate_latest(self._overall) + self.volumes.text()

    def collect(self) -> Iterator[Metric]:
        tracker, gauge = self._tracker, GaugeMetricFamily
        yield gauge("volward_leader", "1 on the copy that leads", int(tracker.leading))
        yield from _deliveries(self._outboxes)
        if not tracker.leading:
            return
        plan = tracker.plan
        errors = sum(problem.severity == "error" for problem in plan.problems)
        yield gauge("volward_file_errors", "Errors in the volume files", errors)
        yield gauge("volward_oldest_wait_seconds", "Age of the longest wait", tracker.oldest_wait)
        yield gauge(
            "volward_last_fetch_timestamp_seconds",
            "When the source was last read",
            self._poller.last_good,
        )
        backup = tracker.status.backup
        failing = int(bool(backup and backup.error))
        yield gauge("volward_backup_failing", "1 while the state branch is behind", failing)
        volumes = gauge("volward_volumes", "Volumes, by state", labels=["state"])
        states = Tally(row.lasting_state for row in tracker.status.volumes)
        for state in TROUBLE_FIRST:
            if state != "done":
                volumes.add_metric([state], states[state])
        yield volumes
        plugins = gauge(
            "volward_plugin_healthy",
            "0 for a plugin in use that is down or gone",
            labels=["plugin"],
        )
        for name, healthy in plan.plugins.items():
            plugins.add_metric([name], int(healthy))
        yield plugins
        yield from _freeze(plan.freeze)
        stopped = sum(each.cause in ("restarting", "job_failed") for each in plan.job_steps)
        yield gauge("volward_jobs_restarting", "Jobs that volward stopped, and are not up", stopped)
        yield from _capacity(tracker.status.volumes)
        yield from _retired(tracker.status.retired, tracker.clock())


def _deliveries(outboxes: Sequence[Outbox]) -> Iterator[Metric]:
    meaning = "Attempts to send a message or a commit status, by result"
    results = CounterMetricFamily("volward_deliveries", meaning, labels=["receiver", "result"])
    waiting = GaugeMetricFamily("volward_deliveries_waiting", "Not yet sent", labels=["receiver"])
    for outbox in outboxes:
        waiting.add_metric([outbox.receiver], len(outbox))
        for result in RESULTS:
            results.add_metric([outbox.receiver, result], outbox.results[result])
    yield from (results, waiting)


def _capacity(rows: Sequence[Row]) -> Iterator[Metric]:
    sums: Tally[tuple[str, str]] = Tally()
    for row in rows:
        sums[row.namespace, row.plugin] += row.size
    total = GaugeMetricFamily("volward_capacity_bytes", "Of all volumes", labels=_PLACE)
    for place, size in sums.items():
        total.add_metric(place, size)
    yield total


def _retired(disks: Sequence[RetiredDisk], now: float) -> Iterator[Metric]:
    def gauge(name: str, meaning: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"volward_retired_{name}", meaning, labels=_PLACE)

    by_place = defaultdict(list)
    for each in disks:
        if each.cause != "lost":  # a lost disk takes up no space
            by_place[each.namespace, each.plugin].append(each)
    count, size = gauge("disks", "Disks that were set aside"), gauge("bytes", "Their size")
    oldest = gauge("oldest_seconds", "For how long the oldest has been retired")
    for place, same in by_place.items():
        count.add_metric(place, len(same))
        size.add_metric(place, sum(each.size for each in same))
        oldest.add_metric(place, now - min(each.since for each in same))
    yield from (count, size, oldest)


def _freeze(freeze: Freeze | None) -> Iterator[GaugeMetricFamily]:
    yield GaugeMetricFamily("volward_frozen", "1 during a freeze", int(freeze is not None))
    if freeze:
        name, meaning = "volward_freeze_until_timestamp_seconds", "When it ends; +Inf: on a thaw"
        yield GaugeMetricFamily(name, meaning, freeze.until or math.inf)
