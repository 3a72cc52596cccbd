"""Picks the action for a CSI volume: the first in the table that has something to say."""

from collections.abc import Callable

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Entry
from volward.model.live import Live
from volward.plan.context import VolumeContext
from volward.plan.csi import (
    adopt,
    attempt,
    create,
    foreign,
    recreate,
    remove,
    rename,
    reregister,
    restore,
    restore_from,
    retired,
    swap,
    update,
)
from volward.plan.inputs import PlanInputs

_ACTIONS: tuple[Callable[[VolumeContext], Decision | None], ...] = (
    reregister.in_mid_swap,
    swap.decide,  # what has begun is finished or undone first
    create.check,
    rename.decide,
    restore.decide,
    create.decide,
    foreign.decide,
)
# For a volume that is live and keeps its ID. If none applies, it is updated or in sync.
_LIVE_ACTIONS: tuple[Callable[[VolumeContext, Live], Decision | None], ...] = (
    restore_from.decide,
    recreate.decide,
)


def declared(ctx: VolumeContext, found: tuple[Live, ...]) -> Decision:
    ctx = replace(ctx, live=found[0]) if found else ctx
    for action in _ACTIONS:
        if decision := action(ctx):
            return decision
    (live,) = found
    ctx = adopt.as_found(ctx, live)
    ctx = ctx.noting(*restore_from.spent_notes(ctx))
    for live_action in _LIVE_ACTIONS:
        if decision := live_action(ctx, live):
            break
    return foreign.at_adoption(ctx, live, decision or update.decide(ctx, live))


def undeclared(inputs: PlanInputs, entry: Entry) -> Decision | None:
    if entry.is_attempt:
        return attempt.decide(inputs, entry)
    if again := reregister.decide(inputs, entry):
        return again
    return retired.decide(inputs, entry) if entry.retirement else remove.decide(inputs, entry)
