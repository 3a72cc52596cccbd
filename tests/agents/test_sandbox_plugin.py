"""The sandbox's plugins, as Nomad and a test's site see them."""

import pytest
import requests

from sandbox import jobs
from sandbox.cluster import eventually
from sandbox.habits import (
    PRESETS,
)
from support.snapshots import Database


def test_a_site_sees_and_fails_the_snapshots_of_its_own_disks(site, new_site, driver):
    plugin = driver("zfs")

    def ask(method, asker, body=None, **more):
        where = {"namespace": asker.ns, "plugin_id": plugin}
        return site.cluster.api(method, "volumes/snapshot", body, **where, **more)

    ask("GET", site)
    other = new_site(site.cluster)
    for each in (site, other):
        each.csi(plugin_id=plugin)
        each.apply()
        for name in (f"z-{each.ns}", f"a-{each.ns}"):
            ask("PUT", each, {"Snapshots": [{"SourceVolumeID": "db", "Name": name}]})
    assert [each.name for each in site.snapshots()] == [f"z-{site.ns}", f"a-{site.ns}"]
    assert [len(each.calls("ListSnapshots")) for each in (site, other)] == [1, 0]
    site.fail("DeleteSnapshot", "INTERNAL", plugin=plugin, disk="db")
    site.fail("ListSnapshots", "INTERNAL", plugin=plugin)
    ask("DELETE", other, snapshot_id=other.snapshots()[0].id)
    for method in ("DELETE", "GET"):
        with pytest.raises(requests.HTTPError, match="as asked"):
            ask(method, site, snapshot_id=site.snapshots()[0].id)
    assert [len(each.snapshots()) for each in (site, other)] == [2, 1]
    calls = site.calls("CreateSnapshot", "DeleteSnapshot")
    assert [call.disk for call in calls] == [site.name("db")] * 3


def test_a_secret_for_the_list_holds_for_no_other_test(site, driver):
    guarded = driver("zfs", snapshot_secret="key")
    with pytest.raises(requests.HTTPError, match="the secret key is not given"):
        site.get("volumes/snapshot", plugin_id=guarded)
    assert "Snapshots" in site.get("volumes/snapshot", plugin_id=driver("zfs"))


def test_nomad_sees_a_preset_under_the_name_of_the_real_driver(site, driver):
    site.csi(plugin_id=driver("linode"), name=site.name("x" * 40))
    site.apply()
    assert site.volume()["Provider"] == PRESETS["linode"].provider
    assert len(site.disk().name) == 32
    site.claim()
    assert site.disk().mounts


# While `go` exists, adds one byte to each of 100 files in turn.
APPEND_IN_TURN = """
cd "$0"
until [ -e go ]; do sleep 0.1; done
while [ -e go ]; do for file in $(seq 100 199); do echo >> $file; done; done
"""


def test_a_snapshot_shows_one_instant_of_a_disk_that_a_task_and_a_container_write_to(site):
    Database(site).start()
    folders = [site.disk().folder / each for each in ("task", "container")]
    for folder in folders:
        folder.mkdir()
        folder.chmod(0o777)
    command = ["sh", "-c", APPEND_IN_TURN, "/volward/db/container"]
    job = jobs.container("app", command, {"db": jobs.mount("db")})
    (task,) = jobs.user("app", {})["TaskGroups"][0]["Tasks"]
    task["Config"]["args"] = ["-c", APPEND_IN_TURN, str(folders[0])]
    job["TaskGroups"][0]["Tasks"].append(task)
    site.cluster.submit(job, site.ns)
    site.running()

    def sizes(folder):
        return [each.stat().st_size for each in sorted(folder.glob("1*"))]

    def await_a_round():
        goals = {folder: max(sizes(folder), default=0) + 2 for folder in folders}
        for folder, goal in goals.items():
            eventually(lambda f=folder, goal=goal: max(sizes(f), default=0) >= goal, "a round")

    for folder in folders:
        (folder / "go").touch()
    await_a_round()
    for number in range(3):
        wanted = {"Snapshots": [{"SourceVolumeID": "db", "Name": site.name(number)}]}
        site.cluster.api("PUT", "volumes/snapshot", wanted, namespace=site.ns)
    await_a_round()
    for folder in folders:
        (folder / "go").unlink()

    copied = [sizes(each.folder / folder.name) for each in site.snapshots() for folder in folders]
    assert [len(each) for each in copied] == [100] * 6
    for each in copied:
        assert (each, each[0] - each[-1] <= 1) == (sorted(each, reverse=True), True)
