"""The planner against a model cluster, through any history of edits, faults and accidents."""

import re
from collections import defaultdict
from itertools import count, product

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from support.model import PLUGIN, Model, spec
from support.trial import EVERY_TRIAL
from volward.model.ops import LONGEST_CALL, Create, Deregister, FreeName, Rename

GRACE = 100.0
KINDS = {"a": "csi", "b": "csi", "h": "host"}
names = st.sampled_from(["a", "a", "b", "h"])
CHOICES = {
    "version": "pq",
    "size": (1, 2, 3),
    "capped": (False, True),
    "secret": ("", "x", "y"),
    "recreate": ("safe", "discard", "discard", "never"),
    "on_remove": ("retain", "delete"),
    "paused": (False, False, False, True),
}
# One draw for a whole file, since a draw costs as much as a plan.
files = st.sampled_from(list(product(*CHOICES.values()))).map(
    lambda chosen: dict(zip(CHOICES, chosen, strict=True))
)


class Watched(Model):
    """Knows, from the files alone, which data their author has given up."""

    def __init__(self):
        super().__init__()
        self.given_up = {}  # disk to the time from which it may go
        self.deletable = set()  # names whose file has said on_remove = "delete"
        self.tokens = {}  # to the disk for which each was printed
        self.clones = defaultdict(set)  # of each disk, also once they are erased

    def carry_out(self, op):
        if isinstance(op, Deregister) and op.volume.key.id in KINDS:
            self.loses_its_id(op.volume)
        if isinstance(op, Rename) and op.was in KINDS and op.volume.name != op.was:
            self.loses_its_id(self.volumes[op.volume.id])
        super().carry_out(op)
        if isinstance(op, Create) and op.volume.clone_id:
            self.clones[op.volume.clone_id].add(self.volumes[op.volume.id].external_id)

    def with_copies(self, disk_id):
        return {disk_id}.union(*map(self.with_copies, self.clones[disk_id]))

    def loses_its_id(self, volume):
        if self._consents(volume.key.id, volume):
            self.given_up.setdefault(volume.storage[1], self.now + GRACE)

    def _consents(self, name, have):
        file = self.files.get(f"{name}.hcl")
        if f"{name}.hcl" in self.broken:
            return False
        if file is None:
            return name in self.deletable and not self.broken and bool(self.files)
        want, settings = file.volume, file.settings
        if settings.paused or settings.recreate == "never":
            return False
        if any(self.tokens[token] == have.storage[1] for token in settings.discard_once):
            return True
        edited = (
            (want.parameters != have.parameters)
            if have.type == "csi"
            else (want.plugin_id != have.plugin_id)
        )
        return (
            edited and settings.recreate == "discard" and not 0 < want.capacity_max < have.capacity
        )

    def erase(self, disk_id):
        if disk_id in self.served and disk_id in self.disks:
            assert self.given_up.get(disk_id, float("inf")) <= self.now, "erased without consent"
        super().erase(disk_id)


