"""Renames, reverts and consent that is taken back, in combination."""

import shutil

import pytest

from support.command import git
from support.files import HOUR, hcl

pytestmark = pytest.mark.usefixtures("files_at_rest")

DELETE = {"on_remove": "delete", "grace": "0s"}
V1, V2 = {"v": "1"}, {"v": "2"}


@pytest.fixture(autouse=True)
def _kept(site):
    site.csi("kept")


def applied(site, volume_id="db", **fields):
    site.csi(volume_id, **fields)
    return site.apply("--prune").expect(0)


def rename(site, old, new, volward=DELETE, **fields):
    site.remove(old)
    site.csi(new, volward=volward | {"renamed_from": old}, **{"name": site.name(old)} | fields)


def commit(site):
    git(site.folder, "init", "-q")
    git(site.folder, "add", ".")
    git(site.folder, "commit", "-qm", "Edit")


def members(count, **settings):
    return DELETE | {"per_alloc": {"count": count}} | settings


def test_a_renamed_set_takes_every_disk_along_whatever_its_size(site):
    applied(site, volward=members(3))
    disks = [site.mark(f"db[{index}]") for index in range(3)]
    rename(site, "db", "pg", members(1))
    site.apply("--prune").expect(0)
    assert site.ids() == ["kept", "pg[0]", "pg[1]", "pg[2]"]
    assert [site.disk(each) for each in site.ids()[1:]] == disks
    site.diff("--prune").expect(0)


def test_a_reverted_rename_removes_nothing_and_shares_nothing(site):
    applied(site, volward=DELETE)
    disk = site.mark()
    rename(site, "db", "pg", name=site.name("pg"))
    site.apply("--prune").expect(0)
    site.remove("pg")
    site.csi(volward=DELETE)
    assert 'renamed_from = "pg"' in site.apply("--prune").expect(3).words("db")
    assert site.ids() == ["kept", "pg"]
    applied(site, volward={"renamed_from": "pg"})
    assert (site.ids(), site.disk()) == (["db", "kept"], disk)


def test_a_removed_disk_that_a_new_file_asks_for_outlasts_its_grace_and_can_be_renamed(site):
    applied(site, volward=DELETE | {"grace": "1h"})
    disk = site.mark()
    site.remove("db")
    site.apply("--prune").expect(0)
    site.csi("pg", name=site.name("db"))
    site.skip(2 * HOUR)
    assert 'renamed_from = "db"' in site.apply("--prune").expect(3).words("pg")
    applied(site, "pg", name=site.name("db"), volward={"renamed_from": "db"})
    assert (site.ids(), site.disk("pg"), site.has_data("pg")) == (["kept", "pg"], disk, True)


def test_a_disk_that_was_retired_before_a_rename_can_be_restored_after_it(site):
    applied(site, parameters=V1)
    old = site.mark()
    applied(site, parameters=V2, volward={"recreate": "discard"})
    rename(site, "db", "pg", {}, parameters=V2)
    site.apply("--prune").expect(0)
    site.csi("pg", name=site.name("db"), parameters=V1)
    site.run("retired", "restore", "pg", site.folder).expect(0)
    assert site.disk("pg") == old


def test_the_id_of_a_plan_to_clone_does_not_cover_a_discard(site):
    applied(site, parameters=V1)
    disk = site.mark()
    site.csi(parameters=V2)
    reviewed = site.diff().json["plan_id"]
    site.write("volward.hcl", hcl({"volward": {"recreate": "discard"}}))
    site.apply(f"--plan-id={reviewed}").expect(2)
    assert site.disk() == disk


def test_a_token_does_not_discard_a_disk_again_that_was_restored(site):
    applied(site, capacity_min="2GiB")
    disk = site.mark()
    site.csi(capacity_max="1GiB")
    consent = {"discard_once": site.token_in(site.apply().expect(3), "db")}
    applied(site, capacity_max="1GiB", volward=consent)
    site.csi(capacity_max="1GiB", volward=consent | {"paused": True})
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.csi(capacity_max="1GiB", volward=consent)
    site.apply().expect(3)
    assert site.disk() == disk


