"""Which files can take consent back, and what the ledger then says."""

import dataclasses

import pytest
from msgspec.structs import replace

from support.model import Model, spec
from volward.model.entry import RemovalPolicy
from volward.model.live import Unknown
from volward.model.ops import Delete
from volward.model.spec import PerAlloc
from volward.plan import plan, sets

DELETE = {"on_remove": "delete", "grace": 60.0}
RETAIN = {"on_remove": "retain", "grace": 60.0}
SET = {"per_alloc": PerAlloc(count=1)}


def applied(*specs):
    model = Model()
    model.settle(spec("kept"), *specs)
    return model


def inputs_without(model, *, held=(), last=()):
    """The files of the volumes are gone, but for those that are `held`."""
    model.files = {"kept.hcl": model.file("kept")}
    inputs = model.world()
    keys = frozenset(each.key for each in held)
    desired = replace(inputs.desired, held=keys, held_specs=tuple(held))
    return dataclasses.replace(inputs, desired=desired, last_versions=tuple(last))


def withdrawn(inputs):
    return {each.key.id: each.entry.policy[:2] for each in plan(inputs).withdrawals}


FILES = {
    "retain": (spec(settings=DELETE), spec(settings=RETAIN), {"db": ("retain", 60)}),
    "a longer grace": (
        spec(settings=DELETE),
        spec(settings=DELETE | {"grace": 90.0}),
        {"db": ("delete", 90)},
    ),
    "a shorter grace": (spec(settings=DELETE), spec(settings=DELETE | {"grace": 1.0}), {}),
    "consent": (spec(settings=RETAIN), spec(settings=DELETE), {}),
    "a set": (spec(settings=DELETE | SET), spec(settings=RETAIN | SET), {"db[0]": ("retain", 60)}),
    "a rename": (
        spec(settings=DELETE),
        spec("pg", settings=RETAIN | {"renamed_from": "db"}),
        {"db": ("retain", 60)},
    ),
    "another volume": (spec(settings=DELETE), spec("pg", settings=RETAIN), {}),
    "a host volume that gets a node_id": (
        spec(kind="host", settings=DELETE),
        spec(kind="host", settings=RETAIN, node_id="n9"),
        {"db": ("retain", 60)},
    ),
    "a host volume of that name on another node": (
        spec(kind="host", settings=DELETE, node_id="n0"),
        replace(spec(kind="host", settings=RETAIN, node_id="n1"), path="other.hcl"),
        {},
    ),
}


@pytest.mark.parametrize("how", ["held", "last"], ids=["held back", "in git's history"])
@pytest.mark.parametrize(("first", "then", "expected"), FILES.values(), ids=FILES)
def test_a_file_that_is_not_applied_can_only_take_consent_back(how, first, then, expected):
    assert withdrawn(inputs_without(applied(first), **{how: [then]})) == expected


def test_a_copy_that_is_excluded_has_no_say_beside_the_file_itself():
    inputs = applied(spec(settings=DELETE)).world()
    desired = replace(inputs.desired, held_specs=(spec(settings=RETAIN),))
    assert not plan(dataclasses.replace(inputs, desired=desired)).has_work


def test_a_set_whose_namespace_cannot_be_seen_takes_consent_back():
    model = applied(spec(settings=DELETE | SET))
    inputs = model.world()
    blind = replace(inputs.cluster, unseen={("csi", "default"): Unknown("denied")})
    desired = replace(inputs.desired, specs=(spec(settings=RETAIN | SET),))
    desired = sets.expand(desired, blind, inputs.ledger)
    assert withdrawn(dataclasses.replace(inputs, cluster=blind, desired=desired)) == {
        "db[0]": ("retain", 60)
    }


def test_a_paused_file_lengthens_its_grace():
    model = applied(spec(settings=DELETE))
    model.declare(spec(settings=DELETE | {"grace": 90.0, "paused": True}))
    model.apply()
    assert model.entries[spec().key].policy == RemovalPolicy("delete", 90)


@pytest.mark.parametrize("steps", range(1, 6))
def test_a_removal_that_has_begun_deletes_nothing_once_a_file_has_said_retain(steps):
    model = applied(spec(settings=DELETE))
    disk = model.disk("db")
    model.remove("db")
    model.apply(crash_after=steps)
    for record in plan(inputs_without(model, held=[spec(settings=RETAIN)])).withdrawals:
        model.carry_out(record)
    for _ in range(2):
        model.apply()
        model.now += 1000
    assert disk in model.disks.values()
    assert not any(isinstance(op, Delete) for op in model.writes)
