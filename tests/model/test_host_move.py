"""Moving a host volume with its data, on the model cluster."""

import dataclasses
from itertools import count

import pytest
from msgspec.structs import replace

from support.model import Model, RefusedError, data, host_cluster, job
from volward.checks.audit import audit
from volward.model.entry import (
    Abandoned,
)
from volward.model.errors import Fault
from volward.model.ops import Create, Delete, Rename, StartCopy, Update
from volward.model.spec import PerAlloc
from volward.model.volume import Capability
from volward.plan.inputs import Policy

HOUR = 3600.0
JOB = {"copy": "job"}
DISCARD = {"recreate": "discard", "grace": HOUR}
ON_N0, LARGE = {"node_id": "n0"}, {"capacity_min": 9, "capacity_max": 9}
AS_IT_WAS = [("data", "n0", "rows")]
# The file before and after, and the node that the volume ends on.
EDITS = {
    "node_id": (ON_N0, {"node_id": "n1"}, "n1"),
    "a first node_id": ({"on": "n0"}, {"node_id": "n2"}, "n2"),
    "constraint": ({"on": "n0"}, {"on": "n2"}, "n2"),
    "node_pool": ({"on": "n0"}, {"node_pool": "fast"}, "n1"),
    "plugin_id": ({"on": "n0"}, {"plugin_id": "q"}, "n0"),
    "a plugin that its node lacks": ({"on": "n0"}, {"plugin_id": "r"}, "n1"),
    "plugin_id and a constraint that is met": (
        {"on": "n0"},
        {"on": "n0 n1", "plugin_id": "q"},
        "n0",
    ),
    "capacity_max": (ON_N0 | LARGE, ON_N0 | {"capacity_max": 4, "settings": JOB}, "n0"),
}
SOME = ["node_id", "constraint", "plugin_id"]


def cluster():
    model = host_cluster()
    model.policy = Policy(prune=True, copy_image="volward")
    model.set_node("n1", pool="fast", plugins=frozenset("pqr"))
    return model


def edited(edit="node_id", **more):
    before, after, _ = EDITS[edit]
    model = cluster().with_data(**before)
    model.declare(data(**after | more))
    return model


def moved(node, content="rows"):
    return [("data", node, content), ("retired", "n0", content)]


def at_rest(model):
    """Nothing is under way or left over, and a further pass writes nothing."""
    assert not any(each.intent or isinstance(each, Abandoned) for each in model.entries.values())
    assert (model.runs, len(model.entries)) == ({}, len(model.volumes))
    assert len(model.disks) == len(model.volumes)
    model.writes.clear()
    model.apply()
    assert model.writes == []


@pytest.mark.parametrize("edit", EDITS)
def test_one_edit_moves_it_and_keeps_the_old_one_until_it_is_purged(edit):
    model = edited(edit)
    planned = model.decision("data")
    assert (planned.action, planned.data, planned.means) == ("recreate", "copied", "job")
    model.settle()
    model.now += 1000 * HOUR
    at_rest(model)
    assert (model.hosts, model.pulls) == (moved(EDITS[edit][2]), 1)
    model.submit()
    assert model.mounted["app"] == (EDITS[edit][2], model.disk("data"))
    model.purge(*model.retired("data"))
    assert model.hosts == moved(EDITS[edit][2])[:1]


def test_it_can_move_back_to_a_node_that_still_has_its_retired_volume():
    model = edited()
    model.settle()
    model.disk("data").data = "more rows"
    model.settle(data(**ON_N0))
    assert model.hosts[0] == ("data", "n0", "more rows")
    for entry in model.retired("data"):
        model.purge(entry)
    model.submit()
    assert (len(model.hosts), model.mounted["app"][1].data) == (1, "more rows")


@pytest.mark.parametrize("edit", SOME)
def test_retired_restore_is_the_undo(edit):
    model, (before, _, node) = edited(edit), EDITS[edit]
    model.settle()
    model.disk("data").data = "newer"
    assert model.restore(*model.retired("data")).state == "blocked"
    model.declare(data({"paused": True}, **before))
    model.restore(*model.retired("data"))
    model.apply()
    model.settle(data(**before))
    at_rest(model)
    assert (model.hosts, model.pulls) == ([*AS_IT_WAS, ("retired", node, "newer")], 1)


