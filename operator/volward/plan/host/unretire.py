"""A retired host volume comes back: it is declared again, or a person restores it."""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.ledger import Entry, Intent
from volward.model.live import Unknown
from volward.model.ops import Record
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import identity, names, preview, retired, undo
from volward.plan.inputs import PlanInputs
from volward.plan.rules import fields, grace, timing


def declared_again(ctx: VolumeContext, _placer: object = None) -> Decision | None:
    removed = None if ctx.entry and ctx.entry.disk else identity.removed(ctx.inputs, ctx.spec)
    if removed is None:
        return None
    aside = retired.context(ctx.inputs, removed)
    if aside is None:
        return ctx.decide("restore", reasons.csi.HIDDEN)
    if aside.live and (waiting := timing.open_delete(ctx.inputs, removed)):
        return ctx.decide("restore", waiting)
    reason = reasons.csi.declared_again(removed.key)
    return preview.told(ctx, removed, _name_back(ctx, removed, removed.brought_back(), reason))


def _name_back(ctx: VolumeContext, entry: Entry, back: Entry, reason: Reason) -> Decision:
    """The entry is as in the middle of a removal, which no pass wants, so that it is undone."""
    assert entry.disk
    removal = Intent("delete", entry.disk, retired_id=entry.key.id)
    return ctx.decide("restore", reason, Record(ctx.key, ctx.declared(back).swap_begun(removal)))


def by_hand(inputs: PlanInputs, entry: Entry) -> Decision:
    """Begins `retired restore`. The volume that has the name now is retired in turn."""
    disk, spec = entry.disk, identity.declaring(inputs, entry)
    assert disk
    if spec is None:
        ctx = VolumeContext.without_file(inputs, entry)
        return ctx.decide("restore", reasons.csi.not_declared(entry.former_key))
    ctx = VolumeContext.of(inputs, spec, identity.entry_of(inputs, spec))
    found, aside = inputs.cluster.observed(spec.key), retired.context(inputs, entry)
    if aside is None or isinstance(found, Unknown):
        return ctx.decide("restore", reasons.csi.HIDDEN)
    ctx, matches = identity.as_found(ctx, found)
    if not spec.settings.paused and fields.fixed_changes(preview.as_declared(entry), ctx.want):
        return ctx.decide("restore", reasons.csi.RESTORE_WOULD_BE_UNDONE)
    if aside.live is None:
        return ctx.decide("restore", reasons.host.retired_is_gone(disk))
    if entry.is_doomed:
        return grace.spare(inputs, entry)
    if len(matches) > 1:
        return ctx.decide("restore", reasons.host.SEVERAL_TO_REPLACE)
    if waiting := undo.stranded(ctx, "restore", aside.live, *matches):
        return waiting
    if ctx.live is None:
        back = entry.restored_by_hand(ctx.entry or entry)
        return _name_back(ctx, entry, back, reasons.csi.RESTORED)
    if claims := ctx.claims(ctx.live):
        return ctx.wait_for(claims, "restore")
    old, new = ctx.live.volume, replace(entry.applied, capabilities=disk.capabilities)
    intent = Intent("restore", old, new, entry.mode, retired_id=names.retired(old))
    begun = ctx.declared(ctx.entry or ctx.synced(ctx.live)).swap_begun(intent).new_volume_is(disk)
    return ctx.decide("restore", reasons.host.swap(intent), Record(ctx.key, begun))
