"""Which job is stopped, when, and that it comes back: on the model cluster."""

import dataclasses

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from support.files import GIB
from support.model import PLUGIN, Model, spec
from volward.model.errors import Fault
from volward.model.freeze import Freeze
from volward.model.ops import OpFailure, StartJob, Update
from volward.model.restart import JobState, Stop, Version
from volward.model.schedule import Schedule, Window
from volward.model.usage import Allocation, Mount, Usage
from volward.plan import plan
from volward.plan.rules.timing import DETACHED_WITHIN

NAMED = {"restart_jobs": ("app",)}
DELETE = {"on_remove": "delete"}
CLOSED = Window(Schedule("0 2 * * *"), 3600.0)  # the model's clock begins at 00:16


def file(name="db", tier="1", **settings):
    return spec(name, settings=NAMED | settings, parameters={"tier": tier})


def edited(*others, volumes=("db",), job=None, **settings):
    model = Model()
    model.settle(file(**settings), *others)
    model.disk("db").data = "rows"
    app = model.run(volumes=volumes, **(job or {}))
    model.declare(file(tier="2", **settings))
    return model, app


def until_stopped(model):
    """Kills each pass after one write, until the job is stopped."""
    for _ in range(5):
        if model.apply(crash_after=2) is None and model.apps["app"].current.is_stopped:
            return
    raise AssertionError("it was not stopped")


def tier(model, name="db"):
    return model.live(name).parameters["tier"]


def test_the_stop_is_part_of_the_plan_id():
    model, _ = edited()
    with_stop = model.plan().id
    model.apps.clear()
    assert model.plan().id != with_stop


def unhealthy(model):
    model.plugin = replace(PLUGIN, trouble="it is down")


def too_many(model):
    model.policy = dataclasses.replace(model.policy, max_destroy=0)


def frozen(model):
    model.freeze = Freeze("ops", "", 0.0)


def no_right(model):
    model.may_start = False


HOLDS = {
    "another job": (lambda m: m.run("other"), "waiting", "in_use"),
    "a batch job": (lambda m: m.run(type="batch"), "waiting", "in_use"),
    "its plugin's job": (lambda m: m.run(plugins=("p",)), "waiting", "in_use"),
    "multiregion": (lambda m: m.run(is_multiregion=True), "waiting", "in_use"),
    "plugin down": (unhealthy, "waiting", "plugin_down"),
    "max_destroy": (too_many, "blocked", "max_destroy"),
    "freeze": (frozen, "waiting", "frozen"),
    "token": (no_right, "blocked", "denied"),
    "window": (lambda m: m.declare(file(tier="2", window=CLOSED)), "waiting", "window"),
    "paused": (lambda m: m.declare(file(tier="2", paused=True)), "paused", "in_use"),
    "never": (lambda m: m.declare(file(tier="2", recreate="never")), "blocked", "no_consent"),
    "unnamed": (lambda m: m.declare(file(tier="2", restart_jobs=("b",))), "waiting", "in_use"),
}


@pytest.mark.parametrize(("hold", "state", "cause"), HOLDS.values(), ids=HOLDS)
def test_no_job_is_stopped_while_anything_else_holds_the_change(hold, state, cause):
    model, _ = edited()
    hold(model)
    (last,) = model.apply().decisions
    assert (last.state, last.cause) == (state, cause)
    assert ([app.stops for app in model.apps.values()], model.restarts) == (
        [0] * len(model.apps),
        {},
    )


def test_what_only_shows_on_a_free_volume_is_found_before_the_stop():
    model = Model()
    model.settle(spec(kind="host", settings=NAMED, capacity_min=GIB, capacity_max=GIB))
    app = model.run(kind="host")
    model.declare(spec(kind="host", settings=NAMED | {"recreate": "discard"}, plugin_id="q"))
    assert model.decision().stops == ("app",)

    model.nodes = {key: replace(n, plugins=frozenset("p")) for key, n in model.nodes.items()}
    assert [each.cause for each in model.plan().decisions] == ["no_node"]
    assert not model.plan().has_work
    assert app.stops == 0


@pytest.mark.parametrize("trouble", ["plugin_down", "ineligible"])
def test_a_job_that_could_not_mount_its_other_volume_again_is_not_stopped(trouble):
    kind, other = ("csi", "host") if trouble == "ineligible" else ("host", "csi")
    model = Model()
    model.settle(spec(kind=kind, settings=NAMED), spec("log", other))
    model.run(kind=kind)
    model.declare(spec(kind=kind, settings=NAMED, parameters={"tier": "2"}))
    inputs = model.world()
    (allocation,) = inputs.usage("default").allocations
    mounts = (*allocation.mounts, Mount("log", other, "log"))
    allocation = replace(allocation, mounts=mounts, node="n0", version=0)
    cluster = replace(
        inputs.cluster,
        usage={"default": Usage(inputs.usage("default").jobs.values(), [allocation])},
        nodes={name: replace(node, eligible=other == "csi") for name, node in model.nodes.items()},
        plugins={"p": replace(PLUGIN, trouble="it is down" * (other == "csi"))},
    )

    held = plan(dataclasses.replace(inputs, cluster=cluster))

    (db,) = [each for each in held.decisions if each.key.id == "db"]
    assert (db.state, db.cause, "could not start" in db.reason) == ("waiting", trouble, True)
    assert not any(step.ops for step in held.job_steps)


