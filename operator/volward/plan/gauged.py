"""Where each volume's usage can be measured, and how many bytes a job last counted on it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from volward.model.entry import InService
from volward.model.fullness import Mounted, Reading, gauge_key
from volward.model.volume import Key, Volume
from volward.plan.inputs import PlanInputs


class Gauged(NamedTuple):
    """The volumes to measure. All fields but `by_node` are keyed by `gauge_key`."""

    disks: dict[Key, Volume]
    by_node: dict[str, list[Mounted]]
    grows_above: dict[Key, float]
    counted: dict[Key, Reading]


def of(inputs: PlanInputs) -> Gauged:
    found, allocations = Gauged({}, defaultdict(list), {}, {}), dict(_allocations(inputs))
    for key, entry in inputs.ledger.entries.items():
        if not (isinstance(entry, InService) and entry.disk):
            continue
        disk, own = entry.disk, gauge_key(entry.disk)
        found.disks[own] = disk
        if key in allocations:
            node, allocation = allocations[key]
            found.by_node[node].append(Mounted(disk, allocation))
        elif key.type == "host" and inputs.is_up(disk.node_id):
            found.by_node[disk.node_id].append(Mounted(disk))
        if (spec := inputs.specs.get(key)) and spec.settings.grow:
            found.grows_above[own] = spec.settings.grow.above
        if counts := list(_counts(inputs, entry, disk)):
            time, size = max(counts)
            found.counted[own] = Reading(disk.disk_id, disk.capacity, time, size, counted_at=time)
    return found


def _allocations(inputs: PlanInputs) -> Iterator[tuple[Key, tuple[str, str]]]:
    """Yield each mounted CSI volume, with the node and ID of an allocation that mounts it."""
    for namespace, usage in inputs.cluster.usage.items():
        for each in usage.allocations:
            for mount in each.mounts:
                if mount.type == "csi" and not each.pending:
                    yield Key("csi", namespace, mount.volume_for(each.index)), (each.node, each.id)


def _counts(inputs: PlanInputs, entry: InService, disk: Volume) -> Iterator[tuple[float, int]]:
    """Yield the time and the bytes that the last copy and backup counted on this disk."""
    if entry.last_copy and entry.last_copy.time:
        yield entry.last_copy.time, entry.last_copy.size
    series = inputs.series(entry.key)
    if series and series.newest and series.disk == disk.storage:
        yield series.newest.time, series.newest.size