def test_what_the_file_leaves_out_goes_along():
    shared = (Capability("single-node-multi-writer", "file-system"),)
    model = cluster().with_data(capabilities=shared, **ON_N0, **LARGE)
    model.settle(data(node_id="n1", capabilities=()))
    assert (model.live("data").capabilities, model.disk("data").size) == (shared, 9)


BLOCK = (Capability("single-node-writer", "block-device"),)


@pytest.mark.parametrize(
    ("after", "state", "words"),
    [
        ({"node_id": "n1", "settings": {"copy": "clone"}}, "blocked", "cannot be copied"),
        ({"node_id": "n1", "settings": {"recreate": "never"}}, "blocked", "cannot change in place"),
        ({"node_id": "n1", "capabilities": BLOCK}, "blocked", "block device"),
        ({"capacity_max": 4}, "blocked", 'copy = "job"'),
        ({"node_id": "n9"}, "waiting", "n9 is not ready"),
        ({"node_id": "n2", "plugin_id": "r"}, "waiting", "has no plugin r"),
        ({"on": "n9"}, "waiting", "no ready node meets the constraints"),
    ],
)
def test_an_edit_that_cannot_be_made_leaves_it_as_it_is(after, state, words):
    model = cluster().with_data(on="n0", **LARGE)
    model.declare(data(**after))
    model.apply()
    at_rest(model)
    assert (model.decision("data").state, model.hosts) == (state, AS_IT_WAS)
    assert words in model.diff().words("data")


def test_without_an_image_the_plan_names_the_flag():
    model = edited()
    model.policy = Policy()
    assert "--copy-image" in model.diff().expect(3).words("data")


def test_the_plan_tells_of_the_copy_while_it_waits():
    model = edited()
    model.submit()
    model.apply()
    waiting = model.decision("data")
    assert (waiting.cause, waiting.data, model.hosts) == ("in_use", "copied", AS_IT_WAS)
    model.stop()
    model.set_node("n0", eligible=False)
    assert "eligibility -enable n0" in model.decision("data").advice


def test_constraints_that_its_node_meets_move_nothing_even_in_use():
    model = cluster().with_data({"recreate": "never"}, on="n0")
    model.submit()
    model.settle(data({"recreate": "never"}, on="n0 n1"))
    at_rest(model)
    assert (model.hosts, model.pulls) == (AS_IT_WAS, 0)
    model.settle(data(on="n0"))
    assert not any(each.meets for each in model.entries.values())


@pytest.mark.parametrize("edit", SOME)
@pytest.mark.parametrize("then", ["kept", "reverted", "paused", "removed"])
def test_a_move_that_is_cut_off_at_any_step_ends_as_the_file_says(edit, then):
    before, after, node = EDITS[edit]
    for steps in count():
        model = edited(edit)
        if model.apply(crash_after=steps):
            break
        # A job gets what has the name, if anything has, and writes to it.
        model.submit()
        written = "more rows" if model.mounted else "rows"
        (model.mounted.get("app") or (None, model.disk("kept")))[1].data = written
        model.stop()
        if then == "removed":
            model.remove("data")
        elif then != "kept":
            model.declare(data(**before) if then == "reverted" else data({"paused": True}, **after))
        model.apply()
        model.submit()
        on, disk = model.mounted["app"]
        assert disk.data == written, steps
        assert (model.runs, len(model.disks)) == ({}, len(model.volumes)), steps
        assert not any(
            each.intent or isinstance(each, Abandoned) for each in model.entries.values()
        ), steps
        if then == "kept":
            assert (on, len(model.hosts)) == (node, 2), steps
        if then == "reverted":
            assert (on, model.live("data").plugin_id) == ("n0", "p"), steps
    assert steps > 10


