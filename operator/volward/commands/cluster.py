"""The whole cluster, declared or not: for `audit` and `export`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from volward.checks import snapshots
from volward.checks.audit import Finding
from volward.checks.audit import audit as find
from volward.checks.backup import unsaved
from volward.cluster import volumes
from volward.cluster.errors import NomadError
from volward.cluster.observe import NEEDS_NEWER
from volward.cluster.plugins import read_plugin
from volward.commands import unlisted
from volward.manifest import writer
from volward.model.errors import Fault, VolwardError
from volward.model.ledger import Ledger
from volward.model.live import ClusterState, Unknown
from volward.model.snapshot import Catalog
from volward.model.spec import Desired, Problem
from volward.model.spelling import matches
from volward.model.usage import split_index
from volward.model.volume import RETIRED_PREFIX, STAGING_PREFIX, Key, Volume, VolumeType
from volward.plan import sets
from volward.plan.inputs import PlanInputs
from volward.reconcile.state import StateReader
from volward.source.tree import Tree
from volward.state import status

_TYPES: tuple[VolumeType, ...] = ("csi", "host")


class Only(NamedTuple):
    """The filters of `export`. An empty filter matches every volume."""

    namespaces: Sequence[str] = ()
    plugins: Sequence[str] = ()
    ids: Sequence[str] = ()

    def has(self, volume: Volume) -> bool:
        key = volume.key
        ids = key.id, split_index(key.id)[0]
        by_id = any(_matches(e, self.ids) or f"{key.namespace}/{e}" in self.ids for e in ids)
        in_namespace = _matches(key.namespace, self.namespaces)
        return by_id and in_namespace and _matches(volume.plugin_id, self.plugins)


ALL = Only()


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(matches(name, each) for each in patterns)


def audit(reader: StateReader, tree: Tree) -> tuple[list[Finding], list[Problem]]:
    ledger: Ledger = Ledger()
    owners: dict[Key, str] = {}
    catalog = Catalog()
    try:
        ledger, owners = reader.ledger.load(), reader.ledger.owners()
        catalog = reader.ledger.load_snapshots(needed=False)
    except NomadError as error:
        if error.fault is not Fault.DENIED:  # an audit is of use before volward is set up
            raise
    desired = reader.load(tree, ledger)
    cluster = _everything(reader, desired, ALL)
    expanded = sets.expand(desired, cluster, ledger)
    inputs = PlanInputs(expanded, cluster, ledger, reader.clock(), owners=owners, snapshots=catalog)
    backing = {}
    for name in cluster.plugins:
        if inputs.plugin(name).can_list:
            namespace = next(
                (ns for ns in cluster.usage if ("csi", ns) not in cluster.unseen), "default"
            )
            with suppress(NomadError):  # no list is no evidence of a loss
                backing[name] = volumes.backing(reader.nomad, name, namespace)
    told = None
    with suppress(VolwardError):  # a status that cannot be read shows no backup
        told = status.read(reader.variables) if ledger.entries else None
    lost, unchecked = unlisted.find(reader, inputs)
    findings = [*find(inputs, backing), *unsaved(ledger, told.backup if told else None)]
    findings += snapshots.audit(inputs, lost)
    return sorted(findings), [*desired.problems, *_blind_spots(cluster), *unchecked]


class Exported(NamedTuple):
    files: list[str]
    paused: int  # how many of the files start paused
    problems: list[Problem]


def export(reader: StateReader, folder: Path, only: Only, hidden: writer.Hidden) -> Exported:
    cluster = _everything(reader, Desired(), only)
    written, paused, problems = [], 0, list(_blind_spots(cluster))
    found = [
        live.volume
        for lives in cluster.volumes.values()
        if isinstance(lives, tuple)
        for live in lives
    ]
    found = list(filter(only.has, found))
    if any(only) and not found and not problems:
        raise VolwardError("no volume that the token may see matches the filters")
    for volume in sorted(found, key=lambda volume: volume.key):
        if volume.key.id.startswith((RETIRED_PREFIX, STAGING_PREFIX)):
            continue
        path = folder / writer.path(volume)
        try:
            if path.parent.is_symlink():
                raise OSError(0, "its folder is a link")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(writer.write(volume, hidden))
            written.append(str(path))
            paused += not hidden.completes(volume)
        except OSError as error:
            problems.append(
                Problem("error", str(path), 1, 1, f"{volume.key} was not written: {error.strerror}")
            )
    return Exported(written, paused, problems)


def _everything(reader: StateReader, desired: Desired, only: Only) -> ClusterState:
    observer = reader.observer
    namespaces = {*observer.namespaces(), *(spec.key.namespace for spec in desired.specs)} or {
        "default"
    }
    namespaces = {each for each in namespaces if _matches(each, only.namespaces)}
    survey = observer.survey([(kind, name) for name in sorted(namespaces) for kind in _TYPES], ())
    listed = [
        each
        for each in (*survey.csi.volumes, *survey.hosts.volumes)
        if each.namespace in namespaces and only.has(each)
    ]
    in_use = {
        each.plugin_id
        for each in (*listed, *(s.volume for s in desired.specs))
        if each.type == "csi"
    }
    plugins = {name: read_plugin(reader.nomad, name) for name in sorted(in_use)}
    return replace(observer.complete(survey, [each.key for each in listed], {}), plugins=plugins)


def _blind_spots(cluster: ClusterState) -> Iterator[Problem]:
    seen: Iterable[object] = (
        *cluster.unseen.values(),
        *cluster.volumes.values(),
        *cluster.plugins.values(),
    )
    reasons = {each.reason for each in seen if isinstance(each, Unknown) and each != NEEDS_NEWER}
    return (Problem("error", "", 0, 0, reason) for reason in sorted(reasons))
