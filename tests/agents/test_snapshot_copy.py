"""Copying a disk by way of a snapshot, and `clone_from`."""

import threading

import pytest

from sandbox.habits import CREATE_DELETE, EXPAND, SNAPSHOT
from support.files import GIB
from support.snapshots import Database, data_in

pytestmark = pytest.mark.usefixtures("files_at_rest")
EDIT = {"parameters": {"v": "2"}}
NO_CLONES = {"abilities": (CREATE_DELETE, SNAPSHOT, EXPAND), "ignores_source": True}
WAYS = {
    "written out": ({}, {"copy": "snapshot"}),
    "no clones": (NO_CLONES, {}),
    "clone refused": ({"clone_refuses": ("v",)}, {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_recreate_goes_by_a_snapshot_which_is_deleted_afterwards(site, way):
    switches, settings = WAYS[way]
    db = Database(site, **switches).start()
    db.declare(fields=EDIT, **settings)
    planned = site.diff().expect(1)["db"]
    means = "clone" if way == "clone refused" else "snapshot"
    assert (planned["data"], planned["means"]) == ("copied", means)
    assert site.apply().expect(0).of("db") == ("recreate", "done")
    assert (db.read(), site.disk().parameters, len(site.disks())) == ("good", {"v": "2"}, 2)
    assert (db.stored(), len(site.calls("CreateSnapshot"))) == ([], 1)


@pytest.mark.parametrize("way", WAYS)
def test_before_change_keeps_it_and_takes_no_second(site, way):
    switches, settings = WAYS[way]
    db = Database(site, **switches).start()
    db.declare(fields=EDIT, snapshots={"before_change": True, "keep": 3}, **settings)
    site.apply().expect(0)
    assert (db.read(), db.stored()) == ("good", ["good"])


def test_one_that_the_new_disk_depends_on_stays_until_that_disk_is_gone(site):
    db = Database(site, pins_snapshot=True).start()
    db.declare(fields=EDIT, copy="snapshot")
    for _ in range(2):
        site.apply().expect(0)
    assert (db.stored(), len(site.calls("DeleteSnapshot"))) == (["good"], 1)
    db.declare(fields={"parameters": {"v": "3"}}, recreate="discard", grace="0s")
    site.apply().expect(0)
    assert db.stored() == []


@pytest.mark.parametrize("edit", [{"encrypted": "true"}, {"kmsKeyId": "other"}])
def test_on_ebs_it_makes_the_edits_that_a_clone_cannot(site, edit):
    db = Database(site, "ebs").start()
    db.declare(fields={"parameters": edit})
    site.apply().expect(0)
    assert (db.read(), site.disk().parameters, db.stored()) == ("good", edit, [])


def test_an_edit_that_a_restore_ignores_too_is_blocked(site):
    db = Database(site, "rbd").start()
    db.declare(fields={"parameters": {"pool": "ssd"}})
    assert "a restore by rbd.csi.ceph.com ignores a new pool" in site.apply().expect(3).words("db")
    assert (len(site.disks()), db.stored()) == (1, [])


def test_a_plugin_without_snapshots_is_not_asked_since_it_would_get_an_empty_disk(site):
    db = Database(site, "hetzner").start()
    db.declare(fields=EDIT, copy="snapshot")
    assert "cannot take a snapshot" in site.apply().expect(3).words("db")
    assert (db.read(), len(site.disks())) == ("good", 1)


@pytest.mark.parametrize("copy", ["auto", "clone"])
def test_with_every_means_refused_it_is_blocked_and_leaves_nothing(site, copy):
    db = Database(site).start()
    db.declare(fields={"parameters": {"v": "unacceptable"}}, copy=copy)
    for _ in range(2):
        assert site.apply().expect(3)["db"]["cause"] == "cannot_copy"
    assert (db.read(), len(site.disks()), db.stored()) == ("good", 1, [])
    assert len(site.calls("CreateSnapshot")) == (copy == "auto")


@pytest.mark.parametrize("by", ["a job", "anything, while the edit was reverted"])
def test_the_copy_has_what_was_written_since_its_first_snapshot(site, by):
    gate = threading.Event()
    db = Database(site, snapshot_gate=gate).start()
    db.declare(fields=EDIT, copy="snapshot")
    assert site.apply("--copy-wait=0s").expect(1)["db"]["cause"] == "snapshot"
    if by == "a job":
        site.claim()
        db.write("newer")
        site.release()
    else:
        db.declare(fields={"parameters": {"v": "1"}})
        site.apply("--copy-wait=0s").expect(0)
        db.write("newer")
        db.declare(fields=EDIT, copy="snapshot")
    gate.set()
    site.apply().expect(0)
    assert (db.read(), db.stored()) == ("newer", [])


# clone_from


@pytest.fixture
def staging(site, new_site):
    return new_site(site.cluster)


@pytest.mark.parametrize("switches", [{}, NO_CLONES], ids=["by a clone", "by a snapshot"])
def test_staging_starts_as_a_copy_of_production_which_runs_on(site, staging, switches):
    prod, copy = Database(site, **switches).start(), Database(staging, **switches)
    site.claim()
    before = site.volume()["ModifyIndex"]
    copy.declare(fields={"capacity_min": "1MiB"}, clone_from=f"{site.ns}/db")
    assert staging.diff().expect(1)["db"]["data"] == "copied"
    assert staging.apply().expect(0).of("db") == ("create", "done")
    assert (copy.read(), staging.ids(), staging.disk().size) == ("good", ["db"], GIB)
    assert (site.volume()["ModifyIndex"], site.snapshots(), copy.listed()) == (before, [], [])

    prod.write("newer")
    staging.apply().expect(0)
    assert copy.read() == "good"


def test_it_needs_read_rights_on_the_source_and_only_until_the_copy_is_made(site, staging):
    Database(site).start()
    copy = Database(staging)
    copy.declare(clone_from=f"{site.ns}/db")
    own = f"""
        namespace "{staging.ns}" {{ capabilities = ["csi-read-volume", "csi-write-volume",
                                                    "list-jobs", "read-job"] }}
        namespace "default" {{ variables {{
          path "volward/*" {{ capabilities = ["read", "list", "write"] }} }} }}
        plugin {{ policy = "read" }}
    """
    blind = staging.token(own)
    assert "csi-read-volume" in staging.apply(NOMAD_TOKEN=blind).expect(2).words("db")
    assert staging.disks() == []
    reads = staging.token(own + f'namespace "{site.ns}" {{ capabilities = ["csi-read-volume"] }}')
    staging.apply(NOMAD_TOKEN=reads).expect(0)
    staging.apply(NOMAD_TOKEN=blind).expect(0)
    assert copy.read() == "good"


@pytest.mark.parametrize(
    "trouble", ["no source", "no means", "another plugin", "too small", "refused", "same folder"]
)
def test_it_never_falls_back_to_an_empty_disk(site, trouble):
    preset = {"no means": "hetzner", "refused": "csi-nfs", "same folder": "csi-nfs"}
    db = Database(site, preset.get(trouble, "folders"))
    if trouble == "same folder":
        db.declare(fields={"parameters": {"subDir": site.name("pg")}})
    db.start()
    db.plugin_id = "folders" if trouble == "another plugin" else db.plugin_id
    fields = {
        "too small": {"capacity_min": "1MiB", "capacity_max": "1MiB"},
        "refused": {"parameters": {"v": "unacceptable"}},
    }
    source = "nothing" if trouble == "no source" else "db"
    db.declare("copy", fields=fields.get(trouble), clone_from=source)
    for _ in range(2):
        assert site.apply().expect(3).of("copy") == ("create", "blocked")
    assert (site.ids(), db.read(), db.stored()) == (["db"], "good", [])


def test_a_disk_that_was_left_under_its_name_is_not_taken_for_the_copy(site):
    db = Database(site).start()
    site.cluster.plugins[db.plugin_id].add_disk(site.name("copy"), GIB)
    db.declare("copy", clone_from="db")
    site.apply().expect(0)
    assert db.read("copy") == "good"


def test_no_job_can_name_a_slow_copy_and_a_removed_file_takes_it_away(site):
    gate = threading.Event()
    db = Database(site, copy_gate=gate, while_copying="aborts").start()
    db.declare("copy", clone_from="db")
    assert site.apply("--copy-wait=0s").expect(1)["copy"]["cause"] == "copying"
    assert site.ids() == ["db"]
    site.remove("copy")
    gate.set()
    site.apply("--prune").expect(0)
    assert (site.ids(), [data_in(each) for each in site.disks()]) == (["db"], ["good"])


def test_each_member_of_a_set_copies_its_counterpart_once_that_exists(site):
    db = Database(site)
    db.declare(per_alloc={"count": 2})
    site.apply().expect(0)
    for member in ("db[0]", "db[1]"):
        db.write(member, member)
    db.declare(per_alloc={"count": 3})
    db.declare("copy", per_alloc={"count": 3}, clone_from="db")
    site.apply().expect(0)
    assert [db.read(f"copy[{n}]") for n in range(3)] == ["db[0]", "db[1]", None]


def test_two_volumes_that_are_to_be_copies_of_each_other_are_blocked(site):
    site.csi("a", volward={"clone_from": "b"})
    site.csi("b", volward={"clone_from": "a"})
    assert (site.apply().expect(3)["a"]["cause"], site.disks()) == ("no_source", [])
