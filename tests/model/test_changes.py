"""The volumes of a job change together or not at all: short stories on the model cluster."""

import dataclasses
import math
from itertools import count

import pytest
from msgspec.structs import replace

from support.model import SNAPSHOTTING, Model, RefusedError, mount, spec
from volward.model.errors import Fault
from volward.model.freeze import Freeze
from volward.model.ops import Register, Rename, StopJob
from volward.model.schedule import Schedule, Window
from volward.model.spec import Origin, PerAlloc
from volward.model.usage import Group, Job
from volward.model.volume import Constraint
from volward.plan.inputs import Policy
from volward.plan.reasons import NO_GRACE

DAY = 24 * 3600.0
CLOSED = Window(Schedule("0 2 * * *"), 3600.0)  # the model's clock begins at 00:16
FREEZE = Freeze("ops", "", 0.0)
TOGETHER = "waiting", "together"
PAIRS = [("csi", "csi"), ("host", "host"), ("csi", "host")]
each_pair = pytest.mark.parametrize("kinds", PAIRS, ids="+".join)
each_type = pytest.mark.parametrize("kind", ["csi", "host"])


class Database(Model):
    """The job `app` on `db` and `wal`, which hold "friday". CSI snapshots have "monday"."""

    def __init__(self, kinds=("csi", "csi"), members=0):
        super().__init__(nodes=3)
        self.plugin = SNAPSHOTTING
        self.policy = Policy(prune=True, copy_image="volward")
        self.kinds, self.members = dict(zip(("db", "wal"), kinds, strict=True)), members
        self.starts = []  # the disks of each allocation, in the order in which they started
        self.edit("db", "wal", version=0)
        self.settle(spec("other"))
        mounts = [mount(name, kind, bool(members)) for name, kind in self.kinds.items()]
        self.app = self.run(volumes=mounts, count=members or 1)
        self.write("monday")
        csi = (name for name, kind in self.kinds.items() if kind == "csi")
        self.monday = {name: tuple(map(self.take, self.names(name))) for name in csi}
        self.settle()
        self.write("friday")
        self.old = set(self.disks.values())

    def start_allocation(self, app, index, placed):
        self.starts.append(tuple(placed.disks.values()))
        super().start_allocation(app, index, placed)

    def names(self, *stems):
        indexes = [f"[{index}]" for index in range(self.members)] or [""]
        return [stem + index for stem in stems or self.kinds for index in indexes]

    def edit(self, *names, version=1, node="n0", fields=None, **settings):
        """Any other `version` or `node` needs another disk."""
        for name in names:
            kind, is_set = self.kinds[name.partition("[")[0]], self.members and "[" not in name
            own = {"restart_jobs": ("app",), "on_remove": "delete"} | settings
            own |= {"per_alloc": PerAlloc(self.members)} if is_set else {}
            host = {"plugin_id": "pq"[version], "node_id": "" if self.members else node}
            given = host if kind == "host" else {"parameters": {"v": str(version)}}
            self.declare(spec(name, kind, own, **given | (fields or {})))

    def go_back(self, *names):
        for name in names:
            self.edit(name, version=0, restore_from=self.monday[name])

    def mistype(self, name):
        *others, last = self.monday[name]
        self.edit(name, version=0, restore_from=(*others, last[:-1]))

    def told(self, name, *keys):
        row = self.diff()[name]
        return tuple(row[key] for key in keys or ("state", "cause"))

    @property
    def replaced(self):
        return [name for name in self.names() if self.disk(name) not in self.old]

    @property
    def contents(self):
        return {self.disk(name).data for name in self.names()}

    def expect_no_mix(self):
        ages = [{"old" if disk in self.old else "new" for disk in each} for each in self.starts]
        assert {"old", "new"} not in ages, "an allocation has started on a mix"

    def expect_untouched(self):
        assert (self.replaced, self.contents) == ([], {"friday"})
        assert (self.app.stops, self.app.is_up) == (0, True)

    def expect_rolled_back(self):
        assert (self.replaced, self.contents, self.app.is_up) == ([], {"friday"}, True)
        self.expect_no_mix()

    def expect_done(self, content="friday"):
        assert (self.replaced, self.contents, self.app.is_up) == (self.names(), {content}, True)
        self.expect_no_mix()


