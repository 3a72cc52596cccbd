"""What an `environment` block makes of its file."""

import json
import re
from pathlib import Path

import pytest

from support.command import run
from support.files import GIB, READER, WRITER, csi_file, hcl
from support.generated import sent_by_cli
from volward.manifest.loader import Loader
from volward.source import folder

BASE = {"type": "csi", "id": "db", "name": "db", "plugin_id": "folders", "capability": WRITER}
BASE |= {"capacity_min": "10GiB", "parameters": {"pool": "hdd", "zone": "a"}}
BASE |= {"mount_options": {"fs_type": "ext4", "mount_flags": ["noatime"]}}
STAGING = {"namespace": "staging", "name_prefix": "staging-"}
DB = """\
type         = "csi"
id           = "db"
name         = "db"
plugin_id    = "folders"
capacity_min = "10GiB"
capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
volward {
  environment "prod" {
    %s
  }
}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def load(environment="prod"):
    return Loader("default", environment=environment).load(folder.read(["."]))


def spec(environment="prod"):
    desired = load(environment)
    assert not desired.problems
    (only,) = desired.specs
    return only


def defaults(**environments):
    return hcl({"volward": {"environment": environments}})


PROD = {
    "capacity_min": "500GiB",
    "parameters": {"pool": "ssd"},
    "capability": READER,
    "mount_options": {"fs_type": "xfs"},
    "recreate": "never",
    "clone_from": "old/db",
    "max_capacity": "1TiB",
    "snapshots": {"every": "6h", "keep": 2},
    "window": {"cron": "0 2 * * 6", "duration": "4h"},
}
OWN = {"snapshots": {"before_change": True, "keep": 7}, "on_remove": "delete"}
LABELLED = f'volward {{\n{hcl(OWN)}environment "prod" {{\n{hcl(PROD)}}}\n}}\n'
FORMS = {
    "db.hcl": hcl(BASE) + LABELLED,
    "bare-label.hcl": hcl(BASE) + LABELLED.replace('"prod"', "prod"),
    "nested.hcl": hcl(BASE | {"volward": OWN | {"environment": {"prod": PROD}}}),
    "db.json": json.dumps(BASE | {"volward": OWN | {"environment": {"prod": PROD}}}),
    "lists.json": json.dumps(BASE | {"volward": [OWN | {"environment": [{"prod": [PROD]}]}]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_maps_merge_by_key_and_all_else_is_replaced(form):
    write(form, FORMS[form])
    volume, settings = spec().volume, spec().settings
    assert (volume.capacity_min, volume.parameters) == (500 * GIB, {"pool": "ssd", "zone": "a"})
    assert [each.access_mode for each in volume.capabilities] == [READER["access_mode"]]
    assert (volume.fs_type, volume.mount_flags) == ("xfs", ())
    assert (settings.recreate, settings.on_remove) == ("never", "delete")
    assert (settings.snapshots.keep, settings.snapshots.before_change) == (2, False)
    assert (settings.clone_from, settings.max_capacity) == ("old/db", 1024 * GIB)
    assert settings.window.duration == 4 * 3600
    for other in ("", "staging"):
        assert (spec(other).volume.capacity_min, spec(other).settings.window) == (10 * GIB, None)


@pytest.mark.programs
@pytest.mark.parametrize("form", FORMS)
def test_the_nomad_cli_gets_the_base_values(form):
    write(form, FORMS[form])
    write("plain.hcl", hcl(BASE))
    assert sent_by_cli(form) == sent_by_cli("plain.hcl") is not None


def test_render_shows_the_result():
    write("db.hcl", FORMS["db.hcl"])
    (base,) = run("render").expect(0).json
    (prod,) = run("render", env={"VOLWARD_ENVIRONMENT": "prod"}).expect(0).json
    assert [e["volume"]["RequestedCapacityMin"] for e in (base, prod)] == [10 * GIB, 500 * GIB]


def test_the_nearer_block_wins():
    far = {"namespace": "far", "name_prefix": "far-", "plugin_id": "far", "grace": "1h"}
    write("volward.hcl", defaults(prod=far | {"recreate": "never", "paused": True}))
    write("a/volward.hcl", defaults(prod={"name_prefix": "near-", "paused": False}))
    own = {"grace": "2h", "environment": {"prod": {"plugin_id": "own"}}}
    write("a/db.hcl", csi_file(namespace="base", volward=own))
    volume, settings = spec().volume, spec().settings
    assert (volume.namespace, volume.name, volume.plugin_id) == ("far", "near-db", "own")
    assert (settings.recreate, settings.paused, settings.grace) == ("never", False, 7200)
    assert (spec("").volume.namespace, spec("").volume.name) == ("base", "db")


def test_a_host_volume_takes_only_the_namespace_from_its_folder():
    write("volward.hcl", defaults(prod={"namespace": "p", "name_prefix": "p-", "plugin_id": "p"}))
    write("h.hcl", hcl({"type": "host", "name": "h", "plugin_id": "mkdir"}))
    volume = spec().volume
    assert (volume.namespace, volume.name, volume.plugin_id) == ("p", "h", "mkdir")


def test_a_skipped_volume_has_no_file_and_may_be_for_one_environment_alone():
    write("db.hcl", csi_file(volward={"skip": True, "environment": {"prod": {"skip": False}}}))
    assert (len(load("prod").specs), load("dev").specs, load("dev").paths) == (1, (), frozenset())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('capacty_min = "1GiB"', "12:5: error: in prod: .*did you mean capacity_min"),
        ('capacity_min = "10"', "12:20: error: in prod: .*no unit"),
        ('capacity_max = "1GiB"', "12:5: error: in prod: .*below capacity_min"),
        ('recreate = "nver"', "12:5: error: in prod: .*never"),
        ('volward { recreate = "never" }', "12:5: error: in prod: no volward block goes here"),
        ('environment "x" {}', "12:5: error: in prod: no environment block goes here"),
        ('name_prefix = "a b"', "12:5: error: in prod: name_prefix has up to"),
        ('skip = "maybe"', r"12:\d+: error: in prod: "),
        ('}\nenvironment "prod" {', "13:1: error: environment prod is set twice"),
        ('}\nenvironment "a b" {', "13:1: error: an environment's name has"),
        ("}\nenvironment {\nskip = true", "13:1: error: an environment takes one name"),
        ('}\nenvironment "a" "b" {', "13:1: error: an environment takes one name"),
        ("".join(f'}}\nenvironment "e{n}" {{' for n in range(32)), "44:1: error: .*32 env"),
    ],
    ids=lambda each: each[:30],
)
def test_validate_checks_every_environment_and_names_the_line(line, expected):
    write("db.hcl", DB % line)
    told = run("validate").expect(2).out
    assert re.search(f"db.hcl:{expected}", told), told


def test_an_error_in_one_environment_does_not_hold_the_volume_in_another():
    write("db.hcl", DB % 'capacity_min = "lots"')
    assert (load("prod").specs, len(load("prod").held), len(load("dev").specs)) == ((), 1, 1)


def test_volward_hcl_takes_no_key_of_one_volume():
    write("volward.hcl", defaults(prod={"capacity_min": "1GiB"}))
    write("db.hcl", csi_file())
    assert "volward.hcl:4:7: error: in prod: capacity_min is about one" in run("validate").out


@pytest.mark.parametrize("command", ["validate", "render"])
def test_an_environment_that_no_file_knows_is_an_error(command):
    write("db.hcl", DB % "")
    done = run(command, "--environment=prd").expect(2)
    assert "no file has environment prd (did you mean prod?)" in done.out + done.err


def test_a_set_with_no_name_gets_the_prefix_before_its_id():
    write("db.hcl", csi_file(name=None, volward={"per_alloc": {"count": 2}}))
    write("volward.hcl", defaults(prod={}, staging={"namespace": "staging"}))
    assert "would share the disk named db-0" in run("validate").expect(2).out
    write("volward.hcl", defaults(prod={}, staging=STAGING))
    run("validate").expect(0)
    assert [each.disk_name for each in load("staging").specs] == ["staging-db-0"]


def test_two_environments_never_share_a_disks_name():
    write("db.hcl", csi_file())
    write("volward.hcl", defaults(prod={}, staging={"namespace": "staging"}))
    assert "db.hcl:3:1: error: prod and staging would share" in run("validate").expect(2).out
    write("volward.hcl", defaults(prod={}, staging=STAGING))
    run("validate").expect(0)


@pytest.mark.parametrize("namespace", [None, "prod"])
def test_a_job_is_judged_in_the_environments_that_it_can_run_in(namespace):
    write("db.hcl", csi_file(volward={"environment": {"prod": {"skip": True}}}))
    write("logs.hcl", csi_file("logs"))
    write("volward.hcl", defaults(prod={"namespace": "prod"}, dev={"name_prefix": "dev-"}))
    group = hcl({"volume": {"data": {"type": "csi", "source": "db"} | WRITER}})
    group = group.replace("volume {\n  data {", 'volume "data" {').removesuffix("}\n")
    write("app.nomad", f'job "app" {{\n{hcl({"namespace": namespace})}group "g" {{\n{group}}}\n}}')
    (warning,) = run("validate", "--format=json").expect(0).json["problems"]
    assert warning["message"].startswith("in prod: job app asks for csi volume db")


@pytest.mark.parametrize(
    ("declared", "names", "held"),
    [
        (["prod"], ["prdo"], 1),
        (["prod"], ["Prod", "Prod"], 2),
        ([], ["prod", "prdo"], 1),
        ([], ["prod", "prod2", "prod2"], 0),
        (["prod", "prod2"], ["prod2"], 0),
        (["prod"], ["dev"], 0),
    ],
)
def test_a_misspelt_environment_holds_its_volume(declared, names, held):
    write("volward.hcl", defaults(**{name: {} for name in declared}) if declared else "")
    for number, name in enumerate(names):
        write(f"{number}.hcl", csi_file(f"v{number}", volward={"environment": {name: {}}}))
    desired = load("prod")
    assert (len(desired.held), len(desired.specs)) == (held, len(names) - held)
    assert ["did you mean prod?" in each.message for each in desired.problems] == [True] * held


def test_a_paused_volume_is_not_removed_by_a_skip():
    write("db.hcl", csi_file(volward={"paused": True, "environment": {"prod": {"skip": True}}}))
    assert (load().specs, len(load().held), len(load().paths)) == ((), 1, 1)


def test_the_loader_reads_a_file_anew_when_its_folders_environment_changes():
    loader = Loader("default", environment="prod")
    write("db.hcl", csi_file())
    for prefix in ("a-", "bb-"):
        write("volward.hcl", defaults(prod={"name_prefix": prefix}))
        assert loader.load(folder.read(["."])).specs[0].volume.name == f"{prefix}db"
