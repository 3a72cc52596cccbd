"""A move by a copy job, disturbed at each write and in each phase, and judged by the disks.

By default a sample runs. FAULTS=all runs every trial.
"""

import os
from contextlib import ExitStack, closing
from itertools import count

import pytest

from sandbox.cluster import eventually
from support import stories, trees
from support.copies import Copies, far_plugin
from support.files import MIB
from support.site import Site
from support.trial import CLAIM, EVERY_TRIAL, KILL, KILL_AND_VISIT, PAUSE, Trial, try_each
from volward.model.copy_job import COPY_PREFIX

ONE_JOB, TWO_JOBS = "one_job", "two_jobs"
AT_ONCE = "--copy-wait=0s"
pytestmark = pytest.mark.long


def sampled(cases, *sample):
    return cases if EVERY_TRIAL else sample


class Move(Trial):
    """A volume with data on the first node, whose file then names another plugin."""

    def __init__(self, site, forks, jobs, fault=None, at=None):
        super().__init__(site, forks, "hetzner", fault, at)
        self.goal = far_plugin(site.cluster) if jobs == TWO_JOBS else "offline"
        self._stack = ExitStack()
        self.copies = self._stack.enter_context(Copies(site))

    def begin(self, size=MIB):
        self.declare()
        self.calmly("apply", self.site.folder).expect(0)
        self.write()
        self.old = self.site.disk()
        (self.old.folder / "rows").write_bytes(os.urandom(size))
        self.ask()

    def ask(self, **fields):
        stories.csi(self.site, plugin_id=self.goal, **fields)

    def look(self):
        """One pass that waits for no copy job."""
        return self.calmly("apply", self.site.folder, "--prune", AT_ONCE)

    def until(self, probe, what):
        eventually(lambda: probe() or (self.look() and probe()), what, pause=PAUSE)

    def until_held(self, when):
        self.copies.hold_at = when
        self.until(lambda: self.copies.pulls, "the job that pulls")
        return self.copies.held()

    def expect_moved(self, result):
        result.expect(0)
        site = self.site
        assert (site.volume()["PluginID"], len(site.retired())) == (self.goal, 1)
        assert (site.disk().folder / "rows").read_bytes() == (self.old.folder / "rows").read_bytes()
        self.expect_order()

    def expect_order(self):
        super().expect_order()
        assert self.copies.left() == []
        assert [each.name for each in self.site.disks() if each.mounts] == []

    def close(self):
        self._stack.close()
        super().close()

    def _arrive(self):
        """A job that the copy keeps out is left to wait. One that visits leaves no allocation."""
        site = self.site
        if self.fault == KILL_AND_VISIT:
            if self._is_served():
                return False
            eventually(self._is_at_rest, "the copy job's end", pause=PAUSE)
            super()._arrive()
            self._leave()
            site.cluster.api("DELETE", "job/app", namespace=site.ns, purge="true")
            return True
        site.submit()
        self._has_job = True
        eventually(self._is_scheduled, "the job's evaluation")
        return False

    def _is_scheduled(self):
        return any(each["Status"] != "pending" for each in self.site.get("job/app/evaluations"))

    def _is_served(self):
        jobs = self.site.get("jobs", prefix=COPY_PREFIX)
        return any("-serve" in each["ID"] and not each["Stop"] for each in jobs)

    def _is_at_rest(self):
        jobs, volume = self.site.get("jobs", prefix=COPY_PREFIX), self.site.volume()
        is_held = volume["WriteAllocs"] or volume["AccessMode"]
        return all(each["Status"] == "dead" for each in jobs) and not is_held


@pytest.fixture
def move(site, forks, request):
    with closing(Move(site, forks, request.getfixturevalue("jobs"))) as made:
        yield made
        print("\n".join(made.log))


def whole_move(move):
    move.begin()
    move.expect_moved(move.apply())


@pytest.mark.parametrize(
    ("jobs", "fault"),
    sampled(
        [(jobs, f) for jobs in (ONE_JOB, TWO_JOBS) for f in (KILL, CLAIM, KILL_AND_VISIT)],
        (ONE_JOB, CLAIM),
    ),
)
def test_a_move_that_is_disturbed_at_a_write_ends_done_with_the_latest_data(
    cluster, forks, tmp_path, record_property, jobs, fault
):
    numbers = count()

    def make(fault, at):
        return Move(Site(cluster, tmp_path / str(next(numbers))), forks, jobs, fault, at)

    record_property("trials", try_each(whole_move, make, [fault], jobs, 1))


KILLS = [
    (jobs, victim, when)
    for jobs, victim in [(ONE_JOB, "pulls"), (TWO_JOBS, "pulls"), (TWO_JOBS, "servers")]
    for when in ("before", "in", "after")
]


