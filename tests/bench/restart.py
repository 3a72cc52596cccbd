"""The outage of a recreate that stops a job, beside a script that makes the same calls."""

import time
from contextlib import closing
from itertools import count
from statistics import median

from bench.latency import SECRET, operator
from bench.measure import Row, seconds
from sandbox.cluster import eventually
from support.repository import Repository
from support.service import RESTARTS
from support.site import Site

RUNS = 5
SLACK = 2.0
_KEPT = ("Name", "PluginID", "ExternalID", "Capacity", "RequestedCapabilities", "Parameters")


class Outages:
    """From the plugin's call that unmounts the old disk to the one that mounts the new."""

    def __init__(self, site):
        self._site, self._at = site, {}
        for method in ("NodeUnpublishVolume", "NodePublishVolume"):
            site.intercept(method, self._note)

    def _note(self, call):
        self._at.setdefault(call.method, time.perf_counter())

    def of(self, change):
        old = self._site.disk()
        self._at.clear()
        change()
        eventually(lambda: len(self._at) == 2, "the job's return")
        self._site.running()
        assert (self._site.disk() is not old, self._site.has_data()) == (True, True)
        return self._at["NodePublishVolume"] - self._at["NodeUnpublishVolume"]


def _by_script(site, number):
    """It waits by a blocking query, and checks and records nothing."""

    def call(method, path, body=None, **params):
        return site.cluster.api(method, path, body, namespace=site.ns, **params)

    def register(volume_id, like):
        call("PUT", f"volume/csi/{volume_id}", {"Volumes": [like | {"ID": volume_id}]})

    version = site.get("job/app")["Version"]
    call("DELETE", "job/app")
    while (volume := site.volume())["AccessMode"] or volume["WriteAllocs"]:
        call("GET", "volume/csi/db", index=volume["ModifyIndex"])
    old = {key: volume[key] for key in _KEPT}
    clone = old | {"ID": "next", "Name": site.name(f"db-{number}"), "CloneID": old["ExternalID"]}
    (new,) = call("PUT", "volume/csi/next/create", {"Volumes": [clone | {"ExternalID": ""}]})[
        "Volumes"
    ]
    register(f"retired-{number}", old)
    call("DELETE", "volume/csi/db")
    register("db", {key: new[key] for key in _KEPT})
    call("DELETE", "volume/csi/next")
    call("PUT", "job/app/revert", {"JobID": "app", "JobVersion": version})


def rows(cluster, folder):
    with closing(Site(cluster, folder)) as site:
        repo, numbers, outages = Repository(site), count(), Outages(site)

        def push():
            site.csi(parameters={"round": str(next(numbers))}, volward=RESTARTS)
            repo.push()

        def by_volward():
            push()
            assert loop.post(X_Gitlab_Token=SECRET) == 202

        push()
        loop = operator(site, repo, "1h")
        loop.until("db", "in_sync")
        site.mark()
        site.claim()
        own = []
        for _ in range(RUNS):
            own.append(outages.of(by_volward))
            loop.until("db", "in_sync")
        loop.stop()
        bare = [outages.of(lambda: _by_script(site, next(numbers))) for _ in range(RUNS)]
        site.release()
        for volume_id in site.ids():  # which the next part would list
            site.deregister(volume_id)
        site.lose_ledger()
    took, floor = median(own), median(bare)
    work = "A recreate that stops a job: off the old disk to on the new"
    yield Row(
        work,
        seconds(took),
        f"{SLACK:g} s more",
        took <= floor + SLACK,
        floor=f"{seconds(floor)} (a script)",
    )
