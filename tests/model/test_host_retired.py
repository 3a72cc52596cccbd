"""A removed host volume whose settings write `grace` out: retired, brought back and deleted."""

from itertools import count

import pytest
from msgspec.structs import replace

from support.model import WRITER, Disk, data, host_cluster
from support.model.jobs import Placed
from volward.model.ops import Delete, Rename
from volward.model.spec import PerAlloc

pytestmark = pytest.mark.usefixtures("files_at_rest")

HOUR = 3600.0
KEEP = {"on_remove": "delete", "grace": HOUR}


def removed(settings=KEEP, **fields):
    model = host_cluster().with_data(settings, **({"node_id": "n0"} | fields))
    model.remove("data")
    model.apply()
    return model


def later(model, seconds=HOUR + 1):
    model.now += seconds
    return model.apply()


@pytest.mark.parametrize(
    ("settings", "fate", "left"),
    [
        (KEEP, "retired", [("retired", "n0", "rows")]),
        ({"on_remove": "delete"}, "retired", [("retired", "n0", "rows")]),
        (KEEP | {"grace": 0.0}, "retired", []),
        (KEEP | {"on_remove": "retain"}, "kept", [("data", "n0", "rows")]),
    ],
)
def test_a_removal_goes_by_its_settings(settings, fate, left):
    model = host_cluster().with_data(settings, node_id="n0")
    model.remove("data")
    assert model.decision("data").data == fate
    model.apply()
    assert model.hosts == left
    assert [type(op) for op in model.volume_writes[:1]] == [Rename] * (fate == "retired")
    model.diff().expect(0)


def test_it_is_deleted_after_its_grace_and_its_name_is_free_again():
    model = removed()
    assert later(model, HOUR - 1).recheck_at == model.now + 1
    assert model.hosts == [("retired", "n0", "rows")]
    later(model, 1)
    assert (model.hosts, model.retired("data")) == ([], [])
    model.settle(data(node_id="n0"))
    assert model.hosts == [("data", "n0", "")]


@pytest.mark.parametrize(("before", "after"), [("n0", "n0"), ("n0", ""), ("", "")])
def test_it_comes_back_when_it_is_declared_again(before, after):
    model = removed(node_id=before)
    model.submit()
    assert not model.mounted
    model.now += 2 * HOUR
    model.settle(data(KEEP, node_id=after))
    assert (model.mounted["app"][1].data, len(model.hosts)) == ("rows", 1)
    assert [key.id for key in model.entries] == ["kept", "data"]


def test_declared_again_for_another_node_it_comes_back_first():
    model = removed()
    model.declare(data(KEEP, node_id="n1"))
    model.apply()
    assert (model.hosts, model.decision("data").state) == ([("data", "n0", "rows")], "blocked")


@pytest.mark.parametrize("kind", [{"per_alloc": PerAlloc(2)}, {"per_node": True}])
def test_the_members_of_a_set_come_back(kind):
    model = host_cluster()
    model.settle(data(KEEP | kind))
    for number, disk in enumerate(model.disks.values()):
        disk.data = str(number)
    before, file = model.hosts, model.files.pop("data.hcl")
    model.apply()
    assert {name for name, _, _ in model.hosts} == {"retired"}
    model.settle(file)
    assert model.hosts == before


@pytest.mark.parametrize(
    ("settings", "kept_for"),
    [({"on_remove": "retain"}, 100), ({"grace": 3 * HOUR}, 2), ({}, 0)],
)
def test_the_last_version_of_its_file_takes_consent_back(settings, kept_for):
    model = removed()
    model.last_versions = (data(KEEP | settings, node_id="n0"),)
    later(model, kept_for * HOUR + 1)
    assert model.hosts == [("retired", "n0", "rows")]
    later(model)
    assert bool(model.hosts) == (kept_for == 100)


def test_a_grace_written_into_a_paused_file_counts_at_once():
    model = host_cluster().with_data({"on_remove": "delete"}, node_id="n0")
    model.declare(data(KEEP | {"paused": True}, node_id="n0"))
    model.apply()
    model.remove("data")
    model.apply()
    assert model.hosts == [("retired", "n0", "rows")]


def test_a_broken_file_keeps_it_beyond_its_grace():
    model = removed()
    model.broken.add("other.hcl")
    later(model)
    assert model.hosts == [("retired", "n0", "rows")]


@pytest.mark.parametrize("steps", range(6))
@pytest.mark.parametrize("change", ["removed", "back", "due"])
@pytest.mark.parametrize("is_declared", [True, False])
def test_a_pass_that_is_cut_off_ends_as_the_files_say(change, steps, is_declared):
    file = data(KEEP, node_id="n0")
    model = host_cluster().with_data(KEEP, node_id="n0") if change == "removed" else removed()
    model.files.pop("data.hcl", None)
    model.declare(*[file] * (change == "back"))
    model.now += 2 * HOUR * (change == "due")
    model.apply(crash_after=steps)
    was_deleted = not model.hosts
    model.files.pop("data.hcl", None)
    model.declare(*[file] * is_declared)
    model.apply()
    later(model, 300)
    if is_declared:
        assert model.hosts == [("data", "n0", "" if was_deleted else "rows")]
    else:
        assert model.hosts == [("retired", "n0", "rows")] * (change != "due")
    assert len(model.entries) == 1 + len(model.hosts)
    model.diff().expect(0)


