"""Earlier releases, installed from git, are killed in mid-change, and this version takes over."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache
from itertools import count
from pathlib import Path

import pytest

from sandbox.cluster import eventually
from support.command import finish
from support.copies import Copies
from support.forks import Forks
from support.proxy import DROP, Proxy
from support.service import RESTARTS, Service
from support.site import Site
from volward.model.ops import LONGEST_CALL

pytestmark = pytest.mark.upgrade
VERSIONS = {"e4167b8": "0.1.0", "06d4c9a": "0.2.0"}
ONE, TWO = {"v": "1"}, {"v": "2"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Gives the folder that has a release, with its own libraries."""

    @cache
    def install(release):
        folder = tmp_path_factory.mktemp(release)
        project, pins = Path(__file__).parents[2], folder / "constraints.txt"
        pinned = ["git", "-C", project, "show", f"{release}:constraints.txt"]
        pins.write_bytes(subprocess.check_output(pinned))
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "-c", pins, "--target", folder]
        subprocess.run([*pip, f"git+{project.as_uri()}@{release}"], check=True)
        return str(folder)

    return install


def run(forks, site, *arguments):
    with forks.borrow() as fork:
        return fork.run(site, *arguments)


def apply(forks, site):
    return run(forks, site, "apply", site.folder, "--format=json")


def apply_until(forks, site, is_last):
    """Kills `apply` once Nomad has done the write that `is_last` picks."""
    with Proxy(site.cluster.address) as proxy, forks.borrow() as fork:

        def strike(request):
            if request.is_write and request.lock != "renew" and is_last(request):
                fork.kill()
                return DROP
            return None

        proxy.after = strike
        result = fork.run(site, "apply", site.folder, NOMAD_ADDR=proxy.address)
    if result:
        result.expect(0)


class Recreate:
    """A CSI volume gets other parameters, and the plugin clones it."""

    settings = None

    def __init__(self, site):
        self.site = site

    def declare(self):
        self.site.csi(parameters=ONE, volward=self.settings)

    def edit(self):
        self.site.mark()
        self.site.csi(parameters=TWO, volward=self.settings)

    def folders(self):
        return {disk.folder for disk in self.site.disks()}

    def expect_done(self):
        site = self.site
        assert (site.volume()["Parameters"], len(site.retired())) == (TWO, 1)
        assert site.ids() == ["db", *site.retired()]
        assert {site.disk(each).folder for each in site.ids()} == self.folders()
        assert all(map(site.has_data, site.ids()))


class PluginMove(Recreate):
    """A CSI volume goes to another plugin, by a copy job."""

    def edit(self):
        self.site.mark()
        self.site.csi(parameters=TWO, plugin_id="offline")


class JobStop(Recreate):
    """A recreate for which a job is stopped."""

    settings = RESTARTS

    def edit(self):
        self.app = Service(self.site).start()
        super().edit()

    def expect_done(self):
        super().expect_done()
        self.app.expect_back()
        assert (self.app.stops, bool(self.site.disk().mounts)) == (1, True)


class HostMove:
    """A host volume goes to another node, by two copy jobs."""

    def __init__(self, site):
        self.site = site

    def declare(self, node="n1"):
        self.site.host(plugin_id="mkdir", node_id=self.site.cluster.node_id(node))

    def edit(self):
        (self.site.host_folder() / "rows").write_text("41")
        self.declare("n2")

    def folders(self):
        self.site.await_hosts()
        return {Path(each["HostPath"]) for each in self.site.hosts()}

    def expect_done(self):
        (moved,) = self.site.hosts("data")
        assert moved["NodeID"] == self.site.cluster.node_id("n2")
        assert [(each / "rows").read_text() for each in self.folders()] == ["41", "41"]


@pytest.mark.parametrize(
    ("release", "story"),
    [("e4167b8", Recreate), *(("06d4c9a", e) for e in (Recreate, PluginMove, HostMove, JobStop))],
)
def test_this_version_ends_a_change_that_a_release_was_killed_in(
    cluster, forks, installed, tmp_path, record_property, release, story
):
    def trial(old, at):
        """Gives the number of writes by the release."""
        with ExitStack() as stack:
            site = stack.enter_context(closing(Site(cluster, tmp_path / str(at))))
            assert run(old, site, "--version").out == f"volward {VERSIONS[release]}\n"
            copies, writes = stack.enter_context(Copies(site)), count()
            change = story(site)
            change.declare()
            apply(old, site).expect(0)
            change.edit()
            apply_until(old, site, lambda _: next(writes) == at)
            begun = change.folders()
            site.free_write_lock()
            site.skip(LONGEST_CALL)
            apply(forks, site).expect(0)
            change.expect_done()
            assert begun <= change.folders(), "the new disk was made anew"
            assert copies.left() == []
            run(forks, site, "diff", site.folder).expect(0)
            # A copy that ended while nobody watched gets a second pass, on the same disk.
            assert len(copies.pulls) <= 2
            return next(writes)

    with Forks(installed(release)) as old, ThreadPoolExecutor(4) as pool:
        total = trial(old, None)
        trials = {at: pool.submit(trial, old, at) for at in range(total)}
        failed = {at: each.exception() for at, each in trials.items() if each.exception()}
    for at, error in failed.items():
        error.add_note(f"after a kill at write {at} of {total}")
    if failed:
        raise ExceptionGroup(f"{len(failed)} of {total} trials failed", list(failed.values()))
    record_property("kills", total)


@pytest.mark.parametrize("story", [PluginMove, HostMove])
def test_a_copy_job_that_a_release_started_runs_on(site, forks, copies, installed, story):
    change, at_once = story(site), ("apply", site.folder, "--copy-wait=0s")
    change.declare()
    with Forks(installed("06d4c9a")) as old:
        apply(old, site).expect(0)
        change.edit()
        copies.hold_at = "after"
        eventually(lambda: run(old, site, *at_once) and copies.pulls, "the copy job", pause=0.25)
    pull = copies.held()
    run(forks, site, *at_once).expect(1)
    assert (copies.pulls, pull.running) == ([pull], True)
    assert not site.get(f"job/{pull.job}")["Stop"]
    copies.let_go()
    apply(forks, site).expect(0)
    change.expect_done()


@pytest.mark.parametrize("release", VERSIONS)
def test_a_release_refuses_the_new_format_and_changes_nothing(site, installed, release):
    old = {"PYTHONPATH": installed(release)}

    def stored():
        variables = site.variables().items()
        return {p: v["ModifyIndex"] for p, v in variables if not p.endswith(("/leader", "/status"))}

    site.csi(parameters=ONE)
    finish(site.spawn("apply", site.folder, **old)).expect(0)
    before = stored()
    site.diff().expect(0)
    assert stored() == before
    site.csi(parameters=ONE, capacity_min="1GiB")
    site.apply().expect(0)

    site.csi(parameters=TWO, capacity_min="1GiB")
    before, calls = stored(), site.calls()
    assert "Upgrade volward" in finish(site.spawn("apply", site.folder, **old)).expect(2).err
    loop = site.loop(**old)
    loop.until_error("Upgrade volward")
    assert (stored(), site.calls()) == (before, calls)
