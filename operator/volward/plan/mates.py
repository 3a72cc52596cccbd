"""Which volumes get their snapshots or backups in one take, and in what order.

A volume's mates are the other volumes that the same allocation writes to, and the volumes that
`snapshots { after }` orders before or after it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from volward.model.spec import Spec
from volward.model.usage import set_of
from volward.model.volume import Key, VolumeType
from volward.plan.mounts import Mounts

_CSI: tuple[VolumeType] = ("csi",)


class Mates:
    def __init__(
        self, specs: Mapping[Key, Spec], mounts: Mounts, types: Collection[VolumeType] = _CSI
    ) -> None:
        """`types` is both volume types for backups, and only CSI for snapshots."""
        self._specs, self._mounts, self._types = specs, mounts, types
        self._earlier: dict[Key, list[Key]] = {}
        self._later: dict[Key, list[Key]] = defaultdict(list)
        self._members: dict[Key, list[Key]] = defaultdict(list)
        ordered = [s for s in specs.values() if s.settings.snapshots_after and s.key.type in types]
        for spec in specs.values() if ordered else ():
            self._members[spec.member_of or spec.key].append(spec.key)
        for spec in ordered:
            # While a rename waits, the snapshots go by the former ID.
            for key in _ids(spec):
                self._earlier[key] = list(self._named_by(spec))
                for other in self._earlier[key]:
                    self._later[other].append(key)

    def of(self, key: Key) -> list[Key]:
        mounted = (k for k in self._mounts.beside(key, only_written=True) if k.type in self._types)
        beside = (own if (own := k._replace(node=key.node)) in self._specs else k for k in mounted)
        return sorted({*beside, *self._earlier.get(key, ()), *self._later.get(key, ())})

    def linked(self, keys: Collection[Key]) -> Iterator[list[Key]]:
        """Group these volumes into takes, keeping the given order within each take."""
        left, places = set(keys), {key: place for place, key in enumerate(keys)}
        for first in (key for key in keys if key in left):
            take = [first]
            left.remove(first)
            for key in take:
                take += (found := left.intersection(self.of(key)))
                left -= found
            yield sorted(take, key=places.__getitem__)

    def in_order(self, keys: Collection[Key]) -> list[Key] | None:
        """Sort these volumes by their `after` lines. Return None if the lines form a circle."""
        own = set(keys)
        graph = {key: [k for k in self._earlier.get(key, ()) if k in own] for key in keys}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError:
            return None

    def undeclared(self, spec: Spec) -> list[Key]:
        """Return the names in the file's `after` that are no declared CSI volume or set."""
        named = (spec.key._replace(id=name) for name in spec.settings.snapshots_after)
        return [key for key in named if key not in self._specs and key not in self._members]

    def _named_by(self, spec: Spec) -> Iterator[Key]:
        """Yield the volumes that the file's `after` names.

        A volume that names itself is skipped, since a volward.hcl gives every file the same line.
        """
        for name in spec.settings.snapshots_after:
            for kind in self._types:
                *counterpart, whole = (key._replace(type=kind) for key in spec.meant_by(name))
                if whole in (spec.key, set_of(spec.key)):
                    continue
                keys = (*counterpart, whole) if counterpart else self._members.get(whole, [whole])
                named = filter(None, map(self._specs.get, keys))
                yield from (key for each in named for key in _ids(each))


def _ids(spec: Spec) -> Iterator[Key]:
    return filter(None, (spec.key, spec.former_key))
