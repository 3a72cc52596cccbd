"""Decoding volumes from Nomad's API, and encoding them for it."""

from typing import Any

from msgspec import Struct

from volward.model.interning import NO_ITEMS
from volward.model.live import Live
from volward.model.volume import (
    Capability,
    Constraint,
    Segments,
    TopologyRequest,
    Volume,
    VolumeType,
)

Json = dict[str, Any]


def _api_name(field: str) -> str:
    words = field.split("_")
    return "".join(word.upper() if word in ("id", "fs", "csi") else word.title() for word in words)


class Wire(Struct, rename=_api_name, gc=False):
    """A reply, of which only the declared fields are decoded."""


class _Capability(Wire):
    access_mode: str
    attachment_mode: str


class _Topology(Wire):
    segments: Segments | None = None


class _TopologyRequest(Wire):
    required: list[_Topology | None] | None = None
    preferred: list[_Topology | None] | None = None


class _MountOptions(Wire):
    fs_type: str = ""
    mount_flags: tuple[str, ...] | None = None


class WireConstraint(Wire):
    l_target: str = ""
    operand: str = ""
    r_target: str = ""

    def constraint(self) -> Constraint:
        return Constraint(self.l_target, self.operand, self.r_target)

    @staticmethod
    def encode(constraint: Constraint) -> Json:
        attribute, operator, value = constraint
        return {"LTarget": attribute, "Operand": operator, "RTarget": value}


class _Allocation(Wire):
    id: str


class Stub(Wire):
    """The fields that Nomad's volume list has, for CSI and host volumes alike."""

    id: str
    namespace: str
    name: str
    plugin_id: str
    modify_index: int
    create_index: int = 0
    external_id: str = ""
    node_id: str = ""
    current_readers: int = 0
    current_writers: int = 0

    def summary(self, kind: VolumeType) -> Volume:
        """The volume with the listed fields only."""
        return Volume(
            type=kind,
            id=self.id,
            namespace=self.namespace,
            name=self.name,
            plugin_id=self.plugin_id,
            external_id=self.external_id,
            node_id=self.node_id,
            parameters=NO_ITEMS,
            context=NO_ITEMS,
            secrets=NO_ITEMS,
        )


class CsiVolume(Stub):
    capacity: int = 0
    requested_capacity_min: int = 0
    requested_capacity_max: int = 0
    requested_capabilities: list[_Capability] | None = None
    requested_topologies: _TopologyRequest | None = None
    topologies: list[_Topology | None] | None = None
    parameters: dict[str, str] | None = None
    context: dict[str, str] | None = None
    mount_options: _MountOptions | None = None
    snapshot_id: str = ""
    clone_id: str = ""
    access_mode: str = ""
    attachment_mode: str = ""
    # The keys are the claims. `Allocations` can be empty while a claim is still held.
    read_allocs: dict[str, Any] | None = None
    write_allocs: dict[str, Any] | None = None

    def live(self) -> Live:
        request, options = self.requested_topologies, self.mount_options or _MountOptions()
        volume = Volume(
            type="csi",
            id=self.id,
            name=self.name,
            namespace=self.namespace,
            plugin_id=self.plugin_id,
            capacity_min=self.requested_capacity_min,
            capacity_max=self.requested_capacity_max,
            capacity=self.capacity,
            capabilities=_capabilities(self.requested_capabilities),
            parameters=self.parameters or {},
            external_id=self.external_id,
            snapshot_id=self.snapshot_id,
            clone_id=self.clone_id,
            context=self.context or {},
            fs_type=options.fs_type,
            mount_flags=options.mount_flags or (),
            topology_request=TopologyRequest(
                _segments(request.required), _segments(request.preferred)
            )
            if request
            else None,
            topologies=_segments(self.topologies),
        )
        claims = tuple(sorted({*(self.read_allocs or ()), *(self.write_allocs or ())}))
        in_use_as = Capability(self.access_mode, self.attachment_mode) if self.access_mode else None
        return Live(volume, self.modify_index, claims, in_use_as, created_index=self.create_index)


class HostVolume(Stub):
    state: str = ""
    capacity_bytes: int = 0
    requested_capacity_min_bytes: int = 0
    requested_capacity_max_bytes: int = 0
    requested_capabilities: list[_Capability] | None = None
    parameters: dict[str, str] | None = None
    constraints: list[WireConstraint] | None = None
    node_pool: str = ""
    host_path: str = ""
    modify_time: int = 0
    allocations: list[_Allocation] | None = None

    def live(self) -> Live:
        volume = Volume(
            type="host",
            id=self.id,
            name=self.name,
            namespace=self.namespace,
            plugin_id=self.plugin_id,
            capacity_min=self.requested_capacity_min_bytes,
            capacity_max=self.requested_capacity_max_bytes,
            capacity=self.capacity_bytes,
            capabilities=_capabilities(self.requested_capabilities),
            parameters=self.parameters or {},
            node_id=self.node_id,
            node_pool=self.node_pool,
            host_path=self.host_path,
            constraints=tuple(each.constraint() for each in self.constraints or ()),
        )
        claims = tuple(allocation.id for allocation in self.allocations or ())
        modified = self.modify_time / 1e9
        return Live(
            volume, self.modify_index, claims, None, self.state, modified, self.create_index
        )


def _capabilities(found: list[_Capability] | None) -> tuple[Capability, ...]:
    return tuple(Capability(each.access_mode, each.attachment_mode) for each in found or ())


def _segments(found: list[_Topology | None] | None) -> tuple[Segments, ...]:
    return tuple(each.segments for each in found or () if each and each.segments)


def encode(volume: Volume) -> Json:
    common = {
        "ID": volume.id,
        "Name": volume.name,
        "Namespace": volume.namespace,
        "PluginID": volume.plugin_id,
        "Parameters": volume.parameters or None,
        "RequestedCapabilities": [
            {"AccessMode": access, "AttachmentMode": attachment}
            for access, attachment in volume.capabilities
        ]
        or None,
    }
    return common | (_csi(volume) if volume.type == "csi" else _host(volume))


def _csi(volume: Volume) -> Json:
    request = volume.topology_request
    return {
        "ExternalID": volume.external_id,
        "SnapshotID": volume.snapshot_id,
        "CloneID": volume.clone_id,
        "Capacity": volume.capacity,
        "RequestedCapacityMin": volume.capacity_min,
        "RequestedCapacityMax": volume.capacity_max,
        "Context": volume.context or None,
        "Secrets": volume.secrets or None,
        # Never null: Nomad would take that for a change, and refuse it while the volume is in use.
        "MountOptions": {"FSType": volume.fs_type, "MountFlags": list(volume.mount_flags) or None},
        "Topologies": _topologies(volume.topologies),
        "RequestedTopologies": request
        and {
            "Required": _topologies(request.required),
            "Preferred": _topologies(request.preferred),
        },
    }


def _topologies(found: tuple[Segments, ...]) -> list[Json] | None:
    return [{"Segments": segments} for segments in found] or None


def _host(volume: Volume) -> Json:
    return {
        "NodeID": volume.node_id,
        "NodePool": volume.node_pool,
        "HostPath": volume.host_path,
        "CapacityBytes": volume.capacity,
        "RequestedCapacityMinBytes": volume.capacity_min,
        "RequestedCapacityMaxBytes": volume.capacity_max,
        "Constraints": list(map(WireConstraint.encode, volume.constraints)) or None,
    }
