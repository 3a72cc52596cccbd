"""Edits that follow one another, where only the files vary: on the model cluster."""

from collections import Counter
from itertools import takewhile

import pytest
from msgspec.structs import replace

from support.model import Model, job, spec
from volward.model.ops import Deregister, Register
from volward.model.spec import MAX_MEMBERS, PerAlloc
from volward.plan.inputs import Policy

DELETE = {"on_remove": "delete", "grace": 0.0}
DISCARD = {"recreate": "discard"}
V1, V2 = {"v": "1"}, {"v": "2"}


@pytest.fixture
def model():
    made = Model(nodes=3)
    made.settle(spec("kept"))
    return made


NO_WRITE = {
    "the live external_id is pasted": ({}, {"external_id": "disk1"}, ""),
    "the parameters are left out": (
        {"parameters": V1},
        {"settings": DISCARD},
        "keeps its parameters",
    ),
    "ignored fields are edited": (
        {"parameters": V1, "capacity_min": 1},
        {
            "parameters": V2,
            "capacity_min": 2,
            "settings": {"ignore": ("parameters", "capacity_min")},
        },
        "",
    ),
}


@pytest.mark.parametrize(("before", "after", "note"), NO_WRITE.values(), ids=NO_WRITE)
def test_an_edit_that_leaves_the_volume_as_it_is(model, before, after, note):
    model.settle(spec(**before))
    was = model.live("db")
    model.writes.clear()
    result = model.settle(spec(**after))
    assert (model.live("db"), model.volume_writes, result["db"]["mode"]) == (was, [], "create")
    assert (note in result.words("db"), bool(result["db"]["notes"])) == (True, bool(note))


def test_ignored_fields_count_at_creation(model):
    ignore = {"ignore": ("parameters", "capacity_min")}
    model.settle(spec(settings=ignore, parameters=V1, capacity_min=7))
    assert (model.live("db").parameters, model.disk("db").size) == (V1, 7)


def test_a_vanished_volume_whose_file_has_moved_on_keeps_its_data(model):
    model.settle(spec(parameters=V1, capacity_min=1))
    model.disk("db").data = "rows"
    model.deregister("db")
    model.settle(spec(parameters=V2, capacity_min=2))
    disk = model.disk("db")
    assert (model.live("db").parameters, disk.size, disk.data) == (V2, 2, "rows")


@pytest.mark.parametrize("first", ["rename", "removal", "vanishing"])
def test_the_plan_tells_what_follows_once_the_disk_has_its_id(model, first):
    settings = DISCARD | {"on_remove": "delete"}
    model.settle(spec("old" if first == "rename" else "db", settings=settings, capacity_min=1))
    if first == "rename":
        model.remove("old")
        settings |= {"renamed_from": "old"}
    elif first == "removal":
        model.remove("db")
        model.settle()
    else:
        model.deregister("db")
    model.declare(spec(settings=settings, parameters=V2, capacity_min=2))
    plan = model.diff().expect(1)
    assert "then a recreate, which starts empty" in plan.words("db")
    assert {"field": "capacity_min", "from": 1, "to": 2} in plan["db"]["changes"]


@pytest.mark.parametrize("held_up", [{"paused": True}, {"recreate": "never"}])
def test_consent_can_be_taken_back_while_an_edit_is_held_up(model, held_up):
    model.settle(spec(settings=DELETE))
    model.declare(spec(settings=held_up, parameters=V2))
    model.apply()
    model.remove("db")
    assert model.diff().of("db") == ("retain", "ready")


def test_a_host_volume_moves_to_another_node_only_with_consent(model):
    model.settle(spec("data", "host", DELETE))
    disk, home = model.disk("data"), model.live("data").node_id
    model.writes.clear()
    for node in (home, "", home):
        model.settle(spec("data", "host", DELETE, node_id=node))
    other = next(node for node in model.nodes if node != home)
    model.declare(spec("data", "host", DELETE, node_id=other))
    for _ in range(2):
        model.apply()
        assert model.diff().expect(3).of("data") == ("recreate", "blocked")
    assert (model.volume_writes, model.disk("data")) == ([], disk)
    model.settle(spec("data", "host", DELETE | DISCARD, node_id=other))
    assert (model.ids(), model.live("data").node_id) == (["data", "kept"], other)


def members(count, kind="csi", settings=DELETE, **fields):
    return spec("db", kind, settings | {"per_alloc": PerAlloc(count)}, **fields)


def test_a_size_change_grows_every_member_and_a_lower_count_deletes_none(model):
    model.settle(members(3, capacity_min=1))
    model.settle(members(2, capacity_min=2))
    assert [model.disk(f"db[{index}]").size for index in range(3)] == [2] * 3


