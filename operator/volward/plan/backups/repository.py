"""Runs on a whole repository: listing its backups, and deletes, which need it to themselves."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from volward.model.backup import Backup, Repository, Series, SetName
from volward.model.backup_order import Tend
from volward.model.backup_run import RepositoryRun, Run
from volward.model.copy_job import CopyJob
from volward.model.decision import Reason
from volward.model.ops import Op, RecordBackups, RecordSeries
from volward.model.spec import Spec
from volward.model.volume import Key, digest
from volward.plan import edits
from volward.plan.backups import keep, steps
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import backup_looks, batch, copy_nodes

MOST_VOLUMES, MOST_DELETES = 100, 500  # for one job, whose order has to fit a Variable
_URGENT_AFTER = 6 * 3600.0  # after this, backups wait for deletes, not deletes for backups


def tidy_name(repository: Repository) -> str:
    return f"tidy-{digest(repository)}"


def by_repository(specs: Iterable[Spec]) -> dict[Repository, list[Spec]]:
    found = defaultdict(list)
    for spec in specs:
        assert spec.repository
        found[spec.repository].append(spec)
    return found


def needs_listing(inputs: PlanInputs, spec: Spec) -> bool:
    return not backup_looks.is_listed(inputs, spec) or bool(
        backup_looks.unknown_lines(inputs, spec)
    )


def look(inputs: PlanInputs, repository: Repository, specs: Sequence[Spec]) -> RepositoryRun:
    """Return the run that lists a repository. It never recreates one that has had backups."""
    specs = specs[:MOST_VOLUMES]
    lines = [(spec, line) for spec in specs for line in backup_looks.unknown_lines(inputs, spec)]
    named = [key for spec, line in lines for key in spec.restore_sources(line)]
    named += (key for spec in specs for key in spec.meant_by(spec.settings.renamed_from))
    sets = dict.fromkeys(map(SetName.of, (*(spec.key for spec in specs), *named)))
    newest = (each.newest for each in inputs.backups.series.values())
    had_backups = any(each and each.repository.url == repository.url for each in newest)
    return RepositoryRun(
        name=backup_looks.run_name(repository),
        repository=repository,
        order=Tend(repository, tuple(sets), may_create=not had_backups),
        volumes=tuple(inputs.backed_up_as(spec.key) for spec in specs),
        lines=tuple((inputs.backed_up_as(spec.key), line) for spec, line in lines),
    )


def is_untidy(inputs: PlanInputs, spec: Spec) -> bool:
    series = inputs.series(spec.key)
    is_listed = series is not None and backup_looks.is_listed(inputs, spec)
    return is_listed and (bool(series and series.untidy_since) or keep.is_applied(inputs, spec))


def is_urgent(inputs: PlanInputs, specs: Iterable[Spec]) -> bool:
    series = filter(None, (inputs.series(spec.key) for spec in specs))
    return any(0 < each.untidy_since <= inputs.now - _URGENT_AFTER for each in series)


def tidying(
    inputs: PlanInputs, repository: Repository, specs: Sequence[Spec], pruning: keep.Pruning | None
) -> RepositoryRun | None:
    """Return the run that deletes these volumes' drafts, and with `pruning` what has expired."""
    to_delete: dict[str, Backup] = {}
    judged, tidied = [], []
    for spec in specs:
        series, rule = inputs.series(spec.key), spec.settings.backup
        assert series
        if pruning and rule and rule.keep and keep.is_applied(inputs, spec):
            if not pruning.is_read(spec):
                continue  # its list is read once other volumes' lists have left memory
            for point in pruning.expired(spec):
                if len(to_delete) + len(point) > MOST_DELETES and to_delete:
                    break
                to_delete |= {each.snapshot_id: each for each in point[:MOST_DELETES]}
            else:
                judged.append((series.volume, series.keep_digest(rule.keep)))
        elif not series.untidy_since:
            continue
        tidied.append(series)
        if len(tidied) == MOST_VOLUMES:
            break
    if not tidied:
        return None
    volumes = tuple(each.volume for each in tidied)
    run = deleting(repository, list(to_delete.values()), volumes, [each.id for each in tidied])
    return replace(run, judged=tuple(judged))


