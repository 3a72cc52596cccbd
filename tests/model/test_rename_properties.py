"""The planner against a model cluster, through any history in which volumes change their IDs."""

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from msgspec.structs import replace

from support.model import Model, spec
from support.trial import EVERY_TRIAL
from volward.model.ops import Create, Delete, Deregister, Record, Register, Rename

GRACE = 100.0
IDS = {"csi": ("db", "pg", "sql"), "host": ("data", "logs")}
ALL = IDS["csi"] + IDS["host"]
picks = st.integers(0, 5)
crashes = st.sampled_from([None, None, 1, 2, 3, 4])
policies = st.sampled_from(
    [
        {"recreate": recreate, "on_remove": on_remove, "grace": GRACE}
        for recreate in ("safe", "discard")
        for on_remove in ("delete", "retain")
    ]
)


def one_of(choices, pick):
    choices = list(choices)
    return choices[pick % len(choices)] if choices else None


class Watched(Model):
    """Knows, from the files, which disks their author has given up."""

    def __init__(self):
        super().__init__()
        self.given_up = {}  # disk to the time from which it may go
        self.deletable = set()  # disks whose file has said on_remove = "delete"

    def holders(self, disk):
        return [each for each in self.ids() if self.disk(each) is disk]

    def apply(self, crash_after=None):
        try:
            return super().apply(crash_after)
        finally:
            for file in self.files.values():
                if file.settings.on_remove == "delete":
                    self.deletable.update(map(self.disk, (file.key.id, file.settings.renamed_from)))

    def carry_out(self, op):
        if isinstance(op, Deregister | Delete) and op.volume.key.id in ALL:
            self._loses_an_id(op.volume.key)
        if isinstance(op, Rename) and op.was in ALL and op.volume.name != op.was:
            self._loses_an_id(self.volumes[op.volume.id].key)
        known = list(self.disks.values())
        super().carry_out(op)
        if isinstance(op, Record) and op.entry is None:
            self._spare_its_first_name(op.key.id)
        if isinstance(op, Create) and op.volume.key.id in ALL:
            disk = self.disk(op.volume.key.id)
            assert not (disk in known and disk.data), "a new volume was handed another's data"

    def _spare_its_first_name(self, name):
        """That name leaves the ledger with the entry, a gap that test_renames.py shows."""
        if disk := self.disk(name):
            disk.name = self.live(name).name

    def _loses_an_id(self, key):
        disk, file = self.disk(key.id), self.file(key.id)
        entry = self.entries.get(key._replace(node=""))
        if file:
            former = file.settings.renamed_from
            waits_for_it = former in self.claimed and self.disk(former) is disk
            is_due = entry.intent or not entry.disk or waits_for_it
            assert is_due, "a declared volume lost its ID to another"
            consents = file.settings.recreate == "discard"
        else:
            heirs = [each for each in self.files.values() if each.settings.renamed_from == key.id]
            is_gone = entry is not None and entry.path not in self.files and not heirs
            consents = is_gone and disk in self.deletable
        if consents and self.holders(disk) == [key.id]:
            self.given_up[disk] = self.now + GRACE

    def erase(self, disk_id):
        disk = self.disks[disk_id]
        assert self.holders(disk) == [], "erased under a living ID"
        if disk_id in self.served:
            assert self.given_up.get(disk, float("inf")) <= self.now, "erased without consent"
        super().erase(disk_id)


def test_a_rename_that_is_turned_round_under_a_job_leaves_the_disk_one_id_at_a_time():
    model = Watched()
    model.settle(spec())
    disk = model.disk("db")
    model.rename("db", "sql")
    model.apply(crash_after=2)
    assert model.holders(disk) == ["db", "sql"]
    model.claim("sql")
    model.rename("sql", "db")

    (waiting,) = model.apply().decisions
    assert (waiting.cause, model.holders(disk)) == ("in_use", ["sql"])

    model.claimed.clear()
    assert (model.apply().exit, model.holders(disk), len(model.disks)) == (0, ["db"], 1)


