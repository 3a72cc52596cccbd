"""Reading the cluster's state, and again only what has changed."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from volward.cluster import volumes
from volward.cluster.client import Nomad, in_parallel, is_addressable, route
from volward.cluster.errors import NomadError, UnreachableError, tidy
from volward.cluster.nodes import NodeReader
from volward.cluster.plugins import read_plugin
from volward.cluster.usage import UsageReader
from volward.cluster.wire import Stub, Wire
from volward.model.errors import Fault
from volward.model.ledger import Entry
from volward.model.live import ClusterState, Inventory, Live, Node, Observed, Unknown
from volward.model.volume import Key, Volume, VolumeType

_NO_SUCH_ID = "00000000-0000-0000-0000-000000000000"
_CAPABILITY = {"csi": "csi-read-volume", "host": "host-volume-read"}
NEEDS_NEWER = Unknown("a host volume needs Nomad 1.10 or later")


class _Namespace(Wire):
    name: str


class _Table:
    """Every volume of one type: listed whole, and read one by one as they are asked for."""

    def __init__(self, nomad: Nomad, kind: VolumeType) -> None:
        self._nomad = nomad
        self._kind: VolumeType = kind
        self._version: object = None
        self._stubs: dict[Key, list[Stub]] = {}
        self._read: dict[tuple[str, str], Live] = {}
        self.observed: dict[Key, Observed] = {}
        self.inventory = Inventory()

    def probe(self, namespace: str) -> int | Unknown:
        """The table's index. A forbidden list can read `[]`, so a read is tried as well."""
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
        stubs: dict[Key, list[Stub]] = defaultdict(list)
        for stub in volumes.listed(self._nomad, self._kind) if indexes else ():
            name = stub.id if self._kind == "csi" else stub.name
            stubs[Key(self._kind, stub.namespace, name)].append(stub)
        self.observed = {
            key: found
            for key, found in self.observed.items()
            if stubs.get(key) == self._stubs.get(key) and (key in stubs or found == ())
        }
        self._version = indexes
        if stubs == self._stubs:
            return
        every = [stub for same in stubs.values() for stub in same]
        self._read = {
            (stub.namespace, stub.id): live
            for stub in every
            if (live := self._read.get((stub.namespace, stub.id)))
            and live.index == stub.modify_index
        }
        self._stubs = dict(stubs)
        self.inventory = Inventory(map(self._summary, every))

    def fetch(self, keys: Collection[Key], entries: Mapping[Key, Entry]) -> None:
        unread = []
        for key in keys:
            known = self.observed.get(key)
            if known is None or isinstance(known, Unknown):
                cached = self._without_read(key, entries.get(key))
                if cached is None:
                    unread.append(key)
                else:
                    self.observed[key] = cached
        self.observed.update(zip(unread, in_parallel(self._fetch, unread), strict=True))
        if self._kind == "host" and unread:
            # The list lacks paths, which tell whether two volumes share their data.
            read = self._read
            self.inventory = Inventory(
                live.volume if (live := read.get((each.namespace, each.id))) else each
                for each in self.inventory.volumes
            )

    def _without_read(self, key: Key, entry: Entry | None) -> Observed | None:
        """What is known without a read."""
        stubs = self._stubs.get(key)
        if not stubs:
            # What the ledger knows is called absent only after a read of its own.
            return None if entry and self._kind == "csi" else ()
        if self._kind == "csi" and entry and entry.disk:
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
                    # Its allocations change without its index, so they cannot be remembered.
                    live = self._read[key.namespace, volume_id] = replace(live, allocations=())
                found.append(live)
        return tuple(found)

    def _summary(self, stub: Stub) -> Volume:
        if live := self._read.get((stub.namespace, stub.id)):
            return live.volume
        return Volume(
            type=self._kind,
            id=stub.id,
            namespace=stub.namespace,
            name=stub.name,
            plugin_id=stub.plugin_id,
            external_id=stub.external_id,
            node_id=stub.node_id,
        )


class Observer:
    def __init__(self, nomad: Nomad) -> None:
        self._nomad = nomad
        self._tables = {"csi": _Table(nomad, "csi"), "host": _Table(nomad, "host")}
        self._nodes = NodeReader(nomad)
        self.usage = UsageReader(nomad)

    def namespaces(self) -> list[str]:
        """The namespaces in which the token has any right."""
        found = self._nomad.get(list[_Namespace], self._nomad.namespaces.get_namespaces)
        return [each.name for each in found]

    def survey(
        self, scopes: Collection[tuple[VolumeType, str]], plugins: Collection[str]
    ) -> ClusterState:
        """The volume lists, plugins, nodes and jobs, for the given types and namespaces."""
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
            nodes = self._nodes.read() if indexes["host"] else {}
        except NomadError as error:
            if error.fault is not Fault.DENIED:
                raise
            denied = Unknown('the token cannot see nodes: it needs node { policy = "read" }')
            unseen |= {("host", namespace): denied for namespace in indexes["host"]}
        for name, table in self._tables.items():
            table.relist(indexes[name])
        visible = sorted({*indexes["csi"], *indexes["host"]})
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
        """Adds the full records of the given volumes."""
        visible = [key for key in keys if (key.type, key.namespace) not in survey.unseen]
        observed: dict[Key, Observed] = {}
        for kind, table in self._tables.items():
            wanted = [
                key._replace(node="") if key.node else key for key in visible if key.type == kind
            ]
            table.fetch(dict.fromkeys(wanted), entries)
            observed |= {key: table.observed[key] for key in wanted}
        return replace(survey, volumes=observed, hosts=self._tables["host"].inventory)

    def _is_missing(self, namespace: str) -> bool:
        if not is_addressable(namespace):
            return True  # Nomad allows no such name
        nomad = self._nomad
        return nomad.find(_Namespace, nomad.namespace.get_namespace, route(namespace)) is None
