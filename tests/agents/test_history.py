"""`history` and `show`: each thing done is on record once, with what an incident asks."""

import json

import pytest

from sandbox.cluster import eventually
from support import stories
from support.command import git
from support.files import GIB
from support.repository import Repository
from support.service import RESTARTS
from support.trial import KILL, Trial, try_each
from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.model.history import Event
from volward.model.volume import Key
from volward.state import history

pytestmark = pytest.mark.usefixtures("files_at_rest")
ONE, TWO = {"tier": "1"}, {"tier": "2"}


def events(site, *volume, **env):
    return site.run("history", *volume, "--format=json", **env).expect(0).json


def outline(found):
    return [(each["id"], each["action"], each["state"]) for each in found]


def test_a_volumes_life_with_the_commit_and_the_author_of_each_edit(site):
    repo, settings = Repository(site), {"on_remove": "delete", "grace": "1h"}
    site.csi("kept")

    def edit(author, subject):
        commit = repo.commit(subject, "-c", f"author.name={author}")
        repo.push("An unrelated commit, in the same push")
        site.apply("--prune").expect(0)
        return commit, author, subject

    site.csi(capacity_min="1GiB", parameters=ONE, volward=settings)
    made = edit("team-a", "Add db")
    old = site.disk()
    site.csi(capacity_min="2GiB", parameters=ONE, volward=settings)
    grown = edit("team-b", "Grow db")
    site.deregister()
    site.apply().expect(0)
    site.csi(capacity_min="2GiB", parameters=TWO, volward=settings)
    moved = edit("team-c", "Move db")
    new = site.disk()
    site.remove("db")
    removed = edit("team-d", "Drop db")
    site.skip(3601)
    site.apply("--prune").expect(0)
    site.apply("--prune").expect(0)

    found = events(site, "db", NOMAD_TOKEN=site.token("diff"))

    actions = ["create", "expand", "restore", "recreate", "delete", "delete"]
    assert outline(found) == [("db", action, "done") for action in actions]
    told = [(each["revision"], each["author"], each["subject"]) for each in found]
    assert [told[n] for n in (0, 1, 3, 4)] == [made, grown, moved, removed]
    assert [found[n]["author"] for n in (2, 5)] == ["", ""]
    assert [each["data"] for each in found[3:]] == ["copied", "retired", "erased"]
    assert {"field": "capacity_min", "from": GIB, "to": 2 * GIB} in found[1]["changes"]
    assert (found[3]["old_disk"], found[3]["disk"]) == (old.id, new.id)
    assert site.disk(found[3]["retired_as"]) is old
    assert [each["time"] for each in found] == sorted(each["time"] for each in found)
    assert len(events(site)) == 7
    text = site.run("history", f"{site.ns}/db").out
    assert f"the old disk {old.id} was kept as volward-retired-db-" in text
    assert f"commit {moved[0][:12]} by team-c: Move db" in text
    outcomes = [line.split("  ")[1] for line in text.splitlines() if line[:2] == "20"]
    assert (outcomes[-2:], "GONE" in text) == (["retired", "old disk purged"], False)
    assert found[5]["purged"] == found[4]["retired_as"]
    assert outline(events(site, found[3]["retired_as"])) == [("db", "recreate", "done")]


def test_a_change_that_waited_is_its_authors_and_not_that_of_who_let_it_go_on(site):
    repo = Repository(site)
    site.csi(parameters=ONE)
    for author, fields in {"a": {}, "b": {"volward": {"paused": True}}, "c": {}}.items():
        site.csi(parameters=ONE if author == "a" else TWO, **fields)
        repo.push("Edit", "-c", f"author.name=team-{author}")
        site.apply().expect(0)
    assert [each["author"] for each in events(site)] == ["team-a", "team-b"]


def test_an_edit_inside_a_block_is_its_authors_and_not_that_of_who_wrote_the_block(site):
    repo = Repository(site)
    for author, mode in {"a": "single-node-writer", "b": "single-node-reader-only"}.items():
        site.csi(capability={"access_mode": mode, "attachment_mode": "file-system"})
        repo.push("Edit", "-c", f"author.name=team-{author}")
        site.apply().expect(0)
    assert [each["author"] for each in events(site)] == ["team-a", "team-b"]


def test_a_lookup_that_finds_nothing_says_what_may_be_meant(site):
    site.csi("first", parameters=ONE)
    site.apply().expect(0)
    site.csi(
        "second",
        file="first.hcl",
        name=site.name("first"),
        parameters=ONE,
        volward={"renamed_from": "first"},
    )
    site.apply().expect(0)
    assert [each["action"] for each in events(site, "first")] == ["create", "rename"]
    assert "did you mean second" in site.run("history", "secnod").expect(0).err
    for command in (["history", "second"], ["show", "second", site.folder]):
        assert f"--name {site.ns}" in site.run(*command, "--name=another").err

    site.write("first.hcl", 'type = "csi"\ncapacty {')
    (shown,) = site.run("show", "second", site.folder, "--format=json").json["volumes"]
    assert (shown["state"], "first.hcl:2" in shown["reason"]) == ("failed", True)


