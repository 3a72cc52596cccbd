"""The reasons of a volume whose edit belongs to a change with other volumes, or is left alone."""

from collections.abc import Sequence

from volward.model.decision import Reason
from volward.model.intent import Intent
from volward.model.volume import Key

CALLED_OFF_BY_FREEZE = Reason("ready", "undone", "the change is undone, since a freeze has begun")
BEGINS_AGAIN = "then its own edit begins again, with those of the change that the files still have"
NEVER_WHOLE = Reason("ready", "undone", "the restore is undone, since it began for only some disks")


def undone(intent: Intent) -> Reason:
    return Reason("ready", "undone", f"the {intent.action} is undone")


def called_off(by: Key) -> Reason:
    return Reason("ready", "undone", f"the change is undone, since {by} cannot go on with it")


def waits_for(other: Key, its_reason: Reason) -> Reason:
    state = "has failed" if its_reason.state == "failed" else f"is {its_reason.state}"
    text = f"it changes together with {other}, which {state}"
    advice = f"Both go ahead once {other} can. Or revert both edits."
    return Reason("waiting", "together", text, advice, until=its_reason.until)


def after(other: Key) -> Reason:
    text = f"it changes together with {other}, which is on its way"
    return Reason("waiting", "together", text, settling=True)


def windows_apart(members: Sequence[Key]) -> Reason:
    names = ", ".join(map(str, members))
    text = f"{names} change together, and their windows are never open at the same time"
    return Reason("blocked", "window", text, "Give all of them the same window block.")


def unread_sibling(other: Key) -> Reason:
    text = f"a job mounts it together with {other}, whose file this run could not read"
    advice = f"It goes ahead once a run reads the files of both, in case {other} changes too."
    return Reason("waiting", "together", text, advice)


def stuck_after_commit(message: str) -> Reason:
    text = f"its change is committed, and its new disk cannot take over: {message}"
    advice = (
        "Each pass tries again. Until then it has no ID, so that no job runs on a mix of disks."
    )
    return Reason("failed", "call_failed", text, advice)


def left_alone(intent: Intent, why: str) -> Reason:
    text = f"its {intent.action} is under way, and this run leaves that alone: {why}"
    advice = "To finish it, apply the whole folder of volume files, at its newest commit."
    return Reason("waiting", "untrusted_source", text, advice)


def retired_together(others: Sequence[Key]) -> str:
    ids = ", ".join(each.id for each in others)
    return f"WARNING: it was retired together with {ids}; restored alone, a job gets a mix of disks"
