"""A job that volward has stopped still uses its volumes, except those that it was stopped for."""

import dataclasses
from collections import defaultdict

from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.live import Unknown
from volward.model.restart import JobState, Stop, shared_key
from volward.model.usage import LetGo
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs


def counted(inputs: PlanInputs) -> PlanInputs:
    """Else a removal or a rename would take away a volume that the job comes back to."""
    restarting: dict[str, dict[str, LetGo]] = defaultdict(dict)
    for job in (job for usage in inputs.cluster.usage.values() for job in usage.jobs.values()):
        if job.is_restarting and not inputs.stop_of(JobKey(job.namespace, job.id)):
            restarting[job.namespace][job.id] = LetGo()  # by a volward of another name
    for key, restart in inputs.ledger.restarts.items():
        if restart.stop and _comes_back(inputs, key, restart.stop):  # guard: stopped-job-counts
            volumes = _let_go(inputs, key, restart.stop)
            restarting[key.namespace][key.id] = LetGo(volumes, restart.stop.since)
    if not restarting:
        return inputs
    usage = {
        namespace: each.while_restarting(restarting[namespace]) if namespace in restarting else each
        for namespace, each in inputs.cluster.usage.items()
    }
    return dataclasses.replace(inputs, cluster=replace(inputs.cluster, usage=usage))


def _comes_back(inputs: PlanInputs, job: JobKey, stop: Stop) -> bool:
    state = inputs.jobs.get(job)
    if not isinstance(state, JobState):
        return state is not None
    return not state.current.is_stopped or stop.way_back(state) is not None


def _let_go(inputs: PlanInputs, job: JobKey, stop: Stop) -> set[Key]:
    state = inputs.jobs.get(job)
    is_stopped = isinstance(state, Unknown) or (state and stop.way_back(state))
    if not is_stopped or stop.starting is not None:
        return set()
    volumes = set(stop.volumes)
    return {
        key._replace(node="")
        for key, spec in inputs.specs.items()
        if job.id in spec.settings.restart_jobs and shared_key(key) in volumes
    }