def test_a_longer_grace_reaches_a_disk_that_is_retired_already(site):
    applied(site, parameters=V1)
    expiry = []
    for grace in ("1h", "3h", "2h"):
        applied(site, parameters=V2, volward={"recreate": "discard", "grace": grace})
        (listed,) = site.run("retired", "list", "--format=json").json["retired"]
        expiry.append(round(listed["expires"] - listed["since"]))
    assert expiry == [3600, 10800, 10800]


def test_a_stale_checkout_cannot_give_consent_that_was_taken_back(site):
    for settings in (DELETE, {}):
        site.csi(volward=settings)
        commit(site)
        site.apply().expect(0)
    git(site.folder, "checkout", "-q", "HEAD~")
    stale = site.apply("--prune").expect(0)
    assert "not recorded" in stale.words("db")
    assert "lacks commit" in stale.json["problems"][0]["message"]
    git(site.folder, "checkout", "-q", "-")
    site.remove("db")
    commit(site)
    assert site.apply("--prune").expect(0).of("db") == ("retain", "done")


def test_another_source_cannot_give_consent_for_this_one_to_use(site):
    site.apply().expect(0)
    ours, site.folder = site.folder, site.folder.with_name("theirs")
    site.csi(volward=DELETE)
    assert "pinned to" in site.apply().expect(0).words("db")
    site.folder = ours
    assert site.apply("--prune").expect(0).of("db") == ("retain", "done")


@pytest.mark.parametrize("edit", ["new", "staged", "ignored", "edited", "defaults"])
def test_what_is_not_committed_cannot_give_consent_for_the_remote_to_use(site, edit):
    if edit in ("edited", "defaults"):
        site.csi()
    commit(site)
    git(site.folder, "remote", "add", "origin", "git@git.example.invalid:ops.git")
    if edit == "defaults":
        site.write("volward.hcl", hcl({"volward": DELETE}))
    else:
        site.csi(volward=DELETE)
    if edit == "staged":
        git(site.folder, "add", ".")
    elif edit == "ignored":
        site.write(".gitignore", "db.hcl")
    assert "not committed" in site.apply().expect(0).words("db")
    site.remove("db")
    assert site.apply("--prune").expect(0).of("db") == ("retain", "done")


def test_what_a_sparse_checkout_lacks_was_not_removed(site):
    site.csi(file="far/db.hcl", volward=DELETE)
    commit(site)
    site.apply().expect(0)
    git(site.folder, "sparse-checkout", "set", "near")
    assert not (site.folder / "far").exists()
    site.apply("--prune").expect(0)
    assert site.ids() == ["db", "kept"]


def test_an_excluded_rename_is_no_removal(site):
    applied(site, volward=DELETE)
    rename(site, "db", "pg")
    site.apply("--prune", "--exclude=pg.hcl").expect(0)
    assert site.ids() == ["db", "kept"]


@pytest.mark.parametrize("path", ["", "a", "a/db.hcl"])
def test_defaults_behind_a_link_hold_the_volumes_below_them(site, path):
    site.csi(file="a/db.hcl")
    target = site.folder.parent / "shared.hcl"
    shutil.move(site.write("a/volward.hcl", hcl({"volward": {"paused": True}})), target)
    (site.folder / "a/volward.hcl").symlink_to(target)
    assert "a link" in site.run("apply", site.folder / path).expect(2).out
    assert site.volume() is None


def test_a_host_volume_whose_successor_cannot_be_made_stays_as_it_is(site):
    name = site.name("data")
    site.host(plugin_id="mkdir")
    site.apply().expect(0)
    (site.host_folder() / "marker").touch()
    (site.cluster.root / f"refuse-{name}").touch()
    site.host(volward={"recreate": "discard"})
    assert site.apply().expect(3).of(name) == ("recreate", "blocked")
    assert [each["PluginID"] for each in site.hosts()] == ["mkdir"]
    assert (site.host_folder() / "marker").exists()
