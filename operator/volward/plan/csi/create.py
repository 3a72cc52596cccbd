"""A new CSI volume: created, or registered."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ops import Create, Register
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks


def decide(ctx: VolumeContext) -> Decision | None:
    if ctx.live:
        return None
    ctx = ctx.in_mode(disks.inferred_mode(ctx))
    if former := ctx.spec.former_key:
        ctx = ctx.noting(f"renamed_from has no effect: there is no volume {former}")
    plugin = ctx.inputs.plugin(ctx.want.plugin_id)
    if waiting := ctx.wait_for_plugin(plugin.id, ctx.mode):
        return waiting
    if disks.is_ambiguous(ctx.want) and plugin.can_create and not ctx.settings.mode:
        return ctx.decide(ctx.mode, reasons.csi.AMBIGUOUS_MODE)
    return _register(ctx) if ctx.mode == "register" else _create(ctx)


def _register(ctx: VolumeContext) -> Decision:
    want = ctx.want
    if not want.names_storage and not ctx.settings.mode:
        ctx = ctx.noting(f"plugin {want.plugin_id} cannot create, and the file has no external_id")
    request = ctx.inputs.secrets.resolve(want)
    return ctx.decide("register", reasons.csi.registered(want), Register(request))


def _create(ctx: VolumeContext) -> Decision:
    want, inputs = ctx.want, ctx.inputs
    if not inputs.plugin(want.plugin_id).can_create:
        return ctx.decide("create", reasons.csi.cannot_create(want.plugin_id))
    if not want.name:
        return ctx.decide("create", reasons.csi.NO_NAME)
    if holders := inputs.holders_of_name(want.plugin_id, want.name):  # guard: name-is-free
        reason = reasons.csi.name_taken(want, holders[0], inputs.ledger.entries.get(holders[0]))
        return ctx.decide("create", reason)
    request = replace(inputs.secrets.resolve(want), external_id="")
    return ctx.decide("create", reasons.csi.created(want), Create(request))
