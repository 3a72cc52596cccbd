"""Reading plugins and nodes."""

from volward.cluster.client import Nomad, in_parallel, route
from volward.cluster.errors import NomadError
from volward.cluster.wire import Wire
from volward.model.errors import Fault
from volward.model.live import Node, Plugin, Unknown
from volward.model.volume import digest

_HOST_PLUGIN = "plugins.host_volume."


class _Abilities(Wire):
    supports_create_delete: bool = False
    supports_expand: bool = False
    supports_clone: bool = False
    supports_list_volumes: bool = False


class _Instance(Wire):
    healthy: bool
    requires_controller_plugin: bool = False
    controller_info: _Abilities | None = None


class _Plugin(Wire):
    controller_required: bool
    controllers_expected: int
    controllers: dict[str, _Instance] | None = None
    nodes: dict[str, _Instance] | None = None


class _NodeStub(Wire):
    id: str
    modify_index: int


class _NodeVolume(Wire):
    id: str = ""


class _Node(_NodeStub):
    name: str
    status: str
    scheduling_eligibility: str
    datacenter: str
    status_updated_at: int = 0
    node_class: str = ""
    node_pool: str = "default"
    attributes: dict[str, str] | None = None
    meta: dict[str, str] | None = None
    host_volumes: dict[str, _NodeVolume] | None = None

    def node(self) -> Node:
        attributes = self.attributes or {}
        steady = {name: value for name, value in attributes.items() if "bytesfree" not in name}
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
            traits=digest(self.name, self.datacenter, self.node_class, steady, self.meta),
        )


def read_plugin(nomad: Nomad, name: str) -> Plugin | Unknown:
    try:
        found = nomad.read(route("plugin", "csi", name), _Plugin)
    except NomadError as error:
        if error.fault is not Fault.DENIED:
            raise
        return Unknown('the token cannot see plugins: it needs plugin { policy = "read" }')
    if found is None:
        return Plugin(name, f"plugin {name} is not running")
    nodes = (found.nodes or {}).values()
    controllers = [each for each in (found.controllers or {}).values() if each.healthy]
    if can := next((each.controller_info for each in controllers), None):
        return Plugin(
            name,
            can_create=can.supports_create_delete,
            can_expand=can.supports_expand,
            can_clone=can.supports_clone,
            can_list=can.supports_list_volumes,
        )
    # A plugin whose controller is gone must not pass for one that never had any.
    needs_controller = found.controller_required or found.controllers_expected
    if needs_controller or any(each.requires_controller_plugin for each in nodes):
        return Plugin(name, f"plugin {name} has no healthy controller")
    if not any(each.healthy for each in nodes):
        return Plugin(name, f"plugin {name} is not healthy on any node")
    return Plugin(name)


class NodeReader:
    def __init__(self, nomad: Nomad) -> None:
        self._nomad = nomad
        self._known: dict[tuple[str, int], Node | None] = {}

    def read(self) -> dict[str, Node]:
        stubs = self._nomad.query("nodes").parse(list[_NodeStub])
        versions = [(stub.id, stub.modify_index) for stub in stubs]
        unread = [version for version in versions if version not in self._known]
        known = self._known | dict(zip(unread, in_parallel(self._read, unread), strict=True))
        self._known = {version: known[version] for version in versions}
        return {node.id: node for node in self._known.values() if node}

    def _read(self, version: tuple[str, int]) -> Node | None:
        found = self._nomad.read(route("node", version[0]), _Node)
        return found.node() if found else None
