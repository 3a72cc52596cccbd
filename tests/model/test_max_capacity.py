"""`max_capacity`, and the warning where there is none."""

import pytest

from support.files import GIB
from support.model import Model, spec
from volward.model.spec import PerAlloc

LIMIT = {"max_capacity": 100 * GIB}


def sized(gib, kind="csi", settings=LIMIT, **fields):
    most = {"capacity_max": gib * GIB} if kind == "host" else {}
    return spec(kind=kind, settings=settings, capacity_min=gib * GIB, **most, **fields)


@pytest.mark.parametrize("kind", ["csi", "host"])
@pytest.mark.parametrize("before", [None, 20])
@pytest.mark.parametrize(("gib", "code"), [(100, 0), (101, 3)])
def test_a_larger_volume_is_neither_made_nor_grown(kind, before, gib, code):
    model = Model()
    if before:
        model.settle(sized(before, kind))
    model.declare(sized(gib, kind))
    assert model.apply().exit == code
    sizes = [gib * GIB] if code == 0 else [before * GIB] if before else []
    assert [each.size for each in model.disks.values()] == sizes


def test_nor_does_it_come_by_a_recreate_or_by_a_maximum_alone():
    model = Model()
    model.settle(sized(20))
    model.declare(
        sized(200, parameters={"tier": "2"}), spec("new", settings=LIMIT, capacity_max=200 * GIB)
    )
    assert {each.cause for each in model.apply().decisions} == {"max_capacity"}
    assert [each.size for each in model.disks.values()] == [20 * GIB]


def test_one_that_is_larger_already_stays_in_sync_and_heals():
    model = Model()
    model.settle(sized(200, settings={}))
    model.settle(sized(200))
    model.deregister("db")
    assert (model.apply().exit, model.ids()) == (0, ["db"])


@pytest.mark.parametrize(
    ("gib", "settings", "warns"), [(50, {}, False), (51, {}, True), (51, LIMIT, False)]
)
def test_with_no_limit_more_than_ten_times_carries_a_warning(gib, settings, warns):
    model = Model()
    model.settle(sized(5))
    model.declare(sized(gib, settings=settings))
    assert ("warning: " in model.diff().expect(1).words("db")) == warns


@pytest.mark.parametrize("kind", ["csi", "host"])
@pytest.mark.parametrize(
    ("before", "after", "settings", "code"),
    [
        (20, 20 * 1024, {}, 3),
        (20, 20 * 1024, {"max_capacity": 20 * 1024 * GIB}, 0),
        (20, 20 + 1024, {}, 0),
        (20, 21 + 1024, {}, 3),
        (200, 2000, {}, 0),
        (200, 2001, {}, 3),
    ],
)
def test_a_growth_by_more_than_ten_times_and_a_tebibyte(kind, before, after, settings, code):
    model = Model()
    model.settle(sized(before, kind, {}))
    model.declare(sized(after, kind, settings))
    assert (model.apply().exit, model.disk("db").size) == (code, (before if code else after) * GIB)


def test_a_volume_that_is_larger_already_can_be_renamed():
    model = Model()
    model.settle(sized(200, settings={}))
    model.settle(sized(200))
    model.rename("db", "pg")
    assert (model.apply().exit, model.disk("pg").size) == (0, 200 * GIB)


@pytest.mark.parametrize("kin", ["source", "member"])
def test_a_new_volume_is_measured_against_its_kin(kin):
    model, slip = Model(), 20 * 1024**4
    if kin == "source":
        model.settle(spec(capacity_min=1024**3))
        model.declare(spec("new", settings={"clone_from": "db"}, capacity_min=slip))
    else:
        model.settle(spec(settings={"per_alloc": PerAlloc(1)}, capacity_min=1024**3))
        model.declare(spec(settings={"per_alloc": PerAlloc(2)}, capacity_min=slip))
    assert (model.apply().exit, [each.size for each in model.disks.values()]) == (3, [1024**3])
