"""The reasons about CSI volumes: their create, growth, loss, rename and swap."""

import shlex
from collections.abc import Sequence
from datetime import timedelta

from volward.model.decision import Cause, Reason
from volward.model.entry import (
    Entry,
    Refusal,
)
from volward.model.intent import Intent
from volward.model.ops import OpFailure
from volward.model.units import moment, size
from volward.model.usage import Claim, in_use_by
from volward.model.volume import Key, Mode, Volume
from volward.plan.reasons import retired

# Create and register

AMBIGUOUS_MODE = Reason(
    "blocked",
    "ambiguous",
    "external_id equals id, so the file could mean a new disk or an existing one",
    'Add volward { mode = "create" } for a new disk, or mode = "register" for an existing one.',
)
NO_NAME = Reason("failed", "invalid", "Nomad creates no volume without a name", 'Add name = "…".')


def created(want: Volume) -> Reason:
    amount = f"{size(want.capacity_min)} " if want.capacity_min else ""
    sources = {"from snapshot": want.snapshot_id, "as a clone of disk": want.clone_id}
    origin = "".join(f", {how} {source}" for how, source in sources.items() if source)
    return Reason("ready", "new", f"{amount}on {want.plugin_id}{origin}")


def registered(want: Volume) -> Reason:
    return Reason("ready", "new", f"{want.external_id or 'a share'} on {want.plugin_id}")


def cannot_create(plugin: str) -> Reason:
    advice = (
        "Start the plugin's controller. "
        'Or, to use an existing disk, write its external_id and mode = "register".'
    )
    return Reason("blocked", "cannot_create", f"plugin {plugin} cannot create volumes", advice)


def name_taken(want: Volume, holder: Key, entry: Entry | None, owner: str) -> Reason:
    """Return why a disk name is not free. `entry` is the holder's, unless it has an `owner`."""
    retirement = entry.retirement if entry else None
    if holder.namespace != want.namespace:
        otherwise = "A volume cannot move to another namespace."
    elif owner:
        otherwise = f"That disk belongs to the volward named {owner}."
    elif retirement and retirement.cause != "delete":
        otherwise = (
            f"Or bring that disk back with volward retired restore {holder}, "
            f"or delete it with volward retired purge {holder}"
        )
    else:
        former = retirement.former_id if retirement else holder.id
        otherwise = f'If this is that volume, add renamed_from = "{former}".'
    text = f"{holder} has a disk named {want.name} on {want.plugin_id}, and they would share it"
    return Reason("blocked", "name_taken", text, f"Choose another name. {otherwise}")


def same_name(other: Key, file: str, plugin: str, name: str) -> Reason:
    text = f"would share a disk with {other} ({file}): {name} on {plugin}"
    return Reason("failed", "name_taken", text, "Give each its own name.")


def answered_with(disk: Volume) -> str:
    return f"the plugin answered with disk {disk.external_id}, which is not new"


def not_new(message: str) -> Reason:
    advice = (
        "Give it a shorter name, since some plugins keep as few as 20 characters and a recreate "
        "adds 11, or a subDir of its own. Or revert the edit."
    )
    return Reason("blocked", "shared_disk", message, advice)


def wrong_disk_in_use(message: str, claims: Sequence[Claim]) -> Reason:
    text = f"{message}, and it is {in_use_by(claims)}"
    return Reason("blocked", "shared_disk", text, "Stop that job now.", tuple(claims))


# Update

UNKNOWN_FLAGS = Reason(
    "blocked",
    "no_consent",
    "an update would erase its mount flags, which Nomad does not show",
    "Write mount_flags into the file, and take mount_options out of ignore.",
)


def job_is_starting(claims: Sequence[Claim]) -> Reason:
    text = f"about to be {in_use_by(claims)}; it grows once that has started"
    return Reason("waiting", "in_use", text, claims=tuple(claims))


def claim_lost(claims: Sequence[Claim], namespace: str) -> Reason:
    text = (
        f"it is {in_use_by(claims)}, but Nomad has dropped that claim, as it does during a slow "
        "growth, so a second writer can mount the volume"
    )
    stops = (f"nomad alloc stop -namespace={namespace} {claim.id}" for claim in claims[:5])
    advice = f"Have Nomad replace the allocation, which claims the volume anew: {'; '.join(stops)}"
    return Reason("failed", "claim_lost", text, advice, tuple(claims))


# Restore

OTHER_STORAGE = Reason("ready", "edited", "the file names other storage")


def declared_again(retired: Key) -> Reason:
    text = f"declared again within its grace: its disk comes back from {retired.id}"
    return Reason("ready", "declared_again", text)


def vanished(disk: Volume, *, may_start_empty: bool) -> Reason:
    text = f"it vanished from Nomad; its own disk {disk.external_id} comes back"
    if may_start_empty:
        text += ", or an empty one if the plugin has lost it"
    return Reason("ready", "vanished", text)


def made_anew(*, has_snapshots: bool) -> Reason:
    text = "it was created again outside volward, so it is empty if its disk had been deleted"
    kept = "; its earlier snapshots are kept until deleted by hand" * has_snapshots
    return Reason("ready", "vanished", text + kept)


def imported(disk: Volume) -> Reason:
    return Reason("ready", "vanished", f"imported; its disk {disk.external_id} is registered again")


def imported_and_gone(disk: Volume) -> Reason:
    text = f"not registered again: the plugin has no {disk.external_id}. The ledger keeps its entry"
    return Reason("ready", "disk_lost", text)


