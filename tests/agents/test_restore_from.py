"""`restore_from`: one line brings a snapshot's data back, once."""

import threading

import pytest

from support.files import GIB, HOUR
from support.snapshots import Database, data_in

pytestmark = pytest.mark.usefixtures("files_at_rest")


def damaged(site, *preset, **switches):
    db = Database(site, *preset, **switches).start()
    name = db.take()
    db.write("damaged")
    return db, name


def erase(site, db):
    site.cluster.plugins[db.plugin_id].erase(site.disk().id)


@pytest.mark.parametrize("preset", ["folders", "rbd", "cephfs", "ebs", "zfs", "csi-nfs"])
def test_the_data_comes_back_and_the_present_disk_is_kept(site, preset):
    db, name = damaged(site, preset)
    site.skip(3 * HOUR)
    db.declare(restore_from=name)
    plan = site.diff().expect(1)
    assert (plan.of("db"), plan["db"]["data"]) == (("recreate", "ready"), "retired")
    for words in (name, "3 hours ago", "the present disk is kept"):
        assert words in plan.words("db")
    site.apply("--plan-id", plan.json["plan_id"]).expect(0)
    site.skip(100 * HOUR)
    site.apply().expect(0)
    assert [db.read(each) for each in site.ids()] == ["good", "damaged"]
    assert db.stored() == ["good"]


def test_a_line_that_is_left_in_or_reverted_does_nothing_more(site):
    db, first = damaged(site)
    second = db.take()
    for line in (first, second):
        db.declare(restore_from=line)
        site.apply().expect(0)
    db.write("newest")
    db.command("delete", second, site.folder).expect(0)
    writes = len(site.calls())
    for line in (second, first, None, first):
        db.declare(restore_from=line)
        last = site.apply().expect(0)
    assert (db.read(), len(site.calls())) == ("newest", writes)

    assert "spent" not in last.words("db")
    assert f'"{first}#2"' in site.run("show", "db", site.folder).expect(0).out
    db.declare(restore_from=f"{first}#2")
    site.apply().expect(0)
    assert db.read() == "good"


def test_it_is_undone_by_retired_restore_while_the_line_stays(site):
    db, name = damaged(site)
    db.declare(restore_from=name)
    site.apply().expect(0)
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.apply().expect(0)
    assert db.read() == "damaged"


def test_a_line_is_not_carried_out_again_once_its_entry_is_forgotten(site):
    db, name = damaged(site)
    db.declare(restore_from=name)
    site.apply().expect(0)
    db.write("newest")
    site.run("state", "forget", "db").expect(0)
    assert "NOT restored" in site.diff().expect(0).words("db")
    for _ in range(2):
        site.apply().expect(0)
    assert db.read() == "newest"


def test_it_waits_for_the_volume_to_be_free_and_says_what_it_will_do(site):
    db, name = damaged(site)
    site.claim()
    db.declare(fields={"capacity_min": "2GiB"}, restore_from=name)
    result = site.apply().expect(1)
    assert (result["db"]["cause"], result["db"]["data"]) == ("in_use", "retired")
    assert name in result.words("db")
    assert (db.read(), len(site.disks()), site.disk().size) == ("damaged", 1, 2 * GIB)
    site.release()
    site.apply().expect(0)
    assert (db.read(), site.disk().size) == ("good", 2 * GIB)


@pytest.mark.parametrize("flaw", ["knows no", "is of", "is not ready"])
def test_a_name_that_will_not_do_is_blocked_with_those_that_would(site, flaw):
    db, good = damaged(site)
    db.declare("other")
    site.apply().expect(0)
    bad = db.take("other") if flaw == "is of" else "db-1"
    if flaw == "is not ready":
        db.behave(snapshot_gate=threading.Event())
        bad = db.command("create", "db", site.folder, "--copy-wait=0s").expect(1).json[0]["name"]
    db.declare(restore_from=bad)
    result = site.apply("--copy-wait=0s").expect(3)
    assert flaw in result.words("db")
    assert result["db"]["reason"].splitlines()[1] == f"These would do: {good}"
    assert (db.read(), len(site.disks())) == ("damaged", 2)


