"""A repository whose objects are named by SHA-256, and a default hash that is not the remote's."""

import shutil

import pytest

from support.command import git
from support.files import csi_file
from support.repository import Offline, Repository
from volward.source.branch import Branch
from volward.source.cache import Cache
from volward.source.remote import Access, Remote

pytestmark = pytest.mark.programs


@pytest.fixture(params=[("sha256", "sha1"), ("sha1", "sha256")], ids=lambda pair: pair[0])
def repo(request, tmp_path, monkeypatch):
    remotes, default = request.param
    monkeypatch.setenv("GIT_DEFAULT_HASH", remotes)
    made = Repository(Offline(tmp_path))
    git(made.bare, "config", "uploadpack.allowFilter", "true")
    monkeypatch.setenv("GIT_DEFAULT_HASH", default)
    return made


def remote(repo, ref="main"):
    return Remote(repo.url, ref, "volumes", repo.work / "cache", Access())


def fetched(source):
    source.fetch()
    return source.tree()


def test_the_loop_follows_it_with_its_history_through_a_new_cache(repo, monkeypatch):
    source, first = remote(repo), repo.push()
    assert fetched(source).revision == first

    (repo.work / "volumes/db.hcl").rename(repo.work / "volumes/log.hcl")
    (repo.work / "volumes/log.hcl").write_text(csi_file("log"))
    second = repo.push()
    tree = fetched(source)
    assert (tree.history, tree.descends_from(first)) == ((second, first), True)
    (removed,) = tree.last_versions(first, ["volumes/db.hcl"])
    assert [file.read() for file in removed.files] == [csi_file().encode()]

    (folder,) = (repo.work / "cache").iterdir()
    inode = folder.stat().st_ino
    monkeypatch.setattr(Cache, "is_oversized", lambda self: True)
    source.fetch()
    assert folder.stat().st_ino != inode
    assert remote(repo).tree().revision == second

    shutil.rmtree(folder)
    assert fetched(remote(repo, first)).revision == first


@pytest.mark.parametrize("head", ["main", "unborn"])
def test_the_state_branch_is_begun_and_continued(repo, head):
    commit = repo.push()
    git(repo.bare, "symbolic-ref", "HEAD", f"refs/heads/{head}")
    assert fetched(remote(repo)).revision == commit
    branch = Branch(repo.url, "state", "main", repo.work / "cache", Access())
    for before, text in ((None, "one"), (b"one", "two")):
        with branch.fetched() as tip:
            assert tip.read("state.json") == before
            branch.push(tip, tip.next_commit("state.json", text, "Save"))
    assert git(repo.bare, "show", "state:state.json") == "two"
