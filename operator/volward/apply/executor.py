"""Runs decisions on worker threads. The executor outlives a pass, as a call can take minutes."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from volward.apply.outcome import Outcome
from volward.apply.steps import SLOW_AFTER, Steps
from volward.apply.takes import Turns
from volward.cluster.client import Nomad
from volward.cluster.usage import UsageReader
from volward.model.decision import Decision, Plan
from volward.model.entry import Entry
from volward.model.errors import VolwardError
from volward.model.live import ClusterState
from volward.model.ops import (
    CALLS_PER_PLUGIN,
    BackupRecordOp,
    Call,
    Create,
    Delete,
    DeleteSnapshot,
    Deregister,
    Evaluate,
    HoldJob,
    JobOp,
    Op,
    Record,
    RecordOp,
    RecordRestart,
    RecordSnapshot,
    RecordTake,
    Rename,
    RunAfter,
    SnapshotOp,
    StopJob,
    StopMember,
    TakeTogether,
    VolumeOp,
    is_background,
)
from volward.model.secrets import SecretResolver
from volward.model.units import Clock
from volward.model.volume import STAGING_PREFIX, Key
from volward.state.ledger import LedgerStore


class _Lane(NamedTuple):
    """The ops that share workers."""

    type: str = ""
    plugin_id: str = ""
    # Snapshots that nobody waits for go one at a time, since each holds Nomad's lock on the plugin.
    background: bool = False

    @classmethod
    def of(cls, op: VolumeOp) -> "_Lane":
        return cls(op.volume.type, op.volume.plugin_id, is_background(op))


_HOOKS = _Lane("hooks")  # a lane of their own, so that a hung hook holds up no job's start


class LeaseLostError(VolwardError):
    def __init__(self) -> None:
        super().__init__("the lease on the lock ran out, so writing stopped; the next pass goes on")


@dataclass(frozen=True)
class _Task:
    """One decision's ops, from when they are queued until their outcome is collected."""

    steps: Steps
    future: Future[Outcome]
    first: VolumeOp | None
    cluster: ClusterState  # as the decision was planned from
    entries: dict[Key, Entry | None]  # the entries that the task may overwrite, as at its start


