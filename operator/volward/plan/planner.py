"""A plan is made in stages: propose, group and admit, and then each job's and snapshot's step."""

import dataclasses
import math
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from volward.checks import jobs
from volward.model.backup_run import Run
from volward.model.decision import Decision, Plan, plan_id
from volward.model.ops import DeleteSnapshot, Record, RecordSnapshot, TakeSnapshot, TakeTogether
from volward.model.snapshot import Standing
from volward.model.spec import Problem
from volward.model.volume import Key
from volward.plan import decide, reasons
from volward.plan.admit import admit
from volward.plan.backends.csi import growth
from volward.plan.backends.host import placement
from volward.plan.backups import standing as backup_standing
from volward.plan.backups import upkeep as backup_upkeep
from volward.plan.backups import way
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import steps, stopped, told
from volward.plan.proposal import Proposal
from volward.plan.propose import volumes
from volward.plan.rules import full_disks, lost_claims, removal, source, timing, withdrawal
from volward.plan.snapshots import standing, takes, upkeep

_KEY = attrgetter("key")


def plan(inputs: PlanInputs) -> Plan:
    misplaced = {
        spec.key: problem
        for spec in inputs.to_plan
        if (problem := source.other_default_namespace(inputs, spec))
    }
    if misplaced:
        problems = (*inputs.desired.problems, *misplaced.values())
        inputs = dataclasses.replace(inputs, desired=replace(inputs.desired, problems=problems))
    with_backup_jobs = stopped.counted(inputs)
    inputs = way.without_backup_jobs(with_backup_jobs)
    stricter = withdrawal.stricter_entries(inputs)
    to_plan = inputs.entries_to_plan | stricter

    proposals = volumes.each_volume(inputs, {**inputs.ledger.entries, **stricter}, skip=misplaced)
    decisions = [decide.decide(inputs, each) for each in admit(inputs, list(proposals))]
    decisions += [decide.alone(inputs, each) for each in growth.leftovers(inputs, decisions)]
    backups = backup_upkeep.decide(inputs, with_backup_jobs, decisions)
    decisions = way.held(inputs, decisions)
    job_steps = tuple(steps.decide(inputs, [*decisions, *backup_stops(inputs, backups)]))
    decisions = list(told.volumes(inputs, decisions, job_steps))
    snapshots = upkeep.decide(inputs, decisions)
    decisions = [standing.told(inputs, snapshots, each) for each in decisions]
    decisions = [backup_standing.told(inputs, backups, each) for each in decisions]
    decisions = [full_disks.told(inputs, each) for each in decisions] if inputs.full else decisions
    ordered = tuple(sorted((lost_claims.told(inputs, each) for each in decisions), key=_KEY))
    snapshot_steps = tuple(_snapshot_step(inputs, each) for each in snapshots.steps)
    backup_steps = steps_of_backups(inputs, backups)

    decided, frozen = set(map(_KEY, ordered)), inputs.freeze
    return Plan(
        tuple(sorted((*inputs.at_rest.values(), *ordered), key=_KEY)),
        problems=(*_problems(inputs), *told.problems(inputs, job_steps)),
        revision=inputs.desired.revision,
        pin=source.next_pin(inputs, ordered),
        plugins={name: not inputs.plugin(name).trouble for name in inputs.cluster.plugins},
        id=plan_id(ordered),
        unchecked=tuple(
            k for k, entry in to_plan.items() if not (k in decided or entry.retirement)
        ),
        withdrawals=tuple(Record(key, entry) for key, entry in stricter.items()),
        recheck_at=min(
            timing.next_look(
                inputs, ordered + snapshot_steps + backup_steps + job_steps, to_plan.values()
            ),
            snapshots.recheck_at,
            backups.recheck_at,
            (frozen and frozen.until) or math.inf,
        ),
        snapshot_steps=snapshot_steps,
        backup_steps=backup_steps,
        standings=dict(_standings(inputs, snapshots, backups)),
        job_steps=job_steps,
        freeze=frozen,
        node_names={node.id: node.name for node in inputs.cluster.nodes.values()},
        retired=tuple(entry for entry in to_plan.values() if entry.retirement),
        environment=inputs.desired.environment,
    )


def only_job_starts(inputs: PlanInputs) -> Plan:
    """Plan a pass that has no files: start stopped jobs, and resume jobs that a hook paused."""
    job_steps = tuple(steps.starts_only(inputs))
    hook_steps = tuple(decide.alone(inputs, each) for each in takes.follow_up(inputs))
    recheck_at = timing.next_look(inputs, job_steps + hook_steps, ())
    return Plan(job_steps=job_steps, snapshot_steps=hook_steps, recheck_at=recheck_at)


def backup_stops(inputs: PlanInputs, backups: backup_upkeep.Upkeep) -> list[Decision]:
    return [decide.decide(inputs, each) for each in backups.stops]


def steps_of_backups(inputs: PlanInputs, backups: backup_upkeep.Upkeep) -> tuple[Decision, ...]:
    def decided(run: Run | None, step: Proposal) -> Decision:
        specs = map(inputs.declaring, run.volumes) if run and step.notes else ()
        return replace(decide.alone(inputs, step), concerns=tuple(s.key for s in specs if s))

    return tuple(decided(*each) for each in backups.steps)


def _standings(
    inputs: PlanInputs, snapshots: upkeep.Upkeep, backups: backup_upkeep.Upkeep
) -> Iterator[tuple[Key, Standing]]:
    for spec in inputs.to_plan:
        found = standing.of(inputs, snapshots, spec)
        if backed_up := backup_standing.of(inputs, backups, spec):
            found = replace(found or Standing(), backups=backed_up)
        if found:
            yield spec.key, found


def _snapshot_step(inputs: PlanInputs, step: Proposal) -> Decision:
    """Hold new snapshots and deletes during a freeze. A snapshot on record goes on."""
    kinds = {type(op) for op in step.ops}
    begins = RecordSnapshot in kinds and not kinds.isdisjoint((TakeSnapshot, TakeTogether))
    is_new = DeleteSnapshot in kinds or begins
    frozen = reasons.frozen(inputs.freeze) if inputs.freeze and is_new else None
    return decide.alone(inputs, step.blocked_by(frozen))


def _problems(inputs: PlanInputs) -> Iterator[Problem]:
    yield from (*inputs.desired.problems, *jobs.in_cluster(inputs), *source.warnings(inputs))
    yield from removal.unpruned(inputs)
    yield from placement.unknown_nodes(inputs)
