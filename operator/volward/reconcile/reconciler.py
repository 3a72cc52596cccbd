"""Plans, and applies plans until nothing more can be done."""

import dataclasses
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass, field

from msgspec.structs import replace

from volward.apply import Applier, LeaseLostError
from volward.cluster.locks import TAKEOVER, Lease
from volward.model.decision import Plan
from volward.model.errors import VolwardError
from volward.model.secrets import has_hidden
from volward.model.volume import Constraint, Key
from volward.plan import plan as plan_all
from volward.plan.inputs import PlanInputs
from volward.reconcile.retries import Retries
from volward.reconcile.state import StateReader
from volward.reconcile.summary import Summary
from volward.source.tree import Tree

LOCK_HELD = "another volward holds the write lock"
STOP_WITHIN = 8.0
Files = Callable[[str], Tree]


@dataclass
class PassOptions:
    """How a caller follows and influences a pass. The defaults suit a single command."""

    plan_id: str = ""
    lock_wait: float = TAKEOVER + 10  # outlasts the lock of a process that was killed
    settle_wait: float = 120.0
    may_write: Callable[[], bool] = lambda: True
    on_progress: Callable[[Plan], None] = lambda plan: None
    wake: threading.Event = field(default_factory=threading.Event)
    stop: threading.Event = field(default_factory=threading.Event)


class Reconciler:
    def __init__(
        self,
        reader: StateReader,
        retries: Retries | None = None,
        planner: Callable[[PlanInputs], Plan] = plan_all,
    ) -> None:
        self._reader = reader
        self.retries = retries or Retries()
        self._planner = planner
        self._lease = Lease(reader.variables, "write")
        self._unfit: set[tuple[tuple[Constraint, ...], str]] = set()
        self._last: tuple[PlanInputs, Plan] | None = None

    def plan(self, files: Files) -> Plan:
        return self._look_and_plan(files)[1]

    def apply(self, files: Files, options: PassOptions) -> Plan:
        self.retries.begin_pass()
        self._unfit.clear()
        summary = Summary()
        inputs, plan = self._look_and_plan(files)
        _check_id(plan, options.plan_id)
        first_id, expected, settle_by = plan.id, options.plan_id, None
        while True:
            if plan.has_work or _lacks_key(inputs):
                if not _acquire(self._lease, options):
                    plan = _locked_out(plan)
                    break
                try:
                    plan = self._converge(files, options, summary, expected)
                finally:
                    self._lease.release()
                expected = ""
            settle_by = settle_by or time.monotonic() + options.settle_wait
            settling = any(decision.settling for decision in plan.decisions)
            if not settling or time.monotonic() >= settle_by or options.stop.wait(0.25):
                break
            inputs, plan = self._look_and_plan(files)
        plan = replace(summary.over(plan), id=first_id)
        self.retries.end_pass(plan)
        return plan

    def _converge(
        self, files: Files, options: PassOptions, summary: Summary, expected: str
    ) -> Plan:
        reader, held = self._reader, self._lease.guard()

        def may_write() -> bool:
            return held() and options.may_write()

        applier = Applier(
            reader.nomad, reader.ledger, reader.observer.usage, may_write, options.wake
        )
        stop_by = None
        try:
            while True:
                options.wake.clear()
                began = time.monotonic()
                for outcome in applier.collect():
                    assert self._last
                    self.retries.note(outcome, _appearance(self._last[0], outcome.decision.key))
                    self._unfit.update(outcome.unfit)
                    summary.add(outcome)
                inputs, plan = self._look_and_plan(files)
                _check_id(plan, expected)
                expected = ""
                if not may_write():
                    raise LeaseLostError
                if _lacks_key(inputs):
                    reader.secrets.ensure_key()
                    inputs, plan = self._look_and_plan(files)
                if plan.pin:
                    reader.ledger.save_pin(plan.pin)
                due = [
                    each for each in plan.decisions if each.ops and each.key not in applier.running
                ]
                if options.stop.is_set():
                    # Nothing new begins, but a swap that is half done gets time to end.
                    stop_by = stop_by or time.monotonic() + STOP_WITHIN
                    applier.cancel_queued()
                    due = [each for each in due if each.underway]
                if not (due or applier.running) or (stop_by and time.monotonic() > stop_by):
                    return replace(plan, pin=None)
                applier.start(due, inputs.secrets, plan.revision)
                options.on_progress(summary.over(plan))
                # Looking costs time, so with many volumes it is done less often.
                cost = time.monotonic() - began
                options.wake.wait(max(1.0, 4 * cost))
                wait(applier.running.values(), timeout=min(cost, 1.0))
        finally:
            applier.close()

    def _look_and_plan(self, files: Files) -> tuple[PlanInputs, Plan]:
        seen = self._reader.read(files)
        failures = self.retries.failures(lambda key: _appearance(seen, key))
        inputs = dataclasses.replace(seen, failures=failures, unfit=frozenset(self._unfit))
        if not (self._last and _same_answer(*self._last, inputs)):
            self._last = inputs, self._planner(inputs)
        return self._last


def _same_answer(before: PlanInputs, plan: Plan, now: PlanInputs) -> bool:
    """Whether only the time has moved, and nothing hangs on it."""
    return (
        dataclasses.replace(now, now=before.now) == before
        and all(each.state in ("in_sync", "paused", "ready") for each in plan.decisions)
        and not any(
            entry.retirement and entry.retirement.expires for entry in now.ledger.entries.values()
        )
    )


def _appearance(inputs: PlanInputs, key: Key) -> object:
    live = inputs.cluster.one(key)
    return live and (live.index, inputs.usage(key.namespace).claims(live.volume, live.allocations))


def _lacks_key(inputs: PlanInputs) -> bool:
    return not inputs.secrets.has_key and any(
        map(has_hidden, (spec.volume for spec in inputs.desired.specs))
    )


def _check_id(plan: Plan, expected: str) -> None:
    if expected and plan.id != expected:
        raise VolwardError(
            f"the plan is now {plan.id}, not {expected}; nothing was written. Review it again"
        )


def _acquire(lease: Lease, options: PassOptions) -> bool:
    deadline = time.monotonic() + options.lock_wait
    while not lease.acquire():
        if time.monotonic() >= deadline or options.stop.wait(0.25):
            return False
    return True


def _locked_out(plan: Plan) -> Plan:
    decisions = (
        replace(each, state="waiting", reason=LOCK_HELD) if each.state == "ready" else each
        for each in plan.decisions
    )
    return replace(plan, decisions=tuple(decisions))
