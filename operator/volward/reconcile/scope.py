"""What to read of the cluster. It follows from the files and the ledger alone."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from volward.model.backup_run import BackupRun, Run, VerifyRun
from volward.model.entry import (
    Entry,
)
from volward.model.ledger import Ledger
from volward.model.secrets import Reference, has_hidden, references
from volward.model.snapshot import volume_in
from volward.model.spec import Desired, Settings, Spec
from volward.model.usage import split_index
from volward.model.volume import Key, Volume, VolumeType

_NO_SNAPSHOTS = Settings().snapshots


class Scope(NamedTuple):
    keys: list[Key]
    namespaces: set[tuple[VolumeType, str]]
    plugins: set[str]
    references: set[Reference]
    with_subdir: set[str]  # plugins on which an undeclared volume can have a declared one's folder
    uses_snapshots: bool
    stops_jobs: bool
    uses_backups: bool
    may_destroy: bool = False  # only then is it worth reading a folder again
    copied_by_job: tuple[Entry, ...] = ()
    restores_others: bool = False  # a `restore_from` waits that names another volume

    @property
    def places_jobs(self) -> bool:
        """Whether a plan may have to judge where a job can run, and so needs the nodes."""
        return self.stops_jobs or self.uses_backups or bool(self.copied_by_job)


def of_files(desired: Desired) -> Scope:
    specs = desired.specs
    keys = [spec.key for spec in specs]
    keys += (key for spec in specs if spec.settings.renamed_from and (key := spec.former_key))
    volumes = [spec.volume for spec in specs]
    return Scope(
        keys,
        {key[:2] for key in keys},
        {each.plugin_id for each in volumes if each.type == "csi"},
        _references(volumes),
        _with_subdir(volumes),
        any(s.settings.restore_from or s.settings.snapshots != _NO_SNAPSHOTS for s in specs),
        any(spec.settings.restart_jobs for spec in specs),
        any(spec.settings.backup for spec in specs),
    )


def with_ledger(files: Scope, desired: Desired, ledger: Ledger, *, prune: bool) -> Scope:
    entries, declared = ledger.entries.values(), desired.by_key
    undeclared = [entry for key, entry in ledger.entries.items() if key not in declared]
    renamed = (spec for spec in desired.specs if spec.settings.renamed_from)
    named = {(spec.key.namespace, spec.settings.renamed_from) for spec in renamed}
    # Without --prune, an undeclared volume matters only while there is something to finish.
    others = [e for e in undeclared if prune or _is_unfinished(e) or _is_renamed(e.key, named)]
    in_swap = [(entry, entry.intent) for entry in entries if entry.intent]
    sources = [intent.old for _, intent in in_swap if intent.by_job]
    keys = [entry.key for entry in others]
    keys += (entry.former_key for entry in others if entry.retirement)
    keys += (e.key._replace(id=intent.retired_id) for e, intent in in_swap if intent.retired_id)
    keys += filter(None, (entry.staging_key for entry, _ in in_swap))
    keys += filter(None, (entry.seed_key for entry, _ in in_swap))
    keys += (source.key for source in sources)
    to_clone = list(sources_to_read(desired, ledger))
    idle = {e.key for e in undeclared if "[" not in e.key.id}.difference(e.key for e in others)
    in_play = [entry for entry in entries if entry.key not in idle] if idle else entries
    applied = [entry.applied for entry in others]
    disks = (*applied, *sources, *(entry.disk for entry in in_play if entry.disk))
    return Scope(
        files.keys + keys,
        files.namespaces.union(key[:2] for key in (*keys, *to_clone)),
        files.plugins | {each.plugin_id for each in disks if each.type == "csi"},
        files.references | _references(entry.applied for entry in in_play),
        files.with_subdir | _with_subdir(applied) | _plugins_with_folders(others),
        files.uses_snapshots,
        files.stops_jobs,
        files.uses_backups,
        any(_may_be_deleted(entry, desired) for entry in others),
        tuple(entry for entry, intent in in_swap if intent.is_filled_by_a_job),
        any(restores_of_others(desired, ledger)),
    )


def with_runs(scope: Scope, runs: Iterable[Run], ledger: Ledger) -> Scope:
    """Add the volumes of active backup runs, which go on even if this pass lacks their files."""
    keys: list[Key] = []
    for run in (each for each in runs if each.is_active):
        keys += (part.key for part in run.parts) if isinstance(run, BackupRun) else ()
        keys += filter(None, (run.volume, run.scratch)) if isinstance(run, VerifyRun) else ()
        scope = scope._replace(uses_backups=True)
    if not keys:
        return scope
    disks = (entry.disk for key in keys if (entry := ledger.entries.get(key)) and entry.disk)
    return scope._replace(
        keys=scope.keys + keys,
        namespaces=scope.namespaces.union(key[:2] for key in keys),
        plugins=scope.plugins | {each.plugin_id for each in disks if each.type == "csi"},
    )


def sources_to_read(desired: Desired, ledger: Ledger) -> Iterator[Key]:
    """Yield the sources of pending clones and restores. Later the token need not see them."""
    for spec in [spec for spec in desired.specs if spec.settings.clone_from]:
        entry = ledger.entries.get(spec.key)
        if not (entry and entry.disk):
            yield from spec.clone_sources
    for spec, line in restores_of_others(desired, ledger):
        yield from spec.restore_sources(line)


def restores_of_others(desired: Desired, ledger: Ledger) -> Iterator[tuple[Spec, str]]:
    """The `restore_from` lines that name another volume, and that are not known to be spent."""
    for spec in [spec for spec in desired.specs if spec.settings.restore_from]:
        is_whole_set = spec.settings.per_alloc and not spec.member_of
        entry = ledger.entries.get(
            spec.key._replace(id=f"{spec.key.id}[0]") if is_whole_set else spec.key
        )
        for line in filter(volume_in, spec.settings.restore_from):
            if not (entry and line in entry.restored_from):
                yield spec, line


def _is_renamed(key: Key, renamed_from: Collection[tuple[str, str]]) -> bool:
    """Whether a `renamed_from` names this volume or its set, in a file of either type."""
    return any((key.namespace, name) in renamed_from for name in (key.id, split_index(key.id)[0]))


def _is_unfinished(entry: Entry) -> bool:
    begun = entry.disk is None and entry.key.type == "csi"
    return bool(begun or entry.intent or entry.retirement or entry.imported)


def _may_be_deleted(undeclared: Entry, desired: Desired) -> bool:
    if undeclared.retirement:
        return undeclared.retirement.expires is not None or undeclared.is_doomed
    return undeclared.path not in desired.paths


def _plugins_with_folders(undeclared: Iterable[Entry]) -> set[str]:
    """Return the plugins with a deletable disk that is a folder, where another volume may lie."""
    deletable = (e for e in undeclared if e.on_remove == "delete" or e.retirement)
    return {e.disk.plugin_id for e in deletable if e.disk and e.key.type == "csi" and e.disk.folder}


def _with_subdir(volumes: Collection[Volume]) -> set[str]:
    names = {name for each in volumes for name in each.parameters}
    spellings = {name for name in names if name.lower() == "subdir"}
    return {v.plugin_id for v in volumes if spellings and spellings & v.parameters.keys()}


def _references(volumes: Iterable[Volume]) -> set[Reference]:
    hidden = [v for v in volumes if (v.secrets or v.mount_flags) and has_hidden(v)]
    return {each for volume in hidden for each in references(volume)}