def test_the_page_of_a_volume_that_was_removed_has_its_old_disk(site):
    site.csi(volward={"on_remove": "delete"})
    site.csi("log", volward={"per_alloc": {"count": 2}})
    site.apply().expect(0)
    site.remove("db")
    site.apply("--prune").expect(0)
    loop = site.loop()
    eventually(lambda: loop.metric('volward_passes_total{result="in_sync"}'), "the first pass")
    found = loop.get(f"/api/volume?id={site.ns}/db").json()
    assert [each["id"] for each in found["retired"]] == site.retired()
    assert "log[1]" in loop.get("/volume?id=log").text


def test_it_tells_which_job_was_stopped_and_for_how_long(site):
    if site.cluster.version < (1, 9):
        pytest.skip("no job is stopped before Nomad 1.9")
    site.csi(parameters=ONE, volward=RESTARTS)
    site.apply().expect(0)
    site.claim()
    site.csi(parameters=TWO, volward=RESTARTS)
    site.fail("CreateVolume", "INVALID_ARGUMENT")
    site.apply().expect(3)
    site.apply().expect(3)
    site.heal()
    site.csi(parameters={"tier": "3"}, volward=RESTARTS)
    site.intercept("CreateVolume", lambda _: site.skip(100))
    site.apply().expect(0)

    _, refused, done = events(site)

    assert (refused["state"], refused["data"], done["state"]) == ("blocked", "kept", "done")
    assert [stop["job"] for each in (refused, done) for stop in each["stops"]] == ["app", "app"]
    assert refused["stops"][0]["seconds"] < 100 <= done["stops"][0]["seconds"]
    assert "job app was down for 1m" in site.run("history").out


def test_a_failure_is_written_once_however_often_it_is_tried_and_holds_no_secret(site):
    site.csi(secrets={"key": "hunter2"}, mount_options={"mount_flags": ["password=hunter3"]})
    site.fail("CreateVolume", "INVALID_ARGUMENT", detail="hunter2 is wrong")
    site.apply().expect(2)
    site.apply().expect(2)
    site.heal()
    site.apply().expect(0)
    site.csi(secrets={"key": "hunter4"}, mount_options={"mount_flags": ["password=hunter5"]})
    site.apply().expect(0)

    expected = [("db", "create", "failed"), ("db", "create", "done"), ("db", "update", "done")]
    assert outline(events(site)) == expected
    assert "hunter" not in json.dumps(site.variables()) + site.run("show", "db", site.folder).out


def test_a_growth_beside_a_blocked_edit_is_on_record_and_so_is_a_past_under_another_id(site):
    site.csi(capacity_min="1GiB", parameters=ONE)
    site.apply().expect(0)
    site.csi(capacity_min="2GiB", parameters=TWO, volward={"recreate": "never"})
    site.apply().expect(3)
    site.remove("db")
    site.csi("new", capacity_min="2GiB", parameters=ONE, volward={"renamed_from": "db"})
    site.apply().expect(0)

    expected = [("db", "create", "done"), ("db", "expand", "done"), ("new", "rename", "done")]
    assert outline(events(site, "new")) == expected


def test_a_persons_own_commands_are_on_record(site):
    site.csi(parameters=ONE)
    site.apply().expect(0)
    site.csi(parameters=TWO)
    site.apply().expect(0)
    site.csi(parameters=ONE)
    site.run("retired", "restore", "db", site.folder).expect(0)
    site.run("retired", "purge", "db").expect(0)
    *_, restored, purged = events(site, "db")
    assert outline([restored, purged]) == [("db", "restore", "done"), ("db", "delete", "done")]
    assert (purged["data"], "@" in purged["by"], bool(restored["retired_as"])) == (
        "erased",
        True,
        True,
    )


def test_an_adoption_and_a_file_that_is_not_committed_name_no_commit(site):
    repo = Repository(site)
    site.csi(capacity_min="1GiB")
    repo.push()
    site.cluster.cli("volume", "create", site.folder / "db.hcl")
    site.apply().expect(0)
    assert events(site) == []
    git(repo.work, "remote", "remove", "origin")
    site.csi(capacity_min="2GiB")
    site.apply("--new-source").expect(0)
    assert [(each["author"], each["revision"]) for each in events(site)] == [("", "")]


