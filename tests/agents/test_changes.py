"""The volumes of a job change together or not at all, and the plan tells all: on real agents."""

import os
import re
from pathlib import Path

import pytest

from sandbox import jobs
from sandbox.cluster import eventually
from sandbox.plugin import RefusedError
from support.command import finish, git
from support.files import MIB
from support.repository import Repository
from support.service import RESTARTS, is_stopped, stops
from support.two_volumes import STEMS, TwoVolumes

TOGETHER = "waiting", "together"
HOUR = 3600

pytestmark = pytest.mark.usefixtures("files_at_rest")


@pytest.fixture(autouse=True)
def _needs_tags(cluster):
    if cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")


def told(result, volume_id):
    return result[volume_id]["state"], result[volume_id]["cause"]


def freeze(site):
    """In a process of its own, since `apply` is at work in this one."""
    finish(site.spawn("freeze", "--reason", "firmware")).expect(0)


# No job runs on a mix


def test_a_mistyped_snapshot_holds_both_restores_and_stops_no_job(site):
    pair = TwoVolumes(site).start()
    pair.go_back("db")
    pair.declare("wal", restore_from=pair.monday["wal"][0][:-1])

    held = site.apply().expect(3)

    pair.expect_running_on("friday")
    assert (told(held, "db"), told(held, "wal")) == (TOGETHER, ("blocked", "no_source"))
    assert pair.stops == 0

    pair.go_back("wal")
    plan = site.diff().expect(1)
    for each in STEMS:
        assert (plan[each]["data"], plan[each]["stops"]) == ("retired", ["app"])
    site.apply("--plan-id", plan.json["plan_id"]).expect(0)
    pair.expect_running_on("monday")
    assert pair.stops == 1


def test_a_pool_that_fills_for_one_member_restores_none_until_there_is_room(site):
    pair = TwoVolumes(site, members=2).start()
    pair.go_back()
    site.fail("CreateVolume", "RESOURCE_EXHAUSTED", plugin=pair.plugin_id, disk="wal-1")

    site.apply().expect(3)

    pair.expect_running_on("friday")
    assert pair.stops == 0

    site.heal()
    site.skip(HOUR + 1)
    site.apply().expect(0)
    pair.expect_running_on("monday")
    assert (pair.stops, len(site.disks())) == (1, 8)


def test_a_freeze_before_the_second_disk_is_ready_leaves_both_volumes_as_they_were(site):
    pair, frozen = TwoVolumes(site).start(), []

    def is_slow_to_restore(call):
        if call.disk.startswith(site.name("wal")):
            eventually(lambda: len(site.disks()) > 2, "the new disk of db")
            frozen.append(frozen or freeze(site))
            raise RefusedError("ABORTED", "still restoring")

    site.intercept("CreateVolume", is_slow_to_restore, pair.plugin_id)
    pair.go_back()

    site.apply("--copy-wait=2s").expect(1)

    assert frozen
    pair.expect_running_on("friday")
    site.heal()
    site.run("thaw").expect(0)
    site.apply().expect(0)
    pair.expect_running_on("monday")


def test_a_freeze_between_two_swaps_lets_the_change_end(site, proxy):
    pair, frozen = TwoVolumes(site, members=2).start(), []
    site.release()

    def after_a_new_disk_has_its_id(request):
        if request.method == "PUT" and re.fullmatch(r"volume/csi/(db|wal)\[\d\]", request.path):
            frozen.append(frozen or freeze(site))

    proxy.after = after_a_new_disk_has_its_id
    pair.go_back()

    site.apply()

    assert frozen
    pair.start().expect_running_on("monday")


def test_retired_restore_takes_both_disks_back_as_one_change(site):
    pair = TwoVolumes(site)
    pair.go_back()
    site.apply().expect(0)

    site.run("retired", "restore", *STEMS, site.folder, "--dry-run")
    assert pair.days == {"monday"}
    assert site.run("retired", "restore", "db", "wall", site.folder).code == 2
    assert pair.days == {"monday"}

    site.run("retired", "restore", *STEMS, site.folder).expect(0)
    pair.start().expect_running_on("friday")


# Two host volumes are of use only on one node


def on(site, node, *stems, **settings):
    for stem in stems:
        node_id = site.cluster.node_id(node)
        site.host(stem, plugin_id="mkdir", node_id=node_id, volward=settings or None)


def with_rows(site, *stems, **settings):
    on(site, "n1", *stems, **settings)
    site.apply().expect(0)
    for stem in stems:
        (site.host_folder(stem) / "rows").write_text(stem)
    return [site.host_folder(stem) for stem in stems]


