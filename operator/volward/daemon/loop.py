"""The loop. It is level-triggered: a watch or a webhook only starts a pass sooner."""

import dataclasses
import gc
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from volward.cluster import viewers, watch
from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.daemon import threads
from volward.daemon.access import Access
from volward.daemon.backup import StateBranchWriter
from volward.daemon.errands import Errands
from volward.daemon.handover import HEAD_START, Handover
from volward.daemon.inspector import Inspector
from volward.daemon.measuring import Measuring
from volward.daemon.metrics import Metrics
from volward.daemon.new_source import FlagExpiredError, NewSourceFlag, was_complete_pass
from volward.daemon.poller import Source, SourcePoller
from volward.daemon.publisher import StatusPublisher
from volward.daemon.relay import StatusRelay
from volward.daemon.tracker import StatusTracker, losses
from volward.log import log
from volward.model.decision import Plan
from volward.model.errors import VolwardError, describe
from volward.model.status import Status
from volward.notify.notifier import Notifier
from volward.notify.statuses import Verdict
from volward.plan.inputs import PlanInputs
from volward.plan.planner import only_job_starts
from volward.reconcile.reconciler import Files, PassOptions, Reconciler
from volward.reconcile.retries import Retries
from volward.reconcile.state import Options, StateReader
from volward.source.branch import Branch
from volward.source.git import GitError
from volward.source.tree import NO_FILES, Tree, valid_text
from volward.state import status as status_store
from volward.state.locks import Lease

RETRY_PASS = 2.0  # after a pass that could not be made, or whose status could not be written
LAST_BACKUP_WITHIN = 3.0  # at the end of a term
LAST_MESSAGES_WITHIN = 2.0
FREE_CYCLES_EVERY = 120.0
PASS_IS_LATE_AFTER = 60.0  # beyond the interval


