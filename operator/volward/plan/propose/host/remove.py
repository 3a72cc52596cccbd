"""A host volume whose file is gone: retired for its grace, or deregistered if it has no plugin."""

from msgspec.structs import replace

from volward.model.entry import (
    InService,
)
from volward.model.live import Live, Unknown
from volward.model.ops import Deregister, Record
from volward.plan import edits, reasons
from volward.plan import replace as lifecycle
from volward.plan.backends.host import identity, names
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import removal, retype


def decide(inputs: PlanInputs, entry: InService) -> Proposal | None:
    if identity.is_declared_otherwise(inputs, entry):
        return VolumeContext.without_file(inputs, entry).in_sync(Record(entry.key, None))
    prunes, found = removal.prunes(inputs, entry), inputs.cluster.observed(entry.key)
    if resumed := lifecycle.next_step(VolumeContext.without_file(inputs, entry)):
        return retype.quietly(entry, removal.after_swap(inputs, entry, resumed))
    if entry.disk and (retiring := retype.retire(inputs, entry, names.retired(entry.disk))):
        return retiring
    if not isinstance(found, Unknown):
        found = identity.in_service(inputs, found)
        return removal.decide(inputs, entry, found, _remove) if prunes else None
    return removal.unreadable(inputs, entry, found) if prunes or entry.intent else None


def _remove(ctx: VolumeContext, entry: InService, live: Live, edit: edits.Remove) -> Proposal:
    have = live.volume
    if have.plugin_id:  # guard: removed-host-is-retired
        intent = replace(ctx.intent("delete", have), retired_id=names.retired(have), discard=True)
        begin = Record(entry.key, entry.swap_begun(intent))
        step = ctx.propose(edits.Remove(), reasons.host.swap(intent), begin)
    else:
        step = ctx.propose(
            edit, reasons.host.DEREGISTERED, Deregister(have), Record(entry.key, None)
        )
    in_use = ctx.in_use(ctx.claims(live))  # guard: claimed-host-is-not-removed
    is_stranded = not ctx.inputs.is_up(have.node_id)
    return step.blocked_by(in_use, reasons.host.REMOVAL_STRANDED if is_stranded else None)
