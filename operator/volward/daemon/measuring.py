"""The leader's readings of disk usage, in a thread of their own so that no node delays a pass."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from volward.cluster.variables import Variables
from volward.model.errors import VolwardError
from volward.model.fullness import Reading
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs
from volward.reconcile.gauges import READ_EVERY, Gauges
from volward.state import status as status_store

_TICK = 0.5
_FOLLOW_COST = 0.005  # the largest share of time spent following a cluster that keeps changing
_REFRESH_EVERY = 600.0  # how old a published figure gets while it stays the same


class Measuring:
    def __init__(
        self, gauges: Gauges, variables: Variables, may_publish: Callable[[], bool]
    ) -> None:
        self._gauges, self._variables, self._may_publish = gauges, variables, may_publish
        self._published: Mapping[Key, Reading] = {}
        self._compared: Mapping[Key, Reading] = {}
        self._published_at = -math.inf

    def run(
        self,
        latest: Callable[[], PlanInputs | None],
        on_full: Callable[[], None],
        over: threading.Event,
    ) -> None:
        gauges, followed, follow_at = self._gauges, None, 0.0
        with suppress(VolwardError):
            gauges.recall(status_store.readings(self._variables))
        while not over.wait(_TICK):
            if (inputs := latest()) and inputs is not followed and time.monotonic() > follow_at:
                began = time.thread_time()
                gauges.follow(followed := inputs)
                follow_at = time.monotonic() + (time.thread_time() - began) / _FOLLOW_COST
            was_full = gauges.full()
            gauges.read_due_nodes()
            if gauges.full() != was_full:
                on_full()
            with suppress(VolwardError):  # the next readings are published in their place
                self._publish(gauges.readings)

    def _publish(self, readings: Mapping[Key, Reading]) -> None:
        """Publish readings. Each write goes through Raft, so unchanged figures can wait."""
        waited = time.monotonic() - self._published_at
        is_first = len(readings) > 2 * len(self._published)
        if readings is self._compared or not (is_first or waited > READ_EVERY / 2):
            return
        self._compared = readings
        has_news = waited > _REFRESH_EVERY or _roughly(readings) != _roughly(self._published)
        if has_news and (readings or self._published) and self._may_publish():
            status_store.publish_readings(self._variables, readings)
            self._published, self._published_at = readings, time.monotonic()


def _roughly(readings: Mapping[Key, Reading]) -> object:
    return {key: (r.capacity, int(r.fullest), r.counted_at) for key, r in readings.items()}
