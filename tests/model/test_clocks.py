"""A machine whose clock is wrong shortens no grace and ends no schedule."""

import time

import pytest

from support.model import SNAPSHOTTING, Model, spec
from volward.cluster.clock import NomadClock
from volward.model.schedule import Schedule
from volward.model.spec import Snapshots

pytestmark = pytest.mark.usefixtures("files_at_rest")

DAY = 86400.0


def test_a_snapshot_that_is_already_dated_in_the_future_ends_no_schedule():
    model = Model()
    model.plugin, began = SNAPSHOTTING, model.now
    model.now += 365 * DAY
    model.settle(spec(settings={"snapshots": Snapshots(Schedule(every=3600.0), keep=1)}))
    (misdated,) = model.records
    for hour in range(3):
        model.now = began + hour * 3601
        model.apply()
        (own,) = [each for each in model.records.values() if each.name != misdated]
        assert own.asked == pytest.approx(model.now, abs=1)
    assert misdated in model.diff().words("db")


def test_a_servers_time_outranks_that_of_an_agent_on_this_machine():
    clock = NomadClock()
    clock.note_date_header("Mon, 01 Jan 2001 00:00:00 GMT")
    assert clock() == pytest.approx(978307200, abs=60)
    clock.note_server_time(2e9)
    clock.note_date_header("Tue, 02 Jan 2001 00:00:00 GMT")
    assert clock() == pytest.approx(2e9, abs=60)


@pytest.mark.parametrize("header", ["", "soon"])
def test_with_no_date_this_machines_time_is_used(header):
    clock = NomadClock()
    clock.note_date_header(header)
    assert clock() == pytest.approx(time.time(), abs=60)
