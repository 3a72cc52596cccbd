"""How the data gets onto a new disk: by the plugin's clone, or by way of a snapshot."""

from collections.abc import Sequence
from typing import NamedTuple

from volward.model.decision import Change, Means
from volward.model.ledger import Refusal
from volward.model.live import Plugin
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import drivers
from volward.plan.rules import fields


class Choice(NamedTuple):
    means: Means
    why_none: str = ""


def choose(ctx: VolumeContext, changes: Sequence[Change], refusal: Refusal | None) -> Choice:
    """The first means that `copy` allows, that fits, and that the plugin has not refused."""
    plugin, copy = ctx.inputs.plugin(ctx.want.plugin_id), ctx.settings.copy
    if refusal and refusal.obstacle == "not_restored":
        return Choice("", f"its copy from a snapshot failed: {refusal.message}")
    if why := against_any(changes):
        return Choice("", why)
    if copy == "in-place":
        return Choice("", 'copy = "in-place" is only for the plugin of a host volume')
    objections = []
    if copy in ("auto", "clone"):
        why = f"its clone failed: {refusal.message}" if refusal else _against_clone(plugin, changes)
        if not why:
            return Choice("clone")
        objections.append(why)
    if copy == "snapshot" or (copy == "auto" and plugin.can_snapshot):
        if not (why := against_snapshot(plugin, changes)):
            return Choice("snapshot")
        objections.append(why)
    return Choice("", ", and ".join(objections))


def falls_to_the_next(refusal: Refusal) -> bool:
    """Whether it is the means that was refused, and not the new disk as such."""
    return refusal.obstacle in ("not_copied", "not_restored")


def against_any(changes: Sequence[Change]) -> str:
    edited = {change.field for change in changes}
    if "plugin_id" in edited:
        return "no disk can be copied between plugins"
    if fields.FS_TYPE in edited:
        return "a copy keeps the file system that the disk was formatted with"
    return ""


def _against_clone(plugin: Plugin, changes: Sequence[Change]) -> str:
    if any(change.field == "topology_request" for change in changes):
        return "a copy cannot change its topology"
    if not plugin.can_clone:
        return f"plugin {plugin.id} cannot copy one"
    if ignored := drivers.ignored_on_clone(plugin, changes):  # guard: clone-takes-the-edit
        return f"a clone by {plugin.provider} ignores a new {', '.join(ignored)}"
    return ""


def against_snapshot(plugin: Plugin, changes: Sequence[Change]) -> str:
    """Nomad would not object, and some plugins answer with an empty disk."""
    if not plugin.can_snapshot:  # guard: restore-needs-the-ability
        return reasons.snapshots.not_supported(plugin.id)
    if ignored := drivers.ignored_on_restore(plugin, changes):  # guard: restore-takes-the-edit
        return f"a restore by {plugin.provider} ignores a new {', '.join(ignored)}"
    return ""
