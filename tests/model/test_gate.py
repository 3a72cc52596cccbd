"""The gate before every delete: consent, use, sharing, and files that still need the disk."""

import ast
from pathlib import Path

import pytest
from msgspec.structs import replace

import volward
from support.model import Disk, Model, data, host_cluster, spec
from volward.model.decision import Reason
from volward.model.live import Live
from volward.model.ops import Delete
from volward.model.spec import PerAlloc
from volward.model.volume import Volume
from volward.plan import gate
from volward.plan.inputs import Policy

pytestmark = pytest.mark.usefixtures("files_at_rest")

HOUR = 3600.0
DELETE = {"on_remove": "delete", "grace": HOUR}


def test_only_the_gate_makes_an_op_that_erases():
    source = Path(volward.__file__).parent
    makers = {
        str(path.relative_to(source))
        for path in source.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("Delete", "DeleteSnapshot")
    }
    assert makers == {"plan/gate.py"}


def retired_disk():
    model = Model()
    model.settle(spec("kept"), spec("old", settings=DELETE))
    model.disk("old").data = "rows"
    model.remove("old")
    model.apply()
    (entry,) = model.retired("old")
    return model, entry, Live(model.volumes[entry.key.id])


@pytest.mark.parametrize(
    ("consent", "waited", "has_entry", "passes"),
    [
        ("grace_ended", HOUR, True, True),
        ("grace_ended", HOUR - 1, True, False),
        ("purge_command", 0, True, True),
        ("purge_command", 0, False, False),
        ("given_up", HOUR, True, False),
        ("probe", HOUR, False, False),
    ],
)
def test_consent_must_be_borne_out_by_the_ledger(consent, waited, has_entry, passes):
    model, entry, live = retired_disk()
    model.now += waited
    verdict = gate.authorize(model.world(), live, consent, entry if has_entry else None)
    assert isinstance(verdict, Delete if passes else Reason)


def test_a_disk_that_a_vanished_volume_has_by_the_ledger_is_not_deleted():
    model, entry, live = retired_disk()
    kept = model.file("kept").key
    model.entries[kept] = replace(model.entries[kept], disk=replace(live.volume, id="kept"))
    assert gate.authorize(model.world(), live, "purge_command", entry).cause == "shared_disk"


# Sources


@pytest.mark.parametrize("how", ["clone_from", "clone_id"])
def test_a_source_is_removed_only_once_its_copy_has_the_data(how):
    model = Model()
    model.settle(spec("old", settings=DELETE | {"grace": 0.0}))
    model.disk("old").data = "rows"
    by_id = spec("new", clone_id=model.live("old").external_id, capacity_min=1)
    model.remove("old")
    model.declare(by_id if how == "clone_id" else spec("new", settings={"clone_from": "old"}))
    assert (model.decision("old").state, model.decision("old").cause) == ("waiting", "in_turn")
    model.settle()
    assert (model.ids(), model.disk("new").data, len(model.disks)) == (["new"], "rows", 1)


def test_each_member_of_a_set_is_removed_only_once_its_counterpart_has_the_data():
    model, members = Model(), {"per_alloc": PerAlloc(2)}
    model.settle(spec("old", settings=DELETE | members | {"grace": 0.0}))
    for index in range(2):
        model.disk(f"old[{index}]").data = index
    model.remove("old")
    model.settle(spec("new", settings=members | {"clone_from": "old"}))
    assert [model.disk(each).data for each in model.ids()] == [0, 1]


def test_a_set_is_not_removed_while_its_copy_has_no_member_yet():
    model = Model()
    model.settle(spec("kept"), spec("old", settings=DELETE | {"per_alloc": PerAlloc(2)}))
    model.remove("old")
    model.declare(spec("new", settings={"per_alloc": PerAlloc(job="app"), "clone_from": "old"}))
    assert (model.apply().exit, model.ids()) == (1, ["kept", "old[0]", "old[1]"])


