"""What a plan tells a person to do next: in which order, with which flags, and about which node."""

import dataclasses
import re

import pytest
from click import unstyle
from msgspec.structs import replace

from model.test_backup_rules import HOURLY, apply, cluster, file, next_hour, started
from support.files import HOUR
from support.model import PLUGIN, Model, spec
from volward.model.backup import Verify
from volward.model.backup_order import Restore
from volward.model.decision import Change
from volward.model.status import Row
from volward.model.volume import Key
from volward.plan.reasons.commands import RunFlags
from volward.report import markdown, phrases, text, volume

GIB = 1 << 30
EDITS = {"csi": {"parameters": {"pool": "ssd"}}, "host": {"node_id": "n1"}}
PROD = RunFlags("eu", "ops", "prod", "volward:1")


def needing_a_copy(kind, **settings):
    model = Model()
    model.plugin = replace(PLUGIN, can_clone=False)
    model.settle(spec("db", kind, **({"node_id": "n0"} if kind == "host" else {})))
    model.declare(spec("db", kind, settings, **EDITS[kind]))
    return model


def dry_run(model):
    model.policy = dataclasses.replace(model.policy, dry_run=True)
    return model


@pytest.mark.parametrize("kind", EDITS)
def test_a_missing_copy_image_gets_no_offer_to_discard(kind):
    model = needing_a_copy(kind)
    blocked = model.decision()
    assert (blocked.cause, "--copy-image IMAGE" in blocked.advice) == ("cannot_copy", True)
    assert "discard_once" not in blocked.explanation
    model.policy = dataclasses.replace(model.policy, copy_image="volward")
    assert model.decision().state == "ready"


@pytest.mark.parametrize("kind", EDITS)
def test_the_offer_to_discard_comes_after_every_other_way(kind):
    first, *_, last = phrases.advice(needing_a_copy(kind, copy="clone").decision())
    assert (first.startswith("Revert the edit"), "discard_once" in last) == (True, True)


@pytest.mark.parametrize(
    ("printed", "completed"),
    [
        ("run: volward retired purge a/db", "purge --name eu --state-namespace ops a/db"),
        ("Run volward apply first.", "--name eu --state-namespace ops --environment prod first."),
        ("volward backup verify a/db", "--environment prod --copy-image volward:1 a/db"),
        ("volward retired purge a/db --name us", "purge --state-namespace ops a/db --name us"),
        ('volward { copy = "job" }', 'volward { copy = "job" }'),
        ("the volward named us", "the volward named us"),
    ],
)
def test_a_printed_command_gets_the_flags_that_it_needs_once(printed, completed):
    assert RunFlags().added_to(printed) == printed
    assert PROD.added_to(printed).endswith(completed)
    assert PROD.added_to(PROD.added_to(printed)) == PROD.added_to(printed)


def test_a_plan_calls_a_node_by_its_name():
    plan = replace(needing_a_copy("host").plan(), node_names={"n1": "rack-b"})
    assert "default/db@rack-b" in unstyle(text.plan(plan))
    assert "default/db@rack-b" in markdown.plan(plan)


def test_nodes_of_one_name_are_told_apart_and_a_lost_node_goes_by_its_id():
    labels = phrases.node_labels({"1111111111": "twin", "2222222222": "twin"})
    keys = (Key("host", "a", "db", node) for node in ("2222222222", "3333333333"))
    assert [phrases.name(key, labels) for key in keys] == ["a/db@twin(22222222)", "a/db@33333333"]


def test_the_offer_of_a_backup_tells_that_it_failed_its_test():
    model = cluster()
    model.refusals[Restore] = "a pack is damaged"
    model.declare(file(kind="host", rule=replace(HOURLY, verify=Verify(24 * HOUR))))
    apply(model)
    next_hour(model, "monday")
    model.set_node(model.live("db").node_id, ready=False)
    advice = model.decision().advice
    name = re.search('restore_from = "(.*)"', advice)[1]
    assert re.search(f"backup {name} failed its test: .*a pack is damaged", advice)
    assert "discard_once" in advice.splitlines()[-1]


@pytest.mark.parametrize("kind", EDITS)
@pytest.mark.parametrize("is_absent", [False, True])
def test_a_dry_run_shows_a_mistyped_restore_from_the_known_backups(kind, is_absent):
    model = started(file(kind=kind))
    if is_absent:
        model.volumes.clear()
        model.entries.clear()
    model.declare(file(kind=kind, restore_from=("mistyped",)))
    decision = dry_run(model).decision()
    assert "could not look" not in str(decision)
    assert "knows no snapshot or backup mistyped" in decision.reason
    assert all(backup.name in decision.advice for backup, _ in model.repository.backups.values())


def test_a_look_that_was_not_made_is_told_once():
    model = cluster()
    model.settle(spec("old", "host"))
    model.remove("old")
    model.declare(file("new", "host", renamed_from="old"))
    assert dry_run(model).diff().words("new").count("could not look") == 1


def test_show_tells_the_size_that_an_automatic_growth_asks_for():
    model = Model()
    model.settle(spec(capacity_min=10 * GIB))
    key, growth = model.live("db").key, Change("capacity_min", 10 * GIB, 15 * GIB)
    row = Row(*key[:3], "ready", "expand", cause="full", changes=(growth,))
    fields = volume.detail(model.world(), key, row, ()).fields
    assert ("capacity_min", "10 GiB, grows to 15 GiB", "10 GiB", True) in fields
