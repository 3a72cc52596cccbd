"""The planner: from files, cluster, ledger and the time to a decision for each volume.

It is pure. A decision holds the next steps only; after them the pass looks at the cluster again.
"""

import dataclasses
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from volward.model.decision import Decision, Plan, plan_id
from volward.model.ledger import MAX_VOLUME_BYTES, Entry, Pin
from volward.model.live import Unknown
from volward.model.secrets import masked
from volward.model.spec import Problem, Spec
from volward.model.volume import Key
from volward.plan import csi, guards, host, removal, requests, retired
from volward.plan.context import NEW_SOURCE, VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.placement import Placer


def plan(inputs: PlanInputs) -> Plan:
    problems = list(inputs.desired.problems)
    placer = Placer(inputs)
    decisions: list[Decision] = []
    spoken_for: set[Key | None] = set(inputs.specs)
    for spec in inputs.desired.specs:
        entry = inputs.ledger.entries.get(spec.key) or _inherited(inputs, spec)
        spoken_for.update((spec.former_key, entry.key if entry else None))
        if problem := _other_default_namespace(inputs, spec):
            problems.append(problem)
        elif decision := _declared(inputs, spec, entry, placer):
            decision = guards.after_failure(inputs, decision)
            decisions.append(guards.paused(inputs, decision) if spec.settings.paused else decision)
    if len(problems) > len(inputs.desired.problems):
        inputs = dataclasses.replace(
            inputs, desired=replace(inputs.desired, problems=tuple(problems))
        )
    problems += requests.in_cluster(inputs)
    if inputs.stale_checkout:
        problems.append(Problem("warning", "", 0, 0, inputs.stale_checkout))
    decisions += [guards.after_failure(inputs, each) for each in _undeclared(inputs, spoken_for)]
    decisions = guards.one_disk_each(decisions)
    decisions = guards.limit_destruction(inputs, decisions)
    decisions = guards.member_by_member(inputs, decisions)
    ordered = tuple(sorted(decisions, key=lambda decision: decision.key))
    plugins = {name: not inputs.plugin(name).trouble for name in inputs.cluster.plugins}
    decided = {decision.key for decision in ordered}
    unchecked = (
        key
        for key, each in inputs.ledger.entries.items()
        if not (key in decided or each.retirement)
    )
    return Plan(
        ordered,
        tuple(problems),
        inputs.desired.revision,
        _pin(inputs),
        plugins,
        plan_id(ordered),
        tuple(unchecked),
    )


def _declared(
    inputs: PlanInputs, spec: Spec, entry: Entry | None, placer: Placer
) -> Decision | None:
    key = spec.key
    case = VolumeContext(
        inputs, spec, entry and (entry if entry.key == key else replace(entry, key=key))
    )
    found = inputs.cluster.observed(key)
    if isinstance(found, Unknown):
        return case.decide("none", "failed", found.reason)
    if held := _held(case):
        return held
    absent = not any(key.node in ("", each.volume.node_id) for each in found)
    if spec.spare and absent and not (entry and entry.intent):
        return None  # beyond the set's size: its disk is remembered until it is needed
    decision = csi.decide(case, found) if key.type == "csi" else host.decide(case, found, placer)
    if decision.ops or case.entry is None:
        return decision
    return replace(decision, ops=case.record(case.with_policy(case.entry)))


def _held(case: VolumeContext) -> Decision | None:
    """What stops a volume before any rule of its type."""
    inputs, key = case.inputs, case.key
    if key.namespace in inputs.cluster.missing_namespaces:
        advice = f"Fix the file, or run: nomad namespace apply {key.namespace}"
        reason = f"namespace {key.namespace} does not exist"
        return case.decide(case.mode, "blocked", reason, advice=advice)
    plugin = inputs.cluster.plugins.get(case.want.plugin_id)
    if key.type == "csi" and isinstance(plugin, Unknown):
        return case.decide("none", "failed", plugin.reason)
    if case.entry is None and (owner := inputs.owner(key)):
        advice = f"Remove it from those files, and apply them with --name {owner} --prune."
        reason = f"it belongs to the volward named {owner}"
        return case.decide("none", "blocked", reason, advice=advice)
    if case.entry is None or case.entry.applied != case.want:
        weight = len(msgspec.json.encode(masked(case.want)))
        if weight > MAX_VOLUME_BYTES:
            reason = (
                f"its definition has {weight:,} bytes, and the ledger takes {MAX_VOLUME_BYTES:,}"
            )
            return case.decide("none", "failed", reason)
    if case.seal is None:
        unresolved = inputs.secrets.unresolved(case.want)
        if unresolved and not inputs.policy.dry_run:
            return case.decide("none", "failed", f"cannot resolve {unresolved}")
        if unresolved or case.entry:
            case.notes.append(f"secrets not checked: {unresolved or 'their key is out of reach'}")
    return None


def _inherited(inputs: PlanInputs, spec: Spec) -> Entry | None:
    """A host volume's entry from before the node_id in its file was edited."""
    if spec.key.type != "host" or spec.settings.per_node:
        return None
    entries = (
        inputs.ledger.entries[key] for key in inputs.namesakes(spec.key) if key not in inputs.specs
    )
    return next(
        (
            entry
            for entry in entries
            if entry.disk
            and (spec.key.node in ("", entry.disk.node_id) or entry.path == spec.path)
            and entry.key not in inputs.desired.held
        ),
        None,
    )


def _undeclared(inputs: PlanInputs, spoken_for: set[Key | None]) -> Iterator[Decision]:
    for key, entry in inputs.ledger.entries.items():
        if key not in spoken_for:
            retirement = entry.retirement
            decision = (
                retired.sweep(inputs, entry, retirement)
                if retirement
                else removal.decide(inputs, entry)
            )
            if decision:
                yield decision


def _other_default_namespace(inputs: PlanInputs, spec: Spec) -> Problem | None:
    pin, policy = inputs.ledger.pin, inputs.policy
    if (
        "namespace" in spec.lines
        or pin is None
        or pin.namespace == policy.namespace
        or policy.new_source
    ):
        return None
    message = (
        f"names no namespace, and the default is now {policy.namespace}, not {pin.namespace}. "
        f"Set NOMAD_NAMESPACE={pin.namespace}, or name one. {NEW_SOURCE}"
    )
    return Problem("error", spec.file, 1, 1, message)


def _pin(inputs: PlanInputs) -> Pin | None:
    """The pin to write, if it moves."""
    old, desired = inputs.ledger.pin, inputs.desired
    new = Pin(desired.origin, desired.revision, inputs.policy.namespace)
    if not desired.specs or inputs.stale_checkout:
        return None
    if old and not inputs.policy.new_source:
        # A part of the source can only move the commit on; the whole of it can also widen.
        related = old.origin.covers(desired.origin) or not inputs.other_source
        origin = old.origin if inputs.other_source else desired.origin
        new = Pin(origin, desired.revision if related else old.commit, old.namespace)
    return None if new == old else new
