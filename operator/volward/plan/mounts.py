"""Which volumes one allocation mounts together. A stopped job counts, since it may come back."""

from collections import defaultdict
from collections.abc import Iterable

from volward.model.copy_job import COPY_PREFIX
from volward.model.usage import Group, Job, Mount, split_index
from volward.model.volume import Key


class Mounts:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._by_source: dict[tuple[str, str, str, bool], list[tuple[Job, Group]]]
        self._by_source = defaultdict(list)
        for job in (each for each in jobs if not each.id.startswith(COPY_PREFIX)):
            for group in job.groups:
                for mount in group.mounts:
                    source = mount.type, job.namespace, mount.source, mount.per_alloc
                    self._by_source[source].append((job, group))

    def groups(self, key: Key) -> list[tuple[Job, Group]]:
        """The task groups that mount this volume, each with its job."""
        return [*self._by_name(key), *self._per_alloc(key)]

    def blocks(self, key: Key) -> list[tuple[Job, Mount]]:
        """The `volume` blocks that name this volume, each with its job."""
        index = split_index(key.id)[1]
        return [
            (job, mount)
            for job, group in self.groups(key)
            for mount in group.mounts
            if (mount.type, mount.volume_for(index)) == (key.type, key.id)
        ]

    def beside(self, key: Key, *, only_written: bool = False) -> list[Key]:
        """Return the other volumes of the allocations that mount this volume, without nodes."""
        index = split_index(key.id)[1]
        places = [(group, range(group.count or 1)) for _, group in self._by_name(key)]
        if index is not None:
            places += [(group, range(index, index + 1)) for _, group in self._per_alloc(key)]
        found = {
            _key(mount, key.namespace, each)
            for group, indexes in places
            if not only_written or _writes_to(group, key, index)
            for mount in group.mounts
            if not (only_written and mount.read_only)
            for each in (indexes if mount.per_alloc else indexes[:1])
        }
        return sorted(found - {key._replace(node="")})

    def _by_name(self, key: Key) -> list[tuple[Job, Group]]:
        return self._by_source.get((key.type, key.namespace, key.id, False), [])

    def _per_alloc(self, key: Key) -> list[tuple[Job, Group]]:
        stem, index = split_index(key.id)
        return [] if index is None else self._by_source.get((*key[:2], stem, True), [])


def _writes_to(group: Group, key: Key, index: int | None) -> bool:
    own = (m for m in group.mounts if (m.type, m.volume_for(index)) == (key.type, key.id))
    return any(not mount.read_only for mount in own)


def _key(mount: Mount, namespace: str, index: int) -> Key:
    return Key("csi" if mount.type == "csi" else "host", namespace, mount.volume_for(index))
