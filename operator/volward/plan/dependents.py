"""The files and changes that have yet to get their data from some other volume's disk."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.ledger import Ledger
from volward.model.live import ClusterState
from volward.model.sharing import DiskIndex
from volward.model.spec import Desired, Spec
from volward.model.usage import set_of
from volward.model.volume import Key, Volume


class Dependents:
    def __init__(self, desired: Desired, cluster: ClusterState, ledger: Ledger) -> None:
        self._by_name: dict[Key, list[Key]] = defaultdict(list)
        self._by_set_name: dict[Key, list[Key]] = defaultdict(list)
        disks = list(_being_copied(ledger))
        for spec in _without_a_disk(desired, cluster, ledger):
            is_whole_set = spec.settings.is_set and not spec.member_of
            for source in _named_sources(spec):
                (self._by_set_name if is_whole_set else self._by_name)[source].append(spec.key)
            if spec.volume.clone_id:
                disks.append((spec.key, _csi_disk(spec.volume, spec.volume.clone_id)))
        disks += _to_be_registered(desired, ledger)
        self._disks = DiskIndex(disks)

    def of(self, disk: Volume, known_as: Key | None) -> list[Key]:
        """Return the volumes that still need this disk, which files name only as `known_as`."""
        found = list(self._disks.inside(disk))
        if known_as:
            name = known_as._replace(node="")
            found += (*self._by_name.get(name, ()), *self._by_set_name.get(set_of(name), ()))
        return found


def _without_a_disk(desired: Desired, cluster: ClusterState, ledger: Ledger) -> Iterator[Spec]:
    """Yield the files that name a source and have no disk yet, excluded files included."""
    for spec in filter(_has_a_source, desired.specs):
        entry = ledger.entries.get(spec.key)
        if not (spec.spare or (entry and entry.disk) or cluster.one(spec.key)):
            yield spec
    yield from filter(_has_a_source, desired.memberless)
    if held := [spec for spec in desired.held_specs if _has_a_source(spec)]:
        keys = [key._replace(node="") for key, entry in ledger.entries.items() if entry.disk]
        made = {*keys, *map(set_of, keys)}
        yield from (s for s in held if s.key._replace(node="") not in made and not s.settings.skip)


def _has_a_source(spec: Spec) -> bool:
    return bool(spec.settings.clone_from or spec.settings.renamed_from or spec.volume.clone_id)


def _named_sources(spec: Spec) -> Iterator[Key]:
    yield from spec.clone_sources
    if former := spec.settings.renamed_from:
        yield from (Key(kind, spec.key.namespace, former) for kind in ("csi", "host"))


def _csi_disk(like: Volume, external_id: str) -> Volume:
    return Volume(type="csi", plugin_id=like.plugin_id, external_id=external_id)


def _being_copied(ledger: Ledger) -> Iterator[tuple[Key, Volume]]:
    for key, entry in ledger.entries.items():
        if entry.intent and entry.intent.vacant:
            yield key, entry.intent.old


def _to_be_registered(desired: Desired, ledger: Ledger) -> Iterator[tuple[Key, Volume]]:
    """Yield the existing storage that files name, and that is not registered yet."""
    for spec in desired.specs:
        if spec.volume.names_storage and spec.declared_mode == "register":
            named, entry = replace(spec.volume, node_id=spec.key.node), ledger.entries.get(spec.key)
            if not (entry and entry.disk and entry.disk.contains(named)):
                yield spec.key, named
