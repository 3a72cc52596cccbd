"""The rules for snapshots as tables, and the histories that once broke one, on a model cluster."""

import dataclasses

import pytest
from msgspec.structs import replace

from support.files import HOUR
from support.model import SNAPSHOTTING, Model, spec
from support.model.snapshots import DENIED, INTERNAL, INVALID, Habits
from volward.apply.outcome import Outcome
from volward.model.decision import Exit
from volward.model.errors import Fault
from volward.model.ops import Delete, OpFailure
from volward.model.schedule import Schedule
from volward.model.snapshot import Snapshot
from volward.model.spec import PerAlloc, Snapshots
from volward.plan import decide, plan
from volward.plan.inputs import Policy
from volward.plan.snapshots import steps
from volward.reconcile.retries import Retries

HOURLY = Schedule(every=HOUR)
CAREFUL = Snapshots(before_change=True)
EDIT = {"parameters": {"v": "2"}}
CRASHES = range(1, 12)


def db(name="db", fields=None, **settings):
    return spec(name, settings=settings, **({"capacity_min": 1} | (fields or {})))


def started(**settings):
    model = Model()
    model.plugin = SNAPSHOTTING
    model.settle(spec("kept"), db(**settings))
    for volume_id in model.ids():
        model.disk(volume_id).data = "good"
    return model


def visit(model, data):
    model.claim("db")
    model.disk("db").data = data
    model.claimed.clear()


def hours_pass(model, *data):
    for each in data:
        model.now += HOUR + 1
        model.disk("db").data = each
        model.apply()


# The schedule


@pytest.mark.parametrize(
    ("schedule", "minutes", "taken"),
    [
        (HOURLY, [59], 1),
        (HOURLY, [61], 2),
        (HOURLY, [61, 59], 2),
        (HOURLY, [6000, 1], 2),
        (Schedule("@hourly"), [43], 1),  # the model starts at 00:16:40
        (Schedule("@hourly"), [44, 59], 2),
        (Schedule("@hourly"), [44, 60], 3),
        (Schedule("0 2 * * *", time_zone="Europe/Berlin"), [44], 2),
        (Schedule("0 2 * * *"), [44], 1),
    ],
)
def test_a_time_is_taken_once_when_it_has_come(schedule, minutes, taken):
    model = started(snapshots=Snapshots(schedule))
    for each in minutes:
        model.now += 60 * each
        model.apply()
    assert len(model.store.named) == taken


def test_one_that_is_due_changes_neither_the_exit_code_nor_the_plan_id():
    model = started(snapshots=Snapshots(HOURLY))
    before = model.plan()
    model.now = before.recheck_at
    due = model.plan()
    assert (before.has_work, due.has_work) == (False, True)
    assert (due.id, due.exit) == (before.id, Exit.IN_SYNC)


def test_a_member_that_failed_through_a_round_is_not_taken_twice_when_it_mends():
    model = started(snapshots=Snapshots(HOURLY), per_alloc=PerAlloc(2))
    disk_id = model.live("db[1]").external_id
    disk = model.disks.pop(disk_id)
    for _ in range(2):
        model.now += HOUR + 1
        model.apply()
    model.disks[disk_id] = disk
    model.apply()
    assert [each.disk for each in model.store.named.values()].count(disk_id) == 2


@pytest.mark.parametrize("crash_after", [None, *CRASHES[:6]])
def test_a_rename_takes_no_time_twice(crash_after):
    model = started(snapshots=Snapshots(HOURLY))
    model.rename("db", "pg")
    model.apply(crash_after)
    model.apply()
    assert [each.volume.id for each in model.records.values()] == ["pg"]


def test_the_schedule_goes_on_while_a_rename_waits():
    model = started(snapshots=Snapshots(HOURLY, keep=2))
    model.claim("db")
    model.rename("db", "pg")
    hours_pass(model, "1", "2")
    assert model.store.data() == ["1", "2"]
    assert model.plan().standings[model.file("pg").key].newest > model.now - 2


