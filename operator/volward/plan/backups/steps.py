"""The kinds of step that a run can take next, and when a failed run is tried again."""

from msgspec.structs import replace

from volward.model.backup_run import BackupRun, Run, VerifyRun
from volward.model.copy_job import CopyRun
from volward.model.decision import Reason
from volward.model.ops import Op, RecordRun, StartCopy
from volward.model.progress import Progress
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import batch
from volward.plan.rules.batch import Failure

_FIRST_DELAY, _LONGEST_DELAY, _A_DAY = 300.0, 6 * 3600.0, 86400.0
_LOOK_EVERY = 1.0
_PLACED_WITHIN = 120.0  # after that, the run gives up its slot to another run


def step(run: Run, *ops: Op) -> Proposal:
    return Proposal(run.key, KEEP, reasons.backups.STEP, ops)


def record(run: Run, *first: Op) -> Proposal:
    return step(run, *first, RecordRun(run.name, run))


def drop(run: Run) -> Proposal:
    """Remove a run's record. A running run is marked done first, so that its jobs are ended."""
    return record(run.done()) if run.state == "running" else step(run, RecordRun(run.name, None))


def wait(
    inputs: PlanInputs, run: Run, text: str = "", progress: Progress | None = None
) -> Proposal:
    reason = reasons.backups.at_work(
        text or (progress.text if progress else ""), inputs.now + _LOOK_EVERY
    )
    return Proposal(run.key, KEEP, reason, progress=progress)


def towards(
    inputs: PlanInputs, run: Run, state: CopyRun | StartCopy | Reason | Failure
) -> Proposal:
    """Return the step for a run's job that is not far enough yet: start it, wait, or fail."""
    match state:
        case CopyRun(state="succeeded"):
            return failed(inputs, run, Failure(reasons.backups.RESULT_UNREAD, is_final=False))
        case CopyRun():
            return wait(inputs, run, progress=state.progress)
        case StartCopy():
            return step(run, state)
        case Failure():
            return failed(inputs, run, state)
    began = max(run.since, run.taken if isinstance(run, BackupRun) else 0)
    if state.settling and inputs.now < began + _PLACED_WITHIN:
        return wait(inputs, run, state.text)
    return failed(inputs, run, Failure(f"{state.text}. {state.advice}".strip(". ")))


def result(state: object) -> Progress | None:
    """Return the final progress report of a job that has succeeded."""
    report = state.progress if isinstance(state, CopyRun) and state.state == "succeeded" else None
    return report if report and report.phase == "done" else None


def failed(inputs: PlanInputs, run: Run, failure: Failure) -> Proposal:
    """Record a failed attempt, and when to retry.

    A run that stops a job, or restores a whole volume, costs too much to be retried soon.
    """
    stops_jobs = isinstance(run, BackupRun) and run.stops_jobs
    if not (failure.is_final or stops_jobs) and run.kills + 1 < batch.FAILURES:
        return record(run.put_off(was_killed=True))
    delay = min(_FIRST_DELAY * 2 ** min(run.failures, 10), _LONGEST_DELAY)
    delay = _A_DAY if stops_jobs or isinstance(run, VerifyRun) else delay
    return record(run.failed(reasons.copy_job.shortened(failure.message), inputs.now + delay))


def is_tried_again(inputs: PlanInputs, run: Run) -> bool:
    """Whether a failed run is retried now. Each `apply` retries a cheap run once."""
    is_costly = isinstance(run, VerifyRun) or (isinstance(run, BackupRun) and run.stops_jobs)
    is_new_command = not (inputs.policy.unattended or run.name in inputs.just_recorded)
    is_due = not inputs.now < run.retry_at <= inputs.now + _A_DAY
    return is_due or (is_new_command and not is_costly)


def context(inputs: PlanInputs, key: Key) -> VolumeContext | None:
    """Return the context of a volume whose disk is in the ledger, even if Nomad lacks it."""
    entry, spec, found = inputs.entry(key), inputs.specs.get(key), inputs.cluster.observed(key)
    if entry is None or entry.disk is None:
        return None
    lives = found if isinstance(found, tuple) else ()
    live = next((each for each in lives if each.volume.disk_id == entry.disk.disk_id), None)
    if spec is None:
        return VolumeContext.without_file(inputs, entry, live)
    return replace(VolumeContext.of(inputs, spec, entry, live), notes=())
