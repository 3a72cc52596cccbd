"""Picks the action for a host volume: the first in the table that makes a proposal."""

from collections.abc import Callable

from msgspec.structs import replace

from volward.model.entry import Abandoned, Entry, InService, Retired
from volward.model.live import Live, Unknown
from volward.plan import edits, reasons
from volward.plan import replace as lifecycle
from volward.plan.backends.host import identity, probe
from volward.plan.backends.host.placement import Placer
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.propose.host import (
    clone_from,
    create,
    ineligible,
    preview,
    recreate,
    remove,
    restore,
    restore_from,
    several,
    stranded,
    takeover,
    unretire,
    update,
)
from volward.plan.retention import host_abandoned, host_retired
from volward.plan.rules import replaced, restore_line

# For a volume that Nomad lacks. If none applies, it is created.
_ABSENT_ACTIONS: tuple[Callable[[VolumeContext, Placer], Proposal | None], ...] = (
    recreate.finish,
    restore_from.if_stranded,
    stranded.decide,
    restore.decide,
    unretire.declared_again,
    restore_from.decide,
    clone_from.decide,
)
# For a volume that is live. If none applies, it is updated or in sync.
_LIVE_ACTIONS: tuple[Callable[[VolumeContext, Placer], Proposal | None], ...] = (
    restore_from.decide,
    recreate.while_stranded,
    recreate.decide,
)


def declared(ctx: VolumeContext, found: tuple[Live, ...], placer: Placer) -> Proposal:
    if begun := lifecycle.next_step(ctx):
        if (later := lifecycle.outcome(ctx, begun)) and later.disk:
            begun = ctx.after_swap(begun, preview.with_later_edits(ctx, later, begun))
        return probe.cleared(ctx, begun)
    entry, (ctx, matches) = ctx.entry, identity.as_found(ctx, found)
    if (
        entry
        and ctx.live
        and not ctx.entry
        and replaced.has_another_disk(ctx.want, entry, ctx.live)
    ):
        return replaced.decide(replace(ctx, entry=entry), entry, ctx.live)
    ctx = ctx.noting(*restore_line.adoption_notes(ctx)) if ctx.live else ctx
    proposal = stranded.returned(ctx, found, _unprotected(ctx, _pick(ctx, matches, placer)))
    return probe.cleared(ctx, ineligible.told(ctx, proposal))


def _unprotected(ctx: VolumeContext, proposal: Proposal) -> Proposal:
    """Block an edit that has `before_change`, since Nomad cannot snapshot a host volume."""
    has_begun = ctx.live is None or (ctx.entry is not None and ctx.entry.intent is not None)
    is_stranded = isinstance(proposal.edit, edits.Replace) and proposal.edit.is_vacant
    is_change = proposal.action in ("expand", "recreate") and not (has_begun or is_stranded)
    if not (is_change and ctx.settings.snapshots.before_change):
        return proposal
    reason = reasons.snapshots.unprotected("Nomad can take none of a host volume")
    return replace(proposal, interim=None, blockers=(reason, *proposal.blockers))


def _pick(ctx: VolumeContext, matches: list[Live], placer: Placer) -> Proposal:
    if begun := takeover.finish(ctx) or create.record_arrival(ctx):
        return begun
    if len(matches) > 1:
        return several.decide(ctx, matches)
    for action in _LIVE_ACTIONS if ctx.live else _ABSENT_ACTIONS:
        if proposal := action(ctx, placer):
            return proposal
    return update.decide(ctx, ctx.live) if ctx.live else create.decide(ctx, placer)


def undeclared(inputs: PlanInputs, entry: Entry) -> Proposal | None:
    if isinstance(entry, Abandoned):
        return host_abandoned.decide(inputs, entry)
    if isinstance(entry, Retired):
        return host_retired.decide(inputs, entry)
    if entry.is_swapping:
        return remove.decide(inputs, entry)
    return _unfinished(inputs, entry) or remove.decide(inputs, entry)


def _unfinished(inputs: PlanInputs, entry: InService) -> Proposal | None:
    """Finish a takeover and delete probes, before the removal drops the volume's entry."""
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown) or not (entry.intent or inputs.probes_of(entry.key)):
        return None
    own = (each for each in found if entry.disk and each.volume.id == entry.disk.id)
    ctx = VolumeContext.without_file(inputs, entry, next(own, None))
    deletes = probe.clear(ctx)
    return takeover.finish(ctx) or (ctx.in_sync(*deletes) if deletes else None)
