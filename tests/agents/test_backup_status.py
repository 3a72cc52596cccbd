"""Backups in the loop, through a failover, in the status and the metrics, and under ACLs."""

import re

import pytest

from agents.test_state_snapshots import older_token
from sandbox.cluster import eventually
from support.backups import CREDENTIALS
from support.files import HOUR
from support.repository import Repository

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]


def test_a_failover_repeats_no_backup_and_every_view_tells_of_the_test(site, backups):
    backups.with_data("csi")
    backups.declare("csi", backup={"every": "1h", "verify": {"every": "1d"}})
    backups.hold = "BackUp"
    first = site.loop()
    backups.held()
    second = site.loop()
    first.process.kill()
    site.free_lock("leader")
    site.free_write_lock()
    backups.let_go()

    def row(status):
        return next((r for r in status["volumes"] if r["verified"]), None)

    shown = eventually(lambda: row(second.status), "the test of the backup", 90)
    (made,) = backups.listed()
    assert (len(backups.containers("BackUp")), backups.read(made)) == (1, "monday")
    facts = made["created"], made["verified"], ""
    standby = site.loop()
    for status in (shown, *map(row, (standby.status, site.run("status", "--format=json").json))):
        assert (status["newest_backup"], status["verified"], status["backup_trouble"]) == facts
    for path in ("/", f"/volume?type=csi&namespace={site.ns}&id=db"):
        assert "erified" in re.sub("<[^>]*>", " ", second.get(path).text)
    assert made["name"] in site.run("show", "db").expect(0).out

    def metric(name, volume="db"):
        labels = f'namespace="{site.ns}",node="",type="csi",volume="{volume}"'
        return second.metric(f"volward_volume_backup_{name}{{{labels}}}")

    assert metric("verified_timestamp_seconds") == made["verified"]
    assert metric("due_timestamp_seconds") == pytest.approx(made["created"] + HOUR, abs=60)
    assert (metric("failing"), metric("verify_failing")) == (0, 0)

    site.set_variable(CREDENTIALS, **backups.store.credentials | {"RESTIC_PASSWORD": "another"})
    backups.declare("csi", "wal", backup={"every": "1h"})
    assert "wrong password" in second.until("wal", "failed")["reason"]
    eventually(lambda: metric("failing", "wal") == 1, "the metric")


def test_status_waits_for_the_look_that_comes_before_a_new_volume(site, backups):
    repo = Repository(site)
    backups.declare("csi")
    commit = repo.push()
    site.loop("--path=volumes", f"--cache-dir={repo.work}/cache", source=repo.url)
    site.run("status", "--wait", commit).expect(0)
    assert site.ids() == ["db"]


def test_the_shipped_policies_are_enough_and_a_reader_reaches_no_repository(site, backups):
    backups.store.erase()
    writer, reader = site.token("apply", "copy"), site.token("diff")
    backups.declare("csi", backup={"every": "1h", "verify": {"every": "1d"}})
    assert "could not look" in site.diff(NOMAD_TOKEN=reader).expect(1).words("db")
    assert (backups.jobs, backups.store.files("keys")) == ([], [])
    assert "copy.hcl" in site.apply(NOMAD_TOKEN=site.token("apply")).expect(2).words("db")

    site.apply(NOMAD_TOKEN=writer).expect(0)

    (made,) = backups.run("list", NOMAD_TOKEN=reader).expect(0).json
    assert made["verified"]
    backups.declare("csi", restore_from=made["name"])
    assert made["name"] in site.diff(NOMAD_TOKEN=reader).expect(1).words("db")
    site.apply(NOMAD_TOKEN=writer).expect(0)
    backups.expect_no_trace()


def test_a_token_that_cannot_read_the_records_of_backups_gets_no_plan(site, backups):
    backups.declare("csi")
    assert "snapshots/backups" in site.diff(NOMAD_TOKEN=older_token(site)).expect(2).err


def test_after_an_import_of_the_ledger_keep_still_knows_its_own_backups(site, backups, tmp_path):
    rule = {"every": "1h", "keep": {"last": 1}}
    backups.with_data("csi")
    backups.declare("csi", backup=rule)
    site.apply().expect(0)
    (export := tmp_path / "export.json").write_text(site.run("state", "export").expect(0).out)
    site.lose_ledger()
    site.run("state", "import", export).expect(0)
    (backups.folder("csi") / "data").write_text("tuesday")
    site.skip(HOUR)

    site.apply().expect(0)

    assert list(map(backups.read, backups.listed())) == ["tuesday"]
