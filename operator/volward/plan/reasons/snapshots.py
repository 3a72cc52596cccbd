"""The reasons and notes that have to do with snapshots, `restore_from` and `clone_from`."""

import json
import math
from collections.abc import Sequence

from volward.model.backup import Backup
from volward.model.decision import Cause, Reason
from volward.model.entry import Refusal
from volward.model.ops import OpFailure
from volward.model.point import Point
from volward.model.snapshot import Snapshot, name_in
from volward.model.take import Take
from volward.model.units import age, duration, moment, size
from volward.model.volume import Key
from volward.plan.reasons import copy_job

_SHOWN = 10  # names in one sentence
_ONE_MOMENT = 60.0
_Saved = Snapshot | Backup

# Taking a snapshot

STEP = Reason("ready", "snapshot", "")
NOT_READY = Reason("waiting", "snapshot", "it is not ready yet", settling=True)
IN_TURN = Reason("waiting", "snapshot", "the plugin is taking another snapshot", settling=True)
NO_SOURCE = Reason("blocked", "no_source", "Nomad no longer has the disk to take it from")
GIVEN_UP = Reason("failed", "snapshot", "another volward gave it up before it was ready")
FIRST_IS_DUE = "its first scheduled snapshot is due"
TAKEN_FIRST = "a snapshot is taken first, and this waits until that is ready"


def not_supported(plugin: str) -> str:
    return f"plugin {plugin} cannot take a snapshot"


def no_schedule(plugin: str) -> Reason:
    advice = "Remove the schedule. If a volward.hcl gives it, add: volward { snapshots {} }"
    return Reason("blocked", "cannot_snapshot", not_supported(plugin), advice)


def schedule_waits(trouble: str) -> Reason:
    return Reason("waiting", "plugin_down", f"a scheduled snapshot is due, and {trouble}")


def schedule_fails(snapshot: Snapshot, error: str) -> Reason:
    return Reason("failed", "snapshot", f"scheduled snapshot {snapshot.name} fails: {error}")


def unprotected(why: str) -> Reason:
    advice = "To go ahead without a snapshot, set before_change = false."
    return Reason("blocked", "cannot_snapshot", f"needs a snapshot first, and {why}", advice)


def awaited(snapshot: Snapshot) -> Reason:
    text = f"until snapshot {snapshot.name}, asked for at {moment(snapshot.asked)}, is ready"
    return Reason("waiting", "snapshot", text, settling=True)


def awaited_fails(snapshot: Snapshot, error: str) -> Reason:
    text = f"needs snapshot {snapshot.name} first, which fails: {error}"
    advice = "It is asked for again, and the change follows once it is ready."
    if snapshot.kind == "before_change":
        advice += f" {unprotected('').advice}"
    return Reason("blocked", "cannot_snapshot", text, advice)


# Takes


def take_fails(take: Take) -> Reason:
    return Reason("failed", _cause(take), f"no scheduled snapshot was taken: {take.error}")


def take_backs_off(failure: OpFailure) -> Reason:
    return Reason("failed", "snapshot", failure.message, until=failure.retry_at)


def after_is_owed(take: Take) -> Reason:
    advice = "The after hook is tried again until it succeeds, or a later point does."
    text = f"its job may still be paused for the snapshot of {moment(take.began)}: {take.error}"
    return Reason("failed", "hook_failed", text, advice)


def hooks_have_not_ended(take: Take) -> str:
    return f"its job may be paused: the hooks that began at {moment(take.began)} have not ended"


def after_take(take: Take, until: float = math.inf) -> Reason:
    text = f"after the snapshots and hooks that began at {moment(take.began)}"
    return Reason("waiting", "snapshot", text, until=until, settling=not take.after_has_failed)


def after_spoiled(snapshot: Snapshot) -> Reason:
    text = f"until the plugin has answered for snapshot {snapshot.name}, which is given up"
    return Reason("waiting", "snapshot", text, settling=not snapshot.error)


def after_mate(mate: Key, why: str, *, settling: bool = False) -> Reason:
    text = f"its snapshot is taken with that of {mate}, which {why}"
    return Reason("waiting", "snapshot", text, settling=settling)


