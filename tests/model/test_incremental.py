"""Planning only what may have changed gives the full plan, after any history."""

from itertools import count, product

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test
from msgspec.structs import replace

from model import test_planner_properties, test_rename_properties, test_snapshot_properties
from support.model import PLUGIN, Model, spec
from volward.model.freeze import Freeze
from volward.model.schedule import Schedule
from volward.model.spec import Origin, PerAlloc, Snapshots
from volward.plan import plan, planner
from volward.plan.incremental import Memo, replan

HOURLY = Snapshots(Schedule(every=3600.0), keep=2)


class Compared:
    """A planner that keeps its memo, also from one model to the next."""

    def __init__(self):
        self.memo, self.spared = Memo(), 0

    def __call__(self, inputs):
        earlier = self.memo.decisions
        partial, self.memo = replan(inputs, self.memo)
        assert partial == plan(inputs) == replan(inputs, Memo())[0]
        self.spared += sum(earlier.get(each.key) is each for each in partial.decisions)
        return partial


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


def test_one_edit_among_many_plans_one_volume(compared, monkeypatch):
    model, planned, declared = Model(), [], planner._declared
    model.settle(*(spec(f"v{number}", capacity_min=1) for number in range(20)))
    model.declare(spec("v7", capacity_min=2))

    def watched(inputs, file, *others):
        planned.append(file.key.id)
        return declared(inputs, file, *others)

    monkeypatch.setattr(planner, "_declared", watched)
    replan(model.world(), compared.memo)
    assert planned == ["v7"]