def test_two_jobs_on_one_volume_are_both_stopped_and_both_come_back():
    model, app = edited(restart_jobs=("app", "other"))
    other = model.run("other")
    assert model.apply().exit == 0
    assert [(each.stops, each.is_up) for each in (app, other)] == [(1, True)] * 2
    assert (tier(model), model.disk("db").data, model.restarts) == ("2", "rows", {})


def test_a_change_that_comes_during_the_stop_shares_it():
    model, app = edited(file("log"), volumes=("db", "log"))
    until_stopped(model)
    model.declare(file("log", tier="2"))
    assert model.apply().exit == 0
    assert (tier(model), tier(model, "log"), app.stops, app.is_up) == ("2", "2", 1, True)


@pytest.mark.parametrize("change", ["removed", "renamed"])
def test_the_stopped_job_keeps_its_other_volumes(change):
    model, app = edited(spec("log", settings=DELETE), volumes=("db", "log"))
    disk = model.disk("log")
    if change == "removed":
        model.remove("log")
    else:
        model.rename("log", "journal")

    model.apply()

    assert (tier(model), app.stops, app.is_up) == ("2", 1, True)
    assert (model.disk("log"), len(model.disks)) == (disk, 3)


def test_a_window_that_closes_during_the_stop_does_not_cut_the_change_off():
    model, app = edited(window=CLOSED)
    model.now = 3 * 3600 - 1
    until_stopped(model)
    model.now += 10
    assert model.apply().exit == 0
    assert (tier(model), app.is_up) == ("2", True)


def test_claims_that_are_never_released_end_the_stop_after_the_timeout():
    model, app = edited()
    model.stuck = True
    waiting = model.apply()
    assert (waiting.decisions[0].cause, app.current.is_stopped) == ("restarting", True)

    model.now = waiting.recheck_at
    assert model.now == 1000 + model.policy.job_timeout
    assert "in vain" in model.apply().decisions[0].reason
    assert (app.current.is_stopped, app.stops, tier(model)) == (False, 1, "1")


def pending_allocation(inputs, _refusal):
    mounts = (Mount("db", "csi", "db"),)
    left = [Allocation("a", "app", "n0", 0, True, mounts)]
    usage = {"default": Usage(inputs.usage("default").jobs.values(), left)}
    return dataclasses.replace(inputs, cluster=replace(inputs.cluster, usage=usage))


def attached_disk(inputs, refusal):
    return dataclasses.replace(inputs, failures=refusal)


@pytest.mark.parametrize("left", [pending_allocation, attached_disk])
def test_a_job_stays_stopped_for_a_growth_while_it_lets_go_of_a_volume_without_claims(left):
    model = Model()
    model.settle(spec(settings=NAMED, capacity_min=GIB))
    app = model.run()
    model.declare(spec(settings=NAMED, capacity_min=2 * GIB))
    growth = model.decision()
    refusal = {growth.key: OpFailure(growth.ops[-1], Fault.IN_USE, "the disk is attached")}
    for _ in ("the volume's record", "the job's record", "stop"):
        for op in (op for step in plan(model.world(refusal)).steps for op in step.ops):
            model.carry_out(op)
    assert app.current.is_stopped

    waiting = plan(left(model.world(), refusal))

    assert (waiting.decisions[0].cause, waiting.is_in_motion) == ("restarting", True)
    assert not any(step.ops for step in waiting.job_steps)
    assert model.apply().exit == 0
    assert (model.disk("db").size, app.stops, app.is_up) == (2 * GIB, 1, True)


def test_an_edit_tries_a_failed_change_again_at_once():
    model, app = edited()
    model.refuses_creates = True
    model.apply()
    model.refuses_creates = False
    model.declare(file(tier="3"))
    assert model.apply().exit == 0
    assert (tier(model), app.stops, model.restarts) == ("3", 2, {})


def test_a_start_that_is_refused_fails_the_volume_and_is_tried_by_each_pass():
    model, app = edited()
    until_stopped(model)
    model.may_start = False

    (failed,) = model.apply().decisions
    assert (failed.state, failed.cause) == ("failed", "job_failed")
    assert failed.advice.endswith("nomad job revert -namespace=default app 0")

    model.files.clear()
    assert "STILL STOPPED" in str(model.apply())
    model.may_start = True
    model.apply()
    assert app.is_up


def test_a_stopped_job_is_named_and_is_a_difference_though_no_volume_tells_of_it():
    model, _ = edited()
    while not model.apps["app"].current.is_stopped:
        model.carry_out(next(op for step in model.plan().job_steps for op in reversed(step.ops)))
    model.files.clear()
    model.policy = dataclasses.replace(model.policy, prune=False)
    last = model.plan()
    assert (last.decisions, last.exit) == ((), 1)
    assert "job app is still STOPPED" in str(last.problems)


