"""Every reason that a plan can give, each with its state, cause and sentence.

The common reasons are here. Each subject, such as backups, has a module in this package.
"""

import math
import shlex
from collections.abc import Sequence
from datetime import datetime

from volward.model.decision import Cause, Change, Reason, State
from volward.model.entry import Refusal
from volward.model.errors import Fault
from volward.model.freeze import Freeze
from volward.model.history import Commit
from volward.model.ops import Call, OpFailure
from volward.model.schedule import Window
from volward.model.sources import Empty, Source
from volward.model.spec import Spec, Unsettled
from volward.model.units import duration, moment, size, size_in_a_file
from volward.model.usage import Claim, in_use_by
from volward.model.volume import Key, Volume
from volward.plan.reasons import (
    backups,
    change,
    copy_job,
    csi,
    growth,
    host,
    jobs,
    retired,
    retype,
    snapshots,
)

__all__ = [
    "backups",
    "change",
    "copy_job",
    "csi",
    "growth",
    "host",
    "jobs",
    "retired",
    "retype",
    "snapshots",
]

IN_SYNC = Reason("in_sync", "", "")
PAUSED = Reason("paused", "", "")
GIVEN_UP = "no file asks for it any more, and the volume is as it was"
NEW_SOURCE = "If these files are the right ones, run once with --new-source."
NEW_ENVIRONMENT = (
    "To accept this run's environment, read diff --new-source, then apply once with that flag."
)

# Before any rule of a volume's type


def unreadable(why: str) -> Reason:
    return Reason("failed", "unreadable", why)


def no_namespace(namespace: str) -> Reason:
    advice = f"Correct the file's namespace, or create it: nomad namespace apply {namespace}"
    return Reason("blocked", "no_namespace", f"namespace {namespace} does not exist", advice)


def first_environment(differing: Key, name: str) -> Reason:
    run = f"environment {name}" if name else "no --environment"
    text = f"nothing is applied yet, this run has {run}, and {differing} differs from its file"
    return Reason("blocked", "untrusted_source", text, NEW_ENVIRONMENT)


def other_owner(name: str, environment: str = "") -> Reason:
    advice = (
        'To hand it over, give its file there on_remove = "retain", and apply that. '
        f"Then remove that file, and apply with --name {name} --prune."
    )
    advice = f"Is --name {name} missing? {advice}" if environment else advice
    return Reason("blocked", "other_owner", f"it belongs to the volward named {name}", advice)


def another_environments_disk(other: Key, owner: str) -> Reason:
    text = f"it would share its storage with {other}, which belongs to the volward named {owner}"
    advice = "In this environment's block, give it storage of its own, or set skip = true."
    return Reason("blocked", "shared_disk", text, advice)


def unrecorded_edit(edit: Commit, *, is_imported: bool) -> Reason:
    if is_imported:
        text = f"the imported ledger is older than {_commit(edit)}, "
        text += "which may have given it another disk"
        advice = (
            "To keep the newest data, run volward state forget with this volume's ID, and import "
            "a later export. If the export's disk is the right one, run once with --new-source."
        )
    else:
        text = (
            f"the ledger has no record of it, and {_commit(edit)} may have given it another disk, "
            "so a create could get an older or an empty one"
        )
        advice = (
            "If a ledger was lost, run volward state import with an export of it. "
            "If this is its first apply here, run once with --new-source."
        )
    return Reason("blocked", "ledger_lost", text, f"{advice} That lets every such volume go ahead.")


def despite_unrecorded_edit(edit: Commit) -> str:
    return f"by --new-source, although {_commit(edit)} may have given it a disk with newer data"


def _commit(edit: Commit) -> str:
    return f"commit {edit.id[:12]}" + (f" ({edit.subject})" if edit.subject else "")


def cannot_resolve(references: str) -> Reason:
    return secret_missing(f"cannot resolve {references}")


def secret_missing(references: str) -> Reason:
    return Reason("failed", "secret_missing", references)


# Claims and plugins


def in_use(claims: Sequence[Claim], namespace: str) -> Reason:
    commands = {
        shlex.join(["nomad", *claim.remedy[:-1], f"-namespace={namespace}", claim.remedy[-1]])
        for claim in claims
        if claim.remedy
    }
    advice = (
        f"It goes ahead once the volume is free. To free it: {'; '.join(sorted(commands)[:5])}"
        if commands
        else ""
    )
    ends = [claim.until for claim in claims] or [math.inf]
    return Reason(
        "waiting",
        "in_use",
        in_use_by(claims),
        advice,
        tuple(claims),
        until=min(ends),
        settling=max(ends) < math.inf,
        needs_it_free=True,
    )


