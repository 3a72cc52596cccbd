"""What a plan reports about each volume's snapshots."""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.snapshot import Snapshot, Standing
from volward.model.spec import Spec
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.snapshots import keep, owners
from volward.plan.snapshots.upkeep import Upkeep


def of(inputs: PlanInputs, upkeep: Upkeep, spec: Spec) -> Standing | None:
    spec = owners.under_present_id(inputs, spec) or spec
    own, schedule = inputs.snapshots.of(spec.key), spec.settings.snapshots.schedule
    if spec.key.type != "csi" or not (own or schedule):
        return None
    trouble = _trouble(inputs, upkeep, spec)
    error = trouble.text if trouble else next(iter(_undeleted(inputs, spec)), "")
    return Standing(inputs.snapshots.newest(spec.key), _due(inputs, spec), error)


def told(inputs: PlanInputs, upkeep: Upkeep, decision: Decision) -> Decision:
    """Add snapshot notes. A missed schedule puts a volume out of sync, except in a dry run."""
    spec = inputs.specs.get(decision.key)
    if spec is None or spec.key.type != "csi" or spec.settings.paused:
        return decision
    spec = owners.under_present_id(inputs, spec) or spec
    rule, own = spec.settings.snapshots, inputs.snapshots.of(spec.key)
    if not (own or rule.schedule or inputs.snapshots.takes_of(spec.key)):
        return decision
    notes = _undeleted(inputs, spec)
    if misdated := [each for each in own if each.is_misdated(inputs.now)]:
        notes.append(reasons.snapshots.misdated(misdated))
    if (why := inputs.distrust(spec)) and any(keep.beyond(rule, own)):
        notes.append(reasons.snapshots.not_pruned(why))
    elif inputs.policy.dry_run and rule.keep and (pruned := _to_be_pruned(inputs, upkeep, spec)):
        notes.append(reasons.snapshots.pruned(rule.keep, pruned))
    if inputs.policy.dry_run:
        owing = (t for t in inputs.snapshots.takes_of(spec.key) if t.owes_after)
        notes += (
            reasons.snapshots.hooks_have_not_ended(t) for t in owing if not t.after_has_failed
        )
    trouble, is_first = _trouble(inputs, upkeep, spec), all(s.kind != "scheduled" for s in own)
    if inputs.policy.dry_run and rule.schedule and is_first and not trouble:
        notes.append(reasons.snapshots.FIRST_IS_DUE)
    return with_trouble(inputs, decision, trouble, notes, spec.lines.get("snapshots", 0))


def with_trouble(
    inputs: PlanInputs, decision: Decision, trouble: Reason | None, notes: list[str], line: int
) -> Decision:
    """Make the trouble the state of a volume that is in sync, and otherwise a note."""
    was_tried = trouble and (trouble.state == "blocked" or not inputs.policy.dry_run)
    if trouble and was_tried and decision.state == "in_sync":
        decision = replace(decision, line=line).because(trouble)
    elif trouble and trouble.text not in (decision.reason, *decision.notes):
        notes = [*notes, trouble.text]
    return replace(decision, notes=(*decision.notes, *notes)) if notes else decision


def owed_after(inputs: PlanInputs, key: Key) -> Reason | None:
    owing = (t for t in inputs.snapshots.takes_of(key) if t.owes_after and t.after_has_failed)
    return next(map(reasons.snapshots.after_is_owed, owing), None)


def _due(inputs: PlanInputs, spec: Spec) -> float | None:
    schedule = spec.settings.snapshots.schedule
    if not (schedule and inputs.has_disk(spec.key)):
        return None
    scheduled = [each for each in inputs.dated_snapshots(spec.key) if each.kind == "scheduled"]
    if last := next((each for each in reversed(scheduled) if each.is_usable), None):
        return schedule.after(last.time)
    return scheduled[0].asked if scheduled else inputs.now


def _to_be_pruned(inputs: PlanInputs, upkeep: Upkeep, spec: Spec) -> list[Snapshot]:
    own, names = inputs.dated_snapshots(spec.key), upkeep.pruning.by_rule(spec)
    return [each for each in keep.beyond(spec.settings.snapshots, own) if each.name in names]


def _trouble(inputs: PlanInputs, upkeep: Upkeep, spec: Spec) -> Reason | None:
    if owed := owed_after(inputs, spec.key):
        return owed
    if spec.settings.snapshots.schedule is None:
        return None
    held = upkeep.held.get(spec.key)
    if held and held.state == "blocked":
        return held
    if take := inputs.snapshots.failed_take(spec.key, "scheduled"):
        return reasons.snapshots.take_fails(take)
    return _schedule_trouble(inputs, spec) or (
        held if held and not held.settling and held.state == "waiting" else None
    )


def _schedule_trouble(inputs: PlanInputs, spec: Spec) -> Reason | None:
    plugin = inputs.plugin(spec.volume.plugin_id)
    if not plugin.can_snapshot and not plugin.trouble:
        return reasons.snapshots.no_schedule(plugin.id)
    if plugin.trouble and (due := _due(inputs, spec)) is not None and due <= inputs.now:
        return reasons.snapshots.schedule_waits(plugin.trouble)
    newest_first = reversed(inputs.dated_snapshots(spec.key))
    last = next((each for each in newest_first if each.kind == "scheduled"), None)
    error = inputs.snapshot_trouble(last) if last else ""
    return reasons.snapshots.schedule_fails(last, error) if last and error else None


def _undeleted(inputs: PlanInputs, spec: Spec) -> list[str]:
    own = inputs.snapshots.of(spec.key)
    refused = (each for each in own if each.error and (each.ready or each.deleting))
    return [reasons.snapshots.not_deleted(s) for s in refused if not keep.has_dependents(inputs, s)]