# Which edits are one change

HOLDS = {
    "a mistyped snapshot": (lambda m: m.mistype("wal"), ("blocked", "no_source")),
    "no consent": (lambda m: m.edit("wal", recreate="never"), ("blocked", "no_consent")),
    "a closed window": (lambda m: m.edit("wal", window=CLOSED), ("waiting", "window")),
    "no leave to stop the job": (lambda m: m.edit("wal", restart_jobs=()), ("waiting", "in_use")),
    "another job": (lambda m: (m.edit("wal"), m.run("reader", ["wal"])), ("waiting", "in_use")),
}


@pytest.mark.parametrize(("hold", "told"), HOLDS.values(), ids=HOLDS)
def test_what_holds_one_edit_holds_the_whole_change_and_no_job_is_stopped(hold, told):
    model = Database()
    model.go_back("db")
    hold(model)
    assert (model.told("db"), model.told("wal")) == (TOGETHER, told)
    assert model.told("db", "action", "data") == ("recreate", "retired")

    model.apply()

    model.expect_untouched()
    assert (model.told("db"), model.told("wal")) == (TOGETHER, told)


def test_a_mended_name_lets_both_volumes_go_back_in_one_stop():
    model = Database()
    model.go_back("db")
    model.mistype("wal")
    model.apply()
    model.go_back("wal")
    assert [model.told(name, "stops") for name in model.names()] == [(["app"],)] * 2

    model.settle()

    model.expect_done("monday")
    assert model.app.stops == 1


@each_pair
def test_a_job_that_a_person_has_stopped_still_binds_its_volumes(kinds):
    model = Database(kinds)
    model.stop()
    model.edit("db")
    model.edit("wal", recreate="never")
    model.apply()
    assert (model.told("db"), model.replaced) == (TOGETHER, [])


def test_volumes_of_two_task_groups_are_two_changes():
    model = Database()
    model.stop()
    model.collect()
    groups = tuple(Group(name, 1, (mount(name),)) for name in ("db", "wal"))
    model.jobs.append(Job("default", "app", groups, active=False))
    model.go_back("db")
    model.mistype("wal")
    model.apply()
    assert model.replaced == ["db"]


def test_a_held_change_holds_neither_another_volume_nor_a_growth():
    model = Database()
    model.mistype("wal")
    model.edit("db", version=0, fields={"capacity_min": 5})
    model.declare(spec("other", parameters={"v": "1"}))
    model.apply()
    model.expect_untouched()
    assert (model.disk("db").size, model.disk("other") in model.old) == (5, False)


def test_a_restore_of_one_volume_alone_leaves_the_other_as_it_is():
    model = Database()
    model.go_back("db")
    model.settle()
    assert (model.replaced, model.disk("db").data, model.app.is_up) == (["db"], "monday", True)


def test_a_recreate_of_sets_is_one_change_for_each_index():
    model = Database(members=2)
    model.stop()
    model.edit("db", "wal")
    model.edit("wal[1]", recreate="never", fields={"disk_name": "wal-1"})
    model.apply()
    assert (model.replaced, model.told("db[1]")) == (["db[0]", "wal[0]"], TOGETHER)


def test_a_restore_of_sets_takes_all_indexes_together():
    model = Database(members=2)
    model.stop()
    model.go_back("db")
    model.edit("wal[1]", recreate="never", fields={"disk_name": "wal-1"})
    model.apply()
    assert (model.replaced, model.told("db[0]"), model.told("db[1]")) == ([], TOGETHER, TOGETHER)


# All new disks first, then one commit


@pytest.mark.parametrize("room", [1, 2, 3])
def test_a_pool_that_fills_restores_no_member_and_the_change_heals_by_itself(room):
    model = Database(members=2)
    model.go_back("db", "wal")
    model.room = room
    model.apply()
    model.expect_untouched()

    model.room, model.now = math.inf, model.now + DAY
    model.settle()
    model.expect_done("monday")


