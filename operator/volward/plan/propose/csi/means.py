"""How the data gets onto a new disk: by the plugin's clone, by way of a snapshot, or by a job."""

from collections.abc import Sequence
from typing import NamedTuple

from volward.model.decision import Change
from volward.model.entry import Refusal
from volward.model.live import Plugin
from volward.model.sources import CloneOf, Empty, Existing, FilesOf, Means, SnapshotOf, Source
from volward.model.volume import Mode, Volume
from volward.plan import fields, reasons
from volward.plan.backends.csi import disks, drivers
from volward.plan.context import VolumeContext
from volward.plan.rules import consent, copy_job, refusals

_SOURCES: dict[Means, Source] = {"clone": CloneOf(), "snapshot": SnapshotOf(), "job": FilesOf()}


class Choice(NamedTuple):
    source: Source | None
    why_none: str = ""


def choose(
    ctx: VolumeContext, source: Volume, changes: Sequence[Change], refusal: Refusal | None
) -> Choice:
    """Choose the first copy method that `copy` allows, that fits, and that has not been refused."""
    plugin, copy = ctx.inputs.plugin(ctx.want.plugin_id), ctx.settings.copy
    if copy == "in-place":
        return Choice(None, 'copy = "in-place" is only for the plugin of a host volume')
    objections: dict[Means, str] = {
        "clone": against_plugin_copy(changes) or _against_clone(plugin, changes),
        "snapshot": against_plugin_copy(changes) or against_snapshot(plugin, changes),
        "job": copy_job.objection(ctx, source, ctx.want),
    }
    if refusal and refusal.obstacle == "not_restored":
        # A snapshot is tried only after a clone, so both are ruled out.
        why = f"its copy from a snapshot failed: {refusal.message}"
        objections |= {"clone": why, "snapshot": why}
    elif refusal:
        objections["clone"] = f"its clone failed: {refusal.message}"
    if source.plugin_id != plugin.id and disks.inferred_mode(ctx) == "register":
        objections["job"] = reasons.copy_job.NOT_CREATED  # guard: only-into-a-new-disk
    if source.type == "host":
        objections = {"job": objections["job"]}
    elif copy != "auto":
        objections = {copy: objections[copy]}
    elif not plugin.can_snapshot:
        del objections["snapshot"]
    fitting = next((means for means, why in objections.items() if not why), None)
    if fitting:
        return Choice(_SOURCES[fitting])
    return Choice(None, ", and ".join(dict.fromkeys(objections.values())))


def for_recreate(ctx: VolumeContext, have: Volume, conflict: consent.Conflict) -> Choice:
    """Choose where the disk that replaces `have` gets its data."""
    is_registered = ctx.mode == mode_of_new(ctx, have) == "register"
    if is_registered:
        return Choice(Existing())
    if consent.discards(ctx, conflict):
        return Choice(Empty())
    return choose(ctx, have, conflict.changes, refusals.remembered(ctx))


def mode_of_new(ctx: VolumeContext, have: Volume) -> Mode:
    return ctx.mode if have.plugin_id == ctx.want.plugin_id else disks.inferred_mode(ctx)


def against_plugin_copy(changes: Sequence[Change]) -> str:
    edited = {change.field for change in changes}
    if "plugin_id" in edited:
        return "neither a clone nor a snapshot can go between plugins"
    if fields.FS_TYPE in edited:
        return "the plugin's copy keeps the file system that the disk was formatted with"
    return ""


def _against_clone(plugin: Plugin, changes: Sequence[Change]) -> str:
    if any(change.field == "topology_request" for change in changes):
        return "a clone cannot change its topology"
    if not plugin.can_clone:
        return f"plugin {plugin.id} cannot clone a disk"
    if ignored := drivers.ignored_on_clone(plugin, changes):  # guard: clone-takes-the-edit
        return f"a clone by {plugin.provider} ignores a new {', '.join(ignored)}"
    return ""


def against_snapshot(plugin: Plugin, changes: Sequence[Change]) -> str:
    """Return why a snapshot cannot be used. Nomad would allow it, and may get an empty disk."""
    if not plugin.can_snapshot:  # guard: restore-needs-the-ability
        return reasons.snapshots.not_supported(plugin.id)
    if ignored := drivers.ignored_on_restore(plugin, changes):  # guard: restore-takes-the-edit
        return f"a restore by {plugin.provider} ignores a new {', '.join(ignored)}"
    return ""
