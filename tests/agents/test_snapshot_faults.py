"""Each use of a snapshot on real agents, disturbed at every write, and judged by the storage.

By default a few stories get a seeded sample. FAULTS=all runs every trial.
"""

from collections import Counter
from itertools import count

import pytest

from support import stories
from support.files import GIB, HOUR
from support.site import Site
from support.snapshots import ABLE, data_in
from support.trial import CLAIM, EVERY_TRIAL, KILL, KILL_AND_VISIT, VISIT, Trial, try_each

ONE, TWO = {"tier": "1"}, {"tier": "2"}
CAREFUL = {"snapshots": {"before_change": True}}
SECRETS = {"userKey": "${nomad:storage/a#key}"}
IDEAL = "folders"


class SnapshotTrial(Trial):
    def declare(self, volume_id="db", parameters=ONE, size="1GiB", **settings):
        fields = {"parameters": parameters, "capacity_min": size, "volward": settings or None}
        stories.csi(self.site, volume_id, plugin_id=self.plugin_id, secrets=SECRETS, **fields)

    def settle(self, **settings):
        self.declare(**settings)
        self.calmly("apply", self.site.folder).expect(0)
        self.write()

    def take(self):
        self.calmly("snapshot", "create", "db", self.site.folder).expect(0)
        return self.site.snapshots()[-1]

    @property
    def _sent(self):
        """The writes of the disturbed command, which a kill cuts short."""
        return self.writes[: self.at + 1] if self.struck else self.writes

    @property
    def has_recorded(self):
        return any("/snapshots/" in each.path for each in self._sent)

    @property
    def met_a_job(self):
        return self.fault not in (None, KILL)

    def expect_snapshots(self, *data, taken):
        """`data` is in those that stay. A job that comes may make one stale, so there are more."""
        self.expect_order()
        there, listed = self.site.snapshots(), self.calmly("snapshot", "list").expect(0).json
        recorded = {each["name"]: (each["snapshot_id"], each["ready"]) for each in listed}
        assert recorded == {each.name: (each.id, True) for each in there}
        assert '"deleting"' not in str(self.site.variables())
        found = [data_in(each) for each in there]
        assert (found[-1:] if self.met_a_job else found) == list(data)
        asks = Counter(call.request.name for call in self.site.calls("CreateSnapshot"))
        assert taken <= len(asks) <= taken + self.met_a_job
        repeats = asks.total() - len(asks) * (1 + self.habits.snapshot_calls)
        assert repeats <= self._lost_an_answer, "one was taken twice"

    @property
    def _lost_an_answer(self):
        """Only the plugin's answer tells a snapshot's ID, so its name must then be sent again."""
        last = self._sent[-1]
        was_killed = self.struck and self.fault in (KILL, KILL_AND_VISIT)
        return was_killed and (last.method, last.path) == ("PUT", "volumes/snapshot")


def scheduled(trial):
    trial.settle()
    trial.declare(snapshots={"every": "1h"})
    trial.apply().expect(0)
    trial.expect_snapshots(trial.latest, taken=1)


def prune(trial):
    rule = {"every": "1h", "keep": 1}
    trial.settle(snapshots=rule)
    trial.site.skip(HOUR + 1)
    trial.apply().expect(0)
    trial.expect_snapshots(trial.latest, taken=2)


def by_hand(trial):
    trial.settle()
    if result := trial.disturbed("snapshot", "create", "db", trial.site.folder):
        result.expect(0)
    began = trial.has_recorded
    trial.calmly("apply", trial.site.folder).expect(0)
    trial.expect_snapshots(*[trial.latest] * began, taken=began)


def delete(trial):
    trial.settle()
    if result := trial.disturbed("snapshot", "delete", trial.take().name, trial.site.folder):
        result.expect(0)
    stays = not trial.has_recorded
    trial.calmly("apply", trial.site.folder).expect(0)
    trial.expect_snapshots(*[trial.latest] * stays, taken=1)


def delete_a_pinned_one(trial):
    snapshot = damaged(trial)
    trial.calmly("apply", trial.site.folder).expect(0)
    if result := trial.disturbed("snapshot", "delete", snapshot.name, trial.site.folder):
        assert result.expect(3).err.endswith("the snapshot has dependent clones\n")
    trial.calmly("apply", trial.site.folder).expect(0)
    trial.expect_snapshots(trial.unwritten, taken=1)


def careful_growth(trial):
    trial.settle()
    trial.declare(size="2GiB", **CAREFUL)
    trial.apply().expect(0)
    assert (trial.site.disk().size, trial.site.snapshots()[0].size) == (2 * GIB, GIB)
    trial.expect_snapshots(trial.latest, taken=1)


def recreated(trial, parameters=TWO, **settings):
    """Gives the old disk."""
    trial.declare(parameters=parameters, **settings)
    trial.apply().expect(0)
    (retired,) = trial.site.retired()
    assert trial.site.disk().parameters == parameters
    return trial.site.disk(retired)


