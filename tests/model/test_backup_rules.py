"""When backups are made, tested and deleted, and when they are not."""

import dataclasses
from datetime import UTC, datetime
from itertools import count
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from model.test_plan_cache import Compared
from support.files import HOUR
from support.model import PLUGIN, SNAPSHOTTING, Model, spec
from support.model.backups import Repository
from volward.model import ops
from volward.model.backup import BackupRule, Keep, Verify
from volward.model.backup_order import BackUp, Restore, Tend
from volward.model.copy_job import Image
from volward.model.freeze import Freeze
from volward.model.schedule import Schedule, Window
from volward.model.spec import PerAlloc
from volward.model.take import Hooks
from volward.plan.backups import keep, verifying

HOURLY = BackupRule("rest:store", "storage/backup", Schedule(every=HOUR))
HOOKS = Hooks("freeze", "thaw")
PLUGINS = {"snapshot": SNAPSHOTTING, "clone": PLUGIN, "bare": replace(PLUGIN, can_clone=False)}


@pytest.fixture(autouse=True)
def _cached_plans_equal_full_ones(monkeypatch):
    monkeypatch.setattr(Model, "planner", Compared())


def cluster(plugin="snapshot", **policy):
    model = Model(nodes=3)
    model.plugin = PLUGINS[plugin]
    model.policy = dataclasses.replace(model.policy, copy_image="volward", **policy)
    return model


def file(name="db", kind="csi", fields=None, rule=HOURLY, **settings):
    return spec(name, kind, {"backup": rule} | settings, **(fields or {}))


def apply(model, **how):
    return model.apply(rounds=300, **how)


def started(*files, model=None, data="monday"):
    """The volumes have data, and the hour after their first backup has passed."""
    model = model or cluster()
    model.declare(*(files or [file()]))
    apply(model)
    next_hour(model, data)
    return model


def next_hour(model, data=None):
    for name in model.ids() if data else ():
        model.disk(name).data = data
    model.now += HOUR
    return apply(model)


def expect_no_trace(model):
    assert [each for each in model.volumes.values() if "volward-next" in each.key.id] == []
    assert (model.runs, model.records, model.takes, model.frozen) == ({}, {}, {}, set())
    assert (model.backup_runs, model.store.named) == ({}, {})


def made(model):
    return sum(isinstance(each, BackUp) for each in model.orders)


@pytest.mark.parametrize(
    ("kind", "plugin", "settings"),
    [
        ("csi", "snapshot", {}),
        ("csi", "snapshot", {"hooks": HOOKS}),
        ("csi", "clone", {"hooks": HOOKS}),
        ("csi", "bare", {"restart_jobs": ("app",), "rule": replace(HOURLY, stop_jobs=True)}),
        ("host", "bare", {}),
        ("host", "bare", {"hooks": HOOKS}),
        ("host", "bare", {"restart_jobs": ("app",), "rule": replace(HOURLY, stop_jobs=True)}),
    ],
)
def test_after_a_crash_at_any_step_the_hours_point_is_whole_and_nothing_is_left(
    kind, plugin, settings
):
    for crash_after in count():
        model = cluster(plugin)
        app = model.run(volumes=("db", "wal"), kind=kind)
        model.settle(spec("db", kind), spec("wal", kind))
        model.declare(file("db", kind, **settings), file("wal", kind, **settings))
        apply(model)
        app.stops = 0
        model.write("monday")
        model.now += HOUR

        has_ended = apply(model, crash_after=crash_after)
        model.now += ops.LONGEST_CALL
        apply(model)

        points = {}
        for backup, data in model.repository.backups.values():
            points.setdefault(backup.point, []).extend([backup.volume.id] * (data == "monday"))
        assert [sorted(each) for each in points.values() if each] == [["db", "wal"]], crash_after
        assert (app.is_up, app.stops) == (True, "rule" in settings), crash_after
        if "hooks" in settings:
            assert list(model.taken_frozen.values())[-2:] == [True, True], crash_after
        expect_no_trace(model)
        if has_ended:
            break
    assert crash_after > 10


def test_each_time_is_backed_up_once_and_missed_times_are_one():
    model = started()
    apply(model)
    assert (made(model), model.plan().recheck_at) == (2, pytest.approx(model.now + HOUR, abs=5))
    model.now += 9 * HOUR
    apply(model)
    assert made(model) == 3


