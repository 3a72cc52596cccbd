"""A retired host volume comes back: it is declared again, or a person restores it."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import InService, Retired
from volward.model.intent import Intent
from volward.model.live import Unknown
from volward.model.ops import Record
from volward.model.sources import Existing
from volward.plan import edits, fields, reasons
from volward.plan.backends.host import identity, names
from volward.plan.backends.host.placement import node_down
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.propose.host import preview
from volward.plan.retention import grace, host_retired
from volward.plan.rules import timing


def declared_again(ctx: VolumeContext, _placer: object = None) -> Proposal | None:
    removed = None if ctx.entry and ctx.entry.disk else identity.removed(ctx.inputs, ctx.spec)
    if removed is None:
        return None
    aside = host_retired.context(ctx.inputs, removed)
    if aside is None:
        return ctx.propose(edits.Recover(), reasons.retired.HIDDEN)
    if aside.live and (waiting := timing.open_delete(ctx.inputs, removed)):
        return ctx.propose(edits.Recover(), waiting)
    reason, back = reasons.csi.declared_again(removed.key), removed.brought_back()
    return preview.with_later_edits(ctx, back, _name_back(ctx, removed, back, reason))


def _name_back(ctx: VolumeContext, entry: Retired, back: InService, reason: Reason) -> Proposal:
    """Give a retired volume its name back, by recording a removal that is called off."""
    removal = Intent("delete", entry.disk, retired_id=entry.key.id, called_off=True)
    return ctx.propose(
        edits.Recover(), reason, Record(ctx.key, ctx.declared(back).swap_begun(removal))
    )


def by_hand(inputs: PlanInputs, entry: Retired) -> Proposal:
    """Begin `retired restore`. The volume that has the name now is retired in turn."""
    disk, spec = entry.disk, identity.declaring(inputs, entry)
    if spec is None:
        ctx = VolumeContext.without_file(inputs, entry)
        return ctx.propose(edits.Recover(), reasons.retired.not_declared(entry.former_key))
    ctx = VolumeContext.of(inputs, spec, identity.entry_of(inputs, spec))
    found, aside = inputs.cluster.observed(spec.key), host_retired.context(inputs, entry)
    if aside is None or isinstance(found, Unknown):
        return ctx.propose(edits.Recover(), reasons.retired.HIDDEN)
    ctx, matches = identity.as_found(ctx, found)
    if not spec.settings.paused and fields.fixed_changes(preview.as_declared(entry), ctx.want):
        return ctx.propose(edits.Recover(), reasons.retired.RESTORE_WOULD_BE_UNDONE)
    if aside.live is None:
        return ctx.propose(edits.Recover(), reasons.host.retired_is_gone(disk))
    if entry.is_doomed:
        return grace.spare(inputs, entry)
    if len(matches) > 1:
        return ctx.propose(edits.Recover(), reasons.host.SEVERAL_TO_REPLACE)
    if down := node_down(inputs, aside.live, *matches):
        return ctx.propose(edits.Recover(), down)
    if ctx.live is None:
        back = entry.restored_by_hand(ctx.entry or entry)
        return _name_back(ctx, entry, back, reasons.retired.RESTORED)
    if in_use := ctx.in_use(ctx.claims(ctx.live)):
        return ctx.propose(edits.Recover(), in_use)
    old, new = ctx.live.volume, replace(entry.applied, capabilities=disk.capabilities)
    intent = ctx.intent("restore", old, new, Existing())
    intent = replace(intent, mode=entry.mode, retired_id=names.retired(old))
    begun = ctx.declared(ctx.entry or ctx.synced(ctx.live)).swap_begun(intent).new_volume_is(disk)
    return ctx.propose(edits.Recover(), reasons.host.swap(intent), Record(ctx.key, begun))
