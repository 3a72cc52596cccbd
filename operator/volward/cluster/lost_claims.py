"""Finding the allocations that run on a CSI volume although Nomad has dropped their claim."""

import time
from collections import defaultdict
from collections.abc import Container, Iterator

from volward.cluster import volumes
from volward.cluster.client import Nomad, route
from volward.cluster.usage import UsageReader
from volward.cluster.wire import Wire
from volward.model.live import ClusterState
from volward.model.usage import Claim
from volward.model.volume import Key, Volume

# An allocation claims just before it runs, and lets go just before it is known to have ended.
_SETTLES_WITHIN = 1.0
_STARTS_WITHIN = 30.0


class _Allocation(Wire):
    client_status: str
    desired_status: str


class LostClaimReader:
    def __init__(self, nomad: Nomad) -> None:
        self._nomad = nomad
        self._confirmed: set[tuple[Key, Claim]] = set()

    def read(self, cluster: ClusterState, declared: Container[Key]) -> dict[Key, tuple[Claim, ...]]:
        suspects = set(_without_a_claim(cluster, declared))
        if new := suspects - self._confirmed:
            time.sleep(_SETTLES_WITHIN)
            suspects -= {each for each in new if not self._still_runs_unclaimed(*each)}
        self._confirmed = suspects
        found: dict[Key, tuple[Claim, ...]] = defaultdict(tuple)
        for key, claim in sorted(suspects):
            found[key] += (claim,)
        return dict(found)

    def _still_runs_unclaimed(self, key: Key, claim: Claim) -> bool:
        live = volumes.read(self._nomad, "csi", key.namespace, key.id)
        if live is None or claim.id in live.allocations:
            return False
        found = self._nomad.read(route("allocation", claim.id), _Allocation)
        return found == _Allocation(client_status="running", desired_status="run")


def _without_a_claim(cluster: ClusterState, keys: Container[Key]) -> Iterator[tuple[Key, Claim]]:
    for namespace, usage in cluster.usage.items():
        running = (a for a in usage.allocations if not a.pending and a.version is not None)
        for allocation in running:
            for mount in (each for each in allocation.mounts if each.type == "csi"):
                key = Key("csi", namespace, mount.volume_for(allocation.index))
                live = cluster.one(key) if key in keys else None
                if live and allocation.id not in live.allocations:
                    yield key, Claim("allocation", allocation.job, allocation.id)


def await_starting(nomad: Nomad, usage: UsageReader, volume: Volume) -> None:
    """Wait until each allocation starting on the volume has a claim, or runs without one."""
    deadline = time.monotonic() + _STARTS_WITHIN
    while time.monotonic() < deadline:
        live = volumes.read(nomad, "csi", volume.namespace, volume.id)
        holders = usage.read(volume.namespace).holders(volume, live.allocations if live else ())
        if all(each.kind != "pending" for each in holders):
            return
        time.sleep(0.25)
