"""Goes through the runs and the files, and finds the steps that backups need."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from volward.model.backup_run import BackupRun, RepositoryRun, Run, VerifyRun
from volward.model.decision import Decision, Reason
from volward.model.live import Unknown
from volward.model.ops import RecordRun, RecordSeries
from volward.model.spec import Spec
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.backups import keep, making, reading, repository, schedule, steps, verifying, way
from volward.plan.backups.outdated import is_outdated
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import backup_looks, batch
from volward.plan.snapshots.upkeep import AGAIN_IN


@dataclass
class Upkeep:
    pruning: keep.Pruning
    steps: list[tuple[Run | None, Proposal]] = field(default_factory=list)
    stops: list[Proposal] = field(default_factory=list)  # of jobs, for `plan.jobs`
    held: dict[str, Reason] = field(default_factory=dict)  # why a run that is queued does not begin
    recheck_at: float = math.inf


def decide(
    inputs: PlanInputs,
    with_jobs: PlanInputs,
    decisions: Sequence[Decision],
    by_hand: Collection[Key] | None = None,
) -> Upkeep:
    """Return the steps that backups, restore tests and repositories need.

    `with_jobs` are the inputs before the backup jobs were hidden from them. A command gives its
    volumes as `by_hand`, and then nothing scheduled begins.
    """
    work = _Work(inputs, with_jobs, decisions, by_hand)
    if work.specs or inputs.backups.runs:
        work.advance()
        work.tend()
        work.begin()
        work.queue()
    return work.upkeep


class _Work:
    def __init__(
        self,
        inputs: PlanInputs,
        with_jobs: PlanInputs,
        decisions: Sequence[Decision],
        by_hand: Collection[Key] | None,
    ) -> None:
        self._inputs, self._with_jobs, self._decisions = inputs, with_jobs, decisions
        self._is_by_hand = by_hand is not None
        asking = (s for s in inputs.to_plan if s.settings.backup and not s.settings.paused)
        self.specs = [spec for spec in asking if by_hand is None or spec.key in by_hand]
        self.upkeep = Upkeep(keep.Pruning(inputs))
        self._changing = way.changing(inputs, decisions)
        self._active = [run for run in inputs.backups.runs.values() if run.is_active]
        self._written: set[Key] = set()  # the series that a step of this plan writes
        self._ready: list[BackupRun | VerifyRun] = []  # runs that no volume holds up
        self._dropped: set[str] = set()
        self._closed: set[str] = set()  # the repositories in which no backup may begin

    def _add(self, run: Run | None, step: Proposal | None) -> None:
        """Add a step, but without its ops if an earlier step of this plan writes the same series.

        A step writes a series whole, so the later write would undo the earlier.
        """
        if step is None:
            return
        written = {op.volume for op in step.ops if isinstance(op, RecordSeries)}
        if not self._written.isdisjoint(written):  # guard: one-write-to-a-series
            step, written = replace(step, ops=()), set()
        self._written |= written
        self.upkeep.steps.append((run, step))

    # The runs that are recorded

    def advance(self) -> None:
        inputs = self._inputs
        for run in inputs.backups.runs.values():
            jobs = inputs.copy_runs.get(run.key, ())
            if isinstance(jobs, Unknown):
                self._add(
                    run,
                    steps.wait(inputs, run, jobs.reason).instead(reasons.unreadable(jobs.reason)),
                )
            elif run.is_ending:
                self._add(run, self._end(run))
            elif is_outdated(inputs, run):
                self._dropped.add(run.name)
                self._add(run, steps.drop(run))
            elif run.state == "running":
                self._add(run, self._next_step(run))
            elif not isinstance(run, RepositoryRun):
                self._line_up(run)

    def _next_step(self, run: Run) -> Proposal:
        match run:
            case BackupRun():
                step, stops = making.advance(self._inputs, run, self._changing)
                self.upkeep.stops += stops
                return step
            case VerifyRun():
                return verifying.advance(self._inputs, run)
            case RepositoryRun():
                return repository.advance(self._inputs, run)

    def _end(self, run: Run) -> Proposal:
        inputs, jobs = self._with_jobs, self._inputs.copy_runs.get(run.key, ())
        assert isinstance(jobs, tuple)
        parts = run.parts if isinstance(run, BackupRun) else ()
        volumes = list(
            filter(None, (steps.context(inputs, p.key) for p in parts if p.method == "alone"))
        )
        if isinstance(run, BackupRun) and jobs:
            self.upkeep.stops += making.while_ending(self._inputs, run)
        if jobs:
            scratch = (run.key._replace(id=each) for each in run.scratch_ids)
            source = next((c.live.volume for c in volumes if c.live), batch.about(jobs[0].key))
            ops = batch.ending(inputs, source, jobs, (*scratch, *(each.key for each in parts)))
            return steps.step(run, *ops) if ops else steps.wait(inputs, run)
        left = None if run.state == "done" else replace(run, is_ending=False)
        return steps.step(
            run, RecordRun(run.name, left), *(op for c in volumes for op in c.wake_jobs())
        )

    def _line_up(self, run: BackupRun | VerifyRun) -> None:
        inputs = self._inputs
        if self._is_by_hand and not run.is_manual:
            return
        if run.state == "failed":
            self._recheck(run.retry_at)
            if run.is_manual or isinstance(run, VerifyRun) or not steps.is_tried_again(inputs, run):
                return
        if isinstance(run, BackupRun):
            obstacle = reading.obstacle(inputs, run, self._changing)
        else:
            obstacle = verifying.obstacle(inputs, run)
        if obstacle:
            self.upkeep.held[run.name] = obstacle
            self._recheck(obstacle.until)
        else:
            self._ready.append(run)

    # The repositories

    def tend(self) -> None:
        """Begin repository runs, one at a time each, so no two create it and no list is stale."""
        inputs = self._inputs
        tending = [run for run in self._active if isinstance(run, RepositoryRun)]
        taken = {run.repository.url for run in tending}
        self._closed = {run.repository.url for run in tending if run.deletes}
        if (inputs.freeze and not self._is_by_hand) or not inputs.policy.copy_image:
            return
        for new in self._repository_runs():
            url = new.repository.url
            if url in taken or new.name in self._dropped:
                continue
            if last := inputs.backups.runs.get(new.name):
                self._recheck(last.retry_at)
            step = repository.begin(inputs, new)
            if step and new.deletes:
                self._closed.add(url)
            if step and not (new.deletes and repository.is_busy(inputs, url, self._active)):
                taken.add(url)
                self._add(new, step)

    def _repository_runs(self) -> Iterator[RepositoryRun]:
        inputs = self._inputs
        unseen = (spec for spec in self.specs if repository.needs_listing(inputs, spec))
        for place, specs in repository.by_repository(unseen).items():
            yield repository.look(inputs, place, specs)
        runs = inputs.backups.runs.values()
        yield from (
            r for r in runs if isinstance(r, RepositoryRun) and r.is_manual and r.state == "queued"
        )
        untidy = (spec for spec in self.specs if repository.is_untidy(inputs, spec))
        for place, specs in repository.by_repository(untidy).items():
            is_in_use = repository.is_busy(inputs, place.url, (*self._active, *self._ready))
            is_restoring = repository.is_busy(inputs, place.url, ())
            if is_restoring or (is_in_use and not repository.is_urgent(inputs, specs)):
                continue
            pruning = None if self._is_by_hand else self.upkeep.pruning
            yield from filter(None, [repository.tidying(inputs, place, specs, pruning)])

    # New work

    def begin(self) -> None:
        """Begin queued runs: first the manual runs, and then the runs that have waited longest."""
        inputs = self._inputs
        running = [run for run in self._active if not isinstance(run, RepositoryRun)]
        busy = {key for run in running if isinstance(run, BackupRun) for key in run.volumes}
        slots = inputs.policy.max_backups - len(running)  # guard: few-backups-at-once
        for run in sorted(self._ready, key=_rank):
            if run.repository.url in self._closed:
                self.upkeep.held[run.name] = reasons.backups.AFTER_DELETES
            elif slots > 0 and isinstance(run, VerifyRun):
                self._add(run, verifying.begin(inputs, run))
                slots -= 1
            elif slots > 0 and isinstance(run, BackupRun) and busy.isdisjoint(run.volumes):
                self._add(run, making.begin(inputs, run))
                busy.update(run.volumes)
                slots -= 1

    def queue(self) -> None:
        inputs = self._inputs
        if self._is_by_hand or inputs.freeze:
            return
        coming = {
            d.key
            for d in self._decisions
            if d.state == "ready" or d.settling or d.cause == "backup"
        }
        touched = {
            key for run, step in self.upkeep.steps if run and step.ops for key in run.volumes
        }

        def is_awaited(spec: Spec) -> bool:
            if not inputs.has_disk(spec.key):
                return spec.key in coming
            return inputs.backed_up_as(spec.key) in touched or not backup_looks.is_listed(
                inputs, spec
            )

        def is_stuck(run: Run) -> bool:
            obstacle = self.upkeep.held.get(run.name)
            is_held = obstacle is not None and obstacle != reasons.backups.AFTER_DELETES
            return not run.is_active and (run.state == "failed" or is_held)

        for step in schedule.new_rounds(inputs, self.specs, is_awaited, is_stuck):
            self._add(None, step)
        for step in schedule.new_tests(inputs, self.specs):
            self._add(None, step)
        for spec in self.specs:
            for due in (schedule.next_backup(inputs, spec), schedule.next_test(inputs, spec)):
                is_next_pass = due <= inputs.now and inputs.just_recorded and not self._active
                self._recheck(inputs.now + AGAIN_IN if is_next_pass else due)

    def _recheck(self, moment: float) -> None:
        if moment > self._inputs.now:
            self.upkeep.recheck_at = min(self.upkeep.recheck_at, moment)


def _rank(run: Run) -> tuple[bool, float, str]:
    return not run.is_manual, run.asked, run.name