@pytest.mark.parametrize("edit", SOME)
@pytest.mark.parametrize("stays", [True, False])
def test_what_a_job_writes_at_any_step_is_there_in_the_end(edit, stays):
    for step in count():
        model, steps, written = edited(edit), count(), ["rows"]

        def arrive(op, model=model, steps=steps, step=step, written=written):
            if next(steps) == step:
                model.submit()
                if model.mounted:
                    written.append("more rows")
                    model.mounted["app"][1].data = "more rows"
                if not stays:
                    model.stop()

        model.before_write = arrive
        model.apply()
        if next(steps) <= step:
            break
        model.before_write = lambda op: None
        if stays:
            assert model.mounted["app"][1] is model.disk("data"), step
            assert (model.runs, model.disk("data").data) == ({}, written[-1]), step
            assert "next" not in [name for name, _, _ in model.hosts], step
        model.stop()
        model.now += 1
        model.settle()
        assert model.hosts[0] == ("data", EDITS[edit][2], written[-1]), step
    assert step > 10


@pytest.mark.parametrize(("later", "image"), [(HOUR, "volward"), (1, "another")])
def test_a_copy_that_keeps_failing_is_cleaned_up_and_tried_again(later, image):
    model = edited()
    model.copies_end = "failed"
    model.apply()
    at_rest(model)
    assert (model.decision("data").cause, model.hosts) == ("copy_failed", AS_IT_WAS)
    model.copies_end, model.now = "succeeded", model.now + later
    model.policy = Policy(prune=True, copy_image=image)
    model.settle()
    assert model.hosts == moved("n1")


@pytest.mark.parametrize("edit", ["node_id", "plugin_id"])
@pytest.mark.parametrize("nth", range(4), ids=["create", "staging name", "name", "capabilities"])
def test_a_plugin_that_refuses_at_any_call_costs_nothing(edit, nth):
    model, calls = edited(edit), count()

    def refuse(op):
        runs_it = isinstance(op, Create) or (isinstance(op, Rename) and op.route == "create")
        if runs_it and next(calls) == nth:
            raise RefusedError(Fault.REFUSED)

    model.before_write = refuse
    model.apply()
    at_rest(model)
    model.submit()
    assert (model.hosts, model.mounted["app"][1].data) == (AS_IT_WAS, "rows")
    assert model.decision("data").state in ("failed", "blocked")


@pytest.mark.parametrize("edit", ["node_id", "plugin_id"])
@pytest.mark.parametrize("folder", [str, lambda name: str(hash(name)), lambda name: name[:9]])
def test_a_plugin_whose_folder_follows_the_name_is_found_out(edit, folder):
    model = edited(edit)
    old = model.live("data")
    model.first_folder = lambda volume: folder(volume.name)
    model.folder_of = lambda v: v.host_path if v.id == old.id else folder(v.name)
    model.apply()
    model.submit()
    assert (model.hosts, model.mounted["app"][1].data) == (AS_IT_WAS, "rows")
    assert "DHV_VOLUME_ID" in model.diff().expect(3).words("data")
    assert model.pulls == (folder("volward-next-a") == folder("volward-next-b"))


@pytest.mark.parametrize("whose", ["old", "static", "inside"])
def test_the_folder_of_another_volume_is_never_copied_into_nor_deleted(whose):
    model = edited("plugin_id")
    folder = model.live("data").host_path if whose == "old" else "/srv"
    path = "/srv/db" if whose == "inside" else "/srv"
    model.set_node("n0", volumes={"static": ""}, folders={"static": path})
    model.first_folder = lambda volume: folder
    model.apply()
    assert model.decision("data").cause == "shared_disk"
    assert (model.hosts, model.pulls, folder in model.disks) == (AS_IT_WAS, 0, True)


def in_mid_copy(edit="node_id"):
    model = edited(edit)
    model.copies_end = "running"
    model.apply()
    assert model.decision("data").cause == "copying"
    return model


def test_the_plan_of_a_revert_in_mid_copy_tells_of_no_copy():
    model = in_mid_copy()
    model.declare(data(**ON_N0))
    (undone,) = [each for each in model.plan().decisions if each.action != "none"]
    assert (undone.action, undone.data, undone.changes) == ("restore", "kept", ())


