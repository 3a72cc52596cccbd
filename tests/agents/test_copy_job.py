"""Moving a CSI volume's files with a job that real Nomad schedules, judged by the disks."""

import dataclasses
import json
import os
import signal

import pytest

from sandbox import jobs, plugin
from sandbox.cluster import eventually
from sandbox.habits import HABITS
from support import trees
from support.command import finish, on_terminal
from support.copies import Copies, far_plugin
from support.files import GIB, HOUR, MIB
from support.site import POLICIES
from support.snapshots import Database

AT_ONCE = "--copy-wait=0s"


def start(site, **fields):
    site.csi(**({"capacity_min": "1GiB"} | fields))
    site.apply().expect(0)
    return site.mark()


def move(site, **fields):
    site.csi(**({"capacity_min": "1GiB", "plugin_id": "offline"} | fields))


def until_held(site, copies, when):
    """Leaves a copy job running, with no volward to watch it."""
    copies.hold_at = when
    eventually(lambda: site.apply(AT_ONCE).expect(1) and copies.pulls, "the job", pause=0.3)
    return copies.held()


def test_a_volume_moves_to_another_plugin_with_every_file_and_back_by_retired_restore(site, copies):
    old = start(site)
    trees.awkward(old.folder)
    before = trees.listing(old.folder)
    move(site)
    planned = site.diff().expect(1)
    assert (planned["db"]["data"], planned["db"]["means"]) == ("copied", "job")
    assert site.apply("--plan-id", planned.json["plan_id"]).expect(0).of("db") == (
        "recreate",
        "done",
    )
    assert site.volume()["PluginID"] == "offline"
    assert trees.listing(site.disk().folder) == trees.listing(old.folder) == before
    assert (len(site.retired()), len(site.ids()), len(copies.pulls)) == (1, 2, 1)
    assert copies.left() == []

    site.csi(capacity_min="1GiB", volward={"paused": True})
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.csi(capacity_min="1GiB")
    site.apply().expect(0)
    assert site.disk() is old


def test_an_empty_volume_gets_a_new_fs_type_and_a_refused_clone_falls_to_the_job(
    site, copies, driver
):
    plugin_id = driver(clone_refuses=("v",))
    site.csi(plugin_id=plugin_id, mount_options={"fs_type": "xfs"}, parameters={"v": "1"})
    site.csi("other", plugin_id=plugin_id, parameters={"v": "1"})
    site.apply().expect(0)
    site.mark("other")
    site.claim()
    site.release()
    site.csi(plugin_id=plugin_id, mount_options={"fs_type": "ext4"}, parameters={"v": "1"})
    site.csi("other", plugin_id=plugin_id, parameters={"v": "2"})
    site.apply().expect(0)
    assert (site.volume()["MountOptions"]["FSType"], len(copies.pulls)) == ("ext4", 2)
    assert (list(site.disk().folder.iterdir()), site.has_data("other")) == ([], True)
    assert site.disk("other").parameters == {"v": "2"}
    site.csi(plugin_id=plugin_id, mount_options={"fs_type": "xfs"}, parameters={"v": "1"})
    assert site.diff().of("db") == ("recreate", "ready")


@pytest.mark.long
def test_where_no_node_has_both_it_goes_over_tls_with_a_key_that_shows_nowhere(
    site, copies, driver
):
    cluster = site.cluster
    old = start(site, plugin_id=driver("hetzner"))
    trees.awkward(old.folder)
    move(site, plugin_id=far_plugin(cluster))
    pull = until_held(site, copies, "after")
    (key,) = {site.get(f"var/{each}")["Items"]["key"] for each in copies.left() if "/" in each}
    specifications = [site.get(f"job/{each}") for each in copies.left() if "/" not in each]
    copies.let_go()
    result = site.apply("--log-level=debug").expect(0)
    own = [each for each in cluster.engine.containers if each.namespace == site.ns]
    output = [list(each.follow()) for each in own]
    assert (len(specifications), pull.node, len(key)) == (2, "n2", 64)
    assert key not in f"{specifications}{output}{result}{site.variables()}"
    assert trees.listing(site.disk().folder) == trees.listing(old.folder)
    assert (site.volume()["PluginID"], copies.left()) == ("far", [])


