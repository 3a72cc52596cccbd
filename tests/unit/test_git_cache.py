"""The bare cache of a remote: git runs on nothing else, and a damaged one is made again."""

import shutil
import subprocess

import pytest

from support.command import git
from support.files import csi_file
from volward.source import git as git_command
from volward.source.git import GitError
from volward.source.remote import Access, Remote

pytestmark = pytest.mark.programs


def remote(repo, ref="main"):
    return Remote(repo.url, ref, "volumes", repo.work / "cache", Access())


def fetched(source):
    source.fetch()
    return source.tree()


def cache_of(repo):
    (cache,) = (repo.work / "cache").iterdir()
    return cache


def empty(pattern):
    def damage(cache):
        files = [each for each in cache.glob(pattern) if each.is_file()]
        assert files
        for file in files:
            file.unlink()
            file.touch()

    return damage


def unpacked(cache):
    """So that a single object can be damaged."""
    packs = [each.read_bytes() for each in cache.glob("objects/pack/*.pack")]
    shutil.rmtree(cache / "objects/pack")
    for pack in packs:
        subprocess.run(["git", f"--git-dir={cache}", "unpack-objects"], input=pack, check=True)
    return cache


DAMAGE = {
    "empty HEAD": empty("HEAD"),
    "empty objects": empty("objects/**/*"),
    "empty refs": empty("refs/**/*"),
    "no objects": lambda cache: shutil.rmtree(cache / "objects"),
    "bad config": lambda cache: (cache / "config").write_bytes(b"\0[["),
    "stale lock": lambda cache: (cache / "refs/heads/main.lock").touch(),
    "deleted": shutil.rmtree,
}


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_one_fetch_heals_the_cache_and_leaves_the_repository_around_it_alone(
    repo, damage, restarted
):
    first, source = repo.push(), remote(repo)
    source.fetch()
    git(repo.work, "branch", "private")
    git(repo.work, "push", "origin", "HEAD:refs/heads/theirs")
    DAMAGE[damage](cache_of(repo))
    (repo.work / "volumes/more.hcl").write_text(csi_file("more"))
    second = repo.push()
    git(repo.work, "tag", "private-tag")
    git(repo.work, "checkout", "--detach")  # git refuses to fetch into the current branch
    refs = git(repo.work, "for-each-ref")

    tree = fetched(remote(repo) if restarted else source)
    assert tree.history == (second, first)
    assert [file.read().decode() for file in tree.files] == [csi_file(), csi_file("more")]
    assert git(repo.work, "for-each-ref") == refs
    git(cache_of(repo), "--git-dir=.", "fsck")


def test_the_last_good_commit_outlasts_a_failed_fetch_and_a_deleted_cache(repo):
    commit, source = repo.push(), remote(repo)
    source.fetch()
    repo.bare.rename(repo.work / "away")
    with pytest.raises(GitError, match="cannot fetch"):
        source.fetch()
    assert remote(repo).tree().revision == commit
    shutil.rmtree(repo.work / "cache")
    assert [file.read().decode() for file in source.tree().files] == [csi_file()]


def test_damage_that_only_the_history_shows_is_healed_by_the_next_fetch(repo):
    (gone := repo.work / "volumes/gone.hcl").write_text(csi_file("gone"))
    applied = repo.push()
    gone.unlink()
    repo.push()
    source = remote(repo)
    tree = fetched(source)
    blob = git(repo.work, "rev-parse", f"{applied}:volumes/gone.hcl")
    empty(f"objects/{blob[:2]}/{blob[2:]}")(unpacked(cache_of(repo)))
    with pytest.raises(GitError):
        tree.last_versions(applied, ())
    (last,) = fetched(source).last_versions(applied, ())
    assert [file.path for file in last.files] == ["volumes/gone.hcl"]


def test_a_commit_that_the_cache_has_lost_is_not_one_that_the_remote_lacks(repo):
    pinned = repo.commit()
    repo.commit()
    repo.push()
    remote(repo, pinned).fetch()
    shutil.rmtree(cache_of(repo) / "refs/volward")
    (unpacked(cache_of(repo)) / "objects" / pinned[:2] / pinned[2:]).unlink()
    assert fetched(remote(repo, pinned)).revision == pinned


def test_refs_that_are_deleted_during_a_fetch_are_no_rejection(repo, monkeypatch):
    commit, resolve = repo.push(), git_command.Repository.resolve

    def delete_refs_first(self, name):
        monkeypatch.setattr(git_command.Repository, "resolve", resolve)
        shutil.rmtree(cache_of(repo) / "refs/heads")
        return resolve(self, name)

    monkeypatch.setattr(git_command.Repository, "resolve", delete_refs_first)
    assert fetched(remote(repo)).revision == commit


def test_an_old_commit_is_known_again_once_a_deleted_cache_is_back(repo, monkeypatch):
    monkeypatch.setattr("volward.source.remote.HISTORY", 1)
    old, source = repo.commit(), remote(repo)
    repo.push()
    tree = fetched(source)
    shutil.rmtree(repo.work / "cache")
    assert not tree.descends_from(old)
    assert fetched(source).descends_from(old)


def test_a_cache_that_cannot_be_made_is_one_clear_line(repo):
    repo.push()
    (repo.work / "cache").touch()
    with pytest.raises(GitError, match=r"cannot make .*; set --cache-dir$"):
        remote(repo).fetch()
