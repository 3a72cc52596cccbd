"""A job that volward stopped still counts as using its volumes, except the ones being changed."""

import dataclasses
from collections import defaultdict

from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.entry import Entry
from volward.model.live import Unknown
from volward.model.restart import JobState, Stop, shared_key
from volward.model.usage import StoppedFor
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs


def counted(inputs: PlanInputs) -> PlanInputs:
    """Return the inputs with the jobs that volward has stopped counted as volume users.

    Otherwise a removal or a rename would take away a volume that such a job comes back to.
    """
    restarting: dict[str, dict[str, StoppedFor]] = defaultdict(dict)
    for job in (job for usage in inputs.cluster.usage.values() for job in usage.jobs.values()):
        if job.is_restarting and not inputs.stop_of(JobKey(job.namespace, job.id)):
            restarting[job.namespace][job.id] = StoppedFor()  # stopped under another --name
    for key, restart in inputs.ledger.restarts.items():
        if restart.stop and _comes_back(inputs, key, restart.stop):  # guard: stopped-job-counts
            volumes = _let_go(inputs, key, restart.stop)
            restarting[key.namespace][key.id] = StoppedFor(volumes, restart.stop.since)
    if not restarting:
        return inputs
    usage = {
        namespace: each.while_restarting(restarting[namespace]) if namespace in restarting else each
        for namespace, each in inputs.cluster.usage.items()
    }
    return dataclasses.replace(inputs, cluster=replace(inputs.cluster, usage=usage))


def start_has_failed(inputs: PlanInputs, job: JobKey) -> bool:
    """Whether volward has started the job, and its allocations have failed since."""
    stop, state = inputs.stop_of(job), inputs.jobs.get(job)
    is_started = stop is not None and stop.starting is not None
    return is_started and isinstance(state, JobState) and state.has_failed


def why_left_alone(inputs: PlanInputs, job: JobKey, stop: Stop) -> str:
    """Return why this run must not touch a recorded stop, if so.

    A broken or deleted file is no such reason: its change cannot go on, so the job is started.
    """
    pin, desired = inputs.ledger.pin, inputs.desired
    if pin is None:
        return ""  # no other files could have a better claim
    if inputs.stale_checkout:  # guard: old-checkout-leaves-a-stop
        return inputs.stale_checkout
    declared = {shared_key(key) for key in inputs.specs}
    undeclared = [each for each in _entries(inputs, stop) if shared_key(each.key) not in declared]
    is_own_remote = desired.origin.remote == pin.origin.remote
    elsewhere = any(not (is_own_remote and desired.origin.holds(each.path)) for each in undeclared)
    if inputs.other_source and elsewhere:  # guard: other-paths-leave-a-stop
        return inputs.other_source
    state = inputs.jobs.get(job)
    awaits_change = stop.starting is None and isinstance(state, JobState) and stop.way_back(state)
    excluded = [each.path for each in undeclared if each.path in desired.paths & desired.unread]
    if awaits_change and excluded:  # guard: excluded-file-leaves-a-stop
        return f"{excluded[0]} is excluded"
    return ""


def _entries(inputs: PlanInputs, stop: Stop) -> list[Entry]:
    """Return the entries of the volumes that a stop is for."""
    return [entry for key, entry in inputs.ledger.entries.items() if stop.is_for(key)]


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
    if why_left_alone(inputs, job, stop):
        # If the job counted as a user, this run would drop the copy that the job is stopped for.
        keys = {each.key for each in _entries(inputs, stop) if each.intent}
    else:
        named = (key for key, s in inputs.specs.items() if job.id in s.settings.restart_jobs)
        keys = set(filter(stop.is_for, named))
    is_on_one_node = stop.member and stop.member.node
    return keys if is_on_one_node else {key._replace(node="") for key in keys}