class Executor:
    """Runs ops with a pool of workers for each plugin, so a hung plugin holds up no other."""

    def __init__(
        self,
        nomad: Nomad,
        ledger: LedgerStore,
        usage: UsageReader,
        may_write: Callable[[], bool],
        wake: threading.Event,
        clock: Clock = time.time,
    ) -> None:
        self._nomad, self._ledger, self._usage, self._clock = nomad, ledger, usage, clock
        self._may_write = may_write
        self.wake = wake  # set when a plugin's workers run out of work, or a slow call ends
        self.abort = threading.Event()  # ends the takes under way, each with its `after` hooks
        self._turns = Turns()
        self.sender = uuid.uuid4().hex
        self.running: dict[Key, _Task] = {}  # by each decision's subject
        self._workers: dict[_Lane, ThreadPoolExecutor] = {}
        self._queued: Counter[_Lane] = Counter()
        self._counting = threading.Lock()
        self._recorded: list[Outcome] = []  # of decisions that had nothing but records
        self._wanted: dict[Key, tuple[Op, ...]] = {}  # the ops that the newest plan has
        self._ops_left: dict[Key, tuple[Op, ...]] = {}  # of tasks stopped between two ops
        self._cut_off: dict[Key, Call] = {}  # calls that may go on, though their task has ended
        self._planned = threading.Event()
        self._planned.set()

    def start(
        self,
        decisions: Iterable[Decision],
        secrets: SecretResolver,
        revision: str,
        cluster: ClusterState,
    ) -> None:
        """Queue these decisions' ops, after saving all their leading records together."""
        work = [(each, tuple(takewhile(_is_record, each.ops))) for each in decisions]
        self.save(op for _, leading in work for op in leading if isinstance(op, RecordOp))
        evaluated: set[Op] = set()
        for decision, leading in work:
            ops = self._resumed(decision.subject, decision.ops[len(leading) :])
            if not any(isinstance(op, VolumeOp) for op in ops):
                # The members of a set all wake the same job.
                ops = tuple(op for op in ops if not (isinstance(op, Evaluate) and op in evaluated))
                evaluated.update(op for op in ops if isinstance(op, Evaluate))
            if ops:
                permits = partial(self._permits, decision.subject)
                steps = Steps(
                    self._nomad,
                    self._usage,
                    permits,
                    secrets,
                    decision,
                    revision,
                    self._clock,
                    cluster,
                    self._turns,
                    self.abort,
                )
                self._queue(steps, ops, cluster)
            else:
                self._recorded.append(Outcome(decision))
                self.wake.set()

    def save(self, records: Iterable[RecordOp]) -> None:
        records = list(records)
        if records and not self._may_write():
            raise LeaseLostError
        # A take is open on record for as long as the records of its snapshots are unsettled.
        takes = {op.name: op.take for op in records if isinstance(op, RecordTake)}
        if opened := {name: take for name, take in takes.items() if take and take.is_open}:
            self._ledger.save_takes(opened)
        if snapshots := {op.name: op.snapshot for op in records if isinstance(op, RecordSnapshot)}:
            self._ledger.save_snapshots(snapshots)
        if closed := {name: take for name, take in takes.items() if name not in opened}:
            self._ledger.save_takes(closed)
        if entries := {op.key: op.entry for op in records if isinstance(op, Record)}:
            self._ledger.save(entries)
        if restarts := {op.job: op.restart for op in records if isinstance(op, RecordRestart)}:
            self._ledger.save_restarts(restarts)
        self._ledger.backups.save([op for op in records if isinstance(op, BackupRecordOp)])

    def collect(self, wanted_back: Collection[Key] = ()) -> list[Outcome]:
        """Save the records that the ended tasks have left, and return the tasks' outcomes.

        A volume that was `wanted_back` during its delete keeps its entry, so that the loss is
        reported.
        """
        ended = [key for key, task in self.running.items() if task.future.done()]
        outcomes, self._recorded = self._recorded, []
        records: list[RecordOp] = []
        for task in map(self.running.pop, ended):
            outcome = task.steps.outcome if task.future.cancelled() else task.future.result()
            outcomes.append(outcome)
            self._ops_left |= {outcome.decision.subject: outcome.left} if outcome.left else {}
            undo = () if outcome.may_have_happened else outcome.decision.undo
            # An entry that was written meanwhile is newer than what this task knows.
            entries = self._ledger.current.entries
            too_late = outcome.decision.action == "delete" and outcome.decision.key in wanted_back
            own = undo if too_late else (*outcome.records, *undo)
            if outcome.was_cut_off:  # guard: cut-off-call-may-land
                call = self._call(outcome.decision.subject, task, task.first)
                self._cut_off[call.key] = call
            records += (
                op
                for op in own
                if not isinstance(op, Record) or entries.get(op.key) == task.entries[op.key]
            )
            records += outcome.answers(self._ledger.snapshots, self._ledger.backups.runs)
        self.save(records)
        return outcomes

    @property
    def running_takes(self) -> frozenset[str]:
        firsts = (task.first for task in self.running.values())
        return frozenset(op.take.name for op in firsts if isinstance(op, TakeTogether))

    def end_takes(self) -> None:
        """Abort the takes and await their `after` hooks, so that an exit leaves no job paused."""
        self.abort.set()
        takes = (t.future for t in self.running.values() if isinstance(t.first, TakeTogether))
        wait([future for future in takes if not future.cancel()])

    @property
    def has_outcomes(self) -> bool:
        return any(task.future.done() for task in self.running.values())

    # The newest plan rules

    def expect_plan(self) -> None:
        """Hold back every delete, deregister and job stop until `follow` or `suspend`."""
        self._planned.clear()

    def follow(self, plan: Plan) -> bool:
        """Drop the steps that this plan no longer has. Return whether a queued step was dropped."""
        self._wanted = {each.subject: each.ops for each in plan.steps if each.ops}
        if self._ops_left:
            unfinished = {each.subject for each in plan.steps if each.state != "in_sync"}
            self._ops_left = {key: ops for key, ops in self._ops_left.items() if key in unfinished}
        dropped = [
            task.future.cancel()
            for key, task in self.running.items()
            if task.first and task.first not in self._wanted.get(key, ())
        ]
        self._planned.set()
        return any(dropped)

    @property
    def queued_deletes(self) -> frozenset[str]:
        """The snapshots marked for a delete that is still queued, and so can be taken back."""
        queued = (t for t in self.running.values() if not (t.future.running() or t.future.done()))
        firsts = (task.first for task in queued if task.steps.outcome.decision.undo)
        return frozenset(op.name for op in firsts if isinstance(op, DeleteSnapshot))

    def suspend(self) -> None:
        """Send no new call until the next `follow`. The calls that have been sent go on."""
        self._wanted = {}
        self.cancel_queued()
        self._planned.set()

    def cancel_queued(self) -> None:
        for task in self.running.values():
            task.future.cancel()

    def _permits(self, key: Key, op: VolumeOp | JobOp) -> bool:
        if isinstance(op, Delete | Deregister | DeleteSnapshot | StopJob | HoldJob | StopMember):
            self._planned.wait()
        if op not in self._wanted.get(key, ()):  # guard: newest-plan-rules
            return False
        return self._may_write()  # guard: no-write-without-the-lease

    # Calls that are under way

    def calls(self, older_than: float = SLOW_AFTER) -> tuple[Call, ...]:
        under_way = (
            self._call(key, task, task.first)
            for key, task in self.running.items()
            if task.future.running() and task.steps.age >= older_than
        )
        return *under_way, *self._cut_off.values()

    def forget(self, ended: Collection[Call]) -> None:
        self._cut_off = {key: call for key, call in self._cut_off.items() if call not in ended}

    @property
    def is_at_work(self) -> bool:
        return any(task.future.running() for task in self.running.values())

    def wait(self, seconds: float) -> None:
        """Wait until every task has ended, for at most `seconds`."""
        futures = [task.future for task in self.running.values()]
        wait([future for future in futures if not future.cancelled()], timeout=seconds)

    def close(self) -> None:
        self.suspend()
        for workers in self._workers.values():
            workers.shutdown(wait=False)
        self._workers.clear()

    def _call(self, key: Key, task: _Task, op: VolumeOp | None) -> Call:
        writes_a_volume = key.type == "csi" and not isinstance(op, SnapshotOp | TakeTogether)
        is_staged = isinstance(op, Create) and op.volume.name.startswith(STAGING_PREFIX)
        writes_a_volume |= is_staged or isinstance(op, Rename)
        target = op.volume.key if op and writes_a_volume else key
        return Call(
            key,
            task.steps.op_name,
            task.steps.sent,
            self.sender,
            target,
            before=task.cluster.fingerprint(target),
            plugin_id=op.volume.plugin_id if op else "",
            disk_name=op.volume.name if isinstance(op, Create) and key.type == "csi" else "",
        )

    # Workers

    def _resumed(self, key: Key, ops: tuple[Op, ...]) -> tuple[Op, ...]:
        """Leave out the ops that are done already, or a slow op would be repeated for ever."""
        left = self._ops_left.pop(key, ())
        return left if left and ops[-len(left) :] == left else ops

    def _queue(self, steps: Steps, ops: tuple[Op, ...], cluster: ClusterState) -> None:
        decision = steps.outcome.decision
        first = next((op for op in ops if isinstance(op, VolumeOp)), None)
        lane = _Lane.of(first) if first else _HOOKS if isinstance(ops[0], RunAfter) else _Lane()
        if lane not in self._workers:
            self._workers[lane] = ThreadPoolExecutor(1 if lane.background else CALLS_PER_PLUGIN)
        with self._counting:
            self._queued[lane] += 1
        self._wanted[decision.subject] = decision.ops
        written = (op.key for op in (*ops, *decision.undo) if isinstance(op, Record))
        entries = {key: self._ledger.current.entries.get(key) for key in written}
        future = self._workers[lane].submit(steps.run, ops)
        self.running[decision.subject] = _Task(steps, future, first, cluster, entries)
        future.add_done_callback(lambda _: self._on_end(lane, steps))

    def _on_end(self, lane: _Lane, steps: Steps) -> None:
        with self._counting:
            self._queued[lane] -= 1
            if not self._queued[lane] or steps.age >= SLOW_AFTER:
                self.wake.set()


def _is_record(op: Op) -> bool:
    return isinstance(op, RecordOp)
