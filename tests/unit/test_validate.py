"""What `validate` catches that Nomad lets through."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.command import run
from support.files import WRITER, csi_file, hcl
from volward.manifest.loader import Loader
from volward.model.schedule import Schedule
from volward.model.spec import Snapshots
from volward.source import folder

BASE = csi_file()  # of 8 lines


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def validate(text, **others):
        for name, content in {"v": text, **others}.items():
            Path(f"{name}.hcl").write_text(content)
        return run("validate")

    return validate


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ('capacty_min = "1G"', "9:1: error: .*did you mean capacity_min"),
        ('namspace = "a"', "9:1: error: .*did you mean namespace"),
        ('parameter { a = "b" }', "9:1: error: .*did you mean parameters"),
        ('mount-options { fs_type = "b" }', "9:1: error: .*did you mean mount_options"),
        ('volwrad { recreate = "never" }', "9:1: error: .*did you mean volward"),
        ("paused = true", "9:1: error: .*move it into volward"),
        ("per_alloc = true", "9:1: warning: .*move it into volward"),
        ('secrets { key = "${ nomad:a#b }" }', "9:17: warning: .*sent as it is"),
        ('owner = "me"', "9:1: warning: Nomad ignores owner"),
        ('capacity_min = "10"', "9:16: error: .*no unit.*10 B"),
        ("capacity_min = 1073741824", "9:16: warning: .*no unit.*1 GiB"),
        ('capacity_min = "1,5G"', "9:1: error: .*write a point"),
        ("capacity_min = 10GiB", "9:16: error: .*needs quotes"),
        ('capacity_min = "2G"\ncapacity_max = "1G"', "10:1: error: .*below capacity_min"),
        ('capacity_min = "2G"\ncapacity_min = "3G"', "10:1: warning: .*the one on line 9"),
        ("parameters { encrypted = true }", '9:26: warning: .*true as "1"; quote'),
        ("parameters { mode = 0755 }", '9:21: warning: .*0755 as "493"; quote'),
        ('capability "rw" { access_mode = "x" }', "9:1: error: .*label"),
        ('access_mode = "single-node-writer"', "9:1: warning: .*write capability {"),
        (
            hcl({"capability": WRITER | {"access_mode": "single-node-write"}}),
            "10:17: error: .*mean single-node-writer",
        ),
        (
            hcl({"capability": WRITER | {"attachment_mode": "filesystem"}}),
            "11:21: error: .*mean file-system",
        ),
        (
            'capability { access_mode = "single-node-writer" }',
            "5:1: error: missing attachment_mode",
        ),
        ('secrets { password = "hunter2" }', "9:22: warning: .*literal password.*nomad:PATH#ITEM"),
        (
            'mount_options { mount_flags = ["user=a,pass=hunter2"] }',
            "9:32: warning: .*literal password",
        ),
        ('secrets { user = "${CEPH_KEY}" }', "9:18: warning: .*placeholder"),
        ('secrets { key = "${nomad:no-item}" }', "9:17: error: write .*PATH#ITEM"),
        ('parameters { key = "${env:KEY}" }', "9:20: error: references work in secrets"),
        (
            'secrets { user = "hunter2" }\nvolward { on_remove = "delete" }',
            "9:1: error: .*after the file is gone",
        ),
        ('volward { recreate = "discrad" }', "9:11: error: .*did you mean discard"),
        ('volward { grace = "soon" }', "9:11: error: grace is not a duration"),
        ('volward { ignore = ["paramters"] }', "9:11: error: .*did you mean parameters"),
        ("volward { per_alloc { count = 1001 } }", "9:23: error: .*at most 1,000"),
        ("volward { per_node = true }", "9:1: error: per_node is for a host volume"),
        ('volward { exclude = ["x"] }', "9:11: error: .*volward.hcl"),
        ('snapshots { cron = "@daily" }', "9:1: error: .*move it into volward"),
        ('clone_from = "a"', "9:1: error: .*move it into volward"),
        ('snapshot_id = "a"\nclone_id = "b"', "10:1: error: .*not both"),
    ],
)
def test_one_slip_gives_one_positioned_problem(check, added, expected):
    result = check(BASE + added + "\n")
    problem, _, _ = result.out.splitlines()
    assert re.match(f"v.hcl:{expected}", problem), problem
    assert result.code == (2 if ": error" in expected else 0)
    assert "hunter2" not in result.out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (csi_file("a/b"), "/ in it"),
        (csi_file(".."), "/ in it"),
        (csi_file("volward-retired-a"), "set aside"),
        (csi_file("a\x1bb"), "cannot be printed"),
        (csi_file(id=None), "needs id"),
        (csi_file(plugin_id=None), "needs plugin_id"),
        (csi_file(capability=None), "needs a capability"),
        (csi_file(namespace="a b"), "only letters"),
        (
            csi_file(
                capability=None,
                access_mode="multi-node-multi-writer",
                attachment_mode="file-system",
            ),
            '{ access_mode = "multi-node-multi-writer" attachment_mode = "file-system" }',
        ),
        (hcl({"type": "host", "name": "h", "capacity_min": "1G"}), "also needs capacity_max"),
        (hcl({"type": "host", "name": "h", "node_id": "abcd1234"}), "full ID"),
        (
            hcl({"type": "host", "name": "h", "constraints": {"value": "a"}}),
            "did you mean constraint",
        ),
    ],
)
def test_what_the_server_would_refuse_or_mishandle(check, text, cause):
    assert cause in check(text).expect(2).out


@pytest.mark.parametrize(
    "mark", ["VOLUME_NAME", "__ID__", "%VOLID%", "${id}", "[[ .id ]]", "{{ id }}", "db-$N"]
)
def test_a_template_prints_the_line_that_excludes_it(check, mark):
    line = re.search(r"volward \{ exclude .*\}", check(csi_file(mark)).expect(2).out)[0]
    assert check(csi_file(mark), volward=line).expect(0).out == "0 valid volume files\n"


def test_node_attributes_and_a_plugins_own_templates_are_no_placeholders(check):
    host = hcl(
        {"type": "host", "name": "h", "constraint": {"attribute": "${meta.RACK}", "value": "a"}}
    )
    result = check(
        csi_file(parameters={"a": "${pvc.name}/${.PV.name}", "b": "{{ x }}", "uid": 1000}), h=host
    )
    assert result.expect(0).out == "2 valid volume files\n"


def test_every_problem_comes_in_one_run(check):
    text = csi_file("a/b", capacty_min="1G", capacity_max="10", parameters={"x": True})
    result = check(text, a=csi_file("a", name="same"), b=csi_file("b", name="same")).expect(2)
    assert [line.split(": ")[0] for line in result.out.splitlines()[:-2]] == [
        "v.hcl:2:1",
        "v.hcl:9:1",
        "v.hcl:10:16",
        "v.hcl:12:7",
        "b.hcl:3:1",
    ]
    assert "would share a disk with default/a" in result.out


def test_annotations_in_github_actions(check, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    result = check(BASE, **{"a,b": BASE.replace("db", "x") + '"100%\\n::stop-commands::x" = 1\n'})
    (annotation,) = [line for line in result.out.splitlines() if line.startswith("::")]
    assert annotation.startswith("::warning file=a%2Cb.hcl,line=9,col=1::Nomad ignores 100%25%0A::")
    assert run("validate", "--format=json").json["valid_files"] == 2


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (lambda: f'parameters {{ a = "{"x" * 50_000_000}" }}', "larger than 1 MiB"),
        (lambda: "a {" * 5000 + "}" * 5000, "more than 32 levels"),
        (lambda: "a = " + "[" * 5000 + "]" * 5000, "more than 32 levels"),
        (lambda: "a = 1 " * 100_000, "more than 20,000 tokens"),
    ],
    ids=["size", "blocks", "lists", "tokens"],
)
def test_a_file_past_a_limit_is_refused_by_name(check, tail, cause):
    result = check(BASE + tail()).expect(2)
    assert re.match(f"v.hcl:.*{cause}", result.out)


def job(volume, count=3, more=""):
    block = hcl({"type": "csi", **WRITER, **volume}, "      ")
    group = f'    count = {count}\n    volume "v" {{\n{block}    }}\n{more}'
    return f'job "app" {{\n  group "g" {{\n{group}  }}\n}}\n'


SET = csi_file("set", volward={"per_alloc": {"count": 3}})


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (job({"source": "db"}), None),
        (job({"source": "set", "per_alloc": True}), None),
        (job({"source": "${var.name}"}), None),
        (job({"source": "static", "type": "host"}), None),
        (job({"source": "set", "per_alloc": True}, count="var.count"), None),
        (job({"source": "dbb"})[:-4], None),
        (job({"source": "dbb"}), "csi volume dbb, which no file here gives"),
        (job({"source": "db", "per_alloc": True}), "db[0], which no file here gives; there is db"),
        (job({"source": "set"}), "there is set[0]"),
        (job({"source": "set", "per_alloc": True}, count=4), "set[3]"),
        (
            job({"source": "db", "access_mode": "multi-node-multi-writer"}),
            "has only single-node-writer",
        ),
        (job({"source": "set", "per_alloc": True, "sticky": True}), "drop sticky"),
        (
            job({"source": "set", "per_alloc": True}, more="update {\n canary = 1\n}\n"),
            "canary = 0",
        ),
    ],
)
def test_job_files_are_checked_against_the_volume_files(check, text, warning):
    *problems, _ = (
        check(BASE, set=SET, job=text).expect(0).out.strip().replace("\n\n", "\n").splitlines()
    )
    assert [line.startswith("job.hcl:4:1: warning") and warning in line for line in problems] == [
        True
    ] * bool(warning)


def test_the_shipped_manifests_are_clean():
    manifests = Path(__file__).parents[2] / "manifests"
    assert run("validate", manifests).expect(0).out == "4 valid volume files\n"


HOST = hcl({"type": "host", "name": "h"})
NIGHTLY = {"cron": "30 2 * * *", "time_zone": "Europe/Berlin", "keep": 7}


def block(*lines):
    """After BASE, the first of the lines is line 11."""
    return "volward {\nsnapshots {\n" + "\n".join(lines) + "\n}\n}\n"


def problems(result):
    return [line for line in result.out.splitlines() if re.match(r"\S+:\d+:\d+: ", line)]


def specs():
    desired = Loader("default").load(folder.read(["."]))
    assert not desired.has_errors, desired.problems
    return {spec.key.id: spec for spec in desired.specs}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (['cron = "0 0 3 * * *"'], "11:1: error: cron has 6 fields.*no seconds or year"),
        (['cron = "0 0 3 * * * 2030"'], "11:1: error: cron has 7 fields.*no seconds or year"),
        (['cron = "0 3 * *"'], "11:1: error: cron takes five fields"),
        (['cron = ""'], "11:1: error: cron takes five fields"),
        (['cron = "0 24 * * *"'], "11:1: error: cron has a bad hour"),
        (['cron = "0 0 32 * *"'], "11:1: error: cron has a bad day-of-month"),
        (['cron = "0 0 1 13 *"'], "11:1: error: cron has a bad month"),
        (['cron = "0 0 30 2 *"'], "11:1: error: cron never comes"),
        (['cron = "0 0 31 4,6 *"'], "11:1: error: cron never comes"),
        (['cron = "@dayly"'], "11:1: error: .*did you mean @daily"),
        (['cron = "@reboot"'], "11:1: error: .*expected one of @yearly"),
        ([f'cron = "{"1," * 100_000}1 * * * *"'], "11:1: error: cron is longer than 500"),
        (['cron = ["@daily"]'], "11:1: error: cron takes a single value"),
        (['every = "often"'], "11:1: error: every is not a duration"),
        (['every = "999ms"'], '11:1: error: every is at least "1s"'),
        (['every = "0"'], '11:1: error: every is at least "1s"'),
        (['every = "999999d"'], '11:1: error: .*at most "3650d"'),
        (['every = "1h"', 'cron = "@daily"'], "12:1: error: cron and every are both set"),
        (['every = "1h"', 'time_zone = "UTC"'], "12:1: error: time_zone is only for cron"),
        (['time_zone = "UTC"'], "11:1: error: time_zone is only for cron"),
        *(
            (['cron = "@daily"', f'time_zone = "{zone}"'], "12:1: error: .*mean Europe/Berlin")
            for zone in ("Europe/Berlim", "europe/berlin", "Berlin")
        ),
        *(
            (['cron = "@daily"', f'time_zone = "{zone}"'], "12:1: error: unknown time_zone")
            for zone in ("", "Europe", "../UTC", "/UTC", "localtime", "zone.tab", "x" * 5000)
        ),
        *(
            (['every = "1h"', f"keep = {keep}"], "12:1: error: keep is a whole number from 1 to")
            for keep in ("0", "-1", "1001", "1.5", "true", '"all"', f'"{"9" * 5000}"')
        ),
        (['before_change = "yes"'], "11:1: error: unknown value for before_change"),
        (["keep = 1", "keep = 2"], "12:1: error: keep is set twice"),
        (['cron = "@daily"', 'cron = "@hourly"'], "12:1: error: cron is set twice"),
        (["}", "snapshots {"], "12:1: error: snapshots is set twice"),
        (['cron = "@daily"', 'timezone = "UTC"'], "12:1: error: .*did you mean time_zone"),
        (['cron = "@daily"'], "10:1: warning: .*no snapshot is ever deleted"),
        (["before_change = true"], "10:1: warning: .*no snapshot is ever deleted"),
        (["keep = 3"], "11:1: warning: keep alone takes no snapshots"),
    ],
)
def test_a_slip_in_a_snapshots_block_is_shown_at_its_line(check, lines, expected):
    result = check(BASE + block(*lines))
    (problem,) = problems(result)
    assert re.match(f"v.hcl:{expected}", problem), problem
    assert result.code == (2 if ": error" in expected else 0)


@pytest.mark.parametrize(
    ("start", "setting", "cause"),
    [
        (BASE, 'restore_from = ""', "takes the name"),
        (BASE, 'restore_from = "#2"', "takes the name"),
        (BASE, 'restore_from = [""]', "takes the name"),
        (BASE, f'restore_from = "a#{"x" * 255}"', "at most 256"),
        (BASE, 'restore_from = "prod/db@"', "takes the name"),
        (BASE, 'restore_from = "@a"', 'takes "NAME", "ID@NAME"'),
        (BASE, 'restore_from = "a/b/c@d"', 'takes "NAME", "ID@NAME"'),
        (BASE, 'restore_from = "p d/db@a"', "namespace in restore_from"),
        (BASE, 'restore_from = ["a", "b"]', "except in a set"),
        (BASE, 'restore_from = "a"\nrestore_from = "b"', "except in a set"),
        *((BASE, f'clone_from = "{each}"', "NAMESPACE/ID") for each in ("", "/a", "a/", "a/b/c")),
        (BASE, 'clone_from = "prod/.."', "cannot address"),
        (BASE, 'clone_from = "a\\nb"', "cannot address"),
        (BASE, 'clone_from = "a b/c"', "only letters"),
        (BASE, 'clone_from = "db"', "itself"),
        (BASE, 'clone_from = "default/db"', "itself"),
        (BASE, 'clone_from = "db"\nper_alloc { count = 2 }', "itself"),
        (csi_file(namespace="prod"), 'clone_from = "prod/db"', "itself"),
        (csi_file(clone_id="x"), 'clone_from = "a"', "and clone_id"),
        (csi_file(snapshot_id="x"), 'clone_from = "a"', "and snapshot_id"),
        (csi_file(external_id="x"), 'clone_from = "a"', "that is created"),
        (BASE, 'clone_from = "a"\nmode = "register"', "that is created"),
        (BASE, 'snapshots = "@daily"', "is a block"),
        (HOST, 'snapshots { every = "1h", keep = 1 }', "no snapshots of host volumes"),
        (HOST, 'copy = "snapshot"', "no snapshots of host volumes"),
        (HOST, 'clone_from = "a"\nper_node = true', "does not go with per_node"),
    ],
)
def test_a_setting_that_does_not_fit_is_an_error_at_its_line(check, start, setting, cause):
    (problem,) = problems(check(f"{start}volward {{\n{setting}\n}}\n").expect(2))
    assert problem.startswith(f"v.hcl:{len(start.splitlines()) + 2}:1: error")
    assert cause in problem


@pytest.mark.parametrize("key", ["restore_from", "clone_from"])
def test_a_source_is_no_default_for_a_folder(check, key):
    result = check(BASE, volward=hcl({"volward": {key: "a"}})).expect(2)
    assert f"volward.hcl:2:3: error: {key} is about one volume" in result.out


@pytest.mark.parametrize("write", [hcl, json.dumps])
@pytest.mark.parametrize(
    ("written", "read"),
    [
        ({"snapshots": {}}, Snapshots()),
        ({"snapshots": NIGHTLY}, Snapshots(Schedule("30 2 * * *", 0, "Europe/Berlin"), 7)),
        ({"snapshots": {"every": "1s", "keep": 1000}}, Snapshots(Schedule(every=1), 1000)),
        ({"snapshots": {"cron": "0 3 ? * *", "keep": 1}}, Snapshots(Schedule("0 3 ? * *"), 1)),
        ({"snapshots": {"before_change": True, "keep": "2"}}, Snapshots(None, 2, True)),
        ({"restore_from": "db-1# again, é"}, ("db-1# again, é",)),
        ({"restore_from": ["x" * 128]}, ("x" * 128,)),
        ({"restore_from": []}, ()),
        ({"restore_from": ["a", "b"], "per_alloc": {"count": 2}}, ("a", "b")),
        ({"clone_from": "prod/db"}, "prod/db"),
        ({"copy": "snapshot"}, "snapshot"),
    ],
)
def test_settings_are_read_from_hcl_and_json(check, write, written, read):
    fields = {"type": "csi", "id": "db", "plugin_id": "p", "capability": WRITER, "volward": written}
    assert problems(check(write(fields))) == []
    assert getattr(specs()["db"].settings, next(iter(written))) == read


def test_json_may_wrap_the_block_in_a_list_of_one(check):
    fields = {"type": "csi", "id": "db", "plugin_id": "p", "capability": WRITER}
    once, twice = (json.dumps(fields | {"volward": [{"snapshots": [NIGHTLY] * n}]}) for n in (1, 2))
    assert "snapshots is set twice" in check(twice).expect(2).out
    check(once).expect(0)
    assert (specs()["db"].settings.snapshots.keep, specs()["db"].lines["snapshots"]) == (7, 1)


def test_the_restore_lines_of_a_sets_members_add_up(check):
    check(BASE + 'volward {\nper_alloc { count = 2 }\nrestore_from = "a"\nrestore_from = "b"\n}\n')
    assert specs()["db"].settings.restore_from == ("a", "b")


def test_the_nearer_block_replaces_the_farther_one_whole(check):
    check(
        csi_file(volward={"paused": True}),
        own=csi_file("own", volward={"snapshots": {"before_change": True}}),
        out=csi_file("out", volward={"snapshots": {}}),
        volward=hcl({"volward": {"snapshots": NIGHTLY}}),
    )
    assert {name: spec.settings.snapshots for name, spec in specs().items()} == {
        "db": Snapshots(Schedule("30 2 * * *", time_zone="Europe/Berlin"), keep=7),
        "own": Snapshots(before_change=True),
        "out": Snapshots(),
    }


@pytest.mark.parametrize("before_change", [False, True])
def test_a_host_volume_that_inherits_snapshots_is_told_how_to_opt_out(check, before_change):
    defaults = hcl({"volward": {"snapshots": NIGHTLY | {"before_change": before_change}}})
    warning, _, _ = check(HOST, volward=defaults).expect(0).out.splitlines()
    assert warning.startswith("v.hcl:1:1: warning")
    assert ("blocks growth and recreates" in warning) == before_change
    line = re.search(r"volward \{.*", warning)[0]
    assert check(HOST + line).expect(0).out == "1 valid volume file\n"


def test_a_spec_has_the_lines_of_its_own_settings(check):
    own = {"restore_from": "a", "snapshots": {}, "clone_from": "b"}
    check(csi_file(volward=own), volward="volward { paused = true }")
    lines = specs()["db"].lines
    assert [lines.get(key) for key in ("id", "volward", *own, "paused")] == [2, 9, 10, 11, 13, None]


def test_each_schedule_is_shown_once_with_its_next_three_times(check):
    check(
        csi_file(volward={"snapshots": {"every": "90m", "keep": 1}}),
        volward=hcl({"volward": {"snapshots": NIGHTLY}}),
        **{name: csi_file(name) for name in "abc"},
    )
    clock = datetime(2027, 3, 26, 12, tzinfo=UTC).timestamp
    assert run("validate", clock=clock).expect(0).out.splitlines() == [
        'a.hcl and 2 more: snapshots at "30 2 * * *" in Europe/Berlin; next: '
        "2027-03-27 02:30:00 CET, 2027-03-28 03:00:00 CEST, 2027-03-29 02:30:00 CEST",
        "v.hcl: snapshots every 1h30m, counted from the last snapshot; from now: "
        "2027-03-26 13:30:00 UTC, 2027-03-26 15:00:00 UTC, 2027-03-26 16:30:00 UTC",
        "",
        "4 valid volume files",
    ]
    assert "a.hcl and 2 more" in run("validate", "--format=markdown").out
    nightly, interval = run("validate", "--format=json", clock=clock).json["schedules"]
    assert nightly == {
        "of": "snapshots",
        "cron": "30 2 * * *",
        "every": None,
        "time_zone": "Europe/Berlin",
        "next": [
            "2027-03-27T02:30:00+01:00",
            "2027-03-28T03:00:00+02:00",
            "2027-03-29T02:30:00+02:00",
        ],
        "files": ["a.hcl", "b.hcl", "c.hcl"],
    }
    assert (interval["cron"], interval["every"], interval["files"]) == (None, 5400, ["v.hcl"])


@pytest.mark.parametrize("key", ["id", "name", "plugin_id"])
def test_a_name_that_would_not_fit_in_the_state_is_an_error(check, key):
    check(csi_file(**{key: "é" * 250})).expect(0)
    assert f"{key} takes at most 500 bytes" in check(csi_file(**{key: "é" * 251})).expect(2).out
