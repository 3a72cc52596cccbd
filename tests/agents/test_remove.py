"""Files that go away, and all that only looks like it."""

import shutil

import pytest

from sandbox.cluster import eventually
from support.command import git
from support.files import HOUR

pytestmark = pytest.mark.usefixtures("files_at_rest")

DELETE = {"on_remove": "delete", "grace": "0s"}


@pytest.fixture
def doomed(site):
    """A volume that goes as soon as its file does, beside one that stays."""
    site.csi("kept")
    site.csi(volward=DELETE)
    site.apply().expect(0)
    return site.mark()


def test_without_prune_a_volume_outlives_its_file(site, doomed):
    site.remove("db")
    assert [each["id"] for each in site.apply().expect(0).json["volumes"]] == ["kept"]
    assert site.disk() == doomed


def test_delete_goes_through_a_retired_id(site, doomed, proxy):
    site.remove("db")
    assert site.diff("--prune").expect(1).of("db") == ("delete", "ready")
    assert site.apply("--prune").expect(0).of("db") == ("delete", "done")
    (erasure,) = [each.path for each in proxy.writes if each.path.endswith("/delete")]
    assert erasure.startswith("volume/csi/volward-retired-db-")
    assert (site.ids(), doomed.folder.exists()) == (["kept"], False)
    proxy.requests.clear()
    site.apply("--prune").expect(0)
    assert proxy.writes == []


def test_by_default_a_removed_volume_only_leaves_the_ledger(site, proxy):
    site.csi("kept")
    site.csi()
    site.apply().expect(0)
    site.remove("db")
    assert site.apply("--prune").expect(0).of("db") == ("retain", "done")
    assert (site.ids(), len(proxy.volume_writes)) == (["db", "kept"], 2)
    assert len(site.diff("--prune").expect(0).json["volumes"]) == 1


def test_registered_storage_is_only_deregistered(site):
    disk = site.cluster.plugins["folders"].add_disk(site.name("old"))
    site.csi("kept")
    site.csi(external_id=disk.id, volward=DELETE)
    site.apply().expect(0)
    site.remove("db")
    assert site.apply("--prune").expect(0).of("db") == ("deregister", "done")
    assert (site.ids(), disk.folder.exists()) == (["kept"], True)


def test_a_removal_is_undone_within_its_grace_and_final_after_it(site):
    site.csi("kept")

    def declare():
        site.csi(volward=DELETE | {"grace": "1h"})
        return site.apply("--prune").expect(0)

    def remove():
        site.remove("db")
        site.apply("--prune").expect(0)
        assert site.volume() is None

    declare()
    disk = site.mark()
    remove()
    site.skip(HOUR / 2)
    assert declare().of("db") == ("restore", "done")
    assert (site.ids(), site.disk(), site.has_data()) == (["db", "kept"], disk, True)
    remove()
    site.skip(HOUR)
    site.apply("--prune", "--max-destroy=0").expect(0)
    assert (site.ids(), disk.folder.exists()) == (["kept"], False)


def test_consent_can_be_taken_back_while_the_volume_is_paused(site, doomed):
    site.csi(parameters={"v": "2"}, volward={"paused": True})
    site.apply()
    site.remove("db")
    assert site.apply("--prune").expect(0).of("db") == ("retain", "done")


def test_max_destroy_stops_them_all_and_nothing_else(site):
    for name in "abc":
        site.csi(name, parameters={"v": "1"}, volward=DELETE)
    site.apply().expect(0)
    site.remove("a")
    site.remove("b")
    site.csi("c", parameters={"v": "2"})
    site.csi("new")
    result = site.apply("--prune", "--max-destroy=2").expect(3)
    assert "--max-destroy 3" in result.words("c")
    assert (site.ids(), len(site.disks())) == (["a", "b", "c", "new"], 4)
    site.apply("--prune", "--max-destroy=3").expect(0)


