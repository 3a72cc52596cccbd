"""The reasons that have to do with a move from host to CSI, or back."""

import json

from volward.model.decision import Cause, Reason
from volward.model.ledger import Entry
from volward.model.volume import Key

SET_ASIDE = Reason("ready", "renamed", "set aside, since its data has moved to the other type")


def replaces(kind: str, former: str) -> str:
    return f"{kind} volume {former} is retired for it, and kept until purged"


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


def moved_away(retired: Entry) -> Reason:
    assert retired.retirement
    heir, name = retired.retirement.moved_to, retired.key.id
    advice = (
        f"To move it back, add:\nvolward {{ renamed_from = {json.dumps(heir)} }}\n"
        f"To get it as it was before, run:\nvolward retired restore {name}\n"
        "To start empty, purge that."
    )
    return Reason(
        "blocked", "no_consent", f"its data was moved to {heir}, of the other type", advice
    )
