"""What some CSI drivers are known to get wrong, although they report success."""

import re
from collections.abc import Iterable

from volward.model.decision import Change
from volward.model.live import Plugin
from volward.model.volume import Volume

_LINODE = "linodebs.csi.linode.com"
_RBD, _CEPHFS, _NFS = "rbd.csi.ceph.com", "cephfs.csi.ceph.com", "nfs.csi.k8s.io"
_EBS = "ebs.csi.aws.com"
# By the name that a driver reports: the parameters that its clones take from their source.
_KEPT_FROM_SOURCE = {
    _RBD: "^(pool|dataPool|topologyConstrainedPools)$",
    _EBS: "^encrypted$",
    _LINODE: "encrypt|luks|tags",
}
_KEEP_WHOLE_NAMES = _CEPHFS, _EBS, _NFS, _RBD, "smb.csi.k8s.io"
# CephFS refuses to delete a disk whose snapshots it cannot keep.
_KEEP_SNAPSHOTS = _CEPHFS, _EBS, _NFS, _RBD, "dobs.csi.digitalocean.com", "pd.csi.storage.gke.io"
SHORTEST_CUT = 20  # Linode keeps 32 characters of a name, up to 12 of them its own prefix


def may_confuse(plugin: Plugin, name: str, other: str) -> bool:
    """Whether the plugin may truncate two names to the same name."""
    is_exact = plugin.provider in _KEEP_WHOLE_NAMES
    return name == other if is_exact else name[:SHORTEST_CUT] == other[:SHORTEST_CUT]


def ignored_on_clone(plugin: Plugin, changes: Iterable[Change]) -> list[str]:
    """Return the edited parameters that a clone would take from its source instead."""
    pattern = _KEPT_FROM_SOURCE.get(plugin.provider)
    keys = (each.field.partition(".")[2] for each in changes if each.setting == "parameters")
    return [key for key in keys if pattern and re.search(pattern, key, re.IGNORECASE)]


def ignored_on_restore(plugin: Plugin, changes: Iterable[Change]) -> list[str]:
    """Return the edited parameters that a restore would ignore. An RBD snapshot is a clone."""
    return ignored_on_clone(plugin, changes) if plugin.provider == _RBD else []


def kept_on_restore(plugin: Plugin, source: Volume) -> list[str]:
    """Return the parameters of this disk that a restore from its snapshot will have too."""
    each = (Change(f"parameters.{key}", None, None) for key in source.parameters)
    return ignored_on_restore(plugin, each)


def snapshot_parameters(plugin: Plugin, source: Volume) -> dict[str, str]:
    """Return the disk's parameters that a snapshot call must repeat. EBS refuses any other."""
    known = source.context | source.parameters
    is_ceph = "ceph" in plugin.provider  # its name is often given a prefix
    return {"clusterID": known["clusterID"]} if is_ceph and "clusterID" in known else {}


def takes_a_repeated_growth(plugin: Plugin) -> bool:
    """Whether the plugin answers OK when asked for the size that a disk has, as CSI demands."""
    return plugin.provider != _LINODE


def snapshots_outlive_their_disk(plugin: Plugin) -> bool:
    """Whether snapshots are known to survive their disk's delete.

    On ZFS they do not, and its driver has no fixed name, so only known drivers are trusted.
    """
    return plugin.provider in _KEEP_SNAPSHOTS


def snapshots_fail_cleanly(plugin: Plugin) -> bool:
    """Whether a failed snapshot call leaves nothing that could pass for a finished snapshot.

    democratic-csi's nfs-client, which lists no snapshots, calls a half-copied folder done.
    """
    return plugin.can_list_snapshots or plugin.provider in _KEEP_SNAPSHOTS


def clones_keep_their_size(plugin: Plugin) -> bool:
    """Whether a clone has its source's size, whatever the plugin reports."""
    return plugin.provider == _LINODE