def test_it_gets_smaller_only_if_that_is_written_out_and_the_data_fits(site, copies):
    old = start(site)
    (old.folder / "rows").write_bytes(os.urandom(3 * MIB))
    sizes = {"capacity_min": "2MiB", "capacity_max": "2MiB"}
    site.csi(**sizes)
    assert 'copy = "job"' in site.apply().expect(3).words("db")
    site.csi(**sizes, volward={"copy": "job", "recreate": "discard"})
    for _ in range(2):
        result = site.apply().expect(3)
    assert "takes 3" in result.words("db")
    assert "holds 2 MiB" in result.words("db")
    assert (site.disks(), old.size, len(copies.pulls), copies.left()) == ([old], GIB, 1, [])

    site.csi(capacity_min="8MiB", capacity_max="8MiB", volward={"copy": "job"})
    site.apply().expect(0)
    assert (site.disk().size, trees.listing(site.disk().folder)) == (
        8 * MIB,
        trees.listing(old.folder),
    )


@pytest.mark.long
def test_a_job_that_arrives_in_mid_copy_runs_on_the_old_disk_and_its_writes_are_kept(site, copies):
    old = start(site)
    copies.hold_at = "after"
    move(site)
    loop = site.loop()
    pull = copies.held()
    site.claim()
    assert (pull.running, site.disk()) == (False, old)
    (old.folder / "marker").write_text("newer")
    copies.let_go()
    site.release()
    loop.until("db", "in_sync")
    loop.stop()
    assert (site.disk().folder / "marker").read_text() == "newer"
    assert (site.volume()["PluginID"], len(site.disks()), copies.left()) == ("offline", 2, [])


def test_a_copy_that_ended_unwatched_is_checked_again_and_has_what_was_written_since(site, copies):
    old = start(site)
    move(site)
    pull = until_held(site, copies, "after")
    copies.let_go()
    eventually(lambda: site.get(f"job/{pull.job}")["Status"] == "dead", "its end")
    (old.folder / "marker").write_text("by a job that left no trace")
    site.apply().expect(0)
    assert (site.disk().folder / "marker").read_text() == "by a job that left no trace"
    assert ("--verified" in copies.pulls[1].args, len(site.disks())) == (True, 2)


def test_a_copy_that_dies_goes_on_with_the_same_disk_and_a_revert_takes_all_away(site, copies):
    old = start(site)
    move(site)
    first = until_held(site, copies, "before")
    waiting = site.diff().expect(1)["db"]
    assert (waiting["cause"], waiting["progress"]["phase"]) == ("copying", "measuring")
    first.kill()
    eventually(lambda: site.apply(AT_ONCE) and copies.pulls[1:], "another run", pause=0.3)
    assert copies.held().mounts["/volward/target"].folder == first.mounts["/volward/target"].folder

    site.csi(capacity_min="1GiB")
    site.apply().expect(0)
    assert (site.disks(), site.ids(), copies.left()) == ([old], ["db"], [])


def test_a_job_that_keeps_failing_shows_its_last_lines_and_is_tried_again_later(site, copies):
    old = start(site)
    copies.command = ["sh", "-c", "echo 'rsync: read errors mapping rows' >&2; exit 23"]
    move(site)
    for _ in range(2):
        result = site.apply().expect(2)
    assert result["db"]["cause"] == "copy_failed"
    assert "read errors mapping rows" in result.words("db")
    assert (site.disks(), len(copies.pulls), copies.left()) == ([old], 3, [])
    copies.command = None
    site.skip(HOUR)
    site.apply().expect(0)
    assert site.has_data()


def test_it_takes_the_shipped_policy_and_without_that_builds_nothing(site, copies):
    old = start(site)
    move(site)
    result = site.apply(NOMAD_TOKEN=site.token("apply")).expect(3)
    assert ("submit-job" in result.words("db"), site.disks()) == (True, [old])
    policies = [site.policy("apply"), site.policy((POLICIES / "copy.hcl").read_text())]
    token = site.cluster.api("PUT", "acl/token", {"Type": "client", "Policies": policies})
    site.apply(NOMAD_TOKEN=token["SecretID"]).expect(0)
    assert (site.volume()["PluginID"], site.has_data(), copies.left()) == ("offline", True, [])


def test_clone_from_waits_for_a_source_that_only_a_job_can_copy(site, copies, new_site):
    prod = new_site(site.cluster)
    old = start(prod)
    prod.claim()
    move(site, volward={"clone_from": f"{prod.ns}/db"})
    assert (site.apply().expect(1)["db"]["cause"], site.disks()) == ("in_use", [])
    prod.release()
    assert site.apply().expect(0).of("db") == ("create", "done")
    assert (site.has_data(), site.ids(), prod.disks()) == (True, ["db"], [old])
    assert copies.left() == copies.left(prod) == []


