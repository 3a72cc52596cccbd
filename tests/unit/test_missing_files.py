"""What a source can tell about a file that is not there."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from support.command import git
from support.files import csi_file
from volward.manifest.loader import Loader
from volward.model.spec import Unsettled
from volward.source import folder
from volward.source.git import GitError
from volward.source.remote import Access, Remote


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(folder, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def checkout(repo):
    return folder.read([str(repo.work / "volumes")])


def remote(repo):
    repo.send("HEAD")
    source = Remote(repo.url, "main", "volumes", repo.work / "cache", Access())
    source.fetch()
    return source.tree()


either = pytest.mark.parametrize("read", [checkout, remote])


def write(repo, name, on_remove=None):
    path = repo.work / "volumes" / f"{name}.hcl"
    path.parent.mkdir(exist_ok=True)
    settings = {"volward": {"on_remove": on_remove}} if on_remove else {}
    path.write_text(csi_file(path.stem, **settings))
    return repo.commit()


def remove(repo, name):
    (repo.work / "volumes" / f"{name}.hcl").unlink()
    return repo.commit()


def consents(trees):
    specs = (spec for tree in trees for spec in Loader("default").load(tree).specs)
    return [(spec.path, spec.settings.on_remove) for spec in specs]


def causes(tree, clock, *moments):
    found = []
    for clock.seconds in moments:
        unsettled = tree.unsettled()
        found.append(unsettled and unsettled.cause)
    return found


def test_a_folder_settles_once_two_reads_agree_and_only_while_it_stays_so(repo, clock):
    tree = checkout(repo)
    assert causes(tree, clock, 0, 2.9, 3) == ["read_once", "read_once", None]
    assert causes(tree, clock, 9) == [None]
    write(repo, "more")
    assert causes(tree, clock, 10) == ["changed"]


def test_a_folder_that_changed_settles_when_it_is_back_for_two_reads(repo, clock):
    tree = checkout(repo)
    (repo.work / "volumes/more.hcl").touch()
    assert causes(tree, clock, 3) == ["changed"]
    (repo.work / "volumes/more.hcl").unlink()
    assert causes(tree, clock, 5, 6, 9) == ["changed", "read_once", None]


def test_a_folder_that_is_gone_has_changed(repo, clock):
    tree = checkout(repo)
    shutil.rmtree(repo.work / "volumes")
    assert causes(tree, clock, 3) == ["changed"]


@pytest.mark.parametrize(
    "marker",
    ["index.lock", "MERGE_HEAD", "rebase-merge", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG"],
)
def test_a_read_while_git_is_at_work_does_not_count(repo, clock, marker):
    (evidence := repo.work / ".git" / marker).touch()
    tree, unasked = checkout(repo), checkout(repo)
    clock.seconds = 10
    assert tree.unsettled() == Unsettled("git_at_work", str(evidence))
    evidence.unlink()
    assert causes(unasked, clock, 10, 12, 13) == ["read_once", "read_once", None]


def test_a_settled_folder_is_read_again_after_git_was_at_work(repo, clock):
    tree = checkout(repo)
    assert causes(tree, clock, 3) == [None]
    (lock := repo.work / ".git/index.lock").touch()
    assert causes(tree, clock, 4) == ["git_at_work"]
    lock.unlink()
    write(repo, "back")
    assert causes(tree, clock, 6) == ["changed"]


def test_git_at_work_shows_in_a_linked_worktree(repo):
    repo.commit()
    git(repo.work, "worktree", "add", "linked")
    tree = folder.read([str(repo.work / "linked/volumes")])
    git(repo.work / "linked", "bisect", "start")
    assert tree.unsettled().cause == "git_at_work"


def test_a_folder_that_moves_during_every_walk_never_settles(tmp_path, clock, monkeypatch):
    for name in ("a/moving", "b"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "a/moving/db.hcl").write_text(csi_file())
    scandir, ticks = os.scandir, iter(range(1000))

    def move_away_first(path):
        if (moving := tmp_path / path / "moving").exists():
            other = tmp_path / ("b" if moving.parent.name == "a" else "a")
            moving.rename(other / "moving")
            os.utime(other, (0, next(ticks)))  # the kernel's clock may not have moved on
        return scandir(path)

    monkeypatch.setattr(os, "scandir", move_away_first)
    tree = folder.read([str(tmp_path)])
    assert (tree.files, causes(tree, clock, 3, 6)) == ((), ["changed", "changed"])


def test_a_commit_is_settled_as_it_is(repo):
    repo.commit()
    assert remote(repo).unsettled() is None


@either
def test_the_last_version_comes_with_the_defaults_of_its_commit(repo, read):
    write(repo, "a", "delete")
    applied = write(repo, "deep/b")
    write(repo, "a", "retain")
    remove(repo, "a")
    (repo.work / "volward.hcl").write_text('volward { on_remove = "delete" }')
    git(repo.work, "add", "volward.hcl")
    repo.commit()
    git(repo.work, "rm", "volward.hcl")
    git(repo.work, "mv", "volumes/deep/b.hcl", "volumes/moved.hcl")
    latest = repo.commit()
    tree = read(repo)
    expected = [("volumes/deep/b.hcl", "delete"), ("volumes/a.hcl", "retain")]
    for since in (applied, "", "f" * 40):
        assert consents(tree.last_versions(since, ())) == expected
    assert tree.last_versions(latest, ()) == ()


@either
def test_a_path_is_found_whenever_it_went_and_only_its_latest_removal(repo, read):
    for on_remove in ("retain", "delete"):
        write(repo, "a", on_remove)
        latest = remove(repo, "a")
    paths = ["volumes/a.hcl", "volumes/db.hcl", "never.hcl", "/else/where.hcl", "../up.hcl", ""]
    assert consents(read(repo).last_versions(latest, paths)) == [("volumes/a.hcl", "delete")]


@either
@pytest.mark.parametrize("edited_on", ["main", "side"])
def test_a_merge_hides_no_edit(repo, read, edited_on):
    applied = write(repo, "a", "delete")
    git(repo.work, "branch", "side")
    git(repo.work, "checkout", edited_on)
    write(repo, "a", "retain")
    git(repo.work, "checkout", "side")
    remove(repo, "a")
    git(repo.work, "checkout", "main")
    git(repo.work, "merge", "--no-ff", "--no-commit", "-s", "ours", "side")
    remove(repo, "a")
    assert consents(read(repo).last_versions(applied, ()))[0] == ("volumes/a.hcl", "retain")


def test_a_stale_copy_on_a_merged_branch_is_no_last_version(repo):
    write(repo, "a", "retain")
    git(repo.work, "checkout", "-b", "side")
    write(repo, "unrelated")
    git(repo.work, "checkout", "main")
    applied = write(repo, "a", "delete")
    remove(repo, "a")
    git(repo.work, "merge", "-m", "Merge", "side")
    assert consents(checkout(repo).last_versions(applied, ())) == [("volumes/a.hcl", "delete")]


def test_a_deletion_that_is_not_committed_counts_also_with_no_remote(repo):
    latest = write(repo, "a", "delete")
    git(repo.work, "remote", "remove", "origin")
    (path := repo.work / "volumes/a.hcl").unlink()
    for tree in (checkout(repo), folder.read([str(repo.work)])):
        assert consents(tree.last_versions(latest, ())) == [(str(path), "delete")]


def test_a_thousand_removals_cost_a_few_git_calls_once(repo, monkeypatch):
    paths = [f"volumes/v{number}.hcl" for number in range(1000)]
    for path in paths:
        (repo.work / path).write_text(path)
    repo.commit()
    git(repo.work, "rm", *paths)
    latest, tree = repo.commit(), checkout(repo)
    calls, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: calls.append(a) or start(*a, **k))
    for _ in range(3):
        (found,) = tree.last_versions(latest, paths)
    assert {file.read().decode() for file in found.files} == set(paths)
    assert len(calls) < 10


def test_no_repository_or_no_commit_is_no_history(repo, tmp_path_factory):
    for tree in (checkout(repo), folder.read([str(tmp_path_factory.mktemp("plain"))])):
        assert tree.last_versions("", ["volumes/a.hcl"]) == ()


@pytest.mark.parametrize("lost", ["HEAD", "HEAD~", "HEAD~^{tree}", "HEAD~:volumes/a.hcl"])
def test_a_history_that_git_cannot_read_is_an_error(repo, lost):
    applied = write(repo, "a", "delete")
    write(repo, "a", "retain")
    remove(repo, "a")
    name = git(repo.work, "rev-parse", lost)
    (repo.work / ".git/objects" / name[:2] / name[2:]).unlink()
    with pytest.raises(GitError):
        checkout(repo).last_versions(applied, ())
