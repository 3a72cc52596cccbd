"""The reasons and notes of a change that stops a job."""

import json
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.decision import Cause, Reason
from volward.model.errors import Fault
from volward.model.ops import HoldJob, LiftHold, OpFailure, StartJob, VetJob
from volward.model.restart import Setback, Stop, stopped_part
from volward.model.spec import Spec
from volward.model.units import duration, moment
from volward.model.usage import Claim, Member, in_use_by
from volward.model.volume import Capability, Key

# Before the stop


def offer(spec: Spec, jobs: Sequence[str]) -> str:
    names = json.dumps([*spec.settings.restart_jobs, *jobs], ensure_ascii=False)
    them = "it" if len(jobs) == 1 else "them"
    if "restart_jobs" in spec.lines:
        return f"To have volward stop and start {them}, change the line to:\nrestart_jobs = {names}"
    return f"To have volward stop and start {them}, add:\nvolward {{ restart_jobs = {names} }}"


def will_be_stopped(job: str, member: Member | None) -> str:
    if member:
        return f"job {job}{member} will be STOPPED and started again, while its other members run"
    return f"job {job} will be STOPPED and started again, since this needs the volume free"


def stopped_if_offline(job: str) -> str:
    return f"if the plugin grows no disk that is in use, job {job} is stopped and started again"


def is_volward(job: str) -> str:
    return f"job {job} is not stopped: it is volward itself"


def is_batch(job: str) -> str:
    return f"job {job} is not stopped: volward waits for a batch job to finish"


def is_multiregion(job: str) -> str:
    return f"job {job} is not stopped: it is multiregion, so its start would deploy in every region"


def runs_plugin(job: str, plugin: str) -> str:
    return f"job {job} is not stopped: it runs plugin {plugin}, which the change needs"


def not_stopped(job: str, failure: OpFailure) -> Reason:
    text, until = f"job {job} is not stopped: {failure.message}", failure.retry_at
    if failure.is_busy:
        return Reason("waiting", "in_use", text, until=until, settling=True)
    if failure.fault is Fault.DENIED:
        advice = "Give the token the policy restart.hcl too, or stop and start the job by hand."
        if isinstance(failure.op, HoldJob | VetJob) and failure.op.member:
            advice = (
                "To stop one member at a time, give the token restart.hcl and rolling.hcl. "
                'To stop the whole job instead, add:\nvolward { restart = "together" }'
            )
        return Reason("blocked", "denied", text, advice, until=until)
    if failure.fault is Fault.REFUSED:
        return Reason("blocked", "in_use", text, "It goes ahead once the job is stopped by hand.")
    return Reason("failed", "call_failed", text, until=until)


def after_stop(job: str, member: Member | None, until: float) -> Reason:
    text = f"after job {stopped_part(job, member)} runs again and is healthy"
    return Reason("waiting", "in_turn", text, until=until, settling=True)


def after_failed_member(job: str, member: Member) -> Reason:
    text = f"no other member of job {job} is stopped, since {job}{member} has not come back healthy"
    return Reason("waiting", "in_turn", text, "It goes on once that member runs.")


def other_member_is_down(job: str, member: Member) -> Reason:
    text = f"no other member of job {job} is stopped while {job}{member} is down"
    return Reason("waiting", "in_turn", text, "It goes on once that member runs.")


def went_down(job: str, member: Member | None) -> str:
    which = f"{job}{member}" if member else "another of its allocations"
    return f"{which} went down meanwhile, and had to be replaced first"


def held_by_another(job: str) -> Reason:
    return Reason("waiting", "in_use", unrecorded_hold(job))


def unrecorded_hold(job: str) -> str:
    return (
        f"job {job} has volward's hold, so Nomad replaces none of its members. Unless a volward "
        "of another --name is at work on the job, run the job again from its own file"
    )


def runs_older_version(job: str, version: int) -> Reason:
    text = f"job {job} is not stopped: its version {version} still runs, and could not come back"
    return Reason("waiting", "in_use", text, "Let its deployment end, or revert the job.")


def would_lose_ephemeral_disk(job: str, group: str) -> Reason:
    text = (
        f"job {job} is not stopped: its group {group} has a sticky or migrating ephemeral_disk, "
        "which Nomad empties when the job is stopped and started"
    )
    advice = "If that data may go, add:\nvolward { discard_ephemeral_disk = true }"
    return Reason("blocked", "no_consent", text, advice)


def could_not_start(job: str, cause: Cause, why: str) -> Reason:
    return Reason("waiting", cause, f"job {job} is not stopped, since it could not start: {why}")


def could_not_mount(job: str, why: str) -> Reason:
    text = f"job {job} is not stopped, since it could not start: {why}"
    advice = "Keep what the job asks for in this file, or change the job's volume block first."
    return Reason("blocked", "in_use", text, advice)


def mode_is_dropped(volume: str, mode: Capability) -> str:
    return f"it mounts {volume} as {mode}, which that volume would no longer offer"


def other_fs_type(volume: str, jobs: str, volumes: str) -> str:
    return f"its own mount_options mount {volume} as {jobs}, and that volume would be {volumes}"


