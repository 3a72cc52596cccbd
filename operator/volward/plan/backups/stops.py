"""`stop_jobs`: the job stop that a backup asks for. `plan.jobs` handles it like any other stop."""

from volward.model.backup_run import BackupRun
from volward.model.ops import RecordRun
from volward.plan import edits, reasons
from volward.plan.backups import reading, steps
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import holders, rolling
from volward.plan.proposal import Proposal


def asked_by(inputs: PlanInputs, run: BackupRun) -> list[Proposal]:
    """Return a proposal for each volume, as if an edit needed it free. Only the stops are used."""
    found = {}
    for ctx in filter(None, (steps.context(inputs, each.key) for each in run.parts)):
        claims = reading.users(ctx)
        needs = ctx.propose(edits.Update(), reasons.backups.STOP, RecordRun(run.name, run))
        needs = holders.with_stops(inputs, needs.blocked_by(ctx.in_use(claims)))
        found[ctx.key] = rolling.with_members(inputs, needs)
    found |= rolling.whole_changes(found, [list(found)])
    return list((found | holders.unable_to_restart(inputs, found, [list(found)])).values())


def kept_by(inputs: PlanInputs, run: BackupRun) -> list[Proposal]:
    """Return the proposals that keep stopped jobs stopped, and stop no other job."""
    return [each for each in asked_by(inputs, run) if not (each.awaits_stop or each.blockers)]
