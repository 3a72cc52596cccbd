"""Reading how full each file system is from a Nomad client's statistics."""

from typing import NamedTuple

from volward.cluster.client import Nomad
from volward.cluster.wire import Wire
from volward.model.fullness import FileSystem

_TIMEOUT = 2.0  # the answer comes from the node


class _Disk(Wire):
    device: str
    mountpoint: str
    size: int
    used: int
    available: int
    inodes_used_percent: float = 0.0


class _Stats(Wire):
    timestamp: int = 0
    disk_stats: list[_Disk] | None = None


class NodeStats(NamedTuple):
    collected: int  # by the node's clock. It stands still while a mount hangs the collector
    mounts: list[FileSystem]


def read(nomad: Nomad, node_id: str) -> NodeStats:
    """Read a node's disk statistics. There is no retry, since the next reading is soon due."""
    stats = nomad.send("get", "client/stats", timeout=_TIMEOUT, node_id=node_id).parse(_Stats)
    mounts = [
        FileSystem(d.device, d.mountpoint, d.size, d.used, d.available, d.inodes_used_percent)
        for d in stats.disk_stats or ()
    ]
    return NodeStats(stats.timestamp, mounts)
