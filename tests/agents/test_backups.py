"""Backups with real restic: made, listed, tested, restored and deleted."""

import json
import os

import pytest

from sandbox.stores import PASSWORD, Store
from support.backups import Backups
from support.files import HOUR
from support.service import RESTARTS, Service
from support.snapshots import ABLE

KINDS = pytest.mark.parametrize("kind", ["csi", "host"])
pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]


@KINDS
def test_one_line_brings_a_backup_back_and_the_present_disk_is_kept(site, backups, kind):
    if site.cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")
    backups.with_data(kind, **RESTARTS)
    app, old, volume = Service(site, kind=kind).start(), backups.folder(kind), backups.id(kind)
    (made,) = backups.create(kind)
    assert (made["volume"], made["bytes"], made["verified"]) == (volume, 4096, None)
    assert (backups.listed(), backups.read(made), app.stops) == ([made], "monday", 0)
    assert [each["hostname"] for each in backups.store.snapshots()] == ["volward"]
    (old / "data").write_text("damaged")
    backups.declare(kind, restore_from=made["name"], **RESTARTS)
    foretold = site.diff().expect(1)[volume]
    assert (foretold["action"], foretold["data"], foretold["stops"]) == (
        "recreate",
        "retired",
        ["app"],
    )

    site.apply().expect(0)

    new = backups.folder(kind)
    assert [(each.name, each.read_text()) for each in new.iterdir()] == [("data", "monday")]
    assert ((old / "data").read_text(), app.stops) == ("damaged", 1)
    app.expect_back()
    backups.expect_no_trace()
    site.apply().expect(0)
    assert backups.folder(kind) == new


def test_a_schedule_makes_each_backup_once_and_keep_spares_the_verified_one(site, backups, driver):
    fields = {"plugin_id": driver(abilities=ABLE)}
    rule = {"every": "1h", "keep": {"last": 1}, "verify": {"every": "30d"}}
    backups.with_data("csi", fields=fields)
    backups.declare("csi", backup=rule, fields=fields)
    assert "first backup is due" in site.diff().expect(0).words("db")

    assert "was restored and checked" in site.apply().expect(0).words("db")
    site.apply().expect(0)
    (first,) = backups.listed()
    assert first["verified"] > first["created"]
    for day in ("tuesday", "wednesday"):
        (backups.folder("csi") / "data").write_text(day)
        site.skip(HOUR)
        assert [each["id"] for each in site.apply().expect(0).json["volumes"]] == ["db"]

    kept = backups.listed()
    assert list(map(backups.read, kept)) == ["monday", "wednesday"]
    assert (backups.in_store(), len(backups.containers("BackUp"))) == ([b["name"] for b in kept], 3)
    assert len(site.calls("CreateSnapshot")) == 3
    assert len({job.config["Hostname"] for _, job in backups.jobs}) == len(backups.jobs)
    backups.expect_no_trace()
    site.remove("db")
    site.csi("other")
    site.apply("--prune").expect(0)
    assert (backups.listed(), len(backups.in_store())) == (kept, 2)


@KINDS
def test_a_test_runs_the_command_on_a_copy_and_fails_on_a_damaged_pack(site, backups, kind):
    script = "test \"$0\" = '${NOMAD_DC} %{x}' && grep -q monday /data/data && rm /data/data"
    check = {"command": ["sh", "-c", script, "${NOMAD_DC} %{x}"]}
    backups.with_data(kind, backup={"verify": check})
    volume = backups.id(kind)
    (backups.folder(kind) / "large").write_bytes(os.urandom(1 << 20))
    backups.create(kind)

    (tested,) = backups.run("verify", volume).expect(0).json
    assert tested["verified"]
    assert (backups.folder(kind) / "data").read_text() == "monday"
    backups.expect_no_trace()

    pack = max(backups.store.files("data"), key=lambda each: each.stat().st_size)
    content = bytearray(pack.read_bytes())
    content[len(content) // 2] ^= 1
    pack.write_bytes(content)
    assert "ciphertext verification failed" in backups.run("verify", volume).expect(2).err
    assert site.apply().expect(2)[volume]["cause"] == "verify_failed"
    backups.expect_no_trace()


def test_s3_and_a_command_that_fails_and_no_credential_is_shown(site, tmp_path):
    with Store(tmp_path / "s3", "s3") as store, Backups(site, store) as backups:
        check = {
            "every": "1d",
            "command": ["sh", "-c", "env; echo index is corrupt; exit 1"],
        }
        backups.with_data("csi")
        backups.declare("csi", backup={"every": "1h", "verify": check})
        specs = []
        site.cluster.engine.hooks.append(
            hook := lambda step: specs.append(str(step.container.config))
        )

        failed = site.apply("--log-level=debug").expect(2)

        site.cluster.engine.hooks.remove(hook)
        assert "index is corrupt" in failed.words("db")
        (made,) = backups.listed()
        assert (backups.read(made), made["verified"]) == ("monday", None)
        assert "index is corrupt" in made["test_error"]
        assert "FAILED its test" in site.run("backup", "list").out
        assert "FAILED its test" in site.run("show", "db", site.folder).out
        shown = json.dumps([failed.out, failed.err, specs, site.variables()], ensure_ascii=False)
        assert not any(each in shown for each in ("backup-login-word", PASSWORD[-9:]))
        backups.run("delete", made["name"]).expect(0)
        assert (backups.listed(), store.snapshots()) == ([], [])
