"""Prometheus metrics. Labels are few and fixed, but for plugins, volumes and a freeze."""

import math
import time
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from volward.daemon.poller import SourcePoller
from volward.daemon.standings import Standings
from volward.daemon.tracker import StatusTracker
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
        self.for_each_volume = True
        self.registry = registry = CollectorRegistry()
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
        states = Tally("in_sync" if each.state == "done" else each.state for each in plan.decisions)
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
        yield from _snapshots(tracker.standings)
        yield from _freeze(plan.freeze)
        stopped = sum(each.cause in ("restarting", "job_failed") for each in plan.job_steps)
        yield gauge("volward_jobs_restarting", "Jobs that volward stopped, and are not up", stopped)
        yield from _capacity(tracker.status.volumes)
        yield from _retired(tracker.status.retired)
        yield from _each_volume(tracker.status.volumes) if self.for_each_volume else ()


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


def _retired(disks: Sequence[RetiredDisk]) -> Iterator[Metric]:
    def gauge(name: str, meaning: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"volward_retired_{name}", meaning, labels=_PLACE)

    by_place = defaultdict(list)
    for each in disks:
        if each.cause != "lost":  # which costs nothing
            by_place[each.namespace, each.plugin].append(each)
    count, size = gauge("disks", "Disks that were set aside"), gauge("bytes", "Their size")
    oldest = gauge("oldest_seconds", "For how long the oldest has been retired")
    for place, same in by_place.items():
        count.add_metric(place, len(same))
        size.add_metric(place, sum(each.size for each in same))
        oldest.add_metric(place, time.time() - min(each.since for each in same))
    yield from (count, size, oldest)


def _each_volume(rows: Sequence[Row]) -> Iterator[Metric]:
    labels = ["type", "namespace", "volume", "node"]
    name = "volward_volume_capacity_bytes"
    sizes = GaugeMetricFamily(name, "A volume's size", labels=[*labels, "plugin"])
    states = GaugeMetricFamily("volward_volume_state", "1 for its state", labels=[*labels, "state"])
    # Two host volumes of one name may both be waiting for a node.
    for own, row in {(r.type, r.namespace, r.id, r.node_name or r.node): r for r in rows}.items():
        sizes.add_metric([*own, row.plugin], row.size)
        states.add_metric([*own, "in_sync" if row.state == "done" else row.state], 1)
    yield from (sizes, states)


def _freeze(freeze: Freeze | None) -> Iterator[GaugeMetricFamily]:
    yield GaugeMetricFamily("volward_frozen", "1 during a freeze", int(freeze is not None))
    if freeze:
        name, meaning = "volward_freeze_until_timestamp_seconds", "When it ends; +Inf: on a thaw"
        until = GaugeMetricFamily(name, meaning, labels=["by", "reason"])
        until.add_metric([freeze.by, freeze.reason], freeze.until or math.inf)
        yield until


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
