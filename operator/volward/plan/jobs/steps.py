"""The next step for each job that is being stopped or started, from its state in Nomad."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.decision import Decision, Reason
from volward.model.live import Unknown
from volward.model.ops import (
    HoldJob,
    LiftHold,
    Op,
    RecordRestart,
    ScaleJob,
    StartJob,
    StopJob,
    StopMember,
    UntagJob,
    VetCopy,
    VetJob,
)
from volward.model.restart import (
    TAG_PREFIX,
    JobState,
    Restart,
    RevertPath,
    Setback,
    Stop,
    shared_key,
    step_key,
    stopped_part,
)
from volward.model.spec import Spec
from volward.model.volume import STAGING_PREFIX, Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import rolling, setbacks, stopped

_VETTED_FOR = 60.0
# How long a job's tasks must have run, unless a deployment has found them healthy.
_STEADY_FOR, _STEADY_AFTER_A_FAILURE = 1.0, 10.0
_LONG_WORK = ("copying", "checking_copy", "snapshot")


def decide(inputs: PlanInputs, decisions: Sequence[Decision]) -> list[Decision]:
    asking: dict[JobKey, list[Decision]] = defaultdict(list)
    for each in decisions:
        asks = each.once_free and each.state == "ready" and each.cause != "in_turn" and not each.ops
        for name in each.stops:
            asking[JobKey(each.key.namespace, name)] += [each] if asks else []
    restarts = inputs.ledger.restarts
    shared: dict[Key, list[Decision]] = defaultdict(list)
    specs: dict[Key, list[Spec]] = defaultdict(list)
    for each in decisions if restarts else ():
        shared[shared_key(each.key)].append(each)
        specs[shared_key(each.key)] += filter(None, [inputs.specs.get(each.key)])
    steps = []
    for job in sorted({*asking, *restarts}):
        restart = restarts.get(job, Restart(job))
        if restart.stop and (why := stopped.why_left_alone(inputs, job, restart.stop)):
            steps.append(_left_alone(inputs, job, restart.stop, why))
            continue
        restart = setbacks.without_spent(inputs, restart, specs)
        stop = restart.stop
        volumes = [d for k in stop.volumes for d in shared[k] if stop.is_for(d.key)] if stop else []
        step = _Job(inputs, restart, volumes, _in_turn(job, stop, asking[job])).next_step()
        steps.append(_unless_it_failed(inputs, step))
    return steps


def _in_turn(job: JobKey, stop: Stop | None, asking: list[Decision]) -> list[Decision]:
    """Return the volumes that need the same stop: of the whole job, or else of one member."""
    members = [each.rolls.get(job.id) for each in asking]
    first = None if None in members else next(iter(members), None)
    member = stop.member if stop and stop.starting is None else first
    return [each for each in asking if each.rolls.get(job.id) == member]


def starts_only(inputs: PlanInputs) -> list[Decision]:
    """Return the steps of a pass that has no files, in which no change can go on."""
    restarts = (restart for _, restart in sorted(inputs.ledger.restarts.items()))
    return [_unless_it_failed(inputs, _Job(inputs, each, [], []).next_step()) for each in restarts]


def _left_alone(inputs: PlanInputs, job: JobKey, stop: Stop, why: str) -> Decision:
    """Report a stop that this run must not touch.

    In the loop such a stop becomes overdue, since it may be that no other run will end it.
    """
    due = stop.since + inputs.policy.job_timeout if inputs.policy.unattended else math.inf
    reason = reasons.jobs.left_alone(job, stop, why, is_overdue=inputs.now >= due)
    return Decision(step_key(job), recheck_at=due if inputs.now < due else math.inf).because(reason)


def _unless_it_failed(inputs: PlanInputs, step: Decision) -> Decision:
    failure = inputs.failures.get(step.key)
    if failure is None or not any(failure.op in (op, None) for op in step.ops):
        return step
    held = replace(step, ops=(), notes=(), recheck_at=min(step.recheck_at, failure.retry_at))
    return replace(held, settling=step.settling and failure.is_busy)


class _Job(Struct, frozen=True):
    inputs: PlanInputs
    restart: Restart
    volumes: list[Decision]  # the volumes that the job's recorded stop is for
    asking: list[Decision]  # the volumes that wait only for the job's stop

    def next_step(self) -> Decision:
        stop, state = self.restart.stop, self.inputs.jobs.get(self.restart.job)
        if stop is None:
            return self._begin() if self.asking else self._at_rest()
        if isinstance(state, Unknown):
            return self._step(reasons.unreadable(state.reason))
        if state is None or state.created != stop.created:
            return self._touched(None, "purged")
        if back := stop.way_back(state):
            return self._while_stopped(stop, back)
        if state.current.is_held:  # guard: hold-is-always-lifted
            lift = LiftHold(self.restart.job, stop.version, state.current.number)
            return self._step(self._starting(stop.starting or stop.since, is_stopped=True), lift)
        if state.current.is_stopped:
            return self._touched(state, "stopped")
        if stop.starting is not None:
            return self._until_it_is_up(stop, stop.starting, state)
        if stop.is_unsent(state):
            return self._stop(stop, state)
        later = [each for each in state.versions if each.number > stop.version]
        if not any(each.is_stopped or each.is_held for each in later):
            return self._end(state)
        was_scaled = any(each.is_held and each.made_by == "scale" for each in later)
        return self._touched(state, "scaled" if was_scaled else "deployed")

    def _at_rest(self) -> Decision:
        restart = self.restart
        until = min((each.until for each in restart.setbacks), default=math.inf)
        differs = restart != self.inputs.ledger.restarts.get(restart.job, restart)
        return self._step(replace(reasons.IN_SYNC, until=until), *[self._record(restart)] * differs)

    def _begin(self, running_before: int = 0) -> Decision:
        """Check and record a new stop.

        Every job that holds the volumes is checked, since stopping only some would gain nothing.
        """
        inputs, (namespace, job_id) = self.inputs, self.restart.job
        usage = inputs.usage(namespace)
        jobs = (usage.jobs[name] for name in sorted({j for d in self.asking for j in d.stops}))
        versions = {JobKey(namespace, job.id): job.version for job in jobs if job.active}
        members = {job: each for decision in self.asking for job, each in decision.rolls.items()}
        vets: list[Op] = [
            VetJob(key, version, not stopped.start_has_failed(inputs, key), members.get(key.id))
            for key, version in versions.items()
        ]
        copies = (op for each in self.asking for op in each.once_free if isinstance(op, VetCopy))
        vets += {op.volume.namespace: op for op in copies}.values()
        job = usage.jobs[job_id]
        own = (each for each in usage.allocations if each.job == job_id)
        running = [each for each in own if each.version is not None and not each.pending]
        expected, member = max(running_before, len(running)), members.get(job_id)
        stop = Stop(job.created, job.version, expected, inputs.now, (), member=member)
        stop = stop.also_for(self._asked_for)
        if member:
            stop = replace(stop, others=rolling.others_running(inputs, self.restart.job, stop))
        return self._step(self._stopping(stop), *vets, self._record(self.restart.at(stop)))

    def _stop(self, stop: Stop, state: JobState) -> Decision:
        """Stop the job or hold its member, now that the ledger has the version to return to."""
        job, until = self.restart.job, stop.since + _VETTED_FOR
        failure = self.inputs.failures.get(step_key(job))
        is_wanted = self.asking or any(map(_is_moving, self.volumes))
        may_land = failure is not None and failure.is_unanswered
        if self.inputs.now >= until or not (is_wanted or may_land):
            return self._end(state)
        stopping = replace(self._stopping(stop), until=until)
        if not self.asking:
            return self._step(stopping)
        op = HoldJob(job, stop.version, stop.member) if stop.member else StopJob(job, stop.version)
        return self._step(stopping, *self._joined(stop), op)

    def _while_stopped(self, stop: Stop, back: RevertPath) -> Decision:
        job = self.restart.job
        found: list[Setback] = []
        if back.ran.number != stop.version:  # a deploy came between the last read and the stop
            found += self._reported(reasons.jobs.touched(job.id, "deployed"))
        elif stop.starting is None:
            is_needed = self.asking or any(self._needs_it_stopped(stop, e) for e in self.volumes)
            harm = rolling.why_lift_hold(self.inputs, job, stop) if is_needed else ""
            if is_needed and not harm:
                return self._step(self._stopping(stop), *self._joined(stop), *self._evict(stop))
            found += (
                s for each in self.volumes for s in setbacks.of_change(self.inputs, each, harm)
            )
        if back.scaled and not any(back.stopped[0].counts.values()):
            return self._touched(self.inputs.jobs[job], "scaled to 0")
        stop = stop.to_start(back, self.inputs.now)
        assert stop.starting
        restart = self.restart.at(stop, *found)
        record = (self._record(restart),) if restart != self.restart else ()
        stable = tuple(e.number for e in back.stopped if e.is_stable)  # guard: no-revert-to-a-stop
        start = StartJob(job, stop.version, stop.started_over, stable)
        return self._step(self._starting(stop.starting, is_stopped=True), *record, start)

    def _evict(self, stop: Stop) -> tuple[StopMember, ...]:
        job = self.restart.job
        allocations = rolling.to_stop(self.inputs, job, stop) if stop.member else ()
        if not (stop.member and allocations):
            return ()
        return (StopMember(job, stop.member, tuple(sorted(each.id for each in allocations))),)

    def _needs_it_stopped(self, stop: Stop, volume: Decision) -> bool:
        inputs, job = self.inputs, self.restart.job
        if not (volume.underway or inputs.usage(job.namespace).is_stopped_for(volume.key, job.id)):
            return False
        if inputs.freeze and (volume.cause in _LONG_WORK or not volume.underway):
            return False  # a freeze lets a swap finish, but not a copy that may take hours
        if _should_move_soon(inputs, volume):
            return inputs.now < stop.since + inputs.policy.job_timeout
        return _is_moving(volume)

    def _until_it_is_up(self, stop: Stop, starting: float, state: JobState) -> Decision:
        job, current = self.restart.job, state.current
        is_own = current.number <= stop.started_over + len(stop.scaled)
        counts = stop.scaled.items() - current.counts.items() if is_own else ()
        scales = [ScaleJob(job, group, count) for group, count in sorted(counts)]
        if not scales and _is_up(stop, state, self.inputs.now):
            reported = self._reported(reasons.jobs.scaled(job.id)) if stop.scaled else ()
            note = reasons.jobs.restarted(
                self._part, self.inputs.now - stop.since, ran=bool(state.running)
            )
            return self._end(state, *reported, note=note)
        # Nomad takes no scale during a deployment.
        due = scales[:1] if state.deployment != "running" else []
        if self.asking and not due:  # the start failed or is overdue, and an edit may mend that
            return self._begin(_expected(stop, state))
        has_failed = state.has_failed and not due
        reason = (
            reasons.jobs.start_failed(job, self._part, state.failure)
            if has_failed
            else self._starting(starting)
        )
        until = min(reason.until, _unsteady_until(state, self.inputs.now) or math.inf)
        return self._step(replace(reason, until=until), *due)

    def _touched(self, state: JobState | Unknown | None, how: str) -> Decision:
        message = reasons.jobs.touched(self.restart.job.id, how)
        return self._end(state, *self._reported(message), note=message)

    def _end(self, state: JobState | Unknown | None, *found: Setback, note: str = "") -> Decision:
        job = self.restart.job
        untags = (
            [UntagJob(job, tag) for tag in state.needless_tags]
            if isinstance(state, JobState)
            else []
        )
        step = self._step(reasons.jobs.ENDING, *untags, self._record(self.restart.at(None, *found)))
        return replace(step, notes=(note,) if note else ())

    def _reported(self, message: str) -> Iterable[Setback]:
        return [s for d in self.volumes for s in setbacks.by_a_person(self.inputs, d, message)]

    @property
    def _part(self) -> str:
        job, stop = self.restart.job.id, self.restart.stop
        asked = next((each.rolls.get(job) for each in self.asking), None)
        return stopped_part(job, stop.member if stop else asked)

    @property
    def _asked_for(self) -> set[Key]:
        return {shared_key(each.key) for each in self.asking}

    def _joined(self, stop: Stop) -> tuple[RecordRestart, ...]:
        """Add the volumes of a later change to the recorded stop, so that both share it."""
        wider = stop.also_for(self._asked_for)
        return (self._record(self.restart.at(wider)),) if wider != stop else ()

    def _stopping(self, stop: Stop) -> Reason:
        until = stop.since + self.inputs.policy.job_timeout
        return reasons.jobs.stopped(self._part, until)

    def _starting(self, since: float, *, is_stopped: bool = False) -> Reason:
        inputs, job = self.inputs, self.restart.job
        failure, timeout = inputs.failures.get(step_key(job)), inputs.policy.job_timeout
        is_overdue = inputs.now >= since + timeout
        failure = (
            failure if failure and isinstance(failure.op, StartJob | LiftHold | ScaleJob) else None
        )
        if failure and (is_overdue or not failure.is_busy):
            return reasons.jobs.not_started(job, self._part, failure)
        if is_stopped:
            return reasons.jobs.to_be_started(self._part, since + timeout)
        if is_overdue:
            return reasons.jobs.not_up(job, self._part, timeout)
        return reasons.jobs.starting(self._part, since + timeout)

    def _record(self, restart: Restart) -> RecordRestart:
        return RecordRestart(restart.job, restart if restart.stop or restart.setbacks else None)

    def _step(self, reason: Reason, *ops: Op) -> Decision:
        """Return the job's step. A step that starts the job goes on while volward shuts down."""
        starts = any(isinstance(op, StartJob | LiftHold) for op in ops)
        concerns = tuple(each.key for each in self.volumes)
        step = Decision(step_key(self.restart.job), ops=ops, underway=starts, concerns=concerns)
        return step.because(reason)


