"""Gathers all that a plan is decided from."""

import dataclasses
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from volward.checks import environments
from volward.cluster import jobs
from volward.cluster.client import Nomad
from volward.cluster.copy_runs import CopyRunReader
from volward.cluster.errors import NomadError
from volward.cluster.lost_claims import LostClaimReader
from volward.cluster.observe import Observer
from volward.cluster.variables import Variables
from volward.cluster.volumes import backing
from volward.manifest.hidden import HiddenFiles
from volward.manifest.loader import Loader
from volward.model.backup import SetName
from volward.model.backup_run import Backups
from volward.model.entry import (
    Entry,
    Replacing,
)
from volward.model.errors import VolwardError
from volward.model.ledger import Ledger
from volward.model.live import ClusterState, Plugin, Unknown
from volward.model.snapshot import Catalog
from volward.model.spec import Desired, Spec
from volward.model.units import Clock
from volward.model.usage import Claim
from volward.model.volume import STAGING_PREFIX, Key
from volward.plan import reasons, sets
from volward.plan.backups import lists
from volward.plan.inputs import PlanInputs, Policy
from volward.plan.reasons.commands import RunFlags
from volward.plan.rules.other_environments import reaches_for_storage
from volward.plan.snapshots import keep
from volward.reconcile import scope as scopes
from volward.reconcile.gauges import Gauges
from volward.reconcile.last_versions import LastVersions
from volward.reconcile.scope import Scope
from volward.reconcile.unrecorded_edits import Found, UnrecordedEdits
from volward.source.tree import NO_FILES, Tree
from volward.state.calls import CallStore
from volward.state.ledger import LedgerStore
from volward.state.secrets import SecretReader

_NO_SNAPSHOTS = Catalog()


@dataclass(frozen=True)
class Options:
    name: str = "default"
    state_namespace: str = "default"
    exclude: tuple[str, ...] = ()
    allow_env: tuple[str, ...] = ()
    policy: Policy = field(default_factory=Policy)
    actor: str = ""  # who runs this process, for the history
    environment: str = ""

    @property
    def run_flags(self) -> RunFlags:
        image = self.policy.copy_image, self.policy.copy_image_auth
        return RunFlags(self.name, self.state_namespace, self.environment, *image)


class _Files(NamedTuple):
    """The files as they were loaded, for one tree and one set of paths in the ledger."""

    tree: Tree
    known: set[str]
    desired: Desired
    scope: Scope


class _Wanted(NamedTuple):
    """The volumes that one tree and one ledger ask for, and what to read of the cluster."""

    tree: Tree
    ledger: Ledger
    desired: Desired
    scope: Scope
    last_versions: tuple[Spec, ...]


class _Seen(NamedTuple):
    """The sets expanded and the volumes read, for one survey of the cluster."""

    version: tuple[object, ...]
    desired: Desired
    cluster: ClusterState
    has_new: bool  # a volume, or storage for one, that the ledger lacks
    lost_claims: dict[Key, tuple[Claim, ...]]
    unrecorded: Found


