"""Replacing a host volume. One cannot be copied or set aside, so its delete is final."""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.ledger import Intent
from volward.model.live import Live
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import create, remove, update
from volward.plan.host.placement import Placer
from volward.plan.rules import consent, fields, meanwhile


def conflict(ctx: VolumeContext, have: Volume) -> consent.Conflict | None:
    skipped = set(ctx.settings.ignore)
    if ctx.mode == "register":
        skipped |= {"plugin_id", "constraint"}
    if ctx.spec.member_of:
        skipped |= {"constraint", "node_pool"}  # for a set these only say where new members go
    changes = [c for c in fields.fixed_changes(have, ctx.want) if c.setting not in skipped]
    too_large = update.sizing(ctx, have).too_large and ctx.mode == "create"
    return consent.conflict(ctx, have, changes, too_large)


def decide(ctx: VolumeContext, placer: Placer) -> Decision | None:
    live, entry = ctx.live, ctx.entry
    found = conflict(ctx, live.volume) if live else None
    if live is None or found is None:
        return None
    decision = consent.objection(ctx, live.volume, found) or _erase(ctx, live, found, placer)
    if entry is None:
        return decision
    if entry.intent:
        undone = ctx.record(entry.swap_undone())
        return decision if decision.state == "ready" else replace(decision, ops=undone)
    harmless = update.harmless(ctx, live)
    if harmless.state != "ready":
        return decision
    if decision.state == "ready":
        return meanwhile.in_reserve(decision, harmless)
    return meanwhile.beside(decision, harmless)


def _erase(ctx: VolumeContext, live: Live, found: consent.Conflict, placer: Placer) -> Decision:
    have, changes = live.volume, found.changes
    only_registered = ctx.mode == "register" and ctx.want.host_path
    if not only_registered and not consent.discards(ctx, found):
        offer = reasons.token_offer(ctx.spec, found.token, "To erase it")
        reason = reasons.cannot_copy("volume", "a host volume cannot be copied", offer)
        return ctx.decide("recreate", reason, changes=changes)
    ctx = ctx.in_mode(ctx.spec.declared_mode)
    target = placer.place(ctx, replacing=have)
    if isinstance(target, Reason) and target.state != "ready":
        return ctx.decide("recreate", target, changes=changes)
    if claims := ctx.claims(live):
        return replace(ctx.wait_for(claims, "recreate", changes), destroys=True)
    if any(change.field == "constraint" for change in changes):
        ctx = ctx.noting("Nomad tells only afterwards whether any node meets the constraints")
    entry = ctx.entry or ctx.synced(live).sent(have)
    begin = ctx.record(ctx.declared(entry).swap_begun(Intent("recreate", have)))
    reason = reasons.host.recreated(have)
    decision = ctx.decide("recreate", reason, *begin, remove.take_away(have), changes=changes)
    return replace(decision, destroys=True)


def finish(ctx: VolumeContext, placer: Placer) -> Decision | None:
    """Makes the new volume, once the old one is gone."""
    entry = ctx.entry
    if entry is None or entry.intent is None:
        return None
    old = entry.intent.old
    ctx = ctx.in_mode(ctx.spec.declared_mode)
    ctx = ctx.noting("the old volume has been erased" if old.plugin_id else "")
    return replace(create.make(ctx, placer, "recreate", entry, old), underway=True)
