"""Whether another volume has data in a host volume's folder."""

from volward.model.volume import Volume
from volward.plan.inputs import PlanInputs


def other_user(inputs: PlanInputs, have: Volume, *around: Volume) -> str:
    """The name of one whose folder is this one, or lies in it. Those `around` may contain it too.

    The node tells of static volumes, and of those in namespaces that were not read.
    """
    for other in around:
        if other.node_id == have.node_id and _is_within(have.host_path, other.host_path):
            return other.name
    listed = {
        each.id: each for each in inputs.cluster.hosts.volumes if each.node_id == have.node_id
    }
    paths = {each.name: each.host_path for each in listed.values() if each.id != have.id}
    node = inputs.cluster.nodes.get(have.node_id)
    for name, volume_id in node.volumes.items() if node else ():
        is_other = not volume_id or (volume_id != have.id and name in paths)
        if node and is_other and not paths.get(name):
            paths[name] = node.folders.get(name, "")
    return next((name for name, path in paths.items() if _is_within(path, have.host_path)), "")


def _is_within(path: str, folder: str) -> bool:
    inner, outer = (each.replace("\\", "/").rstrip("/") + "/" for each in (path, folder))
    return bool(path and folder) and inner.startswith(outer)
