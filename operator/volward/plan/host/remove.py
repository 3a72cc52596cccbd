"""A host volume whose file is gone: retired for its grace, or deregistered if it has no plugin."""

from msgspec.structs import replace

from volward.model.decision import Action, Decision
from volward.model.ledger import Entry, Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Deregister, Record
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import identity, names, swap
from volward.plan.inputs import PlanInputs
from volward.plan.rules import removal, retype


def decide(inputs: PlanInputs, entry: Entry) -> Decision | None:
    if identity.is_declared_otherwise(inputs, entry):
        return VolumeContext.without_file(inputs, entry).in_sync(Record(entry.key, None))
    prunes, found = removal.prunes(inputs, entry), inputs.cluster.observed(entry.key)
    if entry.is_changing_names:
        ctx, removed = VolumeContext.without_file(inputs, entry), removal.is_meant(inputs, entry)
        return retype.quietly(entry, swap.decide(ctx, removed=removed))
    if entry.disk and (retiring := retype.retire(inputs, entry, names.retired(entry.disk))):
        return retiring
    if not isinstance(found, Unknown):
        found = identity.in_service(inputs, found)
        return removal.decide(inputs, entry, found, _remove) if prunes else None
    if not prunes and not entry.intent:
        return None
    ctx = VolumeContext.without_file(inputs, entry)
    return ctx.decide("none", reasons.unreadable(found.reason))


def _remove(ctx: VolumeContext, entry: Entry, live: Live, action: Action) -> Decision:
    decision = _once_free(ctx, entry, live, action)
    return replace(decision, data="retired") if live.volume.plugin_id else decision


def _once_free(ctx: VolumeContext, entry: Entry, live: Live, action: Action) -> Decision:
    have = live.volume
    if claims := ctx.claims(live):  # guard: claimed-host-is-not-removed
        return ctx.wait_for(claims, action)
    if not ctx.inputs.is_up(have.node_id):
        return ctx.decide(action, reasons.host.REMOVAL_STRANDED)
    if have.plugin_id:  # guard: removed-host-is-retired
        intent = Intent("delete", have, retired_id=names.retired(have), discard=True)
        begin = Record(entry.key, entry.swap_begun(intent))
        return ctx.decide(action, reasons.host.swap(intent), begin)
    return ctx.decide(action, reasons.host.DEREGISTERED, Deregister(have), Record(entry.key, None))
