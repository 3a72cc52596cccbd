"""The plan cache plans only what has changed, and gives the full plan, after any history."""

import dataclasses
from itertools import count, product

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test
from msgspec.structs import replace

from model import test_planner_properties, test_rename_properties, test_snapshot_properties
from support.model import PLUGIN, SNAPSHOTTING, Model, job, spec
from volward.model.freeze import Freeze
from volward.model.history import Commit
from volward.model.schedule import Schedule
from volward.model.spec import Origin, PerAlloc, Snapshots
from volward.model.usage import Claim
from volward.plan import plan
from volward.reconcile import cache
from volward.reconcile.cache import PlanCache

HOURLY = Snapshots(Schedule(every=3600.0), keep=2)
CLAIM = Claim("allocation", "app")
COMMIT = Commit("abc")


class Compared:
    """A planner that keeps its cache, also from one model to the next."""

    def __init__(self):
        self.cache, self.spared, self._earlier = PlanCache(), 0, {}

    def __call__(self, inputs):
        cached = self.cache.plan(inputs, to_carry_out=True)
        assert cached == plan(inputs) == PlanCache().plan(inputs, to_carry_out=True)
        self.spared += sum(self._earlier.get(each.key) is each for each in cached.decisions)
        self._earlier = {each.key: each for each in cached.decisions}
        return cached


@pytest.fixture
def compared(monkeypatch):
    monkeypatch.setattr(Model, "planner", checked := Compared())
    yield checked
    assert checked.spared


class Story:
    """Each event is a method, which takes a volume's name."""

    def __init__(self):
        self.model, self.serial = Model(), count(2)
        self.model.plugin = replace(PLUGIN, can_snapshot=True)
        self.model.settle(
            spec("a", capacity_min=1, settings={"restart_jobs": ("app",)}),
            spec("b", capacity_min=1, settings={"snapshots": HOURLY, "on_remove": "delete"}),
            spec("c", capacity_min=1, settings={"recreate": "discard", "grace": 5000.0}),
            spec("like-c", capacity_min=7, settings={"recreate": "discard", "grace": 5000.0}),
            spec("set", settings={"per_alloc": PerAlloc(2)}),
        )

    def _edit(self, name, rules=None, **fields):
        file = self.model.file(name) or spec(name, capacity_min=1)
        rules = replace(file.settings, **(rules or {}))
        self.model.declare(replace(file, volume=replace(file.volume, **fields), settings=rules))

    def _by_hand(self, name, new_id="", **fields):
        if live := self.model.live(name):
            self.model.volumes[new_id or name] = replace(live, id=new_id or name, **fields)

    def grow(self, name):
        self._edit(name, capacity_min=next(self.serial))

    def change(self, name):
        self._edit(name, parameters={"v": str(next(self.serial))})

    def revert(self, name):
        self._edit(name, parameters={})

    def schedule(self, name):
        self._edit(name, {"snapshots": HOURLY})

    def consent(self, name):
        self._edit(name, {"on_remove": "delete"})

    def remove(self, name):
        self.model.files.pop(f"{name}.hcl", None)

    def break_file(self, name):
        self.model.broken ^= {f"{name}.hcl"}

    def deregister(self, name):
        self.model.volumes.pop(name, None)

    def twin(self, name):
        self._by_hand(name, "twin")

    def folder(self, name):
        self._by_hand(name, context={"server": "s", "subdir": name})

    def within(self, name):
        self._by_hand(name, "inner", external_id=f"s##{name}/inner#")

    def tidy(self, _):
        self.deregister("twin")
        self.deregister("inner")

    def snapshot(self, name):
        if self.model.live(name):
            self.model.take(name)

    def run(self, name):
        if "app" not in self.model.apps:
            self.model.run(volumes=(name,))

    def stick(self, _):
        self.model.stuck = not self.model.stuck

    def plugin_down(self, _):
        plugin = self.model.plugin
        self.model.plugin = replace(plugin, trouble="" if plugin.trouble else "down")

    def other_source(self, _):
        self.model.origin = Origin("" if self.model.origin.remote else "other", (".",))

    def freeze(self, _):
        self.model.freeze = None if self.model.freeze else Freeze("me", "", self.model.now)

    def wait(self, _):
        self.model.now += 2000


