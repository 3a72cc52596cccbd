"""Which backups and restore tests are due. Only the records decide, so no failover repeats one."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from volward.model.backup import Backup, Series, SetName
from volward.model.backup_run import BackupRun, Part, Run, VerifyRun
from volward.model.ops import Op, RecordRun, RecordSeries
from volward.model.snapshot import new_name
from volward.model.spec import Spec
from volward.model.units import CLOCK_SLACK
from volward.model.volume import Key, digest, readable
from volward.plan.backups import steps
from volward.plan.inputs import PlanInputs
from volward.plan.mates import Mates
from volward.plan.proposal import Proposal
from volward.plan.rules import backup_looks
from volward.plan.snapshots import points


def next_backup(inputs: PlanInputs, spec: Spec) -> float:
    """Return when the next backup is due: at once if there is none, and once for missed times."""
    rule, series = spec.settings.backup, inputs.series(spec.key)
    if not (rule and rule.schedule and inputs.has_disk(spec.key)):
        return math.inf
    if series is None or not 0 < series.asked <= inputs.now + CLOCK_SLACK:
        return min(series.since, inputs.now) if series else inputs.now
    return rule.schedule.after(series.asked)


def next_test(inputs: PlanInputs, spec: Spec) -> float:
    rule, series = spec.settings.backup, inputs.series(spec.key)
    if not (rule and rule.verify.every and series and series.newest and inputs.has_disk(spec.key)):
        return math.inf
    is_dated = series.verified is not None and series.verified <= inputs.now + CLOCK_SLACK
    if series.verified and is_dated:
        return series.verified + rule.verify.every
    return min(series.since, inputs.now)


def scheduled_run(inputs: PlanInputs, key: Key) -> BackupRun | None:
    series = inputs.series(key)
    run = inputs.backups.runs.get(series.run) if series else None
    return run if isinstance(run, BackupRun) else None


def new_rounds(
    inputs: PlanInputs,
    specs: Sequence[Spec],
    is_awaited: Callable[[Spec], bool],
    is_stuck: Callable[[Run], bool],
) -> Iterator[Proposal]:
    """Yield a step that queues the runs of each due point, in place of any that are stuck."""
    due = [spec for spec in specs if _is_due(inputs, spec)]
    files = _Files(inputs) if due else None
    for members in files.points(due) if files else ():
        assert files
        earlier = {r.name: r for spec in members if (r := scheduled_run(inputs, spec.key))}
        if any(map(is_awaited, members)) or not all(map(is_stuck, earlier.values())):
            continue
        runs = files.runs([spec for spec in members if inputs.has_disk(spec.key)], is_manual=False)
        series = inputs.backups.series
        ops: list[Op] = [_owed(series[volume], run) for run in runs for volume in run.volumes]
        ops += (RecordRun(name, None) for name in earlier)
        for run in runs:
            before = (scheduled_run(inputs, part.key) for part in run.parts)
            error = next((each.error for each in before if each and each.error), "")
            ops.append(RecordRun(run.name, replace(run, error=error)))
        yield steps.step(runs[0], *ops)


def _is_due(inputs: PlanInputs, spec: Spec) -> bool:
    series, due_at = inputs.series(spec.key), next_backup(inputs, spec)
    if series is None or math.isinf(due_at):
        return False
    was_dropped = series.owed_since and scheduled_run(inputs, spec.key) is None
    # A pass whose backup outlasts the interval must still end.
    ran_in_this_pass = series.run in inputs.just_recorded
    has_come = due_at <= inputs.now  # guard: each-backup-once
    return bool(was_dropped) or (has_come and not ran_in_this_pass)


def _owed(series: Series, run: BackupRun) -> RecordSeries:
    owed = replace(series, asked=run.asked, run=run.name, owed_since=series.owed_since or run.asked)
    return RecordSeries(series.volume, owed)


def by_hand(inputs: PlanInputs, specs: Sequence[Spec]) -> list[BackupRun]:
    """Return the runs of one point of these volumes, which have one repository."""
    return _Files(inputs).runs(specs, is_manual=True)


def request(inputs: PlanInputs, specs: Sequence[Spec]) -> str:
    """Return a digest of every setting whose edit could make a failed run succeed."""
    settings = (each.settings for each in specs)
    asked = [(s.backup and replace(s.backup, keep=None), s.hooks, s.restart_jobs) for s in settings]
    return digest(asked, inputs.policy.copy_image, inputs.policy.copy_image_auth)


def in_one_point(inputs: PlanInputs, parts: Sequence[Part]) -> dict[Key, Part]:
    """Give each part's backup a new name, and all of them the name of one point."""
    volumes = [each.backup.volume for each in parts]
    names = [new_name(each.id, inputs.now, each, "backup") for each in volumes]
    point = points.name_for(inputs, volumes, names) if parts[1:] else ""
    sets = dict.fromkeys(map(SetName.of, volumes))
    found = {}
    for part, name in zip(parts, names, strict=True):
        mates = tuple(each for each in sets if each != SetName.of(part.backup.volume))
        shared = {"point": point, "point_size": len(parts) if point else 0, "mates": mates}
        found[part.key] = replace(part, backup=replace(part.backup, name=name, **shared))
    return found


