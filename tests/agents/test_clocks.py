"""A machine whose clock is wrong shortens no grace and ends no schedule."""

import time

import pytest

from support import command
from support.snapshots import Database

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
