"""The first release, installed from git, hands over to this version and takes over from it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from sandbox.cluster import eventually
from support.command import finish
from support.files import GIB
from support.proxy import DROP, Proxy
from support.repository import Repository
from volward.model.ops import LONGEST_CALL

pytestmark = pytest.mark.upgrade
RELEASE = "e4167b8"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The variables with which `python -m volward` is that release, with its own libraries."""
    folder = tmp_path_factory.mktemp("released")
    project, pins = Path(__file__).parents[2], folder / "constraints.txt"
    pinned = ["git", "-C", project, "show", f"{RELEASE}:constraints.txt"]
    pins.write_bytes(subprocess.check_output(pinned))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "-c", pins, "--target", folder]
    subprocess.run([*pip, f"git+{project.as_uri()}@{RELEASE}"], check=True)
    env = {"PYTHONPATH": str(folder)}
    program = [sys.executable, "-m", "volward", "--version"]
    assert subprocess.check_output(program, env=os.environ | env) == b"volward 0.1.0\n"
    return env


def expect_order(site, version):
    assert (site.volume()["Parameters"], site.has_data()) == ({"v": version}, True)
    named = sorted(site.disk(each).folder for each in site.ids())
    assert named == sorted(disk.folder for disk in site.disks()), "each disk has one ID"
    assert site.ids() == ["db", *site.retired()]
    assert all(map(site.has_data, site.retired()))


def test_this_version_ends_a_recreate_that_the_release_was_killed_in(
    cluster, new_site, released, record_property
):
    def killed_at(at):
        site, writes = new_site(cluster), count()
        site.csi(parameters={"v": "1"})
        finish(site.spawn("apply", site.folder, **released)).expect(0)
        site.mark()
        site.csi(parameters={"v": "2"})

        def strike(request):
            if request.is_write and request.lock != "renew" and next(writes) == at:
                process.kill()
                return DROP
            return None

        with Proxy(cluster.address) as proxy:
            proxy.after = strike
            process = site.spawn("apply", site.folder, NOMAD_ADDR=proxy.address, **released)
            assert (finish(process).code < 0) == (at is not None)
        return site, next(writes)

    _, total = killed_at(None)
    with ThreadPoolExecutor(4) as pool:
        sites = [site for site, _ in pool.map(killed_at, range(total))]
    for site in sites:
        site.free_write_lock()
        site.skip(LONGEST_CALL)
        site.apply().expect(0)
        expect_order(site, "2")
        assert len(site.retired()) == 1
        finish(site.spawn("diff", site.folder, **released)).expect(0)
    record_property("kills", total)


def test_a_copy_of_each_runs_side_by_side_and_either_can_lead(site, released):
    repo, versions = Repository(site), count(1)

    def start(env):
        return site.loop("--path=volumes", "--interval=500ms", source=repo.url, **env)

    def recreate():
        version = next(versions)
        site.csi(parameters={"v": str(version)}, capacity_min=f"{version}GiB")
        commit = repo.push()
        for env in (released, {}):
            finish(site.spawn("status", "--wait", commit, **env)).expect(0)
        assert site.disk().size == version * GIB
        return str(version)

    site.csi(parameters={"v": "0"}, capacity_min="1GiB")
    repo.push()
    leader = start(released)
    leader.until("db", "in_sync")
    site.mark()
    for env in ({}, released, {}):
        standby = start(env)
        expect_order(site, recreate())
        assert (leader.metric("volward_leader"), standby.metric("volward_leader")) == (1, 0)
        standby.until("db", "in_sync")
        assert leader.stop() == 0
        leader = standby
        eventually(lambda leader=leader: leader.metric("volward_leader"), "the standby to lead")
    expect_order(site, recreate())
    assert len(site.retired()) == 4