def test_a_pass_ends_although_a_backup_outlasts_the_interval():
    model = cluster()
    model.declare(file(rule=replace(HOURLY, schedule=Schedule(every=1e-9))))
    apply(model)
    assert made(model) == 1


def test_only_a_few_run_at_once_and_a_growth_does_not_wait_for_them():
    model = cluster(max_backups=2)
    model.held_orders = {BackUp}
    model.declare(
        *(file(f"v{n}", "host", {"capacity_min": 1, "capacity_max": 1}) for n in range(5))
    )
    apply(model)
    assert made(model) == 2
    busy = model.orders[-1].backup.volume.id
    model.declare(file(busy, "host", {"capacity_min": 2, "capacity_max": 2}))

    apply(model)

    assert model.live(busy).capacity_min == 2, model.decision(busy)
    ended, grown = (
        next(n for n, op in reversed(list(enumerate(model.writes))) if isinstance(op, kind))
        for kind in (ops.EndCopy, ops.Update)
    )
    assert ended < grown
    model.release_orders()
    apply(model)
    assert len(model.repository.backups) == 5


def test_a_job_that_comes_gets_the_volume_that_a_backup_has_to_itself():
    model = cluster("bare")
    model.held_orders = {BackUp}
    model.declare(file())
    apply(model)
    model.run()
    apply(model)
    assert (model.runs, model.decision().cause) == ({}, "cannot_back_up")


def test_a_failure_shows_until_a_backup_succeeds_and_the_loop_backs_off():
    model = started(model=cluster(unattended=True))
    model.refusals[BackUp] = "the store is full"
    next_hour(model)
    apply(model)
    assert (made(model), model.decision().state) == (3, "failed")
    assert "the store is full" in model.plan().standings[file().key].backups.error
    model.refusals, model.held_orders = {}, {BackUp}
    model.now += 301
    apply(model)
    assert (made(model), model.decision().state) == (4, "failed")
    model.release_orders()
    apply(model)
    assert model.decision().state == "in_sync"


def test_a_job_that_is_killed_is_run_three_times():
    model = started()
    model.killed = {BackUp}
    next_hour(model)
    assert (made(model), model.decision().cause) == (2 + 3, "backup_failed")


def test_a_part_that_fails_never_joins_a_part_of_another_moment():
    model = started(file(), file("wal"))
    model.run(volumes=("db", "wal"))
    model.refusals["wal"] = "no"
    next_hour(model, "tuesday")
    model.refusals = {}
    model.write("wednesday")
    apply(model)
    by_point = {}
    for backup, data in model.repository.backups.values():
        by_point.setdefault(backup.point_name, set()).add(data)
    assert all(len(each) == 1 for each in by_point.values())
    assert model.repository.contents("wal")[-1] == "wednesday"


def test_a_plugin_that_refuses_the_clone_has_the_volume_itself_read():
    model = started(model=cluster("clone"))
    model.refuses_clones = True
    next_hour(model, "tuesday")
    assert model.decision().cause == "backup_failed"
    apply(model)
    assert model.repository.contents()[-1] == "tuesday"


def test_a_stop_waits_for_the_window_and_comes_after_the_first_pass():
    window = Window(Schedule(cron="0 5 * * *"), HOUR)
    rule = replace(HOURLY, stop_jobs=True)
    model = started(file(kind="host", rule=rule, restart_jobs=("app",), window=window))
    app = model.run(kind="host")
    next_hour(model, "tuesday")
    assert (app.stops, made(model), "window" in model.decision().notes[0]) == (0, 2, True)
    model.now, model.held_orders = 5 * HOUR, {BackUp}
    apply(model)
    assert (app.stops, made(model)) == (0, 3)
    model.release_orders()
    apply(model)
    assert (app.stops, app.is_up, model.repository.contents()[-1]) == (1, True, "tuesday")


def test_a_job_that_the_file_does_not_name_is_never_stopped():
    model = started(file(kind="host", rule=replace(HOURLY, stop_jobs=True)))
    app = model.run(kind="host")
    next_hour(model)
    assert (app.stops, "restart_jobs" in model.decision().reason) == (0, True)


@pytest.mark.parametrize("how", ["paused", "frozen"])
def test_nothing_begins(how):
    model = started()
    model.declare(file(paused=how == "paused"))
    model.freeze = Freeze("somebody", "", model.now) if how == "frozen" else None
    next_hour(model)
    assert made(model) == 2


