"""Whether a CSI volume's disk may be swapped for a new one. `swap` then takes the steps."""

from msgspec.structs import replace

from volward.model.decision import Change, Decision
from volward.model.ledger import Intent
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.secrets import Seal, masked
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks, swap, update
from volward.plan.rules import consent, fields, meanwhile


def decide(ctx: VolumeContext, live: Live) -> Decision | None:
    have = live.volume
    discarded = disks.discarded_match(ctx, have)
    changes = disks.fixed_changes(ctx, have, exact=bool(discarded))
    conflict = consent.conflict(ctx, have, changes, disks.sizing(ctx, have).too_large, discarded)
    if conflict is None:
        return None
    decision = _recreate(ctx, live, conflict)
    if ctx.entry is None or any(change.field in fields.STORAGE for change in changes):
        return decision  # the file's sizes and secrets may not be meant for this disk
    harmless = update.harmless(ctx, live)
    if decision.state == "ready":
        return meanwhile.in_reserve(decision, harmless)
    if decision.state == "waiting" and harmless.state == "ready":
        return meanwhile.before(decision, harmless)
    return meanwhile.beside(decision, harmless)


def _recreate(ctx: VolumeContext, live: Live, conflict: consent.Conflict) -> Decision:
    have, changes = live.volume, conflict.changes
    if objection := consent.objection(ctx, have, conflict):
        return objection
    if refusal := swap.remembered_refusal(ctx):  # guard: refusal-is-remembered
        return ctx.decide("recreate", refusal, changes=changes)
    # Nomad deregisters without a plugin, and would then refuse every further step.
    for plugin in (ctx.want.plugin_id, *([have.plugin_id] if ctx.mode == "create" else [])):
        if waiting := ctx.wait_for_plugin(plugin, "recreate", changes):
            return waiting
    mode = ctx.mode if have.plugin_id == ctx.want.plugin_id else disks.inferred_mode(ctx)
    only_registered = ctx.mode == mode == "register"
    discard = consent.discards(ctx, conflict)
    if not only_registered and not discard and (why := _cannot_clone(ctx, changes)):
        reason = reasons.cannot_copy("disk", why, reasons.token_offer(ctx.spec, conflict.token))
        return ctx.decide("recreate", reason, changes=changes)
    if claims := ctx.claims(live):  # guard: claimed-is-not-recreated
        return replace(ctx.wait_for(claims, "recreate", changes), destroys=True)

    intent = Intent(
        "recreate",
        have,
        _new_registration(ctx, have) if mode == "register" else _new_disk(ctx, have, discard),
        mode,
        ctx.seal or Seal(),
        swap.retired_id(have) if ctx.mode == "create" else "",
        discard,
        swap.request(ctx),
    )
    entry = ctx.entry or ctx.synced(live).sent(have)
    begin = Record(ctx.key, ctx.declared(entry).swap_begun(intent))
    decision = ctx.decide("recreate", reasons.csi.swap(intent), begin, changes=changes)
    return replace(decision, destroys=True)


def _cannot_clone(ctx: VolumeContext, changes: list[Change]) -> str:
    edited = {change.field for change in changes}
    if "plugin_id" in edited:
        return "no disk can be copied between plugins"
    if "topology_request" in edited:
        return "a copy cannot change its topology"
    plugin = ctx.inputs.plugin(ctx.want.plugin_id)
    return "" if plugin.can_clone else f"plugin {plugin.id} cannot copy one"


def _new_registration(ctx: VolumeContext, have: Volume) -> Volume:
    new = masked(ctx.want)
    if new.plugin_id != have.plugin_id or new.external_id not in ("", have.external_id):
        return new
    fits = not new.capacity_max or have.capacity <= new.capacity_max
    return replace(
        new,
        capacity=have.capacity if fits else 0,
        external_id=have.external_id,
        context=have.context | new.context,
    )


def _new_disk(ctx: VolumeContext, have: Volume, discard: bool) -> Volume:
    new = replace(masked(ctx.want), name=disks.fresh_name(ctx, have), external_id="")
    if discard:  # guard: recreate-copies-the-data
        return new
    # A copy cannot be smaller than its source, unless the plugin rounded that above the maximum.
    rounded_above = 0 < new.capacity_max < have.capacity
    least = new.capacity_min if rounded_above else max(new.capacity_min, have.capacity)
    return replace(new, clone_id=have.external_id, snapshot_id="", capacity_min=least)