@pytest.mark.long
def test_the_host_volumes_of_a_job_move_to_another_node_together(site, copies):
    old = with_rows(site, *STEMS, **RESTARTS)
    mounts = {stem: jobs.mount(site.name(stem), "host") for stem in STEMS}
    site.cluster.submit(jobs.user("app", mounts), site.ns)
    site.running()

    def expect_both_on(node):
        node_id = site.cluster.node_id(node)
        assert [each["NodeID"] for stem in STEMS for each in site.hosts(stem)] == [node_id] * 2
        assert tuple((site.host_folder(stem) / "rows").read_text() for stem in STEMS) == STEMS
        assert site.running()[0]["NodeName"] == node

    on(site, "n2", "db", **RESTARTS)
    assert site.apply()[site.name("db")]["state"] in ("blocked", "waiting")
    assert (stops(site), copies.pulls) == (0, [])

    (old[1] / "segments").write_bytes(os.urandom(3 * MIB))
    too_small = {"plugin_id": "sized", "size": "2MiB", "volward": RESTARTS | {"copy": "job"}}
    site.host("wal", node_id=site.cluster.node_id("n2"), **too_small)
    refused = site.apply("--job-timeout=60s")
    expect_both_on("n1")
    assert refused[site.name("wal")]["state"] == "blocked"
    assert [site.host_folder(stem) for stem in STEMS] == old

    on(site, "n2", "wal", **RESTARTS)
    site.apply().expect(0)
    expect_both_on("n2")
    assert (len(site.hosts()), copies.left()) == (4, [])


# Only the ledger's own files, at their newest commit


def test_an_old_checkout_stops_no_job(site):
    repository = Repository(site)
    site.csi(mount_options={"mount_flags": ["noatime"]})
    repository.push()
    site.apply().expect(0)
    site.claim()
    for settings in (RESTARTS, None):
        site.csi(mount_options={"mount_flags": ["nodiratime"]}, volward=settings)
        repository.push()
    site.apply().expect(1)
    git(site.folder, "checkout", "-q", "HEAD~")

    result = site.apply()

    assert stops(site) == 0
    assert result["db"]["state"] in ("blocked", "waiting")


def test_an_apply_of_another_file_leaves_the_loops_copy_alone(site, copies):
    other = site.csi("other")
    site.csi(volward=RESTARTS, parameters={"v": "1"})
    site.apply().expect(0)
    site.mark()
    site.claim()
    site.csi(volward=RESTARTS | {"copy": "job"}, parameters={"v": "2"})
    copies.hold_at = "before"
    loop = site.loop()
    copy = copies.held()

    site.run("apply", other)

    assert (copy.running, is_stopped(site)) == (True, True)
    copies.let_go()
    loop.until("db", "in_sync", "done")
    assert (site.disk().parameters, site.has_data(), stops(site)) == ({"v": "2"}, True, 1)


@pytest.mark.long
def test_excluding_a_file_leaves_its_running_copy_alone(site, copies):
    site.csi("other")
    with_rows(site, "db")
    site.host("db", plugin_id="sized", node_id=site.cluster.node_id("n1"))
    copies.hold_at = "before"
    eventually(lambda: site.apply("--copy-wait=1s") and copies.pulls, "a copy job")
    copy, volumes = copies.held(), {each["ID"] for each in site.hosts()}

    exclusion = site.write("volward.hcl", 'volward { exclude = ["db.hcl"] }')
    site.apply("--copy-wait=1s")

    assert (copy.running, {each["ID"] for each in site.hosts()}) == (True, volumes)
    exclusion.unlink()
    copies.let_go()
    site.apply().expect(0)
    assert {each["ID"] for each in site.hosts()} == volumes
    assert site.hosts("db")[0]["PluginID"] == "sized"
    assert (site.host_folder("db") / "rows").read_text() == "db"


# The plan tells the whole truth


@pytest.mark.long
@pytest.mark.parametrize(("recreate", "data"), [("discard", "retired"), ("safe", "copied")])
def test_the_plan_names_the_move_of_a_volume_that_is_declared_again(site, copies, recreate, data):
    site.csi("other")
    (old,) = with_rows(site, "db", on_remove="delete")
    site.remove("db")
    site.apply("--prune").expect(0)
    on(site, "n2", "db", on_remove="delete", recreate=recreate)

    plan = site.diff().expect(1)
    site.apply("--plan-id", plan.json["plan_id"]).expect(0)

    (new,) = site.hosts("db")
    assert new["NodeID"] == site.cluster.node_id("n2")
    assert Path(new["HostPath"], "rows").exists() == (data == "copied")
    assert (old / "rows").exists()
    assert plan[site.name("db")]["data"] == data
