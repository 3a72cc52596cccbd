"""The next step of a backup run: first passes, the stop or the hooks, and last passes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from volward.model.backup import Backup, Series
from volward.model.backup_order import BackUp, Signal
from volward.model.backup_run import BackupRun, Part, RepositoryRun
from volward.model.copy_job import CopyJob, CopyRun
from volward.model.decision import Reason
from volward.model.live import Live
from volward.model.ops import Op, RecordBackups, RecordSeries, SignalCopy, StartCopy
from volward.model.volume import digest
from volward.plan import reasons
from volward.plan.backups import reading, schedule, steps, still, stops
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import batch, copy_mounts, copy_nodes
from volward.plan.rules.batch import Failure


def begin(inputs: PlanInputs, run: BackupRun) -> Proposal:
    """Begin an attempt of a backup run that has no obstacle."""
    if run.taken and run.parts[1:]:  # guard: repeated-take-is-another-point
        # One part may be in the repository by now, and is of another moment than the others.
        run = replace(run, parts=tuple(schedule.in_one_point(inputs, run.parts).values()))
    run = replace(run.begun(inputs.now), take="", taken=0.0, is_read=False)
    parts, records = [], []
    for part in run.parts:
        ctx = steps.context(inputs, part.key)
        assert ctx
        method = reading.method(ctx, stops_jobs=run.stops_jobs, no_seed=run.no_seed)
        assert not isinstance(method, Reason)
        series = _series_for(ctx, inputs.backups.series[part.backup.volume])
        records.append(RecordSeries(series.volume, series))
        ready = replace(part, method=method, backup=_as_of_now(ctx, part.backup, series))
        parts.append(still.with_seed_id(run, ready))
    first, *others = parts
    is_held_still = first.has_seed or run.stops_jobs or (first.hooks and first.method == "live")
    is_solo = not (others or is_held_still)
    run = replace(run, parts=tuple(parts), is_solo=is_solo, taken=inputs.now if is_solo else 0.0)
    hooks = "idle" if any(each.hooks for each in parts) else ""
    return steps.record(replace(run, hooks=hooks), *records)


def _series_for(ctx: VolumeContext, series: Series) -> Series:
    """Return the series for this disk. A disk that began empty must not push out old backups."""
    assert ctx.entry
    assert ctx.live
    disk, now = ctx.live.volume, ctx.inputs.now
    has_the_data = disk.clone_id or disk.snapshot_id or ctx.entry.last_copy or not any(series.disk)
    if disk.storage != series.disk and not has_the_data:  # guard: empty-disk-begins-a-series
        series = series.begun_anew(now)
    return replace(series, disk=disk.storage, untidy_since=series.untidy_since or now)


def _as_of_now(ctx: VolumeContext, backup: Backup, series: Series) -> Backup:
    assert ctx.entry
    lines = set(ctx.settings.restore_from) - set(ctx.inputs.unspent(ctx.spec))
    spent = tuple(sorted(map(digest, lines.union(ctx.entry.restored_from[-1:]))))
    fs_type = copy_mounts.main_volume_block(ctx.inputs, ctx.key).fs_type
    return replace(backup, series=series.id, spent=spent[:50], fs_type=fs_type)


def advance(
    inputs: PlanInputs, run: BackupRun, changing: Collection[str]
) -> tuple[Proposal, list[Proposal]]:
    """Return the run's step, and the stops of jobs that it needs now."""
    found = {part: steps.context(inputs, part.key) for part in run.parts}
    volumes = {p: c for p, c in found.items() if c and c.live and c.live.volume.disk_id == p.disk}
    is_whole = len(volumes) == len(run.parts)
    if run.take and not run.taken:
        step = still.under_way(inputs, run, volumes if is_whole else None)
        return step, stops.kept_by(inputs, run) if run.stops_jobs else []
    if not is_whole:
        return steps.record(run.put_off()), []
    making = _Making(inputs, run, volumes)
    if making.is_in_the_way(changing):  # guard: backup-makes-way
        return steps.record(run.put_off()), []
    if not run.taken:
        return making.until_it_is_still()
    is_needed = run.stops_jobs and (not run.is_read or _reads_alone(run))
    return making.until_it_is_made(), stops.kept_by(inputs, run) if is_needed else []


def _reads_alone(run: BackupRun) -> bool:
    """Whether the backup job mounts a volume alone, so the stopped job must wait for its end."""
    return any(each.method == "alone" for each in run.parts)


def while_ending(inputs: PlanInputs, run: BackupRun) -> list[Proposal]:
    return stops.kept_by(inputs, run) if run.stops_jobs and _reads_alone(run) else []