@each_pair
@pytest.mark.parametrize("trouble", ["pool", "copy"])
def test_a_failure_of_one_new_disk_rolls_the_whole_change_back(kinds, trouble):
    model = Database(kinds)
    model.edit("db", "wal", copy="job")
    if trouble == "pool":
        model.room = 1
    else:
        model.failing_copies = {"wal"}
    model.apply()
    model.expect_rolled_back()

    model.room, model.failing_copies, model.now = math.inf, set(), model.now + DAY + 1
    model.settle()
    model.expect_done()
    assert len(model.disks) == len(model.old) + 2


CHANGES = {
    "restore": (PAIRS[0], 0, lambda m: m.go_back("db", "wal"), "monday"),
    "restore of sets": (PAIRS[0], 2, lambda m: m.go_back("db", "wal"), "monday"),
    "clone": (PAIRS[0], 0, lambda m: m.edit("db", "wal"), "friday"),
    "move": (PAIRS[1], 0, lambda m: m.edit("db", "wal", version=0, node="n1"), "friday"),
    "clone and copy": (PAIRS[2], 0, lambda m: m.edit("db", "wal"), "friday"),
    "discard": (PAIRS[2], 0, lambda m: m.edit("db", "wal", recreate="discard"), None),
}
each_change = pytest.mark.parametrize("change", CHANGES)


def killed_at_each_write(change, stopped_by_hand=False):
    """Yields a model for each write, whose pass was killed there."""
    kinds, members, edit, _ = CHANGES[change]
    for writes in count():
        model = Database(kinds, members)
        if stopped_by_hand:
            model.stop()
        edit(model)
        if model.apply(crash_after=writes):
            assert writes > 10
            return
        yield model


@each_change
def test_after_a_kill_at_any_write_the_next_pass_ends_the_change(change):
    for model in killed_at_each_write(change):
        model.settle()
        model.expect_done(CHANGES[change][-1])
        assert (model.app.stops, len(model.disks)) == (1, len(model.old) + len(model.names()))


@each_change
def test_a_job_that_a_person_deploys_after_any_write_gets_no_mix(change):
    for model in killed_at_each_write(change):
        model.deploy()
        model.apply()
        model.expect_no_mix()
        assert model.app.is_up


@each_change
@pytest.mark.parametrize("stopped_by_hand", [False, True])
def test_a_freeze_after_any_write_leaves_all_disks_old_or_all_new(change, stopped_by_hand):
    ends = []
    for model in killed_at_each_write(change, stopped_by_hand):
        model.freeze = FREEZE
        model.apply()
        if stopped_by_hand:
            model.deploy()
        ends.append(bool(model.replaced))
        model.expect_done(CHANGES[change][-1]) if model.replaced else model.expect_rolled_back()
    assert ends == sorted(ends), "there is no single write from which on the change goes forward"
    assert (ends[0], ends[-1]) == (False, True)


@pytest.mark.parametrize("change", ["restore", "restore of sets"])
def test_a_revert_after_any_write_leaves_all_disks_old_or_all_new(change):
    ends = []
    for model in killed_at_each_write(change):
        model.edit("db", "wal", version=0)
        model.settle()
        ends.append(bool(model.replaced))
        model.expect_done("monday") if model.replaced else model.expect_rolled_back()
        assert len(model.disks) == len(model.old) + len(model.replaced)
    assert ends == sorted(ends), "there is no single write from which on the change goes forward"
    assert (ends[0], ends[-1]) == (False, True)


def test_a_new_disk_that_a_job_has_written_to_outlives_a_revert_and_the_loss_of_its_id():
    for model in killed_at_each_write("clone"):
        if (disk := model.disk("db")) and disk not in model.old:
            model.stop()
            disk.data = "saturday"
            model.deregister("db")
            model.edit("db", "wal", version=0)
            model.apply()
            assert disk in model.disks.values()


def test_a_host_volume_whose_copy_was_given_up_can_move_again():
    model = Database(PAIRS[1])
    model.stop()
    model.edit("db", "wal")
    model.copies_end = "running"
    model.apply()
    model.edit("db", "wal", version=0)
    model.settle()
    model.finish_copies()

    model.edit("db", "wal")
    model.settle()

    model.deploy()
    model.expect_done()


# A job is stopped only if it could start afterwards


