"""Why a job that is named, and could be stopped, is not stopped now."""

from collections.abc import Collection

from volward.model.copy_job import JobKey
from volward.model.decision import Reason
from volward.model.errors import Fault
from volward.model.ops import StopJob, VetCopy, VetJob
from volward.model.restart import step_key
from volward.model.spec import Spec
from volward.model.usage import Allocation
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import setbacks

Moved = Collection[tuple[str, str, str]]  # the volumes that the same stop replaces, without nodes


def first(inputs: PlanInputs, spec: Spec, job_id: str, moved: Moved) -> Reason | None:
    job = JobKey(spec.key.namespace, job_id)
    if loss := _would_lose_ephemeral_disk(inputs, spec, job_id):  # guard: ephemeral-disk-is-kept
        return loss
    if setback := setbacks.standing(inputs, spec, job_id):  # guard: no-stop-at-each-retry
        return reasons.jobs.not_again(job_id, setback)
    stop, timeout = inputs.stop_of(job), inputs.policy.job_timeout
    if stop and stop.starting and inputs.now < stop.starting + timeout:
        return reasons.jobs.starting(job_id, stop.starting + timeout)
    return _refused(inputs, job) or _would_stay_down(inputs, job, moved)  # guard: could-come-back


def _would_lose_ephemeral_disk(inputs: PlanInputs, spec: Spec, job_id: str) -> Reason | None:
    """A deploy hands such a disk on to the next allocation. A stop and a start do not."""
    job = inputs.usage(spec.key.namespace).jobs[job_id]
    keeping = [group.name for group in job.groups if group.keeps_ephemeral_disk and group.count]
    if spec.settings.discard_ephemeral_disk or job.parent or not keeping:
        return None
    return reasons.jobs.would_lose_ephemeral_disk(job_id, keeping[0])


def _refused(inputs: PlanInputs, job: JobKey) -> Reason | None:
    failure = inputs.failures.get(step_key(job))
    op = failure.op if failure else None
    if failure and isinstance(op, VetCopy) and failure.fault is Fault.DENIED:
        return reasons.copy_job.may_not_submit(failure)
    if failure and isinstance(op, VetCopy | VetJob | StopJob):
        return reasons.jobs.not_stopped(job.id if isinstance(op, VetCopy) else op.job.id, failure)
    return None


def _would_stay_down(inputs: PlanInputs, job: JobKey, moved: Moved) -> Reason | None:
    """What runs now, and could not be started again as it is."""
    usage = inputs.usage(job.namespace)
    for each in usage.allocations:
        if each.job != job.id or each.version is None:
            continue
        if each.version < usage.jobs[job.id].version:
            return reasons.jobs.runs_older_version(job.id, each.version)
        if trouble := _cannot_mount(inputs, job, each, moved):
            return trouble
    return None


def _cannot_mount(inputs: PlanInputs, job: JobKey, own: Allocation, moved: Moved) -> Reason | None:
    node = inputs.cluster.nodes.get(own.node)
    for mount in own.mounts:
        name = mount.volume_for(own.index)
        if mount.type == "csi":
            live = inputs.cluster.one(Key("csi", job.namespace, name))
            plugin = live.volume.plugin_id if live else ""
            if plugin in inputs.cluster.plugins and (trouble := inputs.plugin(plugin).trouble):
                return reasons.jobs.could_not_start(job.id, "plugin_down", f"for {name}, {trouble}")
        elif node and not node.eligible and ("host", job.namespace, name) not in moved:
            why = f"{name} is on node {node.name}, which is drained or ineligible"
            return reasons.jobs.could_not_start(job.id, "ineligible", why)
    return None
