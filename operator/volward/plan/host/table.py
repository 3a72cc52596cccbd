"""Picks the action for a host volume: the first in the table that has something to say."""

from collections.abc import Callable

from volward.model.decision import Decision
from volward.model.ledger import Entry
from volward.model.live import Live
from volward.plan.context import VolumeContext
from volward.plan.host import create, identity, recreate, remove, restore, several, stranded, update
from volward.plan.host.placement import Placer
from volward.plan.inputs import PlanInputs

# For a volume that Nomad lacks. If none applies, it is created.
_ABSENT_ACTIONS: tuple[Callable[[VolumeContext, Placer], Decision | None], ...] = (
    recreate.finish,
    stranded.decide,
    restore.decide,
)
# For one that is live. If none applies, it is updated or in sync.
_LIVE_ACTIONS: tuple[Callable[[VolumeContext, Placer], Decision | None], ...] = (
    stranded.decide,
    recreate.decide,
)


def declared(ctx: VolumeContext, found: tuple[Live, ...], placer: Placer) -> Decision:
    ctx, matches = identity.as_found(ctx, found)
    if arrived := create.record_arrival(ctx):
        return arrived
    if len(matches) > 1:
        return several.decide(ctx, matches)
    for action in _LIVE_ACTIONS if ctx.live else _ABSENT_ACTIONS:
        if decision := action(ctx, placer):
            return decision
    return update.decide(ctx, ctx.live) if ctx.live else create.decide(ctx, placer)


def undeclared(inputs: PlanInputs, entry: Entry) -> Decision | None:
    return remove.decide(inputs, entry)
