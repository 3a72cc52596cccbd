"""Reading the cluster's state. Later reads fetch only what has changed."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from volward.cluster import volumes
from volward.cluster.client import Nomad, in_parallel, is_addressable, route
from volward.cluster.errors import NomadError, UnreachableError, tidy
from volward.cluster.nodes import NodeReader
from volward.cluster.plugins import read_plugin
from volward.cluster.usage import UsageReader
from volward.cluster.wire import Stub, Wire
from volward.model.entry import Entry, InService
from volward.model.errors import Fault
from volward.model.live import ClusterState, Inventory, Live, Node, Observed, Unknown
from volward.model.units import Clock
from volward.model.volume import Key, Volume, VolumeType

_NO_SUCH_ID = "00000000-0000-0000-0000-000000000000"
_CAPABILITY = {"csi": "csi-read-volume", "host": "host-volume-read"}
NEEDS_NEWER = Unknown("a host volume needs Nomad 1.10 or later")


class _Namespace(Wire):
    name: str


class _Listed(NamedTuple):
    key: Key
    stub: Stub
    summary: Volume


class _Table:
    """Every volume of one type. All are listed at once, and each is read in full on demand."""

    def __init__(self, nomad: Nomad, kind: VolumeType) -> None:
        self._nomad = nomad
        self._kind: VolumeType = kind
        self._version: object = None
        self._listed: dict[tuple[str, str], _Listed] = {}  # by namespace and ID
        self._stubs: dict[Key, list[Stub]] = {}
        self._unlisted: set[Key] = set()  # volumes that a read found, but the list lacked
        self.lists = 0  # how often the volumes have been listed
        self._read: dict[tuple[str, str], Live] = {}
        self.observed: dict[Key, Observed] = {}
        self.inventory = Inventory()

    def probe(self, namespace: str) -> int | Unknown:
        """Return the Raft index of the volume table, or why a namespace's volumes cannot be seen.

        A forbidden list can come back as `[]`, so a read of one volume is tried as well.
        """
        try:
            index = volumes.table_index(self._nomad, self._kind, namespace)
            if index is None:
                return NEEDS_NEWER
            volumes.read(self._nomad, self._kind, namespace, _NO_SUCH_ID)  # guard: forbidden-list
        except NomadError as error:
            if error.fault is not Fault.DENIED:
                raise
            needs = _CAPABILITY[self._kind]
            return Unknown(f"the token cannot see namespace {namespace}: it needs {needs} there")
        return index

    def relist(self, indexes: Mapping[str, int]) -> None:
        # With no index, as behind a proxy that drops the header, only the list shows a change.
        if indexes == self._version and all(indexes.values()):
            return
        listed = volumes.listed(self._nomad, self._kind) if indexes else []
        self._version, self.lists = indexes, self.lists + 1
        earlier, self._listed = self._listed, {}
        changed = set(self._unlisted)
        for stub in listed:
            known = earlier.pop((stub.namespace, stub.id), None)
            if known is None or known.stub != stub:
                changed.update([known.key] if known else ())
                known = self._as_listed(stub)
                changed.add(known.key)
            self._listed[stub.namespace, stub.id] = known
        changed.update(each.key for each in earlier.values())
        self._unlisted = set()
        if changed:
            self._forget(changed)

    def _as_listed(self, stub: Stub) -> _Listed:
        key = Key(self._kind, stub.namespace, stub.id if self._kind == "csi" else stub.name)
        return _Listed(key, stub, stub.summary(self._kind))

    def _forget(self, changed: set[Key]) -> None:
        for key in changed:
            self.observed.pop(key, None)
            self._stubs.pop(key, None)
        for each in self._listed.values():
            if each.key in changed:
                self._stubs.setdefault(each.key, []).append(each.stub)
        self._read = {
            place: live
            for place, live in self._read.items()
            if place in self._listed and live.index == self._listed[place].stub.modify_index
        }
        self._take_inventory()

    def _take_inventory(self) -> None:
        """Rebuild the inventory from full reads where possible, since the list lacks paths.

        The paths tell whether two host volumes share their data.
        """
        self.inventory = Inventory(
            live.volume if (live := self._read.get(place)) else each.summary
            for place, each in self._listed.items()
        )

    def fetch(self, keys: Collection[Key], entries: Mapping[Key, Entry]) -> dict[Key, Observed]:
        if len(self.observed) > 2 * len(keys):  # each recreate asks about IDs of its own
            asked = set(keys)
            self.observed = {k: v for k, v in self.observed.items() if v != () or k in asked}
        unread = []
        for key in dict.fromkeys(k for k in keys if not isinstance(self.observed.get(k), tuple)):
            cached = self._without_read(key, entries.get(key))
            if cached is None:
                unread.append(key)
            else:
                self.observed[key] = cached
        self.observed.update(zip(unread, in_parallel(self._fetch, unread), strict=True))
        self._unlisted.update(k for k in unread if k not in self._stubs and self.observed[k] != ())
        if self._kind == "host" and unread:
            self._take_inventory()
        return {key: self.observed[key] for key in keys}

    def _without_read(self, key: Key, entry: Entry | None) -> Observed | None:
        """Return what the list and the ledger say of a volume, or None if it must be read."""
        stubs = self._stubs.get(key)
        if not stubs:
            # A CSI volume in the ledger counts as absent only once a direct read says so.
            return None if entry and self._kind == "csi" else ()
        if self._kind == "csi" and isinstance(entry, InService) and entry.disk:
            (stub,) = stubs
            same = stub.modify_index == entry.index and stub.external_id == entry.disk.external_id
            if same and not stub.current_readers + stub.current_writers:
                return (Live(entry.disk, entry.index, created_index=stub.create_index),)
        return None

    def _fetch(self, key: Key) -> Observed:
        found = []
        for volume_id in [stub.id for stub in self._stubs.get(key, ())] or [key.id]:
            try:
                live = self._read.get((key.namespace, volume_id)) or volumes.read(
                    self._nomad, self._kind, key.namespace, volume_id
                )
            except UnreachableError:
                raise
            except NomadError as error:
                return Unknown(f"cannot read it: {tidy(str(error))}")
            if live:
                if self._kind == "host":
                    # A host volume's allocations change without its index, so are not cached.
                    live = self._read[key.namespace, volume_id] = replace(live, allocations=())
                found.append(live)
        return tuple(found)


class Observer:
    def __init__(self, nomad: Nomad, clock: Clock | None = None) -> None:
        self._nomad = nomad
        self._tables = {"csi": _Table(nomad, "csi"), "host": _Table(nomad, "host")}
        self._nodes = NodeReader(nomad)
        self.usage = UsageReader(nomad, clock)

    @property
    def lists(self) -> int:
        """How often volumes were listed. While this stays the same, so does every volume read."""
        return sum(table.lists for table in self._tables.values())

    def namespaces(self) -> list[str]:
        """The namespaces in which the token has any right."""
        found = self._nomad.get(list[_Namespace], self._nomad.namespaces.get_namespaces)
        return [each.name for each in found]

    def survey(
        self,
        scopes: Collection[tuple[VolumeType, str]],
        plugins: Collection[str],
        *,
        with_nodes: bool = False,
    ) -> ClusterState:
        """Read the volume lists, plugins, nodes and jobs for the given types and namespaces."""
        unseen: dict[tuple[str, str], Unknown] = {}
        indexes: dict[str, dict[str, int]] = {"csi": {}, "host": {}}
        probes = in_parallel(lambda scope: self._tables[scope[0]].probe(scope[1]), scopes)
        for (kind, namespace), probe in zip(scopes, probes, strict=True):
            if isinstance(probe, Unknown):
                unseen[kind, namespace] = probe
            else:
                indexes[kind][namespace] = probe
        nodes: dict[str, Node] = {}
        try:
            nodes = self._nodes.read() if with_nodes or indexes["host"] else {}
        except NomadError as error:
            if error.fault is not Fault.DENIED:
                raise
            denied = Unknown('the token cannot see nodes: it needs node { policy = "read" }')
            unseen |= {("host", namespace): denied for namespace in indexes["host"]}
        for name, table in self._tables.items():
            table.relist(indexes[name])
        visible = sorted({*indexes["csi"], *indexes["host"]})
        self.usage.keep_only(visible)
        return ClusterState(
            csi=self._tables["csi"].inventory,
            hosts=self._tables["host"].inventory,
            unseen=unseen,
            missing_namespaces=frozenset(filter(self._is_missing, visible)),
            plugins={name: read_plugin(self._nomad, name) for name in plugins},
            nodes=nodes,
            usage=dict(zip(visible, in_parallel(self.usage.read, visible), strict=True)),
        )

    def complete(
        self, survey: ClusterState, keys: Collection[Key], entries: Mapping[Key, Entry]
    ) -> ClusterState:
        """Add the full records of the given volumes to a survey."""
        visible = [key for key in keys if key[:2] not in survey.unseen] if survey.unseen else keys
        observed: dict[Key, Observed] = {}
        for kind, table in self._tables.items():
            wanted = [k._replace(node="") if k.node else k for k in visible if k.type == kind]
            observed |= table.fetch(wanted, entries)
        return replace(survey, volumes=observed, hosts=self._tables["host"].inventory)

    def _is_missing(self, namespace: str) -> bool:
        if not is_addressable(namespace):
            return True  # Nomad allows no such name
        nomad = self._nomad
        return nomad.find(_Namespace, nomad.namespace.get_namespace, route(namespace)) is None
