"""Runs decisions on worker threads. It outlives a pass, since a plugin's call can take minutes."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from volward.apply.steps import SLOW_AFTER, Outcome, Steps
from volward.cluster.client import Nomad
from volward.cluster.ledger import LedgerStore
from volward.cluster.usage import UsageReader
from volward.model.decision import Decision, Plan
from volward.model.errors import VolwardError
from volward.model.ledger import Entry
from volward.model.live import ClusterState
from volward.model.ops import (
    CALLS_PER_PLUGIN,
    Call,
    Create,
    Delete,
    Deregister,
    Evaluate,
    Op,
    Record,
    VolumeOp,
)
from volward.model.secrets import SecretResolver
from volward.model.units import Clock
from volward.model.volume import Key

_Plugin = tuple[str, str]  # its type and ID


class LeaseLostError(VolwardError):
    def __init__(self) -> None:
        super().__init__("the lease on the lock ran out, so writing stopped; the next pass goes on")


@dataclass(frozen=True)
class _Task:
    """One decision's ops, from when they are queued until their outcome is collected."""

    steps: Steps
    future: Future[Outcome]
    first: VolumeOp | None
    cluster: ClusterState  # as it was planned from
    entries: dict[Key, Entry | None]  # those that it may overwrite, as they were at its start


class Executor:
    """Each plugin has workers of its own, so one that hangs holds up no other."""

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
        self.sender = uuid.uuid4().hex
        self.running: dict[Key, _Task] = {}  # by each decision's subject
        self._workers: dict[_Plugin, ThreadPoolExecutor] = {}
        self._queued: Counter[_Plugin] = Counter()
        self._counting = threading.Lock()
        self._recorded: list[Outcome] = []  # of decisions that had nothing but records
        self._wanted: dict[Key, tuple[Op, ...]] = {}  # by the newest plan
        self._left: dict[Key, tuple[Op, ...]] = {}  # of tasks that were stopped between two ops
        self._cut_off: dict[Key, Call] = {}  # calls that may go on, though their task has ended
        self._planned = threading.Event()
        self._planned.set()

    def start(
        self,
        decisions: Iterable[Decision],
        secrets: SecretResolver,
        revision: str,
        cluster: ClusterState | None = None,
    ) -> None:
        """Records that lead a decision are saved, all together, before any of its other ops."""
        work = [(each, tuple(takewhile(_is_record, each.ops))) for each in decisions]
        self.save(op for _, ahead in work for op in ahead if isinstance(op, Record))
        evaluated: set[Op] = set()
        for decision, ahead in work:
            ops = self._resumed(decision.subject, decision.ops[len(ahead) :])
            if not any(isinstance(op, VolumeOp) for op in ops):
                # The members of a set all wake the same job.
                ops = tuple(op for op in ops if not (isinstance(op, Evaluate) and op in evaluated))
                evaluated.update(op for op in ops if isinstance(op, Evaluate))
            if ops:
                permits = partial(self._permits, decision.subject)
                steps = Steps(
                    self._nomad, self._usage, permits, secrets, decision, revision, self._clock
                )
                self._queue(steps, ops, cluster or ClusterState())
            else:
                self._recorded.append(Outcome(decision))
                self.wake.set()

    def save(self, records: Iterable[Record]) -> None:
        if changes := {record.key: record.entry for record in records}:
            if not self._may_write():
                raise LeaseLostError
            self._ledger.save(changes)

    def collect(self, wanted_back: Collection[Key] = ()) -> list[Outcome]:
        """Saves what the tasks that have ended leave to record.

        A volume that was `wanted_back` during its delete keeps its entry, so that the loss is told.
        """
        ended = [key for key, task in self.running.items() if task.future.done()]
        outcomes, self._recorded = self._recorded, []
        records: list[Record] = []
        for task in map(self.running.pop, ended):
            outcome = task.steps.outcome if task.future.cancelled() else task.future.result()
            outcomes.append(outcome)
            self._left |= {outcome.decision.subject: outcome.left} if outcome.left else {}
            undo = () if outcome.may_have_happened else outcome.decision.undo
            # An entry that was written meanwhile is newer than what this task knows.
            entries = self._ledger.current.entries
            too_late = outcome.decision.action == "delete" and outcome.decision.key in wanted_back
            own = undo if too_late else (*outcome.records, *undo)
            if outcome.was_cut_off:  # guard: cut-off-call-may-land
                call = self._call(outcome.decision.subject, task, task.first)
                self._cut_off[call.key] = call
            records += (each for each in own if entries.get(each.key) == task.entries[each.key])
        self.save(records)
        return outcomes

    @property
    def has_outcomes(self) -> bool:
        return any(task.future.done() for task in self.running.values())

    # The newest plan rules

    def expect_plan(self) -> None:
        """Nothing is taken away until `follow` or `suspend`."""
        self._planned.clear()

    def follow(self, plan: Plan) -> bool:
        """Drops the steps that this plan no longer has. Gives whether any queued one was."""
        self._wanted = {each.subject: each.ops for each in plan.decisions if each.ops}
        dropped = [
            task.future.cancel()
            for key, task in self.running.items()
            if task.first and task.first not in self._wanted.get(key, ())
        ]
        self._planned.set()
        return any(dropped)

    def suspend(self) -> None:
        """The calls that have been sent go on, and no other is sent until the next `follow`."""
        self._wanted = {}
        self.cancel_queued()
        self._planned.set()

    def cancel_queued(self) -> None:
        for task in self.running.values():
            task.future.cancel()

    def _permits(self, key: Key, op: VolumeOp) -> bool:
        if isinstance(op, Delete | Deregister):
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
        """For every task to end, at most."""
        futures = [task.future for task in self.running.values()]
        wait([future for future in futures if not future.cancelled()], timeout=seconds)

    def close(self) -> None:
        self.suspend()
        for workers in self._workers.values():
            workers.shutdown(wait=False)
        self._workers.clear()

    def _call(self, key: Key, task: _Task, op: VolumeOp | None) -> Call:
        target = op.volume.key if op and key.type == "csi" else key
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
        """Without those that are done already, or a slow one would be repeated for ever."""
        left = self._left.pop(key, ())
        return left if left and ops[-len(left) :] == left else ops

    def _queue(self, steps: Steps, ops: tuple[Op, ...], cluster: ClusterState) -> None:
        decision = steps.outcome.decision
        first = next((op for op in ops if isinstance(op, VolumeOp)), None)
        plugin = (first.volume.type, first.volume.plugin_id) if first else ("", "")
        if plugin not in self._workers:
            self._workers[plugin] = ThreadPoolExecutor(CALLS_PER_PLUGIN)
        with self._counting:
            self._queued[plugin] += 1
        self._wanted[decision.subject] = decision.ops
        written = (op.key for op in (*ops, *decision.undo) if isinstance(op, Record))
        entries = {key: self._ledger.current.entries.get(key) for key in written}
        future = self._workers[plugin].submit(steps.run, ops)
        self.running[decision.subject] = _Task(steps, future, first, cluster, entries)
        future.add_done_callback(lambda _: self._on_end(plugin, steps))

    def _on_end(self, plugin: _Plugin, steps: Steps) -> None:
        with self._counting:
            self._queued[plugin] -= 1
            if not self._queued[plugin] or steps.age >= SLOW_AFTER:
                self.wake.set()


def _is_record(op: Op) -> bool:
    return isinstance(op, Record)
