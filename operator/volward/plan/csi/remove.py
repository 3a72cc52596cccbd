"""A CSI volume whose file is gone."""

from msgspec.structs import replace

from volward.model.decision import Action, Data, Decision
from volward.model.ledger import Entry, Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Deregister, Record
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks, foreign, swap
from volward.plan.inputs import PlanInputs
from volward.plan.rules import removal, retype


def decide(inputs: PlanInputs, entry: Entry) -> Decision | None:
    if dropped := _drop_second_id(inputs, entry):
        return dropped
    if entry.disk and (retiring := retype.retire(inputs, entry, disks.retired_id(entry.disk))):
        return retiring
    prunes = removal.prunes(inputs, entry)
    if not prunes and not entry.intent:
        return None
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown):
        ctx = VolumeContext.without_file(inputs, entry)
        return ctx.decide("none", reasons.unreadable(found.reason))
    ctx = VolumeContext.without_file(inputs, entry, found[0] if found else None)
    if resumed := swap.decide(ctx, removed=removal.is_meant(inputs, entry)):
        return retype.quietly(entry, _if_resolved(ctx, resumed))
    step = removal.decide(inputs, entry, found, _take_away)
    return foreign.before_it_leaves(inputs, entry, found[0], step) if step and found else step


def _drop_second_id(inputs: PlanInputs, entry: Entry) -> Decision | None:
    """A rename or a create gave this ID another volume's disk, and was cut off and reverted."""
    live = inputs.cluster.one(entry.key)
    if entry.disk or live is None or entry.key in inputs.desired.held or inputs.stale_checkout:
        return None
    ctx = VolumeContext.without_file(inputs, entry, live)
    prunes = removal.prunes(inputs, entry)
    others = (each for key, each in inputs.ledger.entries.items() if prunes or key in inputs.specs)
    if not any(each.holds(live.volume) for each in others) or ctx.claims(live):
        return None
    return ctx.in_sync(Deregister(live.volume, "listed"), Record(entry.key, None))


def _take_away(ctx: VolumeContext, entry: Entry, live: Live, action: Action) -> Decision:
    have = live.volume
    data: Data = "retired" if action == "delete" else "kept"
    if action == "delete" and (at_stake := disks.snapshots_at_stake(ctx, entry.key, have)):
        ctx = ctx.noting(reasons.snapshots.may_die_with_disk(at_stake))
    if refusal := swap.remembered_refusal(ctx):
        return ctx.decide(action, reasons.refused_before(refusal))
    if claims := ctx.claims(live):  # guard: claimed-is-not-removed
        return replace(ctx.wait_for(claims, action), data=data)
    if action == "deregister":
        ops = Deregister(have), Record(entry.key, None)
        return ctx.decide(action, reasons.csi.DEREGISTERED, *ops)
    if waiting := ctx.wait_for_plugin(have.plugin_id, action):
        return replace(waiting, data=data)
    intent = Intent("delete", have, retired_id=disks.retired_id(have), discard=True)
    begin = Record(entry.key, entry.swap_begun(intent))
    decision = ctx.decide(action, reasons.csi.swap(intent), begin)
    return _if_resolved(ctx, replace(decision, data=data))


def _if_resolved(ctx: VolumeContext, decision: Decision) -> Decision:
    """The disk's second ID is registered with its secrets."""
    unresolved = ctx.inputs.secrets.unresolved(ctx.want)
    if unresolved and decision.ops and ctx.mode == "create" and not ctx.inputs.policy.dry_run:
        return ctx.decide(decision.action, reasons.secret_missing(unresolved))
    return decision
