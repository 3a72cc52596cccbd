"""Which volumes keep their data inside another volume's disk."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from volward.model.live import Node
from volward.model.volume import Key, Volume

STATIC = "static"  # stands in for the namespace of a volume from a client's configuration
_ABOVE_FOLDERS = 2  # a `Volume.folder` begins with the plugin and the server, or the node


class DiskIndex:
    """Answers `Volume.contains` for many volumes at once."""

    def __init__(self, disks: Iterable[tuple[Key, Volume]]) -> None:
        self._by_storage: dict[tuple[str, str], list[tuple[Key, Volume]]] = defaultdict(list)
        self._at: dict[tuple[str, ...], list[Volume]] = defaultdict(list)
        self._below: dict[tuple[str, ...], list[tuple[Key, Volume]]] = defaultdict(list)
        for key, disk in disks:
            if all(disk.storage):
                self._by_storage[disk.storage].append((key, disk))
            self._at[disk.folder].append(disk)
            for depth in range(_ABOVE_FOLDERS + 1, len(disk.folder) + 1):
                self._below[disk.folder[:depth]].append((key, disk))

    def inside(self, disk: Volume) -> dict[Key, Volume]:
        """The volumes whose data a delete of this disk would erase, its own included."""
        return dict((*self._by_storage.get(disk.storage, ()), *self._below.get(disk.folder, ())))

    def around(self, disk: Volume) -> Iterator[Volume]:
        """The volumes in whose folders this disk lies."""
        for depth in range(_ABOVE_FOLDERS + 1, len(disk.folder)):
            yield from self._at.get(disk.folder[:depth], ())


def crowded(disks: Mapping[Key, Volume]) -> list[Key]:
    """Return the disks that have another disk inside, without the cost of a `DiskIndex`."""
    folders = [disk.folder for disk in disks.values()]
    storages = [disk.storage for disk in disks.values()]
    taken = _repeated(folders) | set(filter(all, _repeated(storages)))
    for parent in {folder[:-1] for folder in folders}:
        taken.update(parent[: depth + 1] for depth in range(_ABOVE_FOLDERS, len(parent)))
    places = zip(disks, folders, storages, strict=True)
    return [key for key, folder, storage in places if folder in taken or storage in taken]


def _repeated(places: Iterable[tuple[str, ...]]) -> set[tuple[str, ...]]:
    return {place for place, count in Counter(places).items() if count > 1}


def with_host_paths(listed: Iterable[Volume], nodes: Mapping[str, Node]) -> Iterator[Volume]:
    """Yield Nomad's dynamic host volumes with their paths, and the nodes' static host volumes.

    Nomad's list has no paths. A node reports them, also for namespaces that the token may not read.
    """
    reported = {}
    for node in nodes.values():
        for name, volume_id in node.volumes.items():
            path = node.folders.get(name, "")
            if volume_id:
                reported[volume_id] = path
            else:
                yield Volume(
                    type="host", namespace=STATIC, name=name, node_id=node.id, host_path=path
                )
    for each in listed:
        yield each if each.host_path else replace(each, host_path=reported.get(each.id, ""))
