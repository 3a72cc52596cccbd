"""The volumes, plugins and nodes as Nomad has them."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct, field

from volward.model.usage import Claim, Usage
from volward.model.volume import Capability, Key, Segments, Volume, digest

K = TypeVar("K")


class Live(Struct, frozen=True):
    """A volume as Nomad has it. Secrets are never there, and flags read `[REDACTED]`."""

    volume: Volume
    index: int = 0
    allocations: tuple[str, ...] = ()
    in_use_as: Capability | None = None
    state: str = "ready"  # a host volume can also be pending or unavailable
    modified: float = 0.0
    created_index: int = 0  # equal to `index` until it is claimed or updated

    def claims(self, usage: Usage) -> list[Claim]:
        """Return every claim that forbids taking this volume away."""
        claims = usage.claims(self.volume, self.allocations)
        if usage.purged:  # guard: purged-job-may-still-write
            # A CSI volume's index rises as Nomad drops the claim. A host volume shows nothing.
            last = self.index if self.volume.type == "csi" else sys.maxsize
            claims += usage.purged_users(self.volume.key, range(self.created_index + 1, last + 1))
        return claims


class Unknown(Struct, frozen=True):
    """Stands for something that could not be read from Nomad. It never means "absent"."""

    reason: str


# An empty tuple means that the volume is absent. Several items are host volumes of one name.
Observed = tuple[Live, ...] | Unknown


class Plugin(Struct, frozen=True):
    id: str
    trouble: str = ""  # why the plugin cannot be used now
    can_create: bool = False
    can_expand: bool = False
    can_clone: bool = False
    can_list: bool = False
    provider: str = ""  # the driver's own name
    can_snapshot: bool = False
    can_list_snapshots: bool = False
    nodes: dict[str, Segments] = {}  # the topology of each node on which it is healthy


class Node(Struct, frozen=True):
    id: str
    name: str = ""
    pool: str = "default"
    ready: bool = True
    since: float = 0.0  # when it became ready, or stopped being so
    eligible: bool = True
    plugins: frozenset[str] = frozenset()
    volumes: dict[str, str] = {}  # name to ID, which is empty for a static volume
    traits: str = ""  # a digest of all that a constraint can test
    folders: dict[str, str] = {}  # name to path
    datacenter: str = ""
    attributes: dict[str, str] = {}  # as a constraint names them: attr.*, meta.* and node.class
    drivers: frozenset[str] = frozenset({"docker"})  # the healthy task drivers


class Inventory:
    """Every volume of one type that Nomad lists, in any namespace, with the listed fields only."""

    def __init__(self, volumes: Iterable[Volume] = ()) -> None:
        self.volumes = tuple(volumes)

    @cached_property
    def _by_name(self) -> dict[str, list[Volume]]:
        return _grouped(self.volumes, attrgetter("name"))

    @cached_property
    def _by_storage(self) -> dict[tuple[str, str], list[Volume]]:
        return _grouped(self.volumes, attrgetter("storage"))

    @cached_property
    def _by_id(self) -> dict[str, Volume]:
        return {each.id: each for each in self.volumes}

    def with_id(self, volume_id: str) -> Volume | None:
        """Find a host volume by its ID, which unlike a CSI ID is unique across namespaces."""
        return self._by_id.get(volume_id)

    @cached_property
    def on_shared_storage(self) -> list[Key]:
        """The volumes whose storage Nomad lists under more than one ID."""
        shared = (same for at, same in self._by_storage.items() if len(same) > 1 and all(at))
        return [each.key for same in shared for each in same]

    def named(self, name: str) -> list[Volume]:
        return self._by_name.get(name, [])

    def holding(self, storage: tuple[str, str]) -> list[Volume]:
        return self._by_storage.get(storage, [])

    def sharing(self, volume: Volume) -> list[Key]:
        """Return the other volumes that have the same storage as this volume."""
        others = self._by_storage.get(volume.storage, []) if all(volume.storage) else []
        own = volume.namespace, volume.id
        return [other.key for other in others if (other.namespace, other.id) != own]


def _grouped(volumes: Iterable[Volume], by: Callable[[Volume], K]) -> dict[K, list[Volume]]:
    found = defaultdict(list)
    for volume in volumes:
        found[by(volume)].append(volume)
    return found


class ClusterState(Struct, frozen=True):
    # By key without a node, so host volumes of one name are together.
    volumes: Mapping[Key, Observed] = {}
    csi: Inventory = field(default_factory=Inventory)
    hosts: Inventory = field(default_factory=Inventory)
    unseen: Mapping[tuple[str, str], Unknown] = {}  # by type and namespace
    missing_namespaces: frozenset[str] = frozenset()
    plugins: Mapping[str, Plugin | Unknown] = {}
    nodes: Mapping[str, Node] = {}
    usage: Mapping[str, Usage] = {}
    # The external IDs that a plugin lists. It is asked only when one of its disks seems gone.
    backing: Mapping[str, frozenset[str]] = {}

    def observed(self, key: Key) -> Observed:
        unseen = self.unseen.get((key.type, key.namespace))
        return unseen or self.volumes.get(key._replace(node="") if key.node else key, ())

    def one(self, key: Key) -> Live | None:
        found = self.observed(key)
        return found[0] if isinstance(found, tuple) and found else None

    def has_host_volume(self, node: Node, key: Key) -> bool:
        """Whether an allocation on this node can mount a host volume of that name now."""
        if node.volumes.get(key.id) == "":
            return True  # a static volume
        listed = (each for each in self.hosts.named(key.id) if each.namespace == key.namespace)
        # A node goes on reporting the old name of a renamed volume, so the servers' list wins.
        is_unlisted = key.id in node.volumes and not self.hosts.with_id(node.volumes[key.id])
        return is_unlisted or any(each.node_id == node.id for each in listed)

    def fingerprint(self, key: Key) -> str:
        """Return a digest that changes when a write to the volume lands, and not with claims."""
        found = self.observed(key)
        volumes = [] if isinstance(found, Unknown) else [each.volume for each in found]
        return digest([each for each in volumes if key.node in ("", each.node_id)])

    def has_changed(self, key: Key, fingerprint: str) -> bool:
        """Whether the volume has another fingerprint by now. False if it was not read."""
        was_read = key._replace(node="") in self.volumes
        known = was_read and not isinstance(self.observed(key), Unknown)
        return known and self.fingerprint(key) != fingerprint