@pytest.mark.parametrize(("minutes", "state"), [(59, "in_sync"), (61, "waiting")])
def test_a_volume_whose_snapshot_is_due_waits_for_a_plugin_that_is_down(minutes, state):
    model = started(snapshots=Snapshots(HOURLY))
    model.plugin = replace(model.plugin, trouble="it is down", can_snapshot=False)
    model.now += 60 * minutes
    assert model.decision().state == state
    model.policy = Policy(dry_run=True)
    told = model.decision()
    assert (told.state, "is due" in "".join(told.notes)) == ("in_sync", state == "waiting")


@pytest.mark.parametrize("refusal", [INTERNAL, INVALID, DENIED])
@pytest.mark.parametrize("mends", [False, True])
def test_one_that_failed_is_not_taken_later_from_the_disk_that_a_restore_retired(refusal, mends):
    rule = Snapshots(HOURLY, keep=2)
    model = started()
    model.settle(db(snapshots=rule))
    (good,) = model.records
    model.store.habits = Habits(take_fails=refusal)
    hours_pass(model, "damaged")
    model.declare(db(snapshots=rule, restore_from=(good,)))
    model.apply()
    model.apply()
    model.store.habits = Habits() if mends else model.store.habits
    model.apply()
    assert model.store.data() == ["good"] * (1 + mends)
    assert len(model.records) == 2 or refusal == DENIED


@pytest.mark.parametrize("refusal", [INTERNAL, INVALID, DENIED])
def test_one_by_hand_that_failed_is_not_taken_later_under_that_name(refusal):
    model = started()
    model.store.habits = Habits(take_fails=refusal)
    model.take()
    model.store.habits = Habits()
    hours_pass(model, "damaged")
    assert (model.records, model.store.named) == ({}, {})


def test_snapshots_that_fail_under_ever_new_names_are_tried_less_and_less_often():
    model, retries, waits = started(), Retries(first_delay=5, clock=lambda: 0), []
    live = model.live("db")
    for moment in range(8):
        snapshot = Snapshot.of(live.key, live, "scheduled", moment)
        step = decide.alone(model.world(), steps.take(model.world(), snapshot))
        failure = OpFailure(step.ops[-1], Fault.PASSING, "no", code="Internal")
        retries.note(Outcome(step, failure), None)
        waits.append(retries.failures(lambda _: None)[step.key].retry_at)
    assert waits == [5, 10, 20, 40, 80, 160, 300, 300]


# Deleting


def test_keep_spares_one_that_a_blocked_restore_from_names():
    model = started(snapshots=Snapshots(HOURLY, keep=3))
    hours_pass(model, "1", "2")
    first, _, newest = model.records
    model.declare(db(snapshots=Snapshots(HOURLY, keep=1), restore_from=("typo", first)))
    assert (model.apply().exit, list(model.records)) == (3, [first, newest])


def test_a_dry_run_names_what_a_lower_keep_deletes():
    model = started(snapshots=Snapshots(HOURLY, keep=3))
    hours_pass(model, "1", "2")
    first, second, _ = model.records
    model.policy = Policy(dry_run=True)
    assert model.decision().notes == ()
    model.declare(db(snapshots=Snapshots(HOURLY, keep=1)))
    assert model.decision().notes == (f"keep = 1 deletes for good: {second}, {first}",)


@pytest.mark.parametrize(
    ("rule", "habits", "left"),
    [
        (Snapshots(HOURLY), {}, ["1", "2", "3", "4"]),
        (Snapshots(HOURLY, keep=2), {}, ["3", "4"]),
        (Snapshots(HOURLY, keep=1), {"take_fails": INTERNAL}, ["2"]),
        (Snapshots(HOURLY, keep=1), {"asks_in_vain": 99}, ["2", "3"]),
        (Snapshots(HOURLY, keep=1), {"delete_fails": INVALID}, ["1", "2", "3", "4"]),
        (Snapshots(keep=1, before_change=True), {}, ["1", "2"]),
        (Snapshots(), {}, ["1", "2"]),
    ],
)
def test_keep_goes_by_the_ready_ones_of_its_own_rule(rule, habits, left):
    model = started()
    model.take()
    model.declare(db(snapshots=Snapshots(HOURLY)))
    hours_pass(model, "1", "2")
    model.declare(db(snapshots=rule))
    model.store.habits = Habits(**habits)
    hours_pass(model, "3", "4")
    assert model.store.data() == ["good", *left]