class StateReader:
    """Reads the files, ledger and cluster. A second read costs only what has changed."""

    def __init__(self, nomad: Nomad, options: Options, clock: Clock | None = None) -> None:
        self.nomad = nomad
        self.clock = clock or nomad.clock
        self.options = options
        self.variables = Variables(nomad, options.state_namespace, options.name)
        self.ledger = LedgerStore(self.variables, new_source=options.policy.new_source)
        self.calls = CallStore(self.variables)
        self.secrets = SecretReader(self.variables, options.allow_env)
        self.observer = Observer(nomad, self.clock)
        self.gauges = Gauges(nomad, self.clock)
        self._must_measure = not options.policy.unattended  # the loop measures beside its passes
        self._copy_runs = CopyRunReader(nomad, self.observer.usage)
        namespace, environment = options.policy.namespace, options.environment
        self.loader = Loader(namespace, options.exclude, environment=environment)
        self._hidden = HiddenFiles(namespace, environment)
        self._last_versions = LastVersions(namespace, environment)
        self._lost_claims = LostClaimReader(nomad)
        self._unrecorded_edits = UnrecordedEdits(namespace, options.exclude, environment)
        self.has_wrong_environment = False  # in the last read
        self.lost_its_environment = False  # the environment is wrong in the ledger's own files
        self._files: _Files | None = None
        self._wanted: _Wanted | None = None
        self._seen: _Seen | None = None
        self._prunes: tuple[Desired | None, Catalog | None, bool] = None, None, False
        self._lists: tuple[tuple[object, ...], lists.Wanted] = (None,), lists.Wanted()
        self.tree = NO_FILES  # of the last read

    def read(self, files: Callable[[str], Tree]) -> PlanInputs:
        """Read the plan's inputs. `files` gets the last applied commit, in case it can fetch it."""
        ledger = self.ledger.load()
        commit = ledger.pin.commit if ledger.pin else ""
        tree = self.tree = files(commit)
        if self.loader.read_failed or self._hidden.have_changed():
            self._files = self._wanted = None
        wanted = self._wanted
        if wanted is None or wanted.tree is not tree or wanted.ledger is not ledger:
            wanted = self._wanted = self._read_wanted(tree, ledger)
        store = self.ledger.load_backups(needed=wanted.scope.uses_backups)
        scope = scopes.with_runs(wanted.scope, store.runs.values(), ledger)
        families = {e.key: e.copy_jobs for e in scope.copied_by_job if isinstance(e, Replacing)}
        families |= {run.key: run.family for run in store.runs.values() if run.is_active}
        # First, so that the claims of a job that has just ended are in what is read next.
        copy_runs = self._copy_runs.read(families)
        _, desired, cluster, has_new, lost_claims, unrecorded = self._read_cluster(
            wanted._replace(scope=scope)
        )
        snapshots = self.ledger.load_snapshots(needed=scope.uses_snapshots)
        may_destroy = scope.may_destroy or self._may_prune(desired, snapshots)
        stopped = [job for job, restart in ledger.restarts.items() if restart.stop]
        inputs = PlanInputs(
            desired,
            cluster,
            ledger,
            self.clock(),
            self.options.policy,
            self.secrets.read(scope.references, self.ledger.table_index),
            has_pinned_commit=not commit or tree.descends_from(commit),
            owners=self.ledger.owners() if has_new else {},
            unsettled=tree.unsettled() if may_destroy else None,
            last_versions=wanted.last_versions,
            calls=self.calls.load(self.ledger.listing),
            snapshots=snapshots,
            foreign_snapshots=self.ledger.foreign_snapshots()
            if scope.restores_others
            else _NO_SNAPSHOTS,
            copy_runs=copy_runs,
            jobs=jobs.read_all(self.nomad, stopped),
            lost_claims=lost_claims,
            unrecorded_edits=unrecorded.edits,
            history_trouble=unrecorded.trouble,
            foreign_disk_names=self.ledger.foreign_disk_names() if has_new else {},
            backups=Backups(store.series, store.runs),
            name=self.options.name,
        )
        if self._must_measure and any(spec.settings.grow for spec in desired.specs):
            self.gauges.read_now(inputs)
        self._must_measure = False
        return dataclasses.replace(self._with_lists(inputs, tree), full=self.gauges.full())

    def with_backups_of(self, inputs: PlanInputs, keys: Collection[Key]) -> PlanInputs:
        """Add these volumes' lists of backups, which a command shows though no plan needs them."""
        store, sets = self.ledger.load_backups(needed=False), set(map(SetName.of, keys))
        known = Backups(store.series, store.runs, store.lists(self.ledger.listing, sets, ()))
        return dataclasses.replace(inputs, backups=known, name=self.options.name)

    def _with_lists(self, inputs: PlanInputs, tree: Tree) -> PlanInputs:
        """Add the lists of backups that this plan has a use for."""
        backups = inputs.backups
        basis = inputs.desired, inputs.cluster, inputs.ledger, backups.series
        if not all(map(operator.is_, basis, self._lists[0])):
            self._lists = basis, lists.wanted(inputs)
        sets, of_others, may_delete = self._lists[1]
        found = self.ledger.backups.lists(self.ledger.listing, sets, of_others)
        if not found:
            return inputs
        unsettled = inputs.unsettled or (tree.unsettled() if may_delete else None)
        return dataclasses.replace(
            inputs, backups=replace(backups, lists=found), unsettled=unsettled
        )

    def load(self, tree: Tree, ledger: Ledger, known: Collection[str] = ()) -> Desired:
        """Load the files, and raise unless they were read for the ledger's environment."""
        return self._checked(tree, ledger, self.loader.load(tree, known))

    def _checked(self, tree: Tree, ledger: Ledger, desired: Desired) -> Desired:
        if tree is not NO_FILES:
            why = environments.wrong_environment(desired, ledger, self.options.policy)
            self.has_wrong_environment = bool(why)
            self.lost_its_environment = bool(why) and _are_own_files(tree, desired, ledger)
            if why:
                stopped = [job.id for job, each in ledger.restarts.items() if each.stop]
                raise VolwardError(why + reasons.jobs.stops_on_record(stopped))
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

    def _read_wanted(self, tree: Tree, ledger: Ledger) -> _Wanted:
        if (was := self._wanted) and was.tree is tree and was.ledger.entries is ledger.entries:
            desired = self._checked(tree, ledger, was.desired)
            last_versions = self._last_versions.read(tree, ledger, desired)
            return was._replace(ledger=ledger, last_versions=last_versions)
        self._seen = None
        entries, prune = ledger.entries.values(), self.options.policy.prune
        known = {entry.path for entry in entries if entry.disk and not entry.retirement}
        files = self._files
        if files is None or files.tree is not tree or not _reads_alike(files, known):
            loaded = self.loader.load(tree, known)
            files = self._files = _Files(tree, known, loaded, scopes.of_files(loaded))
        desired = self._checked(tree, ledger, files.desired)
        desired = self._hidden.hold(tree, desired, dict(_last_files(entries, prune=prune)))
        scope = scopes.with_ledger(files.scope, desired, ledger, prune=prune)
        return _Wanted(
            tree, ledger, desired, scope, self._last_versions.read(tree, ledger, desired)
        )

    def _read_cluster(self, wanted: _Wanted) -> _Seen:
        scope, ledger, pin = wanted.scope, wanted.ledger, wanted.ledger.pin
        survey = self.observer.survey(
            sorted(scope.namespaces), sorted(scope.plugins), with_nodes=scope.places_jobs
        )
        version = (
            survey,
            self.observer.lists,
            len(scope.keys),
            pin and (pin.gap_after, pin.unrecovered),
        )
        if self._seen and self._seen.version == version:  # guard: changed-is-read-again
            return self._seen
        desired = sets.expand(wanted.desired, survey, ledger)
        members = [spec for spec in desired.specs if spec.member_of]
        keys = [*scope.keys, *filter(None, (k for m in members for k in (m.key, m.former_key)))]
        keys += scopes.sources_to_read(desired, ledger)
        keys += (each.key for each in survey.csi.volumes if each.id.startswith(STAGING_PREFIX))
        keys += (each.key for each in survey.hosts.volumes if each.name.startswith(STAGING_PREFIX))
        keys += (  # guard: neighbours-are-read
            each.key
            for each in (survey.csi.volumes if scope.with_subdir else ())
            if each.plugin_id in scope.with_subdir and each.namespace in survey.usage
        )
        in_environment = desired.specs if desired.environment else ()
        reaching = [s for s in in_environment if reaches_for_storage(desired, ledger, s)]
        named = {spec.volume.storage for spec in reaching if spec.volume.external_id}
        keys += (each.key for storage in named for each in survey.csi.holding(storage))
        cluster = self.observer.complete(survey, keys, ledger.entries)
        has_new = bool(reaching) or not desired.by_key.keys() <= ledger.entries.keys()
        lost_claims = self._lost_claims.read(cluster, desired.by_key)
        unrecorded = self._unrecorded_edits.read(
            wanted.tree, wanted.desired, desired, ledger, cluster
        )
        seen = _Seen(version, desired, cluster, has_new, lost_claims, unrecorded)
        is_whole = Unknown not in map(type, cluster.volumes.values())
        self._seen = seen if is_whole else None
        return seen

    def _may_prune(self, desired: Desired, snapshots: Catalog) -> bool:
        """Whether any snapshot is beyond `keep`."""
        if self._prunes[0] is not desired or self._prunes[1] is not snapshots:
            specs = desired.specs if snapshots.named else ()
            beyond = (any(keep.beyond(s.settings.snapshots, snapshots.of(s.key))) for s in specs)
            self._prunes = desired, snapshots, any(beyond)
        return self._prunes[2]


def _are_own_files(tree: Tree, desired: Desired, ledger: Ledger) -> bool:
    """Whether these are all of the ledger's files, at its commit or a later one."""
    pin = ledger.pin
    if pin is None or pin.environment != desired.environment:
        return False
    return desired.origin.covers(pin.origin) and (not pin.commit or tree.descends_from(pin.commit))


def _reads_alike(files: _Files, known: set[str]) -> bool:
    """Whether the loaded files still hold now that the ledger knows the paths in `known`.

    A file that was read as a volume file is read the same whether or not the ledger knows it.
    """
    changed = known ^ files.known
    return not changed or changed <= {spec.path for spec in files.desired.specs} & known


def _last_files(entries: Iterable[Entry], *, prune: bool) -> Iterator[tuple[Key, str]]:
    """Yield the key and last file of each volume that the file's absence could delete.

    Retired disks count without --prune too, since their grace ends without it.
    """
    for entry in entries:
        if entry.retirement is None:
            if prune and entry.disk:
                yield entry.key, entry.path
        elif entry.retirement.expires is not None:  # guard: hidden-keeps-a-retired-disk
            yield entry.former_key, entry.path
