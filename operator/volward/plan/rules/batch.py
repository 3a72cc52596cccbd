"""A batch job of volward's own, from its start to its purge: a copy, a backup or a restore."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from volward.model.copy_job import Attachment, CopyJob, CopyRun, Image, JobKey
from volward.model.decision import Reason
from volward.model.errors import Fault
from volward.model.live import Live
from volward.model.ops import EndCopy, Op, StartCopy
from volward.model.progress import REFUSED, TOO_SMALL
from volward.model.secrets import without_plugin_text
from volward.model.volume import Key, Volume
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.rules import copy_nodes

FAILURES = 3  # of runs in a row, before the work is given up
LOOK_EVERY = 3.0


class Failure(NamedTuple):
    message: str
    is_final: bool = True  # another run would fail the same way
    exit_code: int | None = None


def image(inputs: PlanInputs) -> Image:
    policy = inputs.policy
    return Image(policy.copy_image, policy.copy_image_auth, policy.namespace)


def no_node(inputs: PlanInputs, *volumes: Volume) -> Reason | None:
    """Return the blocker for the first of these volumes that no node can run a batch job on."""
    unreached = next((each for each in volumes if not copy_nodes.able(inputs, each)), None)
    if unreached is None:
        return None
    node = inputs.node_name(unreached.node_id)
    return reasons.copy_job.no_node(unreached, node, sees_nodes=bool(inputs.cluster.nodes))


def job_on(
    inputs: PlanInputs, key: JobKey, mount: Attachment | None, preferred: Collection[str] = ()
) -> CopyJob | Reason:
    """Return a job, as yet without work, that is placed on a node that reaches this volume."""
    volumes = [mount.volume] if mount else []
    if not inputs.policy.copy_image:
        return reasons.backups.NO_IMAGE
    if not copy_nodes.able(inputs, *volumes):
        return no_node(inputs, *volumes) or reasons.backups.NO_NODE
    return CopyJob(key, image(inputs), copy_nodes.place(inputs, volumes, preferred, "last"))


def state_of(
    inputs: PlanInputs,
    step: Key,
    key: JobKey,
    since: float,
    make: Callable[[], CopyJob | Reason | Failure],
) -> CopyRun | StartCopy | Reason | Failure:
    """Return the running or finished job, the op that starts the job, or what prevents that."""
    run, timeout = find(inputs, step, key), inputs.policy.copy_timeout
    if run and run.state == "succeeded":
        return run
    if run and run.state == "failed":
        why = (run.progress and run.progress.why) or f"its job failed: {run.trouble}"
        return Failure(_scrubbed(why), run.exit_code in (REFUSED, TOO_SMALL), run.exit_code)
    if inputs.now >= since + timeout:
        return Failure(reasons.backups.timed_out(timeout))
    if run and run.state == "unplaced":
        return reasons.copy_job.unplaced(run, inputs.now + LOOK_EVERY)
    job = run or make()
    if not isinstance(job, CopyJob):
        return job
    failure = inputs.failures.get(step)
    if failure and isinstance(failure.op, StartCopy) and failure.op.job.key == key:
        is_denied = failure.fault is Fault.DENIED
        return Failure(reasons.backups.not_started(failure.message, is_denied=is_denied))
    mount = job.source or job.target
    return StartCopy(mount.volume if mount else about(key), job)


def find(inputs: PlanInputs, step: Key, key: JobKey) -> CopyRun | None:
    runs = inputs.copy_runs.get(step, ())
    own = (each for each in runs if each.key == key) if isinstance(runs, tuple) else iter(())
    return next((each for each in own if each.state != "gone"), None)


def about(job: JobKey) -> Volume:
    """Return a stand-in volume for the ops of a job that mounts no volume."""
    return Volume(type="csi", namespace=job.namespace, id=job.id)


def _scrubbed(text: str) -> str:
    """Drop a plugin's words from an error, since a refused mount may echo its secrets."""
    return reasons.copy_job.shortened(without_plugin_text(text))


def ending(
    inputs: PlanInputs, source: Volume, runs: Sequence[CopyRun], mounted: Iterable[Key | None]
) -> list[Op]:
    """Return the ops that stop these runs, and purge them once their claims are released.

    The purge is followed by waking the jobs that wait for the source, which is in vain before the
    release.
    """
    going = [run for run in runs if not run.has_ended]
    if going and _are_shut_out(inputs.cluster.one(source.key), runs, going):
        return [EndCopy(source, r.key, purge=True, has_variable=r.has_variable) for r in going]
    if going:
        return [EndCopy(source, run.key) for run in going if not run.is_stopped]
    lives = (inputs.cluster.one(key) for key in mounted if key and key.type == "csi")
    claiming = {allocation for live in lives if live for allocation in live.allocations}
    if any(claiming.intersection(run.allocations) for run in runs):
        return []
    return [EndCopy(source, run.key, purge=True, has_variable=run.has_variable) for run in runs]


def _are_shut_out(source: Live | None, runs: Sequence[CopyRun], going: Sequence[CopyRun]) -> bool:
    """Whether the runs lost the race for the source, and so keep asking and ignore a stop."""
    holders = set(source.allocations) if source and source.volume.type == "csi" else set()
    is_taken = bool(holders) and not any(holders.intersection(run.allocations) for run in runs)
    return is_taken and all(run.is_stopped and run.state == "starting" for run in going)
