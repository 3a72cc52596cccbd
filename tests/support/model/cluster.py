"""The model as a whole: what a pass reads of it, the ops that it takes, and volward's commands."""

import dataclasses
from contextlib import suppress
from itertools import count

from support.command import Result
from support.model.backups import Backups
from support.model.copies import Copies
from support.model.files import Files, data, spec
from support.model.jobs import Jobs
from support.model.nodes import Nodes
from support.model.refusals import RefusedError
from support.model.snapshots import TICK, Store
from support.model.volumes import Volumes
from volward.apply.outcome import Outcome
from volward.model import ops
from volward.model.backup_order import Signal
from volward.model.decision import Decision
from volward.model.entry import (
    Abandoned,
)
from volward.model.errors import Fault
from volward.model.ledger import Ledger
from volward.model.live import ClusterState, Inventory, Live
from volward.model.secrets import SecretResolver
from volward.model.snapshot import Catalog, Snapshot
from volward.plan import by_hand, plan, sets
from volward.plan.inputs import PlanInputs, Policy
from volward.plan.snapshots import steps
from volward.report.data import plan as plan_as_json

_NAMED = ops.RecordSnapshot | ops.RecordRun


class CrashError(Exception):
    pass


def _crashing(after):
    done = count()

    def go_on():
        if next(done) == after:
            raise CrashError

    return go_on


def host_cluster():
    """Three nodes, and a volume `kept`, so that a removal never leaves the folder empty."""
    model = Model(nodes=3)
    model.settle(spec("kept"))
    return model


