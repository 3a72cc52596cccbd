"""Whether the files and the ledger still ask for a run. A backup still owed is queued anew."""

from volward.model.backup_run import BackupRun, RepositoryRun, Run, VerifyRun
from volward.model.spec import Spec
from volward.plan.backups import repository, schedule
from volward.plan.inputs import PlanInputs


def is_outdated(inputs: PlanInputs, run: Run) -> bool:
    is_running = run.state == "running"
    if isinstance(run, BackupRun) and is_running and run.take and not run.taken:
        return False  # a take that has begun must finish its hooks
    if run.state == "done" or not _has_its_disks(inputs, run):
        return True
    if run.is_manual and not (isinstance(run, VerifyRun) and run.state == "failed"):
        # The command removes its own run, unless the command was killed.
        return not is_running and inputs.now >= run.asked + inputs.policy.copy_timeout
    files = [spec for volume in run.volumes if (spec := inputs.declaring(volume))]
    is_paused = not isinstance(run, RepositoryRun) and any(s.settings.paused for s in files)
    if is_paused and run.state != "failed":
        return True
    is_all_read = not (inputs.other_source or inputs.stale_checkout or inputs.desired.has_errors)
    return is_all_read and not is_running and not _is_asked_for(inputs, run, files)


def _has_its_disks(inputs: PlanInputs, run: Run) -> bool:
    if isinstance(run, VerifyRun):
        return inputs.has_disk(run.volume)
    parts = run.parts if isinstance(run, BackupRun) else ()
    entries = ((inputs.entry(each.key), each.disk) for each in parts)
    return all(entry and entry.disk and entry.disk.disk_id == disk for entry, disk in entries)


def _is_asked_for(inputs: PlanInputs, run: Run, files: list[Spec]) -> bool:
    match run:
        case RepositoryRun():
            needs_it = repository.is_untidy if run.deletes else repository.needs_listing
            return any(s.repository == run.repository and needs_it(inputs, s) for s in files)
        case VerifyRun():
            rules = filter(None, (spec.settings.backup for spec in files))
            return any(run.check.command in ((), rule.verify.command) for rule in rules)
        case BackupRun():
            return run.request == schedule.request(inputs, files)
