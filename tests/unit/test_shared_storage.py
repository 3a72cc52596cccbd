"""`validate` finds each route by which two environments would reach the same storage."""

from pathlib import Path

import pytest

from support.command import run
from support.files import csi_file, hcl

NODE, OTHER_NODE = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "12")
SHARE = {"server": "nas", "share": "/export"}
APART = {"prod": {}, "staging": {"namespace": "staging", "name_prefix": "staging-"}}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def staged(staging=None, settings=None, **fields):
    """The fields of a file that both environments have."""
    return fields | {"volward": (settings or {}) | {"environment": {"staging": staging or {}}}}


def only(environment, settings=None, **fields):
    own = {"skip": True, "environment": {environment: {"skip": False}}}
    return fields | {"volward": (settings or {}) | own}


def host(**fields):
    return {"type": "host", "name": "data"} | fields


def problems(*files, environments=APART):
    Path("volward.hcl").write_text(hcl({"volward": {"environment": environments}}))
    for stem, fields in zip("ab", files, strict=False):
        text = hcl(fields) if fields.get("type") == "host" else csi_file(stem, **fields)
        Path(f"{stem}.hcl").write_text(text)
    done = run("validate", "--format=json")
    found = done.json["problems"]
    assert done.code == 2 * any(each["severity"] == "error" for each in found)
    return found


def rack(value):
    return {"attribute": "${meta.rack}", "value": value}


PER_NODE, THREE = {"per_node": True}, {"per_alloc": {"count": 3}}
IN_PROD = {"namespace": "default"}
# The files; then what would be shared, the key on the error's line, and part of the way out.
ROUTES = {
    "external_id": ([staged(external_id="vol-1")], "the disk vol-1", "external_id", "skip = true"),
    "external_id in two files": (
        [only("prod", external_id="vol-1"), only("staging", external_id="vol-1")],
        "the disk vol-1, which prod reaches by a.hcl:",
        "external_id",
        "another external_id",
    ),
    "a created disk's name": (
        [only("prod", name="disk"), only("staging", external_id="disk")],
        "the disk disk",
        "external_id",
        "another external_id",
    ),
    "a member's disk": (
        [only("prod", THREE), only("staging", external_id="a-2")],
        "the disk a-2",
        "external_id",
        "another external_id",
    ),
    "a member of a job's set": (
        [only("prod", name="staging-b-70"), only("staging", {"per_alloc": {"job": "app"}})],
        "the disk named staging-b-70",
        "name",
        "name_prefix",
    ),
    "a context": ([staged(context={"bucket": "b"})], "that context names", "context", "context"),
    "a share": (
        [staged({"external_id": "two"}, external_id="one", context=SHARE)],
        "the folder nas:/export",
        "context",
        "share or subDir",
    ),
    "a share in another spelling, by another plugin": (
        [
            only("prod", context=SHARE),
            only("staging", plugin_id="p", context={"server": "NAS", "share": "/x/../export/"}),
        ],
        "the folder nas:/export",
        "context",
        "share or subDir",
    ),
    "an SMB share, by another plugin": (
        [staged({"plugin_id": "p"}, context={"source": "//nas/files"})],
        "the folder nas:/files",
        "context",
        "share or subDir",
    ),
    "a fixed subDir": (
        [staged(parameters=SHARE | {"subDir": "db"})],
        "the folder nas:/export/db",
        "parameters",
        "subDir",
    ),
    "a nested subDir": (
        [staged({"parameters": {"subDir": "db/staging"}}, parameters=SHARE | {"subDir": "db"})],
        "the folder nas:/export/db/staging",
        "parameters",
        "subDir",
    ),
    "a disk made inside a registered share": (
        [only("prod", parameters=SHARE), only("staging", context=SHARE)],
        "the folder nas:/export/a",
        "parameters",
        "subDir",
    ),
    "a folder spelt in an ID": (
        [only("prod", parameters=SHARE), only("staging", external_id="nas#export#a#uuid#")],
        "the folder nas:/export/a",
        "external_id",
        "subDir",
    ),
    "a CephFS path": (
        [staged({"context": {"rootPath": "/v/s"}}, context={"fsName": "f", "rootPath": "/v"})],
        "v/s",
        "context",
        "share or subDir",
    ),
    "a host_path": (
        [host(**staged(node_id=NODE, host_path="/srv/db"))],
        "the path /srv/db",
        "host_path",
        "another host_path",
    ),
    "a nested host_path on each node": (
        [host(**staged({"host_path": "/srv/db/s/"}, PER_NODE, host_path="/srv/db"))],
        "the path /srv/db/s",
        "host_path",
        "node_pool",
    ),
    "a host_path on each node and on one": (
        [
            host(**only("prod", PER_NODE, host_path="/srv")),
            host(**only("staging", name="other", node_id=NODE, host_path="/srv")),
        ],
        "the path /srv",
        "host_path",
        "another host_path",
    ),
}
SEPARATE = {
    "names and namespaces": [staged(parameters=SHARE), host(**staged())],
    "two external IDs": [staged({"external_id": "two"}, external_id="one", context={"pool": "p"})],
    "skipped in one": [staged({"skip": True}, external_id="vol-1")],
    "folders side by side": [
        staged({"parameters": {"subDir": "db2"}}, parameters=SHARE | {"subDir": "db"})
    ],
    "two servers": [staged({"context": {"server": "nas2"}}, context=SHARE)],
    "beyond a set's count": [only("prod", THREE), only("staging", external_id="a-3")],
    "two nodes": [host(**staged({"node_id": OTHER_NODE}, node_id=NODE, host_path="/srv"))],
    "two pools": [host(**staged({"node_pool": "s"}, PER_NODE, node_pool="p", host_path="/srv"))],
    "two racks": [
        host(**staged({"constraint": rack("s")}, PER_NODE, constraint=rack("p"), host_path="/srv"))
    ],
    "one ID, as on two clusters": [staged(IN_PROD), host(**staged(IN_PROD))],
    "a copy": [staged({"clone_from": "default/a"})],
    "one environment's own": [only("prod", context=SHARE), only("prod", parameters=SHARE)],
}


@pytest.mark.parametrize(("files", "shared", "key", "way_out"), ROUTES.values(), ids=ROUTES)
def test_each_route_is_an_error_with_its_line_and_a_way_out(files, shared, key, way_out):
    (error,) = [each for each in problems(*files) if shared in each["message"]]
    line = Path(error["file"]).read_text().splitlines()[error["line"] - 1]
    assert (error["severity"], line.split()[0]) == ("error", key)
    assert {"prod", "staging"} == set(error["message"].split()[:3:2])
    assert way_out in error["message"]


@pytest.mark.parametrize("files", SEPARATE.values(), ids=SEPARATE)
def test_storage_that_is_kept_apart_is_valid(files):
    assert problems(*files) == []


def test_the_files_without_an_environment_are_no_second_environment():
    assert problems({"external_id": "vol-1"}, environments={"prod": {}}) == []


def test_one_external_id_on_two_plugins_is_a_warning():
    (warning,) = problems(staged({"plugin_id": "other"}, external_id="vol-1"))
    assert (warning["severity"], "folders and other" in warning["message"]) == ("warning", True)
