"""`run --new-source` accepts a new source once, at its start."""

from types import SimpleNamespace

import pytest

from sandbox.cluster import eventually
from support.command import git
from support.repository import Repository
from volward.daemon.new_source import LAPSES_AFTER, Facts, why_expired

DELETE = {"on_remove": "delete", "grace": "1h"}


@pytest.fixture
def source(site):
    """An applied history, which `rewrite` replaces by one that lacks a volume."""
    repo = Repository(site)
    for name in ("db", "first", "second"):
        site.csi(name, volward=DELETE)
    repo.push()
    site.apply().expect(0)

    def rewrite(without):
        site.remove(without)
        git(repo.work, "commit", "-qa", "--amend", "-m", f"Without {without}")
        repo.send(commit := git(repo.work, "rev-parse", "HEAD"))
        return commit

    def loop(*flags, **env):
        how = "--path=volumes", "--interval=200ms", "--prune"
        return site.loop(*how, *flags, source=repo.url, **env)

    return SimpleNamespace(repo=repo, rewrite=rewrite, loop=loop)


def is_blocked(site, loop, volume):
    return loop.until(volume, "blocked")["cause"] == "untrusted_source" and volume in site.ids()


def await_acceptance(site, loop):
    eventually(lambda: loop.events("new_source.accepted"), "the flag to be spent")
    eventually(lambda: f"volward/{site.ns}/accepted" in site.variables(), "its record")


def test_the_first_whole_pass_accepts_a_new_source_and_no_later_one(site, source, proxy):
    source.rewrite("first")
    proxy.before = lambda asked: (500, b"down") if asked.path.endswith("/source") else None
    loop = source.loop("--new-source")
    eventually(lambda: loop.events("pass.failed"), "a pass to fail")
    proxy.before = lambda asked: None
    await_acceptance(site, loop)
    assert "first" not in site.ids()
    source.rewrite("second")
    assert is_blocked(site, loop, "second")


def test_a_pass_that_can_read_no_volume_file_does_not_spend_the_flag(site, source):
    for name in ("db", "second"):
        site.write(f"{name}.hcl", 'type = "csi"\n{')
    source.rewrite("first")
    loop = source.loop("--new-source")
    eventually(lambda: loop.status["problems"], "the errors")
    for name in ("db", "second"):
        site.csi(name, volward=DELETE)
    source.repo.push()
    eventually(lambda: "first" not in site.ids(), "the removal")
    assert loop.events("new_source.ignored") == []


def test_a_standby_uses_the_flag_if_no_leader_has_and_the_next_one_does_not(site, source):
    old = source.loop()
    source.rewrite("first")
    assert is_blocked(site, old, "first")
    copies = [source.loop("--new-source") for _ in range(2)]
    eventually(lambda: all(each.get("/readyz").ok for each in copies), "the standbys")
    assert old.stop() == 0
    (leader,) = eventually(lambda: [e for e in copies if e.events("leader.elected")], "a leader")
    await_acceptance(site, leader)
    assert ("first" in site.ids(), leader.stop()) == (False, 0)
    (last,) = [each for each in copies if each is not leader]
    (ignored,) = eventually(lambda: last.events("new_source.ignored"), "the takeover")
    assert "has used it" in ignored["reason"]


def test_a_standby_does_not_accept_a_history_that_came_after_its_start(site, source):
    leader = source.loop()
    leader.until("db", "in_sync")
    standby = source.loop("--new-source", VOLWARD_CACHE_DIR=str(site.folder.parent / "own"))
    eventually(lambda: standby.events("source.first_read"), "the standby's first poll")
    source.rewrite("first")
    assert leader.stop() == 0
    (ignored,) = eventually(lambda: standby.events("new_source.ignored"), "the takeover")
    assert ("rewritten" in ignored["reason"], is_blocked(site, standby, "first")) == (True, True)


def test_a_task_that_restarts_is_no_new_start_but_a_command_typed_again_is(site, source):
    as_task = site.privileged_task_env()
    source.rewrite("first")
    loop = source.loop("--new-source", **as_task)
    await_acceptance(site, loop)
    assert ("first" in site.ids(), loop.stop()) == (False, 0)

    source.rewrite("second")
    restarted = source.loop("--new-source", **as_task)
    assert (is_blocked(site, restarted, "second"), restarted.stop()) == (True, 0)
    source.loop("--new-source")
    eventually(lambda: "second" not in site.ids(), "the removal")


def test_an_observer_goes_on_showing_what_the_flag_would_do(site, source):
    loop = source.loop("--new-source", "--dry-run")
    for volume in ("first", "second"):
        source.rewrite(volume)
        assert loop.until(volume, "ready")["action"] == "delete"


def test_the_flag_lapses():
    assert not why_expired(Facts(LAPSES_AFTER - 1, was_used=False, has_same_history=True))
    assert "hour" in why_expired(Facts(LAPSES_AFTER + 1, was_used=False, has_same_history=True))
