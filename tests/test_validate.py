"""What `validate` catches that Nomad lets through."""

import re
from pathlib import Path

import pytest

from support.command import run
from support.files import WRITER, csi_file, hcl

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
        ("volward { per_alloc { count = 1001 } }", "9:23: error: .*ends at 1,000"),
        ("volward { per_node = true }", "9:1: error: per_node is for a host volume"),
        ('volward { exclude = ["x"] }', "9:11: error: .*volward.hcl"),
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
    manifests = Path(__file__).parents[1] / "manifests"
    assert run("validate", manifests).expect(0).out == "4 valid volume files\n"