@pytest.mark.long
def test_each_plugin_gets_its_own_secrets_in_a_move_a_restore_and_a_purge(site, copies):
    own = {"folders": "hunter2", "offline": "swordfish"}
    site.set_variable("storage/a", **own)
    first, second = ({"key": f"${{nomad:storage/a#{each}}}"} for each in own)
    old = start(site, secrets=first)
    move(site, secrets=second)
    site.apply().expect(0)
    move(site, secrets=second, volward={"paused": True})
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.csi(capacity_min="1GiB", secrets=first)
    site.run("retired", "purge", *site.retired()).expect(0)
    site.apply().expect(0)
    assert site.disks() == [old]
    for plugin_id, secret in own.items():
        calls = (each for each in site.cluster.plugins[plugin_id].calls if site.ns in each.disk)
        sent = {each.request.secrets["key"] for each in calls if hasattr(each.request, "secrets")}
        assert sent == {secret}


def test_it_moves_to_a_zone_that_only_another_node_can_reach(own_cluster, new_site, monkeypatch):
    site = new_site(cluster := own_cluster(clients=2, plugins=()))
    habits = dataclasses.replace(HABITS["offline"], topology="always")
    socket = cluster.add_plugin("zoned", habits, node="n1").socket
    cluster.await_plugin("zoned", nodes=1)
    monkeypatch.setattr(plugin, "ZONE", {"zone": "b"})  # Nomad asks for it once on each node
    cluster.submit(jobs.plugin("zoned", socket, node="n2") | {"ID": "plugin-zoned-b"})
    cluster.await_plugin("zoned", nodes=2)

    def in_zone(name):
        required = {"topology": {"segments": {"zone": name}}}
        return {"plugin_id": "zoned", "topology_request": {"required": required}}

    start(site, **in_zone("a"))
    move(site, **in_zone("b"))
    with Copies(site) as copies:
        site.apply().expect(0)
    assert [each.node for each in (*copies.servers, *copies.pulls)] == ["n1", "n2"]
    assert (site.volume()["Topologies"], site.has_data()) == ([{"Segments": {"zone": "b"}}], True)


def test_each_member_of_a_set_gets_its_snapshot_and_then_its_own_data(site, copies):
    db, members = Database(site), ["db[0]", "db[1]"]
    settings = {"per_alloc": {"count": 2}, "snapshots": {"before_change": True}}
    db.declare(**settings)
    site.apply().expect(0)
    for each in members:
        db.write(each, each)
    move(site, volward=settings)
    site.apply().expect(0)
    assert [site.volume(each)["PluginID"] for each in members] == ["offline"] * 2
    assert [db.read(each) for each in members] == sorted(db.stored()) == members


def test_an_image_that_cannot_be_pulled_is_named_and_a_good_one_ends_it(site, copies):
    old = start(site)
    move(site)
    result = site.apply(VOLWARD_COPY_IMAGE="volward:typo").expect(2)
    assert ("pull access denied" in result.words("db"), site.disks()) == (True, [old])
    site.apply().expect(0)
    assert (site.volume()["PluginID"], site.has_data()) == ("offline", True)


def test_ctrl_c_says_that_the_job_goes_on(site, copies):
    start(site)
    move(site)
    copies.hold_at = "before"
    process = site.spawn("apply", site.folder)
    copies.held()
    process.send_signal(signal.SIGINT)
    assert f"a copy job may still hold {site.ns}/db" in finish(process).expect(130).err
    copies.let_go()
    site.apply().expect(0)
    assert (site.volume()["PluginID"], site.has_data()) == ("offline", True)


def test_what_the_job_reports_shows_in_a_bar_in_the_status_and_on_the_page(site, copies):
    start(site)
    move(site)
    line = json.dumps({"phase": "copying", "done": GIB // 4, "total": GIB, "left": 90})
    copies.command = ["sh", "-c", 'echo "$0"; exec sleep 600', line]
    words = "copied 256 MiB of 1 GiB, about 0:01:30 left"
    loop = site.loop("--interval=200ms")
    eventually(lambda: words in site.run("status").out, "the status")
    assert words in loop.get("/").text
    loop.stop()
    env = site.env | {"COLUMNS": "200"}
    bar, _ = on_terminal("apply", site.folder, "--copy-wait=3s", env=env).split("1 waiting")
    assert any(words in each and "━" in each for each in bar.splitlines())
