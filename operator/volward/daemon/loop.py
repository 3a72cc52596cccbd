"""The loop. It is level-triggered: a watch or a webhook only starts a pass sooner."""

import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVarTuple

import structlog
from msgspec.structs import replace

from volward.cluster import status as status_store
from volward.cluster import watch
from volward.cluster.client import Nomad
from volward.cluster.ledger import LedgerStore
from volward.cluster.locks import Lease
from volward.cluster.variables import Variables
from volward.daemon.metrics import Metrics
from volward.daemon.poller import Source, SourcePoller
from volward.daemon.tracker import StatusTracker
from volward.model.decision import Exit, Plan
from volward.model.errors import VolwardError, describe
from volward.model.status import Status
from volward.reconcile.reconciler import PassOptions, Reconciler
from volward.reconcile.retries import Retries
from volward.reconcile.state import Options, StateReader

Args = TypeVarTuple("Args")
RETRY_PASS = 2.0  # after a pass that could not be made

log = structlog.get_logger()


class Daemon:
    def __init__(self, nomad: Nomad, options: Options, source: Source, interval: float) -> None:
        self._nomad, self._options, self._interval = nomad, options, interval
        self._dry_run = options.policy.dry_run
        self._variables = Variables(nomad, options.state_namespace, options.name)
        self._stop, self._wake, self._vacancy = (threading.Event() for _ in range(3))
        self._poller = SourcePoller(source, interval, self._wake.set)
        self.tracker = StatusTracker(_identity(), dry_run=self._dry_run)
        self.metrics = Metrics(self.tracker, self._poller)
        self._lease = Lease(self._variables, "leader")
        self._threads: list[threading.Thread] = []
        self._published: Status | None = None
        self._relayed = 0.0, Status()
        self._last_error = ""

    def run(self) -> None:
        log.info("daemon.started", copy=self.tracker.identity, nomad=self._nomad.address)
        self._threads.append(_spawn(self._poller.run, self._stop))
        if self._dry_run:
            # An observer takes no lock, so it can run beside the real one, with a read-only token.
            self._lead(lambda: True)
        else:
            lock = watch.variable(self._variables, "locks", "leader")
            self._threads.append(_spawn(self._follow, lock, self._stop, self._vacancy.set))
        while not self._stop.is_set():
            self._vacancy.clear()
            if self._campaign():
                try:
                    self._lead(lambda: self._lease.held)
                finally:
                    self._lease.release()
            else:
                self._vacancy.wait(30 if self.tracker.ready else RETRY_PASS)
        log.info("daemon.stopped")

    def stop(self) -> None:
        for event in (self._stop, self._wake, self._vacancy):
            event.set()

    def is_alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def on_push(self) -> None:
        if self.tracker.leading:
            self._poller.ask()
        else:
            watch.nudge(self._variables)

    def status(self) -> Status:
        """A standby passes on what the leader has published."""
        if self.tracker.leading:
            return self.tracker.status
        if time.monotonic() - self._relayed[0] > 2:
            try:
                told = status_store.read(self._variables) or Status()
                told = status_store.in_full(told, LedgerStore(self._variables).load())
            except VolwardError as error:
                told = Status(error=str(error), exit_code=Exit.ERROR)
            self._relayed = time.monotonic(), told
        return self._relayed[1]

    def _campaign(self) -> bool:
        try:
            won = self._lease.acquire()
        except VolwardError as error:
            self._complain("election.failed", str(error))
            self.tracker.ready = False
            return False
        self.tracker.ready = not won
        return won

    def _lead(self, leads: Callable[[], bool]) -> None:
        log.info("leader.elected", copy=self.tracker.identity)
        self.tracker.leading = self._poller.leading = True
        term = threading.Event()
        for each in watch.DRIFT:
            _spawn(self._follow, each, term, self._wake.set)
        _spawn(self._follow, watch.variable(self._variables, "wake"), term, self._poller.ask)
        self._poller.ask()
        reconciler = Reconciler(StateReader(self._nomad, self._options), Retries(first_delay=1.0))
        try:
            while leads() and not self._stop.is_set():
                self._wake.clear()
                began = time.monotonic()
                pause = (
                    self._pass(reconciler, leads)
                    if self._poller.tree or self._poller.error
                    else self._interval
                )
                # On a cluster that never rests, the loop still does for half of the time.
                self._stop.wait(min(0.25, time.monotonic() - began))
                self._sleep(pause, leads)
            if leads():
                self._publish(replace(self.tracker.status, leader=""))
        finally:
            term.set()
            self.tracker.step_down()
            self._poller.leading, self._poller.tree, self._published = False, None, None
            log.info("leader.stepped_down", lease_held=leads())

    def _sleep(self, seconds: float, leads: Callable[[], bool]) -> None:
        due = time.monotonic() + seconds
        while leads() and not self._stop.is_set() and (left := due - time.monotonic()) > 0:
            if self._wake.wait(min(left, 1)):
                return

    def _pass(self, reconciler: Reconciler, leads: Callable[[], bool]) -> float:
        """Gives the time until the next one is due."""
        slow = time.monotonic() + 2

        def report(plan: Plan) -> None:
            self._post(plan, leads, busy=True, publish=time.monotonic() > slow)

        options = PassOptions(
            lock_wait=0,
            settle_wait=0,
            may_write=leads,
            on_progress=report,
            wake=self._wake,
            stop=self._stop,
        )
        try:
            with self.metrics.duration.time():
                files = self._poller.files
                plan = reconciler.plan(files) if self._dry_run else reconciler.apply(files, options)
        except Exception as error:
            self._complain("pass.failed", describe(error))
            self.metrics.passes.labels("error").inc()
            self.tracker.fail(describe(error))
            self.tracker.ready = False
            if leads():
                self._publish(self.tracker.status)
            return min(self._interval, RETRY_PASS)
        self._last_error, self.tracker.ready = "", True
        self.metrics.passes.labels(plan.exit.name.lower()).inc()
        self.metrics.lost.inc(sum(decision.alarm for decision in plan.decisions))
        locked_out = plan.has_work and not self._dry_run
        self._post(plan, leads, busy=locked_out, publish=True)
        unfinished = locked_out or any(each.state == "done" for each in plan.decisions)
        return min(self._interval, reconciler.retries.next_due, 1.0 if unfinished else math.inf)

    def _post(self, plan: Plan, leads: Callable[[], bool], *, busy: bool, publish: bool) -> None:
        for problem in set(plan.problems) - set(self.tracker.plan.problems):
            getattr(log, problem.severity)("file.problem", problem=str(problem))
        for each in self.tracker.post(plan, self._poller.tree, self._poller.error, busy=busy):
            report = log.error if each.alarm or each.state in ("failed", "blocked") else log.info
            report(
                f"volume.{each.state}",
                volume=str(each.key),
                action=each.action,
                reason=each.explanation,
            )
        if publish and leads():
            self._publish(self.tracker.status)

    def _publish(self, status: Status) -> None:
        if not self._dry_run and status is not self._published:
            with suppress(VolwardError):  # the next pass tries again
                status_store.publish(self._variables, status_store.brief(status))
                self._published = status

    def _follow(
        self, what: watch.Watch, until: threading.Event, on_change: Callable[[], None]
    ) -> None:
        for changed in watch.changes(self._nomad, what, until):
            if changed:
                on_change()

    def _complain(self, event: str, error: str) -> None:
        if error != self._last_error:
            log.error(event, error=error)
        self._last_error = error


def _spawn(work: Callable[[*Args], None], *arguments: *Args) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _identity() -> str:
    allocation = os.environ.get("NOMAD_SHORT_ALLOC_ID")
    process = f"alloc {allocation}" if allocation else f"pid {os.getpid()}"
    return f"{socket.gethostname()} ({process})"