def test_a_job_that_was_scaled_to_nothing_meanwhile_is_not_started():
    model, app = edited()
    until_stopped(model)
    model.scale(0)
    assert "scaled to 0" in str(model.apply().decisions[0].notes)
    assert not any(isinstance(op, StartJob) for op in model.writes)
    assert not any(each.tag for each in app.versions)


def versions(*made_by):
    """Oldest first. "ran" and "deploy" are not stopped."""
    found = [
        Version(
            n,
            by not in ("ran", "deploy"),
            {"g": 1 + (by == "bigger")},
            by if by in ("volward", "another", "scale") else "",
        )
        for n, by in enumerate(made_by)
    ]
    return JobState(0, tuple(reversed(found)))


@pytest.mark.parametrize(
    ("history", "back_to"),
    [
        (["ran"], None),
        (["ran", "volward"], 0),
        (["ran", "collected"], 0),
        (["ran", "volward", "volward"], 0),
        (["ran", "volward", "scale"], 0),
        (["ran", "collected", "bigger"], 0),
        (["ran", "deploy", "volward"], 1),
        (["ran", "another"], None),
        (["ran", "another", "volward"], None),
        (["ran", "volward", "another"], None),
        (["ran", "collected", "collected"], None),
        (["ran", "volward", "deploy"], None),
        (["ran", "collected", "deploy", "collected"], None),
    ],
)
def test_whose_stop_it_is(history, back_to):
    back = Stop(0, 0, 1, 0.0, ()).way_back(versions(*history))
    assert (back and back.ran.number) == back_to


EVENTS = st.one_of(
    st.tuples(st.just("pass"), st.integers(0, 12)),
    st.tuples(st.just("pass"), st.integers(0, 4)),
    st.tuples(st.just("edit"), st.sampled_from(["db", "log"]), st.sampled_from("123")),
    st.tuples(st.sampled_from(["remove", "unname"]), st.sampled_from(["db", "log"])),
    st.tuples(st.sampled_from(["collect", "freeze", "refuse", "deploy", "scale", "stop", "wait"])),
)


@given(st.lists(EVENTS, max_size=25))
@example([("pass", 2), ("pass", 11), ("scale",), ("wait",), ("edit", "db", "1")])
def test_after_any_history_the_job_runs_on_its_data_unless_a_person_stopped_it(events):
    settings = DELETE | {"grace": 0.0}
    model, app = edited(file("log", **settings), spec("kept"), volumes=("db", "log"), **settings)
    model.disk("log").data = "rows"
    by_hand, count = False, app.current.counts
    happen = {
        "pass": lambda writes: model.apply(crash_after=writes, rounds=40),
        "edit": lambda name, tier: model.declare(file(name, tier, **settings)),
        "remove": lambda name: model.files.pop(f"{name}.hcl", None),
        "unname": lambda name: model.declare(file(name, "2", restart_jobs=(), **settings)),
        "collect": model.collect,
        "freeze": lambda: setattr(model, "freeze", None if model.freeze else Freeze("ops", "", 0)),
        "refuse": lambda: setattr(model, "refuses_creates", not model.refuses_creates),
        "wait": lambda: setattr(model, "now", model.now + 700),
        "deploy": model.deploy,
        "scale": lambda: model.scale(app.current.counts["g"] + 1),
        "stop": model.stop,
    }
    for event, *about in events:
        happen[event](*about)
        count = app.current.counts if event in ("scale", "deploy") else count
        if by_hand := event == "stop":
            break

    model.apply(rounds=40)
    stops = app.stops
    model.now += 1800
    model.apply(rounds=40)

    assert app.stops == stops, "it is stopped at each pass"
    assert (app.current.is_stopped, app.is_up) == (by_hand, not by_hand)
    assert not any(each.tag for each in app.versions)
    assert not any(each.stop for each in model.restarts.values())
    if not by_hand:
        assert [model.disk(each).data for each in app.volumes] == ["rows", "rows"]
        assert app.current.counts == count


@pytest.mark.parametrize(("waited", "state"), [(1, "waiting"), (DETACHED_WITHIN, "failed")])
def test_a_plugin_that_refuses_a_free_volume_gets_a_moment_to_detach_it(waited, state):
    model = Model()
    model.settle(spec(capacity_min=1))
    model.declare(spec(capacity_min=2))
    while not isinstance(model.decision().ops[0], Update):
        model.apply(crash_after=1)
    refused = OpFailure(model.decision().ops[0], Fault.IN_USE, "no", first_at=model.now - waited)
    assert plan(model.world({spec().key: refused})).decisions[0].state == state


def test_the_way_back_from_a_failed_start_names_only_the_disk_of_that_stop():
    model, app = edited(file("cache", restart_jobs=("other",)))
    model.run("other", volumes=("cache",)).broken = {0}
    model.declare(file("cache", tier="2", restart_jobs=("other",)))
    model.apply()
    model.now += 3600
    app.broken = {0}
    model.declare(file(tier="3"))
    model.apply()
    earlier, latest = model.retired("db")
    advice = model.decision().advice
    assert (earlier.key.id in advice, latest.key.id in advice) == (False, True)
