"""Asks the nodes how full their volumes are, and remembers the last answers."""

import math
import time
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from volward.cluster import disk_stats
from volward.cluster.client import Nomad, in_parallel
from volward.cluster.errors import NomadError
from volward.model import fullness
from volward.model.fullness import Reading, gauge_key
from volward.model.units import Clock
from volward.model.volume import Key
from volward.plan import gauged
from volward.plan.inputs import PlanInputs

READ_EVERY = 60.0
CONFIRM_AFTER = 1.5  # by default a client collects its statistics once a second
_FRESH_FOR = 2.5 * READ_EVERY
_COMMAND_WAITS = 3.0  # for all nodes together
_LONGEST_COLLECTION = 65.0  # the longest `collection_interval` that a command waits out


class Gauges:
    """Each volume's latest reading. One thread measures, and any thread may read.

    That is safe because each result is replaced and never changed.
    """

    def __init__(self, nomad: Nomad, clock: Clock) -> None:
        self._nomad, self._clock = nomad, clock
        self._gauged = gauged.Gauged({}, {}, {}, {})
        self._asked_at: dict[str, float] = {}
        self._collected: dict[str, int] = {}
        self._to_confirm: set[str] = set()  # the nodes with a volume that has just filled or grown
        self._repeated: set[str] = set()  # the nodes that last answered with old statistics
        self._outgrown: set[Key] = set()  # the volumes whose reading is of an older disk or size
        self._measured: dict[Key, Reading] = {}
        self._full: dict[Key, Reading] = {}
        self.readings: Mapping[Key, Reading] = {}

    def full(self) -> dict[Key, Reading]:
        """Return the volumes above their `grow` threshold in two readings, the later one fresh."""
        oldest = self._clock() - _FRESH_FOR
        return {k: r for k, r in self._full.items() if r.time > oldest}  # guard: grow-needs-fresh

    def recall(self, earlier: Mapping[Key, Reading]) -> None:
        """Take over the readings that a leader has published."""
        self._measured = {k: r for k, r in earlier.items() if r.file_system_size} | self._measured

    def follow(self, inputs: PlanInputs) -> None:
        was, self._gauged = self._gauged, gauged.of(inputs)
        if self._gauged != was:
            self._combine()
        for node, volumes in self._gauged.by_node.items() if self._outgrown else ():
            if keys := self._outgrown.intersection(gauge_key(each.disk) for each in volumes):
                self._outgrown -= keys
                self._to_confirm.add(node)

    def read_due_nodes(self) -> None:
        now = time.monotonic()

        def is_due(node: str) -> bool:
            pause = CONFIRM_AFTER if node in self._to_confirm else READ_EVERY
            return now >= self._asked_at.get(node, -math.inf) + pause

        self._read(list(filter(is_due, self._gauged.by_node)), math.inf)

    def read_now(self, inputs: PlanInputs, keys: Collection[Key] | None = None) -> None:
        """Measure `keys` for a single command, or without `keys` the volumes that have `grow`."""
        self.follow(inputs)
        wanted = self._gauged.grows_above if keys is None else keys
        nodes = [
            node
            for node, volumes in self._gauged.by_node.items()
            if any(gauge_key(each.disk) in wanted for each in volumes)
        ]
        self._read(nodes, time.monotonic() + _COMMAND_WAITS)
        unsure = list(self._to_confirm) if keys is None else []
        give_up = time.monotonic() + _LONGEST_COLLECTION
        while unsure and time.monotonic() < give_up:
            time.sleep(CONFIRM_AFTER)
            self._read(unsure, time.monotonic() + _COMMAND_WAITS)
            unsure = [node for node in unsure if node in self._repeated]

    def _read(self, nodes: list[str], deadline: float) -> None:
        def ask(node: str) -> dict[Key, Reading]:
            self._asked_at[node] = time.monotonic()
            return self._ask(node) if time.monotonic() < deadline else {}

        if not nodes:
            return
        self._to_confirm.difference_update(nodes)
        self._repeated.difference_update(nodes)
        full, above = dict(self._full), self._gauged.grows_above
        for node, found in zip(nodes, in_parallel(ask, nodes), strict=True):
            for key, reading in found.items():
                if reading.fullest < above.get(key, math.inf):
                    full.pop(key, None)
                elif self._confirms_full(key, reading):  # guard: grow-needs-two-readings
                    full[key] = reading
                else:
                    self._to_confirm.add(node)
            self._measured |= found
        self._full = full
        self._combine()

    def _ask(self, node: str) -> dict[Key, Reading]:
        """Return a node's new readings. If it does not answer, its earlier readings grow old."""
        try:
            stats = disk_stats.read(self._nomad, node)
        except NomadError:
            return {}
        if stats.collected == self._collected.get(node):  # guard: repeated-stats-are-not-new
            self._repeated.add(node)
            return {}
        self._collected[node] = stats.collected
        return fullness.readings(self._gauged.by_node.get(node, ()), stats.mounts, self._clock())

    def _confirms_full(self, key: Key, later: Reading) -> bool:
        earlier = self._measured.get(key)
        if earlier is None or earlier.time < later.time - _FRESH_FOR:
            return False
        is_alike = (earlier.disk, earlier.file_system_size) == (later.disk, later.file_system_size)
        return is_alike and earlier.fullest >= self._gauged.grows_above[key]

    def _combine(self) -> None:
        """Drop the figures of replaced or grown disks, and fill the gaps with what jobs counted."""
        disks, counted = self._gauged.disks, self._gauged.counted
        known = {key: each for key, each in self._measured.items() if key in disks}
        self._measured = {key: each for key, each in known.items() if each.is_of(disks[key])}
        self._outgrown = {
            k for k in (*self._outgrown, *known) if k in disks
        } - self._measured.keys()
        self._full = {key: each for key, each in self._full.items() if key in self._measured}
        readings = dict(self._measured)
        for key, count in counted.items():
            measured = readings.get(key)
            if measured and measured.is_shared:
                readings[key] = replace(measured, used=count.used, counted_at=count.time)
            elif measured is None or measured.time < count.time - _FRESH_FOR:
                readings[key] = count
        if readings != self.readings:
            self.readings = readings
