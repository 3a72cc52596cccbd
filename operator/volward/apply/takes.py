"""Runs one take: its `before` hooks, each snapshot or last pass in turn, and its `after` hooks."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from volward.apply.hooks import HookError, Pause, run_after
from volward.apply.outcome import Outcome
from volward.cluster import hooks
from volward.cluster.actions import Action
from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError, tidy
from volward.cluster.usage import UsageReader
from volward.log import log
from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.ops import LastPass, OpFailure, RunAfter, Shot, TakeClone, TakeTogether
from volward.model.take import Take
from volward.model.units import duration

_POLL_EVERY = 0.05
_ASK_AGAIN_IN = 1.0
_REPORTED_WITHIN = 0.5  # a node tells the servers of a task's restart a moment later


class Turns:
    """A lock for each plugin, so that other snapshots do not stretch a job's pause.

    Nomad gives a plugin one call at a time.
    """

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._adding = threading.Lock()

    @contextmanager
    def of(self, plugins: Iterable[str]) -> Iterator[None]:
        with self._adding:
            locks = [self._locks[plugin] for plugin in sorted(set(plugins))]
        with ExitStack() as held:
            for lock in locks:
                held.enter_context(lock)
            yield


class _SnapshotError(Exception):
    pass


@dataclass
class Taker:
    nomad: Nomad
    usage: UsageReader
    turns: Turns
    abort: threading.Event
    shoot: Callable[[Shot], Outcome]
    outcome: Outcome

    def take(self, op: TakeTogether, may_begin: Callable[[], bool]) -> None:
        """Run a take. Once begun, it asks for no more permission, since its hooks must finish."""
        try:
            if op.take.hooks:
                self._take_between_hooks(op, may_begin)
            elif self._begins(op.take, may_begin):
                self._shoot_all(op, time.monotonic() + op.busy_limit, lambda: None)
        except (HookError, NomadError, _SnapshotError) as error:
            self._fail(op.take.after_done(), error)
        self._conclude(op)

    def run_owed(self, op: RunAfter) -> None:
        self.outcome.take = take = op.take
        try:
            found = hooks.targets(self.nomad, self.usage, take.hooks)
        except NomadError as error:
            self.outcome.take = take.after_failed(tidy(str(error)))
        else:
            self._run_after(found.after)
            if found.not_running and self.outcome.take:
                waits = f"the task for hook {found.not_running[0]} is not running"
                self.outcome.take = self.outcome.take.after_failed(waits)
        if self.outcome.take and self.outcome.take.owes_after:
            self.outcome.failure = OpFailure(op, Fault.REFUSED, self.outcome.take.error)

    def _take_between_hooks(self, op: TakeTogether, may_begin: Callable[[], bool]) -> None:
        with self.turns.of(shot.volume.plugin_id for shot in op.shots):
            found = hooks.targets(self.nomad, self.usage, op.take.hooks)
            if not self._begins(op.take, may_begin):
                return
            self.outcome.hooks = "ran" if found.before or found.after else "idle"
            if self.outcome.hooks == "ran":
                self._take_in_a_pause(op, found)
            else:
                self.outcome.take = op.take.after_done()
                self._shoot_all(op, time.monotonic() + op.busy_limit, lambda: None)
        assert self.outcome.take
        if not self.outcome.take.error:
            self.abort.wait(_REPORTED_WITHIN if self.outcome.hooks == "ran" else 0)
            now = hooks.targets(self.nomad, self.usage, op.take.hooks)
            if now.running != found.running:  # guard: hooked-task-must-not-restart
                raise HookError("a task with a hook started or ended during the snapshots")

    def _take_in_a_pause(self, op: TakeTogether, found: hooks.Targets) -> None:
        began = time.monotonic()
        with closing(Pause(self.nomad, op.take.timeout, self.abort)) as pause:
            try:
                pause.begin(found.before)
                self._shoot_all(op, pause.deadline, pause.expect_held)
                pause.expect_held_throughout()
            except (HookError, _SnapshotError) as error:
                self._fail(op.take, error)
            finally:
                pause.end()
                self._run_after(found.after if pause.may_have_begun or not found.before else ())
                self.outcome.pause = time.monotonic() - began
            if pause.await_stragglers():  # guard: late-before-is-undone
                self._run_after(found.after)
            pause.expect_ended()

    def _begins(self, take: Take, may_begin: Callable[[], bool]) -> bool:
        self.outcome.interrupted = self.abort.is_set() or not may_begin()
        self.outcome.take = None if self.outcome.interrupted else take
        return not self.outcome.interrupted

    def _shoot_all(self, op: TakeTogether, deadline: float, check: Callable[[], None]) -> None:
        for each in op.shots:
            shot = replace(each, hooks=self.outcome.hooks) if isinstance(each, LastPass) else each
            while True:
                check()
                answer = self._shoot(op, shot, deadline, check)
                if answer.taken or not answer.failure:
                    break
                if not answer.failure.is_busy:
                    raise _SnapshotError(f"{_describe(shot)} fails: {answer.failure.message}")
                self.abort.wait(min(_ASK_AGAIN_IN, max(0, deadline - time.monotonic())))

    def _shoot(
        self, op: TakeTogether, shot: Shot, deadline: float, check: Callable[[], None]
    ) -> Outcome:
        """Run one shot on its own thread, so that a pause can end while the plugin is at work."""
        call: Future[Outcome] | None = None
        while not self.abort.is_set() and time.monotonic() < deadline:
            if call is None:
                self.outcome.shots[shot.name] = Outcome(Decision(shot.volume.key))
                worker = ThreadPoolExecutor(1)
                call = worker.submit(self.shoot, shot)
                worker.shutdown(wait=False)
            try:
                answer = self.outcome.shots[shot.name] = call.result(timeout=_POLL_EVERY)
            except TimeoutError:
                check()
            else:
                return answer
        if self.abort.is_set():
            raise _SnapshotError(f"volward was stopped before {_describe(shot)}")
        is_paused = self.outcome.hooks == "ran"
        limit = (
            f"the hooks' timeout of {duration(op.take.timeout)}" if is_paused else "--copy-timeout"
        )
        if isinstance(shot, LastPass):
            raise _SnapshotError(f"{_describe(shot)} was not done within {limit}")
        raise _SnapshotError(f"the plugin did not take {shot.volume.id} within {limit}")

    def _run_after(self, actions: Iterable[Action]) -> None:
        take = self.outcome.take
        assert take
        try:
            run_after(self.nomad, actions, take.timeout)
        except HookError as error:
            self.outcome.take = take.after_failed(str(error))
        else:
            self.outcome.take = take.after_done()

    def _fail(self, take: Take, error: Exception) -> None:
        """Record an error in the take's record. `take` stands in if the take has not begun."""
        is_hook = not isinstance(error, _SnapshotError)
        self.outcome.take = (self.outcome.take or take).failed(str(error), by_hook=is_hook)

    def _conclude(self, op: TakeTogether) -> None:
        outcome = self.outcome
        if outcome.take and outcome.take.error:
            still = "; its job may still be paused" * outcome.take.owes_after
            outcome.failure = OpFailure(op, Fault.REFUSED, outcome.take.error + still)
            log.warning("take.failed", volume=str(op.volume.key), error=outcome.take.error)
        elif outcome.take:
            log.info("take.done", snapshots=op.take.snapshots, pause=round(outcome.pause, 3))


def _describe(shot: Shot) -> str:
    if isinstance(shot, TakeClone):
        return "the temporary clone"
    return (
        f"the {'last pass' if isinstance(shot, LastPass) else 'snapshot'} of {shot.volume.key.id}"
    )
