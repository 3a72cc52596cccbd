"""Picks the action for a CSI volume: the first in the table that makes a proposal."""

from collections.abc import Callable

from msgspec.structs import replace

from volward.model.entry import Abandoned, Entry, Retired
from volward.model.live import Live
from volward.plan import reasons
from volward.plan import replace as lifecycle
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import (
    adopt,
    create,
    foreign,
    preview,
    recreate,
    remove,
    rename,
    reregister,
    restore,
    restore_from,
    update,
)
from volward.plan.retention import csi_abandoned, csi_retired
from volward.plan.rules import consent, restore_line


def _in_swap(ctx: VolumeContext) -> Proposal | None:
    step = lifecycle.next_step(ctx)
    later = lifecycle.outcome(ctx, step) if step else None
    if step and later and later.disk:
        return ctx.after_swap(step, preview.with_later_edits(ctx, later.disk, later, step))
    return step


_ACTIONS: tuple[Callable[[VolumeContext], Proposal | None], ...] = (
    reregister.in_mid_swap,
    _in_swap,  # what has begun is finished or undone first
    create.check,
    rename.decide,
    restore.decide,
    create.decide,
    foreign.decide,
)
# For a volume that is live and keeps its ID. If none applies, it is updated or in sync.
_LIVE_ACTIONS: tuple[Callable[[VolumeContext, Live], Proposal | None], ...] = (
    restore_from.decide,
    recreate.decide,
)


def declared(ctx: VolumeContext, found: tuple[Live, ...]) -> Proposal:
    ctx = replace(ctx, live=found[0]) if found else ctx
    for action in _ACTIONS:
        if proposal := action(ctx):
            return proposal
    (live,) = found
    ctx = adopt.as_found(ctx, live)
    ctx = ctx.noting(*restore_line.adoption_notes(ctx))
    for live_action in _LIVE_ACTIONS:
        if proposal := live_action(ctx, live):
            spare = consent.spare_ids(ctx, live.volume)
            proposal = proposal.blocked_by(*map(reasons.csi.spare_id_goes_first, spare))
            break
    return foreign.at_adoption(ctx, live, proposal or update.decide(ctx, live))


def undeclared(inputs: PlanInputs, entry: Entry) -> Proposal | None:
    if isinstance(entry, Abandoned):
        return csi_abandoned.decide(inputs, entry)
    if again := reregister.decide(inputs, entry):
        return again
    if isinstance(entry, Retired):
        return csi_retired.decide(inputs, entry)
    return remove.decide(inputs, entry)
