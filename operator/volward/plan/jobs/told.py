"""What a volume's line in the plan says about the job that is stopped for the volume."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.decision import Decision
from volward.model.entry import Retired
from volward.model.restart import step_key, stopped_part
from volward.model.spec import Problem
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import setbacks


def volumes(
    inputs: PlanInputs, decisions: Sequence[Decision], steps: Sequence[Decision]
) -> list[Decision]:
    """Add each job's state to its volumes, which are not in sync until the job runs again."""
    if not inputs.ledger.restarts:
        return list(decisions)
    about: dict[Key, list[Decision]] = defaultdict(list)
    for step in steps:
        for key in step.concerns if step.reason else ():
            about[key].append(step)
    return [_volume(inputs, each, about.get(each.key, ())) for each in decisions]


def _volume(inputs: PlanInputs, decision: Decision, steps: Sequence[Decision]) -> Decision:
    for step in steps:
        needs_note = step.underway or not decision.stops
        now_fails = step.state == "failed" and decision.state != "failed" and not decision.once_free
        if decision.state == "in_sync" or (now_fails and not decision.ops):
            is_down = now_fails and not step.underway  # it was started, and then failed
            advice = "\n".join([step.advice, *(_restore_advice(inputs, step) if is_down else ())])
            outcome = {"state": step.state, "cause": step.cause, "reason": step.reason}
            decision = replace(decision, advice=advice, settling=step.settling, **outcome)
        elif step.state == "failed" or (inputs.policy.dry_run and needs_note):
            decision = replace(decision, notes=(*decision.notes, step.reason))
    # The notes of a step that is carried out end up in the report of what was done.
    for job in decision.stops if inputs.policy.dry_run or decision.state != "ready" else ():
        stop = inputs.stop_of(JobKey(decision.key.namespace, job))
        if stop and inputs.usage(decision.key.namespace).is_stopped_for(decision.key, job):
            note = reasons.jobs.is_stopped(stopped_part(job, stop.member), stop.since)
            decision = replace(decision, notes=(*decision.notes, note))
    spec = inputs.specs.get(decision.key)
    for job in spec.settings.restart_jobs if spec else ():
        setback = spec and setbacks.standing(inputs, spec, job)
        if setback and setback.kind == "touched" and setback.message not in decision.reason:
            decision = replace(decision, notes=(*decision.notes, setback.message))
    return decision


def _restore_advice(inputs: PlanInputs, step: Decision) -> list[str]:
    """Return the command that restores all disks that the stop retired, to avoid a mix."""
    own = (each for job, each in inputs.ledger.restarts.items() if step_key(job) == step.key)
    since = next((each.stop.since for each in own if each.stop), 0.0)
    old = [
        each.key
        for key in step.concerns
        for each in inputs.retired_of(key)
        if isinstance(each, Retired) and each.retirement.since >= since
    ]
    return [reasons.jobs.way_back(list(dict.fromkeys(old)))] if old else []


def problems(inputs: PlanInputs, steps: Sequence[Decision]) -> Iterator[Problem]:
    """Report each stopped or held job that no volume's line in the plan mentions."""
    recorded = {step_key(job) for job, restart in inputs.ledger.restarts.items() if restart.stop}
    for step in steps:
        if step.key in recorded and step.reason and not step.concerns:
            message = " ".join(step.explanation.split("\n"))
            yield Problem("error" if step.state == "failed" else "warning", "", 0, 0, message)
    for job in (job for usage in inputs.cluster.usage.values() for job in usage.jobs.values()):
        if job.is_held and job.active and not inputs.stop_of(JobKey(job.namespace, job.id)):
            yield Problem("warning", "", 0, 0, reasons.jobs.unrecorded_hold(job.id))
