"""What the planner holds back during a freeze, and what goes on."""

import pytest

from support.files import GIB
from support.model import SNAPSHOTTING, Model, spec
from volward.model.freeze import Freeze
from volward.model.schedule import Schedule
from volward.model.spec import Snapshots

FROZEN = Freeze("ops", "firmware", 0.0)
TWO = {"tier": "2"}
DELETE = {"on_remove": "delete", "grace": 100.0}
CHANGES = {
    "create": lambda m: m.declare(spec("new")),
    "host": lambda m: m.declare(spec("new", "host")),
    "growth": lambda m: m.declare(spec(settings=DELETE, capacity_min=GIB)),
    "recreate": lambda m: m.declare(spec(settings=DELETE, parameters=TWO)),
    "growth beside a blocked edit": lambda m: m.declare(
        spec(settings=DELETE | {"recreate": "never"}, parameters=TWO, capacity_min=GIB)
    ),
    "rename": lambda m: m.rename("db", "new"),
    "removal": lambda m: m.remove("db"),
    "healing": lambda m: m.deregister("db"),
    "end of a grace": lambda m: (m.remove("db"), m.apply(), setattr(m, "now", m.now + 100)),
    "snapshot": lambda m: m.declare(
        spec(settings=DELETE | {"snapshots": Snapshots(Schedule(every=60.0))})
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_nothing_begins_until_the_freeze_ends_by_itself(change):
    model = Model()
    model.plugin = SNAPSHOTTING
    model.settle(spec(settings=DELETE), spec("kept"))
    change(model)
    model.writes.clear()
    model.freeze = Freeze("ops", "", model.now, model.now + 50)

    plan = model.apply()

    assert (model.volume_writes, plan.recheck_at) == ([], model.freeze.until)
    assert "ready" not in {each.state for each in plan.decisions}
    model.now = plan.recheck_at
    model.apply()
    assert model.volume_writes


def test_a_growth_beside_an_edit_that_a_shared_folder_blocks_waits_too():
    model, share = Model(), {"server": "nas", "share": "/data", "subDir": "db"}
    model.settle(spec(capacity_min=GIB, parameters=share))
    model.declare(spec(capacity_min=2 * GIB, parameters=share | TWO))
    model.freeze = FROZEN
    assert model.apply().decisions[0].cause == "shared_disk"
    assert model.disk("db").size == GIB
    model.freeze = None
    model.apply()
    assert model.disk("db").size == 2 * GIB


@pytest.mark.parametrize(
    ("freeze", "paused"), [(None, False), (FROZEN, False), (None, True)], ids=str
)
def test_a_growth_is_said_to_go_ahead_only_if_it_does(freeze, paused):
    model = Model()
    model.settle(spec(capacity_min=GIB))
    settings = {"recreate": "never", "paused": paused}
    model.declare(spec(settings=settings, capacity_min=2 * GIB, parameters=TWO))
    model.freeze = freeze
    is_said = "goes ahead" in model.diff().words("db")
    model.apply()
    assert is_said == (model.disk("db").size == 2 * GIB) == (not freeze and not paused)


@pytest.mark.parametrize("writes", range(1, 8))
def test_a_swap_under_way_is_rolled_back_unless_its_old_disk_has_lost_the_id(writes):
    model = Model()
    model.settle(spec())
    model.declare(spec(parameters=TWO))
    assert model.apply(crash_after=writes) is None
    goes_on = model.live("db") is None or model.live("db").parameters == TWO
    model.freeze = FROZEN
    assert (model.apply().exit, model.live("db").parameters) == ((0, TWO) if goes_on else (1, {}))

    model.freeze = None
    assert (model.apply().exit, model.live("db").parameters, len(model.disks)) == (0, TWO, 2)


def test_consent_is_still_taken_back():
    model = Model()
    model.settle(spec(settings=DELETE))
    model.freeze = FROZEN
    model.declare(spec(capacity_min=GIB))
    model.apply()
    assert [each.on_remove for each in model.entries.values()] == ["retain"]