def test_the_audit_of_another_name_leaves_the_volume_that_it_retired_alone():
    model = edited()
    model.settle()
    owners = dict.fromkeys(model.entries, "other")
    model.entries.clear()
    inputs = model.world()
    assert [each.kind for each in audit(inputs, {})] == ["undeclared"]
    assert audit(dataclasses.replace(inputs, owners=owners), {}) == []


def test_a_new_node_that_goes_down_holds_up_no_job():
    model = in_mid_copy()
    model.set_node("n1", ready=False)
    assert model.decision("data").cause == "stranded"
    model.submit()
    model.apply()
    (given_up,) = [each for each in model.entries.values() if isinstance(each, Abandoned)]
    assert (model.mounted["app"][1].data, model.runs) == ("rows", {})
    assert model.purge(given_up).cause == "stranded"
    model.set_node("n1", ready=True)
    model.apply()
    assert model.hosts == AS_IT_WAS


def test_what_may_be_the_last_copy_is_kept_until_it_is_purged():
    model = in_mid_copy()
    model.carry_out(Delete(model.live("data")))
    model.declare(data({"recreate": "never"}, node_id="n1"))
    model.apply()
    assert model.hosts == [("next", "n1", "")]
    model.purge(*[each for each in model.entries.values() if isinstance(each, Abandoned)])
    assert model.hosts == []


def test_a_create_that_lands_after_the_undo_is_cleaned_up():
    model = edited()
    model.apply(crash_after=4)
    (late,) = model.decision("data").ops
    assert isinstance(late, Create)
    model.settle(data(**ON_N0))
    model.carry_out(late)
    model.apply()
    assert model.hosts == AS_IT_WAS


@pytest.mark.parametrize("edit", SOME)
def test_a_discard_with_a_written_grace_retires_the_old_volume(edit):
    model = edited(edit, settings=DISCARD)
    model.policy = Policy()
    assert model.decision("data").data == "retired"
    model.settle()
    assert model.hosts == [("data", EDITS[edit][2], ""), ("retired", "n0", "rows")]
    model.now += HOUR
    model.settle()
    assert model.hosts == [("data", EDITS[edit][2], "")]


@pytest.mark.parametrize("edit", SOME)
def test_after_the_revert_of_a_discard_a_person_chooses(edit):
    model = edited(edit, settings=DISCARD)
    model.settle()
    model.declare(data(**EDITS[edit][0]))
    model.apply()
    model.now += 2 * HOUR
    model.apply()
    assert "retired restore" in model.decision("data").advice
    model.restore(*model.retired("data"))
    model.settle()
    assert model.hosts[0] == AS_IT_WAS[0]


# Sets


def members(model, name="data"):
    found = (v for v in model.volumes.values() if v.name.startswith(f"{name}["))
    return [(v.node_id, model.disks[v.host_path].data) for v in sorted(found, key=lambda v: v.name)]


def with_sets(*names, count=3):
    model = cluster()
    model.jobs.append(replace(job(count, *names), active=False))
    model.settle(*(data({"per_alloc": PerAlloc(count)}, "n0 n1 n2", name) for name in names))
    for volume in model.volumes.values():
        model.disks[volume.storage[1]].data = volume.name
    return model


def a_set(on, name="data", count=3, **settings):
    return data({"per_alloc": PerAlloc(count)} | settings, on, name)


def test_members_leave_a_node_in_turn():
    model = with_sets("data", count=6)
    before = members(model)
    model.declare(a_set("n1 n2", count=6))
    most = []
    model.before_write = lambda op: most.append(sum(bool(e.intent) for e in model.entries.values()))
    model.apply(rounds=60)
    at_rest(model)
    assert [content for _, content in members(model)] == [content for _, content in before]
    assert sorted(node for node, _ in members(model)) == ["n1"] * 3 + ["n2"] * 3
    assert (model.pulls, max(most)) == (2, 1)


