"""Commit statuses and comments, against a stand-in that answers as each forge's API does."""

from datetime import UTC, datetime, timedelta

import pytest

from sandbox.cluster import eventually
from support.forge import TOKEN, flags
from support.gitlab import GitLab
from support.receiver import HANG
from support.repository import Repository

ONE, TWO = {"tier": "1"}, {"tier": "2"}


def closed_window():
    hour = (datetime.now(UTC) + timedelta(hours=6)).hour
    return {"window": {"cron": f"0 {hour} * * *", "duration": "1h"}}


@pytest.mark.parametrize(
    ("kind", "path", "header", "body"),
    [
        (
            "github",
            "/api/v3/repos/ops/volumes",
            ("Authorization", "Bearer "),
            ("failure", "context"),
        ),
        ("gitea", "/api/v1/repos/ops/volumes", ("Authorization", "token "), ("failure", "context")),
        ("gitlab", "/api/v4/projects/ops%2Fvolumes", ("PRIVATE-TOKEN", ""), ("failed", "name")),
    ],
)
def test_apply_gives_its_commit_a_status_in_each_forges_words(
    site, forge, kind, path, header, body
):
    repo = Repository(site)
    site.csi("😀" + "x" * 150, file="db.hcl", name="db", namespace="absent")
    commit = repo.push()
    if kind == "gitlab":
        forge.answer = GitLab()

    site.apply(**flags(forge, kind)).expect(3)

    (sent,) = forge.taken
    assert (sent.path, sent.headers[header[0]]) == (f"{path}/statuses/{commit}", header[1] + TOKEN)
    assert (sent.json["state"], sent.json[body[1]]) == (body[0], f"volward/{site.ns}")
    assert (len(sent.json["description"]), "😀" in sent.json["description"]) == (140, False)


def test_a_commit_that_waits_says_until_when_and_gets_the_result_of_the_one_that_overtakes_it(
    site, forge
):
    repo = Repository(site)
    site.csi(parameters=ONE)
    first = repo.push()
    loop = site.loop("--path=volumes", "--interval=200ms", source=repo.url, **flags(forge))
    forge.until(first, "success")
    site.csi(parameters=TWO, volward=closed_window())
    waiting = repo.push()
    assert "db: its window opens at 20" in forge.until(waiting, "pending")

    assert loop.stop() == 0
    unseen = repo.commit()
    site.csi(parameters=TWO)
    last = repo.push()
    second = site.loop("--path=volumes", "--interval=200ms", source=repo.url, **flags(forge))

    forge.until(last, "success")
    assert all(
        forge.until(each, "success").startswith(f"with {last[:7]}") for each in (waiting, unseen)
    )
    site.deregister()
    eventually(site.volume, "the repair")
    second.stop()
    assert [each["state"] for each in forge.statuses(last)].count("success") == 1
    assert [each["state"] for each in forge.statuses(waiting)] == ["pending", "success"]
    assert TOKEN not in loop.log.read_text() + str(site.variables())


def test_a_broken_file_and_a_rejected_commit_fail_and_what_heals_succeeds(site, forge):
    repo = Repository(site)
    site.csi()
    site.fail("CreateVolume", "INVALID_ARGUMENT", detail="no such pool")
    failing = repo.push()
    site.loop("--path=volumes", "--interval=200ms", source=repo.url, **flags(forge))
    assert "no such pool" in forge.until(failing, "failure")
    site.heal()
    forge.until(failing, "success")
    site.write("db.hcl", 'type = "csi"\nid = ')
    assert "db.hcl:2" in forge.until(repo.push(), "failure")
    site.remove("db")
    assert "has no path volumes" in forge.until(repo.push(), "failure")


@pytest.mark.parametrize("trouble", [HANG, (429, {"Retry-After": "1"}), (502,)], ids=str)
def test_a_forge_in_trouble_delays_no_volume_and_gets_the_newest_status_later(site, forge, trouble):
    repo = Repository(site)
    site.csi()
    commit = repo.push()
    forge.answer = lambda request: trouble
    loop = site.loop("--path=volumes", source=repo.url, **flags(forge))
    loop.until("db", "in_sync")
    assert forge.taken == []
    retried = 'volward_deliveries_total{receiver="github",result="retried"}'
    eventually(lambda: loop.metric(retried), "a retry")
    forge.answer = lambda request: None
    forge.until(commit, "success")


def test_files_that_are_not_committed_give_no_commit_a_status(site, forge):
    repo = Repository(site)
    site.csi()
    repo.push()
    site.csi("more")
    site.apply(**flags(forge)).expect(0)
    assert forge.requests == []


def test_a_forge_needs_its_token(site, forge):
    site.csi()
    refused = site.apply(**flags(forge) | {"VOLWARD_FORGE_TOKEN": ""}).expect(2)
    assert ("VOLWARD_FORGE_TOKEN" in refused.err, site.ids()) == (True, [])