def plugin_down(trouble: str, advice: str = "") -> Reason:
    return Reason("waiting", "plugin_down", trouble, advice)


# Changes in place

UPDATED = Reason("ready", "edited", "")


def grows(have: Volume, least: int) -> Reason:
    before = have.capacity or have.capacity_min
    text = f"{size(before) if before else 'no size'} -> {size(least)}, cannot be undone"
    return Reason("ready", "edited", text)


def undersized(want: Volume, have: Volume) -> Reason:
    text = f"{size(want.capacity_min)} was asked for, but the plugin reports {size(have.capacity)}"
    advice = "Nomad will not ask the plugin again for the same sizes; change either one to retry."
    return Reason("failed", "cannot_expand", text, advice)


def cannot_expand(plugin: str, have: Volume) -> Reason:
    text = f"plugin {plugin} cannot expand a disk of {size(have.capacity)}"
    advice = 'Revert the size, or grow the disk by hand and add ignore = ["capacity_min"].'
    return Reason("blocked", "cannot_expand", text, advice)


def over_max_capacity(asked: int, limit: int) -> Reason:
    text = f"{size(asked)} is more than max_capacity, which is {size(limit)}"
    advice = "Correct the size or, if it is meant, set a higher max_capacity in this file."
    return Reason("blocked", "max_capacity", text, advice)


def costly_growth(have: int, asked: int) -> Reason:
    text = f"{size(asked)} is {asked / have:,.0f} times its size, and a disk never shrinks"
    line = f'volward {{ max_capacity = "{size_in_a_file(asked)}" }}'
    return Reason(
        "blocked", "max_capacity", text, f"Correct the size or, if it is meant, add:\n{line}"
    )


def large_growth(have: int, asked: int) -> str:
    return (
        f"warning: {size(asked)} is {asked / have:,.0f} times its size, and a disk never shrinks; "
        "set max_capacity to have a mistyped size blocked"
    )


# Consent to a recreate. Each `offer` is the line that would give it.


def token_offer(spec: Spec, token: str, lead: str = "To start empty") -> str:
    if spec.settings.recreate == "never":
        return 'While recreate = "never", nothing replaces it.'
    return token_line(spec, token, lead)


def token_line(spec: Spec, token: str, lead: str) -> str:
    if spec.member_of:
        tokens = ", ".join(f'"{each}"' for each in (*spec.settings.discard_once, token))
        return f"{lead}, add:\nvolward {{ discard_once = [{tokens}] }}"
    return f'{lead}, add:\nvolward {{ discard_once = "{token}" }}'


def cannot_shrink(have: Volume, offer: str) -> Reason:
    real = size(have.capacity)
    advice = f'Raise capacity_max to {real} or more, or add copy = "job" to move the files. {offer}'
    return Reason("blocked", "cannot_shrink", f"the disk has {real} and cannot shrink", advice)


def describes_discarded(retired_ids: str, offer: str) -> Reason:
    text = "the file describes a disk that was discarded, and is still kept"
    advice = f"To get it back, run:\nvolward retired restore {retired_ids}\n {offer}"
    return Reason("blocked", "no_consent", text, advice)


def differed_at_adoption(changes: Sequence[Change], offer: str) -> Reason:
    text = "it differed from the file before volward knew it, and cannot change in place"
    return Reason("blocked", "no_consent", text, f"{_match_or_ignore(changes)} {offer}")


def differs_without_edit(changes: Sequence[Change], offer: str) -> Reason:
    text = "the live volume differs where the file was not edited, and cannot change in place"
    return Reason("blocked", "no_consent", text, f"{_match_or_ignore(changes)} {offer}")


def _match_or_ignore(changes: Sequence[Change]) -> str:
    names = ", ".join(sorted({f'"{change.setting}"' for change in changes}))
    return f"Make the file match, or add ignore = [{names}]."


def then_recreated(source: Source | None) -> str:
    is_empty = isinstance(source, Empty)
    return "then a recreate, which starts empty" if is_empty else "then a recreate is due"


def never_recreated(offer: str) -> Reason:
    advice = f"Revert the edit. {offer}"
    return Reason("blocked", "no_consent", "this cannot change in place", advice)


def cannot_copy(needs: str, why: str, offer: str) -> Reason:
    advice = f"Revert the edit, or set paused = true and migrate the data by hand. {offer}"
    if copy_job.lacks_only_an_image(why):  # a missing flag is no reason to give up the data
        advice = f"{copy_job.SET_IMAGE} Or revert the edit."
    return Reason("blocked", "cannot_copy", f"needs a new {needs}, and {why}", advice)


