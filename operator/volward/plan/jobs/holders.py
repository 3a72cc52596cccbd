"""Whether the jobs that hold a change back are to be stopped for it.

The change is planned once more, as if they had stopped. Whatever would hold it back then is found
before the outage, and not during it.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.copy_job import COPY_PREFIX, JobKey
from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.live import Observed, Unknown
from volward.model.spec import Spec
from volward.model.usage import Claim, Job
from volward.model.volume import Key, Volume
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import obstacles

Planner = Callable[[PlanInputs, list[Spec]], Iterator[Decision]]
_NEED_IT_FREE = ("recreate", "expand", "update")


class _Holders(NamedTuple):
    """Those of one volume, by what is to become of them."""

    stopped: list[str]  # by volward, for this volume
    named: list[str]
    unnamed: list[str]  # which could be stopped, if the file named them
    objections: list[str]  # why a job that is named is not stopped
    others: list[Claim]  # which must end by themselves


def with_job_stops(
    inputs: PlanInputs, decisions: list[Decision], plan_again: Planner
) -> list[Decision]:
    decisions = [_while_detaching(inputs, _told(inputs, each)) for each in decisions]
    due = {each.key: each for each in decisions if _waits_only_for_its_stops(inputs, each)}
    if not due:
        return decisions
    specs = [inputs.specs[key] for key in due]
    free = {each.key: each for each in plan_again(_as_if_stopped(inputs, due.values()), specs)}
    after = {key._replace(node=""): _afterwards(inputs, each) for key, each in free.items()}
    return [_with_stop(inputs, d, free[d.key], after) if d.key in free else d for d in decisions]


def _afterwards(inputs: PlanInputs, free: Decision) -> Volume:
    want = inputs.specs[free.key].volume
    moves = any(each.setting in ("constraint", "node_pool") for each in free.changes)
    stays_on = "" if free.action == "recreate" and moves else free.node
    return replace(want, node_id=free.key.node or stays_on)


def _told(inputs: PlanInputs, decision: Decision) -> Decision:
    """With the jobs that it is going to stop, or else what would let it."""
    spec = inputs.specs.get(decision.key)
    if spec is None or not (decision.held_by or spec.settings.restart_jobs):
        return decision
    if decision.action not in _NEED_IT_FREE or decision.state not in ("ready", "waiting"):
        return decision
    if inputs.formers_of_other_type(spec):
        return decision  # the job as it is would not find the new volume
    holders = _holders(inputs, spec, _claims(inputs, decision))
    # The notes of a step that is carried out end up in the report of what was done.
    foretold = holders.named if inputs.policy.dry_run or decision.state != "ready" else []
    if decision.action == "expand" and not decision.held_by:
        maybe = map(reasons.jobs.stopped_if_offline, foretold)
        return replace(decision, notes=(*decision.notes, *maybe), stops=tuple(holders.stopped))
    notes = (reasons.jobs.will_be_stopped(job) for job in foretold)
    told = replace(
        decision,
        notes=(*decision.notes, *holders.objections, *notes),
        stops=tuple(sorted((*holders.stopped, *holders.named))),
    )
    if holders.unnamed and decision.held_by and decision.state == "waiting":
        offer = reasons.jobs.offer(spec, holders.unnamed)
        return replace(told, advice="\n".join(filter(None, (decision.advice, offer))))
    return told


def _while_detaching(inputs: PlanInputs, decision: Decision) -> Decision:
    """Nomad may drop a stopped job's claim before its allocation ends or its disk is detached."""
    is_in_use = (decision.state, decision.cause) == ("waiting", "in_use")
    if not (is_in_use and decision.stops) or decision.held_by:
        return decision
    holders = _holders(inputs, inputs.specs[decision.key], decision.claims)
    if holders.named or holders.unnamed or holders.others or not holders.stopped:
        return decision
    return decision.because(reasons.jobs.letting_go(decision.claims))


def _claims(inputs: PlanInputs, decision: Decision) -> tuple[Claim, ...]:
    """Those that it waits for, or will once what it waits for now is over."""
    if decision.held_by or decision.action != "recreate":
        return decision.held_by or decision.claims
    return tuple(Claim("job", job) for job in decision.jobs if decision.state == "waiting")


