"""Finding volume files among others, their settings, and the ways in which people save them."""

import codecs
import json
import os

import pytest

from support.command import git, run
from support.files import csi_file, hcl
from volward.manifest.loader import Loader
from volward.model.spec import PerAlloc
from volward.source import folder

JOB = 'job "web" {\n  group "g" {\n    volume "v" {\n      type = "csi"\n      source = "db"\n'


@pytest.fixture
def write(tmp_path):
    def to(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return to


def load(*paths, exclude=(), known=()):
    return Loader("default", exclude).load(folder.read(list(map(str, paths))), known)


def ids(desired):
    return sorted(spec.key.id for spec in desired.specs)


def test_volumes_are_told_from_their_neighbours_by_content(tmp_path, write):
    for name in ("a.hcl", "deep/er/b.nomad", "c.volume", "not-this.txt", ".hidden/nor-this.hcl"):
        write(name, csi_file(name.rpartition("/")[2][0]))
    write("d.json", json.dumps({"type": "host", "name": "d"}))
    write("cut-off-job.nomad", JOB)
    write("overclosed-job.nomad", 'job "x" {\n}}}\n{\ntype = "csi"\n')
    write("policy.hcl", 'namespace "a" { policy = "read" }\nplugin { policy = "read" }')
    write("agent.hcl", 'plugin "docker" { config { type = "host" } }')
    write("package.json", '{"type": "module", "nested": {"type": "csi"}}')
    write("binary.json", bytes(range(256)) + b"type")
    write("submodule/.git", "gitdir: elsewhere")
    write("submodule/e.hcl", csi_file("e"))
    (tmp_path / "link.hcl").symlink_to("a.hcl")
    (tmp_path / "loop").symlink_to(".")
    os.mkfifo(tmp_path / "pipe.hcl")
    desired = load(tmp_path)
    assert ids(desired) == ["a", "b", "c", "d"]
    warned = [(each.severity, os.path.basename(each.file)) for each in desired.problems]
    assert warned == [("warning", name) for name in ("link.hcl", "loop", "submodule")]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('type = "csi"\nid = "db\n', 2, "never closed"),
        ('capability {\n  access_mode = "x"\n\ntype = "csi"\n', 1, "never closed"),
        ('id = "db"\nplugin_id = "p"\n', 1, "no volume type"),
        ('type = "cs1"\nid = "db"\nplugin_id = "p"\n', 1, "unknown volume type"),
        ("type = 'csi'\n", 1, "double quotes"),
        ('type = csi\nid = "db"\n', 1, "needs quotes"),
        ("type = “csi”\n", 1, "straight double quotes"),
        ('type = "csi"\n<<<<<<< HEAD\nid = "a"\n=======\nid = "b"\n>>>>>>> x\n', 2, "merge"),
        ('{"type": "csi",\n "id": "db"\n "mount_options": {}}', 3, "comma"),
        ('{"type": "csi"} {}', 1, "after the end"),
        (b'type = "csi"\n# caf\xe9\n', 2, "UTF-8"),
    ],
)
def test_a_broken_volume_file_is_not_skipped(tmp_path, write, text, line, cause):
    write("good.hcl", csi_file("good"))
    write("broken.hcl", text)
    desired = load(tmp_path)
    (problem,) = desired.problems
    assert (problem.severity, problem.line, ids(desired)) == ("error", line, ["good"])
    assert cause in problem.message


