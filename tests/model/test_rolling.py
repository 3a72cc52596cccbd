"""A set's job loses one member at a time, on the model cluster."""

import dataclasses

import pytest
from msgspec.structs import replace

from support.model import SNAPSHOTTING, Model, mount, spec
from volward.model.freeze import Freeze
from volward.model.ops import StopMember
from volward.model.spec import PerAlloc
from volward.plan.inputs import Policy

MEMBERS = 3
EDITS = {
    "clone": ("csi", {"parameters": {"v": "1"}}, {}),
    "copy job": ("csi", {"parameters": {"v": "1"}}, {"copy": "job"}),
    "discard": ("csi", {"parameters": {"v": "1"}}, {"recreate": "discard"}),
    "mount flag": ("csi", {"mount_flags": ("noatime",)}, {}),
    "host plugin": ("host", {"plugin_id": "q"}, {}),
    "host size": ("host", {"capacity_min": 9, "capacity_max": 9}, {}),
    "other nodes": ("host", {}, {"avoid_nodes": ("n0", "n1", "n2")}),
}
each_edit = pytest.mark.parametrize("edit", EDITS)


class Replicas(Model):
    """The job `app`, with three members on the sets in `stems`. Each disk holds "rows"."""

    def __init__(self, kind="csi", stems=("db",)):
        super().__init__(nodes=3)
        self.plugin, self.policy = SNAPSHOTTING, Policy(copy_image="i", max_destroy=10)
        self.kind, self.stems = kind, stems
        self.edit({"parameters": {"v": "0"}} if kind == "csi" else {})
        self.settle()
        self.app = self.run(volumes=[mount(each, kind, True) for each in stems], count=MEMBERS)
        self.write("rows")
        self.nodes |= {f"n{n}": replace(self.nodes["n0"], id=f"n{n}") for n in range(3, 6)}
        self.old = set(self.disks.values())

    def edit(self, fields, **settings):
        own = {"restart_jobs": ("app",), "per_alloc": PerAlloc(MEMBERS)} | settings
        self.declare(*(spec(each, self.kind, own, **fields) for each in self.stems))

    @property
    def replaced(self):
        return [n for n in range(MEMBERS) if self.disk(f"db[{n}]") not in self.old]

    def expect_whole(self, content="rows"):
        assert (self.app.is_up, self.app.current.is_held, self.app.stops) == (True, False, 0)
        assert {self.disk(f"db[{n}]").data for n in range(MEMBERS)} == {content}
        assert not any(version.tag for version in self.app.versions)


def edited(edit, stems=("db",)):
    kind, fields, settings = EDITS[edit]
    model = Replicas(kind, stems)
    model.edit(fields, **settings)
    return model


@each_edit
@pytest.mark.parametrize("stems", [("db",), ("db", "wal")], ids="+".join)
def test_each_member_is_stopped_once_and_the_others_run_on(edit, stems):
    model = edited(edit, stems)
    looking = dataclasses.replace(
        model.world(), policy=Policy(copy_image="i", dry_run=True, max_destroy=10)
    )
    row = model.as_json(model.planner(looking))["db[1]"]
    assert (row["stops"], row["rolls"]) == (["app"], ["app"])
    assert "job app[1] will be STOPPED" in " ".join(row["notes"])

    model.apply(rounds=150)

    model.diff().expect(0)
    model.expect_whole(None if edit == "discard" else "rows")
    assert (model.app.members_stopped, model.app.fewest_running) == ([0, 1, 2], 2)


@pytest.mark.parametrize("edit", ["clone", "mount flag", "other nodes"])
@pytest.mark.parametrize("then", ["nothing", "revert", "freeze", "deploy"])
def test_after_a_kill_at_any_write_of_the_first_member_the_hold_is_lifted(edit, then):
    for writes in range(60):
        model = edited(edit)
        model.apply(crash_after=writes, rounds=150)
        if len(model.app.members_stopped) > 1:
            break
        if then == "revert":
            model.edit({"parameters": {"v": "0"}} if model.kind == "csi" else {})
        elif then == "freeze":
            model.freeze = Freeze("ops", "", 0.0)
        elif then == "deploy":
            model.deploy()
        model.apply(rounds=150)
        model.expect_whole()
        assert model.app.fewest_running >= 2
        if then == "nothing":
            model.diff().expect(0)
    assert 4 < writes < 59