def not_a_copy(new: Key, source: Key, why: str) -> Reason:
    """Return why a `clone_from`, or a `renamed_from` of the other type, cannot be copied."""
    return (snapshots.cannot_clone if source.type == new.type else retype.cannot_copy)(source, why)


def shared_disk(others: Sequence[Key], advice: str) -> Reason:
    text = f"its disk is shared with {', '.join(map(str, others))}"
    return Reason("blocked", "shared_disk", text, advice)


def take_one_away(have: Volume) -> str:
    if have.type == "csi":
        command = f"nomad volume deregister -namespace={have.namespace} ID"
        return f"Deregister one of them, which keeps the disk: {command}"
    return "Move the other volume's data out of that folder, or remove that volume first."


def source_of(dependent: Key) -> Reason:
    text = f"{dependent} has yet to get its data from this volume"
    return Reason("waiting", "in_turn", text, f"It goes ahead once {dependent} is in sync.")


def retired_source(dependent: Key) -> Reason:
    text = f"{dependent} names this retired disk as the source of its data"
    advice = (
        "To carry that out, declare the removed volume again until the new one is in sync. "
        f"Otherwise take the source out of the file of {dependent}."
    )
    return Reason("blocked", "ambiguous", text, advice)


NO_CONSENT_TO_DELETE = Reason(
    "blocked",
    "no_consent",
    "the ledger records no consent to delete this disk",
    "If the disk may go, find it with volward retired list, and purge it.",
)


def stale_checkout(why: str) -> Reason:
    return Reason(
        "blocked", "untrusted_source", why, f"Pull first, to get the newest files. {NEW_SOURCE}"
    )


def refused_before(refusal: Refusal, offer: str = "") -> Reason:
    if refusal.is_of_copy_method:
        return cannot_copy("disk", f"its copy failed: {refusal.message}", offer)
    if refusal.obstacle in ("too_small", "job_failed", "empty_source", "cannot_carry"):
        return copy_job.refused_before(refusal, offer)
    if refusal.obstacle == "not_new":
        return csi.not_new(refusal.message)
    if refusal.until is None:
        advice = "The old disk is back in place. Revert the edit; any other change tries again."
        return Reason("failed", "call_failed", refusal.message, advice)
    advice = f"The old disk is in place. {copy_job.TRIED_AGAIN}; revert the edit to stop that."
    return Reason("blocked", "call_failed", refusal.message, advice, until=refusal.until)


def replaced_by_hand(had: Volume, have: Volume, offers: str) -> Reason:
    text = (
        f"its disk was replaced outside volward: it had {had.storage[1]}, "
        f"and now has {have.storage[1]}, which may be empty"
    )
    drop = shlex.join([f"-namespace={have.namespace}", have.id])
    back = f"If the old disk still exists, it comes back after: nomad volume deregister {drop}\n"
    return Reason("blocked", "disk_lost", text, back * (have.type == "csi") + offers)


def source_was_replaced(source: Key) -> Reason:
    text = f"the disk of {source}, which it is to be a copy of, was replaced outside volward"
    advice = f"Keep the file of {source}, and follow the advice for that volume first."
    return Reason("blocked", "disk_lost", text, advice)


def new_disk_accepted(have: Volume) -> Reason:
    return Reason("ready", "edited", f"goes on with {have.storage[1]}, made outside volward")


def starts_empty(lost: str) -> Reason:
    return Reason("ready", "disk_lost", f"its disk {lost} is gone, so an empty one takes its place")


# Removal

NO_GRACE = "its grace is 0, so the old disk is DELETED as soon as it is retired"
RETAINED = Reason("ready", "removed", "leaves the ledger; it stays as it is")


def already_gone(disk: Volume) -> Reason:
    text = f"leaves the ledger; Nomad no longer has its disk {disk.external_id or disk.host_path}"
    return Reason("ready", "removed", text)


def _not_removed(cause: Cause, why: str, advice: str) -> Reason:
    return Reason("blocked", cause, f"not removed: {why}", advice)


def removed_by_other_source(why: str) -> Reason:
    return _not_removed("untrusted_source", why, NEW_SOURCE)


def removed_by_stale_checkout(why: str) -> Reason:
    return _not_removed("untrusted_source", why, stale_checkout(why).advice)


def pruning_is_off(key: Key, others: int = 0, is_skipped: bool = False) -> str:
    volumes = f"{key} and {others:,} more stay" if others else f"{key} stays"
    how = "skipped" if is_skipped else "removed"
    return f"file {how}; pruning is off, so {volumes} in Nomad and in the ledger"