def test_a_snapshot_that_the_plugin_has_lost_is_missed_before_the_stop():
    model = Database()
    del model.store.named[model.monday["wal"][0]]
    model.go_back("db", "wal")
    model.apply()
    model.expect_untouched()
    assert (model.told("db"), model.told("wal", "state")) == (TOGETHER, ("blocked",))


def test_a_copy_that_has_no_image_stops_no_job_for_the_clone_beside_it():
    model = Database(PAIRS[2])
    model.policy = dataclasses.replace(model.policy, copy_image="")
    model.edit("db", "wal")
    model.apply()
    model.expect_untouched()
    assert (model.told("db"), model.told("wal", "state")) == (TOGETHER, ("blocked",))


@pytest.mark.parametrize("wal_node", ["n0", "n2"])
@pytest.mark.parametrize("recreate", ["safe", "discard"])
def test_no_job_is_stopped_to_put_its_host_volumes_on_two_nodes(wal_node, recreate):
    model = Database(PAIRS[1])
    model.edit("db", version=0, node="n1", recreate=recreate)
    model.edit("wal", version=0, node=wal_node, recreate=recreate)
    assert model.told("db", "state")[0] in ("blocked", "waiting")
    model.apply()
    model.expect_untouched()

    model.edit("wal", version=0, node="n1", recreate=recreate)
    model.settle()
    assert (model.mounted["app"][0], model.app.stops) == ("n1", 1)


@pytest.mark.parametrize("failing", ["db", "wal"])
@pytest.mark.parametrize("stopped_by_hand", [False, True])
def test_a_copy_that_fails_leaves_both_host_volumes_on_their_node(failing, stopped_by_hand):
    model = Database(PAIRS[1])
    if stopped_by_hand:
        model.stop()
    model.edit("db", "wal", version=0, node="n1")
    model.failing_copies = {failing}
    model.apply()
    assert [model.live(name).node_id for name in model.names()] == ["n0", "n0"]
    assert model.app.is_up != stopped_by_hand


# Only the ledger's own files, at their newest commit

UPDATES = {"csi": {"mount_flags": ("noatime",)}, "host": {"parameters": {"mode": "0700"}}}


@each_type
def test_an_old_checkout_stops_no_job(kind):
    model = Database((kind, kind))
    model.edit("db", version=0, fields=UPDATES[kind])
    allowed = model.commit()
    assert model.told("db", "action", "stops") == ("update", ["app"])
    model.edit("db", version=0, fields=UPDATES[kind], restart_jobs=())
    model.commit()
    model.apply()

    with model.checkout(allowed):
        model.apply()
        model.expect_untouched()
        assert model.told("db", "state")[0] in ("blocked", "waiting")


@each_type
def test_the_files_of_another_repository_stop_no_job(kind):
    model = Database((kind, kind))
    model.edit("db", version=0, fields=UPDATES[kind])
    model.origin = Origin("https://example.invalid/fork.git", (".",))
    model.apply()
    model.expect_untouched()


def from_an_old_checkout(model, first):
    with model.checkout(first):
        model.apply()


def of_another_file(model, _first):
    with model.only("other.hcl"):
        model.apply()


def with_the_files_excluded(model, _first):
    model.excluded = {"db.hcl", "wal.hcl"}
    model.apply()
    model.excluded = set()


@each_type
@pytest.mark.parametrize(
    ("apply", "stops"),
    [
        (from_an_old_checkout, 0),
        (from_an_old_checkout, 1),
        (of_another_file, 0),
        (of_another_file, 1),
        (with_the_files_excluded, 0),
    ],
)
def test_a_run_that_lacks_the_newest_files_leaves_a_running_copy_alone(kind, apply, stops):
    model = Database((kind, kind))
    if not stops:
        model.stop()
    first = model.commit()
    model.edit("db", "wal", copy="job")
    model.commit()
    model.copies_end = "running"
    model.apply()
    under_way = dict(model.runs), set(model.disks.values())
    assert model.runs

    apply(model, first)

    assert (model.runs, set(model.disks.values())) == under_way
    assert not model.app.is_up
    model.finish_copies()
    model.settle()
    assert (model.replaced, model.contents) == (model.names(), {"friday"})
    assert (model.app.stops, model.app.is_up) == (stops, bool(stops))