@pytest.mark.parametrize("is_queued", [False, True])
def test_a_marked_one_that_no_rule_deletes_is_spared_only_while_its_call_is_queued(is_queued):
    model = started(snapshots=Snapshots(HOURLY, keep=3))
    (name,) = model.records
    model.delete(name, crash_after=1)
    inputs = dataclasses.replace(model.world(), queued_deletes=frozenset([name] * is_queued))
    deletes = [each for each in plan(inputs).snapshot_steps if each.action == "delete"]
    assert len(deletes) == (not is_queued)


@pytest.mark.parametrize("crash_after", [1, 2], ids=["before the call", "before the answer"])
@pytest.mark.parametrize("file", ["stays", "is removed"])
def test_the_next_pass_finishes_a_delete(crash_after, file):
    model = started()
    model.delete(model.take(), crash_after)
    if file == "is removed":
        model.remove("db")
    model.apply()
    assert (model.records, model.store.named) == ({}, {})


@pytest.mark.parametrize("refusal", [DENIED, INVALID])
@pytest.mark.parametrize("landed_before", [False, True])
def test_a_refused_delete_leaves_it_usable_only_if_none_was_sent_before(refusal, landed_before):
    model = started()
    name = model.take()
    if landed_before:
        model.delete(name, crash_after=2)
    model.store.habits = Habits(delete_fails=refusal)
    model.delete(name)
    assert model.records[name].is_usable == (name in model.store.named) == (not landed_before)


@pytest.mark.parametrize(
    ("habits", "is_told"), [({"pins": True}, False), ({"delete_fails": INVALID}, True)]
)
def test_only_a_refusal_for_the_new_disks_sake_is_taken_in_silence(habits, is_told):
    model = started()
    model.store.habits = Habits(**habits)
    model.settle(db(fields=EDIT, copy="snapshot"))
    assert any("is not deleted" in each for each in model.decision().notes) == is_told
    assert model.plan().has_work == is_told


def test_one_that_came_after_its_refusals_and_was_not_heard_of_is_not_forgotten():
    model = started()
    model.store.habits = Habits(take_fails=INVALID)
    model.declare(db(fields=EDIT, copy="snapshot"))
    model.apply()
    model.store.habits = Habits()
    model.apply(crash_after=1)
    assert model.store.data() == ["good"]
    model.settle(db())
    assert (model.records, model.store.named) == ({}, {})


@pytest.mark.parametrize("crash_after", CRASHES[:6])
def test_the_snapshot_for_a_copy_goes_with_the_file_that_wanted_it(crash_after):
    model = started()
    model.declare(db("copy", clone_from="db", copy="snapshot"))
    model.apply(crash_after)
    model.remove("copy")
    model.apply()
    assert (model.records, model.store.named) == ({}, {})


@pytest.mark.parametrize("doubt", ["a broken file", "its source is gone"])
def test_that_snapshot_stays_where_there_is_doubt(doubt):
    model = started()
    model.declare(db(fields=EDIT, copy="snapshot"))
    model.apply(crash_after=3)
    if doubt == "a broken file":
        model.broken.add("db.hcl")
    else:
        model.erase(model.deregister("db").external_id)
        model.remove("db")
    model.apply()
    assert model.store.data() == ["good"]


# Before a change

