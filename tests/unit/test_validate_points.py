"""What `validate` says of hooks and of `after`, and how a folder's settings reach a file."""

import pytest

from support.command import run
from support.files import csi_file, hcl
from volward.manifest.loader import Loader
from volward.model.take import Hooks
from volward.source import folder

JOB = """
job "%s" {
  group "db" {
    volume "data" {
      type   = "csi"
      source = "db"
    }
    task "server" {
      %s
    }
  }
}
"""
ACTION = 'action "%s" {\n command = "true"\n }\n'
BOTH = ACTION % "freeze" + ACTION % "thaw"


@pytest.mark.parametrize(
    ("tasks", "code", "words"),
    [
        ([BOTH], 0, ""),
        ([BOTH, ""], 0, ""),
        ([ACTION % "freeze" + ACTION % "thaww"], 2, "job j0 declares no action thaw"),
        ([""], 2, "job j0 declares no action freeze"),
        (['dynamic "action" {\n for_each = []\n }'], 0, ""),
        ([], 0, "no job file here mounts db"),
    ],
)
def test_a_hook_must_be_an_action_of_the_job_that_mounts_the_volume(tmp_path, tasks, code, words):
    (tmp_path / "db.hcl").write_text(
        csi_file(volward={"hooks": {"before": "freeze", "after": "thaw"}})
    )
    for number, task in enumerate(tasks):
        (tmp_path / f"j{number}.nomad.hcl").write_text(JOB % (f"j{number}", task))

    result = run("validate", tmp_path).expect(code)

    assert words in result.out
    assert ("db.hcl:10:" in result.out) == bool(words)


@pytest.mark.parametrize(
    ("after", "code", "words"),
    [("db", 0, "2 "), ("wall", 0, "after names wall"), ("wal", 2, "in a circle")],
)
def test_after_must_name_a_volume_and_form_no_circle(tmp_path, after, code, words):
    for name, earlier in (("db", after), ("wal", "db")):
        (tmp_path / f"{name}.hcl").write_text(
            csi_file(name, volward={"snapshots": {"after": earlier}})
        )

    assert words in run("validate", tmp_path).expect(code).out


def test_after_is_warned_of_where_the_two_are_never_due_together(tmp_path):
    for name, hour, after in (("db", 3, None), ("wal", 2, "db")):
        snapshots = {"cron": f"0 {hour} * * *", "keep": 1, "after": after}
        (tmp_path / f"{name}.hcl").write_text(csi_file(name, volward={"snapshots": snapshots}))

    assert "db has another schedule" in run("validate", tmp_path).expect(0).out


def test_after_alone_keeps_the_folders_schedule_and_an_empty_hooks_block_opts_out(tmp_path):
    defaults = {"snapshots": {"cron": "@daily", "keep": 3}, "hooks": {"before": "flush"}}
    (tmp_path / "volward.hcl").write_text(hcl({"volward": defaults}))
    (tmp_path / "db.hcl").write_text(csi_file(volward={"hooks": {}}))
    (tmp_path / "wal.hcl").write_text(csi_file("wal", volward={"snapshots": {"after": "db"}}))

    specs = Loader("default", ()).load(folder.read([str(tmp_path)])).specs
    db, wal = (each.settings for each in sorted(specs, key=lambda each: each.key))

    assert (wal.snapshots, wal.snapshots_after) == (db.snapshots, ("db",))
    assert (wal.snapshots.keep, wal.hooks, db.hooks) == (3, Hooks("flush"), None)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('hooks { before = "psql -c CHECKPOINT" }', "name of an action"),
        ('hooks { befor = "a" }', "did you mean before"),
        ('hooks { timeout = "5s" }', "timeout alone"),
        ('hooks { before = "a"  timeout = "1h" }', 'from "1s" to "4m"'),
        ('hooks { before = "a"  timeout = 30 }', "timeout is"),
        ('snapshots { after = "prod/db" }', "in this namespace"),
        ('snapshots { after = "a"  after = "b" }', "set twice"),
    ],
)
def test_a_bad_hook_or_order_is_one_error_at_its_line(tmp_path, setting, words):
    (tmp_path / "db.hcl").write_text(f"{csi_file()}volward {{\n{setting}\n}}\n")

    (line,) = (
        each for each in run("validate", tmp_path).expect(2).out.splitlines() if ": " in each
    )

    assert "db.hcl:10:" in line
    assert words in line
