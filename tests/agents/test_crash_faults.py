"""A crash after every write, a lost reply to every write, and a job between every two steps.

By default most stories get a seeded sample of their writes. FAULTS=all gives each every one.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from sandbox.cluster import eventually
from support import stories
from support.command import finish
from support.proxy import DROP, Proxy
from support.trial import EVERY_TRIAL
from volward.state.locks import TTL

pytestmark = pytest.mark.usefixtures("files_at_rest")


def counts(request):
    return request.is_write and request.lock != "renew"


class Trial:
    """One telling of a story. Its commands run in forks, so that trials can run side by side."""

    def __init__(self, site, forks):
        self.site, self._forks = site, forks
        site.run = self._run

    def _run(self, *arguments, **env):
        with self._forks.borrow() as fork:
            return fork.run(self.site, *arguments, **env)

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
                fork.kill()
            return DROP

        with Proxy(site.cluster.address) as proxy, self._forks.borrow() as fork:
            proxy.after = strike
            self.first = fork.run(site, "apply", site.folder, "--prune", NOMAD_ADDR=proxy.address)
        self.writes = sum(map(counts, proxy.requests))
        self.after_first = stories.state(site) if fault != "kill" else None
        site.free_write_lock()
        self.second = site.apply("--prune")
        self.state = stories.state(site)
        return self


def case(story):
    marks = pytest.mark.long if story.__name__.startswith("host") else ()
    return pytest.param(story, id=story.__name__, marks=marks)


SLOW = () if EVERY_TRIAL else (stories.host_expand, stories.host_restore, stories.host_remove)


@pytest.mark.parametrize("story", [case(each) for each in stories.STORIES if each not in SLOW])
def test_a_disturbed_apply_ends_as_an_undisturbed_one(
    cluster, new_site, forks, record_property, story
):
    calm = Trial(new_site(cluster), forks).tell(story)
    assert calm.state == calm.after_first
    faults = [(fault, at) for at in range(calm.writes) for fault in ("kill", "drop")]
    if not EVERY_TRIAL:
        faults = [random.Random(story.__name__).choice(faults)]

    def disturb(fault, at):
        trial = Trial(new_site(cluster), forks).tell(story, fault, at)
        assert trial.writes
        # The count of writes varies, with the nodes that are tried and the records that share one.
        return trial if trial.struck else disturb(fault, trial.writes - 1)

    with ThreadPoolExecutor(4) as pool:
        trials = list(pool.map(lambda fault: disturb(*fault), faults))
    for fault, trial in zip(faults, trials, strict=True):
        assert trial.state == calm.state, f"{fault}\n{trial.first}\n{trial.second}"
        if fault[0] == "drop":
            assert (trial.first.code, trial.after_first) == (calm.first.code, calm.state), (
                fault,
                trial.first,
            )
        else:
            assert trial.second.code in (calm.first.code, calm.second.code), (fault, trial.second)
    record_property("faults", len(trials))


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


@pytest.mark.parametrize("how", ["", "/delete"], ids=["deregistered", "deleted"])
@pytest.mark.parametrize("ids_before", [1, 2], ids=["before_the_second_id", "after_it"])
def test_a_volume_taken_away_by_hand_in_mid_recreate_leaves_no_stray(site, proxy, how, ids_before):
    stories.begin(site)
    stories.clone(site)
    process = site.spawn("apply", site.folder)
    writes = count(1)

    def kill(request):
        if request.is_write and request.path.startswith("volume/") and next(writes) == ids_before:
            process.kill()
            return DROP
        return None

    proxy.before = kill
    finish(process)
    site.free_write_lock()
    site.cluster.api("DELETE", f"volume/csi/db{how}", namespace=site.ns)
    site.apply().expect(3 if how else 0)
    assert (site.disk().parameters, site.has_data()) == ({"v": "2"}, not how)
    assert {disk.id for disk in site.disks()} == {site.disk(each).id for each in site.ids()}
    site.diff().expect(0)


def lose_the_lease_over(proxy, is_chosen):
    """Lets no renewal through, and holds back one reply until the lease has run out."""
    once = iter([TTL + 1])
    proxy.before = lambda request: DROP if request.lock == "renew" else None
    proxy.after = lambda request: time.sleep(next(once, 0)) if is_chosen(request) else None
    proxy.requests.clear()


def test_a_process_that_loses_its_lease_stops_writing(site, proxy):
    stories.begin(site)
    stories.clone(site)
    lose_the_lease_over(proxy, lambda request: request.path == "volumes" and proxy.volume_writes)
    assert "lease" in site.apply().expect(2).err
    assert len(proxy.volume_writes) == 1
    assert not any(each.lock == "release" for each in proxy.writes)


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
    assert [each["ID"] for each in site.hosts("data")] == [volume_id]
    assert (site.host_folder() / "marker").exists()
    assert not [each for each in proxy.volume_writes if volume_id.encode() in each.body]


def due_for_deletion(site):
    stories.begin(site)
    site.csi(volward={"on_remove": "delete"})
    site.apply().expect(0)
    disk = site.mark()
    site.remove("db")
    site.apply("--prune").expect(0)
    return disk, site.retired()[0]


def before_the_delete(site, proxy, act):
    """Acts once, as the ledger learns that the disk is to go."""
    todo = [act]
    proxy.before = lambda request: todo.pop()() if todo and b"doomed" in request.body else None
    return site.run("retired", "purge", "db")


def register(site, volume_id, disk):
    site.cluster.cli("volume", "register", site.csi(volume_id, "draft.txt", external_id=disk.id))


def test_a_disk_that_is_shared_after_the_plan_is_not_deleted(site, proxy):
    disk, _ = due_for_deletion(site)
    result = before_the_delete(site, proxy, lambda: register(site, "rescued", disk))
    assert "shared with" in result.expect(3).out
    assert site.has_data("rescued")


def test_a_retired_id_whose_disk_is_replaced_after_the_plan_is_not_deleted(site, proxy):
    _, retired = due_for_deletion(site)
    other = site.cluster.plugins["folders"].add_disk(site.name("other"))

    def swap():
        site.deregister(retired)
        register(site, retired, other)

    before_the_delete(site, proxy, swap).expect(3)
    assert (site.calls("DeleteVolume"), site.volume(retired)["ExternalID"]) == ([], other.id)


def test_a_lease_that_runs_out_between_two_calls_stops_the_second(site, proxy):
    """The ledger learns that the disk is to go, and the delete would come next."""
    disk, _ = due_for_deletion(site)
    lose_the_lease_over(proxy, lambda request: b"doomed" in request.body)
    assert "lease" in site.run("retired", "purge", "db").expect(2).err
    assert (proxy.volume_writes, disk.folder.exists()) == ([], True)