@pytest.mark.long
@pytest.mark.parametrize(
    ("story", "action"),
    [("create", "create"), ("expand", "expand"), ("clone", "recreate"), ("remove", "delete")],
)
def test_a_kill_at_any_write_loses_no_event_and_doubles_none(
    cluster, forks, new_site, story, action
):

    def new_trial(fault, at):
        return Trial(new_site(cluster), forks, "folders", fault, at)

    def told(trial):
        site = trial.site
        site.apply = lambda: trial.calmly("apply", site.folder)
        stories.begin(site)
        getattr(stories, story)(site)
        trial.apply().expect(0)
        found = trial.calmly("history", "db").json
        before = [] if story == "create" else ["create"]
        purge = ["delete"] * (story == "remove")
        assert outline(found) == [("db", each, "done") for each in (*before, action, *purge)]

    assert try_each(told, new_trial, [KILL], seed=story, sample=2) >= 2


def test_the_oldest_events_make_way(site, monkeypatch):
    monkeypatch.setattr(history, "PAGES", 3)
    variables = Variables(Nomad(site.env), "default", site.ns)
    key = Key("csi", site.ns, "db")
    made = [Event(serial=str(n), volume=key, action="update", reason="x" * 500) for n in range(900)]
    for start in range(0, 900, 150):
        history.HistoryStore(variables).save(variables.listing()[0], made[start : start + 150], {})

    kept = list(history.HistoryStore(variables).read(variables.listing()[0]))

    assert kept == made[-len(kept) :]
    assert (200 < len(kept) < 320, len(site.variables())) == (True, 3)


def test_a_token_that_may_not_keep_a_history_still_applies(site):
    site.csi()
    rule = 'path "volward/*/history/*" { capabilities = ["deny"] }'
    deny = f'namespace "default" {{\nvariables {{\n{rule}\n}}\n}}'
    token = site.token("apply", deny)
    done = site.apply(NOMAD_TOKEN=token).expect(0)
    assert (site.ids(), done.err.count("history.not_kept")) == (["db"], 1)
    assert 'lacks "read"' in site.run("history", NOMAD_TOKEN=token).expect(2).err
    assert "Disk" in site.run("show", "db", site.folder, NOMAD_TOKEN=token).expect(0).out


@pytest.mark.parametrize(("path", "code"), [("0", 2), ("begun/0", 0)])
def test_a_damaged_history_holds_up_no_volume(site, path, code):
    site.cluster.api("PUT", f"var/volward/{site.ns}/history/{path}", {"Items": {"format": "x"}})
    site.csi()
    assert "nomad var purge" in site.apply().expect(0).err
    assert site.disk()
    assert ("nomad var purge" in site.run("history").expect(code).err) == bool(code)


def test_show_puts_the_file_beside_the_live_volume(site):
    site.csi(capacity_min="1GiB", parameters=ONE)
    site.apply().expect(0)
    site.csi(capacity_min="1GiB", parameters=TWO)
    site.apply().expect(0)
    allocation = site.claim()
    site.csi(capacity_min="1GiB", parameters={"tier": "3"})

    reader = site.token("diff")
    (shown,) = (
        site.run("show", "db", site.folder, "--format=json", NOMAD_TOKEN=reader)
        .expect(0)
        .json["volumes"]
    )

    assert (shown["state"], shown["cause"], shown["disk"]) == ("waiting", "in_use", site.disk().id)
    differing = [(f["name"], f["file"], f["live"]) for f in shown["fields"] if f["differs"]]
    assert differing == [("parameters.tier", "3", "2")]
    assert shown["jobs"] == [{"job": "app", "state": f"has it, in allocation {allocation}"}]
    assert [each["id"] for each in shown["retired"]] == site.retired()
    assert [each["action"] for each in shown["history"]] == ["create", "recreate"]
    (site.folder.parent / "empty").mkdir()
    without = site.run("show", "db", site.folder.parent / "empty").expect(0).out
    assert ("LAST APPLIED" in without, site.disk().id in without) == (True, True)
    assert "did you mean db?" in site.run("show", "bd", site.folder).expect(2).err


def test_show_and_status_name_a_node_and_the_field_that_is_changing(site):
    site.host(size="1GiB", node_id=site.cluster.node_id("n2"))
    site.host("quiet", node_id=site.cluster.node_id("n1"))
    site.apply().expect(0)
    site.claim("data", "host")
    site.host(size="2GiB", node_id=site.cluster.node_id("n2"))
    site.loop().until(site.name("data"), "waiting")

    status = site.run("status", NOMAD_TOKEN=site.token("diff")).out

    assert "data on n2" in status
    assert "quiet on n1" in status
    assert "expand: capacity_min: 1 GiB -> 2 GiB" in status
    assert "n2 (" in site.run("show", site.name("data"), site.folder).out