# The plan tells the whole truth


def removed(kind):
    model = Database((kind, kind))
    model.stop()
    model.collect()
    model.remove("db")
    model.apply()
    assert model.live("db") is None
    return model


@each_type
@pytest.mark.parametrize(
    ("recreate", "data", "content"), [("discard", "retired", None), ("safe", "copied", "friday")]
)
def test_the_plan_for_a_volume_that_is_declared_again_names_its_edit(kind, recreate, data, content):
    model = removed(kind)
    model.edit("db", version=int(kind == "csi"), node="n1", recreate=recreate)
    told = model.told("db", "data")

    model.settle()

    assert (model.replaced, model.disk("db").data) == (["db"], content)
    assert told == (data,)


@each_type
def test_a_volume_that_is_declared_again_as_it_was_keeps_its_data(kind):
    model = removed(kind)
    model.edit("db", version=0)
    assert model.told("db", "action", "data") == ("restore", "kept")
    model.settle()
    assert (model.replaced, model.contents) == ([], {"friday"})


@each_type
def test_the_plan_for_a_discard_without_a_grace_says_that_the_disk_is_deleted(kind):
    model = Database((kind, kind))
    old = model.disk("db")
    for snapshot in model.monday.get("db", ()):  # which would keep the disk beyond its grace
        model.delete(snapshot)
    model.edit("db", recreate="discard", grace=0.0)
    data, notes = model.told("db", "data", "notes")
    model.settle()
    assert (old in model.disks.values(), data, NO_GRACE in notes) == (False, "retired", True)


@each_type
def test_the_plan_for_an_edit_during_a_copy_names_the_new_edit(kind):
    model = Database((kind, kind))
    model.edit("db", copy="job")
    model.copies_end = "running"
    model.apply()
    model.edit("db", recreate="discard", fields={"parameters": {"v": "2"}})
    told = model.told("db", "data", "stops")
    model.apply()
    assert (model.disk("db").data, told) == (None, ("retired", ["app"]))


# The order of the steps


@each_type
def test_a_disk_that_needs_nothing_of_the_old_one_is_built_before_the_stop(kind):
    model = Database((kind, kind))
    model.edit("db", recreate="discard")
    model.edit("wal", copy="job")
    disks_at_the_stop = []
    model.before_write = lambda op: (
        isinstance(op, StopJob) and disks_at_the_stop.append(len(model.disks))
    )
    model.settle()
    assert (disks_at_the_stop, model.replaced) == ([len(model.old) + 2], ["db", "wal"])


@pytest.mark.parametrize(("kind", "copy"), [("csi", "clone"), ("csi", "job"), ("host", "job")])
def test_a_disk_that_cannot_be_built_beforehand_stops_no_job_for_the_copy_beside_it(kind, copy):
    model = Database((kind, kind))
    model.edit("db", copy=copy)
    model.edit("wal", recreate="discard")
    model.room = 0
    model.apply()
    model.expect_untouched()


def test_no_new_disk_gets_its_id_while_an_old_disk_of_its_change_has_one():
    for model in killed_at_each_write("restore"):

        def look(op, model=model):
            ages = {disk in model.old for name in model.names() if (disk := model.disk(name))}
            assert len(ages) < 2

        model.before_write = look
        model.settle()
        model.expect_done("monday")


@each_type
def test_a_slow_copy_leaves_the_volume_beside_it_in_service(kind):
    model = Database((kind, kind))
    model.stop()
    model.edit("db", recreate="discard")
    model.edit("wal", copy="job")
    model.copies_end = "running"
    model.apply()
    assert (model.told("db"), model.contents) == (("waiting", "together"), {"friday"})


@each_type
def test_a_committed_disk_that_cannot_take_over_is_tried_again_even_after_a_revert(kind):
    model = Database((kind, kind))
    model.stop()
    model.edit("db", "wal", recreate="discard")

    def refuse_wal(op):
        if isinstance(op, Register | Rename) and op.volume.key.id == "wal":
            raise RefusedError(Fault.REFUSED)

    model.before_write = refuse_wal
    failed = {each.key.id: each.state for each in model.apply().decisions}["wal"]
    assert (failed, model.live("wal"), model.disk("db").data) == ("failed", None, None)

    model.before_write = lambda op: None
    model.edit("db", "wal", version=0)
    model.apply()
    assert (model.replaced, model.contents) == (["db", "wal"], {None})


