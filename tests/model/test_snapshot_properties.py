"""Snapshots on a model cluster, through any history of edits, jobs, time, faults and crashes."""

import dataclasses
import math
from itertools import count, pairwise, product

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from support.files import HOUR
from support.model import SNAPSHOTTING, spec
from support.model.snapshots import DENIED, INTERNAL, INVALID, Habits
from support.watched_snapshots import Watched, stem
from volward.model.decision import Exit
from volward.model.schedule import Schedule
from volward.model.spec import PerAlloc, Snapshots
from volward.plan import plan

PLUGINS = {
    "ideal": (SNAPSHOTTING, Habits()),
    "ready later": (SNAPSHOTTING, Habits(asks_in_vain=2)),
    "takes again": (SNAPSHOTTING, Habits(takes_again=True)),
    "pins": (SNAPSHOTTING, Habits(pins=True)),
    "no clones": (replace(SNAPSHOTTING, can_clone=False), Habits(asks_in_vain=1)),
    "leaves half": (replace(SNAPSHOTTING, can_list_snapshots=False), Habits(leaves_half=True)),
}
TROUBLES = {
    "no take": {"take_fails": INTERNAL},
    "take refused": {"take_fails": INVALID},
    "no delete": {"delete_fails": INTERNAL},
    "delete refused": {"delete_fails": INVALID},
    "denied": {"take_fails": DENIED, "delete_fails": DENIED},
    "no clone": {},
    "down": {},
}
RULES = list(product((True, False), (1, 2, None), (True, False)))  # hourly, keep, before_change
NO_PASS = "no pass"


