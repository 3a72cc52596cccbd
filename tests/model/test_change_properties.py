"""Histories of a job with several volumes: it never runs on a mix, and each plan tells all.

`Watched` checks both at every write. At the end, `volward history` must have each new disk once.
FAULTS=all draws twenty times as many histories.
"""

import math
from itertools import count

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from support.model import SNAPSHOTTING, mount, spec
from support.trial import EVERY_TRIAL
from support.watched_history import WatchedWithHistory
from volward.model.freeze import Freeze
from volward.model.spec import PerAlloc
from volward.plan.inputs import Policy

EXAMPLES = settings().max_examples // 8 * (40 if EVERY_TRIAL else 1)  # for each layout
DAY = 24 * 3600.0
NAMES = "db", "wal", "logs"
# The types of the job's volumes, and the size of its sets, or 0 for plain volumes.
LAYOUTS = {
    "csi": (("csi", "csi"), 0),
    "host": (("host", "host"), 0),
    "both types": (("csi", "host", "csi"), 0),
    "csi sets": (("csi", "csi"), 2),
    "sets of both types": (("csi", "host"), 2),
}
EDITS = "recreate", "copy", "discard", "erase", "restore", "mistype", "move", "remove", "keep"
PEOPLE = "nothing", "nothing", "write", "stop", "deploy", "wait"
TROUBLES = "none", "none", "freeze", "refusal", "full pool", "failing copy", "slow copy"

_edits = st.one_of(
    st.sampled_from(EDITS).map(lambda edit: (edit,) * len(NAMES)),
    st.tuples(*[st.sampled_from(EDITS)] * len(NAMES)),
    st.sampled_from(["revert", "none"]),
)
_writes = st.integers(0, 40)
# A commit, what a person does, and a pass: its trouble from one write on, and its kill at another.
STEPS = st.tuples(
    _edits, st.sampled_from(PEOPLE), st.sampled_from(TROUBLES), _writes, st.none() | _writes
)


class History:
    def __init__(self, kinds, members, restarts):
        self.model = model = WatchedWithHistory()
        model.plugin = SNAPSHOTTING
        model.policy = Policy(prune=True, copy_image="volward", max_destroy=20)
        self._kinds, self._members = dict(zip(NAMES, kinds, strict=False)), members
        self._serial, self._earlier = count(1), []
        common = {"on_remove": "delete", "restart_jobs": ("app",) * restarts}
        common |= {"per_alloc": PerAlloc(members)} if members else {}
        self._first = {
            name: spec(name, kind, common, **self._first_fields(kind))
            for name, kind in self._kinds.items()
        }
        self._last = dict(self._first)  # also of a file that is removed
        model.settle(spec("lone", parameters={"v": "0"}), *self._first.values())
        mounts = [mount(name, kind, bool(members)) for name, kind in self._kinds.items()]
        self.app = model.run(volumes=mounts, count=members or 1)
        self._snapshots = {
            name: [model.take(each) for each in self._volumes(name)]
            for name, kind in self._kinds.items()
            if kind == "csi"
        }
        model.settle()
        model.write("since the snapshots")
        self.is_stopped_by_hand = False

    def _first_fields(self, kind):
        if kind == "csi":
            return {"parameters": {"v": "0"}}
        return {} if self._members else {"node_id": "n0"}

    def _volumes(self, name):
        return [f"{name}[{index}]" for index in range(self._members)] or [name]

    def commit(self, edits):
        model = self.model
        if edits == "revert" and self._earlier:
            model.files = self._earlier.pop()
        elif isinstance(edits, tuple):
            self._earlier.append(dict(model.files))
            serial = next(self._serial)
            for name, edit in zip(self._kinds, edits, strict=False):
                self._last[name] = model.file(name) or self._last[name]
                if edit == "remove":
                    model.files.pop(f"{name}.hcl", None)
                else:
                    model.declare(self._edited(name, edit, serial))

    def _edited(self, name, edit, serial):
        """Each edit but "keep" needs another disk. It also declares a removed volume again."""
        file, is_csi = self._last[name], self._kinds[name] == "csi"
        if edit == "keep":
            return file
        if is_csi and edit in ("restore", "mistype"):
            *others, last = (f"{each}#{serial}" for each in self._snapshots[name])
            line = *others, last if edit == "restore" else last[1:]
            return replace(file, settings=replace(self._first[name].settings, restore_from=line))
        if is_csi:
            fields = {"parameters": {"v": str(serial)}}
        elif edit in ("move", "discard") and not self._members:
            fields = {"node_id": f"n{serial % 3}"}
        else:
            fields = {"plugin_id": "p" if file.volume.plugin_id == "q" else "q"}
        chosen = {
            "copy": {"copy": "job"},
            "discard": {"recreate": "discard"},
            "erase": {"recreate": "discard", "grace": 0.0},
        }.get(edit, {})
        volume = replace(file.volume, **fields)
        settings = replace(self._first[name].settings, **chosen)
        return replace(file, key=volume.key, volume=volume, settings=settings)

    def act(self, deed):
        model = self.model
        if deed == "write":
            model.write(f"at step {next(self._serial)}")
        elif deed == "wait":
            model.now += DAY + 1
        elif deed in ("stop", "deploy"):
            (model.stop if deed == "stop" else model.deploy)()
            self.is_stopped_by_hand = deed == "stop"

    def apply(self, trouble="none", at=0, kill=None):
        """A trouble ends as the next pass begins."""
        model, writes = self.model, count()
        model.freeze, model.refuses_creates, model.room = None, False, math.inf
        model.failing_copies = set()
        model.finish_copies()
        if trouble == "freeze":
            model.before_write = lambda op: next(writes) == at and self._freeze()
        elif trouble == "refusal":
            model.before_write = lambda op: setattr(model, "refuses_creates", next(writes) >= at)
        elif trouble == "full pool":
            model.room = at % 4
        elif trouble == "failing copy":
            model.failing_copies = {self._volumes(NAMES[at % 2])[-1]}
        elif trouble == "slow copy":
            model.copies_end = "running"
        model.apply(crash_after=kill)
        model.before_write = lambda op: None

    def _freeze(self):
        self.model.freeze = Freeze("ops", "", self.model.now)

    def expect_a_good_end(self):
        """Another change goes ahead whatever holds these volumes, and no job is left stopped."""
        model = self.model
        model.declare(spec("lone", parameters={"v": "1"}))
        self.apply()
        assert model.live("lone").parameters == {"v": "1"}
        assert self.app.current.is_stopped == self.is_stopped_by_hand
        model.expect_each_disk_told_once()


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=EXAMPLES, phases=[Phase.generate])  # shrinking would take minutes
@given(
    restarts=st.sampled_from([True, True, True, False]),
    steps=st.lists(STEPS, min_size=1, max_size=6),
)
def test_no_job_runs_on_a_mix_and_apply_does_only_what_diff_named(layout, restarts, steps):
    tell(layout, restarts, steps)


