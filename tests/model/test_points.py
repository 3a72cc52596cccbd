"""Which snapshots are one point, what `keep` does with points, and how one is restored."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from support.files import HOUR
from support.model import SNAPSHOTTING, Model, RefusedError, mount, spec
from support.model.snapshots import INVALID
from volward.model.ops import RunAfter, TakeSnapshot, TakeTogether
from volward.model.schedule import Schedule
from volward.model.spec import PerAlloc, Snapshots
from volward.model.take import Hooks
from volward.plan import plan

HOOKS = Hooks("freeze", "thaw")
VOLUMES = "data", "awal"  # the log's ID comes first, so only `after` gives the safe order
RESTARTS = {"restart_jobs": ("app",)}


def hourly(keep=None, hours=1):
    return Snapshots(Schedule(every=hours * HOUR), keep)


def file(name, **settings):
    order = {"snapshots_after": ("data",)} if name == "awal" else {}
    return spec(name, settings=order | settings, capacity_min=1)


def database(members=0, **settings):
    """A running job on both volumes, which has had its first pass with these settings."""
    model = Model()
    model.plugin, sets = SNAPSHOTTING, {"per_alloc": PerAlloc(members)} if members else {}
    model.settle(*(file(name, **sets) for name in VOLUMES))
    model.run(
        volumes=[mount(name, per_alloc=bool(members)) for name in VOLUMES], count=members or 1
    )
    model.declare(*(file(name, **sets, **settings) for name in VOLUMES))
    write(model, 0)
    model.apply()
    return model


def write(model, data):
    for volume_id in filter(lambda each: each.startswith(VOLUMES), model.ids()):
        model.disk(volume_id).data = data


def hour_passes(model, data=0, **how):
    model.now += HOUR + 1
    write(model, data)
    return model.apply(**how)


def points(model):
    """The volumes of each point that has a usable snapshot, oldest first."""
    catalog = model.catalog
    found = {s.point_name: catalog.point_of(s) for s in model.records.values() if s.is_usable}
    by_time = sorted(found.values(), key=lambda each: each.time)
    return [[each.volume.id for each in point.usable] for point in by_time]


def newest_point(model):
    return max(model.records.values(), key=lambda each: each.time).point


def refuse(model, volume_id):
    def before_write(op):
        is_new = isinstance(op, TakeSnapshot) and op.name not in model.store.named
        if is_new and op.volume.id == volume_id:
            raise RefusedError(*INVALID)

    model.before_write = before_write


# What is one point


def test_a_jobs_volumes_are_one_point_in_the_order_of_after():
    assert points(database(snapshots=hourly())) == [["data", "awal"]]


def test_the_sets_of_a_job_are_one_point_with_each_allocation_in_order():
    assert points(database(2, snapshots=hourly())) == [["data[0]", "awal[0]", "data[1]", "awal[1]"]]


@pytest.mark.parametrize(("read_only", "count"), [(False, 1), (True, 2)])
def test_a_volume_that_the_job_only_reads_is_no_part_of_its_point(read_only, count):
    model = Model()
    model.plugin = SNAPSHOTTING
    model.settle(spec("a"), spec("b"))
    model.run(volumes=[mount("a"), replace(mount("b"), read_only=read_only)])

    model.settle(*(spec(name, settings={"snapshots": hourly()}) for name in "ab"))

    assert len(points(model)) == count


def test_a_volume_whose_every_begins_later_falls_in_step():
    model = database()
    model.settle(file("data", snapshots=hourly()))
    model.now += HOUR / 2
    model.settle(file("awal", snapshots=hourly()))
    hour_passes(model)

    assert points(model) == [["data"], ["data", "awal"], ["data", "awal"]]


def test_volumes_with_other_schedules_are_one_point_only_when_both_are_due():
    model = database()
    model.settle(file("data", snapshots=hourly(hours=2)), file("awal", snapshots=hourly()))
    hour_passes(model)
    hour_passes(model)

    assert points(model) == [["data", "awal"], ["awal"], ["data", "awal"]]


def test_a_snapshot_that_fails_takes_its_mates_with_it():
    model = database(snapshots=hourly())
    refuse(model, "awal")

    last = hour_passes(model)

    assert [each.state for each in last.decisions] == ["failed", "failed"]
    assert (len(points(model)), len(model.store.named)) == (1, 2)


def test_a_volume_waits_for_its_mate_whose_file_is_not_read():
    model = database(snapshots=hourly())
    model.now += HOUR + 1

    with model.only("data.hcl"):
        assert "default/awal" in model.apply().decisions[1].reason

    assert points(model) == [["data", "awal"]]


@pytest.mark.parametrize(("after", "words"), [("dta", "no CSI volume"), ("awal", "in a circle")])
def test_an_order_that_cannot_be_kept_takes_nothing(after, words):
    model = database()
    model.declare(file("data", snapshots=hourly(), snapshots_after=(after,)))
    model.declare(file("awal", snapshots=hourly()))

    assert all(d.state == "blocked" and words in d.reason for d in model.apply().decisions)
    assert model.records == {}


def test_a_member_that_failed_joins_its_point_later():
    model = database(2, snapshots=hourly())
    refuse(model, "awal[1]")
    hour_passes(model)
    assert not model.catalog.point(newest_point(model)).is_complete
    model.before_write = lambda op: None

    model.apply()

    assert [len(each) for each in points(model)] == [4, 4]


def test_a_member_that_failed_does_not_join_its_point_from_a_restored_disk():
    model = database(2, snapshots=hourly(), **RESTARTS)
    monday = newest_point(model)
    refuse(model, "awal[1]")
    hour_passes(model, "friday")
    friday = newest_point(model)
    settings = RESTARTS | {"per_alloc": PerAlloc(2), "snapshots": hourly()}
    model.declare(*(file(name, restore_from=(monday,), **settings) for name in VOLUMES))
    model.apply()
    model.before_write = lambda op: None

    model.settle()

    assert not model.catalog.point(friday).is_complete


def test_a_round_that_lacks_a_member_is_never_complete():
    model = Model()
    model.plugin = SNAPSHOTTING
    model.declare(file("data", per_alloc=PerAlloc(3), snapshots=hourly()))
    refuse(model, "data[2]")
    model.apply()

    hour_passes(model)

    assert not any(map(model.catalog.is_in_complete_point, model.records.values()))
    assert [len(each) for each in points(model)] == [2, 2]


def test_the_volumes_of_a_stopped_job_get_one_point_before_their_change():
    model = database(snapshots=Snapshots(before_change=True), **RESTARTS)

    model.settle(
        *(replace(f, volume=replace(f.volume, parameters={"v": "2"})) for f in model.files.values())
    )

    assert points(model) == [["data", "awal"]]


# keep


def test_a_point_goes_only_once_each_of_its_volumes_lets_go_of_it():
    model = database()
    model.settle(file("data", snapshots=hourly(keep=1)), file("awal", snapshots=hourly(keep=2)))
    for _ in range(3):
        hour_passes(model)

    assert points(model) == [["data", "awal"]] * 2


def test_incomplete_points_push_out_no_complete_one():
    model = database(2, snapshots=hourly(keep=1))
    whole = newest_point(model)
    for index in (1, 0, 1):
        refuse(model, f"awal[{index}]")
        hour_passes(model)

    assert model.catalog.point(whole).is_complete
    assert len(points(model)) == 3


# Restoring


def test_an_incomplete_point_is_neither_restored_nor_offered():
    model = database(2, snapshots=hourly(), **RESTARTS)
    whole = newest_point(model)
    refuse(model, "awal[1]")
    hour_passes(model)
    half = newest_point(model)
    model.declare(*(file(n, per_alloc=PerAlloc(2), restore_from=(half,)) for n in VOLUMES))

    blocked = model.decision("data[0]")

    assert "incomplete: 2 of 4" in blocked.reason
    assert blocked.advice == f"These would do: {whole}"


def test_a_point_is_one_change_although_nomad_has_forgotten_its_job():
    model = database(snapshots=hourly())
    point = newest_point(model)
    write(model, "friday")
    model.stop()
    model.apps.clear()
    model.claim("awal")
    model.declare(*(file(name, restore_from=(point,)) for name in VOLUMES))

    model.apply()

    assert [model.disk(name).data for name in VOLUMES] == ["friday"] * 2


def test_a_line_that_is_spent_in_one_file_does_not_let_the_other_go_back_alone():
    model = database(snapshots=hourly())
    point = newest_point(model)
    model.settle(*(file(name, restore_from=(point,), **RESTARTS) for name in VOLUMES))
    write(model, "friday")
    model.declare(file("data", restore_from=(f"{point}#2",), **RESTARTS))

    model.apply()

    assert [model.disk(name).data for name in VOLUMES] == ["friday"] * 2
    assert f'"{point}#2"' in model.decision("awal").advice


def test_copies_under_other_ids_are_refreshed_together_and_to_one_point():
    model = database(snapshots=hourly())
    monday = newest_point(model)
    hour_passes(model, "tuesday")
    tuesday = newest_point(model)

    def copy(name, point):
        return spec(f"s{name}", settings={"restore_from": (f"{name}@{point}",)})

    model.settle(*(copy(name, monday) for name in VOLUMES))
    model.run("staging", ("sdata", "sawal"))
    model.declare(copy("data", tuesday))

    assert f'"awal@{tuesday}"' in model.decision("sawal").advice
    model.declare(copy("awal", f"{monday}#2"))
    assert "Name one point" in model.decision("sdata").advice


def test_the_plan_names_the_members_that_a_point_leaves_as_they_are():
    model = database(2, snapshots=hourly())
    settings = {"per_alloc": PerAlloc(3), "snapshots": Snapshots()}
    model.settle(*(file(name, **settings) for name in VOLUMES))
    model.declare(
        *(file(name, restore_from=(newest_point(model),), **settings) for name in VOLUMES)
    )

    assert "may not match: data[2]" in model.diff().words("data[0]")


def test_keep_spares_a_point_that_another_volume_is_to_be_made_from():
    model = database(snapshots=hourly(keep=1))
    point = newest_point(model)
    model.declare(file("old", restore_from=(f"data@{point}",), paused=True))

    hour_passes(model)

    assert model.catalog.point(point).is_complete


# Kills


@pytest.mark.parametrize("kill", range(9))
def test_the_after_is_run_although_no_further_point_is_due(kill):
    model = database(snapshots=hourly(), hooks=HOOKS)
    hour_passes(model, crash_after=kill)
    model.declare(*map(file, VOLUMES))

    model.apply()

    assert (model.frozen, model.takes) == (set(), {})


def test_no_new_pause_begins_before_an_after_that_is_owed_has_run():
    model = database(snapshots=hourly(), hooks=HOOKS)
    hour_passes(model, crash_after=1)
    model.takes = {name: take.closed() for name, take in model.takes.items()}

    assert [type(op) for step in model.plan().steps for op in step.ops] == [RunAfter]


def test_an_after_that_is_owed_does_not_end_the_pause_of_a_later_take():
    model = database(snapshots=hourly(), hooks=HOOKS)
    hour_passes(model, crash_after=4)
    (take,) = model.takes.values()
    model.takes["old"] = replace(take, snapshots=("old",), began=model.now).closed()

    planned = plan(dataclasses.replace(model.world(), running_takes=frozenset([take.name])))

    assert [type(op) for step in planned.steps for op in step.ops] == [TakeTogether]


def test_no_snapshot_of_a_take_under_way_is_asked_for_alone():
    model = database(snapshots=hourly(), hooks=HOOKS)
    hour_passes(model, crash_after=4)

    planned = plan(dataclasses.replace(model.world(), running_takes=frozenset(model.takes)))

    assert [type(op) for step in planned.steps for op in step.ops] == [TakeTogether]


@given(
    st.sampled_from([0, 2]),
    st.lists(
        st.tuples(st.none() | st.integers(0, 24), st.sampled_from(["", "", "data", "awal"])),
        max_size=6,
    ),
)
def test_whatever_fails_each_point_is_of_one_pause_and_no_job_stays_frozen(members, hours):
    model = database(members, snapshots=hourly(keep=2), hooks=HOOKS)
    for hour, (kill, refused) in enumerate(hours, 1):
        refuse(model, refused + "[0]" * bool(members))
        if hour_passes(model, hour, crash_after=kill):
            assert not model.frozen
        assert any(map(model.catalog.is_in_complete_point, model.records.values()))
    model.before_write = lambda op: None

    hour_passes(model, "last")

    assert (model.frozen, model.takes) == (set(), {})
    assert model.records.keys() == model.store.named.keys()
    for each in model.records.values():
        assert each.hooks == "ran"
        assert model.taken_frozen[each.name]
    assert [
        model.store.named[s.name].data for s in model.catalog.point(newest_point(model)).usable
    ] == ["last"] * 2 * (members or 1)
