"""What a plan reports about each volume's backups."""

import math

from volward.model.backup import BackupStanding
from volward.model.backup_run import BackupRun, VerifyRun
from volward.model.decision import Decision, Reason
from volward.model.spec import Spec
from volward.plan import reasons
from volward.plan.backups import keep, reading, repository, schedule, steps
from volward.plan.backups.upkeep import Upkeep
from volward.plan.inputs import PlanInputs
from volward.plan.rules import backup_looks
from volward.plan.snapshots import standing as snapshots

_ORDINARY_WAITS = ("backup", "frozen", "window")


def of(inputs: PlanInputs, upkeep: Upkeep, spec: Spec) -> BackupStanding | None:
    series = inputs.series(spec.key)
    if not (spec.settings.backup or (series and series.newest)):
        return None
    due, test_due = schedule.next_backup(inputs, spec), schedule.next_test(inputs, spec)
    if series and series.owed_since and math.isfinite(due):
        due = series.owed_since
    trouble, failed_test = _trouble(inputs, upkeep, spec), _failed_test(inputs, spec)
    is_failing = trouble is not None and trouble.state in ("failed", "blocked")
    return BackupStanding(
        series.newest.time if series and series.newest else None,
        series.verified if series else None,
        due if math.isfinite(due) else None,
        test_due if math.isfinite(test_due) else None,
        trouble.text if trouble and is_failing else _cleanup_error(inputs, spec),
        failed_test.text if failed_test else "",
    )


def told(inputs: PlanInputs, upkeep: Upkeep, decision: Decision) -> Decision:
    """Add backup notes. Failing backups put a volume out of sync, except in a dry run."""
    spec = inputs.specs.get(decision.key)
    if spec is None or spec.settings.backup is None or spec.settings.paused:
        return decision
    troubles = list(filter(None, (_trouble(inputs, upkeep, spec), _failed_test(inputs, spec))))
    notes = [_cleanup_error(inputs, spec), *(each.text for each in troubles[1:])]
    notes += _dry_run_notes(inputs, upkeep, spec) if inputs.policy.dry_run else ()
    notes.append(_progress_note(inputs, upkeep, spec))
    trouble, line = next(iter(troubles), None), spec.lines.get("backup", 0)
    return snapshots.with_trouble(inputs, decision, trouble, list(filter(None, notes)), line)


def _trouble(inputs: PlanInputs, upkeep: Upkeep, spec: Spec) -> Reason | None:
    if spec.key.type == "host" and (owed := snapshots.owed_after(inputs, spec.key)):
        return owed
    if spec.settings.backup is None:
        return None
    if not inputs.policy.copy_image and not inputs.policy.dry_run:
        return reasons.backups.NO_IMAGE
    if not backup_looks.is_listed(inputs, spec):
        pending = backup_looks.pending(inputs, spec)
        return pending if pending.state == "failed" or inputs.policy.dry_run else None
    run = schedule.scheduled_run(inputs, spec.key)
    held = upkeep.held.get(run.name) if run else _first_obstacle(inputs, spec)
    if held and held.state == "blocked":
        return held
    if run and run.error:
        return reasons.backups.fails(run.error)
    return held if held and held.cause not in _ORDINARY_WAITS else None


def _first_obstacle(inputs: PlanInputs, spec: Spec) -> Reason | None:
    """In a dry run, return what would hold up a backup that is due."""
    is_due = inputs.policy.dry_run and schedule.next_backup(inputs, spec) <= inputs.now
    ctx, rule = steps.context(inputs, spec.key) if is_due else None, spec.settings.backup
    how = reading.method(ctx, stops_jobs=rule.stop_jobs) if ctx and rule else None
    return how if isinstance(how, Reason) else None


def _failed_test(inputs: PlanInputs, spec: Spec) -> Reason | None:
    run = inputs.backups.runs.get(schedule.test_name(inputs.backed_up_as(spec.key)))
    if isinstance(run, VerifyRun) and run.error:
        return reasons.backups.does_not_restore(run.backup, run.error)
    return None


def _cleanup_error(inputs: PlanInputs, spec: Spec) -> str:
    run = (
        inputs.backups.runs.get(repository.tidy_name(spec.repository)) if spec.repository else None
    )
    covers_volume = run is not None and inputs.backed_up_as(spec.key) in run.volumes
    return reasons.backups.not_tended(run.error) if run and run.error and covers_volume else ""


def _dry_run_notes(inputs: PlanInputs, upkeep: Upkeep, spec: Spec) -> list[str]:
    rule, series, notes = spec.settings.backup, inputs.series(spec.key), []
    assert rule
    if rule.schedule and not (series and series.asked):
        notes.append(reasons.backups.FIRST_IS_DUE)
    is_due = not (series and series.asked) or schedule.next_backup(inputs, spec) <= inputs.now
    is_owed = series is not None and series.owed_since
    if rule.stop_jobs and rule.schedule and spec.settings.restart_jobs and (is_due or is_owed):
        notes.append(reasons.backups.stops_jobs(spec.settings.restart_jobs))
    if series and series.awaits_keep(rule):
        why = keep.why_not(inputs, spec)
        going = () if why else upkeep.pruning.expired(spec)
        own = [each for point in going for each in point if each.volume[1:] == series.volume[1:]]
        notes += [reasons.backups.pruned(own)] if own else []
        notes += [reasons.backups.not_pruned(why)] if inputs.distrust(spec) else []
    return notes


def _progress_note(inputs: PlanInputs, upkeep: Upkeep, spec: Spec) -> str:
    for run in inputs.backups.runs_of(inputs.backed_up_as(spec.key)):
        held = upkeep.held.get(run.name)
        if held and held.cause == "window":
            return held.text
        if run.state == "running" and isinstance(run, BackupRun | VerifyRun):
            doing = next((step.why.text for each, step in upkeep.steps if each is run), "")
            return reasons.backups.under_way(run.since, doing, is_test=isinstance(run, VerifyRun))
    return ""
