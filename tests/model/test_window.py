"""`window`: what waits for it, and when it opens."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from support.files import GIB, HOUR
from support.model import Model, spec
from volward.model.schedule import Schedule, Window

NIGHTLY = Window(Schedule("0 2 * * *"), HOUR)  # the model's clock begins at 00:16
OPENS = 2 * HOUR
ONE, TWO = {"tier": "1"}, {"tier": "2"}


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cron", "hours", "now", "opening"),
    [
        ("0 2 * * 6", 4, "2026-01-10 00:59:59", "2026-01-10 01:00"),
        ("0 2 * * 6", 4, "2026-01-10 04:59:59", "2026-01-10 01:00"),
        ("0 2 * * 6", 4, "2026-01-10 05:00:00", "2026-01-17 01:00"),
        ("0 2 * * 6", 4, "2026-03-28 12:00:00", "2026-04-04 00:00"),  # summer time by then
        ("30 2 * * *", 1, "2026-03-29 00:00:00", "2026-03-29 01:00"),  # 02:30 is jumped over
        ("30 2 * * *", 0.25, "2026-10-25 00:40:00", "2026-10-25 00:30"),  # it comes twice
        ("30 2 * * *", 0.25, "2026-10-25 01:40:00", "2026-10-26 01:30"),
        ("0 1 * * *", 4, "2026-10-25 02:59:00", "2026-10-24 23:00"),  # four real hours
        ("0 1 * * *", 4, "2026-10-25 03:00:00", "2026-10-26 00:00"),
    ],
)
def test_when_a_window_in_berlin_opens(cron, hours, now, opening):
    window = Window(Schedule(cron, time_zone="Europe/Berlin"), hours * HOUR)
    assert window.opening(utc(now)) == utc(opening)


def file(name="db", window=NIGHTLY, **fields):
    return spec(name, settings={"window": window, "on_remove": "delete"}, **fields)


def settled():
    model = Model()
    model.settle(file(capacity_min=GIB), spec("kept"))
    model.writes.clear()
    return model


@pytest.mark.parametrize(
    "change",
    [lambda m: m.declare(file(capacity_min=GIB, parameters=TWO)), lambda m: m.remove("db")],
    ids=["recreate", "removal"],
)
def test_a_recreate_and_a_removal_wait_until_the_window_opens(change):
    model = settled()
    change(model)

    plan = model.apply()
    waiting = model.decision()
    assert (waiting.state, waiting.cause, plan.recheck_at) == ("waiting", "window", OPENS)
    assert "its window opens at 1970-01-01 02:00 UTC" in waiting.reason
    assert (waiting.data != "kept", model.volume_writes) == (True, [])

    model.now = OPENS
    assert (model.plan().id, model.plan().recheck_at) == (plan.id, OPENS + HOUR)
    assert (model.apply().exit, len(model.retired("db"))) == (0, 1)


def test_a_create_a_growth_and_healing_never_wait():
    model = settled()
    model.deregister("db")
    model.declare(file("new"), file(capacity_min=2 * GIB, parameters=TWO))
    model.apply()
    assert (model.ids(), model.disk("db").size) == (["db", "kept", "new"], 2 * GIB)
    assert model.decision().cause == "window"


def test_a_recreate_that_has_begun_goes_on_after_the_window_or_an_edit_of_it():
    model = settled()
    model.declare(file(capacity_min=GIB, parameters=TWO))
    model.now = OPENS
    model.apply(crash_after=2)
    model.now += 2 * HOUR
    model.declare(file(window=replace(NIGHTLY, duration=60.0), capacity_min=GIB, parameters=TWO))
    assert (model.apply().exit, model.live("db").parameters, len(model.disks)) == (0, TWO, 3)


def test_a_volume_in_use_tells_of_its_window_too():
    model = settled()
    model.claim("db")
    model.declare(file(capacity_min=GIB, parameters=TWO))
    assert "its window opens at" in model.diff().words("db")


@pytest.mark.parametrize(
    ("other", "state"), [("30 2 * * 6", "waiting"), ("0 3 * * *", "blocked")], ids=["meet", "apart"]
)
def test_a_change_whose_windows_never_meet_is_blocked(other, state):
    model, windows = Model(), {"db": NIGHTLY, "log": Window(Schedule(other), HOUR)}
    model.settle(*(file(name, window, parameters=ONE) for name, window in windows.items()))
    model.run(volumes=("db", "log"))
    model.stop()
    model.declare(*(file(name, window, parameters=TWO) for name, window in windows.items()))
    assert {(each.state, each.cause) for each in model.plan().decisions} == {(state, "window")}