NO_FILES = _not_removed(
    "untrusted_source",
    "there is no volume file at all",
    "Keep one file, or remove the last volume by hand.",
)


def removal_not_committed(path: str) -> Reason:
    advice = "Commit it, or bring the file back with git checkout."
    return _not_removed("untrusted_source", f"the change to {path} is not committed", advice)


def disk_name_wanted(heir: Key) -> Reason:
    why = f"{heir} asks for a disk of the same name"
    return _not_removed("ambiguous", why, f"Follow the advice for {heir} first.")


def may_be_in_opaque_file(file: str) -> Reason:
    why = f"{file} is encrypted or not in git itself, and may declare it"
    return _not_removed("ambiguous", why, "Exclude that file, if it is no volume file.")


def file_declares_another(key: Key, path: str) -> Reason:
    how = "add renamed_from" if key.type == "csi" else "revert the edit"
    advice = f"If that is the same volume, {how}. If not, give the file a new name."
    why = f"{path} is still there, and declares another volume"
    return _not_removed("ambiguous", why, advice)


# What holds back a decision that has been made

_AFTER_FAULT: dict[Fault, tuple[State, Cause]] = {
    Fault.WAITING: ("waiting", "plugin_down"),
    Fault.IN_USE: ("waiting", "in_use"),
    Fault.UNFIT: ("waiting", "no_node"),
    Fault.NO_ROOM: ("waiting", "no_room"),
    Fault.DENIED: ("failed", "denied"),
}


def op_failed(failure: OpFailure, *, underway: bool) -> Reason:
    state, cause = _AFTER_FAULT.get(failure.fault, ("failed", "call_failed"))
    if underway and failure.fault is Fault.NO_ROOM:
        state = "failed"
    return Reason(state, cause, failure.message, until=failure.retry_at)


def not_grown_in_use(failure: OpFailure, holders: Sequence[Claim]) -> Reason:
    text = f"{in_use_by(holders)}, and the plugin or Nomad refuses to grow it: {failure.message}"
    claims, until = tuple(holders), failure.retry_at
    return Reason("waiting", "in_use", text, claims=claims, until=until, needs_it_free=True)


def not_grown_though_free(failure: OpFailure) -> Reason:
    text = f"no job has it, and the plugin still refuses to grow it: {failure.message}"
    advice = "Look at the disk in the storage system. Some cannot grow a disk that has a snapshot."
    return Reason("failed", "cannot_expand", text, advice, until=failure.retry_at)


def unanswered(call: Call, step: Reason) -> Reason:
    if step.cause == "copying":
        return Reason("waiting", "copying", step.text, until=call.until, settling=True)
    text = f"the {call.op} of {call.target}, sent at {moment(call.sent)}, has no answer yet"
    return Reason("waiting", "in_progress", text, until=call.until, settling=True)


def plugin_busy(calls: Sequence[Call]) -> Reason:
    text = f"plugin {calls[0].plugin_id} has not answered {len(calls)} calls yet"
    until = min(call.until for call in calls)
    return Reason("waiting", "in_progress", text, until=until, settling=True)


def unsettled(files: Unsettled, until: float) -> Reason:
    text = {
        "read_once": "the files are read once more, in a moment",
        "changed": "the files have changed since they were read",
        "git_at_work": f"git is at work on the files: {files.evidence} exists",
    }[files.cause]
    advice = "Let git finish, or abort what it began." if files.cause == "git_at_work" else ""
    settling = files.cause == "read_once"
    return Reason("waiting", "unsettled", text, advice, until=until, settling=settling)


def over_the_limit(count: int, limit: int) -> Reason:
    text = f"one of {count} recreates and removals, and the limit is {limit}"
    advice = f"If they are all meant, run with --max-destroy {count}."
    return Reason("blocked", "max_destroy", text, advice)


def outside_window(window: Window, opens: float) -> Reason:
    local = datetime.fromtimestamp(opens, window.schedule.zone)
    text = f"its window opens at {local:%Y-%m-%d %H:%M %Z}, for {duration(window.duration)}"
    return Reason("waiting", "window", text, until=opens)


def frozen(freeze: Freeze) -> Reason:
    return Reason("waiting", "frozen", str(freeze), until=freeze.until or math.inf)


def after_member(ahead: Key, state: State) -> Reason:
    return Reason(state, "in_turn", f"after {ahead}")


def after_failed_member(ahead: Key) -> Reason:
    return Reason("waiting", "in_turn", f"after {ahead}, which failed")


LOCKED = Reason("waiting", "locked", "another volward holds the write lock")


def stop_needs_newest_files(job: str, why: str) -> Reason:
    return stale_checkout(f"job {job} is not stopped: {why}")