@pytest.mark.parametrize(
    ("fields", "settings", "words"),
    [
        ({}, {"recreate": "never"}, "never"),
        ({"capacity_min": "1MiB", "capacity_max": "1MiB"}, {}, "above capacity_max"),
        ({"plugin_id": "folders"}, {}, "between plugins"),
    ],
)
def test_a_file_that_rules_it_out_is_blocked(site, fields, settings, words):
    db, name = damaged(site)
    db.plugin_id = fields.get("plugin_id", db.plugin_id)
    db.declare(
        fields={k: v for k, v in fields.items() if k != "plugin_id"}, **settings, restore_from=name
    )
    assert words in site.apply().expect(3).words("db")
    assert (db.read(), len(site.disks())) == ("damaged", 1)


def test_a_snapshot_that_the_plugin_has_lost_leaves_the_disk_in_place(site):
    db, name = damaged(site)
    other = db.take()
    site.cluster.plugins[db.plugin_id].erase_snapshot(site.snapshots()[0].id)
    db.declare(restore_from=name)
    result = site.apply().expect(3)
    assert "NotFound" in result.words("db")
    assert result["db"]["reason"].endswith(other)
    assert (db.read(), site.ids(), len(site.disks())) == ("damaged", ["db"], 1)


def test_a_fixed_folder_is_never_restored_over(site):
    db = Database(site, "csi-nfs")
    db.declare(fields={"parameters": {"subDir": site.name("pg")}})
    name = db.start().take()
    db.write("damaged")
    db.declare(restore_from=name)
    assert site.apply().expect(3)["db"]["cause"] == "shared_disk"
    assert db.read() == "damaged"


def test_keep_spares_the_one_that_waits_to_be_restored(site):
    db, rule = Database(site).start(), {"every": "1h", "keep": 1}
    db.declare(snapshots=rule)
    site.apply().expect(0)
    db.write("damaged")
    site.claim()
    db.declare(snapshots=rule, restore_from=db.listed()[0]["name"])
    site.skip(2 * HOUR)
    site.apply().expect(1)
    assert db.stored() == ["good", "damaged"]
    site.release()
    site.apply().expect(0)
    assert db.read() == "good"


def test_one_that_a_disk_is_being_made_from_stays_and_a_revert_undoes_the_restore(site):
    db, name = damaged(site)
    gate = threading.Event()
    db.behave(copy_gate=gate, while_copying="aborts")
    db.declare(restore_from=name)
    assert site.apply("--copy-wait=0s").expect(1)["db"]["cause"] == "copying"
    db.command("delete", name, site.folder).expect(3)
    db.declare()
    db.command("delete", name, site.folder).expect(3)  # the plugin is still reading it
    gate.set()
    site.apply().expect(0)
    assert ([data_in(each) for each in site.disks()], db.stored()) == (["damaged"], ["good"])


def test_a_set_takes_a_list_and_one_bad_name_holds_back_every_member(site):
    db, members = Database(site), ["db[0]", "db[1]", "db[2]"]
    db.declare(per_alloc={"count": 3})
    site.apply().expect(0)
    for member in members:
        db.write(f"good {member}", member)
    names = db.take()
    for member in members:
        db.write("damaged", member)
    for bad in ("db-1", db.take("db[0]")):
        db.declare(per_alloc={"count": 3}, restore_from=[names[2], names[0], bad])
        site.apply().expect(3)
    assert [db.read(each) for each in members] == ["damaged"] * 3
    db.declare(per_alloc={"count": 4}, restore_from=[names[2], names[0]])
    site.apply().expect(0)
    assert [db.read(each) for each in members] == ["good db[0]", "damaged", "good db[2]"]
    db.declare("db[2]", fields={"name": site.volume("db[2]")["Name"]})
    site.apply().expect(0)


