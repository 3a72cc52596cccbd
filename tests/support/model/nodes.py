"""The model's nodes, with the habits that Nomad's clients have with host volumes."""

from msgspec.structs import replace

from support.model.refusals import RefusedError
from support.model.snapshots import TICK
from support.model.volumes import Disk
from volward.model.errors import Fault
from volward.model.live import Node
from volward.model.probes import is_probe
from volward.model.volume import STAGING_PREFIX

ELSEWHERE = {"place": "elsewhere"}


class Nodes:
    """Judges constraints on a node's ID, and gives a volume the path that its plugin chooses.

    A node reports every name that a volume has had, and keeps that name locked.
    """

    def __init__(self, nodes):
        super().__init__()
        self.nodes = {f"n{n}": Node(f"n{n}", plugins=frozenset("pq")) for n in range(nodes)}
        self.unfit = set()  # the constraints and the node of each create that Nomad has refused
        self.reported = {}  # a volume's ID, by node and name
        self.locks = {}  # the same
        self.first_folder = lambda volume: volume.host_path  # a plugin's answer to a create
        self.folder_of = lambda volume: volume.host_path  # a plugin's answer to a rename

    def set_node(self, node, **fields):
        self.nodes[node] = replace(self.nodes[node], **fields)

    @property
    def probes(self):
        return list(filter(is_probe, self.volumes.values()))

    @property
    def hosts(self):
        """Each host volume's kind of name, node and data."""
        return sorted(
            (_kind(each.name), each.node_id, self.disks[each.host_path].data or "")
            for each in self.volumes.values()
            if each.type == "host"
        )

    def _nodes_as_read(self):
        names = {node: {} for node in self.nodes}
        for (node, name), volume_id in self.reported.items():
            names.get(node, {})[name] = volume_id
        return {
            key: replace(node, volumes=node.volumes | names[key]) if names[key] else node
            for key, node in self.nodes.items()
        }

    def _mountable(self, node, name):
        """The host volume that a job gets on this node by this name, if any."""
        volume = self.volumes.get(self.reported.get((node, name)))
        return volume if volume and volume.capabilities else None

    def _create_on_a_node(self, volume, nodes):
        self.now += TICK * volume.name.startswith(STAGING_PREFIX)  # such a name comes from the time
        fit = [node for node in nodes if all(node in each.value for each in volume.constraints)]
        tried = nodes[: nodes.index(fit[0])] if fit else nodes
        self.unfit.update((volume.constraints, node) for node in tried)
        if not fit:
            raise RefusedError(Fault.UNFIT)
        if (fit[0], volume.name) in self.locks:
            raise RefusedError(Fault.STALE)
        made = self._create(replace(volume, node_id=fit[0]))
        self._lock(made)
        if (folder := self.first_folder(made)) != made.host_path:
            self.disks.setdefault(folder, self.disks.pop(made.host_path))
            self.volumes[made.id] = replace(made, host_path=folder)

    def _hand_to_another_plugin(self, op):
        volume = op.volume
        assert self.volumes[volume.id].plugin_id == op.from_plugin
        path = volume.host_path + "-elsewhere" * (volume.parameters == ELSEWHERE)
        path = volume.id if volume.plugin_id == "mkdir" else path
        self.disks.setdefault(path, Disk("", 1))
        self.volumes[volume.id] = replace(volume, host_path=path)

    def _rename(self, op):
        volume = op.volume
        assert self.volumes[volume.id].name == op.was
        assert volume.capacity_min >= volume.capacity, "shrunk"
        if not self.nodes[volume.node_id].ready:
            raise RefusedError(Fault.WAITING)
        self._lock(volume)
        if op.route == "create":
            volume = replace(volume, host_path=self.folder_of(volume))
            self.disks.setdefault(volume.host_path, Disk("", 1))
        self._store(volume)

    def _lock(self, volume):
        if self.locks.setdefault((volume.node_id, volume.name), volume.id) != volume.id:
            raise RefusedError(Fault.STALE)
        self.reported[volume.node_id, volume.name] = volume.id

    def _free_name(self, volume, name):
        if self.locks.get((volume.node_id, name)) == volume.id:
            del self.locks[volume.node_id, name]

    def _forget_name(self, volume):
        self.locks.pop((volume.node_id, volume.name), None)
        self.reported.pop((volume.node_id, volume.name), None)


def _kind(name):
    return name.split("-")[1] if name.startswith("volward-") else name
