"""The one gate before every delete. Nothing else makes an op that erases a disk or a snapshot.

A disk is deleted only with consent, while nothing uses it, while no other volume has data in it,
and while no file or change still needs it as a source. Just before the call, `apply` checks again
which jobs use the disk and which volumes share it.
"""

from typing import Literal, assert_never

from msgspec.structs import replace

from volward.model.backup import Backup
from volward.model.backup_run import VerifyRun
from volward.model.decision import Reason
from volward.model.entry import Abandoned, SetAside
from volward.model.live import Live
from volward.model.ops import Delete, DeleteSnapshot
from volward.model.probes import is_probe
from volward.model.snapshot import Snapshot
from volward.model.usage import Claim
from volward.model.volume import Key, Volume
from volward.plan import reasons
from volward.plan.inputs import PlanInputs

Consent = Literal[
    "grace_ended",  # a file gave the disk up, and nobody has taken that back in time
    "purge_command",  # a person ran `retired purge`
    "given_up",  # volward made the disk for a change that did not go through
    "probe",  # volward made the empty volume to test constraints
]


def authorize(
    inputs: PlanInputs, live: Live, consent: Consent, entry: SetAside | None = None
) -> Delete | Reason:
    """Return the op that erases this disk, or why it must stay. `entry` is the disk's own."""
    have = live.volume
    if not _is_consented(inputs, have, consent, entry):  # guard: delete-needs-consent
        return reasons.NO_CONSENT_TO_DELETE
    if others := _sharers(inputs, have):  # guard: shared-is-not-deleted
        return reasons.shared_disk(others, reasons.take_one_away(have))
    if waiting := _dependents(inputs, have, entry):  # guard: source-is-not-deleted
        return reasons.retired_source(waiting[0])
    if claims := _users(inputs, live, entry):  # guard: used-is-not-deleted
        return reasons.in_use(claims, have.namespace)
    return Delete(have, jobs_count=entry is None or have.key.id == entry.key.id)


def authorize_snapshot(
    inputs: PlanInputs, snapshot: Snapshot, with_secrets: Volume
) -> DeleteSnapshot | Reason:
    """The op that erases this snapshot, or why it may not be erased."""
    needed = snapshot_is_needed(inputs, snapshot)
    return needed or DeleteSnapshot(with_secrets, snapshot.name, snapshot.snapshot_id)


def snapshot_is_needed(inputs: PlanInputs, snapshot: Snapshot) -> Reason | None:
    """Why a restore still needs this snapshot, if so."""
    if snapshot.snapshot_id in inputs.snapshots_being_restored:  # guard: source-of-a-build-stays
        return reasons.snapshots.still_needed(snapshot)
    asked = inputs.restores.by_name if snapshot.is_usable else {}
    naming = asked.get(snapshot.name) or asked.get(snapshot.point)
    if naming:  # guard: named-snapshot-is-spared
        return reasons.snapshots.named_by_restore(min(naming))
    return None


def backup_is_needed(inputs: PlanInputs, backup: Backup) -> Reason | None:
    """Why a restore or a verification still needs this backup, if so.

    No other check precedes a backup's delete.
    """
    asked = inputs.restores.by_name
    if naming := asked.get(backup.name) or asked.get(backup.point):  # guard: named-backup-is-spared
        return reasons.snapshots.named_by_restore(min(naming))
    restored = (entry.intent.backup for entry in inputs.swaps.values())
    runs = inputs.backups.runs_of(backup.volume)
    tested = (r.backup for r in runs if isinstance(r, VerifyRun) and r.state != "failed")
    if any(each and each.name == backup.name for each in (*restored, *tested)):
        return reasons.backups.BEING_RESTORED
    return None


def _is_consented(
    inputs: PlanInputs, have: Volume, consent: Consent, entry: SetAside | None
) -> bool:
    if entry is None:
        return consent == "probe" and is_probe(have)
    retirement = entry.retirement
    match consent:
        case "grace_ended":
            has_ended = retirement.expires is not None and retirement.expires <= inputs.now
            return entry.holds(have) and (has_ended or retirement.doomed)
        case "purge_command":
            return entry.holds(have)
        case "given_up":
            return isinstance(entry, Abandoned)
        case "probe":
            return False
        case _:
            assert_never(consent)


def _sharers(inputs: PlanInputs, have: Volume) -> list[Key]:
    vanished = inputs.in_service_on(have) if have.type == "csi" else ()
    return list(dict.fromkeys((*inputs.sharers(have), *vanished)))


def _dependents(inputs: PlanInputs, have: Volume, entry: SetAside | None) -> list[Key]:
    """Return the volumes that need this disk as a source.

    Files can still name a removed volume's disk by its former ID, but not a replaced disk.
    """
    was_removed = entry and entry.retirement.cause == "delete"
    return inputs.dependents.of(have, entry.former_key if entry and was_removed else None)


def _users(inputs: PlanInputs, live: Live, entry: SetAside | None) -> list[Claim]:
    have, usage = live.volume, inputs.usage(live.volume.namespace)
    if have.type == "csi" or entry is None:
        return live.claims(usage)
    # A node goes on reporting a retired volume under its old name, until another volume takes that.
    name = entry.former_key.id
    claims = replace(live, volume=replace(have, name=entry.key.id)).claims(usage)
    if isinstance(entry, Abandoned) or inputs.is_name_taken(have, name):
        return claims
    return claims + usage.holders(replace(have, name=name))
