"""The loop and `freeze` on a machine whose clock is days off."""

import time
from email.utils import formatdate

import pytest

from sandbox.cluster import eventually
from support import proxy as proxies
from support.command import finish
from support.files import GIB, HOUR
from volward.daemon.poller import Folder, SourcePoller

DAY = 24 * HOUR


@pytest.fixture(params=[-3 * DAY, 3 * DAY], ids=["behind", "ahead"])
def skew(request):
    return request.param


@pytest.fixture
def wrong_clock(skew, tmp_path):
    """The variables under which a process of volward has a clock that is off by `skew`."""
    (tmp_path / "site").mkdir()
    patch = f"import time\nreal = time.time\ntime.time = lambda: real() + {skew}\n"
    (tmp_path / "site" / "sitecustomize.py").write_text(patch)
    return {"PYTHONPATH": str(tmp_path / "site")}


def about_now():
    return pytest.approx(time.time(), abs=HOUR)


@pytest.mark.parametrize("agent_shares_the_clock", [False, True])
def test_a_freeze_lasts_as_long_as_was_asked(
    site, proxy, skew, wrong_clock, monkeypatch, agent_shares_the_clock
):
    if agent_shares_the_clock:
        date = formatdate(time.time() + skew, usegmt=True)
        monkeypatch.setattr(proxies._Handler, "date_time_string", lambda _: date)
    finish(site.spawn("freeze", "--for=5h", **wrong_clock)).expect(0)
    monkeypatch.undo()
    site.csi()
    assert site.apply().expect(1).json["freeze"]["until"] - 5 * HOUR == about_now()


@pytest.mark.parametrize("flags", [(), ("--dry-run",)], ids=["leader", "observer"])
def test_the_loop_tells_times_and_ages_by_nomads_clock(site, wrong_clock, flags):
    for pool in ("hdd", "ssd"):
        site.csi(parameters={"pool": pool})
        site.apply().expect(0)
    site.csi("late", plugin_id="absent")
    loop = site.loop("--interval=1h", *flags, **wrong_clock)

    assert loop.until("late", "waiting")["since"] == about_now()
    assert loop.status["changed_at"] == about_now()
    assert loop.metric("volward_last_fetch_timestamp_seconds") == about_now()
    retired = f'volward_retired_oldest_seconds{{namespace="{site.ns}",plugin="folders"}}'
    ages = loop.metric(retired), loop.metric("volward_oldest_wait_seconds")
    assert ages == pytest.approx((0, 0), abs=HOUR)
    assert "days" not in loop.get("/").text


def test_the_loop_wakes_when_a_freeze_ends_and_when_a_retry_is_due(site, wrong_clock):
    site.csi(capacity_min="1GiB")
    site.apply().expect(0)
    site.csi(capacity_min="2GiB")
    site.fail("ControllerExpandVolume", "RESOURCE_EXHAUSTED", times=2)
    site.run("freeze", "--for=4s").expect(0)
    loop = site.loop("--interval=1h", **wrong_clock)
    eventually(lambda: site.disk().size == 2 * GIB, "the growth")
    assert loop.stop() == 0


def test_a_poll_that_failed_before_nomad_answered_gets_nomads_time(tmp_path, skew):
    offsets = [skew]
    gone = Folder(str(tmp_path / "gone"))
    poller = SourcePoller(gone, 1, lambda: None, lambda: time.time() + offsets[-1])
    poller.fetch()
    offsets.append(0)
    poller.fetch()
    corrected = poller.unreadable_since
    poller.fetch()
    assert poller.unreadable_since == corrected == about_now()
