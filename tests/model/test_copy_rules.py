"""When a copy job is begun, run again and given up, on the model cluster."""

import dataclasses

import pytest
from msgspec.structs import replace

from support.files import READER
from support.model import Model, spec
from volward.model.copy_job import CopyRun, JobKey
from volward.model.live import Plugin
from volward.model.ops import EndCopy, Record, StartCopy, VolumeOp
from volward.model.progress import TOO_SMALL
from volward.model.secrets import MASK
from volward.model.volume import Capability
from volward.plan import plan
from volward.plan.inputs import Policy

BLOCK = (Capability("single-node-writer", "block-device"),)


@pytest.mark.parametrize(
    ("image", "old", "new", "words"),
    [
        ("", {}, {}, "until --copy-image"),
        ("i", {"capabilities": BLOCK}, {"capabilities": BLOCK}, "block device"),
        ("i", {}, {"capabilities": (Capability(*READER.values()),)}, "lets it write"),
        ("i", {}, {"plugin_id": "q", "external_id": "theirs"}, "would overwrite"),
        ("i", {}, {"settings": {"copy": "clone"}}, "cannot clone a disk"),
    ],
)
def test_a_move_that_no_job_can_make_is_blocked_and_names_the_cause(image, old, new, words):
    model = Model()
    model.plugin, model.policy = Plugin("p", can_create=True), Policy(copy_image=image)
    model.settle(spec(parameters={"v": "1"}, **old))
    model.declare(spec(parameters={"v": "2"}, **new))
    inputs = model.world()
    inputs.cluster.plugins["q"] = Plugin("q", can_create=True)
    (decision,) = plan(inputs).decisions
    assert (decision.state, decision.cause) == ("blocked", "cannot_copy")
    assert not any(isinstance(op, VolumeOp) or op.entry.intent for op in decision.ops)
    assert words in decision.reason


def test_a_move_that_would_lose_the_old_plugins_secrets_is_blocked():
    model = Model()
    model.policy = Policy(copy_image="i")
    model.settle(spec(secrets={"key": "hunter2"}))
    decisions = {}
    for key in ("hunter2", "swordfish"):
        model.declare(spec(plugin_id="q", secrets={"key": key}))
        inputs = model.world()
        inputs.cluster.plugins["q"] = Plugin("q", can_create=True)
        (decisions[key],) = plan(inputs).decisions
    assert [each.state for each in decisions.values()] == ["ready", "blocked"]
    assert "references" in decisions["swordfish"].reason


def about_to_copy():
    """A model whose new disk is built, on a plugin with no node, so that it takes two jobs."""
    model = Model()
    model.plugin, model.policy = Plugin("p", can_create=True), Policy(copy_image="i")
    model.settle(spec(parameters={"v": "1"}, secrets={"key": "hunter2"}))
    model.declare(spec(parameters={"v": "2"}, secrets={"key": "hunter2"}))
    while not isinstance((ops := model.decision().ops)[0], StartCopy):
        for op in ops:
            model.carry_out(op)
    return model


def given(model, failures=0, **runs):
    """The decision where the jobs, named like `pull1`, are as these fields say."""
    entry = model.entries[spec().key]
    build = replace(entry.intent.build, failures=failures)
    model.entries[entry.key] = replace(entry, intent=replace(entry.intent, build=build))
    found = [
        CopyRun(JobKey("default", entry.copy_family + name), **fields)
        for name, fields in runs.items()
    ]
    inputs = dataclasses.replace(model.world(), copy_runs={entry.key: found})
    return next(each for each in plan(inputs).decisions if each.key == entry.key)


def in_brief(op):
    match op:
        case StartCopy():
            return f"start {op.job.key.id.rpartition('-')[2]}"
        case EndCopy():
            return f"{'purge' if op.purge else 'stop'} {op.job.id.rpartition('-')[2]}"
        case Record():
            intent = op.entry.intent
            return intent.obstacle or f"run {intent.build.run}, {intent.build.failures} failed"
    return type(op).__name__


SERVING = {"state": "running", "address": "127.0.0.1:1"}
FAILED, ENDED = {"state": "failed"}, {"state": "succeeded"}
FRESH = ENDED | {"is_fresh": True}