class _Files:
    """The files that ask for backups, by the key under which their volumes are backed up."""

    def __init__(self, inputs: PlanInputs) -> None:
        self._inputs = inputs
        specs = (s for s in inputs.desired.specs if s.settings.backup and not s.settings.paused)
        self._specs: Mapping[Key, Spec] = {inputs.backed_up_as(s.key): s for s in specs}
        as_backed_up = {key: replace(spec, key=key) for key, spec in self._specs.items()}
        self._mates = Mates(as_backed_up, inputs.mounts, ("csi", "host"))

    def points(self, due: Sequence[Spec]) -> Iterator[list[Spec]]:
        """Group due volumes with their sets and mates that share their schedule and repository."""
        inputs, seen, seen_sets = self._inputs, set(), set()
        for first in (spec for spec in due if spec.key not in seen):
            members = [first]
            seen.add(first.key)
            for spec in members:
                keys = self._mates.of(inputs.backed_up_as(spec.key))
                if spec.member_of not in seen_sets:
                    keys += map(inputs.backed_up_as, sorted(inputs.members(spec)))
                    seen_sets.add(spec.member_of or spec.key)
                others = (s for key in keys if (s := self._specs.get(key)) and s.key not in seen)
                for other in (each for each in others if _terms(each) == _terms(first)):
                    members.append(other)
                    seen.add(other.key)
            yield sorted(members, key=lambda each: each.key)

    def runs(self, specs: Sequence[Spec], *, is_manual: bool) -> list[BackupRun]:
        inputs = self._inputs
        by_volume = {inputs.backed_up_as(spec.key): spec for spec in specs}
        parts = in_one_point(inputs, [_part(inputs, each, is_manual=is_manual) for each in specs])
        found = []
        for take in self._mates.linked(by_volume):
            own = [by_volume[key] for key in self._mates.in_order(take) or take]
            first = parts[own[0].key].backup
            run = BackupRun(
                name=first.name,
                repository=first.repository,
                is_manual=is_manual,
                request=request(inputs, own),
                parts=tuple(parts[each.key] for each in own),
                asked=inputs.now,
            )
            found.append(run)
        return found


def _terms(spec: Spec) -> object:
    rule = spec.settings.backup
    return rule and (rule.url, rule.schedule)


def _part(inputs: PlanInputs, spec: Spec, *, is_manual: bool) -> Part:
    entry, rule = inputs.entry(spec.key), spec.settings.backup
    assert entry
    assert entry.disk
    assert rule
    backup = Backup(
        name="",
        volume=inputs.backed_up_as(spec.key),
        repository=rule.repository(spec.key.namespace),
        time=inputs.now,
        kind="manual" if is_manual else "scheduled",
        owner=inputs.backup_owner,
    )
    hooks = spec.settings.hooks
    return Part(spec.key, entry.disk.disk_id, backup, hooks, rule.allow_changes, rule.stop_jobs)


# Restore tests


def test_of(inputs: PlanInputs, spec: Spec, backup: Backup) -> VerifyRun:
    rule = spec.settings.backup
    assert rule
    return VerifyRun(
        name=test_name(backup.volume),
        repository=backup.repository._replace(namespace=spec.key.namespace),
        request=digest(backup.name, request(inputs, [spec])),
        asked=inputs.now,
        volume=spec.key,
        backup=backup,
        check=rule.verify,
    )


def test_name(volume: Key) -> str:
    return f"{readable(volume.id)}-verify-{digest(volume[1:])}"


def new_tests(inputs: PlanInputs, specs: Sequence[Spec]) -> Iterator[Proposal]:
    """Queue due restore tests. A failed test is repeated on a new backup, an edit, or in a day."""
    for spec in specs:
        series = inputs.series(spec.key)
        if not (series and series.newest and backup_looks.is_listed(inputs, spec)):
            continue
        last = inputs.backups.runs.get(test_name(series.volume))
        has_failed = last is not None and last.state == "failed" and not last.is_ending
        is_due = next_test(inputs, spec) <= inputs.now
        backing_up = scheduled_run(inputs, spec.key)
        if not (is_due or has_failed) or (last and not has_failed):
            continue
        if math.isinf(next_test(inputs, spec)) or (backing_up and not backing_up.error):
            continue
        new = test_of(inputs, spec, series.newest)
        is_repeat = last and last.request == new.request and not steps.is_tried_again(inputs, last)
        if not (is_repeat or new.name in inputs.just_recorded):
            yield steps.record(replace(new, error=last.error if last else ""))