IMPORTED_SWAP_GOES_ON = Reason("ready", "restored", "imported while its disks were being swapped")


def imported_in_mid_swap(key: Key, intent: Intent) -> Reason:
    new = intent.new.external_id or f"the one named {intent.new.name}" if intent.new else "none"
    text = (
        f"the export was made during a {intent.action}, so the latest data may be on "
        f"{intent.old.external_id} or on {new}"
    )
    advice = (
        f"Stop the loop, run volward state forget {shlex.quote(str(key))}, and register "
        "the right disk with nomad volume register, or import a later export."
    )
    return Reason("blocked", "ambiguous", text, advice)


def disk_gone(disk: Volume, mode: Mode) -> Reason:
    text = f"it vanished from Nomad, and the plugin no longer has {disk.external_id}"
    advice = (
        "Bring the storage back, or name other storage."
        if mode == "register"
        else 'Bring the disk back, or remove recreate = "never" to get an empty one.'
    )
    return Reason("blocked", "disk_lost", text, advice)


def lost_with_snapshots(disk: Volume, offers: str) -> Reason:
    text = f"it vanished from Nomad, and the plugin does not find {disk.external_id}"
    return Reason("blocked", "disk_lost", text, offers)


def loss_unconfirmed(disk: Volume, failure: OpFailure, offer: str) -> Reason:
    text = (
        f"it vanished from Nomad, and {disk.external_id} cannot be registered, "
        f"which does not prove that it is gone: {failure.message}"
    )
    advice = f"Check the plugin and its storage; the disk comes back once it is found. {offer}"
    return Reason("blocked", "disk_lost", text, advice)


# Rename

RENAMED = Reason("ready", "renamed", "the same disk under a new ID")


def renamed_from_removed(retired: Key) -> Reason:
    return Reason("ready", "renamed", f"its disk comes back from {retired.id}, under a new ID")


def _no_rename(cause: Cause, text: str) -> Reason:
    return Reason("blocked", cause, text, "Resolve that conflict, or remove renamed_from.")


def former_is_declared(former: Key) -> Reason:
    return _no_rename("ambiguous", f"{former} is still declared")


def former_has_owner(former: Key, name: str) -> Reason:
    return _no_rename("other_owner", f"{former} belongs to the volward named {name}")


def former_is_in_swap(former: Key, intent: Intent) -> Reason:
    text = f"{former} is in the middle of a {intent.action}, which is ended first"
    return Reason("waiting", "in_progress", text)


def both_exist(key: Key, former: Key) -> Reason:
    return _no_rename("ambiguous", f"{key} and {former} both exist, with different disks")


def former_is_elsewhere(former: Key, plugin: str) -> Reason:
    return _no_rename("cannot_copy", f"{former} is on plugin {plugin}")


# Swap and removal

DEREGISTERED = Reason("ready", "removed", "the storage is not touched")
NEEDS_ITS_FILE = Reason(
    "waiting",
    "secret_missing",
    "its change was left half way, and it takes the secrets in its file to go on",
    "Run volward apply with that file as PATH.",
)


def create_unfinished(volume: Volume) -> Reason:
    text = f"never came into Nomad; if {volume.plugin_id} has a disk named {volume.name}, it stays"
    return Reason("ready", "removed", text)


def swap(intent: Intent) -> Reason:
    kept = f"is kept as {intent.retired_id}"
    if intent.action == "delete":
        return Reason("ready", "removed", f"its disk {kept} until its grace ends, then deleted")
    if intent.action == "restore":
        other = f"; the one in its place {kept}" if intent.retired_id else ""
        return Reason("ready", "restored", retired.RESTORED.text + other)
    if intent.restore_from:
        saved = "backup" if intent.backup else "snapshot"
        present = f"; the present disk {kept}" if intent.retired_id else ""
        return Reason("ready", "edited", f"a new disk from the {saved}{present}")
    if intent.vacant:
        return Reason(
            "ready", "new", f"a copy of {intent.old.key} on {(intent.new or intent.old).plugin_id}"
        )
    if not intent.retired_id:
        text = "deregistered and registered again; the storage is not touched"
    elif intent.discard:
        text = f"starts empty; the old disk {kept} until its grace ends"
    else:
        text = f"a copy with the data; the old disk {kept}"
    return Reason("ready", "edited", text)


def folder_taken(holder: Key) -> Reason:
    text = f"needs a new disk, and subDir would put that in the folder of {holder}"
    advice = "Give it a subDir that no disk has, in the same edit, or revert the edit."
    return Reason("blocked", "shared_disk", text, advice)


def spare_id_goes_first(spare: Key) -> Reason:
    return Reason("ready", "in_turn", f"after its disk has lost the second ID {spare.id}")


def copying(intent: Intent, failure: OpFailure | None) -> Reason:
    assert intent.build
    work = "copying" if intent.source.means else "making the new disk"
    said = f"; {failure.message}" if failure and failure.is_busy else ""
    meanwhile = "" if intent.vacant else ", while the old disk keeps its ID"
    text = f"{work} since {moment(intent.build.since)}{meanwhile}{said}"
    return Reason("waiting", "copying", text, settling=True)


def timed_out(failure: OpFailure, timeout: float) -> str:
    return f"not done within --copy-timeout ({timedelta(seconds=timeout)}): {failure.message}"


def not_set_aside(failure: OpFailure) -> str:
    return f"the disk cannot be set aside under a second ID: {failure.message}"


def swap_refused(refusal: Refusal) -> Reason:
    return Reason("failed", "call_failed", refusal.message)