def test_a_repository_that_had_backups_is_not_made_anew():
    model = started()
    model.repository.exists = False
    model.declare(file("new"))
    next_hour(model)
    assert (model.repository.exists, model.live("new")) == (False, None)
    assert {model.decision(name).cause for name in ("db", "new")} == {"backup_failed"}


def test_another_repository_gets_a_backup_at_once():
    model = started()
    model.repository = Repository()
    model.declare(file(rule=replace(HOURLY, url="rest:another")))
    apply(model)
    assert model.repository.contents() == ["monday"]


def test_a_volume_that_is_adopted_has_its_repository_looked_into_first():
    model = cluster()
    model.settle(spec())
    model.declare(file())
    apply(model)
    assert [type(each) for each in model.orders[:2]] == [Tend, BackUp]


# Tests of backups


@pytest.mark.parametrize("kind", ["csi", "host"])
def test_a_test_is_due_at_once_and_then_by_its_interval_and_survives_any_crash(kind):
    rule = replace(HOURLY, verify=Verify(3 * HOUR))
    for crash_after in count():
        model = started(file(kind=kind))
        model.declare(file(kind=kind, rule=rule))
        has_ended = apply(model, crash_after=crash_after)
        apply(model)
        (series,) = model.series.values()
        assert series.verified_name == series.newest.name
        expect_no_trace(model)
        if has_ended:
            break
    tests = [sum(isinstance(each, Restore) for each in model.orders)]
    for _ in range(4):
        next_hour(model)
        tests.append(sum(isinstance(each, Restore) for each in model.orders))
    assert tests in ([1, 1, 1, 2, 2], [1, 1, 1, 1, 2])


@pytest.mark.parametrize("kind", ["csi", "host"])
def test_the_scratch_volume_of_a_test_under_way_cannot_be_purged(kind):
    refusals = 0
    for crash_after in count():
        model = started(file(kind=kind))
        model.declare(file(kind=kind, rule=replace(HOURLY, verify=Verify(3 * HOUR))))
        if apply(model, crash_after=crash_after):
            break
        for key in [k for k in model.entries if k.id in model.world().backups.scratch_ids]:
            assert not model.purge(model.entries[key]).ops
            assert key in model.entries
            refusals += 1
    assert refusals


def test_a_test_that_fails_is_repeated_on_the_next_backup_and_not_at_each_pass():
    model = cluster()
    model.refusals[Restore] = "a pack is damaged"
    model.declare(file(rule=replace(HOURLY, verify=Verify(24 * HOUR))))
    apply(model)
    apply(model)
    assert (model.decision().cause, len(model.disks)) == ("verify_failed", 1)
    assert sum(isinstance(each, Restore) for each in model.orders) == 1
    model.refusals = {}
    next_hour(model)
    assert model.decision().state == "in_sync"


@pytest.mark.parametrize(("image", "has_login"), [("own.example/tools", True), ("tools", False)])
def test_the_commands_image_gets_the_login_only_on_volwards_own_registry(image, has_login):
    own = Image("own.example/volward", "storage/registry")
    assert (verifying._image(own, image) == own._replace(name=image)) == has_login


def test_the_failure_of_a_command_goes_with_the_command():
    model = cluster()
    model.refusals[Restore] = "no"
    model.declare(file(rule=replace(HOURLY, verify=Verify(HOUR, command=("check",)))))
    apply(model)
    model.declare(file())
    apply(model)
    assert model.decision().state == "in_sync"


# keep


def keeping(last=1, **more):
    return replace(HOURLY, keep=Keep(last=last), **more)


def days(model, *names):
    for each in names:
        next_hour(model, each)


def test_keep_spares_the_last_verified_one_and_diff_names_what_it_deletes():
    model = started(file(rule=replace(HOURLY, verify=Verify(99 * HOUR))))
    days(model, "tuesday", "wednesday")
    model.declare(file(rule=keeping(verify=Verify(99 * HOUR))))
    model.policy = dataclasses.replace(model.policy, dry_run=True)
    (foretold,) = model.decision().notes
    model.policy = dataclasses.replace(model.policy, dry_run=False)

    apply(model)

    assert model.repository.contents() == [None, "wednesday"]
    assert [each.name in foretold for each in model.repository.deleted] == [True, True]


def test_a_test_and_a_backup_that_end_together_are_both_recorded():
    model = started(file(rule=keeping()))
    model.held_orders = {BackUp, Restore}
    model.declare(file(rule=keeping(verify=Verify(99 * HOUR))))
    apply(model)
    next_hour(model, "tuesday")
    model.release_orders()
    apply(model)
    assert model.repository.contents() == ["monday", "tuesday"]
    assert sum(isinstance(each, Restore) for each in model.orders) == 1


