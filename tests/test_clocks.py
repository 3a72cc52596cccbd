"""A machine whose clock is wrong shortens no grace and ends no schedule."""

import time

import pytest

from support import command
from support.model import SNAPSHOTTING, Model, spec
from support.snapshots import Database
from volward.cluster.clock import NomadClock
from volward.model.schedule import Schedule
from volward.model.spec import Snapshots

pytestmark = pytest.mark.usefixtures("files_at_rest")

DAY = 86400.0


def apply_with_clock_off_by(seconds, site, *flags):
    real = time.time
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: real() + seconds)
        return command.run("apply", site.folder, "--format=json", *flags, env=site.env)


@pytest.mark.parametrize("error", [-2 * DAY, 2 * DAY])
def test_a_grace_lasts_its_time_whichever_machine_begins_or_ends_it(site, error):
    site.csi("kept")
    site.csi(volward={"on_remove": "delete"})
    site.apply().expect(0)
    disk = site.mark()
    site.remove("db")
    for off_by in (error, 0, -error):
        apply_with_clock_off_by(off_by, site, "--prune").expect(0)
        assert disk.folder.exists()
    site.skip(DAY)
    site.apply("--prune").expect(0)
    assert not disk.folder.exists()


def test_a_pass_on_a_machine_that_is_a_year_ahead_ends_no_schedule(site):
    db = Database(site)
    db.declare(snapshots={"every": "1h", "keep": 5})
    apply_with_clock_off_by(365 * DAY, site).expect(0)
    assert abs(db.listed()[0]["created"] - time.time()) < 600
    site.skip(3601)
    site.apply().expect(0)
    assert len(db.stored()) == 2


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