@pytest.mark.parametrize("where", [{"node_id": "n2"}, {"on": "n2"}])
def test_a_member_moves_by_a_file_of_its_own_and_keeps_its_index(where):
    model = with_sets("data")
    model.settle(data(name="data[0]", **where))
    at_rest(model)
    assert members(model) == [("n2", "data[0]"), ("n1", "data[1]"), ("n2", "data[2]")]
    del model.files["data[0].hcl"]
    model.settle()
    assert (members(model)[0], model.pulls) == (("n2", "data[0]"), 1)


def test_a_member_that_an_earlier_release_left_on_its_node_moves_once_the_job_is_written_out():
    model = with_sets("data")
    before = members(model)
    model.settle(a_set("n1 n2", ignore=("constraint",)))
    model.settle(a_set("n1 n2"))
    assert members(model) == before
    model.declare(a_set("n1 n2", **JOB))
    model.apply(rounds=60)
    assert "n0" not in dict(members(model))


def test_a_new_plugin_leaves_each_member_on_its_node():
    model = with_sets("data")
    before = members(model)
    model.declare(data({"per_alloc": PerAlloc(3)}, "n0 n1 n2", plugin_id="q"))
    model.apply(rounds=60)
    assert (members(model), model.pulls) == (before, 3)


def test_members_that_one_allocation_mounts_end_on_one_node():
    model = with_sets("data", "wal")
    model.declare(a_set("n1 n2", **JOB))
    model.apply()
    assert "wal[0], which stays" in model.diff().expect(3).words("data[0]")
    model.declare(a_set("n2", "wal", **JOB))
    model.apply(rounds=90)
    assert members(model)[0] == ("n2", "data[0]")
    assert [node for node, _ in members(model)] == [node for node, _ in members(model, "wal")]
    model.declare(a_set("n2", **JOB))
    model.apply(rounds=90)
    at_rest(model)
    assert {node for name in ("data", "wal") for node, _ in members(model, name)} == {"n2"}


def test_no_member_is_left_behind_by_a_copy_that_is_slow_or_fails():
    model = with_sets("data", "wal", count=1)
    model.declare(a_set("n1", count=1, **JOB), a_set("n1", "wal", count=1, **JOB))

    def hang(op):
        model.copies_end = (
            "running" if isinstance(op, StartCopy) and "wal" in op.job.key.id else "succeeded"
        )

    def nodes():
        return [members(model, name)[0][0] for name in ("data", "wal")]

    model.before_write = hang
    model.apply()
    assert (model.decision("data[0]").cause, nodes()) == ("together", ["n0", "n0"])
    model.now += 13 * HOUR
    model.apply()
    at_rest(model)
    assert (model.decision("wal[0]").cause, nodes()) == ("copy_failed", ["n0", "n0"])
    model.before_write, model.now = lambda op: None, model.now + HOUR
    model.copies_end = "succeeded"
    model.settle()
    assert nodes() == ["n1", "n1"]


# clone_from


@pytest.mark.parametrize("node", ["n0", "n1"])
def test_a_clone_that_is_cut_off_at_any_step_gets_its_name_only_with_the_data(node):
    for steps in count():
        model = cluster().with_data(**ON_N0)
        model.submit("copy")
        model.declare(data({"clone_from": "data"}, name="copy", node_id=node))
        was_done = model.apply(crash_after=steps)
        model.settle()
        at_rest(model)
        assert model.hosts == [("copy", node, "rows"), *AS_IT_WAS]
        assert model.mounted["app"][1].data == "rows"
        if was_done:
            break
    assert steps > 8


def twin(model):
    have = model.live("data")
    model.volumes["twin"] = replace(have, id="twin", node_id="n1")


def no_image(model):
    model.policy = Policy()


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (Model.submit, "in_use"),
        (twin, "ambiguous"),
        (no_image, "cannot_copy"),
        (lambda model: model.set_node("n0", ready=False), "no_node"),
        (lambda model: (model.remove("data"), model.deregister("data")), "no_source"),
    ],
)
def test_a_clone_is_never_made_empty(trouble, cause):
    model = cluster().with_data(**ON_N0)
    trouble(model)
    model.declare(data({"clone_from": "data"}, name="copy"))
    model.apply()
    assert model.decision("copy").cause == cause
    assert not any(isinstance(op, Create | StartCopy | Update) for op in model.writes)
