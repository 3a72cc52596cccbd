"""A backup, its test, its pruning and a restore, with volward, the job or the store killed.

By default a sample runs. FAULTS=all runs every trial.
"""

import os
from contextlib import ExitStack, closing
from itertools import count

import pytest

from sandbox.cluster import eventually
from sandbox.habits import CREATE_DELETE, LIST
from support.backups import Backups
from support.files import HOUR, MIB
from support.site import Site
from support.snapshots import ABLE
from support.trial import EVERY_TRIAL, KILL, PAUSE, Trial, try_each

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("files_at_rest")]
STORAGE = {"snapshot": ABLE, "bare": (CREATE_DELETE, LIST), "host": ABLE}


def sampled(cases, *sample):
    return cases if EVERY_TRIAL else sample


class Covered(Trial):
    """A volume with one backup, of Monday. It holds Tuesday's data, and the next hour has come."""

    def __init__(self, site, forks, storage, fault=None, at=None):
        super().__init__(site, forks, "hetzner", fault, at, abilities=STORAGE[storage])
        self.kind = "host" if storage == "host" else "csi"
        self._stack = ExitStack()
        self.backups = self._stack.enter_context(Backups(site))

    def declare(self, rule=None, **settings):
        fields = {} if self.kind == "host" else {"plugin_id": self.plugin_id}
        self.backups.declare(self.kind, backup=rule, fields=fields, **settings)

    def begin(self):
        self.declare()
        self.calmly("apply", self.site.folder).expect(0)
        self.site.await_hosts()
        self.data.write_text("monday")
        self.declare({"every": "1h"})
        self.calmly("apply", self.site.folder).expect(0)
        self.data.write_text("tuesday")
        self.site.skip(HOUR)

    @property
    def data(self):
        return self.backups.folder(self.kind) / "data"

    def listed(self):
        """In a process of its own, since the trials run side by side."""
        return self.calmly("backup", "list").expect(0).json

    def expect_backups(self, *days):
        listed = self.listed()
        assert list(map(self.backups.read, listed)) == list(days)
        assert self.backups.in_store() == [each["name"] for each in listed]
        self.backups.expect_no_trace()
        self.backups.store.restic("check", "--no-lock")
        return listed

    def close(self):
        self._stack.close()
        super().close()


def back_up_test_and_prune(trial):
    trial.begin()
    trial.declare({"every": "1h", "keep": {"last": 1}, "verify": {"every": "1d"}})
    trial.apply().expect(0)
    listed = trial.listed()
    # If the test came first, `keep` spares the backup that it proved.
    days = ("monday", "tuesday")[-len(listed) :]
    assert trial.expect_backups(*days)[0]["verified"]


def restore(trial):
    trial.begin()
    old = trial.data
    trial.declare(restore_from=trial.listed()[0]["name"])
    trial.apply().expect(0)
    assert (trial.data.read_text(), old.read_text()) == ("monday", "tuesday")
    trial.expect_backups("monday")


@pytest.mark.parametrize(
    ("story", "storage"),
    sampled(
        [(story, each) for story in (back_up_test_and_prune, restore) for each in STORAGE],
        (back_up_test_and_prune, "snapshot"),
    ),
)
def test_volward_is_killed_at_a_write(cluster, forks, tmp_path, record_property, story, storage):
    numbers = count()

    def make(fault, at):
        return Covered(
            Site(cluster, tmp_path / str(next(numbers)) / "s"), forks, storage, fault, at
        )

    record_property("trials", try_each(story, make, [KILL], storage, 1))


VICTIMS = [
    (victim, order) for victim in ("job", "store") for order in ("BackUp", "Restore", "Tend")
]


@pytest.mark.parametrize(("victim", "order"), sampled(VICTIMS, ("job", "BackUp")))
def test_the_job_or_the_store_is_killed_in_mid_work(site, forks, victim, order):
    with closing(Covered(site, forks, "snapshot")) as trial:
        trial.begin()
        backups, store = trial.backups, trial.backups.store
        (trial.data.parent / "large").write_bytes(os.urandom(96 * MIB))
        if order == "Tend":
            site.apply().expect(0)
        trial.declare({"every": "1h", "keep": {"last": 1}})
        if order == "Restore":
            site.apply().expect(0)
            trial.declare({"every": "1h", "verify": {"every": "1d"}})
        backups.hold = order

        def is_held():
            site.apply("--copy-wait=0s")
            return any(each.held for each in backups.containers(order))

        eventually(is_held, "the job", pause=PAUSE)
        job = backups.held()
        backups.let_go()
        while not store.files("locks"):  # a prune holds its lock for a moment only
            assert job.running
        (job if victim == "job" else store).kill()

        if victim == "store":
            failed = site.apply().expect(0 if order == "Tend" else 2).words("db")
            assert "connection refused" in failed
            store.start()
            site.skip(HOUR if order != "Restore" else 24 * HOUR)
        site.apply().expect(0)

        listed = trial.expect_backups(*["tuesday"] * len(backups.listed()))
        assert any(each["verified"] for each in listed) == (order == "Restore")
        assert len(listed) == 1 + ((victim, order) == ("store", "Restore"))
        assert trial.data.read_text() == "tuesday"