class Model(Nodes, Files, Volumes, Jobs, Copies, Backups):
    planner = staticmethod(plan)

    def __init__(self, nodes=2):
        super().__init__(nodes)
        self.store = Store()  # the plugin's snapshots
        self.entries = {}
        self.records = {}  # of snapshots, by name
        self.takes = {}
        self.frozen = set()  # the IDs of the volumes between their two hooks
        self.full = {}  # the readings of the volumes that are above their `grow`
        self.taken_frozen = {}  # by each snapshot's name, whether the plugin took it between hooks
        self.restarts = {}  # the records of jobs
        self.pin = self.freeze = None
        self.now = 1000.0
        self.policy = Policy(prune=True)
        self.writes = []
        self.before_write = lambda op: None

    def with_data(self, settings=None, **fields):
        """Gives the model itself, with a host volume `data` that holds "rows"."""
        self.settle(data(settings, **fields))
        self.disk("data").data = "rows"
        self.writes.clear()
        return self

    def retired(self, name):
        """The ledger's entries for the disks that were set aside from this ID, oldest first."""
        return [
            e
            for e in self.entries.values()
            if e.retirement and e.former_key.id == name and not isinstance(e, Abandoned)
        ]

    @property
    def catalog(self):
        return Catalog(dict(self.records), dict(self.takes))

    @property
    def volume_writes(self):
        return [op for op in self.writes if not isinstance(op, ops.RecordOp | ops.Evaluate)]

    # What a pass reads

    def world(self, failures=None):
        self._schedule()
        cluster = self._cluster_state()
        ledger = Ledger(dict(self.entries), self.pin, dict(self.restarts), self.freeze)
        inputs = PlanInputs(
            sets.expand(self._desired(), cluster, ledger),
            cluster,
            ledger,
            self.now,
            self.policy,
            SecretResolver(b"k"),
            has_pinned_commit=not self.pin or self._descends_from(self.pin.commit),
            failures=failures or {},
            unfit=frozenset(self.unfit),
            last_versions=self.last_versions,
            snapshots=self.catalog,
            copy_runs=self._copy_runs(),
            jobs={job: self._job_state(job) for job, each in self.restarts.items() if each.stop},
            backups=self._bare_backups(),
            full=self.full,
        )
        return dataclasses.replace(inputs, backups=self._known_backups(inputs))

    def _cluster_state(self):
        by_key = {}
        for volume in self.volumes.values():
            key = volume.key._replace(node="")
            created, index = self.indexes.get(volume.id, (0, 0))
            listed = self._allocations_on(volume) if key.type == "csi" else ()
            by_key[key] = (*by_key.get(key, ()), Live(volume, index, listed, created_index=created))
        return ClusterState(
            by_key,
            csi=Inventory(each for each in self.volumes.values() if each.type == "csi"),
            hosts=Inventory(each for each in self.volumes.values() if each.type == "host"),
            plugins={"p": self.plugin},
            nodes=self._nodes_as_read(),
            backing={"p": frozenset(self.disks)} if self.plugin.can_list else {},
            usage={"default": self._usage()},
        )

    # volward's commands

    def plan(self):
        return self.planner(self.world())

    def decision(self, name="db"):
        (found,) = [each for each in self.plan().decisions if each.key.id == name]
        return found

    def diff(self):
        """The plan, as `diff --format=json` gives it."""
        return self.as_json(self.plan())

    @staticmethod
    def as_json(current):
        return Result(int(current.exit), plan_as_json(current), "")

    def settle(self, *specs):
        """Declares these specs and applies, which must end in sync."""
        self.declare(*specs)
        self.apply()
        return self.diff().expect(0)

    def apply(self, crash_after=None, rounds=40):
        """One pass of a new process. Gives its last plan, or None if it crashed."""
        self._copies_go_stale()  # nobody has watched them end
        try:
            return self._pass(_crashing(crash_after), rounds)
        except CrashError:
            return None
        finally:
            self.unfit.clear()

    def take(self, name="db", crash_after=None):
        """The first step of `snapshot create`. Gives the snapshot's name."""
        live = self.live(name)
        new = Snapshot.of(live.key, live, "manual", self.now)
        with suppress(CrashError):
            self._run(steps.take(self.world(), new), _crashing(crash_after))
        return new.name

    def delete(self, snapshot, crash_after=None):
        """As `snapshot delete` does."""
        with suppress(CrashError):
            self._run(steps.delete(self.world(), self.records[snapshot]), _crashing(crash_after))

    def restore(self, entry, *others):
        """The first step of `retired restore`. A pass takes the others."""
        decisions = by_hand.restore(self.world(), [entry, *others], was_begun=False)
        for op in (op for each in decisions for op in each.ops):
            self.carry_out(op)
        return decisions[0]

    def purge(self, entry):
        """As `retired purge` does. Gives its last decision."""
        failures = {}
        while entry.key in self.entries:
            (decision,) = by_hand.purge(self.world(failures), [entry.key])
            if not decision.ops:
                break
            if failure := self._run(decision, _crashing(None)):
                assert entry.key not in failures
                failures[entry.key] = failure
        return decision

    def plan_to_carry_out(self, inputs):
        return self.planner(inputs)

    def _pass(self, go_on, rounds):
        failures, recorded = {}, set()
        for _ in range(rounds):
            inputs = dataclasses.replace(self.world(failures), just_recorded=frozenset(recorded))
            current = self.plan_to_carry_out(inputs)
            assert all(d.cause for d in current.decisions if d.state not in ("in_sync", "paused"))
            self.pin = current.pin or self.pin
            self.entries |= {each.key: each.entry for each in current.withdrawals}
            due = [each for each in current.steps if each.ops]
            if not due:
                return current
            for decision in due:
                failure = self._run(decision, go_on)
                if failure and failure.fault is not Fault.STALE:
                    failures[decision.key] = failure
                recorded |= {op.name for op in decision.ops if isinstance(op, _NAMED)}
        raise AssertionError(f"still at work after {rounds} rounds: {due}")

    def _run(self, decision, go_on):
        """Up to the first op that fails. A snapshot's answer is saved by a step of its own."""
        outcome = Outcome(decision)
        for op in decision.ops:
            go_on()
            if isinstance(op, ops.TakeTogether):
                return self._take_together(op, outcome, go_on)
            if isinstance(op, ops.RunAfter):
                outcome.take = self._after_hooks(op.take)
                go_on()
                return self._save_answers(outcome)
            try:
                answer = self.carry_out(op)
            except RefusedError as error:
                said = f"the plugin answered {error.code}" if error.code else "refused"
                outcome.failure = ops.OpFailure(op, error.fault, said, code=error.code)
            else:
                self.writes.append(op)
                if isinstance(op, ops.TakeSnapshot):
                    outcome.took(op, answer, (self.now, self.now))
            if isinstance(op, ops.SnapshotOp):
                if not (outcome.failure and self.store.habits.leaves_half):
                    go_on()  # with that failure unheard, nothing could tell half from whole
                outcome.may_have_happened = outcome.failure is None
                self._save_answers(outcome)
            if outcome.failure:
                break
        return outcome.failure

    def _save_answers(self, outcome, go_on=lambda: None):
        for record in list(outcome.answers(self.catalog, self.backup_runs)):
            go_on()
            self.carry_out(record)
        return outcome.failure

    def _take_together(self, op, outcome, go_on):
        outcome.take = op.take
        held = {key.id for key, hooks in op.take.hooks if hooks.before and self._has_job(key)}
        outcome.hooks = "ran" if held else "idle" if op.take.hooks else ""
        self.frozen |= held
        for shot in op.shots:
            go_on()
            own = outcome.shots[shot.name] = Outcome(Decision(shot.volume.key, ops=(shot,)))
            try:
                if isinstance(shot, ops.TakeSnapshot):
                    own.took(shot, self.carry_out(shot), (self.now, self.now))
                else:
                    self.carry_out(shot)
            except RefusedError as error:
                said = f"the plugin answered {error.code}" if error.code else "refused"
                own.failure = ops.OpFailure(shot, error.fault, said, code=error.code)
                outcome.take = op.take.failed(said, by_hook=False)
                outcome.failure = ops.OpFailure(op, Fault.REFUSED, said)
                break
            self.writes.append(shot)
            self.now += TICK
        go_on()
        outcome.take, outcome.taken_between = self._after_hooks(outcome.take), (self.now, self.now)
        return self._save_answers(outcome, go_on)

    def _has_job(self, key):
        return bool(self._usage().holders(self.live(key.id)))

    def _after_hooks(self, take):
        self.frozen -= {key.id for key, hooks in take.hooks if hooks.after}
        return take.after_done()

    # Ops

    def carry_out(self, op):
        """Raises `RefusedError` where Nomad or a plugin would refuse the op."""
        self.before_write(op)
        if isinstance(op, ops.RecordOp):
            return self._record(op)
        if isinstance(op, ops.SnapshotOp):
            return self._on_snapshot(op)
        (self._on_job if isinstance(op, ops.JobOp) else self._on_volume)(op)
        self._place()
        return None

    def _record(self, op):
        match op:
            case ops.Record(key, value):
                table = self.entries
            case ops.RecordRestart(key, value):
                table = self.restarts
            case ops.RecordTake(key, value):
                table = self.takes
            case ops.RecordSeries(key, value):
                table = self.series
            case ops.RecordRun(key, value):
                table = self.backup_runs
                self.now += TICK  # an attempt's name comes from the time
            case ops.RecordBackups():
                self._record_backups(op)
                return
            case ops.RecordSnapshot(key, value):
                table = self.records
                self.now += TICK if value else 0  # a snapshot's name comes from the time
            case _:
                raise NotImplementedError(f"the model does not know the op {op!r}")
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value

    def _on_volume(self, op):
        match op:
            case ops.Create(volume, nodes) if volume.type == "host":
                self._create_on_a_node(volume, nodes)
            case ops.Create(volume):
                self._create(volume)
            case ops.TakeClone(volume, name):
                self.taken_frozen.setdefault(name, bool(self.frozen))
                self._create(volume)
            case ops.Register(volume):
                self._expect_unused(volume.id, op.unused_since)
                self._register(volume)
            case ops.VetUnused(volume, since):
                self._expect_unused(volume.id, since)
            case ops.Update() if op.from_plugin:
                self._hand_to_another_plugin(op)
            case ops.Update(volume):
                self._update(volume)
            case ops.Deregister() | ops.Delete():
                self._take_away(op)
            case ops.Rename():
                self._rename(op)
            case ops.FreeName(volume, name):
                self._free_name(volume, name)
            case _:
                self._on_copy(op)

    def _on_copy(self, op):
        match op:
            case ops.StartCopy(_, job):
                self._start_copy(job)
            case ops.SignalCopy(_, job, signal):
                self._signal(job, signal)
            case ops.LastPass(volume, name, job):
                self.taken_frozen[name] = volume.key.id in self.frozen
                self._signal(job, Signal("go", "ran"))
            case ops.EndCopy():
                self._end_copy(op)
            case ops.VetCopy() | ops.Evaluate():
                pass  # the token may submit jobs, and the model places a job without being asked
            case _:
                raise NotImplementedError(f"the model does not know the op {op!r}")

    def _on_snapshot(self, op):
        match op:
            case ops.TakeSnapshot(volume, name):
                have = self.volumes.get(volume.id)
                if have is None or have.storage != volume.storage:
                    raise RefusedError(Fault.STALE)
                if (disk := self.disks.get(have.external_id)) is None:
                    raise RefusedError(Fault.GONE, "NotFound")
                if name not in self.store.named:
                    self.taken_frozen[name] = volume.id in self.frozen
                return self.store.take(name, have.external_id, disk, self.now)
            case ops.DeleteSnapshot(_, name):
                return self.store.delete(name, self.disks.values())
            case _:
                raise NotImplementedError(f"the model does not know the op {op!r}")
