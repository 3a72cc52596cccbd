"""What a plan tells of each volume's snapshots."""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.snapshot import Standing
from volward.model.spec import Spec
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.snapshots import keep, owners


def of(inputs: PlanInputs, spec: Spec) -> Standing | None:
    spec = owners.under_present_id(inputs, spec) or spec
    own, schedule = inputs.snapshots.of(spec.key), spec.settings.snapshots.schedule
    if spec.key.type != "csi" or not (own or schedule):
        return None
    usable = [each for each in own if each.is_usable and each.kind != "copy"]
    due = None
    if schedule and inputs.has_disk(spec.key):
        last = next((each for each in reversed(usable) if each.kind == "scheduled"), None)
        first_asked = next((each.asked for each in own if each.kind == "scheduled"), inputs.now)
        due = schedule.after(last.time) if last else first_asked
    trouble = _schedule_trouble(inputs, spec)
    error = trouble.text if trouble else next(iter(_undeleted(inputs, spec)), "")
    return Standing(max((each.time for each in usable), default=None), due, error)


def told(inputs: PlanInputs, decision: Decision) -> Decision:
    """A volume whose schedule is not kept is not in sync. A dry run has tried nothing, so notes."""
    spec = inputs.specs.get(decision.key)
    if spec is None or spec.key.type != "csi" or spec.settings.paused:
        return decision
    spec = owners.under_present_id(inputs, spec) or spec
    rule, own = spec.settings.snapshots, inputs.snapshots.of(spec.key)
    if not (own or rule.schedule):
        return decision
    notes = _undeleted(inputs, spec)
    if (why := inputs.distrust(spec)) and any(keep.beyond(rule, own)):
        notes.append(reasons.snapshots.not_pruned(why))
    if trouble := _schedule_trouble(inputs, spec):
        was_tried = trouble.state == "blocked" or not inputs.policy.dry_run
        if decision.state == "in_sync" and was_tried:
            decision = replace(decision, line=spec.lines.get("snapshots", 0)).because(trouble)
        else:
            notes.append(trouble.text)
    elif inputs.policy.dry_run and rule.schedule and all(s.kind != "scheduled" for s in own):
        notes.append(reasons.snapshots.FIRST_IS_DUE)
    return replace(decision, notes=(*decision.notes, *notes)) if notes else decision


def _schedule_trouble(inputs: PlanInputs, spec: Spec) -> Reason | None:
    if spec.settings.snapshots.schedule is None:
        return None
    plugin = inputs.plugin(spec.volume.plugin_id)
    if not plugin.can_snapshot and not plugin.trouble:
        return reasons.snapshots.no_schedule(plugin.id)
    newest_first = reversed(inputs.snapshots.of(spec.key))
    last = next((each for each in newest_first if each.kind == "scheduled"), None)
    error = inputs.snapshot_trouble(last) if last else ""
    return reasons.snapshots.schedule_fails(last, error) if last and error else None


def _undeleted(inputs: PlanInputs, spec: Spec) -> list[str]:
    own = inputs.snapshots.of(spec.key)
    refused = (each for each in own if each.error and (each.ready or each.deleting))
    return [reasons.snapshots.not_deleted(s) for s in refused if not keep.is_pinned(inputs, s)]