SPOILERS = {
    "cut off in a block": lambda text: text[: text.index("attachment_mode")],
    "cut off after a line": lambda text: text[: text.index("namespace")],
    "emptied": lambda text: "",
    "commented out": lambda text: "# " + text.replace("\n", "\n# "),
    "misspelt": lambda text: text.replace("type", "tpye").replace("plugin_id", "plugn_id"),
    "merge markers": lambda text: f"<<<<<<< ours\n{text}=======\n>>>>>>> theirs\n",
    "zeroed": lambda text: "\0" * len(text),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_spoilt_file_is_no_removal(site, doomed, proxy, spoil):
    site.write("db.hcl", spoil((site.folder / "db.hcl").read_text()))
    problem = site.apply("--prune").expect(2).json["problems"][0]
    assert problem["file"].endswith("db.hcl")
    assert proxy.writes == []


def test_a_file_that_now_declares_something_else_is_no_removal(site, doomed):
    site.csi("other", file="db.hcl", volward=DELETE)
    assert "still there" in site.apply("--prune").expect(3).words("db")
    assert site.disk() == doomed


def test_an_error_in_any_file_suspends_pruning(site, doomed):
    (site.folder / "db.hcl").rename(site.folder / "moved.hcl")
    site.write("moved.hcl", 'type = "csi"\nid = "d')
    site.apply("--prune").expect(2)
    assert site.disk() == doomed


def test_an_excluded_or_linked_file_is_no_removal(site, doomed):
    site.apply("--prune", "--exclude=db.hcl").expect(0)
    (site.folder / "parked").mkdir()
    file = (site.folder / "db.hcl").rename(site.folder / "parked" / "db.hcl")
    site.apply("--prune", "--exclude=parked").expect(0)
    (site.folder / "db.hcl").symlink_to(file.rename(site.folder.parent / "db.hcl"))
    site.apply("--prune").expect(0)
    assert site.disk() == doomed


def test_an_empty_or_missing_tree_is_no_removal(site, doomed):
    site.remove("db")
    site.remove("kept")
    assert "no volume file at all" in site.apply("--prune").expect(3).words("db")
    site.folder.rmdir()
    site.apply("--prune").expect(2)
    assert site.disk() == doomed


def test_moving_files_and_folders_deletes_nothing(site, doomed, proxy):
    (site.folder / "deep").mkdir()
    (site.folder / "db.hcl").rename(site.folder / "deep" / "renamed.volume")
    site.apply("--prune").expect(0)
    site.folder = site.folder.rename(site.folder.with_name("elsewhere"))
    site.apply("--prune").expect(0)
    assert proxy.volume_writes == []


def test_another_source_or_a_part_of_it_cannot_prune(site, doomed):
    site.run("apply", site.folder / "kept.hcl", "--prune").expect(3)
    site.folder = shutil.copytree(site.folder, site.folder.with_name("copy"))
    site.remove("db")
    assert "--new-source" in site.apply("--prune").expect(3).words("db")
    assert site.disk() == doomed
    site.apply("--prune", "--new-source").expect(0)
    assert site.ids() == ["kept"]


def test_a_stale_checkout_cannot_prune_or_recreate_and_another_clone_can(site):
    def commit():
        git(site.folder, "add", ".")
        git(site.folder, "commit", "-qm", "Edit")

    git(site.folder, "init", "-q")
    git(site.folder, "remote", "add", "origin", "git@git.example.invalid:Ops/volumes.git")
    site.csi("kept", parameters={"v": "1"})
    commit()
    site.csi("kept", parameters={"v": "2"})
    site.csi(volward=DELETE)
    commit()
    result = site.apply("--new-source").expect(0)
    assert result.json["revision"] == git(site.folder, "rev-parse", "HEAD")
    disks = site.disks()

    site.folder = shutil.copytree(site.folder, site.folder.with_name("clone"))
    git(
        site.folder, "remote", "set-url", "origin", "https://me:pw@git.example.invalid/ops/volumes/"
    )
    git(site.folder, "checkout", "-q", "HEAD~")
    result = site.apply("--prune").expect(3)
    for name in ("db", "kept"):
        assert "lacks commit" in result.words(name)
        assert "Pull first" in result.words(name)
    assert site.disks() == disks
    git(site.folder, "checkout", "-q", "-")
    site.remove("db")
    commit()
    site.apply("--prune").expect(0)
    assert site.ids() == ["kept"]


def test_another_default_namespace_is_an_error_for_files_that_name_none(site):
    site.csi(namespace=None, volward=DELETE)
    site.csi("named", volward=DELETE)
    site.csi("kept")
    site.apply(NOMAD_NAMESPACE=site.ns).expect(0)
    site.remove("named")
    (problem,) = site.apply("--prune").expect(2).json["problems"]
    assert f"NOMAD_NAMESPACE={site.ns}" in problem["message"]
    assert len(site.disks()) == 3


def test_a_removed_disk_that_comes_back_under_a_new_id_is_told_as_a_rename(site):
    site.csi("kept")
    site.csi(volward={"on_remove": "delete"})
    site.apply().expect(0)
    disk = site.mark()
    site.remove("db")
    site.apply("--prune").expect(0)
    site.csi("new", volward={"renamed_from": "db"})
    assert (site.apply().expect(0).of("new"), site.disk("new")) == (("rename", "done"), disk)


def test_a_rename_keeps_the_disk_with_no_copy_and_no_delete(site, doomed):
    site.claim()
    site.remove("db")
    site.csi("new", name=site.name("db"))
    assert 'renamed_from = "db"' in site.apply().expect(3).words("new")
    site.csi("new", volward=DELETE | {"renamed_from": "db"})
    assert site.apply("--prune").expect(1).of("new") == ("rename", "waiting")
    site.release()
    assert site.apply("--prune").expect(0).of("new") == ("rename", "done")
    site.csi("new", volward=DELETE)
    assert site.apply("--prune").expect(0).of("new") == ("none", "in_sync")
    assert (site.ids(), site.disk("new"), len(site.calls())) == (["kept", "new"], doomed, 2)
    site.csi("db")
    assert f"{site.ns}/new" in site.apply().expect(3).words("db")


def test_a_create_that_never_reached_nomad_is_named_when_its_file_goes(site, doomed):
    site.fail("CreateVolume", "UNAVAILABLE")
    site.csi("new", volward=DELETE)
    site.apply()
    site.heal()
    site.remove("new")
    calls = len(site.calls())
    assert f"a disk named {site.name('new')}" in site.apply("--prune").expect(0).words("new")
    assert (len(site.calls()), len(site.apply("--prune").json["volumes"])) == (calls, 2)


def test_a_removal_that_will_not_happen_is_said_by_diff_by_apply_and_by_the_loop(site):
    site.csi()
    site.csi("old")
    site.apply().expect(0)
    site.remove("old")
    for done in (site.diff(), site.apply()):
        (warning,) = done.expect(0).json["problems"]
        assert warning["message"].startswith("file removed; pruning is off")
    assert site.diff("--prune").expect(1).json["problems"] == []

    loop = site.loop()
    eventually(lambda: "pruning is off" in site.run("status").out, "the loop's warning")
    (warning,) = site.diff("--prune").expect(1).json["problems"]
    assert "pruning is off in the loop" in warning["message"]
    loop.stop()
    assert site.diff("--prune").expect(1).json["problems"] == []