def deleting(
    repository: Repository,
    doomed: Sequence[Backup],
    volumes: Sequence[Key],
    tidy: Sequence[str] = (),
) -> RepositoryRun:
    sets = dict.fromkeys(map(SetName.of, (*volumes, *(each.volume for each in doomed))))
    ids = tuple(each.snapshot_id for each in doomed)
    order = Tend(repository, tuple(sets), delete=ids, tidy=tuple(tidy))
    return RepositoryRun(
        name=tidy_name(repository), repository=repository, order=order, volumes=tuple(volumes)
    )


def begin(inputs: PlanInputs, new: RepositoryRun) -> Proposal | None:
    """Begin a repository run. None if the last attempt has failed, and no retry is due yet."""
    policy, last = inputs.policy, inputs.backups.runs.get(new.name)
    new = replace(new, request=digest(policy.copy_image, policy.copy_image_auth))
    has_failed = last is not None and (last.state, last.request) == ("failed", new.request)
    if last and has_failed and not steps.is_tried_again(inputs, last):
        return None
    if last:
        new = replace(new, error=last.error, failures=last.failures, kills=last.kills)
    step = steps.record(new.begun(inputs.now))
    return replace(step, edit=edits.Purge()) if new.order.delete else step


def is_busy(inputs: PlanInputs, url: str, runs: Collection[Run]) -> bool:
    """Whether a job of this volward reads or writes the repository."""
    restored = (entry.intent.backup for entry in inputs.swaps.values())
    is_restoring = any(each and each.repository.url == url for each in restored)
    return is_restoring or any(each.repository.url == url for each in runs)


def advance(inputs: PlanInputs, run: RepositoryRun) -> Proposal:
    key = run.job("restic")

    def make() -> CopyJob | Reason:
        """Build the job, on a node that reaches the volume and so likely its repository too."""
        spec = inputs.declaring(run.volumes[0])
        entry = inputs.entry(spec.key) if spec else None
        volume = entry.disk if entry and entry.disk else spec and spec.volume
        near = copy_nodes.able(inputs, volume) if volume else ()
        job = batch.job_on(inputs, key, None, {node.id for node in near})
        return job if isinstance(job, Reason) else replace(job, order=run.order)

    state = batch.state_of(inputs, run.key, key, run.since, make)
    if progress := steps.result(state):
        return steps.record(run.done(), *_records(inputs, run, progress.backups))
    return steps.towards(inputs, run, state)


def _records(inputs: PlanInputs, run: RepositoryRun, listed: Sequence[Backup]) -> Iterator[Op]:
    url, judged = run.repository.url, dict(run.judged)
    by_name: dict[tuple[str, ...], list[Backup]] = defaultdict(list)
    for backup in listed:
        by_name[backup.volume[1:]].append(backup)
    asked, sets = set(run.volumes), set(run.order.sets)
    known = (key for key in inputs.backups.series if SetName.of(key) in sets)
    volumes = dict.fromkeys((*run.volumes, *known))
    for volume in {key[1:]: key for key in (*(b.volume for b in listed), *volumes)}.values():
        yield RecordBackups(volume, tuple(by_name[volume[1:]]), all_in=url)
    for volume in volumes:
        series = inputs.backups.series.get(volume) or Series.new(volume, inputs.now)
        own = (each for each in by_name[volume[1:]] if each.owner == inputs.backup_owner)
        series = series.listed(url, own)
        if volume in asked and not run.deletes:
            lines = tuple(line for key, line in run.lines if key == volume)
            series = replace(series, listed_in=url, looked_for=lines)
        if series.id in run.order.tidy:
            series = replace(series, untidy_since=0.0, judged=judged.get(volume, series.judged))
        yield RecordSeries(volume, series)