class Renames(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model = Watched()
        self.history = []

    @initialize(policy=policies)
    def start(self, policy):
        self.model.declare(spec("kept"))
        for name in ("db", "data"):
            self.declare(name, policy, None)

    def _declared(self, pick):
        return one_of((each for each in ALL if self.model.file(each)), pick)

    def _unused(self, names, pick):
        model = self.model
        return one_of((n for n in names if not (model.file(n) or f"{n}.hcl" in model.files)), pick)

    def _commit(self):
        self.history.append(dict(self.model.files))

    def _apply(self, crash_after):
        model = self.model
        last = model.apply(crash_after)
        for name in model.ids():
            disk = model.disk(name)
            disk.data = disk.data or object()
        return last

    @rule(name=st.sampled_from(ALL), policy=policies, crash_after=crashes)
    def declare(self, name, policy, crash_after):
        if self._unused([name], 0):
            self._commit()
            kind = "csi" if name in IDS["csi"] else "host"
            self.model.declare(spec(name, kind, policy, parameters={"v": "1"}))
            self._apply(crash_after)

    @rule(old=picks, new=picks, new_name=st.booleans(), keeps_path=st.booleans(), crash=crashes)
    def rename(self, old, new, new_name, keeps_path, crash):
        model, old = self.model, self._declared(old)
        if new := old and self._unused(IDS[model.file(old).key.type], new):
            disk, is_plain = model.disk(old), self._nothing_is_in_the_way(old, new)
            self._commit()
            model.rename(old, new, disk_name=new if new_name else "", keeps_path=keeps_path)
            model.writes.clear()
            self._apply(crash)
            if is_plain and crash is None:
                assert (model.disk(new), model.live(old)) == (disk, None)
                assert [type(op) for op in model.volume_writes] == [Register, Deregister]

    def _nothing_is_in_the_way(self, old, new):
        model = self.model
        is_quiet = all(each.state == "in_sync" and not each.ops for each in model.plan().decisions)
        is_new = not (model.live(new) or model.retired(new))
        return is_quiet and is_new and old in IDS["csi"] and old not in model.claimed

    @rule(pick=picks, version=st.sampled_from("12"), policy=policies, crash_after=crashes)
    def edit(self, pick, version, policy, crash_after):
        if file := self.model.file(self._declared(pick)):
            self._commit()
            volume = replace(file.volume, parameters={"v": version})
            chosen = replace(file.settings, **policy)
            self.model.declare(replace(file, volume=volume, settings=chosen))
            self._apply(crash_after)

    @rule(pick=picks)
    def drop_renamed_from(self, pick):
        if file := self.model.file(self._declared(pick)):
            self._commit()
            self.model.declare(replace(file, settings=replace(file.settings, renamed_from="")))

    @rule(pick=picks, crash_after=crashes)
    def remove(self, pick, crash_after):
        if name := self._declared(pick):
            self._commit()
            self.model.remove(name)
            self._apply(crash_after)

    @precondition(lambda self: len(self.history) > 2)
    @rule(crash_after=crashes)
    def revert(self, crash_after):
        self.model.files = self.history.pop()
        self._apply(crash_after)

    @rule(pick=picks, version=st.sampled_from("12"), policy=policies, disk=picks)
    def edit_and_restore_a_retired_disk(self, pick, version, policy, disk):
        self.edit(pick, version, policy, None)
        name = self._declared(pick)
        if entry := one_of(self.model.retired(name), disk):
            self._commit()
            file = self.model.file(name)
            volume = replace(file.volume, parameters=entry.disk.parameters)
            self.model.declare(replace(file, volume=volume))
            self.model.restore(entry)
            self._apply(None)

    @rule(name=st.sampled_from(ALL))
    def claim_or_release(self, name):
        if self.model.live(name):
            is_claimed = name in self.model.claimed
            self.model.claimed.remove(name) if is_claimed else self.model.claim(name)

    @rule()
    def wait(self):
        self.model.now += 2 * GRACE
        self._apply(None)

    def teardown(self):
        model = self.model
        model.claimed.clear()
        last = self._apply(None)
        for decision in last.decisions:
            assert decision.state in ("in_sync", "blocked", "failed"), decision
            if decision.state == "in_sync":
                assert model.holders(model.disk(decision.key.id)) == [decision.key.id]
        model.writes.clear()
        self._apply(None)
        assert model.writes == []


TestRenames = pytest.mark.long(Renames.TestCase)
TestRenames.settings = settings(
    max_examples=int(settings().max_examples * (2 if EVERY_TRIAL else 0.5)),
    stateful_step_count=25,
    phases=[Phase.generate],
)
