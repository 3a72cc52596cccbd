"""The ops on a user's job."""

from collections.abc import Callable
from typing import assert_never

from volward.cluster import job_rights, jobs, members
from volward.cluster.answers import unwrapped
from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError, tidy
from volward.log import log
from volward.model.errors import Fault
from volward.model.ops import (
    HoldJob,
    JobOp,
    LiftHold,
    OpFailure,
    ScaleJob,
    StartJob,
    StopJob,
    StopMember,
    UntagJob,
    VetJob,
)

_NEEDS = {
    StopJob: "deregister-job and tag-job-version",
    HoldJob: "submit-job and tag-job-version",
    StopMember: "alloc-lifecycle",
    LiftHold: "submit-job",
    StartJob: "revert-job, and the right to mount its volumes",
    ScaleJob: "scale-job",
    UntagJob: "tag-job-version",
}


def attempt(nomad: Nomad, op: JobOp, is_permitted: Callable[[], bool]) -> OpFailure | None:
    """Send a job op once. If no answer comes, the next read of the job tells what happened."""
    about = {"op": type(op).__name__.lower(), "job": f"{op.job.namespace}/{op.job.id}"}
    log.info("job.step", **about)
    try:
        _send(nomad, op, is_permitted)
    except NomadError as error:
        message = tidy(unwrapped(str(error)))
        if error.fault is Fault.DENIED and (needs := _NEEDS.get(type(op))):
            message = f"the token lacks {needs}"
        log.warning("job.step_failed", **about, fault=error.fault.name.lower(), error=message)
        return OpFailure(op, error.fault, message)
    return None


def _send(nomad: Nomad, op: JobOp, is_permitted: Callable[[], bool]) -> None:
    match op:
        case VetJob():
            job_rights.vet(nomad, op.job, rolls=op.member is not None)
            is_deploying = op.awaits_deployment and jobs.is_being_updated(nomad, op.job, op.version)
            if is_deploying:  # guard: deployment-ends-first
                raise NomadError(Fault.WAITING, "it is in the middle of a deployment")
            if op.member:
                members.require_others_healthy(nomad, op.job, op.member)
        case StopJob():
            jobs.tag(nomad, op.job, op.version)
            if is_permitted():
                jobs.stop(nomad, op.job, op.version)
        case HoldJob():
            jobs.tag(nomad, op.job, op.version)
            if is_permitted():
                members.set_hold(nomad, op.job, op.version, op.member)
        case StopMember():
            members.require_others_healthy(nomad, op.job, op.member)
            members.stop(nomad, op.job, op.allocations)
        case LiftHold():
            members.lift_hold(nomad, op.job, op.version, op.over)
        case StartJob():
            jobs.start(nomad, op.job, op.version, op.over, op.stable)
        case ScaleJob():
            jobs.scale(nomad, op.job, op.group, op.count)
        case UntagJob():
            jobs.untag(nomad, op.job, op.tag)
        case _:
            assert_never(op)
