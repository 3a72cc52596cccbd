"""Plans, and applies plans until nothing more can be done."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace
from tenacity import Retrying, retry_if_exception_type, wait_fixed

from volward.apply.executor import Executor, LeaseLostError
from volward.apply.steps import SLOW_AFTER
from volward.cluster.variables import TAKEOVER
from volward.model.decision import Decision, Plan
from volward.model.errors import Fault, VolwardError
from volward.model.history import Event
from volward.model.ops import RecordRun, RecordSnapshot
from volward.model.volume import Constraint, Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.reconcile.cache import PlanCache
from volward.reconcile.journal import Journal
from volward.reconcile.retries import Retries
from volward.reconcile.state import StateReader
from volward.reconcile.summary import Summary
from volward.source.tree import Tree
from volward.state.locks import Lease

STOP_WITHIN = 8.0
AWAIT_OTHERS = 10.0  # for a call that another process has sent
_HEAD_START = 0.02  # for the first calls, which a report of many volumes would slow
Files = Callable[[str], Tree]


@dataclass
class PassOptions:
    """How a caller follows and influences a pass. The defaults suit a single command."""

    plan_id: str = ""
    lock_wait: float = TAKEOVER + 10  # outlasts the lock of a process that was killed
    settle_wait: float = 120.0  # with 0, slow calls are left to a later pass too
    may_write: Callable[[], bool] = lambda: True
    on_progress: Callable[[Plan], None] = lambda plan: None
    wake: threading.Event = field(default_factory=threading.Event)
    stop: threading.Event = field(default_factory=threading.Event)
    copy_wait: float = 30.0  # for a plugin that copies in the background
    job_wait: float = math.inf  # for a copy job, which --copy-timeout ends
    on_events: Callable[[Sequence[Event]], None] = lambda events: None  # new in the history


class Reconciler:
    def __init__(
        self,
        reader: StateReader,
        retries: Retries | None = None,
        planner: Callable[[PlanInputs], Plan] | None = None,
    ) -> None:
        self._reader = reader
        self.retries = retries or Retries(clock=reader.clock)
        self._cache = PlanCache(planner, reader.options.run_flags)
        self._journal = Journal(reader)
        self._lease = Lease(reader.variables, "write")
        self._options = PassOptions()  # of the latest pass
        self._executor = Executor(
            reader.nomad,
            reader.ledger,
            reader.observer.usage,
            self._may_write,
            self._options.wake,
            reader.clock,
        )
        self._summary = Summary()  # kept through a pass that fails, for the next to report
        self._unfit: set[tuple[tuple[Constraint, ...], str]] = set()
        self._recorded: set[str] = set()  # the snapshots and runs that this pass has recorded

    @property
    def inputs(self) -> PlanInputs | None:
        """What the latest plan was made from."""
        return self._cache.inputs

    def plan(self, files: Files) -> Plan:
        return self._read_and_plan(files)[1]

    def apply(self, files: Files, options: PassOptions) -> Plan:
        self._options = options
        self._executor.wake, self._executor.abort = options.wake, options.stop
        self.retries.begin_pass(self._executor.running)
        self._journal.begin_pass()
        self._unfit.clear()
        self._recorded.clear()
        inputs, first = self._read_and_plan(files)
        _check_id(first, options.plan_id)
        try:
            with self._reader.ledger.must_persist():
                last = self._until_at_rest(files, inputs, first)
        except KeyboardInterrupt:
            self._executor.end_takes()
            raise
        if not self._executor.running:
            self._executor.close()
        plan = self._summary.over(last)
        plan = plan if plan.id == first.id else replace(plan, id=first.id)
        self._summary = Summary()
        self.retries.end_pass(plan)
        return plan

    def _until_at_rest(self, files: Files, inputs: PlanInputs, plan: Plan) -> Plan:
        """Apply plans to the end. The write lock is held for writing, and not for waiting."""
        options, executor = self._options, self._executor
        expected, idle_since = options.plan_id, None
        while True:
            if self._needs_lock(inputs, plan):
                if not self._lease.acquire_within(options.lock_wait, options.stop):
                    return _locked_out(plan, self._reader.clock())
                plan, expected = self._with_lock(files, expected), ""
            if executor.running or idle_since is None:
                idle_since = time.monotonic()
            if time.monotonic() - idle_since >= self._wait_limit(plan):
                return plan
            if executor.running:
                options.wake.wait(2.0)
            is_copying = any(each.progress for each in plan.decisions)
            if is_copying:
                options.on_progress(self._summary.over(plan))
            if options.stop.wait(0 if executor.running else 0.5 if is_copying else 0.25):
                return plan
            inputs, plan = self._read_and_plan(files)

    def _needs_lock(self, inputs: PlanInputs, plan: Plan) -> bool:
        to_save = plan.pin or plan.withdrawals or self._executor.has_outcomes or _lacks_key(inputs)
        has_work = bool(to_save or (plan.has_work and self._due(plan)))
        return has_work or self._journal.has_news(inputs, plan, self._executor.running)

    def _due(self, plan: Plan) -> list[Decision]:
        running = self._executor.running  # guard: one-task-for-a-volume
        return [each for each in plan.steps if each.ops and each.subject not in running]

    def _wait_limit(self, plan: Plan) -> float:
        """Return how many seconds the pass waits for things that end without a step of ours."""
        options = self._options
        if self._executor.running or not options.settle_wait:
            return options.settle_wait
        if any(each.settling and each.concerns for each in plan.job_steps):
            return math.inf  # a job is stopped or starting, which --job-timeout ends
        if any(each.cause == "checking_copy" for each in plan.decisions):
            # A check of a copy counts only if it is watched, so a later pass would start over.
            return max(options.job_wait, options.settle_wait)
        is_backing_up = any(each.settling and each.cause == "backup" for each in plan.backup_steps)
        if is_backing_up or any(each.progress and each.settling for each in plan.decisions):
            return options.job_wait
        by_cause = {
            "in_progress": min(options.lock_wait, AWAIT_OTHERS),
            "copying": options.copy_wait,
            "snapshot": options.copy_wait,
            "together": 0.0,  # the volume that it waits for sets the limit
        }
        causes = {each.cause for each in plan.steps if each.settling}
        return max((by_cause.get(cause, options.settle_wait) for cause in causes), default=0)

    def _with_lock(self, files: Files, expected: str) -> Plan:
        try:
            return self._converge(files, expected)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                self._executor.end_takes()
            self._wind_down(0 if isinstance(error, KeyboardInterrupt) else SLOW_AFTER)
            raise
        finally:
            try:
                self._save_open_calls()
            finally:
                self._lease.release()

    def _converge(self, files: Files, expected: str) -> Plan:
        """Plan and apply under the write lock, until only slow calls are left."""
        options, executor = self._options, self._executor
        if executor.running:
            self._reader.ledger.load()  # others may have written since its tasks began
            self._reader.ledger.load_snapshots(needed=False)
            self._reader.ledger.load_backups(needed=False)
        stop_by = None
        while True:
            options.wake.clear()
            began = time.monotonic()
            inputs, plan = self._next_plan(files, expected)
            expected, due = "", self._due(plan)
            if options.stop.is_set():
                # Nothing new begins, but a swap that is half done gets time to end.
                stop_by = stop_by or time.monotonic() + STOP_WITHIN
                executor.cancel_queued()
                due = [each for each in due if each.underway and each.subject == each.key]
            slow = {call.key for call in inputs.calls if call.sender == executor.sender}
            at_rest = not due and executor.running.keys() <= slow
            if at_rest or (stop_by and time.monotonic() > stop_by):
                return replace(plan, pin=None, withdrawals=())
            executor.start(due, inputs.secrets, plan.revision, inputs.cluster)
            ops = (op for each in due for op in each.ops)
            self._recorded.update(
                op.name for op in ops if isinstance(op, RecordSnapshot | RecordRun)
            )
            executor.wait(_HEAD_START)
            options.on_progress(self._summary.over(plan))
            # Planning costs time, so with many volumes it is done less often.
            cost = time.monotonic() - began
            options.wake.wait(max(1.0, 4 * cost))
            executor.wait(min(cost, 1.0))

    def _next_plan(self, files: Files, expected: str) -> tuple[PlanInputs, Plan]:
        """Return the newest plan, after saving all that must be on record before its ops."""
        reader, executor = self._reader, self._executor
        while True:
            executor.expect_plan()
            self._collect()
            inputs, plan = self._read_and_plan(files)
            _check_id(plan, expected)
            if not self._may_write():
                raise LeaseLostError
            if _lacks_key(inputs):
                reader.secrets.ensure_key()
                inputs, plan = self._read_and_plan(files)
            if not executor.follow(plan):  # else the dropped steps are undone first
                break
        executor.save(plan.withdrawals)
        if plan.pin:
            reader.ledger.save_pin(plan.pin)
        planned_from = self._cache.inputs or inputs  # so that the history has the plan's own times
        self._options.on_events(self._journal.save(planned_from, plan, executor.running))
        return inputs, plan

    def _collect(self) -> None:
        inputs = self._cache.inputs
        for outcome in self._executor.collect(inputs.wanted_back if inputs else ()):
            self.retries.note(outcome, inputs and _index_and_claims(inputs, outcome.decision.key))
            self._unfit.update(outcome.unfit)
            self._summary.add(outcome)

    def _wind_down(self, seconds: float) -> None:
        """End a pass that is cut short: drop its queued steps, and record the steps that end."""
        self._executor.suspend()
        self._executor.wait(seconds)
        with suppress(VolwardError):  # the next pass finds out what is not recorded
            self._collect()

    def _save_open_calls(self) -> None:
        """Record the unanswered calls for the lock's next holder, or else wait for them to end."""
        executor = self._executor
        executor.suspend()
        inputs = self._cache.inputs
        ended = set(inputs.calls) - set(inputs.open_calls) if inputs else set()
        executor.forget(ended)

        def save() -> None:
            if self._lease.held:  # guard: calls-are-handed-over
                self._reader.calls.save(executor.sender, executor.calls(older_than=0), ended)

        with suppress(VolwardError):
            Retrying(
                retry=retry_if_exception_type(VolwardError),
                stop=lambda _: self._options.stop.is_set() or not executor.is_at_work,
                wait=wait_fixed(1),
                reraise=True,
            )(save)

    def _may_write(self) -> bool:
        return self._lease.held and self._options.may_write()

    def _read_and_plan(self, files: Files) -> tuple[PlanInputs, Plan]:
        seen, executor = self._reader.read(files), self._executor
        failures = self.retries.failures(lambda key: _index_and_claims(seen, key))
        seems_gone = any(each.fault is Fault.GONE for each in failures.values())
        inputs = dataclasses.replace(
            seen,
            cluster=self._reader.with_backing(seen.cluster, seen.ledger)
            if seems_gone
            else seen.cluster,
            failures=failures,
            unfit=frozenset(self._unfit),
            just_recorded=frozenset(self._recorded),
            queued_deletes=executor.queued_deletes,
            running_takes=executor.running_takes,
            calls=(*(c for c in seen.calls if c.sender != executor.sender), *executor.calls()),
        )
        return inputs, self._cache.plan(inputs, to_carry_out=self._lease.held)


def _index_and_claims(inputs: PlanInputs, key: Key) -> object:
    live = inputs.cluster.one(key)
    return live and (live.index, live.claims(inputs.usage(key.namespace)))


def _lacks_key(inputs: PlanInputs) -> bool:
    return not inputs.secrets.has_key and inputs.desired.has_hidden


def _check_id(plan: Plan, expected: str) -> None:
    if expected and plan.id != expected:
        raise VolwardError(
            f"the plan is now {plan.id}, not {expected}; nothing was written. Review it again"
        )


def _locked_out(plan: Plan, now: float) -> Plan:
    def held(decisions: tuple[Decision, ...]) -> tuple[Decision, ...]:
        return tuple(d.because(reasons.LOCKED) if d.state == "ready" else d for d in decisions)

    steps = {"snapshot_steps": held(plan.snapshot_steps), "backup_steps": held(plan.backup_steps)}
    return replace(plan, decisions=held(plan.decisions), recheck_at=now + 1, **steps)