class Story:
    """One volume or one set, and perhaps a copy of it. Each event is a method."""

    def __init__(self, plugin, members, rule):
        self.model = model = Watched()
        self.plugin, self.habits = PLUGINS[plugin]
        self.heal()
        self.past, self.serial = [], count(1)
        chosen = {"on_remove": "delete", "grace": 0.0}
        chosen |= {"per_alloc": PerAlloc(members)} if members else {}
        self.file = spec(settings=chosen, capacity_min=1, parameters={"v": "0"})
        model.settle(spec("kept"), self.file)
        for pick in range(members or 1):
            self.visit(pick)
        self.rule(rule)

    def _commit(self, fields=None, **settings):
        self.past.append(self.file)
        volume = replace(self.file.volume, **(fields or {}))
        self.file = replace(
            self.file, volume=volume, settings=replace(self.file.settings, **settings)
        )
        self.model.declare(self.file)

    def _id(self, pick):
        ids = [each for each in self.model.ids() if each.startswith("db") and self.model.disk(each)]
        return ids[pick % len(ids)] if ids else None

    def _snapshot(self, pick):
        known = [each for each in self.model.records.values() if each.snapshot_id]
        return known[pick % len(known)] if known else None

    # The files

    def rule(self, rule):
        hourly, keep, before_change = rule
        schedule = Schedule(every=HOUR) if hourly else None
        self._commit(snapshots=Snapshots(schedule, keep, before_change))

    def grow(self, _):
        self._commit({"capacity_min": 1 + next(self.serial)})

    def edit(self, how):
        recreate, copy = ("discard", "auto") if how == "discard" else ("safe", how)
        self._commit({"parameters": {"v": str(next(self.serial))}}, recreate=recreate, copy=copy)

    def restore(self, pick):
        snapshot = None if pick is None else self._snapshot(pick)
        self._commit(restore_from=(snapshot.name,) if snapshot else ())

    def revert(self, _):
        if self.past and self.past[-1].key == self.file.key:
            self.file = self.past.pop()
            self.model.declare(self.file)

    def rename(self, _):
        if self.model.file(self.file.key.id) and self.model.plan().exit == Exit.IN_SYNC:
            former, volume = (
                self.file.key.id,
                replace(self.file.volume, id=f"db{next(self.serial)}"),
            )
            settings = replace(self.file.settings, renamed_from=former)
            self.file = replace(self.file, key=volume.key, volume=volume, settings=settings)
            self.model.declare(self.file)

    def add_member(self, _):
        if members := self.file.settings.per_alloc:
            self._commit(per_alloc=PerAlloc(min(3, members.count + 1)))

    def remove(self, _):
        self.model.files.pop(self.file.path, None)

    def clone(self, copy):
        if copy is None:
            self.model.files.pop("copy.hcl", None)
        elif source := self._id(0):
            chosen = {"clone_from": source, "copy": copy, "on_remove": "delete", "grace": 0.0}
            self.model.declare(spec("copy", settings=chosen, capacity_min=1))

    # Jobs, people and time

    def claim(self, pick):
        if volume_id := self._id(pick):
            self.model.claim(volume_id)
            self.model.disk(volume_id).data = self.model.latest[stem(volume_id)] = next(self.serial)

    def release(self, _=None):
        self.model.claimed.clear()

    def visit(self, pick):
        self.claim(pick)
        self.release()

    def take(self, crash_after):
        if volume_id := self._id(0):
            self.model.take(volume_id, crash_after)

    def delete(self, crash_after):
        snapshot, model = self._snapshot(-1), self.model
        if snapshot and snapshot.snapshot_id not in model.world().snapshots_being_restored:
            model.deleted_by_hand.add(snapshot.name)
            model.delete(snapshot.name, crash_after)

    def lose_disk(self, pick):
        in_swap = any(each.intent for each in self.model.entries.values())
        if (volume_id := self._id(pick)) and not (in_swap or self.model.claimed):
            self.model.erase(self.model.deregister(volume_id).external_id)

    def wait(self, hours):
        self.model.now += hours * HOUR

    # The plugin

    def upset(self, trouble):
        self.model.store.habits = dataclasses.replace(self.habits, **TROUBLES.get(trouble, {}))
        self.model.plugin = replace(self.plugin, trouble="down" * (trouble == "down"))
        self.model.refuses_clones = trouble == "no clone"
        self.is_healthy = trouble is None

    def heal(self, _=None):
        self.upset(None)

    # What must hold

    def tell(self, event, argument, crash_after):
        getattr(self, event)(argument)
        if crash_after != NO_PASS and self.model.apply(crash_after, rounds=60):
            self.expect_the_clock_to_be_kept()
        self.expect_the_data()
        self.expect_each_time_once()

    def expect_the_data(self):
        model = self.model
        assert model.store.named.keys() <= model.records.keys(), "a snapshot is not recorded"
        assert {
            n for n, each in model.records.items() if each.is_usable
        } <= model.store.named.keys()
        for volume_id in model.ids():
            if disk := model.disk(volume_id):
                assert disk.data == model.latest.get(stem(volume_id)), volume_id

    def expect_each_time_once(self):
        model = self.model
        for taken in model.scheduled.values():
            for name in model.deleted_by_hand:
                taken.pop(name, None)
            times = sorted(each.time for each in taken.values())
            assert all(b - a > HOUR - 2 for a, b in pairwise(times)), "one time is taken twice"

    def expect_the_clock_to_be_kept(self):
        inputs = self.model.world()
        now = plan(inputs)
        if now.has_work:
            return  # a call has failed, and a new process would send it again

        def at(moment):
            return plan(dataclasses.replace(inputs, now=moment))

        assert not at(min(now.recheck_at - 0.001, inputs.now + 1000 * HOUR)).has_work
        if now.recheck_at < math.inf and self.is_healthy:
            then = at(now.recheck_at)
            assert then.has_work or now.exit != Exit.IN_SYNC
            if not any(each.ops for each in then.decisions):
                assert (then.id, then.exit) == (now.id, now.exit)
        if self.is_healthy and not self.model.deleted_by_hand:
            self._expect_cover()

    def _expect_cover(self):
        model = self.model
        for volume_id in filter(model.disk, model.ids()):
            settings = model.settings(volume_id)
            if settings and settings.snapshots.schedule:
                own = (s for s in model.records.values() if stem(s.volume.id) == stem(volume_id))
                ages = [model.now - s.time for s in own if s.kind == "scheduled"]
                assert min(ages, default=math.inf) <= HOUR, f"{volume_id} is overdue"

    def end(self):
        """Once the faults stop, all that was begun comes to its end."""
        model = self.model
        self.heal()
        self.release()
        for _ in range(30):
            last = model.apply(rounds=60)
            if not any(each.settling for each in last.steps):
                break
        self.tell("wait", 0, NO_PASS)
        assert not any(each.settling for each in last.steps)
        assert not [each for each in model.entries.values() if each.intent]
        unfinished = (each for each in last.decisions if each.state in ("ready", "waiting"))
        assert all(each.key.id == "copy" and each.cause == "in_turn" for each in unfinished)
        origins = {disk.origin for disk in model.disks.values()} if self.habits.pins else ()
        for each in model.records.values():
            is_needed = each.snapshot_id in origins or each.disk not in model.disks
            is_needed |= each.name in self.file.settings.restore_from
            if not is_needed and (model.live(each.volume.id) or not model.file(self.file.key.id)):
                assert each.is_usable, each
                assert each.kind != "copy", each


EVENTS = {
    "wait": (0.5, 1.01, 1.01, 1.01, 25),
    "rule": RULES[:4] + RULES[6:8] + RULES[-1:],
    "grow": (None,) * 3,
    "edit": ("auto", "snapshot", "snapshot", "discard"),
    "restore": (0, -1, -1, -2, None),
    "revert": (None,) * 3,
    "rename": (None,) * 2,
    "add_member": (None,),
    "remove": (None,),
    "clone": ("auto", "snapshot", None),
    "claim": (0, 1),
    "release": (None,) * 2,
    "visit": (0, 0, 1),
    "take": (None, 1, 2),
    "delete": (None, 1, 2),
    "lose_disk": (0,),
    "upset": tuple(TROUBLES),
    "heal": (None,) * 4,
}
THEN = (None,) * 8 + (NO_PASS,) * 2 + tuple(range(1, 13))  # the op before which the pass crashes
# One draw for a whole step, since a draw costs as much as a plan.
steps = st.sampled_from(
    [(event, each, then) for event, some in EVENTS.items() for each in some for then in THEN]
)
starts = st.sampled_from(list(product(PLUGINS, (0, 0, 2), RULES)))


@settings(max_examples=settings().max_examples // 3)
@given(starts, st.lists(steps, min_size=16, max_size=16))
def test_no_history_loses_data_or_a_snapshot_or_takes_one_twice(start, history):
    story = Story(*start)
    for step in history:
        story.tell(*step)
    story.end()
