"""The planner's rules as tables: what was applied, what the file says now, and the decision."""

import pytest
from msgspec.structs import replace

from support.model import PLUGIN, Model, job, spec
from volward.model.decision import Exit
from volward.model.live import Plugin
from volward.model.spec import PerAlloc
from volward.plan.inputs import Policy

ONE, TWO = {"parameters": {"v": "1"}}, {"parameters": {"v": "2"}}
DISCARD, NEVER = {"settings": {"recreate": "discard"}}, {"settings": {"recreate": "never"}}
DELETE = {"settings": {"on_remove": "delete"}}
HOST = {"kind": "host"}


def sized(least, most=0):
    return {"capacity_min": least, "capacity_max": most}


def applied(**fields):
    model = Model()
    model.declare(spec("kept"), spec(**fields))
    assert model.apply().exit == Exit.IN_SYNC
    return model


def claimed(model):
    model.claimed.add("db")


def unknown(model):
    model.entries.clear()


def vanished(model):
    del model.volumes[model.live("db").id]


def plugin(**abilities):
    return lambda model: setattr(model, "plugin", replace(PLUGIN, **abilities))


def plugin_down(model):
    model.plugin = Plugin("p", "plugin p is not running")


def node_down(model):
    node = model.live("db").node_id
    model.nodes[node] = replace(model.nodes[node], ready=False)


EDITS = {
    "unchanged": (sized(5), sized(5), None, "none in_sync"),
    "adopted": (ONE, ONE, unknown, "none in_sync"),
    "sizes left out": (sized(5), {}, None, "none in_sync"),
    "larger minimum": (sized(5), sized(9), None, "expand ready"),
    "larger minimum, in use": (sized(5), sized(9), claimed, "expand ready"),
    "larger minimum, plugin down": (sized(5), sized(9), plugin_down, "expand waiting"),
    "larger minimum, no expand": (sized(5), sized(9), plugin(can_expand=False), "expand blocked"),
    "lower minimum": (sized(9), sized(5), None, "update ready"),
    "reverted growth": (sized(9, 9), sized(5, 5) | DISCARD, None, "recreate blocked"),
    "new file system": ({}, {"fs_type": "xfs"}, None, "update ready"),
    "new file system, in use": ({}, {"fs_type": "xfs"}, claimed, "update waiting"),
    "immutable": (ONE, TWO, None, "recreate ready"),
    "immutable, in use": (ONE, TWO | DISCARD, claimed, "recreate waiting"),
    "immutable, at adoption": (ONE, TWO | DISCARD, unknown, "recreate blocked"),
    "immutable, never": (ONE, TWO | NEVER, None, "recreate blocked"),
    "immutable, no clone": (ONE, TWO, plugin(can_clone=False), "recreate blocked"),
    "immutable, discard": (ONE, TWO | DISCARD, plugin(can_clone=False), "recreate ready"),
    "immutable, ignored": (
        ONE,
        TWO | {"settings": {"ignore": ("parameters",)}},
        None,
        "none in_sync",
    ),
    "immutable, paused": (ONE, TWO | {"settings": {"paused": True}}, None, "recreate paused"),
    "immutable and larger, in use": (ONE | sized(5), TWO | sized(9), claimed, "expand ready"),
    "vanished": ({}, {}, vanished, "restore ready"),
    "host, larger": (HOST | sized(5, 5), HOST | sized(9, 9), None, "expand ready"),
    "host, larger, in use": (HOST | sized(5, 5), HOST | sized(9, 9), claimed, "expand waiting"),
    "host, other plugin": (HOST, HOST | {"plugin_id": "q"}, None, "recreate blocked"),
    "host, discard": (HOST, HOST | {"plugin_id": "q"} | DISCARD, None, "recreate ready"),
    "host, node down": (HOST, HOST | DISCARD, node_down, "none waiting"),
}


@pytest.mark.parametrize(("before", "after", "event", "expected"), EDITS.values(), ids=EDITS)
def test_an_edit(before, after, event, expected):
    model = applied(**before)
    model.declare(spec(**after))
    if event:
        event(model)
    decision = model.decision()
    assert f"{decision.action} {decision.state}" == expected


def broken_neighbour(model):
    model.broken.add("kept.hcl")


def policy(**rules):
    return lambda model: setattr(model, "policy", Policy(**rules))


REMOVALS = {
    "by default": ({}, None, "retain ready"),
    "with consent": (DELETE, None, "delete ready"),
    "of a host volume": (DELETE | HOST, None, "delete ready"),
    "in use": (DELETE, claimed, "delete waiting"),
    "of a host volume in use": (DELETE | HOST, claimed, "delete waiting"),
    "with its plugin down": (DELETE, plugin_down, "delete waiting"),
    "with its node down": (DELETE | HOST, node_down, "delete waiting"),
    "of the last file": (DELETE, lambda model: model.files.clear(), "delete blocked"),
    "past the limit": (DELETE, policy(prune=True, max_destroy=0), "delete blocked"),
    "without --prune": (DELETE, policy(), ""),
    "beside an error": (DELETE, broken_neighbour, ""),
    "with no ledger": (DELETE, unknown, ""),
}


@pytest.mark.parametrize(("before", "event", "expected"), REMOVALS.values(), ids=REMOVALS)
def test_a_removal(before, event, expected):
    model = applied(**before)
    del model.files["db.hcl"]
    if event:
        event(model)
    found = (
        f"{each.action} {each.state}" for each in model.plan().decisions if each.key.id == "db"
    )
    assert next(found, "") == expected


@pytest.mark.parametrize(("nodes", "count"), [(1, 3), (3, 3), (3, 10), (5, 4), (7, 1000)])
def test_members_are_spread_evenly_and_companions_stay_together(nodes, count):
    model = Model(nodes)
    model.jobs = [job(count, "data", "log")]
    for name in ("data", "log"):
        model.declare(spec(name, "host", {"per_alloc": PerAlloc(job="app")}))
    assert model.apply().exit == Exit.IN_SYNC
    homes = {volume.name: volume.node_id for volume in model.volumes.values()}
    data, log = ([homes[f"{name}[{n}]"] for n in range(count)] for name in ("data", "log"))
    load = [data.count(node) for node in model.nodes]
    assert (data == log, max(load) - min(load) <= 1) == (True, True)
