"""What the `restore_from` lines name, and which files lack the line that a point needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from volward.model.backup import Backup
from volward.model.backup_run import Backups
from volward.model.point import Point
from volward.model.snapshot import Catalog, Snapshot, name_in, volume_in
from volward.model.spec import Spec
from volward.model.usage import set_of
from volward.model.volume import Key
from volward.plan.mounts import Mounts

Saved = Snapshot | Backup


class LackingLine(NamedTuple):
    asker: Key  # a volume whose file asks for the point
    line: str


class Volumes(Protocol):
    @property
    def mounts(self) -> Mounts: ...
    def declaring(self, volume: Key) -> Spec | None: ...
    def has_disk(self, key: Key) -> bool: ...
    def is_committed(self, key: Key) -> bool: ...


class RestoreLines:
    def __init__(
        self, unspent: Iterable[tuple[Spec, str]], own: Catalog, foreign: Catalog, backups: Backups
    ) -> None:
        self._own, self._foreign, self._backups = own, foreign, backups
        self._unspent = list(unspent)
        self.by_name: dict[str, set[Key]] = defaultdict(set)  # the volumes that wait for each name
        for spec, line in self._unspent:
            self.by_name[name_in(line)].add(spec.key)

    def point(self, line: str) -> Point[Saved] | None:
        found = self._own.point(name_in(line)) or self._backups.point(name_in(line))
        return found or (self._foreign.point(name_in(line)) if volume_in(line) else None)

    def saved(self, spec: Spec, line: str) -> Saved | None:
        """The snapshot or backup from which this line would make the volume's new disk."""
        point = self.point(line)
        return _part_for(spec, line, point) if point else None

    def lacking(self, volumes: Volumes) -> dict[Key, LackingLine]:
        """Return the volumes that must be restored with a point, but whose file lacks the line."""
        found: dict[Key, LackingLine] = {}
        seen = set()
        for spec, line in self._unspent:
            point, own = self.point(line), self.saved(spec, line)
            if not (point and own and point.size > 1 and point.is_complete):
                continue
            if volumes.is_committed(spec.key):
                continue  # the others may be through already, and have spent their lines
            lines = dict(_filled_from(volumes, spec, point))
            # Under another ID, a snapshot replaces nothing that the point's other volumes go with.
            restores_own_id = not volume_in(line) or own.volume.id == spec.key.id
            if restores_own_id and (point.name, spec.key.namespace) not in seen:
                seen.add((point.name, spec.key.namespace))
                lines |= _namesakes(volumes, spec, line, point)
            lacking = lines.keys() - self.by_name[point.name]
            found |= {key: LackingLine(spec.key, lines[key]) for key in sorted(lacking)}
        return found


def _part_for(spec: Spec, line: str, point: Point[Saved]) -> Saved | None:
    """Return the point's snapshot or backup that is for this volume.

    A backup fits a volume of either type, and on any node unless the volume is `per_node`.
    """
    sources = spec.restore_sources(line)
    if isinstance(point.members[0], Snapshot):
        return next(filter(None, map(point.of, sources)), None) if spec.key.type == "csi" else None
    for source in sources:
        nodes = dict.fromkeys((source.node, ""))
        alike = (
            Key(kind, *source[1:3], n) for n in nodes for kind in (source.type, source.other_type)
        )
        if found := next(filter(None, map(point.of, alike)), None):
            return found
    only, *others = point.members
    is_its_own = only.volume[1:3] in (each[1:3] for each in sources)
    return only if is_its_own and not (others or spec.settings.per_node) else None


def _namesakes(
    volumes: Volumes, asker: Spec, line: str, point: Point[Saved]
) -> Iterator[tuple[Key, str]]:
    """Yield the point's volumes, each with the line that its file needs.

    If the line names another volume, these are the volumes of the same IDs in the asker's
    namespace.
    """
    for source in (each.volume for each in point.usable):
        prefix = f"{set_of(source)}@" if volume_in(line) else ""
        key = source._replace(namespace=asker.key.namespace) if prefix else source
        if (spec := volumes.declaring(key)) or volumes.has_disk(key):
            yield spec.key if spec else key, prefix + point.name


def _filled_from(volumes: Volumes, asker: Spec, point: Point[Saved]) -> Iterator[tuple[Key, str]]:
    """Yield the volumes mounted with the asker whose data came from a volume of the point."""
    for spec in filter(None, map(volumes.declaring, volumes.mounts.beside(asker.key))):
        for line in filter(volume_in, spec.settings.restore_from):
            if _part_for(spec, line, point):
                yield spec.key, f"{volume_in(line)}@{point.name}"
