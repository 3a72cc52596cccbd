"""Reading afresh which other volumes have their data inside a disk that is about to be deleted."""

import json
from collections.abc import Iterator

from volward.cluster import nodes, volumes
from volward.cluster.client import Nomad, in_parallel, is_addressable
from volward.cluster.errors import NomadError
from volward.cluster.wire import Stub
from volward.model.errors import Fault
from volward.model.live import ClusterState
from volward.model.sharing import with_host_paths
from volward.model.volume import Volume


def inside(nomad: Nomad, disk: Volume, known: ClusterState) -> list[Volume]:
    """Return the other volumes whose data is inside a disk. Unchanged ones come from `known`."""
    own = disk.namespace, disk.id
    stubs = [each for each in _candidates(nomad, disk) if (each.namespace, each.id) != own]
    if disk.folder:
        found = in_parallel(lambda stub: _read_in_full(nomad, stub, disk, known), stubs)
    else:
        found = [each.summary(disk.type) for each in stubs]
    if disk.type == "host":
        node = nodes.read(nomad, disk.node_id)
        found = list(with_host_paths(found, {node.id: node} if node else {}))
    return [each for each in found if disk.contains(each)]


def _candidates(nomad: Nomad, disk: Volume) -> Iterator[Stub]:
    if disk.type == "host":
        yield from volumes.listed(nomad, "host", node_id=disk.node_id)
    elif disk.folder:
        yield from volumes.listed(nomad, "csi")
    else:
        same_id = f"ExternalID == {json.dumps(disk.external_id, ensure_ascii=False)}"
        yield from volumes.listed(nomad, "csi", filter=same_id)


def _read_in_full(nomad: Nomad, stub: Stub, disk: Volume, known: ClusterState) -> Volume:
    """Return a volume with its path or context, or as listed if the token may not read it."""
    listed = stub.summary(disk.type)
    earlier = known.observed(listed.key)
    for live in earlier if isinstance(earlier, tuple) else ():
        if (live.volume.id, live.index) == (stub.id, stub.modify_index):
            return live.volume
    if not is_addressable(stub.id):
        return listed  # a stranger's odd ID must not hold up every delete
    try:
        read = volumes.read(nomad, disk.type, stub.namespace, stub.id)
    except NomadError as error:
        if error.fault is not Fault.DENIED:
            raise
        return listed
    return read.volume if read else listed
