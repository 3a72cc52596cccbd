"""A host volume whose file is gone."""

from msgspec.structs import replace

from volward.model.decision import Action, Decision
from volward.model.ledger import Entry
from volward.model.live import Live, Unknown
from volward.model.ops import Delete, Deregister, Op, Record
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import identity
from volward.plan.inputs import PlanInputs
from volward.plan.rules import removal


def decide(inputs: PlanInputs, entry: Entry) -> Decision | None:
    if identity.is_declared_otherwise(inputs, entry):
        return VolumeContext.without_file(inputs, entry).in_sync(Record(entry.key, None))
    prunes, found = removal.prunes(inputs, entry), inputs.cluster.observed(entry.key)
    if not isinstance(found, Unknown):
        return removal.decide(inputs, entry, found, _remove) if prunes else None
    if not prunes and not entry.intent:
        return None
    ctx = VolumeContext.without_file(inputs, entry)
    return ctx.decide("none", reasons.unreadable(found.reason))


def _remove(ctx: VolumeContext, entry: Entry, live: Live, action: Action) -> Decision:
    decision = _once_free(ctx, entry, live, action)
    return replace(decision, data="erased") if live.volume.plugin_id else decision


def _once_free(ctx: VolumeContext, entry: Entry, live: Live, action: Action) -> Decision:
    have = live.volume
    if claims := ctx.claims(live):  # guard: claimed-host-is-not-removed
        return replace(ctx.wait_for(claims, action), destroys=True)
    node = ctx.inputs.cluster.nodes.get(have.node_id)
    if not node or not node.ready:
        return ctx.decide(action, reasons.host.REMOVAL_STRANDED)
    ops = take_away(have), Record(entry.key, None)
    return replace(ctx.decide(action, reasons.host.removed(have), *ops), destroys=True)


def take_away(have: Volume) -> Op:
    return Delete(have) if have.plugin_id else Deregister(have)