def test_a_source_is_emptied_only_once_its_copy_has_the_data():
    model = host_cluster().with_data()
    model.policy = Policy(prune=True, copy_image="volward")
    model.declare(data({"recreate": "discard"}, plugin_id="q"))
    model.declare(data({"clone_from": "data"}, name="saved"))
    assert model.decision("data").cause == "in_turn"
    model.apply(rounds=80)
    assert (model.disk("saved").data, model.disk("data").data) == ("rows", None)


@pytest.mark.parametrize("setting", ["clone_from", "renamed_from"])
@pytest.mark.parametrize("is_one_commit", [True, False])
def test_a_host_volume_outlasts_its_grace_while_a_blocked_file_names_it(setting, is_one_commit):
    model = host_cluster().with_data(DELETE)
    model.remove("data")
    if not is_one_commit:
        model.apply()
    model.declare(data({setting: "data"}, name="new"))
    for _ in range(2):
        assert model.apply().exit == 3
        model.now += 2 * HOUR
    assert ([rows for _, _, rows in model.hosts], model.live("new")) == (["rows"], None)


def test_a_retired_disk_that_a_file_is_about_to_register_is_not_purged():
    model, entry, live = retired_disk()
    model.declare(spec("found", external_id=live.volume.external_id))
    assert gate.authorize(model.world(), live, "purge_command", entry).cause == "ambiguous"


# Sharing


@pytest.mark.parametrize(
    ("outer", "inner", "is_inside"),
    [
        ("/srv/a", "/srv/a", True),
        ("/srv/a", "/srv/a/b/c", True),
        ("/srv/a/", "/srv//b/../a/b", True),
        ("C:\\a", "C:\\a\\b", True),
        ("/srv/a", "/srv/ab", False),
        ("/srv/a/b", "/srv/a", False),
    ],
)
def test_which_host_path_lies_in_another(outer, inner, is_inside):
    one, other = (Volume(type="host", node_id="n", host_path=each) for each in (outer, inner))
    assert one.contains(other) == is_inside
    assert not one.contains(replace(other, node_id="m"))


def test_a_static_volume_inside_a_retired_one_keeps_it_from_its_purge():
    model = host_cluster().with_data(DELETE, node_id="n0")
    inner = f"{model.live('data').host_path}/logs"
    model.remove("data")
    model.apply()
    model.disks[inner] = Disk("", 1)
    model.set_node("n0", volumes={"logs": ""}, folders={"logs": inner})
    model.now += 2 * HOUR
    assert (model.apply().exit, model.hosts) == (3, [("retired", "n0", "rows")])


# --max-destroy


@pytest.mark.parametrize("edit", ["removal", "discard"])
def test_changes_on_a_node_that_is_down_count_towards_the_limit(edit):
    model = host_cluster()
    nodes = {f"v{number}": f"n{number % 2}" for number in range(10)}
    model.settle(*(data(DELETE, name=name, node_id=node) for name, node in nodes.items()))
    model.set_node("n1", ready=False)
    model.writes.clear()
    for name, node in nodes.items():
        model.remove(name)
        if edit == "discard":
            model.declare(data({"recreate": "discard"}, name=name, node_id=node, plugin_id="q"))
    assert model.apply().exit == 3
    assert "one of 10" in model.decision("v0").reason
    assert model.volume_writes == []


def test_removals_that_wait_for_a_plugin_count_towards_the_limit():
    model = host_cluster()
    files = [spec(f"c{n}", settings=DELETE) for n in range(3)]
    files += [data(DELETE, name=f"h{n}") for n in range(3)]
    model.settle(*files)
    for each in files:
        model.remove(each.key.id)
    model.plugin = replace(model.plugin, trouble="down")
    assert {model.decision(each.key.id).cause for each in files} == {"max_destroy"}


def test_the_plan_tells_that_a_host_volume_which_comes_back_is_then_emptied():
    model = host_cluster().with_data(DELETE, node_id="n0")
    model.declare(spec("kept"))
    model.remove("data")
    model.apply()
    model.declare(data({"recreate": "discard"}, node_id="n1"))
    told = model.decision("data")
    assert [each.field for each in told.changes] == ["node_id"]
    assert "then a recreate, which starts empty" in told.notes
