"""What some drivers are known to get wrong in a clone, although they answer that it worked."""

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


def ignored_on_clone(plugin: Plugin, changes: Iterable[Change]) -> list[str]:
    """The edited parameters that would not reach the new disk."""
    pattern = _KEPT_FROM_SOURCE.get(plugin.provider)
    keys = (each.field.partition(".")[2] for each in changes if each.setting == "parameters")
    return [key for key in keys if pattern and re.search(pattern, key, re.IGNORECASE)]


def clones_keep_their_size(plugin: Plugin) -> bool:
    """Whether a clone has its source's size, whatever the plugin reports."""
    return plugin.provider == _LINODE
