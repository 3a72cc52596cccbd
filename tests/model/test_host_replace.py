"""Edits that a host volume cannot take as an update: a takeover, and a recreate after a probe."""

import dataclasses
from itertools import count

import pytest
from msgspec.structs import replace

from support.model import ELSEWHERE, Disk, data, host_cluster
from volward.apply.outcome import Outcome
from volward.model.ops import Create
from volward.model.probes import is_probe
from volward.model.spec import PerAlloc, Unsettled
from volward.model.usage import Group, Job, Mount
from volward.plan import plan
from volward.plan.inputs import Policy
from volward.reconcile.summary import Summary

DISCARD, IN_PLACE = {"recreate": "discard"}, {"copy": "in-place"}
DELETE = {"on_remove": "delete"}


def outcome(model):
    found = model.decision("data")
    return found.action, found.state, found.data


def claim(model):
    model.claimed.add("data")


def limit(model):
    model.policy = Policy(prune=True, max_destroy=0)


# What the plan says of the data


@pytest.mark.parametrize(
    ("hold", "state"), [(None, "ready"), (claim, "waiting"), (limit, "blocked")]
)
@pytest.mark.parametrize("action", ["recreate", "delete"])
def test_the_plan_says_retired_whatever_holds_it(action, hold, state):
    model = host_cluster().with_data(DISCARD | DELETE)
    if action == "recreate":
        model.declare(data(DISCARD, plugin_id="q"))
    else:
        model.remove("data")
    if hold:
        hold(model)
    assert outcome(model) == (action, state, "retired")


def test_the_plan_says_kept_of_a_folder_that_was_only_registered():
    model = host_cluster()
    model.disks["/srv"] = Disk("", 1)
    model.with_data(DELETE, node_id="n0", host_path="/srv")
    model.declare(data(DELETE, node_id="n1", host_path="/srv"))
    assert outcome(model) == ("recreate", "ready", "kept")
    model.remove("data")
    assert outcome(model) == ("deregister", "ready", "kept")


# A takeover


def test_the_plan_offers_a_takeover_only_where_it_would_do():
    model = host_cluster().with_data()
    model.declare(data(plugin_id="q"))
    assert outcome(model) == ("recreate", "blocked", "kept")
    assert 'volward { copy = "in-place" }' in model.diff().words("data")
    model.declare(data(DISCARD, plugin_id="q"))
    assert 'with copy = "in-place"' in model.diff().words("data")
    model.declare(data(plugin_id="q", on="n1"))
    assert "in-place" not in model.diff().words("data")
    model.declare(data(IN_PLACE, plugin_id="q", on="n1"))
    assert outcome(model) == ("recreate", "blocked", "kept")
    assert "does not apply" in model.diff().words("data")


def named_by_a_job(model):
    model.jobs = [Job("default", "app", (Group("g", 1, (Mount("m", "host", "data"),)),))]


def plugin_missing(model):
    model.nodes = {key: replace(n, plugins=frozenset("p")) for key, n in model.nodes.items()}


def stale_checkout(model):
    model.pin = None


@pytest.mark.parametrize(
    ("hold", "cause"),
    [
        (claim, "in_use"),
        (named_by_a_job, "in_use"),
        (plugin_missing, "no_node"),
        (stale_checkout, "untrusted_source"),
    ],
)
def test_a_takeover_waits_and_does_not_fall_back_on_erasing(hold, cause):
    model = host_cluster().with_data()
    model.declare(data(IN_PLACE | DISCARD, plugin_id="q"))
    hold(model)
    model.apply()
    found = model.decision("data")
    assert (found.action, found.cause, found.data) == ("update", cause, "kept")
    assert model.volume_writes == []


def test_a_plugin_that_differs_without_an_edit_is_not_taken_over():
    model = host_cluster().with_data(IN_PLACE)
    model.volumes[model.live("data").id] = replace(model.live("data"), plugin_id="q")
    assert outcome(model) == ("recreate", "blocked", "kept")


def test_after_another_path_the_volume_still_grows_and_the_plugin_is_not_asked_again():
    model = host_cluster().with_data(capacity_min=1, capacity_max=1)
    for size in (1, 2):
        sizes = {"capacity_min": size, "capacity_max": size}
        model.declare(data(IN_PLACE, plugin_id="q", parameters=ELSEWHERE, **sizes))
        model.apply()
        assert (model.disk("data").data, model.disk("data").size) == ("rows", size)
    assert [op.from_plugin for op in model.volume_writes] == ["p", "q", ""]
    model.settle(data(IN_PLACE, plugin_id="q", **sizes))
    assert (model.live("data").plugin_id, model.disk("data").data) == ("q", "rows")


# A crash after each write, and whatever the files say next


def crashed(edit):
    for writes in count():
        model = host_cluster().with_data(on="n0")
        model.declare(edit)
        if model.apply(crash_after=writes):
            assert writes > 2
            return
        yield model


def revert(model):
    model.declare(data(IN_PLACE, on="n0"))


def remove(model):
    model.remove("data")


@pytest.mark.parametrize("then", [None, revert, remove])
@pytest.mark.parametrize("parameters", [{}, ELSEWHERE], ids=["same_path", "other_path"])
def test_a_takeover_that_is_cut_off_ends_with_the_data(parameters, then):
    for model in crashed(data(IN_PLACE, on="n0", plugin_id="q", parameters=parameters)):
        if then:
            then(model)
        assert model.apply().exit == (3 if parameters and not then else 0)
        assert model.disk("data").data == "rows"
        assert not any(entry.intent for entry in model.entries.values())
        if then is not remove:
            assert model.live("data").plugin_id == ("p" if parameters or then else "q")


