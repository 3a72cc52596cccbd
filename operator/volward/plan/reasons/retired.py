"""The reasons about disks that were retired or given up, of either type."""

import shlex

from volward.model.decision import Reason
from volward.model.entry import Entry, SetAside
from volward.model.ops import OpFailure
from volward.model.units import age, moment
from volward.model.volume import Key, Volume

RESTORED = Reason("ready", "restored", "a retired disk comes back")
DELETED = Reason("ready", "retired", "deleted")
HIDDEN = Reason("failed", "unreadable", "Nomad does not show it to this token")
RESTORE_WOULD_BE_UNDONE = Reason(
    "blocked",
    "ambiguous",
    "the file differs from that disk, so the loop would undo this",
    "Make the file match it, or add volward { paused = true }.",
)


def age_of(retired: SetAside, now: float) -> str:
    since = retired.retirement.since
    return f"{retired.key.id} was set aside at {moment(since)}, {age(now - since)} ago"


def purged(former: Key) -> Reason:
    return Reason("ready", "retired", f"the retired disk of {former}, cannot be undone")


def purge_refused(failure: OpFailure) -> Reason:
    text = f"the plugin refuses to delete it, so it is kept until purged: {failure.message}"
    advice = "A clone or a snapshot may depend on it. Purge it once those are gone."
    return Reason("failed", "call_failed", text, advice)


def attempt_purged(former: Key) -> Reason:
    return Reason("ready", "retired", f"an unwanted new disk of {former}")


def attempt_forgotten(entry: Entry) -> Reason:
    text = f"forgotten; if the plugin has a disk named {entry.applied.name}, delete that by hand"
    return Reason("ready", "retired", text)


def forgotten(disk: Volume) -> Reason:
    return Reason("ready", "retired", f"no longer in Nomad; {disk.external_id} is left as it is")


def still_needed(by: Key) -> Reason:
    return Reason("blocked", "in_progress", f"{by} may still need it", "Run volward apply first.")


def holds_another_disk(have: Volume, disk: Volume) -> Reason:
    text = f"it now holds disk {have.external_id}, and {disk.external_id} was set aside"
    words = shlex.join([f"-namespace={have.namespace}", have.id])
    advice = f"Deregister it by hand, which keeps that disk: nomad volume deregister {words}"
    return Reason("blocked", "ambiguous", text, advice)


def not_declared(key: Key) -> Reason:
    text = f"no file declares {key}, so the next prune would remove it again"
    return Reason("blocked", "removed", text, "Bring its file back.")


def delete_unanswered(retired: Key, until: float) -> Reason:
    text = (
        f"the delete of {retired.id} was not answered, and may still land; "
        f"if the disk is there at {moment(until)}, it is kept"
    )
    return Reason("waiting", "in_progress", text, until=until)


def after_attempt(given_up: Entry) -> Reason:
    text = f"the plugin may confuse a new disk with {given_up.key.id}, which was given up"
    if given_up.note:
        purge = f"volward retired purge {shlex.quote(str(given_up.key))}"
        advice = f"Delete that disk by hand if it exists, and run: {purge}"
        return Reason("blocked", "shared_disk", text, advice)
    return Reason("waiting", "copying", f"{text} and is deleted first", settling=True)
