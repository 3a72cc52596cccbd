"""Gathers all that a plan is decided from."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from volward.cluster import jobs
from volward.cluster.calls import CallStore
from volward.cluster.client import Nomad
from volward.cluster.copy_runs import CopyRunReader
from volward.cluster.errors import NomadError
from volward.cluster.ledger import LedgerStore
from volward.cluster.observe import Observer
from volward.cluster.secrets import SecretReader
from volward.cluster.variables import Variables
from volward.cluster.volumes import backing
from volward.manifest.hidden import HiddenFiles
from volward.manifest.loader import Loader
from volward.model.errors import VolwardError
from volward.model.ledger import Entry, Ledger
from volward.model.live import ClusterState, Plugin
from volward.model.secrets import Reference, references
from volward.model.snapshot import Catalog
from volward.model.spec import Desired, Settings, Spec
from volward.model.units import Clock
from volward.model.usage import split_index
from volward.model.volume import STAGING_PREFIX, Key, Volume, VolumeType
from volward.plan import sets
from volward.plan.inputs import PlanInputs, Policy
from volward.plan.rules import consent, source
from volward.plan.snapshots import keep
from volward.reconcile.last_versions import LastVersions
from volward.source.tree import NO_FILES, Tree


@dataclass(frozen=True)
class Options:
    name: str = "default"
    state_namespace: str = "default"
    exclude: tuple[str, ...] = ()
    allow_env: tuple[str, ...] = ()
    policy: Policy = field(default_factory=Policy)
    actor: str = ""  # who runs this process, for the history
    environment: str = ""


@dataclass
class _Scope:
    """What to read of the cluster. It follows from the files and the ledger alone."""

    tree: Tree
    ledger: Ledger
    desired: Desired
    namespaces: list[tuple[VolumeType, str]]
    plugins: list[str]
    references: set[Reference]
    keys: list[Key]
    last_versions: tuple[Spec, ...]
    with_subdir: set[str]  # plugins on which an undeclared volume can have a declared one's folder
    may_destroy: bool  # only then is it worth reading a folder again
    uses_snapshots: bool
    copied_by_job: list[Entry]


class StateReader:
    """Keeps what it has read, so that a second read costs only what has changed."""

    def __init__(self, nomad: Nomad, options: Options, clock: Clock = time.time) -> None:
        self.nomad = nomad
        self.clock = clock
        self.options = options
        self.variables = Variables(nomad, options.state_namespace, options.name)
        self.ledger = LedgerStore(self.variables, new_source=options.policy.new_source)
        self.calls = CallStore(self.variables)
        self.secrets = SecretReader(self.variables, options.allow_env)
        self.observer = Observer(nomad)
        self._copy_runs = CopyRunReader(nomad, self.observer.usage)
        namespace, environment = options.policy.namespace, options.environment
        self.loader = Loader(namespace, options.exclude, environment=environment)
        self._hidden = HiddenFiles(namespace, environment)
        self._last_versions = LastVersions(namespace, environment)
        self.has_wrong_environment = False  # in the last read
        self._scope: _Scope | None = None
        self.tree = NO_FILES  # of the last read

    def read(self, files: Callable[[str], Tree]) -> PlanInputs:
        """`files` is told the last applied commit, in case it can fetch that."""
        ledger = self.ledger.load()
        commit = ledger.pin.commit if ledger.pin else ""
        tree = self.tree = files(commit)
        scope = None if self.loader.read_failed or self._hidden.have_changed() else self._scope
        if scope is None or scope.tree is not tree or scope.ledger is not ledger:
            scope = self._scope = self._scope_of(tree, ledger)
        # First, so that the claims of a job that has just ended are in what is read next.
        copy_runs = self._copy_runs.read(scope.copied_by_job)
        survey = self.observer.survey(scope.namespaces, scope.plugins)
        desired = sets.expand(scope.desired, survey, ledger)
        members = (spec for spec in desired.specs if spec.member_of)
        keys = [
            *scope.keys,
            *filter(None, (k for m in members for k in (m.key, m.former_key))),
        ]
        keys += (key for spec in _unmade(desired, ledger) for key in spec.clone_sources)
        listed = (*survey.csi.volumes, *survey.hosts.volumes)
        keys += (each.key for each in listed if each.key.id.startswith(STAGING_PREFIX))
        keys += (  # guard: neighbours-are-read
            each.key
            for each in survey.csi.volumes
            if each.plugin_id in scope.with_subdir and each.namespace in survey.usage
        )
        cluster = self.observer.complete(survey, keys, ledger.entries)
        is_new = any(spec.key not in ledger.entries for spec in desired.specs)
        snapshots = self.ledger.load_snapshots(needed=scope.uses_snapshots)
        may_destroy = scope.may_destroy or _may_prune(desired, snapshots)
        stopped = [job for job, restart in ledger.restarts.items() if restart.stop]
        freeze = self.ledger.freeze
        return PlanInputs(
            desired,
            cluster,
            ledger,
            self.clock(),
            self.options.policy,
            self.secrets.read(scope.references, self.ledger.table_index),
            has_pinned_commit=not commit or tree.descends_from(commit),
            owners=self.ledger.owners() if is_new else {},
            unsettled=tree.unsettled() if may_destroy else None,
            last_versions=scope.last_versions,
            calls=self.calls.load(self.ledger.listing),
            snapshots=snapshots,
            copy_runs=copy_runs,
            jobs=jobs.read_all(self.nomad, stopped),
            hidden_freeze=freeze.path if freeze.is_hidden else "",
        )

    def load(self, tree: Tree, ledger: Ledger, known: Collection[str] = ()) -> Desired:
        """Raises unless the files were read for the ledger's environment."""
        desired = self.loader.load(tree, known)
        if tree is not NO_FILES:
            why = source.wrong_environment(desired, ledger, self.options.policy)
            self.has_wrong_environment = bool(why)
            if why:
                raise VolwardError(why)
        return desired

    def cluster_with(self, keys: Collection[Key], ledger: Ledger) -> ClusterState:
        """What Nomad has of these volumes, whether or not a file declares them."""
        survey = self.observer.survey(sorted({(key.type, key.namespace) for key in keys}), ())
        return self.observer.complete(survey, keys, ledger.entries)

    def with_backing(self, cluster: ClusterState, ledger: Ledger) -> ClusterState:
        """Adds the plugins' own lists, which can confirm that a vanished volume's disk is gone."""
        absent = (ledger.entries.get(key) for key, found in cluster.volumes.items() if found == ())
        disks = [each.disk for each in absent if each and each.disk and not each.retirement]
        lists = {}
        for plugin, namespace in {disk.plugin_id: disk.namespace for disk in disks}.items():
            found = cluster.plugins.get(plugin)
            if isinstance(found, Plugin) and found.can_list:
                with suppress(NomadError):  # no list is no evidence of a loss
                    lists[plugin] = backing(self.nomad, plugin, namespace)
        return replace(cluster, backing=lists)

    def _scope_of(self, tree: Tree, ledger: Ledger) -> _Scope:
        entries = ledger.entries.values()
        known = {entry.path for entry in entries if entry.disk and not entry.retirement}
        desired = self.load(tree, ledger, known)
        prune = self.options.policy.prune
        desired = self._hidden.hold(tree, desired, dict(_last_files(entries, prune=prune)))
        declared = {spec.key for spec in desired.specs}
        # Without --prune, an undeclared volume matters only while there is something to finish.
        named = {(s.key.namespace, s.settings.renamed_from) for s in desired.specs}
        others = [
            e
            for e in entries
            if e.key not in declared and (prune or _is_unfinished(e) or _is_named(e.key, named))
        ]
        volumes: list[Volume] = [spec.volume for spec in desired.specs]
        volumes += [entry.applied for entry in others]
        keys = [*declared, *(entry.key for entry in others)]
        keys += filter(None, (spec.former_key for spec in desired.specs))
        keys += [entry.former_key for entry in others if entry.retirement]
        keys += [
            e.key._replace(id=e.intent.retired_id)
            for e in entries
            if e.intent and e.intent.retired_id
        ]
        keys += filter(None, (entry.staging_key for entry in entries))
        copied = [entry for entry in entries if entry.intent and entry.intent.by_job]
        sources = [entry.intent.old for entry in copied if entry.intent]
        keys += [source.key for source in sources]
        to_clone = [key for spec in _unmade(desired, ledger) for key in spec.clone_sources]
        in_play = [e for e in entries if e.key in declared or "[" in e.key.id]
        disks = [e.disk for e in (*in_play, *others) if e.disk]
        return _Scope(
            tree,
            ledger,
            desired,
            sorted({(key.type, key.namespace) for key in (*keys, *to_clone)}),
            sorted({each.plugin_id for each in (*volumes, *disks, *sources) if each.type == "csi"}),
            _references([*volumes, *(entry.applied for entry in in_play)]),
            keys,
            self._last_versions.read(tree, ledger, desired),
            {each.plugin_id for each in volumes if "subdir" in map(str.lower, each.parameters)},
            _may_destroy(desired, others),
            any(_uses_snapshots(spec.settings) for spec in desired.specs),
            copied,
        )


