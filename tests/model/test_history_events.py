"""What the history tells of an edit, also after a kill at any write: stories on the model."""

from itertools import count

import pytest

from support.model import SNAPSHOTTING, Model, mount, spec
from support.watched_history import KeepsHistory, WatchedWithHistory
from volward.plan.inputs import Policy

GIB = 2**30
NAMES = "db", "wal"


class Database(KeepsHistory, Model):
    """The CSI volumes `db` and `wal` of the job `app`, with a history that begins empty."""

    def __init__(self):
        super().__init__()
        self.plugin = SNAPSHOTTING
        self.policy = Policy(prune=True, copy_image="volward")
        self.edit(*NAMES)
        self.settle(spec("other"))
        self.app = self.run(volumes=[mount(name, "csi", False) for name in NAMES])
        self.write("rows")
        self.batches.clear()

    def edit(self, *names, version=0, size=GIB, **settings):
        own = {"restart_jobs": ("app",), "on_remove": "delete"} | settings
        fields = {"parameters": {"v": str(version)}, "capacity_min": size}
        self.declare(*(spec(name, "csi", own, **fields) for name in names))

    def told(self, *fields):
        return [(e.volume.id, *(getattr(e, field) for field in fields)) for e in self.events]


def killed_at_each_write(story):
    """Yields a model for each write of the story's pass, which was killed before that write."""
    for writes in count():
        model = Database()
        story(model)
        if model.apply(crash_after=writes):
            assert writes > 1
            return
        yield model


@pytest.mark.parametrize("is_running", [True, False])
def test_the_volumes_of_a_change_end_in_one_write_and_so_in_one_message(is_running):
    def story(model):
        if not is_running:
            model.stop()
        model.edit(*NAMES, version=1)

    for model in killed_at_each_write(story):
        model.settle()
        done = [[e.volume.id for e in batch if e.state == "done"] for batch in model.batches]
        assert [sorted(each) for each in done if each] == [list(NAMES)]


def test_a_volume_that_is_rolled_back_with_another_is_told_as_undone():
    model = Database()
    model.failing_copies = {"wal"}
    model.edit("db", version=1)
    model.edit("wal", version=1, copy="job")
    model.apply()
    model.apply()

    assert sorted(model.told("state", "cause", "data")) == [
        ("db", "in_sync", "together", "kept"),
        ("wal", "failed", "copy_failed", "kept"),
    ]
    assert [stop.job for each in model.events for stop in each.stops] == ["app", "app"]


def test_a_discard_that_builds_before_the_stop_has_only_the_stop_as_its_outage():
    model = Database()
    model.edit("db", version=1, recreate="discard")
    model.settle()

    (event,) = model.events
    (stop,) = event.stops
    assert (event.state, event.data) == ("done", "retired")
    assert event.began < stop.since
    assert stop.since + stop.seconds == pytest.approx(event.time)


def test_a_growth_is_told_if_it_landed_although_the_ledger_never_learnt_of_the_call():
    for model in killed_at_each_write(lambda model: model.edit("db", size=2 * GIB)):
        has_grown = model.live("db").capacity_min == 2 * GIB
        model.edit("db")
        model.apply()
        assert model.told("action", "state").count(("db", "expand", "done")) == has_grown


def test_a_disk_that_comes_back_keeps_its_data_whatever_the_file_asks_for_next():
    model = Database()
    model.stop()
    model.files.pop("db.hcl")
    model.settle()
    model.edit("db", version=1, recreate="discard")
    model.settle()

    assert model.told("action", "cause", "data") == [
        ("db", "delete", "removed", "retired"),
        ("db", "restore", "declared_again", "kept"),
        ("db", "recreate", "edited", "retired"),
    ]


def test_a_move_that_is_reverted_after_any_write_is_told_once_at_most():
    def on(node):
        return (spec(name, "host", {"recreate": "discard"}, node_id=node) for name in NAMES)

    for writes in count():
        model = WatchedWithHistory()
        model.settle(*on("n0"))
        model.run(volumes=[mount(name, "host", False) for name in NAMES])
        model.stop()
        model.declare(*on("n1"))
        was_done = model.apply(crash_after=writes)
        model.declare(*on("n0"))
        model.apply()
        model.expect_each_disk_told_once()
        if was_done:
            break