@pytest.mark.parametrize("step", range(4))
def test_a_job_that_arrives_between_any_two_steps_keeps_its_data(step):
    model, steps = host_cluster().with_data(KEEP, node_id="n0"), count()
    model.remove("data")
    model.before_write = lambda op: model.submit() if next(steps) == step else None
    model.apply()
    later(model)
    if step == 3:  # the volume was gone by then
        assert (model.hosts, model.mounted) == ([], {})
    else:
        assert (model.hosts, model.mounted["app"][1].data) == ([("data", "n0", "rows")], "rows")
        assert (model.decision("data").cause, model.retired("data")) == ("in_use", [])


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_node_that_is_down_is_told_of_and_waited_for(is_declared):
    model = removed()
    model.set_node("n0", ready=False)
    model.declare(*[data(KEEP, node_id="n0")] * is_declared)
    (waiting,) = [each for each in later(model).decisions if each.state != "in_sync"]
    assert (waiting.state, waiting.cause) == ("waiting", "stranded")
    assert model.hosts == [("retired", "n0", "rows")]
    model.set_node("n0", ready=True)
    model.apply()
    assert model.hosts == [("data", "n0", "rows")] * is_declared


def test_one_that_was_deleted_by_hand_is_told_as_lost():
    model = removed()
    (entry,) = model.retired("data")
    model.carry_out(Delete(model.live(entry.key.id)))
    model.locks.clear()  # its client has restarted
    model.declare(data(KEEP, node_id="n0"))
    model.apply()
    assert model.hosts == [("data", "n0", "")]
    assert "started empty" in model.diff().words("data")


def test_one_whose_purge_was_cut_off_comes_back_with_the_capabilities_that_it_had():
    model = removed()
    model.now += 2 * HOUR
    model.apply(crash_after=1)
    model.set_node("n0", ready=False)
    model.declare(data(KEEP, node_id="n0", capabilities=()))
    model.apply()
    model.set_node("n0", ready=True)
    model.settle()
    assert (model.live("data").capabilities, model.disk("data").data) == (WRITER, "rows")


def given_capabilities(model, have):
    model.volumes[have.id] = replace(have, capabilities=WRITER)


def registered_twice(model, have):
    model.volumes["other"] = replace(have, id="other", name="other", plugin_id="")


def mounted_by_its_old_name(model, have):
    disks = {"data": model.disks[have.host_path]}
    model.submit().placed[0] = Placed("n0", (have.id,), disks)


@pytest.mark.parametrize("trouble", [given_capabilities, registered_twice, mounted_by_its_old_name])
def test_one_that_somebody_may_use_is_not_purged(trouble):
    model = removed()
    (entry,) = model.retired("data")
    trouble(model, model.live(entry.key.id))
    assert model.purge(entry).state in ("blocked", "waiting")
    later(model)
    assert ("retired", "n0", "rows") in model.hosts


def test_no_other_volume_gets_its_name_on_its_node():
    model = removed()
    (entry,) = model.retired("data")
    model.entries[entry.key] = replace(entry, retirement=replace(entry.retirement, cause="restore"))
    model.declare(data(node_id="n0"))
    assert f"retired purge {entry.key}" in model.decision("data").advice
    model.settle(data())
    assert model.live("data").node_id != "n0"


def with_a_successor(node):
    """The retired volume on n0, and one that a person has made since."""
    model = removed(node_id="", on="n0")
    model.locks.clear()
    model.disks["new"] = Disk("", 1, "newer")
    made = replace(data().volume, id="made", node_id=node, host_path="new")
    model.volumes[made.id] = made
    model.locks[node, "data"] = model.reported[node, "data"] = made.id
    model.settle(data(KEEP))
    return model


@pytest.mark.parametrize("node", ["n0", "n1"])
@pytest.mark.parametrize("steps", range(8))
def test_a_restore_retires_the_volume_in_its_place(node, steps):
    model = with_a_successor(node)
    assert model.restore(*model.retired("data")).state == "ready"
    model.apply(crash_after=steps)
    model.submit()
    model.apply()
    assert model.mounted["app"][1].data == model.disk("data").data
    model.stop()
    if model.disk("data").data == "newer":  # the job came before it lost its name
        model.restore(*model.retired("data"))
    later(model, 100 * HOUR)
    assert model.hosts == [("data", "n0", "rows"), ("retired", node, "newer")]
    model.purge(*model.retired("data"))
    assert model.hosts == [("data", "n0", "rows")]


def test_a_volume_that_gets_another_folder_with_its_name_is_not_handed_out():
    model = with_a_successor("n1")
    model.folder_of = lambda volume: "empty" if volume.node_id == "n0" else volume.host_path
    model.restore(*model.retired("data"))
    sent = []
    model.before_write = sent.append
    model.apply()
    assert model.hosts == [("data", "n1", "newer"), ("retired", "n0", "rows")]
    served = [op.volume.node_id for op in sent if isinstance(op, Rename) and op.volume.capabilities]
    assert served == ["n1"]


# On real agents