class Story(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model = Watched()
        self.history = []
        self.data = {}  # name to the disk that its job last wrote to, and what
        self.ledger_lost = False
        self.writes = count()

    @initialize(first=st.tuples(files, files, files))
    def start(self, first):
        for name, file in zip(KINDS, first, strict=True):
            self.edit(name, file | {"paused": False})
        self._apply(None)
        for name in KINDS:
            self.claim(name)
            self.release(name)

    @rule(name=names, file=files)
    def edit(self, name, file):
        kind = KINDS[name]
        fields = {"plugin_id": file["version"]}
        if kind == "csi":
            literal = file["secret"] and file["on_remove"] == "retain"
            fields = {
                "parameters": {"v": file["version"]},
                "secrets": {"k": file["secret"]} if literal else {},
            }
        chosen = {key: file[key] for key in ("recreate", "on_remove", "paused")} | {"grace": GRACE}
        if kind == "host":
            chosen["copy"] = "clone"  # rules out a copy job, so that the plan offers a token
        most = file["size"] * (file["capped"] or kind == "host")
        self._commit(
            spec(name, kind, chosen, capacity_min=file["size"], capacity_max=most, **fields)
        )

    def _commit(self, new):
        self.history.append(dict(self.model.files))
        self.model.declare(new)

    @rule(name=names)
    def paste_token(self, name):
        file, live = self.model.files.get(f"{name}.hcl"), self.model.live(name)
        advice = " ".join(d.advice for d in self.model.plan().decisions if d.key.id == name)
        if file and live and (found := re.search('discard_once = "(.*)"', advice)):
            self.model.tokens[found[1]] = live.storage[1]
            self._commit(replace(file, settings=replace(file.settings, discard_once=(found[1],))))

    @rule(name=names)
    def remove(self, name):
        self.history.append(dict(self.model.files))
        self.model.files.pop(f"{name}.hcl", None)

    @precondition(lambda self: len(self.history) > 3)
    @rule()
    def revert(self):
        self.model.files = self.history.pop()

    @rule(name=names)
    def break_or_mend(self, name):
        self.model.broken ^= {f"{name}.hcl"}

    @rule(name=names)
    def claim(self, name):
        if disk := self.model.disk(name):
            disk.data = name, next(self.writes)
            self.data[name] = self.model.live(name).storage[1], disk.data
            self.model.claim(name)

    @rule(name=names)
    def release(self, name):
        self.model.claimed.discard(name)

    @rule(name=names, with_disk=st.booleans())
    def delete_by_hand(self, name, with_disk):
        if (live := self.model.live(name)) and name not in self.model.claimed:
            self.model.loses_its_id(self.model.deregister(name))
            if with_disk or live.type == "host":
                self.model.disks.pop(live.storage[1], None)
            if (
                with_disk
                or live.type == "host"
                or live.key._replace(node="") not in self.model.entries
            ):
                self.data.pop(name, None)

    @rule()
    def lose_ledger(self):
        self.model.entries, self.model.pin, self.ledger_lost = {}, None, True

    @rule(seconds=st.sampled_from([GRACE / 2, GRACE * 2]))
    def wait(self, seconds):
        self.model.now += seconds

    @rule(down=st.booleans(), refuses=st.booleans())
    def upset_plugin(self, down, refuses):
        self.model.plugin = replace(PLUGIN, trouble="down" * (down and not refuses))
        self.model.refuses_creates = refuses

    @rule(crash_after=st.integers(0, 7))
    def crash(self, crash_after):
        self._apply(crash_after)

    @rule(file=st.none() | files, crash_after=st.integers(1, 5), with_disk=st.booleans())
    def delete_by_hand_in_mid_step(self, file, crash_after, with_disk):
        self._apply(None)
        if file:
            self.edit("a", file)
        else:
            self.remove("a")
        self._apply(crash_after)
        self.delete_by_hand("a", with_disk)

    @rule()
    def converge(self):
        self._apply(None)
        self.model.writes.clear()
        self._apply(None)
        # Each pass tries a refused create again, and first has the node free its name.
        retried = FreeName if self.model.refuses_creates else ()
        assert [op for op in self.model.writes if not isinstance(op, retried)] == []

    def _apply(self, crash_after):
        model = self.model
        for path, file in model.files.items():
            if path not in model.broken and file.settings.on_remove == "delete":
                model.deletable.add(file.key.id)
        last = model.apply(crash_after)
        for path, file in model.files.items():
            if last and path not in model.broken and file.settings.on_remove == "retain":
                model.deletable.discard(file.key.id)
        return last

    @invariant()
    def a_job_finds_its_latest_data_unless_that_was_given_up(self):
        for name, (written, data) in self.data.items():
            disk = self.model.disk(name)
            if disk and disk.data != data and not self.ledger_lost:
                given_up = self.model.given_up.keys() & self.model.with_copies(written)
                assert given_up or written not in self.model.disks

    @invariant()
    def there_is_no_twin(self):
        assert (
            sum(
                each.name == "h" and bool(each.capabilities) for each in self.model.volumes.values()
            )
            <= 1
        )

    def teardown(self):
        """Once the faults stop, one pass does all that can be done, and then nothing is written."""
        model = self.model
        model.plugin, model.refuses_creates = PLUGIN, False
        model.claimed, model.broken = set(), set()
        self._apply(None)
        model.now += LONGEST_CALL  # in which a delete that had no answer may still land
        last = self._apply(None)
        # A literal secret is gone with its file, so a swap that needs it cannot end.
        stuck = {
            key
            for key, entry in model.entries.items()
            if entry.intent and entry.applied.secrets and entry.path not in model.files
        }
        for decision in last.decisions:
            assert decision.state != "ready"
            assert decision.state != "waiting" or decision.key in stuck
            if decision.state == "in_sync" and decision.key.id in KINDS:
                want, have = model.files[decision.file].volume, model.live(decision.key.id)
                assert have.parameters == want.parameters
                assert have.capacity >= want.capacity_min
        if not any(each.settings.paused for each in model.files.values()):
            named = {each.external_id for each in model.volumes.values()}
            for entry in model.entries.values():
                assert not entry.intent or entry.key in stuck
                if entry.retirement and entry.disk.external_id in model.disks:
                    assert entry.disk.external_id in named, "a retired disk has no name in Nomad"
        model.writes.clear()
        self._apply(None)
        assert model.writes == []


def begun():
    story = Story()
    first = dict(zip(CHOICES, ("p", 1, False, "", "discard", "retain", False), strict=True))
    story.start((first,) * len(KINDS))
    return story, first


def test_a_lost_host_volume_whose_create_is_refused_ends_quiet_once_it_is_made():
    story, first = begun()
    story.edit("h", first | {"version": "q"})
    story.converge()
    story.upset_plugin(down=False, refuses=True)
    story.delete_by_hand("h", with_disk=True)
    story.converge()
    story.teardown()
    assert story.model.disk("h")


def test_a_new_host_volume_that_had_the_name_and_no_capabilities_yet_is_given_up():
    story, first = begun()
    old = story.model.disk("h")
    story.edit("h", first | {"version": "q"})
    story.crash(7)
    new = story.model.disk("h")
    assert (new is old, story.model.live("h").capabilities) == (False, ())
    story.edit("h", first)
    story.converge()
    assert (story.model.disk("h"), new in story.model.disks.values()) == (old, False)


def test_no_history_loses_data_and_each_ends_quiet():
    examples = settings().max_examples * (10 if EVERY_TRIAL else 1)
    chosen = settings(max_examples=examples, stateful_step_count=40, phases=[Phase.generate])
    run_state_machine_as_test(Story, settings=chosen)