def test_a_set_that_is_declared_again_gets_every_disk_back_whatever_its_size(model):
    model.settle(members(2, settings={"on_remove": "delete"}))
    disks = [model.disk(f"db[{index}]") for index in range(2)]
    model.remove("db")
    model.settle()
    assert model.ids() == ["kept"]
    model.settle(spec(settings={"per_alloc": PerAlloc(job="absent")}))
    assert [model.disk(f"db[{index}]") for index in range(2)] == disks
    assert len(model.volumes) == 3


def test_new_host_members_go_to_the_node_with_the_fewest_and_the_others_stay(model):
    def homes(count):
        model.settle(members(count, "host"))
        return [model.live(f"db[{index}]").node_id for index in range(count)]

    first, later = homes(3), homes(10)
    assert (len(set(first)), later[:3]) == (3, first)
    assert sorted(Counter(later).values()) == [3, 3, 4]


def test_a_job_past_the_limit_of_a_set_is_refused(model):
    model.jobs = [job(MAX_MEMBERS + 1, "db", kind="csi")]
    model.declare(spec(settings={"per_alloc": PerAlloc(job="app")}))
    model.apply()
    (problem, *_) = model.diff().expect(2).json["problems"]
    assert "a set has at most 1,000 members" in problem["message"]
    assert model.ids() == ["kept"]


def test_a_new_disk_that_has_had_the_id_outlasts_a_deregister_by_hand_and_a_revert():
    model = Model()
    model.settle(spec(parameters={"tier": "1"}))
    model.declare(spec(parameters={"tier": "2"}))
    for writes in range(10):
        if (live := model.live("db")) and live.parameters == {"tier": "2"}:
            break
        model.apply(crash_after=min(writes, 3))
    model.disk("db").data = "written since"
    assert not model.retired("db"), "the ledger has yet to hear of the new disk"
    model.deregister("db")

    model.settle(spec(parameters={"tier": "1"}))
    assert model.disk("db").data == "written since"


def test_the_new_disk_is_kept_where_a_job_may_have_written_to_either_disk():
    model = Model()
    model.settle(spec(parameters={"tier": "1"}))
    model.declare(spec(parameters={"tier": "2"}))
    model.apply(crash_after=6)
    model.run()
    model.write("written since")
    served = model.disk("db")
    assert (model.live("db").parameters, model.retired("db")) == ({"tier": "2"}, [])
    model.stop()
    model.deregister("db")

    model.apply()
    assert served in model.disks.values()


def killed_before_the_cut_over(**settings):
    """The ledger says that the new disk may have had the ID, and the old disk still has it."""
    model = Model()
    model.policy = Policy(copy_image="volward")
    model.settle(spec(parameters=V1))
    model.declare(spec(settings=settings, parameters=V2))
    ops = (op for _ in range(20) for op in model.decision().ops)
    for op in takewhile(lambda op: not isinstance(op, Deregister), ops):
        model.carry_out(op)
    assert model.entries[model.live("db").key].intent.cuts_over
    return model


def test_a_job_that_came_and_went_before_a_cut_over_costs_one_more_run_and_no_disk():
    model = killed_before_the_cut_over(copy="job")
    disks = set(model.disks)
    model.run()
    model.write("written since")
    model.stop()
    model.settle()
    assert (model.disk("db").data, set(model.disks), model.pulls) == ("written since", disks, 2)


@pytest.mark.parametrize("has_left", [False, True])
def test_a_cut_over_that_fails_shows_the_new_disk_unused_only_if_the_old_never_left(has_left):
    model = killed_before_the_cut_over(recreate="discard")
    if has_left:
        model.carry_out(Register(model.deregister("db")))
    marks = [each.entry.intent.cuts_over for each in model.decision().undo]
    assert marks == ([] if has_left else [False])


def test_a_disk_that_a_released_ledger_marks_as_perhaps_written_to_is_kept():
    model = killed_before_the_cut_over(copy="job")
    staging = model.entries[model.live("db").key].staging_key
    model.declare(spec(parameters=V1))
    ops = (op for _ in range(20) for op in model.decision().ops)
    for op in takewhile(lambda _: staging not in model.entries, ops):
        model.carry_out(op)
    note = "it may have had the ID, and so a job's writes; it is kept until purged"
    model.entries[staging] = replace(model.entries[staging], note=note)
    disks = set(model.disks)
    model.apply()
    assert (set(model.disks), len(disks)) == (disks, 2)