def _holders(inputs: PlanInputs, spec: Spec, claims: Collection[Claim]) -> _Holders:
    usage, names = inputs.usage(spec.key.namespace), spec.settings.restart_jobs
    found = _Holders([job for job in names if usage.is_let_go(spec.key, job)], [], [], [], [])
    for claim in claims:
        # Nomad lists an allocation that has ended until its claim is released.
        is_letting_go = claim.job in found.stopped or (found.stopped and _has_ended(claim))
        if is_letting_go and claim.kind != "sticky":
            continue
        job = usage.jobs.get(claim.job)
        if job is None or claim.kind in ("sticky", "purged", "unread"):
            found.others.append(claim)
        elif why := _objection(inputs, spec, job):  # guard: only-stoppable-jobs
            found.others.append(claim)
            found.objections.extend([why] * (job.id.partition("/")[0] in names))
        elif not job.active and not inputs.stop_of(JobKey(job.namespace, job.id)):
            found.others.append(claim)  # somebody else has stopped it
        else:
            is_named = job.id in names  # guard: only-named-jobs
            (found.named if is_named else found.unnamed).append(job.id)
    named, unnamed, objections = (sorted(set(each)) for each in found[1:4])
    return _Holders(found.stopped, named, unnamed, objections, found.others)


def _has_ended(claim: Claim) -> bool:
    return claim.kind == "allocation" and not claim.job


def _objection(inputs: PlanInputs, spec: Spec, job: Job) -> str:
    if job.id == inputs.policy.own_job or job.id.startswith(COPY_PREFIX):
        return reasons.jobs.is_volward(job.id)
    if (job.type not in ("service", "system") and not job.parent) or "/" in job.id:
        return reasons.jobs.is_batch(job.id)
    volumes = (name for mount, name in job.requests() if mount.type == "csi")
    lives = (inputs.cluster.one(Key("csi", job.namespace, name)) for name in volumes)
    needed = {spec.volume.plugin_id, *(live.volume.plugin_id for live in lives if live)}
    if plugins := needed.intersection(job.plugins):
        return reasons.jobs.runs_plugin(job.id, min(plugins))
    return ""


def _waits_only_for_its_stops(inputs: PlanInputs, decision: Decision) -> bool:
    if not (decision.stops and decision.held_by and decision.state == "waiting"):
        return False
    holders = _holders(inputs, inputs.specs[decision.key], decision.held_by)
    return not (holders.unnamed or holders.others)


def _as_if_stopped(inputs: PlanInputs, due: Collection[Decision]) -> PlanInputs:
    cluster, keys = inputs.cluster, {each.key for each in due}
    jobs = {JobKey(each.key.namespace, job) for each in due for job in each.stops}
    usage = {
        namespace: each.without({job.id for job in jobs if job.namespace == namespace})
        for namespace, each in cluster.usage.items()
    }
    released = {key: _released(cluster.observed(key)) for key in keys if key.type == "csi"}
    failures = {
        key: failure
        for key, failure in inputs.failures.items()
        if key not in keys or failure.fault is not Fault.IN_USE
    }
    cluster = replace(cluster, usage=usage, volumes={**cluster.volumes, **released})
    return dataclasses.replace(inputs, cluster=cluster, failures=failures)


def _released(found: Observed) -> Observed:
    if isinstance(found, Unknown):
        return found
    return tuple(replace(live, allocations=(), in_use_as=None) for live in found)


def _with_stop(
    inputs: PlanInputs, waiting: Decision, free: Decision, after: dict[Key, Volume]
) -> Decision:
    """What the change will be, with the ops that it can have while it is held."""
    usage = inputs.usage(waiting.key.namespace)
    running = [job for job in waiting.stops if not usage.is_let_go(waiting.key, job)]
    if not running:
        return waiting.because(reasons.jobs.letting_go(waiting.held_by))
    if free.state == "in_sync" or (free.state == "ready" and not free.ops):
        return waiting
    notes = tuple(dict.fromkeys((*free.notes, *waiting.notes)))
    kept = {name: getattr(waiting, name) for name in _OF_THE_PRESENT}
    shown = replace(free, notes=notes, **kept)
    if free.state != "ready":
        return shown if free.state == "waiting" else replace(shown, notes=free.notes, stops=())
    spec, new = inputs.specs[waiting.key], after[waiting.key._replace(node="")]
    copy_nodes = {free.node, new.node_id} - {""} if free.means == "job" else None
    for job in running:
        if obstacle := obstacles.before_stop(inputs, spec, job, after, copy_nodes):
            return replace(shown, notes=free.notes).because(obstacle)
    return replace(shown, once_free=free.ops)


_OF_THE_PRESENT = (
    "ops",
    "undo",
    "meanwhile",
    "goes_ahead",
    "ahead",
    "snapshots",
    "jobs",
    "claims",
    "held_by",
    "stops",
)
