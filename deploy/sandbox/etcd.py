"""Real etcd as a replicated job: three members on a set of volumes, and a client that writes."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import requests

from sandbox import binary, jobs
from sandbox.agent import free_ports
from sandbox.cluster import Cluster, eventually
from sandbox.writer import Commit, Writer

VERSION = "3.4.16"
MEMBERS = 3
ELECTION = 1.0  # etcd's default timeout, in seconds. An election begins after once to twice that
_SECOND = 10**9
_PATIENCE = 0.3  # of the client, before it turns to the next member

# All nodes are on loopback, so a member keeps its address wherever it runs.
_MEMBER = """
program=$0 cluster=$1
shift $((1 + 2 * NOMAD_ALLOC_INDEX))
exec "$program" --name "m$NOMAD_ALLOC_INDEX" --data-dir "$NOMAD_ALLOC_DIR/disk/etcd" \\
  --initial-cluster "$cluster" --listen-metrics-urls "http://$NOMAD_ADDR_health" \\
  --listen-client-urls "$1" --advertise-client-urls "$1" \\
  --listen-peer-urls "$2" --initial-advertise-peer-urls "$2"
"""


def fetch() -> Path:
    return binary.conda_prefix("etcd", VERSION, movable=True) / "bin" / "etcd"


class Etcd:
    """The job `etcd` on the `per_alloc` set `source`. `writer` commits within its own `with`."""

    def __init__(self, cluster: Cluster, source: str, kind: str, namespace: str) -> None:
        self._cluster, self._namespace = cluster, namespace
        self._program = cluster.root / "etcd"  # the cache may be in root's home
        self._volume = jobs.mount(source, kind, PerAlloc=True)
        self._urls = [f"http://127.0.0.1:{port}" for port in free_ports(2 * MEMBERS)]
        self._turns = cycle(self._urls[::2])
        self.writer = Writer(self._session, requests.RequestException, pause=0.02)

    def start(self) -> None:
        if not self._program.exists():
            binary.link_or_copy(str(fetch()), str(self._program))
        self._cluster.submit(self._job(), self._namespace)
        eventually(
            lambda: self._cluster.get("job/etcd", namespace=self._namespace)["Stable"],
            "etcd to be healthy",
        )

    def nodes(self) -> list[str]:
        """Return each member's node, by its index."""
        running = self._cluster.running("etcd", self._namespace)
        return [each["NodeName"] for each in sorted(running, key=lambda each: each["Name"])]

    def lost_commits(self) -> set[int]:
        """Return the acknowledged commits that any one of the members lacks."""
        acknowledged = set(self.writer.acknowledged)
        everything = {"key": _encoded(b"\0"), "range_end": _encoded(b"\0"), "keys_only": True}
        lost = set()
        for url in self._urls[::2]:
            with requests.Session() as http:
                stored = _call(http, url, "range", everything, timeout=30).get("kvs", ())
            lost |= acknowledged - {int(b64decode(each["key"])) for each in stored}
        return lost

    @contextmanager
    def _session(self) -> Iterator[Commit]:
        url = next(self._turns)
        with requests.Session() as http:
            yield lambda n: _call(http, url, "put", {"key": _encoded(b"%d" % n)}, _PATIENCE)

    def _job(self) -> jobs.Json:
        peers = ",".join(f"m{index}={url}" for index, url in enumerate(self._urls[1::2]))
        arguments = str(self._program), peers, *self._urls
        spec = jobs.on_volume("etcd", self._volume, _MEMBER, *arguments, count=MEMBERS)
        check = {"Type": "http", "Path": "/health", "Interval": _SECOND, "Timeout": _SECOND}
        spec["TaskGroups"][0] |= {
            "Networks": [{"DynamicPorts": [{"Label": "health"}]}],
            "Services": [
                {"Name": "etcd", "Provider": "nomad", "PortLabel": "health", "Checks": [check]}
            ],
            "Update": {"MaxParallel": 1, "MinHealthyTime": _SECOND, "AutoRevert": True},
        }
        spec["TaskGroups"][0]["Tasks"][1]["KillSignal"] = "SIGTERM"  # a leader then hands over
        return spec


def _call(http: requests.Session, url: str, verb: str, body: object, timeout: float) -> Any:
    http.trust_env = False
    reply = http.post(f"{url}/v3/kv/{verb}", json=body, timeout=timeout)
    reply.raise_for_status()
    return reply.json()


def _encoded(key: bytes) -> str:
    return b64encode(key).decode()


if __name__ == "__main__":
    fetch()