@pytest.mark.parametrize(
    ("runs", "steps"),
    [
        ({}, ["start serve1"]),
        ({"serve1": {"state": "gone", "has_variable": True}}, ["start serve1"]),
        ({"serve1": {"state": "starting"}}, []),
        ({"serve1": SERVING}, ["start pull1"]),
        ({"serve1": SERVING, "pull1": {"state": "running"}}, []),
        ({"serve1": SERVING, "pull1": FAILED}, ["run 2, 1 failed"]),
        ({"serve1": SERVING, "pull1": FAILED | {"exit_code": TOO_SMALL}}, ["too_small"]),
        ({"serve1": FAILED, "pull1": {"state": "running"}}, ["run 2, 1 failed"]),
        ({"serve1": FAILED, "failures": 2}, ["job_failed"]),
        ({"serve1": ENDED, "pull1": {"state": "unplaced"}}, ["run 2, 0 failed"]),
        ({"serve1": ENDED, "pull1": FAILED}, ["run 2, 1 failed"]),
        ({"serve1": SERVING, "pull1": ENDED}, ["run 2, 0 failed"]),
        ({"serve1": SERVING, "pull1": FRESH}, ["stop serve1"]),
        ({"serve1": SERVING | {"is_stopped": True}, "pull1": FRESH}, []),
        ({"serve1": FAILED, "pull1": FRESH | {"may_go_on": True}}, ["stop pull1"]),
        ({"serve1": FAILED, "pull1": FRESH}, ["Register"]),
        ({"serve0": SERVING, "pull0": FAILED}, ["stop serve0"]),
        ({"pull0": FAILED | {"may_go_on": True}}, ["stop pull0"]),
        ({"serve0": FAILED, "pull0": FAILED}, ["purge serve0", "purge pull0"]),
    ],
)
def test_the_next_step_follows_from_what_the_jobs_have_done(runs, steps):
    assert list(map(in_brief, given(about_to_copy(), **runs).ops)) == steps


def test_a_job_that_lost_the_race_for_the_source_is_purged_without_waiting_for_its_end():
    model = about_to_copy()
    model.claim("db")
    (record,) = model.decision().ops
    model.carry_out(record)
    model.carry_out(*model.decision().ops)
    stopped = {"state": "starting", "is_stopped": True}
    steps = [given(model, serve1=stopped | {"allocations": (each,)}).ops for each in "ab"]
    assert [list(map(in_brief, each)) for each in steps] == [[], ["purge serve1"]]


def test_a_job_that_is_not_placed_waits_with_nomads_reason_until_the_timeout():
    model, run = about_to_copy(), {"state": "unplaced", "trouble": "too little memory"}
    waiting = given(model, serve1=run)
    assert (waiting.state, "too little memory" in waiting.reason) == ("waiting", True)
    model.now += model.policy.copy_timeout
    (record,) = given(model, serve1=run).ops
    assert record.entry.intent.failure.endswith("--copy-timeout (12:00:00): too little memory")


def test_a_copy_that_failed_is_tried_again_at_once_with_another_image():
    model = about_to_copy()
    model.carry_out(*given(model, failures=2, serve1=FAILED).ops)
    model.apply()
    assert model.decision().cause == "copy_failed"
    model.policy = Policy(copy_image="another")
    assert model.decision().state == "ready"


def test_a_secret_that_a_plugin_echoes_to_the_job_is_not_recorded():
    run = FAILED | {"trouble": "mount refused: bad key hunter2"}
    (record,) = given(about_to_copy(), failures=2, serve1=run).ops
    assert record.entry.intent.failure.endswith(f"mount refused: bad key {MASK}")


@pytest.mark.parametrize("kind", ["csi", "host"])
def test_volumes_that_clone_from_each_other_are_blocked(kind):
    model = Model()
    model.declare(*(spec(own, kind, {"clone_from": other}) for own, other in ("ab", "ba", "ca")))
    assert [each.state for each in model.apply().decisions] == ["blocked", "blocked", "waiting"]
    assert not model.disks