class Daemon:
    def __init__(
        self,
        nomad: Nomad,
        options: Options,
        source: Source,
        interval: float,
        state_branch: Branch | None = None,
        notifier: Notifier | None = None,
    ) -> None:
        self._nomad, self._interval = nomad, interval
        self._dry_run, self.name_flag = options.policy.dry_run, options.run_flags.of_ledger
        # An observer never moves the pin, so it goes on showing what the flag would do.
        self._options = options if self._dry_run else _with_new_source(options, False)
        self._state_branch = None if self._dry_run else state_branch
        self._backup: StateBranchWriter | None = None
        self._variables = Variables(nomad, options.state_namespace, options.name)
        self._new_source = NewSourceFlag(
            self._variables,
            os.environ.get("NOMAD_ALLOC_ID", ""),
            given=options.policy.new_source and not self._dry_run,
        )
        self._stop, self._wake, self._vacancy = (threading.Event() for _ in range(3))
        self._poller = SourcePoller(source, interval, self._wake.set, nomad.clock)
        self._notifier = notifier or Notifier(self._variables)
        self.tracker = StatusTracker(
            _identity(), dry_run=self._dry_run, prunes=options.policy.prune, clock=nomad.clock
        )
        self.metrics = Metrics(self.tracker, self._poller, self._notifier.outboxes)
        self._errands = errands = Errands(nomad.address)
        self.inspector = Inspector(nomad, self._options, errands)
        may_view = partial(viewers.could_run_status, self._variables)
        self.access = Access(lambda token: errands.run(partial(may_view, token)))
        self._lease = Lease(self._variables, "leader")
        self._publisher = StatusPublisher(self._variables, lambda: self._lease.held)
        self._handover = Handover(self._variables, self._poller, interval)
        self._watchdog = threads.Watchdog()
        self._threads: list[threading.Thread] = []
        self._relay = StatusRelay(self._variables, errands)
        self._last_error = ""

    def run(self) -> None:
        stop, identity = self._stop, self.tracker.identity
        log.info("daemon.started", copy=identity, nomad=self._nomad.address)
        self._threads.append(threads.start("poller", lambda: self._poller.run(stop), stop))
        threads.start("collector", self._free_cycles, stop)
        if self._dry_run:
            # An observer takes no lock, so it can run beside the leader, with a read-only token.
            threads.keep_running("passes", lambda: self._lead(lambda: True), stop)
        else:
            lock = watch.variable(self._variables, "locks", "leader")
            status = watch.variable(self._variables, "status")
            self._threads += [
                self._follow(lock, stop, self._vacancy.set),
                self._follow(status, stop, self._on_status_change),
                threads.start("offers", lambda: self._handover.make_offers(identity, stop), stop),
            ]
            threads.keep_running("passes", self._lead_or_stand_by, stop)
        log.info("daemon.stopped")

    def stop(self) -> None:
        for event in (self._stop, self._wake, self._vacancy):
            event.set()

    def is_alive(self) -> bool:
        stuck = self._watchdog.is_stuck or self._poller.watchdog.is_stuck
        return not stuck and all(thread.is_alive() for thread in self._threads)

    def on_push(self) -> None:
        if self.tracker.leading:
            self._poller.ask()
        else:
            watch.nudge(self._variables)

    def status(self) -> Status:
        """Return the status for the page. A standby passes on what the leader has published."""
        if not self.tracker.leading:
            return self._relay.status()
        own = self.tracker.measured
        if own.error:
            return own if own.volumes else self._relay.status(own)
        if not (self._dry_run or self._lease.held):
            return own.out_of_date("this copy could not renew its lease with Nomad")
        is_late = (
            own.as_of and self._nomad.clock() > own.as_of + self._interval + PASS_IS_LATE_AFTER
        )
        return own.out_of_date("the pass that is under way makes no progress") if is_late else own

    def _free_cycles(self) -> None:
        """Collect the cycles in old trees and errors: too few objects to trigger Python's gc."""
        if not self._stop.wait(FREE_CYCLES_EVERY):
            gc.collect()

    def _lead_or_stand_by(self) -> None:
        while not self._stop.is_set():
            self._vacancy.clear()
            if self._seek_lease():
                try:
                    self._lead(lambda: self._lease.held)
                finally:
                    self._lease.release()
            else:
                self._vacancy.wait(30 if self.tracker.ready else RETRY_PASS)
            if self._poller.unreadable_since is not None:
                self._stop.wait(HEAD_START)

    def _seek_lease(self) -> bool:
        try:
            self._new_source.note_start()
            won = self._lease.acquire()
        except VolwardError as error:
            self._log_once("election.failed", str(error))
            self.tracker.ready = False
            return False
        self.tracker.ready = not won
        return won

    def _lead(self, leads: Callable[[], bool]) -> None:
        log.info("leader.elected", copy=self.tracker.identity)
        term_over = threading.Event()

        def make_way() -> None:
            term_over.set()
            self._wake.set()

        def on_wake() -> None:
            self._poller.ask()
            if not self._dry_run:
                self._handover.consider_offer(make_way)

        def goes_on() -> bool:
            return leads() and not self._stop.is_set() and not term_over.is_set()

        try:
            self._poller.set_leading(True)
            self.tracker.take_over(self._previous_status())
            # A new relay frees the old relay's copy of the ledger.
            self._relay = StatusRelay(self._variables, self._errands)
            for each in watch.DRIFT:
                self._follow(each, term_over, self._wake.set)
            self._follow(watch.variable(self._variables, "freeze"), term_over, self._wake.set)
            self._follow(watch.variable(self._variables, "wake"), term_over, on_wake)
            with self._backing_up(leads):
                if self._new_source.is_pending:
                    first = _with_new_source(self._options, True)
                    self._make_passes(
                        first, leads, lambda: goes_on() and self._new_source.is_pending
                    )
                self._make_passes(self._options, leads, goes_on)
            self._publish(replace(self.tracker.status, leader="", as_of=self.tracker.confirmed_at))
        finally:
            term_over.set()
            self._notifier.finish(LAST_MESSAGES_WITHIN)
            self.inspector.follow(None)
            for step in self.tracker.plan.job_steps:
                if step.cause == "restarting":
                    log.warning("job.left_to_next_leader", job=str(step.key), reason=step.reason)
            self._relay = StatusRelay(self._variables, self._errands, self.tracker.measured)
            self.tracker.step_down()
            self._poller.set_leading(False)
            self._publisher.forget()
            log.info("leader.stepped_down", lease_held=leads())

    @contextmanager
    def _backing_up(self, leads: Callable[[], bool]) -> Iterator[None]:
        if self._state_branch is None:
            yield
            return
        backup = StateBranchWriter(
            self._state_branch, self._variables, self._interval, self._wake.set
        )
        self._backup, over = backup, threading.Event()
        self._follow(watch.variable(self._variables, "ledger"), over, backup.ask)
        snapshots = watch.variable(self._variables, "snapshots")
        self._follow(snapshots, over, lambda: backup.ask_after_snapshots(over))
        thread = threads.start("backup", lambda: backup.run(over, leads), over)
        try:
            yield
        finally:
            over.set()
            backup.ask()
            thread.join(LAST_BACKUP_WITHIN)
            self._note_backup()

    def _note_backup(self) -> None:
        self.tracker.note_backup(self._backup.status if self._backup else None)

    def _previous_status(self) -> Status | None:
        with suppress(VolwardError):
            return None if self._dry_run else status_store.read(self._variables)
        return None

    def _make_passes(
        self, options: Options, leads: Callable[[], bool], goes_on: Callable[[], bool]
    ) -> None:
        reader = StateReader(self._nomad, options)
        reconciler = Reconciler(reader, Retries(1.0, reader.clock))
        self.inspector.follow(reconciler)
        without_files = Reconciler(reader, Retries(1.0, reader.clock), only_job_starts)

        def files(applied: str) -> Tree:
            if self._backup:
                self._backup.check(reader.ledger)
            tree = self._poller.files(applied)
            if options.policy.new_source and not self._dry_run:
                self._new_source.check(tree, self._poller.first_revision)
            return tree

        def one_pass() -> float:
            with self._watchdog.watching():
                pause = self._pass(reconciler, reader, files, leads)
                has_no_files = self._poller.tree is None or reader.has_wrong_environment
                if has_no_files and reader.ledger.holds_up_a_job():
                    self._start_stopped_jobs(without_files, leads)
            return pause

        with self._measuring(reader, reconciler, leads):
            self._repeat(one_pass, goes_on)

    @contextmanager
    def _measuring(
        self, reader: StateReader, reconciler: Reconciler, leads: Callable[[], bool]
    ) -> Iterator[None]:
        over, gauges = threading.Event(), reader.gauges
        measuring = Measuring(gauges, self._variables, lambda: leads() and not self._dry_run)
        self.tracker.readings = lambda: gauges.readings
        threads.start(
            "gauges", lambda: measuring.run(lambda: reconciler.inputs, self._wake.set, over), over
        )
        try:
            yield
        finally:
            over.set()

    def _repeat(self, one_pass: Callable[[], float], goes_on: Callable[[], bool]) -> None:
        while goes_on():
            self._wake.clear()
            began = time.monotonic()
            pause = one_pass() if self._poller.has_polled else self._interval
            if self._publisher.is_behind:
                pause = min(pause, RETRY_PASS)
            # On a cluster that changes all the time, passes take at most about half of the time.
            self._stop.wait(min(0.25, time.monotonic() - began))
            self._sleep(pause, goes_on)

    def _start_stopped_jobs(self, reconciler: Reconciler, leads: Callable[[], bool]) -> None:
        """Start the jobs that volward stopped, even if this leader has no usable files."""
        options = PassOptions(lock_wait=0, settle_wait=0, may_write=leads, stop=self._stop)
        with suppress(VolwardError):  # the pass before this has reported what is wrong
            if not self._dry_run:
                reconciler.apply(lambda _: NO_FILES, options)

    def _sleep(self, seconds: float, goes_on: Callable[[], bool]) -> None:
        due = time.monotonic() + seconds
        while goes_on() and (left := due - time.monotonic()) > 0:
            if self._wake.wait(min(left, 1)):
                return

    def _pass(
        self, reconciler: Reconciler, reader: StateReader, files: Files, leads: Callable[[], bool]
    ) -> float:
        """Make one pass, and return the seconds until the next pass is due."""
        slow = time.monotonic() + 2

        def report(plan: Plan) -> None:
            self._watchdog.note_progress()
            self._post(plan, reconciler.inputs, busy=True, publish=time.monotonic() > slow)
            self._notifier.during_pass(plan, self._commits(reader.tree))

        options = PassOptions(
            lock_wait=0,
            settle_wait=0,
            may_write=leads,
            on_progress=report,
            wake=self._wake,
            stop=self._stop,
            on_events=self._notifier.note,
        )
        try:
            with self.metrics.duration.time():
                plan = reconciler.plan(files) if self._dry_run else reconciler.apply(files, options)
            locked_out = plan.has_work and not self._dry_run
            if self._new_source.is_pending and was_complete_pass(reconciler.inputs, plan):
                self._new_source.spend(plan.revision)
            self._post(plan, reconciler.inputs, busy=locked_out, publish=True)
        except FlagExpiredError:
            return 0.0
        except Exception as error:
            self._fail(error)
            self._notifier.after_error(describe(error), self._commits(self._poller.tree))
            return min(self._interval, RETRY_PASS)
        finally:
            if (failure := self._poller.failure) and failure.rejected:
                self._notifier.set_status(failure.rejected, Verdict("failure", failure.message))
        self._notifier.after_pass(plan, self._commits(reader.tree), reader.ledger.listing)
        self._last_error, self.tracker.ready = "", True
        self.metrics.passes.labels(plan.exit.name.lower()).inc()
        unfinished = locked_out or any(each.state == "done" for each in plan.decisions)
        due = plan.recheck_at - reader.clock(), self._notifier.seconds_left
        return min(self._interval, *due, 1.0 if unfinished else math.inf)

    def _commits(self, tree: Tree | None) -> Sequence[str]:
        """Return the commits that a pass over this tree reports on, newest first.

        There are none while files are uncommitted, or while a later commit is rejected.
        """
        is_behind = (failure := self._poller.failure) and failure.rejected
        return () if tree is None or tree.uncommitted or is_behind else tree.history

    def _fail(self, error: Exception) -> None:
        self._log_once("pass.failed", describe(error))
        self.metrics.passes.labels("error").inc()
        self.tracker.fail(describe(error))
        self.tracker.note_source(self._poller.failure)
        self._note_backup()
        self.tracker.ready = False
        self._publish(self.tracker.status)
        if isinstance(error, GitError):
            self._poller.ask()  # a fetch makes a damaged cache again

    def _post(self, plan: Plan, inputs: PlanInputs | None, *, busy: bool, publish: bool) -> None:
        for problem in set(plan.problems) - set(self.tracker.plan.problems):
            getattr(log, problem.severity)("file.problem", problem=str(problem))
        failure, before = self._poller.failure, self.tracker.plan
        news = self.tracker.post(
            plan, self._poller.tree, failure.message if failure else "", busy=busy, inputs=inputs
        )
        if lost := losses(news):
            self.metrics.lost.inc(len(lost - losses(before.decisions)))
        self.tracker.note_source(failure)
        self._note_backup()
        for each in news:
            report = log.error if each.alarm or each.state in ("failed", "blocked") else log.info
            report(
                f"volume.{each.state}",
                volume=str(each.key),
                action=each.action,
                reason=each.explanation,
            )
        if publish:
            self._publish(self.tracker.status)

    def _publish(self, status: Status) -> None:
        if not self._dry_run:
            self._publisher.publish(status)

    def _on_status_change(self) -> None:
        self._handover.on_status_change()
        self._publisher.repair()
        if self._publisher.is_behind:
            self._wake.set()

    def _follow(
        self, what: watch.Watch, until: threading.Event, on_change: Callable[[], None]
    ) -> threading.Thread:
        def follow() -> None:
            for changed in watch.changes(self._nomad, what, until):
                if changed and not until.is_set():
                    on_change()

        return threads.start(f"watch {what.path}", follow, until)

    def _log_once(self, event: str, error: str) -> None:
        if error != self._last_error:
            log.error(event, error=error)
        self._last_error = error


def _with_new_source(options: Options, new_source: bool) -> Options:
    policy = dataclasses.replace(options.policy, new_source=new_source)
    return dataclasses.replace(options, policy=policy)


def _identity() -> str:
    allocation = os.environ.get("NOMAD_SHORT_ALLOC_ID")
    process = f"alloc {allocation}" if allocation else f"pid {os.getpid()}"
    return valid_text(f"{socket.gethostname()} ({process})")