def after_is_unknown(named: Key) -> Reason:
    text = f"its snapshot is to come after that of {named}, which is no CSI volume of these files"
    return Reason("blocked", "cannot_snapshot", text, "Correct `after` in the snapshots block.")


def order_is_a_circle(volumes: Sequence[Key]) -> Reason:
    names = ", ".join(key.id for key in volumes[:_SHOWN])
    text = f"the snapshots of {names} are to come after one another in a circle"
    return Reason("blocked", "cannot_snapshot", text, "Remove `after` from one of their files.")


def _cause(take: Take) -> Cause:
    return "hook_failed" if take.by_hook else "snapshot"


# Deleting a snapshot


def not_deleted(snapshot: Snapshot) -> str:
    return f"snapshot {snapshot.name} is not deleted: {snapshot.error}"


def pruned(keep: int, snapshots: Sequence[Snapshot]) -> str:
    return f"keep = {keep} deletes for good: {_names(snapshots)}"


def misdated(snapshots: Sequence[Snapshot]) -> str:
    return f"dated in the future, so the schedule and keep pass over: {_names(snapshots)}"


def not_pruned(why: str) -> str:
    return f"keep deletes no snapshot: {why}"


def still_needed(snapshot: Snapshot) -> Reason:
    text = f"a new disk for {snapshot.volume} is being made from it"
    return Reason("blocked", "in_progress", text, "Run volward apply first.")


NEEDS_ITS_FILE = Reason(
    "failed",
    "secret_missing",
    "it takes the secrets in its volume's file",
    "Give that file as PATH.",
)


def may_die_with_disk(snapshots: Sequence[Snapshot]) -> str:
    return (
        f"some plugins delete a disk's snapshots with it, so the disk is kept for as long as it "
        f"has any: {_names(snapshots)}"
    )


def purge_takes_snapshots(snapshots: Sequence[Snapshot]) -> Reason:
    text = f"some plugins delete a disk's snapshots with it, and it has {_names(snapshots)}"
    advice = "Run volward snapshot delete on each, or purge with --despite-snapshots."
    return Reason("blocked", "no_consent", text, advice)


# restore_from


_HOOKS = {
    "ran": "its hooks ran",
    "idle": "no allocation ran then, so no hook was needed",
    "": "no hooks ran",
}


def restores(point: Point[_Saved], snapshot: _Saved, volume: Key, now: float) -> str:
    what = f"point {point.name}" if point.size > 1 else f"{_noun(snapshot)} {snapshot.name}"
    what += f" of {snapshot.volume}" if snapshot.volume[1:3] != volume[1:3] else ""
    when = f"{moment(snapshot.time)}, {age(now - snapshot.time)} ago"
    spread = point.usable[-1].time - point.usable[0].time
    apart = f"; its {_noun(snapshot)}s lie up to {duration(round(spread))} apart" * (
        spread >= _ONE_MOMENT
    )
    return f"restores {what}, taken at {when}; {_HOOKS[snapshot.hooks]}{apart}"


def _noun(saved: _Saved) -> str:
    return "backup" if isinstance(saved, Backup) else "snapshot"


def not_restored_with_it(others: Sequence[Key]) -> str:
    names = listed([key.id for key in reversed(others)])
    return f"NOT restored with it, so they may not match: {names}" if others else ""


def points_differ(asker: Key, asked: str, own: str) -> Reason:
    text = f"it is to go back to {name_in(own)}, and {asker} to {name_in(asked)}"
    return Reason("blocked", "together", text, "Name one point in both files.")


def then_restores(point: Point[_Saved], snapshot: _Saved, volume: Key, now: float) -> str:
    return f"then it {restores(point, snapshot, volume, now)}, and the present disk is kept"


def then_blocked(line: str) -> str:
    return f"then it is blocked: {name_in(line)} is no ready snapshot of it"


def lacks_line(asker: Key, line: str) -> Reason:
    text = f"{asker} is to go back to point {name_in(line)}, and this file lacks that line"
    advice = f"To go back with it, add:\n{setting(line)}"
    return Reason("blocked", "together", text, advice)