@pytest.mark.parametrize("volume", ["vanished too", "still in Nomad"])
def test_a_lost_disk_comes_back_from_a_snapshot_and_never_empty(site, volume):
    db, name = damaged(site)
    erase(site, db)
    if volume == "vanished too":
        site.deregister()
        result = site.apply().expect(3)
        assert f'restore_from = "{name}"' in result.words("db")
        assert site.token_in(result, "db")
        assert site.disks() == []
    db.declare(restore_from=name)
    assert site.apply().expect(0).of("db") == ("recreate", "done")
    assert (db.read(), site.ids()) == ("good", ["db"])
    retired = site.run("retired", "list", "--format=json").json["retired"]
    assert [each["cause"] for each in retired] == ["lost"]
    site.apply().expect(0)


def test_a_volume_that_was_deleted_is_declared_again_from_its_snapshot(site):
    db = Database(site, "ebs").start(on_remove="delete", grace="0s")
    name = db.take()
    site.remove("db")
    site.csi("other")
    site.apply("--prune").expect(0)
    assert site.ids() == ["other"]
    db.declare(restore_from="db-1")
    assert site.apply().expect(3).of("db") == ("create", "blocked")
    db.declare(restore_from=name)
    assert site.apply().expect(0).of("db") == ("create", "done")
    assert (db.read(), site.ids()) == ("good", ["db", "other"])
    site.diff().expect(0)


@pytest.mark.parametrize("beside", ["a rename", "a return within its grace", "a vanished volume"])
def test_the_plan_tells_of_a_restore_that_follows_another_step(site, beside):
    db, volume_id = Database(site).start(on_remove="delete"), "pg" if "rename" in beside else "db"
    name, settings = db.take(), {"renamed_from": "db"} if "rename" in beside else {}
    db.write("newest")
    site.csi("other")
    site.remove("db")
    if "grace" in beside:
        site.apply("--prune").expect(0)
    elif "vanished" in beside:
        site.deregister()
    db.declare(volume_id, restore_from="db-1", **settings)
    assert "db-1 is no ready snapshot" in site.diff().words(volume_id)
    db.declare(volume_id, restore_from=name, **settings)
    plan = site.diff().expect(1)
    assert plan[volume_id]["data"] == "retired"
    assert f"restores snapshot {name}" in plan.words(volume_id)
    site.apply("--plan-id", plan.json["plan_id"]).expect(0)
    assert db.read(volume_id) == "good"


def test_a_deleted_volume_that_starts_anew_says_so_and_keeps_its_old_snapshots(site):
    rule = {"on_remove": "delete", "grace": "0s", "snapshots": {"every": "1h", "keep": 1}}
    db = Database(site, "ebs").start()
    db.declare(**rule)
    site.apply().expect(0)
    site.remove("db")
    site.csi("other")
    site.apply("--prune").expect(0)
    site.skip(2 * HOUR)
    db.declare(**rule)
    assert db.listed()[0]["name"] in site.diff().expect(1).words("db")
    site.apply().expect(0)
    assert db.stored() == ["good", None]


def test_on_rbd_a_snapshot_from_another_pool_is_not_passed_for_one_in_this(site):
    db = Database(site, "rbd")
    db.declare(fields={"parameters": {"pool": "hdd"}})
    name = db.start().take()
    db.declare(fields={"parameters": {"pool": "ssd"}}, recreate="discard")
    site.apply().expect(0)
    db.declare(restore_from=name)
    assert "ignores a new pool" in site.apply().expect(3).words("db")
    db.command("delete", name, site.folder).expect(3)
    db.declare(fields={"parameters": {"pool": "hdd"}}, restore_from=name)
    site.apply().expect(0)
    assert (db.read(), site.disk().parameters) == ("good", {"pool": "hdd"})