@pytest.mark.parametrize("unread", ["broken", "excluded"])
def test_a_restore_waits_while_the_file_of_the_volume_beside_it_is_not_read(unread):
    model = Database()
    model.go_back("db", "wal")
    getattr(model, unread).add("wal.hcl")
    model.apply()
    assert model.told("db") == ("waiting", "together")
    model.expect_untouched()


@each_type
@pytest.mark.parametrize("edit", [{"exclude": ("old/",)}, {"grace": 60.0}], ids=str)
def test_a_copy_goes_on_through_an_edit_that_it_does_not_depend_on(kind, edit):
    model = Database((kind, kind))
    model.edit("db", copy="job")
    model.copies_end = "running"
    model.apply()
    under_way = dict(model.runs), set(model.disks.values())
    model.edit("db", copy="job", **edit)
    model.apply()
    assert (model.runs, set(model.disks.values())) == under_way


@each_pair
def test_retired_disks_that_are_restored_in_one_command_come_back_together(kinds):
    for writes in count():
        model = Database(kinds)
        model.stop()
        model.edit("db", "wal", recreate="discard")
        model.settle()
        model.edit("db", "wal", version=0)
        model.restore(*model.retired("db"), *model.retired("wal"))
        has_ended = model.apply(crash_after=writes)
        model.deploy()
        model.apply()
        model.expect_no_mix()
        assert len(model.contents) == 1
        if has_ended:
            assert model.contents == {"friday"}
            return


def test_the_new_host_volumes_of_one_job_are_made_on_one_node():
    for names in (("a", "b"), ("c", "d"), ("e", "f"), ("g", "h")):
        model = Model(nodes=3)
        app = model.run(volumes=[mount(name, "host") for name in names])
        model.settle(*(spec(name, "host") for name in names))
        assert app.is_up, names


# A change stays one once it has begun


def half_built(kinds):
    """`db` is to start empty, and waits for the copy of `wal`."""
    model = Database(kinds)
    model.commit()
    model.edit("db", recreate="discard")
    model.edit("wal", copy="job")
    model.commit()
    model.copies_end = "running"
    model.apply()
    assert model.told("db") == ("waiting", "together")
    return model


@each_pair
@pytest.mark.parametrize("unread", ["other paths", "excluded", "broken"])
def test_a_run_that_reads_only_some_of_its_files_lets_no_member_go_ahead(kinds, unread):
    model = half_built(kinds)
    if unread == "other paths":
        with model.only("db.hcl"):
            model.apply()
    else:
        getattr(model, unread).add("wal.hcl")
        model.apply()
    assert (model.replaced, model.contents) == ([], {"friday"})

    model.excluded, model.broken, model.now = set(), set(), model.now + 2 * 3600
    model.finish_copies()
    model.settle()
    assert (model.replaced, model.app.is_up) == (["db", "wal"], True)
    model.expect_no_mix()


def test_a_file_that_breaks_in_mid_move_leaves_both_volumes_on_their_node():
    model = Database(PAIRS[1])
    model.edit("db", "wal", version=0, node="n1")
    model.copies_end = "running"
    model.apply()
    model.broken.add("wal.hcl")
    model.finish_copies()
    model.apply()
    model.expect_rolled_back()


@each_pair
def test_a_purged_job_does_not_split_its_change(kinds):
    model = half_built(kinds)
    del model.apps["app"]
    model.now += DAY  # the copy times out
    model.apply()
    assert (model.replaced, model.told("db")) == ([], ("waiting", "together"))

    model.edit("wal", version=0)
    model.settle()
    assert model.replaced == ["db"]
    assert not any(model.entries[each.key].change for each in model.files.values())


def test_a_volume_that_is_renamed_stays_in_its_change_and_stops_no_job():
    model = Database()
    model.go_back("db", "wal")
    model.rename("wal", "log")
    model.apply()
    assert (model.told("db"), model.told("log")) == (("waiting", "together"), ("waiting", "in_use"))
    model.expect_untouched()