def test_together_stops_the_whole_job_once():
    model = Replicas()
    model.edit({"parameters": {"v": "1"}}, restart="together")
    assert "rolls" not in model.diff()["db[0]"]
    model.settle()
    assert (model.app.stops, model.app.members_stopped, model.replaced) == (1, [], [0, 1, 2])


@pytest.mark.parametrize("members", [[0, 1, 2], [1]])
def test_a_restore_stops_the_whole_job_once(members):
    model = Replicas()
    names = tuple(model.take(f"db[{n}]") for n in members)
    model.settle()
    model.edit({"parameters": {"v": "0"}}, restore_from=names)
    model.settle()
    assert (model.app.stops, model.app.members_stopped, model.replaced) == (1, [], members)


def test_a_change_that_includes_a_volume_of_all_members_stops_the_whole_job_once():
    model = Replicas()
    model.settle(spec("shared", settings={"restart_jobs": ("app",)}, parameters={"v": "0"}))
    model.stop()
    app = model.run(volumes=[mount("db", per_alloc=True), mount("shared")], count=MEMBERS)
    model.edit({"parameters": {"v": "1"}})
    model.declare(spec("shared", settings={"restart_jobs": ("app",)}, parameters={"v": "1"}))
    assert "rolls" not in model.diff()["db[0]"]
    model.settle()
    assert (app.stops, app.members_stopped, model.replaced) == (1, [], [0, 1, 2])


def test_a_token_without_the_rights_is_blocked_and_stops_nothing():
    model = edited("clone")
    model.may_start = False
    row = model.as_json(model.apply())["db[0]"]
    assert (row["state"], row["cause"], "rolling.hcl" in row["reason"]) == (
        "blocked",
        "denied",
        True,
    )
    assert (model.app.current.number, model.replaced) == (0, [])


@pytest.mark.parametrize("edit", ["clone", "host plugin"])
def test_a_member_that_does_not_come_back_ends_the_roll(edit):
    model = edited(edit)
    model.app.broken = {0}
    model.apply(rounds=150)
    plan = model.diff()
    assert (plan["db[0]"]["cause"], plan["db[1]"]["state"]) == ("job_failed", "waiting")
    assert "app[0] has not come back healthy" in plan["db[1]"]["reason"]
    assert (model.replaced, model.app.members_stopped, model.app.current.is_held) == (
        [0],
        [0],
        False,
    )

    model.app.broken = set()
    model.apply(rounds=150)
    assert (model.replaced, model.app.fewest_running) == ([0, 1, 2], 2)


def test_no_member_is_stopped_while_another_is_down():
    model = edited("mount flag")
    model.stuck = True
    del model.app.placed[2]
    assert "while app[2] is down" in model.diff()["db[0]"]["reason"]
    model.apply()
    assert set(model.app.members_stopped) <= {2}


def test_the_hold_is_lifted_as_soon_as_another_member_fails():
    model = edited("copy job")
    model.copies_end = "running"
    model.apply()
    assert (model.app.current.is_held, sorted(model.app.placed)) == (True, [1, 2])
    del model.app.placed[2]
    model.apply()
    model.expect_whole()
    assert model.replaced == []
    assert "app[2] went down meanwhile" in model.diff().words("db[0]")


@pytest.mark.parametrize("how", ["scale", "stop"])
def test_a_version_that_somebody_makes_from_the_held_one_loses_the_hold(how):
    model = edited("copy job")
    model.copies_end = "running"
    model.apply()
    model.scale(2) if how == "scale" else model.stop()
    model.apply()
    current = model.app.current
    assert (current.is_held, current.is_stopped) == (False, how == "stop")
    assert sorted(model.app.placed) == ([0, 1] if how == "scale" else [])


def test_a_hold_that_the_ledger_has_forgotten_is_named_and_keeps_the_volumes():
    model = edited("copy job")
    model.copies_end = "running"
    model.apply()
    model.restarts.clear()
    plan = model.apply()
    assert "has volward's hold" in " ".join(each.message for each in plan.problems)
    assert (model.replaced, sum(isinstance(op, StopMember) for op in model.writes)) == ([], 1)
