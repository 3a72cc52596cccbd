"""A crash after every write, a lost reply to every write, and a job between every two steps.

By default each story gets a seeded sample of its writes. FAULTS=all gives it every one.
"""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from sandbox.cluster import eventually
from support import stories
from support.command import finish
from support.proxy import DROP, Proxy

EVERY_WRITE = os.environ.get("FAULTS") == "all"


def counts(request):
    return request.is_write and "lock-renew" not in request.target


class Trial:
    """One telling of a story, with volward in processes of its own."""

    def __init__(self, site):
        self.site = site
        # The in-process runner is not for threads.
        site.run = lambda *arguments, **env: finish(site.spawn(*arguments, **env))

    def tell(self, story, fault=None, at=None):
        site = self.site
        stories.begin(site)
        story(site)
        writes = count()
        self.struck = False

        def strike(request):
            if not counts(request) or next(writes) != at:
                return None
            self.struck = True
            if fault == "kill":
                process.kill()
            return DROP

        with Proxy(site.cluster.address) as proxy:
            proxy.after = strike
            process = site.spawn("apply", site.folder, "--prune", NOMAD_ADDR=proxy.address)
            self.first = finish(process)
        self.writes = sum(map(counts, proxy.requests))
        self.after_first = stories.state(site) if fault != "kill" else None
        site.free_write_lock()
        self.second = site.apply("--prune")
        self.state = stories.state(site)
        return self


@pytest.mark.parametrize("story", stories.STORIES, ids=lambda story: story.__name__)
def test_a_disturbed_apply_ends_as_an_undisturbed_one(cluster, new_site, record_property, story):
    calm = Trial(new_site(cluster)).tell(story)
    assert calm.state == calm.after_first
    faults = [(fault, at) for at in range(calm.writes) for fault in ("kill", "drop")]
    if not EVERY_WRITE:
        faults = random.Random(story.__name__).sample(faults, 3)
    trials = [Trial(new_site(cluster)) for _ in faults]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda trial, fault: trial.tell(story, *fault), trials, faults))
    for fault, trial in zip(faults, trials, strict=True):
        assert trial.state == calm.state, (fault, trial.first, trial.second)
        if fault[0] == "drop":
            assert (trial.first.code, trial.after_first) == (calm.first.code, calm.state), (
                fault,
                trial.first,
            )
        else:
            assert trial.second.code in (calm.first.code, calm.second.code), (fault, trial.second)
    # A host volume's writes vary with the nodes that are tried, so its last may not be reached.
    assert sum(trial.struck for trial in trials) >= len(trials) - 2 * story.__name__.startswith(
        "host"
    )
    record_property("faults", sum(trial.struck for trial in trials))


def test_the_next_apply_outwaits_the_lock_of_a_killed_one(site, proxy):
    stories.begin(site)
    stories.clone(site)
    process = site.spawn("apply", site.folder)
    proxy.after = lambda request: process.kill() if request.method == "DELETE" else None
    finish(process)
    assert site.volume() is None
    assert "write lock" in site.apply("--lock-wait=0").expect(1).words("db")
    site.apply().expect(0)
    assert site.has_data()


def test_a_process_that_loses_its_lease_stops_writing(site, proxy):
    stories.begin(site)
    stories.clone(site)
    site.intercept("ValidateVolumeCapabilities", lambda call: time.sleep(11))
    proxy.before = lambda request: DROP if "lock-renew" in request.target else None
    proxy.requests.clear()
    assert "lease" in site.apply().expect(2).err
    assert len(proxy.volume_writes) == 1
    assert not any("lock-release" in each.target for each in proxy.writes)


@pytest.mark.parametrize(
    "story", [stories.discard, stories.remove], ids=lambda story: story.__name__
)
@pytest.mark.parametrize("step", range(1, 9))
def test_a_job_that_arrives_before_any_step_keeps_the_disk_that_it_got(site, proxy, story, step):
    """The job mounts before the write goes on, so only Nomad's own check is left."""
    stories.begin(site)
    story(site)
    writes, mounted = count(), []

    def arrive(request):
        if counts(request) and next(writes) == step:
            site.submit()
            if site.volume():
                site.running()
                mounted.append(site.disk())

    proxy.before = arrive
    result = site.apply("--prune")
    assert site.get("job/app"), "the story has fewer steps"
    if mounted:
        assert site.disk() == mounted[0]
        assert (mounted[0].folder.exists(), bool(mounted[0].mounts)) == (True, True)
    if mounted and site.has_data():
        assert (result.code, site.retired()) == (1, [])
    elif story is stories.discard:
        result.expect(0)
        site.running()
        eventually(lambda: site.disk().mounts, "the mount")
        assert site.disk().parameters == {"v": "2"}
    else:
        assert (result.code, site.cluster.running("app", site.ns)) == (0, [])


@pytest.mark.parametrize(
    "story", [stories.host_recreate, stories.host_remove], ids=lambda story: story.__name__
)
def test_a_job_that_arrives_after_the_plan_keeps_its_host_volume(site, proxy, story):
    stories.begin(site)
    story(site)
    volume_id, arrived = site.hosts()[0]["ID"], []

    def arrive(request):
        if request.path == f"volume/host/{volume_id}" and proxy.writes and not arrived:
            arrived.append(site.claim("data", "host"))

    proxy.requests.clear()
    proxy.before = arrive
    site.apply("--prune").expect(1)
    assert proxy.volume_writes == []
    assert (site.host_folder() / "marker").exists()