def step(edits, deed="nothing", trouble="none", at=0, kill=None):
    return (edits,) * len(NAMES) if edits in EDITS else edits, deed, trouble, at, kill


RARE = {
    "the plugin refuses each means for both": (
        "csi",
        [step("copy", "stop", kill=23), step("revert", trouble="refusal", at=5)],
    ),
    "a new disk is left its staging ID": ("csi sets", [step("move", kill=40), step("move")]),
    "a disk that is back is left its retired ID": (
        "csi",
        [step("remove", "stop"), step("recreate", kill=4)],
    ),
    "a swap is under two keys as its file is removed": (
        "host",
        [step("discard", kill=18), step("revert", kill=2), step(("remove", "erase", "keep"))],
    ),
    "a volume without a file would stay behind": (
        "host",
        [step("erase", kill=23), step(("move", "remove", "keep"))],
    ),
    "a grace ends in the middle of a removal": (
        "both types",
        [
            step(("erase", "recreate", "discard"), "stop", kill=12),
            step("remove", kill=18),
            step("remove", "wait"),
        ],
    ),
    "a move follows a swap whose job is still stopped": (
        "both types",
        [step(("keep", "copy", "remove"), kill=18), step("move")],
    ),
    "consent returns in the middle of a swap": (
        "host",
        [step("discard"), step("mistype", "wait", kill=30), step(("mistype", "discard", "keep"))],
    ),
    "a delete that had no answer is waited out": (
        "host",
        [
            step(("remove", "erase", "keep"), kill=14),
            step("discard"),
            step("remove"),
            step("none", "wait"),
        ],
    ),
    "a move is undone under another key": (
        "host",
        [
            step(("recreate", "discard", "keep")),
            step("move", trouble="slow copy"),
            step(("restore", "discard", "keep")),
        ],
    ),
    "a copy is checked again before the change is undone": (
        "sets of both types",
        [
            step("copy", "stop", "full pool", 35),
            step(("move", "keep", "keep"), kill=29),
            step("revert", "deploy"),
        ],
    ),
    "a grace is held only after its end": (
        "host",
        [
            step("discard"),
            step(("recreate", "discard", "keep"), "write", "slow copy"),
            step("move", "wait", "slow copy", kill=33),
            step(("recreate", "discard", "keep"), "write", "slow copy"),
        ],
    ),
    "an edit of all follows a committed change of some": (
        "both types",
        [
            step(("recreate", "restore", "keep"), kill=25),
            step("discard", "nothing", "full pool", 1),
        ],
    ),
    "a job is deployed before a change without its IDs is called off": (
        "csi",
        [
            step(("discard", "recreate", "keep"), "stop", kill=9),
            step(("recreate", "keep", "keep"), "deploy"),
        ],
    ),
    "a removed volume is declared again after an older disk's grace": (
        "both types",
        [step("discard", "stop"), step("remove"), step("revert", "wait"), step("none", "wait")],
    ),
}


@pytest.mark.parametrize(("layout", "steps"), RARE.values(), ids=RARE)
def test_the_same_holds_in_histories_that_are_rarely_drawn(layout, steps):
    tell(layout, True, steps)


def tell(layout, restarts, steps):
    history = History(*LAYOUTS[layout], restarts)
    for edits, deed, *pass_with in steps:
        history.commit(edits)
        history.act(deed)
        history.apply(*pass_with)
    history.expect_a_good_end()
