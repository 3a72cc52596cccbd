"""`volward run --state-branch`."""

import json
import subprocess
import threading

import pytest

from agents.test_state import V1, V2, lose_everything, recreated
from sandbox.cluster import eventually
from support.command import PROGRAM, git
from support.repository import Repository
from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.daemon.backup import StateBranchWriter
from volward.source.access import Access
from volward.source.branch import Branch

FLAGS = "--path=volumes", "--interval=200ms", "--state-branch=state"


def tip(repo):
    return git(repo.bare, "for-each-ref", "--format=%(objectname)", "refs/heads/state")


def saved(site, repo):
    return tip(repo) and git(repo.bare, "show", f"state:{site.ns}.json")


def await_backup(site, repo, loop):
    def is_saved():
        text, told = saved(site, repo), loop.status["backup"]
        same = text and json.loads(text) == site.run("state", "export").json
        return same and told == {"branch": "state", "commit": tip(repo), "error": ""}

    eventually(is_saved, "the backup")
    return tip(repo)


def no_backup(site):
    ledger = f'path "volward/{site.ns}/*" {{ capabilities = ["read", "list"] }}'
    token = site.reader(f'namespace "default" {{ variables {{ {ledger} }} }}')
    found = site.run("audit", site.folder, "--format=json", NOMAD_TOKEN=token).json["findings"]
    return [each["message"] for each in found if each["kind"] == "no_backup"]


@pytest.fixture
def save_once(site, monkeypatch, tmp_path):
    """What a leader does at the end of its term. Gives the error, if any."""
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)

    def save(repo, *, leads=True):
        branch, over = Branch(repo.url, "state", "main", tmp_path, Access()), threading.Event()
        over.set()
        with Nomad() as nomad:
            backup = StateBranchWriter(
                branch, Variables(nomad, "default", site.ns), 1, lambda: None
            )
            backup.run(over, lambda: leads)
        return backup.status.error

    return save


def test_each_change_is_committed_and_a_failed_push_holds_up_nothing(site):
    repo = Repository(site)
    site.csi(parameters=V1)
    repo.push()
    loop = site.loop(*FLAGS, source=repo.url)
    loop.until("db", "in_sync")
    first = await_backup(site, repo, loop)
    site.run("status", "--wait", repo.push("No volume changes")).expect(0)

    hook = repo.bare / "hooks" / "update"
    hook.write_text('#!/bin/sh\n[ "$1" != refs/heads/state ] || { echo protected; exit 1; }\n')
    hook.chmod(0o755)
    site.csi(parameters=V2)
    followed = repo.push()
    site.run("status", "--wait", followed).expect(0)
    eventually(lambda: "protected" in site.run("status").expect(0).out, "the failure")
    assert (tip(repo), len(site.retired())) == (first, 1)
    assert "protected" in loop.get("/").text
    assert loop.metric("volward_backup_failing") == 1
    assert "its backup fails" in no_backup(site)[0]

    hook.unlink()
    await_backup(site, repo, loop)
    eventually(lambda: not no_backup(site), "the status")
    assert loop.stop() == 0
    assert git(repo.bare, "rev-parse", "main") == followed
    assert git(repo.bare, "rev-parse", "state^") == first
    assert git(repo.bare, "ls-tree", "--name-only", "state") == f"{site.ns}.json"

    site.loop("--path=volumes", source=repo.url)
    assert "no backup of it is set" in eventually(lambda: no_backup(site), "the finding")[0]


def test_a_push_that_hangs_holds_up_no_pass(site):
    repo = Repository(site)
    site.csi()
    repo.push()
    hook, reached = repo.bare / "hooks" / "update", repo.work / "reached"
    wait = f"touch {reached}; while [ -e {hook} ]; do sleep 0.1; done"
    hook.write_text(f'#!/bin/sh\n[ "$1" != refs/heads/state ] || {{ {wait}; }}\n')
    hook.chmod(0o755)
    try:
        loop = site.loop(*FLAGS, source=repo.url)
        eventually(reached.exists, "the push")
        site.csi("other")
        site.run("status", "--wait", repo.push(), "--timeout=60s").expect(0)
        assert (site.ids(), tip(repo)) == (["db", "other"], "")
    finally:
        hook.unlink()
    await_backup(site, repo, loop)


def test_with_a_full_branch_nothing_is_created_until_it_is_imported(site, save_once):
    repo = Repository(site)
    repo.push()
    assert no_backup(site) == []
    old, new = recreated(site)
    assert new.name in no_backup(site)[0]
    site.csi("fresh")
    repo.push()
    assert save_once(repo) == ""
    before = tip(repo)
    lose_everything(site)

    loop = site.loop(*FLAGS, source=repo.url)
    told = loop.until_error("state import")
    eventually(lambda: loop.status["backup"]["error"], "the backup's own look")
    assert (site.ids(), tip(repo)) == ([], before)

    advice = told["error"].partition("In a clone: ")[2]
    advice = advice.replace("volward state", f"{PROGRAM[0]} -m volward state")
    subprocess.run(advice, shell=True, check=True, cwd=repo.work)
    eventually(lambda: len(site.ids()) == 3, "the volumes")
    assert (site.disk(), site.disk(*site.retired())) == (new, old)
    loop.until("fresh", "in_sync")
    await_backup(site, repo, loop)


def test_with_no_ledger_a_branch_that_cannot_be_read_is_no_fresh_start(site, save_once):
    repo = Repository(site)
    site.csi()
    repo.push()
    (repo.work / f"{site.ns}.json").write_text("{")
    git(repo.work, "add", f"{site.ns}.json")
    git(repo.work, "push", "-q", "origin", f"{repo.commit()}:refs/heads/state")
    loop = site.loop(*FLAGS, source=repo.url)
    loop.until_error("is cut off")
    assert (loop.stop(), site.ids()) == (0, [])
    site.apply().expect(0)
    assert "is not overwritten" in save_once(repo)
    assert saved(site, repo) == "{"


def test_no_commit_is_made_without_a_change_or_by_a_copy_that_no_longer_leads(site, save_once):
    repo = Repository(site)
    site.csi()
    start = repo.push()
    assert (save_once(repo), tip(repo)) == ("", "")
    git(repo.bare, "branch", "state", "main")
    site.apply().expect(0)
    assert (save_once(repo, leads=False), tip(repo)) == ("this copy no longer leads", start)
    assert save_once(repo) == ""
    assert git(repo.bare, "diff", "--name-only", "main", "state") == f"{site.ns}.json"
    first = tip(repo)
    repo.push("No volume changes")
    site.apply().expect(0)
    assert (save_once(repo), tip(repo)) == ("", first)

    site.run("state", "forget", "db").expect(0)  # an empty ledger, but not a lost one
    assert (save_once(repo), json.loads(saved(site, repo))["entries"]) == ("", [])
