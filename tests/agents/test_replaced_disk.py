"""A disk that somebody has replaced outside volward is reported, and its snapshots are kept."""

import re

import pytest
from msgspec.structs import replace

from support.model import Disk, data, host_cluster
from support.snapshots import ABLE, Database

pytestmark = pytest.mark.usefixtures("files_at_rest")

HOURLY = {"snapshots": {"every": "1h", "keep": 2}}


def emptied_by_a_script(site, **habits):
    db = Database(site, **habits).start(**HOURLY)
    for _ in range(2):
        site.skip(3601)
        site.apply().expect(0)
    assert db.stored() == ["good", "good"]
    site.cluster.api("DELETE", "volume/csi/db/delete", namespace=site.ns)
    file = site.csi(
        file="by.hand", plugin_id=db.plugin_id, capacity_min="1GiB", parameters={"v": "1"}
    )
    site.cluster.cli("volume", "create", file)
    assert db.read() is None
    return db


def hours_pass(site, code):
    for _ in range(3):
        site.skip(3601)
        last = site.apply().expect(code)
    return last


def test_it_is_blocked_and_the_line_that_the_plan_prints_brings_the_data_back(site):
    db = emptied_by_a_script(site)
    blocked = hours_pass(site, 3)
    assert (blocked["db"]["cause"], db.stored()) == ("disk_lost", ["good", "good"])
    db.declare(restore_from=re.search('restore_from = "(.*)"', blocked.words("db"))[1], **HOURLY)
    assert site.diff().expect(1)["db"]["data"] == "retired"
    site.apply().expect(0)
    assert db.read() == "good"


@pytest.mark.parametrize("how", ["token", "forget"])
def test_the_new_disk_is_accepted_and_keep_spares_the_snapshots_of_the_old(site, how):
    db = emptied_by_a_script(site)
    if how == "token":
        db.declare(discard_once=site.token_in(site.apply().expect(3), "db"), **HOURLY)
    else:
        site.run("state", "forget", "db").expect(0)
    site.apply().expect(0)
    hours_pass(site, 0)
    assert db.stored() == ["good", "good", None, None]


def test_on_a_plugin_that_gives_the_new_disk_the_same_id_it_is_told_and_spared(site):
    db = emptied_by_a_script(site, abilities=ABLE, ids="name")
    site.skip(3601)
    assert "created again outside volward" in site.apply().expect(0).words("db")
    assert "created again outside volward" in hours_pass(site, 0).words("db")
    assert db.stored() == ["good", "good", None, None]


def test_volwards_own_register_is_not_taken_for_somebody_elses_create(site):
    db = Database(site, ids="name").start(**HOURLY)
    site.deregister()
    assert site.apply().expect(0).of("db") == ("restore", "done")
    assert "outside volward" not in hours_pass(site, 0).words("db")
    assert {each["kind"] for each in db.listed()} == {"scheduled"}


def test_a_host_volume_that_was_made_again_by_hand_is_blocked_until_it_is_accepted():
    model = host_cluster().with_data(node_id="n0")
    old = model.deregister("data")
    model.disks["/new"] = Disk("", 1)
    model.volumes["other"] = replace(old, id="other", host_path="/new")
    for _ in range(2):
        assert model.apply().exit == 3
    token = re.search('discard_once = "(.*)"', model.decision("data").advice)[1]
    model.settle(data({"discard_once": (token,)}, node_id="n0"))
    assert old.host_path in model.diff().words("data")


def test_the_plan_names_the_job_that_its_restore_will_stop(site):
    db = emptied_by_a_script(site)
    site.claim()
    db.declare(restore_from=db.listed()[0]["name"], restart_jobs=["app"], **HOURLY)
    assert site.diff().expect(1)["db"]["stops"] == ["app"]


def test_a_lower_keep_deletes_nothing_meanwhile(site):
    db = emptied_by_a_script(site)
    db.declare(snapshots={"every": "1h", "keep": 1})
    hours_pass(site, 3)
    assert db.stored() == ["good", "good"]


def test_a_mistyped_restore_from_does_not_accept_it(site):
    db = emptied_by_a_script(site)
    db.declare(restore_from="typo", **HOURLY)
    assert site.apply().expect(3)["db"]["cause"] == "disk_lost"
    db.declare(**HOURLY)
    assert site.apply().expect(3)["db"]["cause"] == "disk_lost"


def declare_pg(db, **settings):
    fields = {"plugin_id": db.plugin_id, "capacity_min": "1GiB", "parameters": {"v": "1"}}
    db.site.csi("pg", volward=HOURLY | settings, **fields)


def test_it_is_not_renamed_until_it_is_accepted(site):
    db = emptied_by_a_script(site)
    site.remove("db")
    kept = {"renamed_from": "db", "ignore": "name"}
    declare_pg(db, **kept)
    blocked = site.apply().expect(3)
    assert (blocked["pg"]["cause"], site.ids()) == ("disk_lost", ["db"])
    declare_pg(db, discard_once=site.token_in(blocked, "pg"), **kept)
    hours_pass(site, 0)
    assert (site.ids(), db.stored()[:2]) == (["pg"], ["good", "good"])


@pytest.mark.parametrize("is_removed", [False, True])
def test_it_is_not_copied(site, is_removed):
    db = emptied_by_a_script(site)
    declare_pg(db, clone_from="db")
    if is_removed:
        site.remove("db")
    for _ in range(2):
        assert site.apply("--prune").expect(3)["pg"]["cause"] == "disk_lost"
    assert site.ids() == ["db"]


@pytest.mark.parametrize("edit", ["rename", "remove"])
def test_under_the_same_id_its_snapshots_are_spared_also_if_an_edit_comes_first(site, edit):
    db = emptied_by_a_script(site, abilities=ABLE, ids="name")
    if edit == "rename":
        declare_pg(db, renamed_from="db", ignore="name")
    else:
        site.csi("kept")
    site.remove("db")
    assert "created again outside volward" in site.apply("--prune").expect(0).out
    if edit == "remove":
        db.declare(**HOURLY)
    hours_pass(site, 0)
    assert db.stored() == ["good", "good", None, None]