@pytest.mark.parametrize(("jobs", "victim", "when"), sampled(KILLS, (TWO_JOBS, "servers", "in")))
def test_a_copy_job_that_is_killed_is_run_again_on_the_same_disk(move, jobs, victim, when):
    move.begin(size=64 * MIB if when == "in" else MIB)
    copies = move.copies
    copies.hold_server = (victim, when) == ("servers", "before")
    pull = move.until_held("after" if when == "after" else "before")
    target = pull.mounts["/volward/target"].folder
    if when == "in":
        copies.hold_at = "after"  # in case it is faster than this test
        pull.release()
        eventually((target / "rows").exists, "the first bytes", pause=0.002)
    getattr(copies, victim)[0].kill()
    copies.let_go()
    move.expect_moved(move.apply())
    assert move.site.disk().folder == target
    assert trees.listing(target) == trees.listing(move.old.folder)
    was_verified = (victim, when) == ("servers", "after")  # so it needs its server no more
    assert len(copies.pulls) > 1 or was_verified


@pytest.mark.skipif(not EVERY_TRIAL, reason="needs FAULTS=all")
@pytest.mark.parametrize("jobs", [ONE_JOB])
def test_passes_that_wait_for_no_copy_finish_it_all_the_same(move, jobs):
    move.begin()
    pull = move.until_held("after")
    move.copies.let_go()
    eventually(lambda: move.site.get(f"job/{pull.job}")["Status"] == "dead", "its end")
    move.look()
    assert (move.site.volume()["PluginID"], len(move.copies.pulls)) == (move.goal, 2)
    move.expect_moved(move.apply())


def revert(move):
    move.declare()


def pause(move):
    move.ask(volward={"paused": True})


def remove(move):
    move.site.csi("other", plugin_id="absent", volward={"paused": True})  # no files prune nothing
    move.site.remove("db")


@pytest.mark.parametrize(
    ("jobs", "edit"),
    sampled(
        [(jobs, edit) for jobs in (ONE_JOB, TWO_JOBS) for edit in (revert, pause, remove)],
        (TWO_JOBS, pause),
    ),
)
def test_an_edit_in_mid_copy_ends_the_jobs_and_leaves_the_old_disk(move, jobs, edit):
    move.begin()
    pull = move.until_held("after")
    edit(move)
    assert move.apply().code in (0, 1)
    assert (pull.running, move.copies.left(), move.old.mounts) == (False, [], set())
    if edit is pause:  # the new disk of a paused volume is left alone too
        revert(move)
        move.apply().expect(0)
    assert (move.site.disks(), move.site.ids()) == ([move.old], ["db"])
    if edit is not remove:
        move.expect_order()


@pytest.mark.skipif(not EVERY_TRIAL, reason="needs FAULTS=all")
@pytest.mark.parametrize("jobs", [ONE_JOB, TWO_JOBS])
def test_the_next_leader_finishes_a_copy(move, jobs):
    site, copies = move.site, move.copies
    move.begin()
    copies.hold_at = "after"
    first = site.loop()
    copies.held()
    second = site.loop()
    first.process.kill()
    copies.let_go()
    eventually(lambda: second.events("volume.step"), "the second to lead", pause=PAUSE)
    second.until("db", "in_sync")
    second.stop()
    move.expect_moved(move.apply())


@pytest.mark.skipif(not EVERY_TRIAL, reason="needs FAULTS=all")
@pytest.mark.parametrize(
    ("jobs", "victim"), [(ONE_JOB, "pulls"), (TWO_JOBS, "pulls"), (TWO_JOBS, "servers")]
)
def test_a_copy_whose_node_dies_says_so_and_goes_on_when_it_is_back(
    own_cluster, new_site, forks, jobs, victim
):
    cluster = own_cluster(clients=2, plugins=["offline"] if jobs == ONE_JOB else [])
    with closing(Move(new_site(cluster), forks, jobs)) as move:
        move.begin()
        move.until_held("after")
        name = getattr(move.copies, victim)[0].node
        (agent,) = [each for each in cluster.clients if each.name == name]
        agent.kill()
        cluster.engine.kill_node(name)
        move.copies.hold_at = None
        node = f"node/{cluster.node_id(name)}"
        eventually(lambda: cluster.get(node)["Status"] == "down", "the node's loss", pause=PAUSE)
        told = move.look().expect(1)["db"]
        assert (told["state"], told["data"], move.site.disk()) == ("waiting", "copied", move.old)
        agent.start()
        eventually(lambda: move.look().code == 0, "the move", pause=3)
        move.expect_moved(move.apply())