def test_a_named_or_known_file_is_always_a_volume_file(tmp_path, write):
    assert ids(load(write("spec.txt", csi_file()))) == ["db"]
    empty = write("db.hcl", "")
    assert not load(tmp_path).has_errors
    assert load(empty).has_errors
    assert load(tmp_path, known={str(empty)}).has_errors
    assert load(tmp_path, known={"/where/the/folder/was/db.hcl"}).has_errors


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.replace("  ", "\t").rstrip().encode(),
    ],
    ids=["crlf", "cr", "bom", "utf-16-le", "utf-16-be", "tabs"],
)
@pytest.mark.parametrize(
    "text",
    [
        f"# A\n{csi_file(parameters={'größe': '日本'})}context {{\n a = <<EOT\nx\nEOT\n}}\n",
        json.dumps({"type": "host", "name": "größe"}, indent=2, ensure_ascii=False),
    ],
    ids=["hcl", "json"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, write, save, text):
    write("db.hcl", text)
    clean = load(tmp_path)
    write("db.hcl", save(text))
    assert load(tmp_path) == clean
    assert len(clean.specs) == 1


@pytest.mark.parametrize("mark", ["#", "//"])
def test_json_behind_a_comment_is_found_and_told_why_it_is_refused(tmp_path, write, mark):
    write("db.json", f"{mark} The database\n{json.dumps({'type': 'host', 'name': 'db'})}")
    (problem,) = load(tmp_path).problems
    assert (problem.line, problem.message[:20]) == (1, "JSON has no comments")


def test_the_lines_of_consent_that_a_sets_members_print_add_up(write):
    lines = 'volward { discard_once = ["a"] }\nvolward { discard_once = ["b"] }'
    assert load(write("db.hcl", csi_file() + lines)).specs[0].settings.discard_once == ("a", "b")


def test_defaults_reach_down_from_the_repositorys_root(tmp_path, write):
    git(tmp_path, "init", "-q", "repo")
    write("volward.hcl", hcl({"volward": {"paused": True}}))
    write("repo/volward.hcl", hcl({"volward": {"recreate": "never", "grace": "1h30m"}}))
    write("repo/a/volward.hcl", hcl({"volward": {"recreate": "discard", "on_remove": "delete"}}))
    file = write(
        "repo/a/b/db.hcl", csi_file(volward={"on_remove": "retain", "per_alloc": {"count": 2}})
    )
    for path in (tmp_path / "repo", file.parent, file):
        settings = load(path).specs[0].settings
        assert (settings.recreate, settings.on_remove, settings.paused) == (
            "discard",
            "retain",
            False,
        )
        assert (settings.grace, settings.per_alloc) == (5400, PerAlloc(count=2))


def test_broken_defaults_hold_the_volumes_below_them(tmp_path, write):
    write("a/volward.hcl", "volward { pased = true }")
    write("a/b/db.hcl", csi_file())
    write("other.hcl", csi_file("other"))
    desired = load(tmp_path)
    assert ids(desired) == ["other"]
    assert "did you mean paused" in desired.problems[0].message


@pytest.mark.parametrize(
    ("glob", "left"),
    [
        ("a.hcl", "bc"),
        ("t", "a"),
        ("t/*.hcl", "a"),
        ("**/u/*", "ab"),
        ("b.*", "ac"),
        ("u/", "ab"),
        ("x", "abc"),
    ],
)
def test_exclude(tmp_path, write, glob, left):
    for name in ("a.hcl", "t/b.hcl", "t/u/c.hcl"):
        write(name, csi_file(name[-5]))
    assert ids(load(tmp_path, exclude=[glob])) == list(left)
    write("volward.hcl", hcl({"volward": {"exclude": [glob]}}))
    assert ids(load(tmp_path)) == list(left)


def test_two_files_for_one_volume_warn_if_equal_and_else_hold_it(tmp_path, write):
    write("other.hcl", csi_file("other"))
    write("a.hcl", csi_file(capacity_min="1GiB"))
    write("b.hcl", csi_file(capacity_min="1024MiB", namespace="default"))
    desired = load(tmp_path)
    assert (ids(desired), [p.severity for p in desired.problems]) == (["db", "other"], ["warning"])
    write("b.hcl", csi_file(capacity_min="2GiB"))
    desired = load(tmp_path)
    assert (ids(desired), [p.severity for p in desired.problems]) == (["other"], ["error"])


def test_render_prints_what_it_can_read_with_secrets_masked(tmp_path, write):
    write(
        "a.hcl", csi_file(secrets={"key": "hunter2"}, mount_options={"mount_flags": ["x=hunter2"]})
    )
    write("b.hcl", csi_file("b", external_id="disk"))
    write("c.hcl", 'type = "csi"\nsecrets { key = hunter2 }')
    result = run("render", tmp_path).expect(2)
    assert [(each["type"], each["mode"]) for each in result.json] == [
        ("csi", "create"),
        ("csi", "register"),
    ]
    assert "hunter2" not in result.out + result.err
