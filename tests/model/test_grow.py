"""The `grow` block: when a full disk grows, and when it needs a person."""

import pytest
from msgspec.structs import replace

from model.test_plan_cache import Compared
from support.files import GIB, HOUR
from support.model import PLUGIN, Model, spec
from volward.model import ops
from volward.model.freeze import Freeze
from volward.model.fullness import Grow, Reading, gauge_key

RULE = {"grow": Grow(), "max_capacity": 20 * GIB}


@pytest.fixture(autouse=True)
def _cached_plans_equal_full_ones(monkeypatch):
    monkeypatch.setattr(Model, "planner", Compared())


def file(kind="csi", fields=None, **settings):
    sizes = {"capacity_min": 10 * GIB} | ({"capacity_max": 99 * GIB} if kind == "host" else {})
    return spec("db", kind, RULE | settings, **sizes | (fields or {}))


def fill(model, **how):
    """Two readings find the volume 90% full."""
    disk = model.live("db")
    size = int(disk.capacity * 0.97)
    reading = Reading(disk.disk_id, disk.capacity, model.now, percent=90.0, file_system_size=size)
    model.full = {gauge_key(disk): replace(reading, **how)}


def full(*files, **how):
    model = Model()
    model.settle(*files or [file()])
    fill(model, **how)
    return model


def size(model):
    return model.live("db").capacity / GIB


@pytest.mark.parametrize("crash_after", range(8))
def test_a_full_disk_grows_once_and_no_later_plan_undoes_that(crash_after):
    model = full()
    decision = model.decision()
    assert (decision.action, decision.cause) == ("expand", "full")
    assert decision.reason == "90% full: 10 GiB -> 13 GiB, cannot be undone"

    model.apply(crash_after=crash_after)
    model.settle()

    assert (size(model), model.decision().notes) == (13, ())
    writes, model.full = len(model.writes), {}
    model.settle(spec(capacity_min=10 * GIB))
    assert not any(isinstance(each, ops.Update) for each in model.writes[writes:])


def test_inodes_count_and_by_may_be_a_size():
    model = full(file(grow=Grow(by_bytes=GIB)), percent=5.0, inodes_percent=99.0)
    assert model.decision().reason.startswith("99% of inodes used")
    model.settle()
    assert size(model) == 11


def test_a_host_volume_grows_once_it_is_free():
    model = Model()
    model.settle(file("host"))
    app = model.run(kind="host")
    fill(model)
    model.apply()
    assert (model.decision().action, model.decision().cause) == ("expand", "in_use")
    model.settle(file("host", restart_jobs=("app",)))
    assert (size(model), app.stops, app.is_up) == (13, 1, True)


def test_a_disk_rests_between_two_growths():
    model = full()
    model.settle()
    fill(model)
    model.settle()
    assert (size(model), "rests" in model.decision().notes[0]) == (13, True)
    model.now += 6 * HOUR
    model.settle()
    assert size(model) == 17


def test_a_disk_grows_again_only_once_its_file_system_has_followed():
    model = full(file(grow=Grow(rest=1)))
    (before,) = model.full.values()
    model.settle()
    model.now += 5
    fill(model, file_system_size=before.file_system_size)
    model.settle()
    model.now += HOUR
    model.apply()
    assert (size(model), model.decision().state, model.decision().cause) == (
        13,
        "blocked",
        "cannot_expand",
    )


@pytest.mark.parametrize(
    ("declared", "line"),
    [
        (file(max_capacity=12 * GIB), 'max_capacity = "24GiB"'),
        (file(fields={"capacity_max": 12 * GIB}), 'capacity_max = "24GiB"'),
    ],
)
def test_a_disk_stops_at_its_ceiling_and_then_names_the_line_to_raise(declared, line):
    model = full(declared)
    model.settle()
    fill(model)
    assert (size(model), model.decision().cause) == (12, "max_capacity")
    assert model.decision().advice.endswith(line)


@pytest.mark.parametrize("why", ["shared", "plugin"])
def test_a_full_disk_that_cannot_grow_needs_a_person(why):
    model = full(is_shared=why == "shared")
    model.plugin = replace(PLUGIN, can_expand=why != "plugin")
    model.apply()
    assert (size(model), model.decision().state, model.decision().cause) == (
        10,
        "blocked",
        "cannot_expand",
    )


@pytest.mark.parametrize("why", ["frozen", "paused", "another disk", "no rule", "higher limit"])
def test_nothing_grows_now_or_once_the_disk_has_room_again(why):
    model = full(**{"disk": "another"} if why == "another disk" else {})
    model.freeze = Freeze("somebody", "", model.now) if why == "frozen" else None
    rule = {"no rule": None, "higher limit": Grow(above=95)}.get(why, Grow())
    model.declare(file(paused=why == "paused", grow=rule))
    model.apply()
    model.full, model.freeze = {}, None
    model.settle(file())
    assert size(model) == 10


@pytest.mark.parametrize("recreate", ["safe", "discard"])
def test_a_recreate_keeps_the_grown_size(recreate):
    model = full(file(fields={"parameters": {"tier": "1"}}, recreate=recreate))
    model.settle()
    old, model.full = model.live("db").external_id, {}
    model.plugin = replace(PLUGIN, can_clone=recreate == "safe")
    model.settle(file(fields={"parameters": {"tier": "2"}}, recreate=recreate))
    assert (size(model), model.live("db").external_id != old) == (13, True)


def test_a_growth_that_was_never_made_goes_with_the_rule():
    model = full()
    model.apply(crash_after=1)
    model.settle(spec(capacity_min=10 * GIB))
    assert size(model) == 10


def test_a_larger_size_in_git_is_an_edit():
    model = full()
    model.declare(file(fields={"capacity_min": 11 * GIB}))
    assert model.decision().cause == "edited"
    model.settle()
    assert size(model) == 11