def test_a_committed_disk_that_loses_its_staging_id_is_asked_for_again():
    model = Database()
    model.stop()
    model.go_back("db", "wal")

    def refuse_wal(op):
        if isinstance(op, Register) and op.volume.id == "wal":
            raise RefusedError(Fault.REFUSED)

    model.before_write = refuse_wal
    model.apply()
    (staged,) = [each for each in model.volumes if each.startswith("volward-next-wal")]
    model.deregister(staged)
    model.before_write, model.refuses_creates = lambda op: None, True
    model.apply()
    assert model.live("wal") is None

    model.refuses_creates = False
    model.settle()
    assert model.contents == {"monday"}


def test_an_edit_of_the_member_that_failed_tries_the_whole_change_again():
    model = Database()
    model.edit("db", "wal", copy="job")
    model.failing_copies = {"wal"}
    model.apply()
    model.failing_copies = set()
    model.edit("wal", copy="job", fields={"parameters": {"v": "2"}})
    model.settle()
    model.expect_done()


def test_a_restore_of_one_disk_of_a_change_names_the_others():
    model = Database()
    model.edit("db", "wal", recreate="discard")
    model.settle()
    model.stop()
    model.edit("db", "wal", version=0)
    (db,), (wal,) = model.retired("db"), model.retired("wal")
    assert f"retired restore {db.key.id} {wal.key.id}" in model.told("db", "reason")[0]
    assert any(wal.key.id in note for note in model.restore(db).notes)


# Where host volumes go


def test_a_discard_and_a_copy_move_together_while_the_job_runs():
    model = Database(PAIRS[1])
    model.edit("db", version=0, node="n1", recreate="discard")
    model.edit("wal", version=0, node="n1")
    model.settle()
    assert [model.live(name).node_id for name in model.names()] == ["n1", "n1"]
    assert model.app.stops == 1


def test_the_volumes_of_a_stopped_job_are_not_sent_to_two_nodes():
    model = Database(PAIRS[1])
    model.stop()
    model.edit("db", version=0, node="n1")
    model.edit("wal", version=0, node="n2")
    model.apply()
    assert (model.replaced, model.told("db")) == ([], ("blocked", "no_node"))


def on(nodes):
    return {"constraints": (Constraint("${node.unique.id}", "set_contains_any", nodes),)}


def test_a_move_by_a_constraint_names_its_stop_and_keeps_to_the_nodes_of_the_jobs_plugin():
    for with_plugin in ("n1", "n2"):
        model = Database(("host", "csi"))
        model.plugin = replace(model.plugin, nodes={"n0": {}, with_plugin: {}})
        model.edit("db", version=0, node="", fields=on("n1,n2"))
        assert model.told("db", "stops") == (["app"],)
        model.settle()
        assert model.live("db").node_id == with_plugin


@pytest.mark.parametrize("restart", ["rolling", "together"])
def test_members_whose_job_needs_distinct_hosts_are_not_moved_to_one_node(restart):
    model = Database(("host", "csi"), members=2)
    for node in ("n3", "n4", "n5", "n6"):  # each member tries these first, and ends on n2
        model.nodes[node] = replace(model.nodes["n2"], id=node)
    model.app.fields |= {"constraints": (Constraint("", "distinct_hosts", "true"),)}
    only_nomad_can_tell = {"constraints": (Constraint("${node.unique.id}", "semver", "n2"),)}
    model.edit("db", version=0, copy="job", fields=only_nomad_can_tell, restart=restart)
    model.apply()
    nodes = [model.live(name).node_id for name in model.names("db")]
    assert (len(set(nodes)), "n2" in nodes) == (2, True)


def test_the_clones_that_one_job_mounts_are_made_on_one_node():
    for names in (("a", "b"), ("c", "d"), ("e", "f"), ("g", "h")):
        model = Database(PAIRS[1])
        model.stop()
        app = model.run("copy", [mount(name, "host") for name in names])
        sources = zip(names, model.names(), strict=True)
        model.settle(*(spec(name, "host", {"clone_from": source}) for name, source in sources))
        assert app.is_up, names
