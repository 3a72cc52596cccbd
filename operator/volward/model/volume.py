"""A volume's definition: what a file asks for, what Nomad has, and what the ledger remembers.

The field names here are part of the ledger's format.
"""

import hashlib
import posixpath
import re
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from volward.model.interning import NO_ITEMS, interned

VolumeType = Literal["csi", "host"]
Mode = Literal["create", "register"]
Segments = dict[str, str]

RETIRED_PREFIX = "volward-retired-"
STAGING_PREFIX = "volward-next-"
GROWTH_PREFIX = f"{STAGING_PREFIX}size-"
NODE_ID = "${node.unique.id}"


class Key(NamedTuple):
    """A volume's identity. A host volume goes by its name, and by its node if the file sets one."""

    type: VolumeType
    namespace: str
    id: str
    node: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.id}"

    @property
    def other_type(self) -> VolumeType:
        return "host" if self.type == "csi" else "csi"


class Capability(NamedTuple):
    access_mode: str
    attachment_mode: str

    def __str__(self) -> str:
        return f"{self.access_mode} {self.attachment_mode}"

    @property
    def is_read_only(self) -> bool:
        return self.access_mode.endswith("reader-only")


class Constraint(NamedTuple):
    attribute: str
    operator: str
    value: str

    def __str__(self) -> str:
        return " ".join(self).strip()


class TopologyRequest(Struct, frozen=True, omit_defaults=True):
    required: tuple[Segments, ...] = ()
    preferred: tuple[Segments, ...] = ()


class Volume(
    Struct, frozen=True, omit_defaults=True, kw_only=True, forbid_unknown_fields=True, dict=True
):
    type: VolumeType
    id: str = ""
    name: str = ""
    namespace: str = ""
    plugin_id: str = ""
    capacity_min: int = 0
    capacity_max: int = 0
    capacity: int = 0  # the real size; 0 where the plugin reports none
    capabilities: tuple[Capability, ...] = ()
    parameters: dict[str, str] = {}

    # CSI only
    external_id: str = ""
    snapshot_id: str = ""
    clone_id: str = ""
    context: dict[str, str] = {}
    secrets: dict[str, str] = {}
    fs_type: str = ""
    mount_flags: tuple[str, ...] = ()
    topology_request: TopologyRequest | None = None
    topologies: tuple[Segments, ...] = ()

    # Host only
    node_id: str = ""
    node_pool: str = ""
    host_path: str = ""
    constraints: tuple[Constraint, ...] = ()

    def __repr__(self) -> str:
        # The default would print the secrets.
        return f"<Volume {self.type} {self.key}>"

    @property
    def key(self) -> Key:
        if self.type == "csi":
            return Key("csi", self.namespace, self.id)
        return Key("host", self.namespace, self.name, self.node_id)

    def compact(self) -> "Volume":
        """Return an equal volume, which shares with others the values that most have in common."""
        namespace, plugin_id, capabilities, fs_type, mount_flags = interned(
            (self.namespace, self.plugin_id, self.capabilities, self.fs_type, self.mount_flags)
        )
        return replace(
            self,
            namespace=namespace,
            plugin_id=plugin_id,
            capabilities=capabilities,
            fs_type=fs_type,
            mount_flags=mount_flags,
            context=self.context or NO_ITEMS,
            secrets=self.secrets or NO_ITEMS,
        )

    @property
    def sizes(self) -> tuple[int, int]:
        return self.capacity_min, self.capacity_max

    @property
    def storage(self) -> tuple[str, str]:
        """Identifies the disk: two volumes with the same storage hold the same data."""
        if self.type == "csi":
            return self.plugin_id, self.external_id
        return self.node_id, self.host_path

    @cached_property
    def folder(self) -> tuple[str, ...]:
        """Where the disk lies on its node or share, if known. Several IDs can name one folder."""
        if self.type == "host":
            parts = posixpath.normpath(self.host_path.replace("\\", "/")).split("/")
            return ("host", self.node_id, *filter(None, parts)) if self.host_path else ()
        given = {key.lower(): value for key, value in self.context.items()}
        given = {key.lower(): v for key, v in self.parameters.items() if key != "folder"} | given
        server, share = given.get("server", ""), given.get("share") or given.get("source", "")
        path = given.get("subdir") or given.get("folder", "")
        if not path and self.external_id.count("#") >= 3:  # as the NFS and SMB drivers spell it
            server, share, path = self.external_id.split("#")[:3]
        if not path:
            return ()
        parts = posixpath.normpath(f"/{share}/{path}").split("/")
        # Two plugins that name one server can hand out the same folder.
        return "" if server else self.plugin_id, server, *filter(None, parts)

    def contains(self, other: "Volume") -> bool:
        """Whether deleting this disk would erase all the data of the other."""
        is_within = self.folder and other.folder[: len(self.folder)] == self.folder
        return bool(is_within or (all(self.storage) and self.storage == other.storage))

    def overlaps(self, other: "Volume") -> bool:
        """Whether deleting either disk would erase data of the other."""
        return self.contains(other) or other.contains(self)

    @property
    def disk_id(self) -> str:
        """The external ID, or a host volume's ID."""
        return self.external_id or self.id

    @property
    def names_storage(self) -> bool:
        """Whether this file points at storage that already exists."""
        return bool(self.external_id or self.context or self.host_path)


def readable(name: str) -> str:
    """Return as much of a name as is safe inside an ID that volward makes."""
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)[:40]


def digest(*values: object, length: int = 8) -> str:
    """Return a short, stable hash of some values. It has no key, so it is not for secrets."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:length]


def staging_id(key: Key, disk_name: str) -> str:
    """The ID under which a CSI volume's new disk is built."""
    return f"{STAGING_PREFIX}{readable(key.id)}-{digest(key, disk_name)}"
