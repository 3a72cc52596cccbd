"""Reading a CSI plugin's health and capabilities."""

from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError, UnreachableError, tidy
from volward.cluster.wire import Wire
from volward.model.errors import Fault
from volward.model.live import Plugin, Unknown
from volward.model.spelling import hint


class _Capabilities(Wire):
    supports_create_delete: bool = False
    supports_expand: bool = False
    supports_clone: bool = False
    supports_list_volumes: bool = False
    supports_create_delete_snapshot: bool = False
    supports_list_snapshots: bool = False


class _Topology(Wire):
    segments: dict[str, str] | None = None


class _NodeInfo(Wire):
    accessible_topology: _Topology | None = None


class _Instance(Wire):
    healthy: bool
    requires_controller_plugin: bool = False
    controller_info: _Capabilities | None = None
    node_info: _NodeInfo | None = None

    @property
    def segments(self) -> dict[str, str]:
        topology = self.node_info.accessible_topology if self.node_info else None
        return topology.segments or {} if topology else {}


class _Plugin(Wire):
    controller_required: bool
    controllers_expected: int
    provider: str = ""
    controllers: dict[str, _Instance] | None = None
    nodes: dict[str, _Instance] | None = None


class _Stub(Wire):
    id: str


def _names(nomad: Nomad) -> list[str]:
    """List the CSI plugins' names. They serve only a spelling hint, so there is no retry."""
    try:
        return [each.id for each in nomad.send("get", "plugins", type="csi").parse(list[_Stub])]
    except NomadError:
        return []


def read_plugin(nomad: Nomad, name: str) -> Plugin | Unknown:
    try:
        found = nomad.read(route("plugin", "csi", name), _Plugin)
    except UnreachableError:
        raise
    except NomadError as error:
        if error.fault is Fault.DENIED:
            return Unknown('the token cannot see plugins: it needs plugin { policy = "read" }')
        return Unknown(f"cannot read plugin {name}: {tidy(str(error))}")
    if found is None:
        return Plugin(name, f"plugin {name} is not running{hint(name, _names(nomad))}")
    nodes = (found.nodes or {}).values()
    healthy = {node: each.segments for node, each in (found.nodes or {}).items() if each.healthy}
    controllers = [each for each in (found.controllers or {}).values() if each.healthy]
    if features := next((each.controller_info for each in controllers), None):
        return Plugin(
            name,
            can_create=features.supports_create_delete,
            can_expand=features.supports_expand,
            can_clone=features.supports_clone,
            can_list=features.supports_list_volumes,
            provider=found.provider,
            can_snapshot=features.supports_create_delete_snapshot,
            can_list_snapshots=features.supports_list_snapshots,
            nodes=healthy,
        )
    # A plugin whose controller is gone must not pass for a plugin that never had one.
    needs_controller = found.controller_required or found.controllers_expected
    if needs_controller or any(each.requires_controller_plugin for each in nodes):
        return Plugin(name, f"plugin {name} has no healthy controller")
    if not healthy:
        return Plugin(name, f"plugin {name} is not healthy on any node")
    return Plugin(name, nodes=healthy)
