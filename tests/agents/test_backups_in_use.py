"""Backups of volumes that a job writes to: hooks, stops, and files that change."""

import mmap
import signal
import threading
import time
from contextlib import contextmanager

import pytest

from sandbox.habits import CREATE_DELETE, LIST
from support.hooked import HOOKS, VOLUMES, Hooked
from support.service import RESTARTS, Service, most_down_at_once

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]


@pytest.fixture(autouse=True)
def _has_version_tags(site):
    if site.cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")


@contextmanager
def written_to(file, is_held=lambda: False):
    def write():
        while not ending.wait(0.05):
            if not is_held():
                file.write_text(str(time.time()))

    ending, thread = threading.Event(), threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join()


def test_files_that_change_fail_the_backup_until_one_of_the_ways_on_is_taken(site, backups):
    backups.with_data("host", **RESTARTS)
    app, volume = Service(site, kind="host").start(), site.name("db")

    with written_to(
        backups.folder("host") / "log", is_held=lambda: not site.cluster.running("app", site.ns)
    ):
        backups.declare("host", backup={"every": "1h"}, **RESTARTS)
        failed = site.apply().expect(2)[volume]
        assert all(
            way in failed["reason"] for way in ("'log'", "hooks", "stop_jobs", "allow_changes")
        )
        assert (failed["cause"], backups.listed(), backups.in_store()) == ("backup_failed", [], [])

        backups.declare("host", backup={"every": "1h", "allow_changes": True}, **RESTARTS)
        site.apply().expect(0)
        assert (len(backups.listed()), app.stops) == (1, 0)

        backups.declare("host", backup={"stop_jobs": True}, **RESTARTS)
        backups.create("host")

    assert (len(backups.in_store()), app.stops) == (2, 1)
    app.expect_back()
    backups.expect_no_trace()


def test_a_write_through_mmap_between_two_backups_is_in_the_second(site, backups):
    backups.with_data("host", backup={"allow_changes": True})
    site.claim(kind="host")
    path = backups.folder("host") / "mapped"
    path.write_bytes(b"a" * mmap.PAGESIZE)
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:

        def keep_dirty():
            while not ending.wait(0.001):
                mapped[1] = ord("a")

        ending, thread = threading.Event(), threading.Thread(target=keep_dirty)
        thread.start()
        backups.create("host")
        ending.set()
        thread.join()
        mapped[0] = ord("b")  # if the page is still dirty, this moves no time

        (second,) = backups.create("host")

    assert backups.read(second, "mapped")[:2] == "ba"


def test_the_volumes_of_a_job_are_one_point_from_snapshots_between_its_hooks(site, backups):
    app = Hooked(site).start()
    app.write("monday")
    app.declare(backup=backups.rule(every="1h"), **RESTARTS)

    site.apply().expect(0)

    made = backups.listed()
    assert {(b["point"], b["hooks"], b["complete"]) for b in made} == {
        (made[0]["point"], "ran", True)
    }
    assert (app.log, list(app.was_frozen.values())) == (list(HOOKS.values()), [True, True])
    backups.expect_no_trace()
    app.write("damaged")
    app.declare("data", backup=backups.rule(), restore_from=made[0]["point"], **RESTARTS)
    assert site.apply().expect(3)["awal"]["cause"] == "together"
    app.declare(backup=backups.rule(), restore_from=made[0]["point"], **RESTARTS)
    site.apply().expect(0)
    assert app.days == {"monday"}

    app.behave(thaw="rm -f frozen; echo no; exit 1")
    assert "exited with 1" in backups.run("create", *VOLUMES).expect(2).err
    assert len(backups.in_store()) == 2


def test_a_set_that_admits_no_second_mount_is_stopped_one_member_at_a_time(site, backups, driver):
    fields = {"plugin_id": driver(abilities=(CREATE_DELETE, LIST))}
    settings = RESTARTS | {"per_alloc": {"count": 2}}
    backups.declare("csi", fields=fields, **settings)
    site.apply().expect(0)
    for each in site.ids():
        (site.disk(each).folder / "data").write_text(each)
    app = Service(site, members=2).start()
    backups.declare("csi", backup={"every": "1h"}, fields=fields, **settings)
    assert "stop_jobs" in site.diff().expect(3).words("db[0]")
    backups.declare("csi", backup={"every": "1h", "stop_jobs": True}, fields=fields, **settings)
    assert "each backup stops app" in site.diff().expect(0).words("db[0]")

    site.apply().expect(0)

    made = backups.listed()
    assert sorted(map(backups.read, made)) == site.ids()
    assert (len({each["point"] for each in made}), most_down_at_once(site)) == (1, 1)
    app.expect_back()
    backups.expect_no_trace()


def test_a_backup_makes_way_for_a_growth_and_is_made_afterwards(site, backups):
    fields = {"plugin_id": "sized", "size": "1GiB"}
    backups.with_data("host", fields=fields)
    backups.hold = "BackUp"
    backups.declare("host", backup={"every": "1h"}, fields=fields)
    site.apply("--copy-wait=1s").expect(0)
    first, backups.hold = backups.held(), None
    backups.declare("host", backup={"every": "1h"}, fields=fields | {"size": "2GiB"})

    assert site.apply().expect(0).of(site.name("db")) == ("expand", "done")

    assert (first.exit_code, site.hosts()[0]["CapacityBytes"]) == (128 + signal.SIGTERM, 2 << 30)
    assert list(map(backups.read, backups.listed())) == ["monday"]
    backups.expect_no_trace()