@pytest.mark.parametrize("then", [None, revert, remove, claim])
def test_a_recreate_that_is_cut_off_leaves_no_probe_and_no_twin(then):
    for model in crashed(data(DISCARD, on="n2")):
        was_there = model.live("data") and model.disk("data").data
        if then:
            then(model)
        model.apply()
        assert model.probes == []
        assert model.ids().count("data") == 1 or then is remove
        if not then:
            assert model.live("data").node_id == "n2"
        elif was_there:
            assert model.disk("data").data == "rows"


PURGE_FIRST = DISCARD | {"grace": 0.0}


def keyed_by_name():
    """Its plugin gives a volume the folder of its name, so no new one can be built beside it."""
    model = host_cluster()
    model.folder_of = model.first_folder = lambda v: v.id if is_probe(v) else f"{v.name}.d"
    return model.with_data(on="n0")


def about_to_probe():
    model = keyed_by_name()
    model.declare(data(PURGE_FIRST, on="n2"))
    for _ in range(20):
        if any(isinstance(op, Create) and is_probe(op.volume) for op in next_ops(model)):
            return model
        model.apply(crash_after=1)
    raise AssertionError("no probe is planned")


def next_ops(model):
    return [op for each in model.plan().decisions for op in each.ops]


def probed():
    model = about_to_probe()
    while not model.probes:
        model.apply(crash_after=1)
    assert [each.node_id for each in model.probes] == ["n2"]
    return model


def test_a_plugin_that_goes_by_names_starts_empty_only_once_no_grace_is_asked_for():
    model = keyed_by_name()
    model.declare(data(DISCARD, on="n0", plugin_id="q"))
    model.apply()
    assert outcome(model) == ("recreate", "blocked", "retired")
    assert 'grace = "0s"' in model.diff().words("data")
    assert model.hosts == [("data", "n0", "rows")]
    model.settle(data(PURGE_FIRST, on="n0", plugin_id="q"))
    assert (model.hosts, model.live("data").plugin_id) == ([("data", "n0", "")], "q")


@pytest.mark.parametrize("is_reverted", [False, True])
def test_a_purge_before_the_new_volume_that_is_cut_off_ends_or_is_undone(is_reverted):
    for writes in count():
        model = keyed_by_name()
        model.declare(data(PURGE_FIRST, on="n0", plugin_id="q"))
        if model.apply(crash_after=writes):
            break
        survives = is_reverted and any(disk.data for disk in model.disks.values())
        if is_reverted:
            revert(model)
        for _ in range(2):  # a delete that had no answer is waited out
            model.apply()
            model.now += 300
        assert model.hosts == [("data", "n0", "rows" if survives else "")], writes
        assert not model.plan().has_work
    assert writes > 10


def test_a_created_volume_is_retired_for_one_that_is_registered():
    model = host_cluster().with_data(node_id="n0")
    model.disks["/srv"] = Disk("", 1, "other rows")
    model.settle(data(DISCARD, node_id="n1", host_path="/srv", plugin_id=""))
    assert model.hosts == [("data", "n1", "other rows"), ("retired", "n0", "rows")]


def test_a_probe_proves_nothing_for_other_constraints_or_a_node_that_has_changed():
    model = probed()
    model.declare(data(PURGE_FIRST, on="nowhere"))
    model.apply()
    assert (model.disk("data").data, model.probes) == ("rows", [])
    model = probed()
    model.nodes["n2"] = replace(model.nodes["n2"], traits="other meta")
    assert is_probe(model.decision("data").ops[-1].volume)


def test_a_probe_is_deleted_before_the_files_have_settled():
    def ops(model):
        inputs = dataclasses.replace(model.world(), unsettled=Unsettled("changed"))
        return [op for each in plan(inputs).decisions for op in each.ops]

    model = probed()
    revert(model)
    assert ops(model)[-1].volume == model.probes[0]


def test_a_pass_that_only_probed_reports_no_recreate():
    model, summary = about_to_probe(), Summary()
    summary.add(Outcome(model.decision("data")))
    revert(model)
    assert {each.state for each in summary.over(model.plan()).decisions} == {"in_sync"}


def test_the_probe_of_a_volume_that_these_files_never_had_is_left_alone():
    model = probed()
    del model.entries[model.remove("data").key]
    model.apply()
    assert len(model.probes) == 1


def test_constraints_that_fit_nowhere_are_asked_again_once_a_node_joins():
    model = host_cluster().with_data(on="n0")
    model.declare(data(DISCARD, on="n7"))
    model.apply()
    assert (outcome(model), model.plan().has_work) == (("recreate", "waiting", "retired"), False)
    model.nodes["n7"] = replace(model.nodes["n0"], id="n7")
    model.settle()
    assert (model.live("data").node_id, model.probes) == ("n7", [])


@pytest.mark.parametrize("members", [{"per_node": True}, {"per_alloc": PerAlloc(3)}])
def test_a_member_that_starts_empty_stays_on_its_node(members):
    model = host_cluster()
    model.settle(data(members))
    homes = sorted(each.node_id for each in model.volumes.values() if each.type == "host")
    on = "n1 n2" if "per_node" in members else "n0 n1 n2"
    model.declare(data(members | DISCARD, plugin_id="q", on=on))
    model.apply(rounds=80)
    assert sorted(v.node_id for v in model.volumes.values() if v.plugin_id == "q") == homes
    assert [kind for kind, _, _ in model.hosts].count("retired") == 3


# On real agents
