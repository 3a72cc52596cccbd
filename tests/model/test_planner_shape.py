"""What the planner's shape promises, beyond what import-linter can hold."""

import ast
import dataclasses
import typing
from pathlib import Path

import pytest
from msgspec.structs import fields, replace

import guards
import volward
from support.model import Model, spec
from volward.model.entry import Entry
from volward.model.intent import Intent
from volward.model.ops import LONGEST_CALL, Call
from volward.model.spec import Settings, Spec
from volward.model.volume import Volume
from volward.plan import plan
from volward.plan.proposal import Proposal
from volward.plan.propose.host.update import UNAVAILABLE_FOR

SOURCE = Path(volward.__file__).parent


def calls(tree):
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def test_an_entry_changes_only_through_its_transitions():
    states = [each.__name__ for each in typing.get_args(Entry)]
    own = {field.name for state in typing.get_args(Entry) for field in fields(state)}
    own -= {field.name for other in (Proposal, Spec, Volume, Intent) for field in fields(other)}
    assert {"made_as", "intent", "on_remove", "retirement"} <= own
    by_hand = [
        f"{path.relative_to(SOURCE)}:{call.lineno}"
        for path in (SOURCE / "plan").rglob("*.py")
        for call in calls(ast.parse(path.read_text()))
        if ast.unparse(call.func) in set(states) - {"Creating"}
        or (ast.unparse(call.func) == "replace" and own & {each.arg for each in call.keywords})
    ]
    assert by_hand == []


def test_every_reason_is_made_in_one_package():
    makers = {
        path.parent.name
        for path in SOURCE.rglob("*.py")
        for call in calls(ast.parse(path.read_text()))
        if ast.unparse(call.func) == "Reason"
    }
    assert makers == {"reasons"}


class NewerSettings(Settings, frozen=True):
    tier: str = ""


@pytest.mark.parametrize(("tier", "same"), [("", True), ("gold", False)])
def test_a_new_setting_changes_the_plan_id_only_of_a_file_that_uses_it(tier, same):
    model = Model()
    model.declare(spec())
    before = model.plan().id
    model.declare(replace(spec(), settings=NewerSettings(tier=tier)))
    assert (model.plan().id == before) == same


def removed_within_its_grace(model):
    model.settle(spec("kept"), spec(settings={"on_remove": "delete", "grace": 100.0}))
    model.remove("db")
    model.apply()
    return model.world(), 100


def wanted_back_after_an_unanswered_delete(model):
    removed_within_its_grace(model)
    (retired,) = model.retired("db")
    model.entries[retired.key] = retired.doomed()
    model.declare(spec(settings={"on_remove": "delete"}))
    model.apply()
    return model.world(), LONGEST_CALL


def unavailable_on_its_node(model):
    model.settle(spec(kind="host"))
    inputs, key = model.world(), spec(kind="host").key
    live = replace(inputs.cluster.one(key), state="unavailable", modified=model.now)
    cluster = replace(inputs.cluster, volumes={key: (live,)})
    return dataclasses.replace(inputs, cluster=cluster), UNAVAILABLE_FOR


def sent_by_another_process(model):
    model.settle(spec("kept"))
    model.declare(spec())
    inputs, key = model.world(), spec().key
    call = Call(key, "create", model.now, "another", key, inputs.cluster.fingerprint(key))
    return dataclasses.replace(inputs, calls=(call,)), LONGEST_CALL


@pytest.mark.parametrize(
    "story",
    [
        removed_within_its_grace,
        wanted_back_after_an_unanswered_delete,
        unavailable_on_its_node,
        sent_by_another_process,
    ],
    ids=lambda story: story.__name__,
)
def test_work_is_due_just_when_the_plan_says(story):
    inputs, seconds = story(Model())
    due = plan(inputs).recheck_at
    assert due == inputs.now + seconds
    assert not plan(dataclasses.replace(inputs, now=due - 0.001)).has_work
    assert plan(dataclasses.replace(inputs, now=due)).has_work


@pytest.mark.long
def test_each_guard_has_one_place_in_the_source_where_it_can_be_broken():
    found = list(guards.markers())
    assert sorted(name for name, _, _ in found) == sorted(guards.GUARDS)
    for name, path, line in found:
        assert guards.broken(name, path, line) != ast.unparse(ast.parse(path.read_text())), name
