"""The records of snapshots in `state export`, `state import` and the state branch."""

import json
import threading
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from agents.test_ledger import store
from agents.test_state import exported, lose_everything
from agents.test_state_branch import FLAGS, await_backup, saved
from support.files import HOUR
from support.repository import Repository
from support.snapshots import READY, Database, data_in
from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.daemon import backup
from volward.source.access import Access
from volward.source.branch import Branch

pytestmark = pytest.mark.usefixtures("files_at_rest")
HOURLY = {"every": "1h", "keep": 2}


def older_token(site):
    """It may read all that an export holds, but for the records of snapshots."""
    paths = ("ledger/*", "source", "status", "freeze")
    rules = "".join(
        f'path "volward/{site.ns}/{each}" {{ capabilities = ["read", "list"] }}\n' for each in paths
    )
    return site.reader(f'namespace "default" {{ variables {{\n{rules}}} }}')


def results(site, path):
    found = site.run("state", "import", path, "--format=json").expect(0).json["snapshots"]
    return {each["name"]: each["result"] for each in found}


def test_after_an_import_a_spent_line_stays_spent_none_is_taken_early_and_a_restore_works(site):
    db = Database(site).start("first")
    first = db.take()
    db.write("damaged")
    db.declare(restore_from=first)
    site.apply().expect(0)
    db.write("second")
    db.declare(restore_from=first, snapshots=HOURLY)
    site.apply().expect(0)
    db.write("latest")
    before, path = db.listed(), exported(site, NOMAD_TOKEN=site.token("diff"))
    lose_everything(site)

    told = site.run("state", "import", path).expect(0).out
    assert "of the snapshots, 2 added, 0 present, 0 left out" in told
    site.apply().expect(0)
    assert (db.read(), db.listed(), len(site.calls("CreateSnapshot"))) == ("latest", before, 2)
    db.declare(restore_from=before[1]["name"], snapshots=HOURLY)
    site.apply().expect(0)
    assert db.read() == "second"
    site.skip(HOUR + 60)
    site.apply().expect(0)
    assert db.stored() == ["first", "second", "second"]


def test_one_that_was_not_ready_at_the_export_is_never_asked_for_again(site):
    gate = threading.Event()
    db = Database(site, "csi-nfs", snapshot_gate=gate).start()
    db.declare(snapshots=HOURLY)
    site.apply("--copy-wait=0s").expect(0)
    path = exported(site)
    gate.set()
    site.apply().expect(0)
    (first,) = site.snapshots()
    db.write("later")
    lose_everything(site)

    told = site.run("state", "import", path).expect(0).out
    site.apply().expect(0)
    assert [data_in(each) for each in site.snapshots()] == ["good", "later"]
    assert f"left out snapshot {first.name}: it was not ready" in told
    assert f"may have it as {first.id}" in told


def test_one_that_was_pruned_since_the_export_is_not_taken_again_and_replaces_no_disk(site):
    db = Database(site, "csi-nfs").start()
    name, path = db.take(), exported(site)
    db.command("delete", name, site.folder).expect(0)
    db.write("later")
    assert results(site, path) == {name: "added"}
    db.declare(restore_from=name)
    assert "cannot restore" in site.apply().expect(3).words("db")
    assert (db.read(), site.snapshots()) == ("later", [])
    db.declare()
    db.command("delete", name, site.folder).expect(0)
    assert db.listed() == []


def test_an_import_overwrites_no_record_and_adds_none_of_a_volume_that_it_leaves_out(site):
    db = Database(site).start()
    kept, dropped = db.take(), db.take()
    path = exported(site)
    document = json.loads(path.read_text())
    for each in document["snapshots"]:
        each["kind"] = "copy"
    path.write_text(json.dumps(document))
    db.command("delete", dropped, site.folder).expect(0)
    db.declare(fields={"parameters": {"v": "2"}})
    site.apply().expect(0)
    before = db.listed()
    assert results(site, path) == {kept: "present", dropped: "conflict"}
    assert db.listed() == before


def test_a_token_that_cannot_see_the_records_exports_the_rest_and_says_so(site):
    db = Database(site).start()
    without = site.run("state", "export").expect(0)
    db.take()
    blind = site.run("state", "export", NOMAD_TOKEN=older_token(site)).expect(0)
    assert (blind.out, without.err) == (without.out, "")
    assert "may not read" in blind.err


# The state branch


def test_the_loop_commits_a_snapshot_and_awaits_its_import(site):
    repo, db = Repository(site), Database(site)
    db.declare()
    repo.push()
    loop = site.loop(*FLAGS, source=repo.url)
    loop.until("db", "in_sync")
    await_backup(site, repo, loop)
    name = db.take()
    await_backup(site, repo, loop)
    assert loop.stop() == 0

    document = json.loads(saved(site, repo))
    assert [each["name"] for each in document.pop("snapshots")] == [name]
    path = exported(site)
    site.lose_ledger()
    path.write_text(json.dumps(document | {"source": None}))
    site.run("state", "import", path).expect(0)
    loop = site.loop(*FLAGS, source=repo.url)
    loop.until_error("state import")


class Waits:
    """An event that is never set, and whose waits only move a clock."""

    now = 0.0

    def wait(self, seconds):
        self.now += seconds
        return False


def test_a_round_of_snapshots_makes_few_commits_and_a_new_error_none(site, monkeypatch, tmp_path):
    repo, waits, over = Repository(site), Waits(), threading.Event()
    repo.push()
    over.set()
    monkeypatch.setattr(backup, "time", SimpleNamespace(monotonic=lambda: waits.now))
    branch, records = Branch(repo.url, "state", "main", tmp_path, Access()), store(site)
    with Nomad(site.env) as nomad:
        saver = backup.StateBranchWriter(
            branch, Variables(nomad, "default", site.ns), 1, lambda: None
        )
        saver.run(over, lambda: True)

        def change(snapshot):
            records.save_snapshots({snapshot.name: snapshot})
            saver.ask_after_snapshots(waits)
            saver.run(over, lambda: True)
            assert not saver.status.error
            return waits.now, saver.status.commit

        failing = replace(READY, name="db-2", ready=False, error="attempt 1")
        (first_at, first), (second_at, second) = change(READY), change(failing)
        _, third = change(failing.not_taken("attempt 2", 1, spoils=False))
    assert first_at < backup.SNAPSHOTS_EVERY <= second_at - first_at
    assert "" != first != second == third
