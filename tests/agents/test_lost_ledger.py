"""Without the ledger, or with an old one, git's history shows which volumes got another disk."""

import shutil

import pytest

from support.command import git
from support.repository import Repository, with_a_history
from support.snapshots import data_in

pytestmark = pytest.mark.usefixtures("files_at_rest")


# Finding the commit


@pytest.fixture
def repo(tmp_path):
    return with_a_history(tmp_path)


# On real agents


def write(site, text, volume_id="db"):
    (site.disk(volume_id).folder / "data").write_text(text)


def recreated(site):
    """Gives the repository, the edit's commit, and an export from before and from after it."""
    repo, exports = Repository(site), []
    site.csi("plain")
    for v in "12":
        site.csi(parameters={"v": v})
        commit = repo.push(f"Version {v}")
        site.apply().expect(0)
        write(site, v)
        exports.append(site.folder.parent / f"export{v}.json")
        exports[-1].write_text(site.run("state", "export").expect(0).out)
    for volume_id in site.ids():
        site.deregister(volume_id)
    site.lose_ledger()
    return repo, commit, *exports


def expect_blocked(site, commit):
    for _ in range(2):  # by then the other volume has begun a new ledger
        result = site.apply().expect(3)
        assert (result["db"]["cause"], commit[:12] in result["db"]["reason"]) == (
            "ledger_lost",
            True,
        )
        assert "db" not in site.ids()
    assert "plain" in site.ids()


def test_a_recreated_volume_is_blocked_until_the_ledger_is_imported(site):
    _, commit, _, newest = recreated(site)
    expect_blocked(site, commit)
    assert "gap_after" in site.run("state", "export").out
    site.run("state", "import", newest).expect(0)
    site.apply().expect(0)
    assert data_in(site.disk()) == "2"
    assert "gap_after" not in site.run("state", "export").out


def test_an_export_from_before_the_edit_is_blocked_until_a_later_one_is_imported(site):
    _, commit, old, newest = recreated(site)
    site.run("state", "import", old).expect(0)
    expect_blocked(site, commit)
    site.run("state", "forget", "db").expect(0)
    site.apply().expect(3)
    site.run("state", "import", newest).expect(0)
    site.apply().expect(0)
    assert data_in(site.disk()) == "2"


def test_an_export_from_while_the_edit_waited_is_blocked(site):
    repo, saved = Repository(site), site.folder.parent / "export.json"
    site.csi(parameters={"v": "1"})
    repo.push()
    site.apply().expect(0)
    site.csi(parameters={"v": "2"})
    commit = repo.push()
    site.apply("--max-destroy=0").expect(3)
    saved.write_text(site.run("state", "export").out)
    site.deregister()
    site.lose_ledger()
    site.run("state", "import", saved).expect(0)
    assert commit[:12] in site.apply().expect(3)["db"]["reason"]


def test_one_run_with_new_source_lets_it_be_created(site):
    _, commit, *_ = recreated(site)
    expect_blocked(site, commit)
    assert commit[:12] in site.diff("--new-source").expect(1).words("db")
    assert commit[:12] in site.apply("--new-source").expect(0).words("db")
    assert site.apply().expect(0).of("db") == ("none", "in_sync")


@pytest.mark.parametrize("is_imported", [False, True])
def test_a_file_that_leaves_and_returns_is_still_blocked(site, is_imported):
    repo, commit, old, _ = recreated(site)
    if is_imported:
        site.run("state", "import", old).expect(0)
    expect_blocked(site, commit)
    site.remove("db")
    repo.push()
    site.apply("--prune").expect(0)
    site.csi(parameters={"v": "2"})
    repo.push()
    expect_blocked(site, commit)


def test_a_disk_that_was_registered_by_hand_and_left_again_lets_no_older_one_in(site):
    _, commit, old, _ = recreated(site)
    newest = next(each for each in site.disks() if data_in(each) == "2")
    site.run("state", "import", old).expect(0)
    expect_blocked(site, commit)
    site.cluster.cli("volume", "register", site.csi(file="by.hand", external_id=newest.id))
    assert site.apply().expect(3)["db"]["cause"] == "disk_lost"
    site.deregister()
    expect_blocked(site, commit)


def test_applying_one_other_file_first_lets_nothing_through(site):
    _, commit, *_ = recreated(site)
    site.run("apply", site.folder / "plain.hcl").expect(0)
    expect_blocked(site, commit)


@pytest.mark.parametrize("has_remote", [True, False])
def test_a_shallow_clone_is_deepened_where_it_can_be(site, has_remote):
    repo, commit, *_ = recreated(site)
    git(repo.work, "clone", "-q", "--depth=1", repo.url, clone := repo.work / "shallow")
    if not has_remote:
        shutil.rmtree(repo.bare)
    result = site.run("apply", clone / "volumes", "--format=json")
    assert (commit[:12] in result["db"]["reason"]) == has_remote
    assert ("this clone is shallow" in result.out) != has_remote


def test_the_loop_blocks_it_too(site):
    repo, commit, *_ = recreated(site)
    loop = site.loop("--path=volumes", source=repo.url)
    loop.until("plain", "in_sync", "done")
    assert commit[:12] in loop.until("db", "blocked")["reason"]
