"""`renamed_from` on the model cluster, alone and with reverts, removals and recreates."""

import pytest

from support.model import PLUGIN, Model, spec
from volward.model.live import Plugin
from volward.model.ops import Create
from volward.model.spec import PerAlloc

DELETE = {"on_remove": "delete", "grace": 100.0}
V1, V2 = {"v": "1"}, {"v": "2"}


@pytest.fixture
def model():
    made = Model()
    made.settle(spec("kept"), spec(settings=DELETE, parameters=V1))
    return made


def still_declared(model):
    model.declare(spec(parameters=V1))


def taken(model):
    model.carry_out(Create(spec("pg").volume))


def on_another_plugin(model):
    model.declare(spec("pg", settings={"renamed_from": "db"}, plugin_id="q"))


def plugin_down(model):
    model.plugin = Plugin(PLUGIN.id, "plugin p is not running")


HELD_UP = {
    "in use": (lambda model: model.claimed.add("db"), "waiting", "in use by job app"),
    "plugin down": (plugin_down, "waiting", "not running"),
    "still declared": (still_declared, "blocked", "still declared"),
    "new ID taken": (taken, "blocked", "both exist"),
    "another plugin": (on_another_plugin, "blocked", "is on plugin p"),
}


@pytest.mark.parametrize(("event", "state", "words"), HELD_UP.values(), ids=HELD_UP)
def test_a_rename_that_is_held_up_leaves_the_disk_its_id(model, event, state, words):
    disk = model.disk("db")
    model.rename("db", "pg")
    event(model)
    model.apply()
    assert model.diff().of("pg") == ("rename", state)
    assert words in model.diff().words("pg")
    assert model.disk("db") is disk
    assert model.disk("pg") is not disk


BEFORE = {
    "in sync": lambda model: None,
    "deregistered by hand": lambda model: model.deregister("db"),
    "unknown to the ledger": lambda model: model.entries.clear(),
}


@pytest.mark.parametrize("crash_after", [1, 2, 3, 4, None])
@pytest.mark.parametrize("before", BEFORE.values(), ids=BEFORE)
def test_a_rename_ends_with_one_id_for_the_same_disk_wherever_it_is_cut(model, before, crash_after):
    disk = model.disk("db")
    before(model)
    model.rename("db", "pg", disk_name="pg")
    model.apply(crash_after)
    model.settle()
    assert (model.ids(), model.disk("pg"), len(model.disks)) == (["kept", "pg"], disk, 2)
    assert sorted(key.id for key in model.entries) == ["kept", "pg"]


@pytest.mark.parametrize("on_remove", ["delete", "retain"])
def test_a_reverted_rename_is_blocked_until_it_is_a_rename_too(model, on_remove):
    first, disk = spec(settings={"on_remove": on_remove}, parameters=V1), model.disk("db")
    model.settle(first)
    model.rename("db", "pg", disk_name="pg")
    model.settle()
    model.remove("pg")
    model.declare(first)
    model.apply()
    assert 'renamed_from = "pg"' in model.diff().expect(3).words("db")
    assert model.ids() == ["kept", "pg"]
    model.settle(spec(settings={"renamed_from": "pg"}, parameters=V1))
    assert (model.ids(), model.disk("db")) == (["db", "kept"], disk)


def test_renamed_from_that_names_nothing_is_told(model):
    model.declare(spec("pg", settings={"renamed_from": "bd"}))
    assert "no volume default/bd" in model.diff().expect(1).words("pg")


def test_a_set_that_names_a_living_set_as_its_past_keeps_its_own_size(model):
    model.settle(spec("set", settings={"per_alloc": PerAlloc(3)}))
    model.declare(spec("pg", settings={"per_alloc": PerAlloc(1), "renamed_from": "set"}))
    planned = {each["id"] for each in model.diff().json["volumes"]}
    assert planned == {"db", "kept", "set[0]", "set[1]", "set[2]", "pg[0]"}


def test_a_host_volume_whose_name_is_edited_in_its_file_is_not_erased(model):
    model.settle(spec("data", "host", DELETE))
    disk = model.disk("data")
    model.rename("data", "logs", keeps_path=True)
    model.apply()
    assert "revert the edit" in model.diff().expect(3).words("data")
    assert model.disk("data") is disk


def test_the_first_name_of_a_renamed_disk_stays_taken(model):
    model.rename("db", "pg", disk_name="pg")
    model.settle()
    model.declare(spec(parameters=V1))
    assert model.diff().of("db") == ("create", "blocked")


def test_the_first_name_stays_taken_after_a_recreate_and_a_restore(model):
    model.rename("db", "pg", disk_name="pg")
    model.settle()
    model.settle(spec("pg", parameters=V2))
    model.declare(spec("pg", parameters=V1))
    model.restore(*model.retired("pg"))
    model.settle()
    model.declare(spec(parameters=V1))
    assert model.diff().of("db") == ("create", "blocked")


def test_the_first_name_gives_nobody_the_disk_of_a_renamed_volume_that_was_retained(model):
    model.rename("db", "pg", disk_name="pg", on_remove="retain")
    model.settle()
    model.remove("pg")
    model.settle()
    model.declare(spec(parameters=V1))
    model.apply()
    assert (model.diff().of("db"), model.ids()) == (("create", "blocked"), ["kept", "pg"])


@pytest.mark.parametrize("crash_after", [1, 2, 3])
def test_a_rename_that_is_cut_off_and_reverted_leaves_the_disk_one_id(model, crash_after):
    files, disk = dict(model.files), model.disk("db")
    model.rename("db", "pg")
    model.apply(crash_after)
    model.files = files
    model.apply()
    assert len([each for each in model.ids() if model.disk(each) is disk]) == 1
