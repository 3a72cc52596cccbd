"""The next steps of a `backup` command, which finishes its own runs and changes no volume."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from volward.model.backup_run import RepositoryRun, Run, VerifyRun
from volward.model.copy_job import JobKey
from volward.model.decision import Decision, Plan, Reason
from volward.model.entry import Abandoned
from volward.model.restart import step_key
from volward.model.volume import Key
from volward.plan import decide, planner, reasons
from volward.plan.backups import steps, upkeep, way
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import steps as job_steps
from volward.plan.jobs import stopped
from volward.plan.rules import timing
from volward.plan.snapshots import takes


class BackupCommand:
    """Plans the named backup runs of these volumes, and collects why any run failed."""

    def __init__(self, names: Collection[str], volumes: Collection[Key]) -> None:
        self._names, self._volumes = names, volumes
        self._stopped: set[Key] = set()  # the step keys of the jobs stopped for a backup
        self.troubles: dict[str, Reason] = {}  # why each failed or held run did not finish

    def plan(self, seen: PlanInputs) -> Plan:
        full_plan, with_jobs = planner.plan(seen), stopped.counted(seen)
        inputs = way.without_backup_jobs(with_jobs)
        # A backup often precedes an edit, so only the edits that have begun may hold it up.
        begun = [replace(each, once_free=()) for each in full_plan.decisions if each.underway]
        work = upkeep.decide(inputs, with_jobs, begun, by_hand=self._volumes)
        own = list(filter(None, map(inputs.backups.runs.get, self._names)))
        if not any(run.state == "queued" for run in own):  # a queued run waits for other runs
            work.steps = [
                (run, step) for run, step in work.steps if run and self._is_own(inputs, run)
            ]
        given_up = [steps.drop(run) for run in own if self._is_given_up(run, work)]
        work.steps += [(None, each) for each in given_up]
        backup_steps = planner.steps_of_backups(inputs, work)
        others = (*self._clean_up(inputs, full_plan), *self._job_steps(inputs, begun, work))
        is_job_step = self._stopped.__contains__
        return Plan(
            snapshot_steps=tuple(each for each in others if not is_job_step(each.key)),
            backup_steps=backup_steps,
            job_steps=tuple(each for each in others if is_job_step(each.key)),
            recheck_at=timing.next_look(inputs, (*backup_steps, *others), ()),
        )

    def _is_own(self, inputs: PlanInputs, run: Run) -> bool:
        specs = filter(None, map(inputs.declaring, run.volumes))
        is_about_them = any(spec.key in self._volumes for spec in specs)
        return run.name in self._names or (isinstance(run, RepositoryRun) and is_about_them)

    def _is_given_up(self, run: Run, work: upkeep.Upkeep) -> bool:
        """Note a run's trouble, and return whether its record is to be dropped.

        A failed verification stays on record, since it says that a backup does not restore.
        """
        held = work.held.get(run.name)
        if run.state == "failed" and isinstance(run, VerifyRun):
            self.troubles[run.name] = reasons.backups.does_not_restore(run.backup, run.error)
            return False
        if run.state == "failed":
            self.troubles[run.name] = reasons.backups.gave_up(run.error)
        elif held and not (held.cause == "backup" and work.steps):
            self.troubles[run.name] = held
        return run.name in self.troubles and not run.is_active

    def _clean_up(self, inputs: PlanInputs, whole: Plan) -> Iterator[Decision]:
        """Yield the steps for temporary disks and snapshots, and for pending `after` hooks."""
        names = {key.id for key in self._volumes}
        for each in whole.decisions:
            entry = inputs.ledger.entries.get(each.key)
            yield from [each] * (isinstance(entry, Abandoned) and entry.former_key.id in names)
        for each in whole.snapshot_steps:
            snapshot = inputs.snapshots.named.get(each.key.id)
            if snapshot and snapshot.kind == "copy" and snapshot.volume in self._volumes:
                yield each
        yield from (decide.alone(inputs, each) for each in takes.follow_up(inputs))

    def _job_steps(
        self, inputs: PlanInputs, begun: list[Decision], work: upkeep.Upkeep
    ) -> list[Decision]:
        stops = planner.backup_stops(inputs, work)
        jobs = (JobKey(each.key.namespace, job) for each in stops for job in each.stops)
        self._stopped.update(map(step_key, jobs))
        found = job_steps.decide(inputs, [*begun, *map(Decision, self._volumes), *stops])
        return [each for each in found if each.key in self._stopped]
