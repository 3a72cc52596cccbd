"""A standby's offer to lead. It goes in the `wake` Variable, which the leader watches."""

import uuid
from typing import NamedTuple

from volward.cluster.variables import Variables


class Offer(NamedTuple):
    nonce: str
    copy: str
    unreadable_since: str  # from the leader's status, so that no two clocks are compared

    def answers(self, unreadable_since: float) -> bool:
        return self.unreadable_since == repr(unreadable_since)


def make(variables: Variables, copy: str, unreadable_since: float) -> None:
    offer = Offer(uuid.uuid4().hex, copy, repr(unreadable_since))
    variables.write(variables.path("wake"), dict(zip(Offer._fields, offer, strict=True)))


def read(variables: Variables) -> Offer | None:
    variable = variables.read(variables.path("wake"))
    items = (variable and variable.items) or {}
    return Offer(**items) if items.keys() == set(Offer._fields) else None
