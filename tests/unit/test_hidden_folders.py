"""A file in a hidden folder is not applied, and does not count as removed."""

import os

import pytest

from support.files import csi_file, hcl
from unit.test_missing_files import checkout, either
from volward.manifest.hidden import HiddenFiles
from volward.manifest.loader import Loader
from volward.model.volume import Key
from volward.source import folder

PATH = "volumes/shop/orders.hcl"
ORDERS = Key("csi", "default", "orders")
ON_NODE = Key("host", "default", "orders", "0" * 8 + "-0000" * 3 + "-" + "0" * 12)
HOST = {"type": "host", "name": "orders", "plugin_id": "mkdir"}


def put(repo, path, text, encoding="utf-8"):
    (file := repo.work / "volumes" / path).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding)
    return file


def load(tree, key=ORDERS, hidden=None):
    desired = Loader("default").load(tree)
    return (hidden or HiddenFiles("default")).hold(tree, desired, {key: PATH})


MOVES = {
    "moved": (".old/orders.hcl", csi_file("orders"), ORDERS),
    "renamed on the way": ("shop/.old/deep/x.nomad", csi_file("orders"), ORDERS),
    "with its folder": (".shop/orders.hcl", csi_file("orders"), ORDERS),
    "broken": (".old/orders.hcl", csi_file("orders") + "capability {", ORDERS),
    "on a node": (".old/x.hcl", hcl(HOST | {"node_id": ON_NODE.node}), ON_NODE),
    "per_node": (".old/x.hcl", hcl(HOST | {"volward": {"per_node": True}}), ON_NODE),
    "per_alloc": (
        ".old/x.hcl",
        csi_file("orders", volward={"per_alloc": {"count": 1}}),
        ORDERS._replace(id="orders[3]"),
    ),
}


@either
@pytest.mark.parametrize(("path", "text", "key"), MOVES.values(), ids=MOVES)
def test_a_hidden_file_keeps_its_volume_and_is_not_applied(repo, read, path, text, key):
    put(repo, path, text)
    repo.commit()
    desired = load(read(repo), key)
    assert (PATH in desired.unread, [spec.key.id for spec in desired.specs]) == (True, ["db"])
    (problem,) = desired.problems
    assert (problem.severity, problem.file.endswith(path)) == ("warning", True)


def test_a_hidden_file_is_read_as_any_other_and_can_take_consent_back(repo):
    put(repo, "volward.hcl", 'volward { grace = "3d" }')
    put(repo, ".shop/volward.hcl", 'volward { on_remove = "delete" }')
    put(repo, ".shop/x.hcl", csi_file("orders"), "utf-16")
    repo.commit()
    (held,) = load(checkout(repo)).held_specs
    assert (held.settings.on_remove, held.settings.grace) == ("delete", 3 * 86400)


@either
def test_hidden_files_of_other_volumes_hold_nothing(repo, read):
    put(repo, ".old/orders.hcl", csi_file("orders", namespace="other"))
    put(repo, ".old/db.hcl", csi_file() + "{")
    put(repo, ".venv/orders.hcl", "{{ not a volume")
    repo.commit()
    desired = load(read(repo))
    assert (desired.unread, desired.problems) == (frozenset(), ())


def test_hidden_folders_are_searched_only_for_a_lost_file_and_each_file_is_read_once(
    repo, monkeypatch
):
    for number in range(50):
        put(repo, f".venv/lib/{number}.json", '{"type": "object"}')
    moved = put(repo, "moved.hcl", csi_file("orders"))
    repo.commit()
    seen, scandir, head = [], os.scandir, folder._head
    monkeypatch.setattr(os, "scandir", lambda path: seen.append(path) or scandir(path))
    monkeypatch.setattr(folder, "_head", lambda path: seen.append(path) or head(path))

    def looks(tree):
        seen.clear()
        load(tree, hidden=hidden)
        return sum(".venv" in path for path in seen)

    hidden = HiddenFiles("default")
    assert looks(checkout(repo)) == 0
    moved.unlink()
    tree = checkout(repo)
    assert [looks(tree), looks(tree), looks(checkout(repo))] == [52, 0, 2]
