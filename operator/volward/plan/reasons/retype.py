"""The reasons that have to do with a move from host to CSI, or back."""

import json
import shlex

from volward.model.decision import Cause, Reason
from volward.model.entry import SetAside
from volward.model.usage import split_index
from volward.model.volume import Key
from volward.plan.reasons import copy_job

SET_ASIDE = Reason("ready", "renamed", "set aside, since its data has moved to the other type")


def replaces(kind: str, former: str) -> str:
    return f"in place of {kind} volume {former}, which is then retired, and kept until purged"


def too_late(former: Key) -> str:
    return (
        f"renamed_from has no effect, since this volume has a disk already: "
        f"nothing is copied from {former.type} volume {former}"
    )


def no_csi_volume(former: str) -> str:
    return f"renamed_from has no effect: the ledger has no csi volume {former}"


def stays_after_restore(retired: SetAside) -> str:
    other, heir = retired.key.other_type, retired.retirement.moved_to
    return f"{other} volume {heir}, to which it was moved, stays as it is, and jobs can mount it"


def needs_renamed_from(former: Key) -> Reason:
    advice = (
        f"To move the data, add:\n"
        f"volward {{ renamed_from = {json.dumps(split_index(former.id)[0])} }}\n"
        "To start empty, give the file a new name."
    )
    text = f"this file declared {former.type} volume {former} before, which has the data"
    return Reason("blocked", "no_consent", text, advice)


def host_is_not_renamed(former: str) -> Reason:
    advice = f"To start as a copy, write clone_from = {json.dumps(former)} instead."
    return Reason("blocked", "no_source", "renamed_from cannot rename a host volume", advice)


def cannot_copy(former: Key, why: str) -> Reason:
    advice = copy_job.SET_IMAGE if copy_job.lacks_only_an_image(why) else "Revert the edit."
    return _cannot("cannot_copy", former, f"cannot be moved: {why}", advice)


def after_former(now: float) -> Reason:
    text = "the former volume is being set aside"
    return Reason("waiting", "copying", text, until=now + 1, settling=True)


def _cannot(cause: Cause, former: Key, why: str, advice: str) -> Reason:
    return Reason("blocked", cause, f"{former.type} volume {former} {why}", advice)


def not_in_service(former: Key) -> Reason:
    advice = "Declare it again and bring it back first, or remove renamed_from to start empty."
    return _cannot("no_source", former, "is retired, or Nomad no longer has it", advice)


def several(former: Key) -> Reason:
    return _cannot("ambiguous", former, "is on several nodes", "Remove all but one first.")


def only_registered(former: Key) -> Reason:
    why = "was only registered, so volward cannot retire it"
    return _cannot("cannot_copy", former, why, "Revert the edit, and migrate by hand.")


def literal_secrets(former: Key) -> Reason:
    why = "has literal secrets, which setting it aside needs after its file is gone"
    advice = "Revert the edit, write them as ${nomad:PATH#ITEM}, apply, and make the edit again."
    return _cannot("secret_missing", former, why, advice)


def moved_away(retired: SetAside) -> Reason:
    heir, name = retired.retirement.moved_to, shlex.quote(str(retired.key))
    advice = (
        f"To move it back, add:\nvolward {{ renamed_from = {json.dumps(heir)} }}\n"
        f"To get it as it was before, run:\nvolward retired restore {name}\n"
        "To start empty, purge that retired volume."
    )
    return Reason(
        "blocked", "no_consent", f"its data was moved to {heir}, of the other type", advice
    )
