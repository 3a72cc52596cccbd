"""A real copy job copies while the user's job writes, and the last pass misses no write."""

import mmap
import os
import time

import pytest

from sandbox.cluster import eventually
from support.service import RESTARTS, Service, is_stopped

BY_JOB = RESTARTS | {"copy": "job"}
PAGE = mmap.PAGESIZE

pytestmark = pytest.mark.long


def declare(site, kind, number, **settings):
    if kind == "host":
        node = site.cluster.node_id(f"n{number}")
        site.host("db", plugin_id="mkdir", node_id=node, volward=BY_JOB | settings)
    else:
        site.csi(parameters={"tier": str(number)}, volward=BY_JOB | settings)


def folder(site, kind):
    return site.host_folder("db") if kind == "host" else site.disk().folder


def started(site, kind):
    if site.cluster.version < (1, 9):
        pytest.skip("version tags came with Nomad 1.9")
    declare(site, kind, 1)
    site.apply().expect(0)
    site.await_hosts()
    return Service(site, kind=kind).start()


def closed_window():
    return {"cron": f"0 {(time.gmtime().tm_hour + 12) % 24} * * *", "duration": "1h"}


@pytest.mark.parametrize(("kind", "first_pass"), [("host", "live"), ("csi", "seed")])
def test_what_is_written_after_the_first_pass_arrives_even_through_mmap(
    site, copies, kind, first_pass
):
    app, old = started(site, kind), folder(site, kind)
    for name in ("mapped", "cold", "doomed"):
        (old / name).write_bytes(os.urandom(64 * PAGE))
    with open(old / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] ^= 1  # a further write to this dirty page would move no time
        time.sleep(2.1)  # only an older time counts as proof
        declare(site, kind, 2, window=closed_window())
        waiting = site.apply().expect(1)
        (ahead,) = copies.first_passes
        assert (first_pass in ahead.args, app.stops, copies.pulls) == (True, 0, [])
        assert "expected outage: about" in waiting.out
        mapped[1] ^= 1
    (old / "doomed").rename(old / "renamed")
    written = {each.name: each.read_bytes() for each in old.iterdir()}
    declare(site, kind, 2)

    site.apply().expect(0)

    new = folder(site, kind)
    assert (new != old, len(copies.first_passes), app.stops) == (True, 1, 1)
    assert {each.name: each.read_bytes() for each in new.iterdir()} == written
    assert (seeds(site), copies.left()) == ([], [])
    app.expect_back()


def seeds(site):
    disks = list(site.cluster.plugins["folders"].disks.values())
    own = {each.id for each in site.disks()}
    return [each for each in disks if each.name.endswith("-seed") and each.origin in own]


def test_a_seed_is_deleted_although_volward_is_killed_and_the_edit_reverted(site, copies):
    app = started(site, "csi")
    disk = site.mark()
    declare(site, "csi", 2)
    command = site.spawn("apply", site.folder)
    eventually(lambda: seeds(site), "the seed", pause=0.005)
    command.kill()
    command.wait()
    site.free_write_lock()
    declare(site, "csi", 1)

    eventually(lambda: site.apply().code == 0 and site.ids() == ["db"], "the clean-up")

    assert (seeds(site), site.disks(), site.has_data()) == ([], [disk], True)
    assert (app.stops, is_stopped(site), copies.left()) == (0, False, [])


def test_a_job_that_starts_while_the_new_node_reports_the_name_gets_the_old_volume(site, copies):
    app = started(site, "host")
    declare(site, "host", 2, window=closed_window())
    site.apply().expect(1)
    new_node = f"node/{site.cluster.node_id('n2')}"
    eventually(lambda: site.name("db") in site.get(new_node)["HostVolumes"], "the name's report")

    site.submit("db", "host", job="second", node="n2")

    def was_refused():
        return any(each.get("FailedTGAllocs") for each in site.get("job/second/evaluations"))

    eventually(was_refused, "the evaluation")
    assert (site.get("job/second/allocations"), app.stops) == ([], 0)