def test_failures_push_out_no_backup_and_removing_the_file_deletes_none():
    model = started(file(rule=keeping(2)), spec("kept"))
    days(model, "tuesday")
    model.refusals[BackUp] = "no"
    days(model, "wednesday", "thursday")
    model.remove("db")
    days(model, "friday")
    assert model.repository.contents() == ["monday", "tuesday"]


def test_two_clusters_share_a_repository_and_each_prunes_only_its_own():
    one = started(file(rule=keeping()), data="first")
    other = cluster()
    other.repository, other.now = one.repository, one.now + 7
    other.settle(spec())
    started(file(rule=keeping()), model=other, data="second")
    days(one, "first again")
    days(other, "second again")
    assert sorted(one.repository.contents()) == ["first again", "second again"]


def test_a_point_goes_only_once_each_of_its_volumes_lets_go():
    model = cluster()
    model.settle(spec(), spec("wal"))
    model.run(volumes=("db", "wal"))
    started(file(rule=keeping(1)), file("wal", rule=keeping(2)), model=model)
    days(model, "tuesday", "wednesday")
    assert (
        model.repository.contents() == model.repository.contents("wal") == ["tuesday", "wednesday"]
    )


def test_incomplete_points_of_a_set_push_out_no_complete_one():
    model = started(file(rule=keeping(), per_alloc=PerAlloc(2)))
    model.refusals["db[1]"] = "no"
    days(model, "tuesday", "wednesday")
    assert model.repository.contents("db[0]") == ["monday", "wednesday"]
    assert model.repository.contents("db[1]") == ["monday"]


def test_keep_spares_what_a_restore_waits_for():
    model = started()
    model.run()
    wanted = model.series[file().key].newest.name
    model.declare(file(rule=keeping(), restore_from=(wanted,)))
    days(model, "tuesday", "wednesday")
    assert model.repository.contents() == ["monday", "wednesday"]


@pytest.mark.parametrize("why", ["old checkout", "node down"])
def test_keep_deletes_nothing(why):
    model = cluster()
    old = model.commit(file(kind="host", rule=keeping()))
    model.commit(file(kind="host"))
    started(file(kind="host"), model=model)
    if why == "node down":
        model.set_node(model.live("db").node_id, ready=False)
        model.commit(file(kind="host", rule=keeping()))
        apply(model)
    else:
        with model.checkout(old):
            apply(model)
    assert len(model.repository.backups) == 2


def test_a_plan_holds_no_list_of_backups_at_rest():
    model = started(file(rule=keeping(3)))
    days(model, "tuesday", "wednesday")
    assert (model.world().backups.lists, len(model.repository.backups)) == ({}, 3)


def at(text, zone=UTC):
    return datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        (Keep(last=2), "02-01T03 02-01T02"),
        (Keep(daily=2), "02-01T03 01-31T23"),
        (Keep(hourly=3), "02-01T03 02-01T02 01-31T23"),
        (Keep(weekly=3), "02-01T03 01-31T23 01-03T03"),
        (Keep(monthly=9), "02-01T03 01-31T23"),
        (Keep(last=2, weekly=3), "02-01T03 02-01T02 01-31T23 01-03T03"),
        (Keep(yearly=1), "02-01T03"),
    ],
)
def test_keep_holds_the_newest_of_each_period_in_the_schedules_zone(rule, kept):
    zone, times = ZoneInfo("Asia/Tokyo"), "01-02T03 01-03T03 01-30T03 01-31T23 02-01T02 02-01T03"
    given_times, expected = (
        [at(f"2027-{t}", zone) for t in each.split()] for each in (times, kept)
    )
    assert keep.kept(rule, given_times, zone) == set(expected)


@given(st.builds(Keep, *[st.integers(0, 4)] * 6), st.lists(st.integers(1, 900 * HOUR), max_size=30))
def test_pruning_after_each_backup_keeps_what_one_pruning_at_the_end_would(rule, gaps):
    every, left = [], set()
    for gap in gaps:
        every.append((every[-1] if every else 0.0) + gap)
        left = keep.kept(rule, [*left, every[-1]], UTC)
    assert left == keep.kept(rule, every, UTC)
    assert not every or every[-1] in left
