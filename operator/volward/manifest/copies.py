"""Checks that a volume's settings for snapshots, backups, restores and clones suit the volume."""

from collections.abc import Iterator, Mapping

from volward.manifest.document import Document
from volward.manifest.lint import DOT_NAMES, NAMESPACE
from volward.model.snapshot import volume_in
from volward.model.spec import Snapshots, Spec


def check(doc: Document, spec: Spec, own: Mapping[str, int], elsewhere: int) -> None:
    """Report the settings that do not suit this volume.

    `own` has the offsets of the file's own settings. A problem with a setting inherited from a
    volward.hcl is reported at the offset `elsewhere`.
    """
    is_host, snapshots = spec.key.type == "host", spec.settings.snapshots
    faults = _host_faults(spec) if is_host else _csi_faults(spec)
    for key, message in (*faults, *_restore_faults(spec)):
        if key in own:
            doc.error(own[key], message)
    backup = spec.settings.backup
    if is_host and "hooks" in own and spec.settings.hooks and not backup:
        doc.warn(own["hooks"], "a host volume's hooks run only around backups, and it has none")
    if backup and backup.stop_jobs and not spec.settings.restart_jobs:
        advice = 'name the jobs that may be stopped, as in restart_jobs = ["postgres"]'
        doc.warn(own.get("backup", elsewhere), f"stop_jobs stops no job yet; {advice}")
    if is_host and "snapshots" not in own and snapshots != Snapshots():
        cause = "volward.hcl asks for snapshots, and Nomad has none of host volumes"
        advice = "opt out with volward { snapshots {} }"
        if snapshots.before_change:
            advice = f"before_change blocks growth and recreates until you {advice}"
        doc.warn(elsewhere, f"{cause}; {advice}")


def _host_faults(spec: Spec) -> Iterator[tuple[str, str]]:
    settings, cause = spec.settings, "Nomad has no snapshots of host volumes"
    if settings.snapshots != Snapshots():
        yield "snapshots", f"{cause}; remove this block, or leave it empty"
    if settings.copy == "snapshot":
        yield "copy", f'{cause}; remove copy = "snapshot"'
    if settings.clone_from and settings.per_node:
        yield "clone_from", "clone_from does not go with per_node; remove one"
    elif settings.clone_from and (fault := _clone_fault(spec)):
        yield "clone_from", fault


def _restore_faults(spec: Spec) -> Iterator[tuple[str, str]]:
    if len(spec.settings.restore_from) > 1 and not spec.settings.is_set:
        yield "restore_from", "restore_from takes one name, except in a set"
    for other in filter(None, map(volume_in, spec.settings.restore_from)):
        if fault := _address_fault(spec, "restore_from", other):
            yield "restore_from", fault


def _csi_faults(spec: Spec) -> Iterator[tuple[str, str]]:
    if spec.settings.clone_from and (fault := _clone_fault(spec)):
        yield "clone_from", fault


def _address_fault(spec: Spec, setting: str, other: str) -> str:
    (source,) = spec.meant_by(other)
    if source.id in DOT_NAMES or not source.id.isprintable():
        return f"Nomad's API cannot address the ID in {setting}"
    if "/" in other and not NAMESPACE.fullmatch(source.namespace):
        return f"the namespace in {setting} has only letters, digits and -"
    return ""


def _clone_fault(spec: Spec) -> str:
    (source,) = spec.clone_sources
    if fault := _address_fault(spec, "clone_from", spec.settings.clone_from):
        return fault
    if source[:3] == spec.key[:3]:
        return "clone_from names this volume itself; name the one to copy"
    if spec.volume.clone_id or spec.volume.snapshot_id:
        other = "clone_id" if spec.volume.clone_id else "snapshot_id"
        return f"clone_from and {other} each name a source; remove one"
    if spec.declared_mode == "register":
        return 'clone_from is for a volume that is created; remove it, or set mode = "create"'
    return ""
