"""What a recreate costs its own volume, the others, and a loop that has nothing to do."""

import json
import time
from contextlib import closing
from itertools import count
from statistics import median

from bench.latency import SECRET, next_growth, operator
from bench.measure import Row, bare, delay, seconds, typical
from sandbox import jobs
from sandbox.cluster import eventually
from support import drivers
from support.proxy import Proxy
from support.repository import Repository
from support.site import Site

CLONE_TAKES = 30
CLONES = GROWTHS = 3
WAITING = 100
PASSES = 5
SLACK = 0.25  # seconds by which two timings of one growth may differ


class Gaps:
    """Times the ID `db`, from the request that deregisters it to the reply that registers it."""

    def __init__(self, proxy):
        self.seconds, self._since = [], None
        proxy.before, proxy.after = self._before, self._after

    def _before(self, request):
        if (request.method, request.path) == ("DELETE", "volume/csi/db"):
            self._since = time.perf_counter()

    def _after(self, request):
        if (request.method, request.path) == ("PUT", "volume/csi/db") and self._since:
            self.seconds.append(time.perf_counter() - self._since)
            self._since = None


def _bare_gap(site):
    kept = ("ID", "Name", "PluginID", "ExternalID", "Capacity", "RequestedCapabilities")
    body = json.dumps({"Volumes": [{key: site.volume()[key] for key in kept}]})
    path = f"volume/csi/db?namespace={site.ns}"
    return sum(bare(site.cluster, [each]) for each in [("DELETE", path), ("PUT", path, body)])


def _loop_behind(proxy, site, repo, interval):
    site.env["NOMAD_ADDR"] = proxy.address
    return operator(site, repo, interval)


def _slow_clones(site):
    drivers.plugin_for(site, copy_seconds=CLONE_TAKES)
    repo, sizes = Repository(site), count(2)
    site.csi(parameters={"round": "first"})
    site.csi("other", capacity_min="1GiB")
    repo.push()
    with Proxy(site.cluster.address) as proxy:
        gaps, loop = Gaps(proxy), _loop_behind(proxy, site, repo, "1h")
        loop.until("other", "in_sync")
        expanded = next_growth(site)

        def send(commit):
            repo.send(commit)
            assert loop.post(X_Gitlab_Token=SECRET) == 202

        def growth():
            site.csi("other", capacity_min=f"{next(sizes)}GiB")
            commit = repo.commit()
            return delay(loop, lambda _: send(commit), expanded, runs=1)

        def is_copying():
            return any(map(site.cluster.plugins["folders"].is_copying, site.disks()))

        alone, beside = [], []
        for number in range(CLONES):
            alone += [growth() for _ in range(GROWTHS)]
            site.csi(parameters={"round": str(number)})
            send(repo.commit())
            eventually(is_copying, "the clone to begin")
            beside += [growth() for _ in range(GROWTHS)]
            assert is_copying(), "the clone ended before the last growth"
            eventually(lambda number=number: len(gaps.seconds) > number, "the swap")
        loop.stop()
    gap, floor = median(gaps.seconds), f"{seconds(typical(lambda: _bare_gap(site)))} (the calls)"
    work = f"A recreate with a {CLONE_TAKES} s clone: the ID is missing"
    yield Row(work, seconds(gap), "1 s", gap < 1, floor=floor)
    took, usual = median(beside), median(alone)
    work, floor = "Push to ExpandVolume during that clone", f"{seconds(usual)} (no clone)"
    yield Row(work, seconds(took), f"{SLACK} s more", took < usual + SLACK, floor=floor)


def _idle_passes(proxy, loop):
    """The median time of a pass, and the writes of them all."""

    def totals():
        return [loop.metric(f"volward_pass_duration_seconds_{part}") for part in ("count", "sum")]

    def one():
        passes, total = totals()
        eventually(lambda: totals()[0] > passes, "a pass", pause=0.2)
        after = totals()
        return (after[1] - total) / (after[0] - passes)

    one()  # which may still publish the status
    proxy.requests.clear()
    took = median(one() for _ in range(PASSES))
    return took, sum(each.lock != "renew" for each in proxy.writes)


def _waiting(site):
    """One job names all of the volumes, which holds each recreate."""
    repo, ids = Repository(site), [f"v{number}" for number in range(WAITING)]

    def push(tier):
        for each in ids:
            site.csi(each, parameters={"tier": tier})
        repo.push()

    def all_are(state):
        return [row["state"] for row in loop.status["volumes"]] == [state] * WAITING

    site.env["VOLWARD_MAX_DESTROY"] = str(WAITING)
    push("1")
    site.apply().expect(0)
    mounts = {each: jobs.mount(each) for each in ids}
    site.cluster.submit(jobs.user("app", mounts, node="none"), site.ns)
    with Proxy(site.cluster.address) as proxy:
        loop = _loop_behind(proxy, site, repo, "1s")
        eventually(lambda: all_are("in_sync"), "the first pass")
        usual, usual_writes = _idle_passes(proxy, loop)
        push("2")
        eventually(lambda: all_are("waiting"), "the recreates to wait")
        took, writes = _idle_passes(proxy, loop)
        loop.stop()
    own, floor = f"{seconds(took)}, {writes} writes", f"{seconds(usual)}, {usual_writes} writes"
    work = f"Idle pass, {WAITING} recreates waiting"
    yield Row(work, own, "no writes", not writes, floor=f"{floor} (in sync)")


def rows(cluster, folder):
    for part in (_slow_clones, _waiting):
        with closing(Site(cluster, folder / part.__name__)) as site:
            yield from part(site)
            for volume_id in site.ids():  # which the next part would list
                site.deregister(volume_id)
            site.lose_ledger()
