"""Picks the action for a host volume: the first in the table that has something to say."""

from collections.abc import Callable

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Entry
from volward.model.live import Live, Unknown
from volward.plan.context import VolumeContext
from volward.plan.host import (
    attempt,
    clone_from,
    create,
    identity,
    ineligible,
    probe,
    recreate,
    remove,
    restore,
    retired,
    several,
    stranded,
    swap,
    takeover,
    unprotected,
    unretire,
    update,
)
from volward.plan.host.placement import Placer
from volward.plan.inputs import PlanInputs
from volward.plan.rules import replaced

# For a volume that Nomad lacks. If none applies, it is created.
_ABSENT_ACTIONS: tuple[Callable[[VolumeContext, Placer], Decision | None], ...] = (
    recreate.finish,
    stranded.decide,
    restore.decide,
    unretire.declared_again,
    clone_from.decide,
)
# For one that is live. If none applies, it is updated or in sync.
_LIVE_ACTIONS: tuple[Callable[[VolumeContext, Placer], Decision | None], ...] = (
    recreate.while_stranded,
    recreate.decide,
)


def declared(ctx: VolumeContext, found: tuple[Live, ...], placer: Placer) -> Decision:
    if begun := swap.decide(ctx):
        return probe.cleared(ctx, begun)
    entry, (ctx, matches) = ctx.entry, identity.as_found(ctx, found)
    if (
        entry
        and ctx.live
        and not ctx.entry
        and replaced.has_another_disk(ctx.want, entry, ctx.live)
    ):
        return replaced.decide(replace(ctx, entry=entry), entry, ctx.live)
    decision = unprotected.held(ctx, _pick(ctx, matches, placer))
    return probe.cleared(ctx, ineligible.told(ctx, decision))


def _pick(ctx: VolumeContext, matches: list[Live], placer: Placer) -> Decision:
    if begun := takeover.finish(ctx) or create.record_arrival(ctx):
        return begun
    if len(matches) > 1:
        return several.decide(ctx, matches)
    for action in _LIVE_ACTIONS if ctx.live else _ABSENT_ACTIONS:
        if decision := action(ctx, placer):
            return decision
    return update.decide(ctx, ctx.live) if ctx.live else create.decide(ctx, placer)


def undeclared(inputs: PlanInputs, entry: Entry) -> Decision | None:
    if entry.is_attempt:
        return attempt.decide(inputs, entry)
    if entry.retirement:
        return retired.decide(inputs, entry)
    if entry.is_changing_names:
        return remove.decide(inputs, entry)
    return _unfinished(inputs, entry) or remove.decide(inputs, entry)


def _unfinished(inputs: PlanInputs, entry: Entry) -> Decision | None:
    """What must end while the entry is still there to tell of it."""
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown) or not (entry.intent or inputs.probes_of(entry.key)):
        return None
    own = (each for each in found if entry.disk and each.volume.id == entry.disk.id)
    ctx = VolumeContext.without_file(inputs, entry, next(own, None))
    deletes = probe.clear(ctx)
    return takeover.finish(ctx) or (ctx.in_sync(*deletes) if deletes else None)