def _is_moving(volume: Decision) -> bool:
    return volume.state == "ready" or volume.settling


def _should_move_soon(inputs: PlanInputs, volume: Decision) -> bool:
    """Whether the volume waits for something that is usually brief, and has no timeout."""
    if volume.cause == "shared_disk" and (live := inputs.cluster.one(volume.key)):
        # A swap that was cut off has left its staging ID, which the same plan drops.
        return all(key.id.startswith(STAGING_PREFIX) for key in inputs.sharers(live.volume))
    is_unplaced = volume.means == "job" and volume.settling and volume.progress is None
    is_queued = volume.cause in ("restarting", "in_turn")
    is_ahead = volume.cause == "together" and volume.settling
    return volume.state == "waiting" and (is_queued or is_ahead or is_unplaced)


def _is_up(stop: Stop, job: JobState, now: float) -> bool:
    """Whether the job runs as well as before the stop. An unhealthy job may stay unhealthy."""
    expected = _expected(stop, job)
    if job.running < expected:
        return False
    if not expected or job.deployment == "successful":
        return True
    if _unsteady_until(job, now):
        return False
    if job.failure and job.deployment == "failed":
        return True  # Nomad never takes that verdict back
    # The tag of an earlier stop is still there if the start after it failed.
    ran = (v for v in job.versions if v.number == stop.version or v.tag.startswith(TAG_PREFIX))
    return not (job.deployment and any(each.is_stable for each in ran))


def _unsteady_until(job: JobState, now: float) -> float | None:
    """Return when the job's tasks will have run long enough, or None if they have.

    A task that crashes also runs for a moment.
    """
    seconds = _STEADY_AFTER_A_FAILURE if job.failure else _STEADY_FOR
    # A node whose clock is far ahead must not hold the job's start open.
    return job.last_start + seconds if abs(now - job.last_start) < seconds else None


def _expected(stop: Stop, job: JobState) -> int:
    """Return how many allocations must run: as many as before, unless the job was scaled down."""
    before = next((each for each in job.versions if each.number == stop.version), job.current)
    size = sum(job.current.counts.values())
    return min(stop.running, size) if size < sum(before.counts.values()) else stop.running