def mate_lacks_line(mate: Key, file: str, line: str) -> Reason:
    text = f"point {name_in(line)} also has {mate}, whose file does not name it"
    advice = (
        f"Write into {file or 'that file'}:\n{setting(line)}\n"
        "To restore this volume alone, name its own snapshot or backup; volward show lists those."
    )
    return Reason("blocked", "together", text, advice)


def setting(value: str | list[str]) -> str:
    return f"volward {{ restore_from = {json.dumps(value)} }}"


def spent_at_adoption(line: str, again: str) -> str:
    return (
        f"NOT restored: volward has no record of this volume, so restore_from {name_in(line)} "
        f"may be done already. To restore it, apply this, and then write {json.dumps(again)}"
    )


def left_by_namesake(snapshots: Sequence[Snapshot]) -> str:
    return (
        "it does not start from the snapshots of an earlier volume of this ID, which restore_from "
        f"would bring back; they are kept until deleted by hand: {_names(snapshots)}"
    )


def named_by_restore(volume: Key) -> Reason:
    text = f"the restore_from of {volume} names it"
    return Reason("blocked", "in_progress", text, "Remove that line, or let it be carried out.")


def cannot_restore(
    why: str, usable: Sequence[str] | None = None, as_other: str | None = None
) -> Reason:
    """`as_other` is the line that would take the snapshot although it is another volume's."""
    advice = "Put that right, or remove restore_from."
    if copy_job.lacks_only_an_image(why):
        advice = copy_job.SET_IMAGE
    if usable is not None:
        advice = (
            f"These would do: {listed(usable)}"
            if usable
            else "It has no ready snapshot. Remove restore_from."
        )
    if as_other:
        advice += f"\nTo fill it with the other volume's data, write:\n{setting(as_other)}"
    return Reason("blocked", "no_source", f"cannot restore: {why}", advice)


def unfit_for_restore(name: str, point: Point[_Saved] | None, *, is_own: bool) -> str:
    if point is None:
        return f"volward knows no snapshot or backup {name}"
    if point.size > 1 and not point.is_complete:
        return f"point {name} is incomplete: {len(point.usable)} of {point.size} are ready"
    if not is_own:
        volumes = listed(sorted({str(each.volume) for each in point.members}, reverse=True))
        return f"{'point' if point.size > 1 else _noun(point.members[0])} {name} is of {volumes}"
    is_deleted = any(isinstance(each, Snapshot) and each.deleting for each in point.members)
    return f"snapshot {name} is {'being deleted' if is_deleted else 'not ready'}"


def restore_refused(refusal: Refusal, usable: Sequence[str]) -> Reason:
    reason = cannot_restore(refusal.message, usable)
    advice = f"Any edit of the file tries again. {reason.advice}"
    return Reason("blocked", "cannot_copy", reason.text, advice)


def restore_offer(line: str, *, in_set: bool) -> str:
    return f"To get its newest snapshot, add:\n{setting([line] if in_set else line)}\n"


def too_small(source_size: int) -> str:
    return f"its source has {size(source_size)}, which is above capacity_max"


# clone_from


def no_clone_source(source: Key) -> Reason:
    text = f"clone_from names {source}, which Nomad does not have as a {source.type} volume"
    return Reason("blocked", "no_source", text, "Correct it, or remove it to start empty.")


def after_source(source: Key) -> Reason:
    return Reason("waiting", "in_turn", f"after {source}, which it is to be a copy of")


def clones_in_a_circle(source: Key) -> Reason:
    text = f"clone_from names {source}, which is to be a copy of this one in turn"
    return Reason("blocked", "no_source", text, "Remove clone_from from one of them.")


def cannot_clone(source: Key, why: str) -> Reason:
    advice = "Put that right, or remove clone_from to start empty."
    if copy_job.lacks_only_an_image(why):
        advice = copy_job.SET_IMAGE
    return Reason("blocked", "cannot_copy", f"cannot start as a copy of {source}: {why}", advice)


def _names(snapshots: Sequence[Snapshot]) -> str:
    return listed([each.name for each in snapshots])


def listed(oldest_first: Sequence[str]) -> str:
    """Join snapshot or backup names for a sentence, newest first."""
    names = oldest_first[::-1]
    more = f" and {len(names) - _SHOWN} older ones" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more
