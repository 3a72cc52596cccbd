"""A backup delays no edit: the rules do not see backup jobs, and those jobs make way."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from volward.model.backup_run import BackupRun, Part
from volward.model.decision import IN_PLACE, Decision
from volward.model.live import Live, Observed
from volward.plan import reasons
from volward.plan.inputs import PlanInputs


def without_backup_jobs(inputs: PlanInputs) -> PlanInputs:
    """Return the inputs as if no backup job had mounted a volume that users' jobs name."""
    mounted = list(_mounted(inputs))
    if not mounted:
        return inputs
    cluster, prefixes = inputs.cluster, tuple(run.family.prefix for run, _ in mounted)
    usage, volumes = dict(cluster.usage), dict(cluster.volumes)
    runs = (inputs.copy_runs.get(run.key, ()) for run, _ in mounted)
    hidden = {
        a for jobs in runs if isinstance(jobs, tuple) for job in jobs for a in job.allocations
    }
    for namespace in {part.key.namespace for _, part in mounted} & usage.keys():
        jobs = {job for job in usage[namespace].jobs if job.startswith(prefixes)}
        hidden |= {each.id for each in usage[namespace].allocations if each.job in jobs}
        usage[namespace] = usage[namespace].without(jobs)
    for key in {part.key for _, part in mounted} & volumes.keys():
        volumes[key] = _without(volumes[key], hidden)
    return dataclasses.replace(inputs, cluster=replace(cluster, usage=usage, volumes=volumes))


def _without(found: Observed, hidden: set[str]) -> Observed:
    def without_hidden(live: Live) -> Live:
        left = tuple(each for each in live.allocations if each not in hidden)
        return replace(live, allocations=left, in_use_as=live.in_use_as if left else None)

    return tuple(map(without_hidden, found)) if isinstance(found, tuple) else found


def changing(inputs: PlanInputs, decisions: Sequence[Decision]) -> set[str]:
    """Return the disks that an edit is at work on, or is about to need."""
    if not inputs.backups.runs:
        return set()
    return {each.disk for each in decisions if _needs_its_disk(inputs, each)}


def held(inputs: PlanInputs, decisions: Sequence[Decision]) -> list[Decision]:
    """Hold each edit for the moment that a backup job needs to release the volume."""
    mounted = {part.disk for _, part in _mounted(inputs)}
    if not mounted or inputs.policy.dry_run:
        return list(decisions)
    return [
        replace(each, ops=(), once_free=(), ahead=None).because(reasons.backups.MAKES_WAY)
        if each.disk in mounted and _needs_its_disk(inputs, each)
        else each
        for each in decisions
    ]


def _mounted(inputs: PlanInputs) -> Iterator[tuple[BackupRun, Part]]:
    for run in inputs.backups.runs.values():
        if isinstance(run, BackupRun) and run.is_active:
            yield from ((run, part) for part in run.parts if not part.has_seed)


def _needs_its_disk(inputs: PlanInputs, decision: Decision) -> bool:
    """Whether an edit needs the disk free. An online CSI edit works beside a backup job too."""
    if decision.once_free or (decision.underway and decision.settling):
        return True
    step = decision.ahead or decision
    live = inputs.cluster.one(decision.key) if decision.key.type == "csi" else None
    is_online = step.action in IN_PLACE and live is not None and bool(live.allocations)
    return step.state == "ready" and step.action != "none" and not is_online