def careful_recreate(trial):
    trial.settle()
    trial.expect_snapshots(data_in(recreated(trial, **CAREFUL)), taken=1)


def careful_discard(trial):
    trial.settle()
    trial.swaps_back = True
    trial.expect_snapshots(data_in(recreated(trial, recreate="discard", **CAREFUL)), taken=1)


def expect_copied(trial):
    """The snapshot goes, unless the plugin keeps it for the new disk."""
    assert trial.site.disk().restored_from
    trial.expect_snapshots(*[data_in(trial.site.disk())] * trial.habits.pins_snapshot, taken=1)


def copy(trial):
    trial.settle()
    recreated(trial, copy="snapshot")
    expect_copied(trial)


def copy_after_a_refused_clone(trial):
    trial.settle()
    trial.behave(clone_refuses=("encrypted",))
    recreated(trial, {"encrypted": "true"})
    expect_copied(trial)


def damaged(trial):
    """Gives the snapshot that the file then asks for."""
    trial.settle()
    snapshot, trial.unwritten, trial.swaps_back = trial.take(), trial.latest, True
    trial.write()
    trial.declare(restore_from=snapshot.name)
    return snapshot


def expect_restored(trial, snapshot, retired):
    trial.apply().expect(0)
    assert (trial.site.disk().restored_from, len(trial.site.retired())) == (snapshot.id, retired)
    trial.expect_snapshots(trial.unwritten, taken=1)


def restore(trial):
    expect_restored(trial, damaged(trial), retired=1)


def restore_a_lost_disk(trial, *, vanished=False):
    snapshot, site = damaged(trial), trial.site
    site.cluster.plugins[trial.plugin_id].erase(site.disk().id)
    trial.kept.clear()
    if vanished:
        site.deregister()
    expect_restored(trial, snapshot, retired=0)


def restore_a_vanished_volume(trial):
    restore_a_lost_disk(trial, vanished=True)


def cloned(trial, means):
    trial.declare("source")
    trial.calmly("apply", trial.site.folder).expect(0)
    source = trial.site.disk("source")
    trial.latest = trial.kept[source.folder] = "production"
    (source.folder / "data").write_text(trial.latest)
    trial.declare(clone_from="source", copy=means)
    trial.apply().expect(0)
    assert (trial.site.ids(), trial.site.disk().origin) == (["db", "source"], source.id)


def clone_from(trial):
    cloned(trial, "clone")
    trial.expect_snapshots(taken=0)


def clone_from_by_snapshot(trial):
    cloned(trial, "snapshot")
    expect_copied(trial)


# Beside the ideal plugin, the drivers that differ in each story.
DRIVERS = {
    scheduled: ("ebs", "csi-nfs"),
    prune: ("ebs", "rbd"),
    by_hand: ("ebs", "csi-nfs"),
    delete: ("rbd",),
    careful_growth: ("ebs",),
    careful_recreate: ("ebs", "csi-nfs"),
    careful_discard: (),
    copy: ("ebs", "csi-nfs", "zfs", "rbd"),
    copy_after_a_refused_clone: ("rbd",),
    restore: ("ebs", "csi-nfs", "zfs", "rbd"),
    restore_a_lost_disk: (),
    restore_a_vanished_volume: ("ebs",),
    clone_from: ("ebs", "csi-nfs"),
    clone_from_by_snapshot: ("zfs", "rbd"),
}
EVERY_CASE = [(preset, story) for story, some in DRIVERS.items() for preset in (IDEAL, *some)]
EVERY_CASE += [("zfs", delete_a_pinned_one)]
SAMPLE = [
    ("csi-nfs", scheduled),
    ("rbd", prune),
    ("rbd", delete),
    ("ebs", careful_growth),
    ("zfs", copy),
    (IDEAL, restore),
    (IDEAL, clone_from_by_snapshot),
]
MEETS_JOBS = copy, restore, careful_discard  # on the ideal plugin


@pytest.mark.long
@pytest.mark.parametrize(
    ("preset", "story"),
    EVERY_CASE if EVERY_TRIAL else SAMPLE,
    ids=lambda each: getattr(each, "__name__", each),
)
def test_no_snapshot_is_unrecorded_or_taken_twice_and_the_data_is_right(
    cluster, forks, tmp_path, record_property, preset, story
):
    numbers, switches = count(), {"abilities": ABLE} if preset == IDEAL else {}
    if cluster.version < (1, 10, 2):  # it drops a delete's secrets, as test_versions.py shows
        switches["snapshot_secret"] = ""
    jobs = (CLAIM, VISIT, KILL_AND_VISIT) if preset == IDEAL and story in MEETS_JOBS else ()

    def new_trial(fault, at):
        site = Site(cluster, tmp_path / str(next(numbers)))
        return SnapshotTrial(site, forks, preset, fault, at, **switches)

    seed = f"{preset} {story.__name__}"
    record_property("trials", try_each(story, new_trial, (KILL, *jobs), seed, 2))
