"""The outage of a change that stops a job, beside a script that makes the same calls."""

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
from support.two_volumes import TwoVolumes

RUNS = 5
SLACK = 2.0
RESTORE_TAKES = 1.0  # the plugin, for one disk
_KEPT = ("Name", "PluginID", "ExternalID", "Capacity", "RequestedCapabilities", "Parameters")


class Outages:
    """From the plugin's call that unmounts the old disk to the one that mounts the new."""

    def __init__(self, site, plugin="folders"):
        self._site, self._at = site, {}
        for method in ("NodeUnpublishVolume", "NodePublishVolume"):
            site.intercept(method, self._note, plugin)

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


def _by_script(site, number, sources):
    """It waits by a blocking query, and checks and records nothing.

    `sources` has the ID of each volume, with that of a snapshot or, for a clone, none.
    """

    def call(method, path, body=None, **params):
        return site.cluster.api(method, path, body, namespace=site.ns, **params)

    def register(volume_id, like):
        call("PUT", f"volume/csi/{volume_id}", {"Volumes": [like | {"ID": volume_id}]})

    version = site.get("job/app")["Version"]
    call("DELETE", "job/app")
    for volume_id, snapshot_id in sources.items():
        while (volume := site.volume(volume_id))["AccessMode"] or volume["WriteAllocs"]:
            call("GET", f"volume/csi/{volume_id}", index=volume["ModifyIndex"])
        old = {key: volume[key] for key in _KEPT}
        source = {"SnapshotID": snapshot_id} if snapshot_id else {"CloneID": old["ExternalID"]}
        name = site.name(f"{volume_id}-{number}")
        request = old | source | {"ID": "next", "Name": name, "ExternalID": ""}
        (new,) = call("PUT", "volume/csi/next/create", {"Volumes": [request]})["Volumes"]
        register(f"retired-{volume_id}-{number}", old)
        call("DELETE", f"volume/csi/{volume_id}")
        register(volume_id, {key: new[key] for key in _KEPT})
        call("DELETE", "volume/csi/next")
    call("PUT", "job/app/revert", {"JobID": "app", "JobVersion": version})


def rows(cluster, folder):
    yield _recreate(cluster, folder / "recreate")
    yield _restore_of_two(cluster, folder / "restore")


def _recreate(cluster, folder):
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
        bare = [outages.of(lambda: _by_script(site, next(numbers), {"db": ""})) for _ in own]
        _clear(site)
    return _row("A recreate that stops a job: off the old disk to on the new", own, bare)


def _restore_of_two(cluster, folder):
    def restore_slowly(call):
        time.sleep(RESTORE_TAKES)

    with closing(Site(cluster, folder)) as site:
        pair, numbers = TwoVolumes(site), count()
        site.mark()
        site.run("snapshot", "create", "db", site.folder).expect(0)
        wal, db = site.snapshots()[-2:]
        outages = Outages(site, pair.plugin_id)
        site.intercept("CreateVolume", restore_slowly, pair.plugin_id)
        pair.start()

        def by_volward():
            number = next(numbers)
            for stem, snapshot in (("db", db), ("wal", wal)):
                pair.declare(stem, restore_from=f"{snapshot.name}#{number}")
            site.apply().expect(0)

        own = [outages.of(by_volward) for _ in range(RUNS)]
        sources = {"db": db.id, "wal": wal.id}
        bare = [outages.of(lambda: _by_script(site, next(numbers), sources)) for _ in own]
        _clear(site)
    work = f"A restore of a job's two volumes, at {RESTORE_TAKES:g} s each: the same"
    return _row(work, own, bare)


def _clear(site):
    site.release()
    for volume_id in site.ids():  # which the next part would list
        site.deregister(volume_id)
    site.lose_ledger()


def _row(work, own, bare):
    took, floor = median(own), median(bare)
    return Row(
        work,
        seconds(took),
        f"{SLACK:g} s more",
        took <= floor + SLACK,
        floor=f"{seconds(floor)} (a script)",
    )
