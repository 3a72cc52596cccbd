"""Fetching from a large repository, and over a slow line."""

import random
import sys

import pytest

from support.command import git
from support.files import MIB, csi_file
from volward.source import cache
from volward.source import git as git_command
from volward.source.git import NoAnswerError
from volward.source.remote import Access, Remote

pytestmark = pytest.mark.programs
# In place of ssh: passes on 8 KiB at a time, and after a number of bytes nothing.
_LINE = """
import os, subprocess, sys, time
pause, left = float(sys.argv[1]), int(sys.argv[2])
server = subprocess.Popen(sys.argv[-1], shell=True, stdout=subprocess.PIPE)
while data := os.read(server.stdout.fileno(), 8192):
    left -= os.write(1, data)
    time.sleep(pause if left > 0 else 600)
"""


def allow_filters(repo):
    git(repo.bare, "config", "uploadpack.allowFilter", "true")


def unrelated(repo, name, size):
    (repo.work / name).write_bytes(random.Random(name).randbytes(size))
    git(repo.work, "add", name)
    return repo.push()


def remote(repo, url=None):
    return Remote(url or repo.url, "main", "volumes", repo.work / "cache", Access())


def over_a_line(repo, monkeypatch, pause, until=1 << 40):
    (script := repo.work / "line.py").write_text(_LINE)
    monkeypatch.setenv("GIT_SSH_COMMAND", f"{sys.executable} {script} {pause} {until}")
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    return remote(repo, f"ssh://localhost{repo.bare}")


def cached(repo):
    return sum(each.stat().st_size for each in (repo.work / "cache").rglob("*") if each.is_file())


def texts(tree):
    return [file.read().decode() for file in tree.files]


def test_a_slow_fetch_goes_on_while_bytes_flow(repo, monkeypatch):
    monkeypatch.setattr(git_command, "TIMEOUT", 3)
    commit = unrelated(repo, "large", MIB)
    source = over_a_line(repo, monkeypatch, pause=0.05)  # over twice the timeout
    source.fetch()
    assert source.tree().revision == commit


def test_a_fetch_that_stalls_is_given_up_and_leaves_no_litter(repo, monkeypatch):
    monkeypatch.setattr(git_command, "TIMEOUT", 3)
    unrelated(repo, "large", 2 * MIB)
    with pytest.raises(NoAnswerError):
        over_a_line(repo, monkeypatch, pause=0, until=MIB).fetch()
    assert cached(repo) < MIB / 8


def test_only_the_blobs_that_are_read_are_fetched(repo):
    allow_filters(repo)
    applied = unrelated(repo, "large.json", 2 * MIB)
    (repo.work / "volumes/db.hcl").write_text(last := csi_file(capacity_min="2GiB"))
    repo.push()
    (repo.work / "volumes/db.hcl").unlink()
    (repo.work / "volumes/new.hcl").write_text(new := csi_file("new", namespace="n"))
    repo.push()
    source = remote(repo)
    source.fetch()
    assert texts(source.tree()) == [new]
    assert [texts(each) for each in source.tree().last_versions(applied, ())] == [[last]]
    assert cached(repo) < MIB / 8

    repo.bare.rename(repo.work / "down")
    assert texts(remote(repo).tree()) == [new]


def test_a_server_that_filters_but_sends_no_single_blob_is_fetched_whole(repo, monkeypatch):
    allow_filters(repo)
    repo.push()
    source = over_a_line(repo, monkeypatch, pause=0)  # which speaks the older protocol
    source.fetch()
    assert texts(source.tree()) == [csi_file()]


@pytest.mark.parametrize("filters", [False, True])
def test_what_force_pushes_have_dropped_leaves_the_cache(repo, monkeypatch, filters):
    monkeypatch.setattr(cache, "SLACK", MIB // 4)
    if filters:
        allow_filters(repo)
    first, source, sizes = repo.push(), remote(repo), []
    for number in range(12):
        git(repo.work, "reset", "-q", "--hard", first)
        commit = unrelated(repo, f"volumes/{number}.json", MIB // 4)
        source.fetch()
        source.fetch()
        sizes.append(cached(repo))
        assert source.tree().revision == commit
    assert max(sizes) < 1.25 * MIB
