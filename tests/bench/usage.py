"""An idle loop that measures 10,000 volumes on 500 nodes, which a proxy stands in for."""

import json
import random
import re
import time
import uuid
from collections import Counter
from contextlib import closing

import psutil

from bench import latency, size
from bench.measure import Row, volward
from sandbox.cluster import Cluster, eventually
from support import node_stats
from support.files import GIB
from support.proxy import Proxy
from support.repository import Repository
from support.site import Site

NODES, EACH, MINUTES, MOST_CPU = 500, 20, 2, 3


class Nodes:
    """Each node has one allocation, which mounts twenty volumes that slowly fill."""

    def __init__(self):
        self.of_allocation = {str(uuid.uuid4()): n for n in range(NODES)}
        self._allocations = list(self.of_allocation)
        self.asked, self.are_mounted = Counter(), False

    def answer(self, request):
        if request.path == "client/stats":
            node = int(re.search(r"node_id=node(\d+)", request.target)[1])
            self.asked[node] += 1
            paths = (node_stats.csi_path(self._allocations[node], v) for v in _volumes(node))
            return node_stats.reply(
                *(node_stats.mount(p, GIB, random.uniform(10, 80), p) for p in paths)
            )
        if request.path == "allocations" and "filter" in request.target and self.are_mounted:
            return 200, json.dumps(list(map(self._stub, self._allocations))).encode()
        if (allocation := request.path.removeprefix("allocation/")) in self.of_allocation:
            blocks = {
                v: {"Type": "csi", "Source": v} for v in _volumes(self.of_allocation[allocation])
            }
            job = {"CreateIndex": 1, "TaskGroups": [{"Name": "g", "Count": 1, "Volumes": blocks}]}
            return 200, json.dumps(self._stub(allocation) | {"Job": job}).encode()
        return None

    def _stub(self, allocation):
        names = {"ID": allocation, "JobID": "app", "Name": "app.g[0]", "TaskGroup": "g"}
        state = {"ClientStatus": "running", "DesiredStatus": "run", "CreateIndex": 1}
        return names | state | {"NodeID": f"node{self.of_allocation[allocation]}"}


def _volumes(node):
    return [f"v{number}" for number in range(node * EACH, (node + 1) * EACH)]


def _idle_share(site, repo, nodes):
    """Return the loop's percentage of a core, once it has settled."""
    loop = latency.operator(site, repo, "30s")
    process = psutil.Process(loop.process.pid)

    def measured():
        return sum(bool(each["measured_at"]) for each in loop.status["volumes"])

    eventually(lambda: measured() == NODES * EACH * nodes.are_mounted, "the readings", pause=3)
    eventually(lambda: process.cpu_percent(2) < 10, "the loop to rest")
    nodes.asked.clear()
    began = sum(process.cpu_times()[:4])
    time.sleep(60 * MINUTES)
    share = 100 * (sum(process.cpu_times()[:4]) - began) / (60 * MINUTES)
    loop.stop()
    return share


def rows(_, folder):
    with Cluster(clients=1) as cluster, closing(Site(cluster, folder)) as site:
        repo, nodes = Repository(site), Nodes()
        size.seed(site, range(NODES * EACH))
        repo.push()
        volward("apply", site.folder, env=site.env)
        with Proxy(cluster.address) as proxy:
            proxy.before, site.env["NOMAD_ADDR"] = nodes.answer, proxy.address
            floor, nodes.are_mounted = _idle_share(site, repo, nodes), True
            share = _idle_share(site, repo, nodes)
    work = f"An idle loop that measures {NODES * EACH:,} volumes on {NODES} nodes"
    baseline = f"{floor:.1f}% (none mounted)"
    yield Row(work, f"{share:.1f}% of a core", f"{MOST_CPU}%", share < MOST_CPU, floor=baseline)
    most = max(nodes.asked.values()) / MINUTES
    yield Row("Its requests for statistics", f"{most:g} for each node and minute", "1", most <= 1)
