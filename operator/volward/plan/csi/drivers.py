"""What some drivers are known to get wrong, although they answer that it worked."""

import re
from collections.abc import Iterable

from volward.model.decision import Change
from volward.model.live import Plugin

_LINODE = "linodebs.csi.linode.com"
# By the name that a driver reports: the parameters that its clones take from their source.
_KEPT_FROM_SOURCE = {
    "rbd.csi.ceph.com": "^(pool|dataPool|topologyConstrainedPools)$",
    "ebs.csi.aws.com": "^encrypted$",
    _LINODE: "encrypt|luks|tags",
}
_KEEP_WHOLE_NAMES = (
    "cephfs.csi.ceph.com",
    "ebs.csi.aws.com",
    "nfs.csi.k8s.io",
    "rbd.csi.ceph.com",
    "smb.csi.k8s.io",
)
SHORTEST_CUT = 20  # Linode keeps 32 characters of a name, up to 12 of them its own prefix


def may_confuse(plugin: Plugin, name: str, other: str) -> bool:
    """Whether the plugin may cut two names to the same."""
    is_exact = plugin.provider in _KEEP_WHOLE_NAMES
    return name == other if is_exact else name[:SHORTEST_CUT] == other[:SHORTEST_CUT]


def ignored_on_clone(plugin: Plugin, changes: Iterable[Change]) -> list[str]:
    """The edited parameters that would not reach the new disk."""
    pattern = _KEPT_FROM_SOURCE.get(plugin.provider)
    keys = (each.field.partition(".")[2] for each in changes if each.setting == "parameters")
    return [key for key in keys if pattern and re.search(pattern, key, re.IGNORECASE)]


def clones_keep_their_size(plugin: Plugin) -> bool:
    """Whether a clone has its source's size, whatever the plugin reports."""
    return plugin.provider == _LINODE
