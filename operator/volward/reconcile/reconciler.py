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
from volward.plan.world import World
from volward.reconcile.look import Lookout
from volward.reconcile.retries import Retries
from volward.reconcile.summary import Summary
from volward.source.tree import Tree

LOCK_HELD = "another volward holds the write lock"
STOP_WITHIN = 8.0
Files = Callable[[str], Tree]


@dataclass
class Steering:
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
        lookout: Lookout,
        retries: Retries | None = None,
        planner: Callable[[World], Plan] = plan_all,
    ) -> None:
        self._lookout = lookout
        self.retries = retries or Retries()
        self._planner = planner
        self._lease = Lease(lookout.variables, "write")
        self._unfit: set[tuple[tuple[Constraint, ...], str]] = set()
        self._last: tuple[World, Plan] | None = None

    def plan(self, files: Files) -> Plan:
        return self._look_and_plan(files)[1]

    def apply(self, files: Files, steering: Steering) -> Plan:
        self.retries.begin_pass()
        self._unfit.clear()
        summary = Summary()
        world, plan = self._look_and_plan(files)
        _check_id(plan, steering.plan_id)
        first_id, expected, settle_by = plan.id, steering.plan_id, None
        while True:
            if plan.has_work or _lacks_key(world):
                if not _acquire(self._lease, steering):
                    plan = _locked_out(plan)
                    break
                try:
                    plan = self._converge(files, steering, summary, expected)
                finally:
                    self._lease.release()
                expected = ""
            settle_by = settle_by or time.monotonic() + steering.settle_wait
            settling = any(decision.settling for decision in plan.decisions)
            if not settling or time.monotonic() >= settle_by or steering.stop.wait(0.25):
                break
            world, plan = self._look_and_plan(files)
        plan = replace(summary.over(plan), id=first_id)
        self.retries.end_pass(plan)
        return plan

    def _converge(self, files: Files, steering: Steering, summary: Summary, expected: str) -> Plan:
        lookout, held = self._lookout, self._lease.guard()

        def may_write() -> bool:
            return held() and steering.may_write()

        applier = Applier(
            lookout.nomad, lookout.ledger, lookout.observer.usage, may_write, steering.wake
        )
        stop_by = None
        try:
            while True:
                steering.wake.clear()
                began = time.monotonic()
                for outcome in applier.collect():
                    assert self._last
                    self.retries.note(outcome, _appearance(self._last[0], outcome.decision.key))
                    self._unfit.update(outcome.unfit)
                    summary.add(outcome)
                world, plan = self._look_and_plan(files)
                _check_id(plan, expected)
                expected = ""
                if not may_write():
                    raise LeaseLostError
                if _lacks_key(world):
                    lookout.keyring.ensure_key()
                    world, plan = self._look_and_plan(files)
                if plan.pin:
                    lookout.ledger.save_pin(plan.pin)
                due = [
                    each for each in plan.decisions if each.ops and each.key not in applier.running
                ]
                if steering.stop.is_set():
                    # Nothing new begins, but a swap that is half done gets time to end.
                    stop_by = stop_by or time.monotonic() + STOP_WITHIN
                    applier.cancel_queued()
                    due = [each for each in due if each.underway]
                if not (due or applier.running) or (stop_by and time.monotonic() > stop_by):
                    return replace(plan, pin=None)
                applier.start(due, world.keyring, plan.revision)
                steering.on_progress(summary.over(plan))
                # Looking costs time, so with many volumes it is done less often.
                cost = time.monotonic() - began
                steering.wake.wait(max(1.0, 4 * cost))
                wait(applier.running.values(), timeout=min(cost, 1.0))
        finally:
            applier.close()

    def _look_and_plan(self, files: Files) -> tuple[World, Plan]:
        seen = self._lookout.look(files)
        setbacks = self.retries.setbacks(lambda key: _appearance(seen, key))
        world = dataclasses.replace(seen, setbacks=setbacks, unfit=frozenset(self._unfit))
        if not (self._last and _same_answer(*self._last, world)):
            self._last = world, self._planner(world)
        return self._last


def _same_answer(before: World, plan: Plan, now: World) -> bool:
    """Whether only the time has moved, and nothing hangs on it."""
    return (
        dataclasses.replace(now, now=before.now) == before
        and all(each.state in ("in_sync", "paused", "ready") for each in plan.decisions)
        and not any(
            entry.retirement and entry.retirement.expires for entry in now.ledger.entries.values()
        )
    )


def _appearance(world: World, key: Key) -> object:
    live = world.snapshot.one(key)
    return live and (live.index, world.usage(key.namespace).claims(live.volume, live.allocations))


def _lacks_key(world: World) -> bool:
    return not world.keyring.has_key and any(
        map(has_hidden, (spec.volume for spec in world.desired.specs))
    )


def _check_id(plan: Plan, expected: str) -> None:
    if expected and plan.id != expected:
        raise VolwardError(
            f"the plan is now {plan.id}, not {expected}; nothing was written. Review it again"
        )


def _acquire(lease: Lease, steering: Steering) -> bool:
    deadline = time.monotonic() + steering.lock_wait
    while not lease.acquire():
        if time.monotonic() >= deadline or steering.stop.wait(0.25):
            return False
    return True


def _locked_out(plan: Plan) -> Plan:
    decisions = (
        replace(each, state="waiting", reason=LOCK_HELD) if each.state == "ready" else each
        for each in plan.decisions
    )
    return replace(plan, decisions=tuple(decisions))
