"""From host to CSI and back, by `renamed_from`."""

from itertools import count

import pytest
from msgspec.structs import replace

from support.model import host_cluster, spec
from volward.model.decision import REMOVALS
from volward.plan.inputs import Policy

WAYS = pytest.mark.parametrize(("old", "new"), [("host", "csi"), ("csi", "host")])
NAMES = pytest.mark.parametrize("name", ["db", "pg"])


def edited(old, new, name="pg", **fields):
    model = host_cluster()
    model.policy = Policy(prune=True, copy_image="volward")
    model.settle(spec("db", old, {"on_remove": "delete", "grace": 0.0}, **fields))
    model.disk("db").data = "rows"
    before = model.remove("db")
    model.declare(spec(name, new, {"renamed_from": "db"}))
    return model, before


def volumes(model):
    """The type, the kind of name and the data of each but the one that is always there."""
    assert model.runs == {}
    assert not any(each.intent for each in model.entries.values())
    found = ((each.key, model.disks[each.storage[1]].data) for each in model.volumes.values())
    return {
        (key.type, key.id.split("-")[1] if "-" in key.id else key.id, data)
        for key, data in found
        if key.id != "kept"
    }


@WAYS
@NAMES
def test_killed_at_any_write_it_ends_with_the_latest_data(old, new, name):
    for at in count():
        model, _ = edited(old, new, name)
        was_killed = model.apply(crash_after=at) is None
        latest = "rows"
        if former := next((v for v in model.volumes.values() if v.key[:3:2] == (old, "db")), None):
            latest = model.disks[former.storage[1]].data = "by a job that left no trace"
        model.settle()
        model.now += 10**6
        model.settle()
        assert volumes(model) == {(old, "retired", latest), (new, name, latest)}, at
        if not was_killed:
            break
    assert at > 10


@WAYS
@NAMES
def test_a_revert_gives_the_volume_back_or_is_blocked_and_never_starts_empty(old, new, name):
    outcomes = set()
    for at in count():
        model, before = edited(old, new, name)
        was_killed = model.apply(crash_after=at) is None
        model.remove(name)
        model.declare(before)
        (decision,) = [each for each in model.apply().decisions if each.key == before.key]
        outcomes.add(decision.state)
        if decision.state == "blocked":
            assert "volward retired restore" in decision.advice
            model.restore(*(each for each in model.retired("db") if each.key.type == old))
            model.settle()
        assert {each for each in volumes(model) if each[0] == old} == {(old, "db", "rows")}, at
        if not was_killed:
            break
    assert outcomes == {"in_sync", "blocked"}


@WAYS
def test_the_former_volume_is_not_touched_until_it_is_copied(old, new):
    model, before = edited(old, new)
    model.copies_end, entry = "running", model.entries[before.key]
    model.apply()
    assert (model.decision("pg").cause, model.entries[before.key]) == ("copying", entry)


@WAYS
def test_it_waits_for_the_former_volume_to_be_free(old, new):
    model, _ = edited(old, new)
    model.claim("db")
    model.apply()
    decision = model.decision("pg")
    assert (decision.action, decision.cause, decision.data) == ("recreate", "in_use", "copied")
    assert volumes(model) == {(old, "db", "rows")}


@WAYS
@pytest.mark.parametrize("why", ["--copy-image", "still declared", "only registered", "limit is 0"])
def test_a_move_that_cannot_be_made_is_blocked_and_its_source_is_not_pruned(old, new, why):
    model, before = edited(old, new)
    if why == "still declared":
        model.declare(before)
    elif why == "only registered":
        model.entries[before.key] = replace(model.entries[before.key], mode="register")
    else:
        model.policy = replace_policy(model.policy, why)
    model.apply()
    decision = model.decision("pg")
    assert (decision.state, why in decision.reason) == ("blocked", True)
    assert volumes(model) == {(old, "db", "rows")}
    assert not any(each.action in REMOVALS for each in model.plan().decisions)


@WAYS
@pytest.mark.parametrize("line", [{}, {"renamed_from": "typo"}])
def test_an_edit_of_the_type_alone_gives_no_empty_volume(old, new, line):
    model, before = edited(old, new, "db")
    model.declare(spec("db", new, line))
    assert model.file("db").path == before.path
    (decision,) = [each for each in model.apply().decisions if each.key[:3:2] == (new, "db")]
    assert (decision.state, 'renamed_from = "db"' in decision.advice) == ("blocked", True)
    model.settle(spec("db", new, {"renamed_from": "db"}))
    assert volumes(model) == {(old, "retired", "rows"), (new, "db", "rows")}


@WAYS
def test_a_line_that_comes_after_the_new_volume_says_that_it_copies_nothing(old, new):
    model, _ = edited(old, new)
    model.policy = Policy(copy_image="volward")
    model.settle(spec("pg", new))
    model.settle(spec("pg", new, {"renamed_from": "db"}))
    assert f"nothing is copied from {old} volume default/db" in model.decision("pg").notes[0]


def test_a_host_volume_is_not_renamed_and_does_not_start_empty_instead():
    model, _ = edited("host", "host")
    model.policy = Policy(copy_image="volward")
    model.apply()
    assert 'clone_from = "db"' in model.decision("pg").advice
    assert volumes(model) == {("host", "db", "rows")}


def replace_policy(policy, why):
    image = "" if why == "--copy-image" else policy.copy_image
    return Policy(prune=True, copy_image=image, max_destroy=0 if image else 5)