def _last_files(entries: Iterable[Entry], *, prune: bool) -> Iterator[tuple[Key, str]]:
    """Of each volume whose file's absence can end in a delete. A grace ends without --prune too."""
    for entry in entries:
        if entry.retirement is None:
            if prune and entry.disk:
                yield entry.key, entry.path
        elif entry.retirement.expires is not None:  # guard: hidden-keeps-a-retired-disk
            yield entry.former_key, entry.path


def _is_named(key: Key, renamed_from: Collection[tuple[str, str]]) -> bool:
    """It may be of another type than the file that names it, or a member of a set."""
    return any((key.namespace, name) in renamed_from for name in (key.id, split_index(key.id)[0]))


def _is_unfinished(entry: Entry) -> bool:
    begun = entry.disk is None and entry.key.type == "csi"
    return bool(begun or entry.intent or entry.retirement or entry.imported)


def _may_destroy(desired: Desired, undeclared: Iterable[Entry]) -> bool:
    def is_at_stake(entry: Entry) -> bool:
        if entry.retirement:
            return entry.retirement.expires is not None or entry.is_doomed
        return entry.path not in desired.paths

    hosts = (spec.settings for spec in desired.specs if spec.key.type == "host")
    return any(map(is_at_stake, undeclared)) or any(map(consent.allows_a_discard, hosts))


def _unmade(desired: Desired, ledger: Ledger) -> Iterator[Spec]:
    """Those whose `clone_from` still counts. After that, the token need not see its source."""
    for spec in desired.specs:
        entry = ledger.entries.get(spec.key) if spec.settings.clone_from else None
        if spec.settings.clone_from and not (entry and entry.disk):
            yield spec


def _uses_snapshots(settings: Settings) -> bool:
    return bool(settings.restore_from) or settings.snapshots != Settings().snapshots


def _may_prune(desired: Desired, snapshots: Catalog) -> bool:
    specs = desired.specs if snapshots.named else ()
    return any(any(keep.beyond(s.settings.snapshots, snapshots.of(s.key))) for s in specs)


def _references(volumes: Iterable[Volume]) -> set[Reference]:
    return {each for v in volumes if v.secrets or v.mount_flags for each in references(v)}