def could_not_be_placed(job: str, why: str) -> Reason:
    text = f"job {job} is not stopped, since it could not start: {why}"
    advice = "Give all of the job's volumes a node that suits the job, or change the job first."
    return Reason("blocked", "no_node", text, advice)


def no_node_for_copy(job: str, blocker: Reason) -> Reason:
    return replace(blocker, text=f"job {job} is not stopped, since {blocker.text}")


def overrides_fs_type(job: str, jobs: str, files: str) -> Reason:
    text = f"job {job} mounts it as {jobs} by its own mount_options, and could not mount {files}"
    advice = (
        "Take fs_type out of the job's volume block, and deploy the job. "
        f'Or stop the job by hand, and run it with fs_type = "{files}" after the change.'
    )
    return Reason("blocked", "in_use", text, advice)


def needs_new_fs_type(job: str, fs_type: str) -> str:
    return f'before job {job} runs again, its own mount_options need fs_type = "{fs_type}"'


def not_again(job: str, setback: Setback) -> Reason:
    advice = (
        f"volward does not stop it again before {moment(setback.until)}. "
        "To try sooner, edit this file, or stop the job by hand."
    )
    if setback.kind == "touched":
        return Reason("waiting", "in_use", setback.message, advice, until=setback.until)
    text = f"job {job} was stopped for this in vain, and started again: {setback.message}"
    if setback.kind == "failed":
        return Reason("failed", "call_failed", text, advice, until=setback.until)
    return Reason("waiting", "in_use", text, advice, until=setback.until)


# While it is stopped


def stopped(job: str, until: float) -> Reason:
    text = f"job {job} is stopped, and is started again once its volumes are changed"
    return Reason("waiting", "restarting", text, until=until, settling=True)


def is_stopped(job: str, since: float) -> str:
    return f"job {job} has been STOPPED for this since {moment(since)}"


def letting_go(claims: Sequence[Claim]) -> Reason:
    text = f"its job is stopped, and it is still {in_use_by(claims) if claims else 'attached'}"
    return Reason("waiting", "restarting", text, claims=tuple(claims), settling=True)


def left_alone(job: JobKey, stop: Stop, why: str, *, is_overdue: bool) -> Reason:
    text = (
        f"job {job.id} was STOPPED at {moment(stop.since)} for a change of {stop.volumes[0]}. "
        f"This run leaves the job alone, since {why}"
    )
    advice = "Apply that volume's own file at its newest commit, which also starts the job."
    if is_overdue:
        return Reason("failed", "job_failed", f"{text}.", advice)
    return Reason("paused", "restarting", text)


def stops_on_record(jobs: Sequence[str]) -> str:
    """Return what to add to an error that keeps any change from going on."""
    return "".join(
        f"\njob {job} was STOPPED for a change that this run cannot finish" for job in jobs
    )


def touched(job: str, how: str) -> str:
    return f"somebody {how} job {job} while volward had it stopped, and that stands"


def scaled(job: str) -> str:
    return f"somebody scaled job {job} while volward had it stopped, and it came back at that size"


# The start

ENDING = Reason("ready", "restarting", "")


def starting(job: str, until: float) -> Reason:
    return Reason("waiting", "restarting", f"job {job} is starting", until=until, settling=True)


def to_be_started(job: str, until: float) -> Reason:
    text = f"job {job} is still STOPPED, and the next pass starts it"
    return Reason("waiting", "restarting", text, until=until, settling=True)


def restarted(job: str, took: float, *, ran: bool) -> str:
    how = "ran again" if ran else "started again"
    return f"job {job} was stopped, and {how} after {duration(max(1, round(took)))}"


def not_started(job: JobKey, part: str, failure: OpFailure) -> Reason:
    if not isinstance(failure.op, StartJob | LiftHold):
        text = f"job {job.id} runs, but not at the size that it was scaled to: {failure.message}"
        return Reason("failed", "job_failed", text, _scale_again(job), until=failure.retry_at)
    words = [f"-namespace={job.namespace}", job.id, str(failure.op.version)]
    advice = f"Each pass tries again. To start it by hand:\nnomad job revert {shlex.join(words)}"
    text = f"job {part} is STILL STOPPED: {failure.message}"
    return Reason("failed", "job_failed", text, advice, until=failure.retry_at)


def _scale_again(job: JobKey) -> str:
    words = shlex.join([f"-namespace={job.namespace}", job.id])
    return f"Scale it again: nomad job scale {words} GROUP COUNT"


def not_up(job: JobKey, part: str, timeout: float) -> Reason:
    text = f"job {part} was started again, and has not come up within {duration(timeout)}"
    return Reason("failed", "job_failed", text, _see_why(job))


def start_failed(job: JobKey, part: str, failure: str) -> Reason:
    text = f"job {part} was started again, and fails: {failure or 'its deployment has failed'}"
    return Reason("failed", "job_failed", text, _see_why(job))


def _see_why(job: JobKey) -> str:
    return f"See why: nomad job status {shlex.join([f'-namespace={job.namespace}', job.id])}"


def way_back(retired: Sequence[Key]) -> str:
    return (
        "volward does not swap back by itself, in case the job has written. If the new disk is "
        "the cause: stop the job, merge a revert of the edit with paused = true, and run:\n"
        f"volward retired restore {shlex.join(map(str, retired))}"
    )