CHANGES = {
    "growth": {"fields": {"capacity_min": 2}},
    "clone": {"fields": EDIT},
    "copy": {"fields": EDIT, "copy": "snapshot"},
    "discard": {"fields": EDIT, "recreate": "discard"},
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("habits", "outcome"),
    [
        ({}, ("in_sync", "")),
        ({"asks_in_vain": 1}, ("waiting", "snapshot")),
        ({"take_fails": INTERNAL}, ("blocked", "cannot_snapshot")),
        (None, ("blocked", "cannot_snapshot")),
    ],
    ids=["ready", "ready later", "fails", "has none"],
)
def test_a_change_goes_ahead_only_with_a_ready_snapshot(change, habits, outcome):
    model = started()
    model.plugin = replace(model.plugin, can_snapshot=habits is not None)
    model.store.habits = Habits(**(habits or {}))
    before = model.live("db")
    model.declare(db(snapshots=CAREFUL, **CHANGES[change]))
    last = model.apply().decisions[0]
    is_copy = habits is None and change == "copy"
    assert (last.state, last.cause) == (("blocked", "cannot_copy") if is_copy else outcome)
    assert (model.live("db") != before) == (last.state == "in_sync")


@pytest.mark.parametrize("change", ["discard", "restore"])
@pytest.mark.parametrize("crash_after", CRASHES[:7])
def test_the_snapshot_has_what_a_job_wrote_after_the_swap_began(change, crash_after):
    model = started()
    old, name = model.disk("db"), model.take()
    model.declare(db(snapshots=CAREFUL, **CHANGES.get(change, {"restore_from": (name,)})))
    model.apply(crash_after)
    if model.disk("db") is old:
        visit(model, "newer")
    model.settle()
    assert model.disk("db") is not old
    assert model.store.data()[-1] == old.data


@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_growth_beside_a_rename_that_waits_gets_one_snapshot(is_adopted):
    model = started()
    model.store.habits = Habits(asks_in_vain=1)
    model.claim("db")
    model.remove("db")
    if is_adopted:
        del model.entries[model.live("db").key]
    model.declare(db("pg", {"capacity_min": 2}, renamed_from="db", snapshots=CAREFUL))
    sizes = [model.apply() and model.disk("db").size for _ in range(2)]
    assert (sizes, model.store.data()) == ([1, 2], ["good"])


# Filling a disk


def test_a_snapshot_that_was_taken_after_a_growth_is_restored_at_that_size():
    model = started()
    name = model.take(crash_after=1)
    record = model.records.pop(name)  # so that the plugin is asked only after the growth
    model.settle(db(fields={"capacity_min": 5}))
    model.records[name] = record
    model.settle()
    assert (model.records[name].size, model.store.named[name].size) == (1, 5)
    model.settle(db(restore_from=(name,)))
    assert (model.disk("db").origin, model.disk("db").size) == (model.records[name].snapshot_id, 5)


@pytest.mark.parametrize("copy", ["clone", "snapshot"])
def test_a_source_that_grows_meanwhile_is_still_copied(copy):
    model = started()
    model.settle(db("twin", clone_from="db", copy=copy), db(fields={"capacity_min": 5}))
    assert (model.disk("twin").data, model.disk("twin").size) == ("good", 5)


@pytest.mark.parametrize("names_it", [False, True])
def test_a_volume_that_is_declared_again_just_after_its_delete_never_starts_empty(names_it):
    model = started(on_remove="delete", grace=0.0)
    model.plugin = replace(model.plugin, provider="ebs.csi.aws.com")  # its snapshots outlive a disk
    name = model.take()
    model.remove("db")
    while not any(isinstance(op, Delete) for op in model.writes):
        model.apply(crash_after=1)
    assert model.retired("db")[0].is_doomed
    model.declare(db(restore_from=(name,) * names_it))
    last = model.apply().decisions[0]
    data = [disk.data for disk in model.disks.values() if disk.name != "kept"]
    assert (last.state, data) == (("in_sync", ["good"]) if names_it else ("blocked", []))
    assert (name in last.advice) != names_it