EVENTS = [name for name in vars(Story) if not name.startswith("_")]
STEPS = st.sampled_from(list(product(EVENTS, "abc", (None, None, 0, 1, 3))))


def test_after_any_history_it_equals_the_full_plan(compared):
    @settings(max_examples=settings().max_examples // 2)
    @given(st.lists(STEPS, min_size=12, max_size=12))
    def check(history):
        story = Story()
        for event, name, crash_after in history:
            getattr(story, event)(name)
            story.model.apply(crash_after, rounds=60)

    check()


@pytest.mark.long
@pytest.mark.parametrize("story", [test_planner_properties.Story, test_rename_properties.Renames])
def test_it_does_so_through_the_histories_of_recreates_and_renames(compared, story):
    examples = settings().max_examples // 5
    chosen = settings(max_examples=examples, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(story, settings=chosen)


@pytest.mark.long
def test_it_does_so_through_the_histories_of_snapshots(compared):
    stories = test_snapshot_properties

    @settings(max_examples=settings().max_examples // 5)
    @given(stories.starts, st.lists(stories.steps, min_size=16, max_size=16))
    def check(start, history):
        story = stories.Story(*start)
        for step in history:
            story.tell(*step)

    check()


@pytest.fixture
def planned(monkeypatch):
    """The IDs of the volumes that the cache has handed to the rules."""
    ids = []

    def watched(inputs):
        ids.extend(each.key.id for each in inputs.to_plan)
        return plan(inputs)

    monkeypatch.setattr(cache, "plan", watched)
    return ids


def many_in_sync(**rules):
    """No two have the same size or parameters."""
    model = Model()
    model.plugin = SNAPSHOTTING
    model.settle(
        *(
            spec(f"v{n}", capacity_min=n + 1, parameters={"n": str(n)}, settings=rules)
            for n in range(20)
        )
    )
    return model


def test_a_first_plan_hands_the_rules_one_of_many_alike_volumes(planned):
    inputs = many_in_sync().world()
    assert PlanCache().plan(inputs, to_carry_out=False) == plan(inputs)
    assert planned == ["v0"]


@pytest.mark.parametrize("rules", [{}, {"snapshots": HOURLY}], ids=["plain", "scheduled"])
def test_one_edit_among_many_plans_one_volume(planned, rules):
    model, compared = many_in_sync(**rules), Compared()
    compared(model.world())
    model.declare(spec("v7", capacity_min=50, parameters={"n": "7"}, settings=rules))
    model.jobs.append(job(1, "other"))
    model.pin = replace(model.pin, commit="newer")
    model.now += 60
    planned.clear()
    assert compared.cache.plan(model.world(), to_carry_out=True) == plan(model.world())
    assert planned == ["v7"]


@pytest.mark.parametrize("seconds", [4000, -500], ids=["a snapshot is due", "clock set back"])
def test_time_alone_outdates_the_decision_of_a_volume_with_snapshots(seconds):
    model, compared = many_in_sync(snapshots=HOURLY), Compared()
    before = compared(model.world())
    model.now += seconds
    assert compared(model.world()).snapshot_steps != before.snapshot_steps


@pytest.mark.parametrize(
    "news",
    [
        {"lost_claims": {spec("v7").key: (CLAIM,)}},
        {"unrecorded_edits": {spec("v7").key: COMMIT}},
    ],
    ids=["lost claim", "unrecorded edit"],
)
def test_news_of_a_volume_from_outside_its_facts_outdates_its_decision(news):
    inputs, compared = many_in_sync().world(), Compared()
    before = compared(inputs)
    assert compared(dataclasses.replace(inputs, **news)).decisions != before.decisions
    assert compared(inputs) == before
