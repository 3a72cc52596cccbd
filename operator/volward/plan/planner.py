"""Goes through the files and the ledger, and hands each volume to the rules of its type."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from volward.checks import jobs
from volward.model.decision import UNCHECKED, Decision, Plan, plan_id
from volward.model.ledger import MAX_VOLUME_BYTES, Entry
from volward.model.live import Unknown
from volward.model.ops import Record
from volward.model.secrets import masked
from volward.model.spec import Problem, Spec
from volward.model.volume import Key
from volward.plan import freeze, limits, pacing, reasons, window
from volward.plan.context import VolumeContext
from volward.plan.csi import attempt, growth
from volward.plan.csi import table as csi
from volward.plan.host import attempt as host_attempt
from volward.plan.host import identity
from volward.plan.host import table as host
from volward.plan.host.placement import Placer
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import holders, steps, stopped, told
from volward.plan.rules import (
    lost_claims,
    max_capacity,
    meanwhile,
    other_environments,
    removal,
    retype,
    source,
    timing,
    withdrawal,
)
from volward.plan.snapshots import standing, upkeep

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
    inputs = stopped.counted(inputs)
    stricter = withdrawal.stricter_entries(inputs)
    entries = {**inputs.ledger.entries, **stricter}
    to_plan = inputs.entries_to_plan | stricter
    decisions = list(_each_volume(inputs, entries, skip=misplaced))
    decisions = holders.with_job_stops(inputs, decisions, partial(_these_volumes, entries))
    decisions = _within_limits(inputs, decisions)
    decisions += [limits.when_due(inputs, each) for each in growth.leftovers(inputs, decisions)]
    job_steps = tuple(steps.decide(inputs, decisions))
    decisions = [standing.told(inputs, each) for each in told.volumes(inputs, decisions, job_steps)]
    decisions = [lost_claims.told(inputs, each) for each in decisions]
    ordered = tuple(sorted(decisions, key=_KEY))
    snapshots = upkeep.decide(inputs, ordered)
    snapshot_steps = tuple(limits.when_due(inputs, each) for each in snapshots.steps)
    if frozen := inputs.freeze:
        snapshot_steps = tuple(freeze.snapshot(frozen, each) for each in snapshot_steps)
    decided = set(map(_KEY, ordered))
    return Plan(
        tuple(sorted((*inputs.at_rest.values(), *ordered), key=_KEY)),
        problems=(*_problems(inputs), *told.problems(job_steps)),
        revision=inputs.desired.revision,
        pin=source.next_pin(inputs, ordered),
        plugins={name: not inputs.plugin(name).trouble for name in inputs.cluster.plugins},
        id=plan_id(ordered),
        unchecked=tuple(
            k for k, entry in to_plan.items() if not (k in decided or entry.retirement)
        ),
        withdrawals=tuple(Record(key, entry) for key, entry in stricter.items()),
        recheck_at=min(
            timing.next_look(inputs, ordered + snapshot_steps + job_steps, to_plan.values()),
            snapshots.recheck_at,
            (frozen and frozen.until) or math.inf,
        ),
        snapshot_steps=snapshot_steps,
        standings={
            spec.key: found for spec in inputs.to_plan if (found := standing.of(inputs, spec))
        },
        job_steps=job_steps,
        freeze=frozen,
        node_names={node.id: node.name for node in inputs.cluster.nodes.values()},
        retired=tuple(entry for entry in to_plan.values() if entry.retirement),
        environment=inputs.desired.environment,
    )


def only_job_starts(inputs: PlanInputs) -> Plan:
    """For a pass that has no files. No change can go on, so no job stays stopped for one."""
    job_steps = tuple(steps.starts_only(inputs))
    return Plan(job_steps=job_steps, recheck_at=timing.next_look(inputs, job_steps, ()))


def _within_limits(inputs: PlanInputs, decisions: list[Decision]) -> list[Decision]:
    decisions = limits.one_disk_each(limits.first_environment(inputs, decisions))
    decisions = pacing.names_apart(inputs, pacing.few_copies(inputs, decisions))
    decisions = [
        window.hold_outside(inputs, each) for each in limits.max_destroy(inputs, decisions)
    ]
    decisions = [meanwhile.if_held(each) for each in limits.member_by_member(inputs, decisions)]
    frozen = inputs.freeze
    return [freeze.volume(frozen, each) for each in decisions] if frozen else decisions


def _problems(inputs: PlanInputs) -> Iterator[Problem]:
    yield from (*inputs.desired.problems, *jobs.in_cluster(inputs), *source.warnings(inputs))
    yield from removal.unpruned(inputs)


def _these_volumes(
    entries: Mapping[Key, Entry], inputs: PlanInputs, specs: Iterable[Spec]
) -> Iterator[Decision]:
    placer = Placer(inputs)
    for spec in specs:
        entry = entries.get(spec.key) or identity.inherited(inputs, spec)
        if decision := _declared(inputs, spec, entry, placer):
            yield limits.when_due(inputs, decision)


def _each_volume(
    inputs: PlanInputs, entries: Mapping[Key, Entry], skip: Mapping[Key, object]
) -> Iterator[Decision]:
    """First those that a file declares, and then the rest of the ledger."""
    placer = Placer(inputs)
    spoken_for: set[Key | None] = {spec.key for spec in inputs.to_plan}
    for spec in inputs.to_plan:
        entry = entries.get(spec.key) or identity.inherited(inputs, spec)
        former = entries.get(spec.former_key) if spec.former_key else None
        is_in_swap = former is not None and former.intent is not None  # which has to end first
        spoken_for.update((None if is_in_swap else spec.former_key, entry.key if entry else None))
        if spec.key not in skip and (decision := _declared(inputs, spec, entry, placer)):
            decision = limits.when_due(inputs, decision)
            if spec.settings.paused:  # guard: paused
                in_swap = entry if entry and entry.is_changing_names else None
                decision = limits.paused(inputs, decision, entries.get(spec.key, in_swap))
            yield decision
    for key in inputs.entries_to_plan:
        if key not in spoken_for:
            rules = csi if key.type == "csi" else host
            if decision := rules.undeclared(inputs, entries[key]):
                yield limits.when_due(inputs, decision)
    yield from attempt.unrecorded(inputs)
    yield from host_attempt.unrecorded(inputs)


def _declared(
    inputs: PlanInputs, spec: Spec, entry: Entry | None, placer: Placer
) -> Decision | None:
    key = spec.key
    if entry and entry.key != key:
        entry = entry.declared(key, entry.path, entry.policy)
    ctx = VolumeContext.of(inputs, spec, entry)
    found = inputs.cluster.observed(key)
    if isinstance(found, Unknown):
        return ctx.decide("none", reasons.unreadable(found.reason))
    if held := _obstacle(ctx):
        return held
    absent = not any(key.node in ("", each.volume.node_id) for each in found)
    if spec.spare and absent and not (entry and (entry.intent or entry.imported)):
        return None  # beyond the set's size: its disk is remembered until it is needed
    ctx = ctx.noting(_secrets_note(ctx), retype.idle_note(ctx), _history_note(ctx, absent))
    decision = csi.declared(ctx, found) if key.type == "csi" else host.declared(ctx, found, placer)
    decision = max_capacity.checked(inputs, spec, decision)
    if decision.ops or entry is None:
        return decision
    return replace(decision, ops=ctx.record(ctx.declared(entry)))


def _obstacle(ctx: VolumeContext) -> Decision | None:
    """What stops a volume before any rule of its type."""
    inputs, key = ctx.inputs, ctx.key
    if key.namespace in inputs.cluster.missing_namespaces:
        return ctx.decide(ctx.mode, reasons.no_namespace(key.namespace))
    plugin = inputs.cluster.plugins.get(ctx.want.plugin_id)
    if key.type == "csi" and isinstance(plugin, Unknown):
        return ctx.decide("none", reasons.unreadable(plugin.reason))
    if ctx.entry is None and (owner := inputs.owner(key)):  # guard: other-owner
        return ctx.decide("none", reasons.other_owner(owner, inputs.desired.environment))
    edit = inputs.unrecorded_edits.get(key)
    if edit and not inputs.policy.new_source:  # guard: unrecorded-edit-blocks
        is_imported = ctx.disk is not None
        reason = reasons.unrecorded_edit(edit, is_imported=is_imported)
        return ctx.decide("restore" if is_imported else "create", reason)
    if shared := other_environments.objection(inputs, ctx.spec):
        return ctx.decide(ctx.mode, shared)
    if ctx.entry is None or ctx.entry.applied != ctx.want:
        weight = len(msgspec.json.encode(masked(ctx.want)))
        if weight > MAX_VOLUME_BYTES:
            return ctx.decide("none", reasons.too_large_for_ledger(weight))
    unresolved = inputs.secrets.unresolved(ctx.want) if ctx.seal is None else ""
    if unresolved and not inputs.policy.dry_run:
        return ctx.decide("none", reasons.cannot_resolve(unresolved))
    return None


def _secrets_note(ctx: VolumeContext) -> str:
    if ctx.seal is not None:
        return ""
    unresolved = ctx.inputs.secrets.unresolved(ctx.want)
    if not unresolved and not ctx.entry:
        return ""
    return UNCHECKED + (unresolved or "their key is out of reach")


def _history_note(ctx: VolumeContext, absent: bool) -> str:
    if edit := ctx.inputs.unrecorded_edits.get(ctx.key):
        return reasons.despite_unrecorded_edit(edit)
    return ctx.inputs.history_trouble if absent else ""
