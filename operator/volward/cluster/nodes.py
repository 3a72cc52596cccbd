"""Reading the nodes on which host volumes live."""

from volward.cluster.client import Nomad, in_parallel, route
from volward.cluster.wire import Wire
from volward.model.live import Node
from volward.model.volume import digest

_HOST_PLUGIN = "plugins.host_volume."


class _NodeStub(Wire):
    id: str
    modify_index: int
    name: str


class _NodeVolume(Wire):
    id: str = ""
    path: str = ""


class _Driver(Wire):
    detected: bool = False
    healthy: bool = False


class _Node(_NodeStub):
    status: str
    scheduling_eligibility: str
    datacenter: str
    status_updated_at: int = 0
    node_class: str = ""
    node_pool: str = "default"
    attributes: dict[str, str] | None = None
    meta: dict[str, str] | None = None
    host_volumes: dict[str, _NodeVolume] | None = None
    drivers: dict[str, _Driver] | None = None

    def node(self) -> Node:
        attributes = self.attributes or {}
        steady = {name: value for name, value in attributes.items() if "bytesfree" not in name}
        drivers = (self.drivers or {}).items()
        return Node(
            id=self.id,
            name=self.name,
            pool=self.node_pool,
            ready=self.status == "ready",
            since=self.status_updated_at,
            eligible=self.scheduling_eligibility == "eligible",
            plugins=frozenset(
                name.removeprefix(_HOST_PLUGIN).removesuffix(".version")
                for name in attributes
                if name.startswith(_HOST_PLUGIN)
            ),
            volumes={name: each.id for name, each in (self.host_volumes or {}).items()},
            folders={name: each.path for name, each in (self.host_volumes or {}).items()},
            traits=digest(self.name, self.datacenter, self.node_class, steady, self.meta),
            datacenter=self.datacenter,
            attributes={
                "node.class": self.node_class,
                **{f"attr.{name}": value for name, value in steady.items()},
                **{f"meta.{name}": value for name, value in (self.meta or {}).items()},
            },
            drivers=frozenset(name for name, each in drivers if each.detected and each.healthy),
        )


def names(nomad: Nomad) -> dict[str, str]:
    return {stub.id: stub.name for stub in nomad.get(list[_NodeStub], nomad.nodes.get_nodes)}


def read(nomad: Nomad, node_id: str) -> Node | None:
    found = nomad.find(_Node, nomad.node.get_node, route(node_id))
    return found.node() if found else None


class NodeReader:
    """Reads all nodes, and reads a node again only when its ModifyIndex has changed."""

    def __init__(self, nomad: Nomad) -> None:
        self._nomad = nomad
        self._known: dict[tuple[str, int], Node | None] = {}

    def read(self) -> dict[str, Node]:
        stubs = self._nomad.get(list[_NodeStub], self._nomad.nodes.get_nodes)
        versions = [(stub.id, stub.modify_index) for stub in stubs]
        unread = [version for version in versions if not self._known.get(version)]
        fresh = in_parallel(lambda version: read(self._nomad, version[0]), unread)
        known = self._known | dict(zip(unread, fresh, strict=True))
        self._known = {version: known[version] for version in versions}
        return {node.id: node for node in self._known.values() if node}
