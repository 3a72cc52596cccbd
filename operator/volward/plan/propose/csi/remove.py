"""A CSI volume whose file is gone."""

from msgspec.structs import replace

from volward.model.entry import (
    InService,
)
from volward.model.live import Live, Unknown
from volward.model.ops import Deregister, Record
from volward.plan import edits, reasons
from volward.plan import replace as lifecycle
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import foreign
from volward.plan.rules import refusals, removal, retype


def decide(inputs: PlanInputs, entry: InService) -> Proposal | None:
    if dropped := _drop_second_id(inputs, entry):
        return dropped
    if entry.disk and (retiring := retype.retire(inputs, entry, disks.retired_id(entry.disk))):
        return retiring
    prunes = removal.prunes(inputs, entry)
    if not prunes and not entry.intent:
        return None
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown):
        return removal.unreadable(inputs, entry, found)
    ctx = VolumeContext.without_file(inputs, entry, found[0] if found else None)
    if resumed := lifecycle.next_step(ctx):
        return retype.quietly(entry, removal.after_swap(inputs, entry, _if_resolved(ctx, resumed)))
    step = removal.decide(inputs, entry, found, _take_away)
    return foreign.spare_snapshots_first(inputs, entry, found[0], step) if step and found else step


def _drop_second_id(inputs: PlanInputs, entry: InService) -> Proposal | None:
    """Deregister an ID that a cut-off, reverted rename or create gave another volume's disk."""
    live = inputs.cluster.one(entry.key)
    if entry.disk or live is None or entry.key in inputs.desired.held or inputs.stale_checkout:
        return None
    ctx = VolumeContext.without_file(inputs, entry, live)
    prunes = removal.prunes(inputs, entry)
    others = (each for key, each in inputs.ledger.entries.items() if prunes or key in inputs.specs)
    if not any(each.holds(live.volume) for each in others) or ctx.claims(live):
        return None
    return ctx.in_sync(Deregister(live.volume, "listed"), Record(entry.key, None))


def _take_away(ctx: VolumeContext, entry: InService, live: Live, edit: edits.Remove) -> Proposal:
    have = live.volume
    if edit.how == "delete" and (at_stake := disks.snapshots_at_stake(ctx, entry.key, have)):
        ctx = ctx.noting(reasons.snapshots.may_die_with_disk(at_stake))
    if refusal := refusals.remembered(ctx):
        return ctx.propose(edit, reasons.refused_before(refusal))
    in_use = ctx.in_use(ctx.claims(live))  # guard: claimed-is-not-removed
    if edit.how == "deregister":
        ops = Deregister(have), Record(entry.key, None)
        return ctx.propose(edit, reasons.csi.DEREGISTERED, *ops).blocked_by(in_use)
    intent = replace(ctx.intent("delete", have), retired_id=disks.retired_id(have), discard=True)
    begin = ctx.propose(edit, reasons.csi.swap(intent), Record(entry.key, entry.swap_begun(intent)))
    return _if_resolved(ctx, begin.blocked_by(in_use, ctx.plugin_down(have.plugin_id)))


def _if_resolved(ctx: VolumeContext, proposal: Proposal) -> Proposal:
    """Block the step while a secret is missing, since the disk's retired ID needs the secrets."""
    unresolved = ctx.inputs.secrets.unresolved(ctx.want)
    is_due = proposal.ops and not proposal.blockers and ctx.mode == "create"
    if unresolved and is_due and not ctx.inputs.policy.dry_run:
        return proposal.blocked_by(reasons.secret_missing(unresolved))
    return proposal
