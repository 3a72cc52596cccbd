"""A copy job is tried out before a job is stopped for it, on the model cluster."""

import pytest
from msgspec.structs import replace

from support.model import Model, data, spec
from volward.model.copy_job import JobKey
from volward.model.freeze import Freeze
from volward.model.live import Plugin
from volward.model.ops import StopJob
from volward.model.progress import CANNOT_CARRY, TOO_SMALL, Progress
from volward.plan.inputs import Policy

RESTARTS = {"restart_jobs": ("app",)}
GIB = 2**30
both_types = pytest.mark.parametrize("kind", ["csi", "host"])


def file_for(kind, version, settings=RESTARTS, **fields):
    if kind == "host":
        return data(settings, name="db", node_id=f"n{version}", **fields)
    return spec(settings=settings, parameters={"v": str(version)}, **fields)


def moving(kind, trials_end="succeeded", **fields):
    """A job that has written "rows", and an edit of its volume that only a copy job can make."""
    model = Model()
    model.plugin = Plugin("p", can_create=True, can_expand=True)
    model.policy, model.trials_end = Policy(copy_image="i"), trials_end
    model.settle(file_for(kind, 0, **fields))
    app = model.run(kind=kind)
    model.write("rows")
    model.declare(file_for(kind, 1, **fields))
    return model, app


def end_the_trial(model, **fields):
    (key,) = [key for key in model.runs if "pull" in key.id]
    model.runs[key] = replace(model.runs[key], **fields)


@both_types
def test_the_job_keeps_running_during_the_trial_and_what_it_writes_then_is_copied(kind):
    model, app = moving(kind, "running")
    before = model.disk("db")
    model.apply()
    assert ("trial run" if kind == "csi" else "while it is in use") in model.decision().reason
    assert (app.stops, app.is_up, model.decision().stops) == (0, True, ("app",))

    model.write("later rows")
    end_the_trial(model, state="succeeded")
    model.apply()
    model.diff().expect(0)
    assert (app.stops, app.is_up, model.runs) == (1, True, {})
    assert (model.disk("db") is before, model.disk("db").data) == (False, "later rows")


@both_types
def test_the_trials_jobs_are_gone_before_the_stop(kind):
    model, app = moving(kind)
    left = []
    model.before_write = lambda op: isinstance(op, StopJob) and left.append(dict(model.runs))
    model.apply()
    assert (left, app.stops) == ([{}], 1)


@both_types
def test_a_trial_that_fails_stops_no_job_and_leaves_no_disk(kind):
    model, app = moving(kind, "failed")
    disks = set(model.disks)
    for _ in range(2):
        model.apply()
        assert (model.decision().state, model.decision().cause) == ("failed", "copy_failed")
        assert (app.stops, set(model.disks), model.runs) == (0, disks, {})
        model.now += 3601
    assert sum(job.target is not None for job in model.started) == 6

    model.trials_end = "succeeded"
    model.apply()
    model.diff().expect(0)
    assert (app.stops, model.disk("db").data) == (1, "rows")


@pytest.mark.parametrize(
    ("code", "told", "cause", "words"),
    [
        (TOO_SMALL, Progress("too_small", total=2 * GIB, room=GIB), "cannot_shrink", "2 GiB"),
        (CANNOT_CARRY, Progress("cannot_carry", why="x has an ACL"), "cannot_copy", "x has an ACL"),
    ],
)
def test_what_the_trial_refuses_blocks_the_edit_at_once(code, told, cause, words):
    model, app = moving("csi", "running")
    model.apply()
    end_the_trial(model, state="failed", exit_code=code, progress=told)
    model.apply()
    decision = model.decision()
    assert (decision.state, decision.cause, app.stops) == ("blocked", cause, 0)
    assert (words in decision.reason, len(model.started)) == (True, 2)


@both_types
def test_a_free_volume_is_copied_without_a_trial(kind):
    model, _ = moving(kind)
    model.stop()
    model.apply()
    assert (model.pulls, any(job.work != "last" for job in model.started)) == (1, False)


@both_types
def test_a_stop_by_hand_ends_the_trial_and_begins_the_copy(kind):
    model, _ = moving(kind, "unplaced")
    model.apply()
    model.stop()
    model.apply()
    model.diff().expect(0)
    assert (model.disk("db").data, model.runs) == ("rows", {})


@both_types
def test_nothing_is_built_for_a_volume_whose_job_may_not_be_stopped(kind):
    model, _ = moving(kind, settings={})
    model.apply()
    assert (model.decision().cause, model.started, len(model.disks)) == ("in_use", [], 1)


@both_types
@pytest.mark.parametrize("how", ["revert", "freeze"])
def test_a_trial_is_called_off_without_a_stop(kind, how):
    model, app = moving(kind, "running")
    model.apply()
    if how == "revert":
        model.declare(file_for(kind, 0))
    else:
        model.freeze = Freeze("somebody", "a test", model.now)
    model.apply()
    assert (app.stops, model.runs, model.disk("db").data) == (0, {}, "rows")
    assert not any(entry.intent for entry in model.entries.values())


def test_a_growth_does_not_wait_behind_a_trial_whose_job_may_no_longer_be_stopped():
    model, app = moving("csi", "running", capacity_min=GIB)
    model.apply()
    model.declare(file_for("csi", 1, settings={}, capacity_min=2 * GIB))
    model.apply()
    assert (model.live("db").capacity, app.stops, model.runs) == (2 * GIB, 0, {})


def test_the_time_before_the_stop_does_not_count_towards_the_copys_limit():
    model, app = moving("csi")
    model.may_start = False
    model.apply()
    assert (app.stops, model.pulls) == (0, 0)
    model.now += model.policy.copy_timeout
    model.may_start = True
    model.apply()
    model.diff().expect(0)
    assert not model.restarts.get(JobKey("default", "app"))


def test_a_job_with_two_volumes_is_not_stopped_until_both_trials_have_passed():
    model = Model()
    model.plugin, model.policy = Plugin("p", can_create=True), Policy(copy_image="i")
    model.settle(*(spec(name, settings=RESTARTS, parameters={"v": "0"}) for name in ("db", "wal")))
    app = model.run(volumes=("db", "wal"))
    model.declare(*(spec(name, settings=RESTARTS, parameters={"v": "1"}) for name in ("db", "wal")))
    model.trials_end = "running"
    for key in model.apply() and [key for key in model.runs if "pull" in key.id]:
        model.apply()
        assert app.stops == 0
        model.runs[key] = replace(model.runs[key], state="succeeded")
    model.apply()
    model.diff().expect(0)
    assert app.stops == 1