@dataclass(frozen=True)
class _Making:
    inputs: PlanInputs
    run: BackupRun
    volumes: still.Volumes

    def is_in_the_way(self, changing: Collection[str]) -> bool:
        """Whether an edit or a user's job needs a volume that the run mounts, or will mount."""
        for part in (each for each in self.run.parts if not each.has_seed):
            job = self._job_of(part)
            if job and job.state == "succeeded":
                continue
            is_taken = part.method == "alone" and reading.users(self.volumes[part])
            if part.disk in changing or (is_taken and (job or not self.run.stops_jobs)):
                return True
        return False

    def until_it_is_still(self) -> tuple[Proposal, list[Proposal]]:
        inputs, run = self.inputs, self.run
        if step := self._until_ahead("live"):  # guard: first-pass-comes-before-the-stop
            return step, []
        asked = stops.asked_by(inputs, run) if run.stops_jobs else []
        if any(each.awaits_stop for each in asked) and reading.freeze_or_window(inputs, run):
            return steps.record(run.put_off()), []
        if stuck := next((each for each in asked if self._is_hopeless(each)), None):
            return steps.failed(
                inputs, run, Failure(reasons.backups.not_stopped(stuck.reason))
            ), asked
        if waiting := next((each for each in asked if each.awaits_stop or each.blockers), None):
            return steps.wait(inputs, run, waiting.reason.text), asked
        return self._until_ahead("alone") or still.begin(inputs, run, self.volumes), asked

    def _is_hopeless(self, stop: Proposal) -> bool:
        """Whether a job's stop will not come in time. A set's members may wait for their turn."""
        is_late = self.inputs.now >= self.run.since + self.inputs.policy.copy_timeout
        may_end = stop.cause in ("in_turn", "restarting") and stop.state == "waiting"
        return stop.is_stuck and (is_late or not may_end)

    def _until_ahead(self, method: str) -> Proposal | None:
        """Return a step, or None once each backup job with this method waits for its signal."""
        parts = (each for each in self.run.parts if each.method == method)
        states = [self._state(each, self.volumes[each].live, Signal("wait")) for each in parts]
        behind = [each for each in states if not _has_reached(each, "ahead")]
        first = min(behind, key=lambda each: isinstance(each, CopyRun), default=None)
        return steps.towards(self.inputs, self.run, first) if first else None

    def until_it_is_made(self) -> Proposal:
        inputs, run = self.inputs, self.run
        if step := self._last_passes():
            return step
        if run.stops_jobs and not run.is_read:
            return steps.record(replace(run, is_read=True))
        made = []
        for part in run.parts:
            has_begun = self._job_of(part) or not part.has_seed
            disk = None if has_begun else still.disk(inputs, run, part, self.volumes[part])
            if isinstance(disk, Proposal):
                return disk
            state = self._state(part, disk, Signal("keep", run.hooks))
            if not ((progress := steps.result(state)) and progress.backups):
                return steps.towards(inputs, run, state)
            made.append(progress.backups[0])
        if any(
            isinstance(r, RepositoryRun)
            and r.state == "running"
            and r.repository.url == run.repository.url
            for r in inputs.backups.runs.values()
        ):
            return steps.wait(inputs, run)  # the repository run's list would erase this record
        done = steps.record(run.done(), *(op for each in made for op in self._records(each)))
        return done.noting(*map(reasons.backups.made, made))

    def _last_passes(self) -> Proposal | None:
        """Have each job that reads a real volume make its last pass, in turn. None once done."""
        inputs, run = self.inputs, self.run
        for part in (each for each in run.parts if not each.has_seed):
            signal = Signal("keep", run.hooks)
            state = self._state(part, self.volumes[part].live if run.is_solo else None, signal)
            if isinstance(state, CopyRun) and state.signal and state.signal.step != "keep":
                return steps.step(run, SignalCopy(batch.about(state.key), state.key, signal))
            if not (run.is_read or _has_reached(state, "held")):
                return steps.towards(inputs, run, state)
        return None

    def _records(self, backup: Backup) -> Iterator[Op]:
        series = self.inputs.backups.series[backup.volume]
        newest = max(backup, series.newest or backup, key=lambda each: each.time)
        is_owed = self.run.is_manual and series.owed_since
        yield RecordBackups(backup.volume, (backup,))
        yield RecordSeries(series.volume, replace(series, newest=newest, owed_since=is_owed or 0.0))

    def _job_of(self, part: Part) -> CopyRun | None:
        return batch.find(self.inputs, self.run.key, self.run.job(still.job_role(self.run, part)))

    def _state(
        self, part: Part, read: Live | None, signal: Signal
    ) -> CopyRun | StartCopy | Reason | Failure:
        """Return the state of a part's job. With nothing to `read`, a lost job is not restarted."""
        inputs, run, ctx = self.inputs, self.run, self.volumes[part]
        key = run.job(still.job_role(run, part))

        def make() -> CopyJob | Reason | Failure:
            if read is None or ctx.live is None:
                return Failure(reasons.backups.JOB_IS_GONE, is_final=False)
            have = ctx.live.volume
            beside = None if part.has_seed else copy_mounts.beside_its_writer(inputs, read)
            mount = beside or copy_mounts.of_source(inputs, have, read.volume)
            placed = batch.job_on(inputs, key, mount, copy_nodes.where_it_is_mounted(inputs, have))
            if isinstance(placed, Reason):
                return placed
            job = replace(placed, source=mount, privilege=copy_mounts.privilege(inputs, have))
            return replace(job, order=self._order(part), signal=signal)

        return batch.state_of(inputs, run.key, key, run.since, make)

    def _order(self, part: Part) -> BackUp:
        inputs, run = self.inputs, self.run
        newest = inputs.backups.series[part.backup.volume].newest
        had_files = newest and newest.files and newest.series == part.backup.series
        return BackUp(
            part.backup.repository,
            replace(part.backup, time=run.taken if part.has_seed else inputs.now),
            "still" if part.has_seed else "live" if part.method == "live" else "alone",
            inputs.policy.copy_timeout,
            part.allow_changes,
            had_files=bool(had_files) and not run.is_manual,
        )


def _has_reached(state: object, phase: str) -> bool:
    """Whether a job has reached this phase, or ended at once on finding its backup made."""
    progress = state.progress if isinstance(state, CopyRun) else None
    return progress is not None and progress.phase in (phase, "done")
