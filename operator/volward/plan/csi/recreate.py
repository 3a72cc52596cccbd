"""Whether a CSI volume's disk may be swapped for a new one. `build` and `swap` take the steps."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Intent
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.secrets import Seal, masked
from volward.model.snapshot import Kind, Snapshot
from volward.model.volume import Mode, Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import build, disks, means, prior, swap, update
from volward.plan.rules import consent, copy_job


def decide(ctx: VolumeContext, live: Live) -> Decision | None:
    have = live.volume
    discarded = disks.discarded_match(ctx, have)
    changes = disks.fixed_changes(ctx, have, exact=bool(discarded))
    conflict = consent.conflict(ctx, have, changes, disks.sizing(ctx, have).too_large, discarded)
    if conflict is None:
        return None
    decision = consent.objection(ctx, have, conflict) or _recreate(ctx, live, conflict)
    return update.alongside(ctx, live, decision)


def _recreate(ctx: VolumeContext, live: Live, conflict: consent.Conflict) -> Decision:
    have, changes = live.volume, conflict.changes
    offer = reasons.token_offer(ctx.spec, conflict.token)
    refusal = swap.remembered_refusal(ctx)  # guard: refusal-is-remembered
    if refusal and not means.falls_to_the_next(refusal):
        return ctx.decide("recreate", reasons.refused_before(refusal, offer), changes=changes)
    mode = ctx.mode if have.plugin_id == ctx.want.plugin_id else disks.inferred_mode(ctx)
    discard = consent.discards(ctx, conflict)
    needs_a_copy = not discard and not ctx.mode == mode == "register"
    chosen, why = means.choose(ctx, have, changes, refusal) if needs_a_copy else means.Choice("")
    kind: Kind = "before_change" if ctx.settings.snapshots.before_change else "copy"
    snapshot = prior.snapshot(ctx, live, kind) if chosen == "snapshot" else None
    intent = _intent(ctx, live, mode, snapshot, discard=discard, by_job=chosen == "job")
    data = swap.data(intent)
    if discard and intent.retired_id and (own := disks.snapshots_at_stake(ctx, ctx.key, have)):
        ctx = ctx.noting(reasons.snapshots.may_die_with_disk(own))
    # Nomad deregisters without a plugin, and would then refuse every further step.
    for plugin in (
        ctx.want.plugin_id,
        *([have.plugin_id] if needs_a_copy or ctx.mode == "create" else []),
    ):
        if waiting := ctx.wait_for_plugin(plugin, "recreate", changes):
            return replace(waiting, data=data)
    if why:
        return ctx.decide("recreate", reasons.cannot_copy("disk", why, offer), changes=changes)
    if intent.creates and (obstacle := build.obstacle(ctx, intent)):
        held = ctx.decide("recreate", obstacle, changes=changes)
        return replace(held, data=data, means=chosen) if obstacle.state == "waiting" else held
    if claims := ctx.claims(live):  # guard: claimed-is-not-recreated
        decision = ctx.wait_for(claims, "recreate", changes)
    else:
        entry = ctx.entry or ctx.synced(live).sent(have)
        begin = Record(ctx.key, ctx.declared(entry).swap_begun(intent))
        decision = ctx.decide("recreate", reasons.csi.swap(intent), begin, changes=changes)
    decision = replace(decision, destroys=True, data=data, means=chosen)
    if chosen == "job":
        decision = copy_job.vetted(ctx, have, decision)
    if snapshot and decision.ops:
        return prior.after(ctx, snapshot, decision)
    return prior.before_change(ctx, live, decision)


def _intent(
    ctx: VolumeContext,
    live: Live,
    mode: Mode,
    snapshot: Snapshot | None,
    *,
    discard: bool,
    by_job: bool,
) -> Intent:
    if mode == "create":
        return build.begin(ctx, live, discard=discard, snapshot=snapshot, by_job=by_job)
    have = live.volume
    aside = disks.retired_id(have) if ctx.mode == "create" else ""
    new, seal = _new_registration(ctx, have), ctx.seal or Seal()
    return Intent("recreate", have, new, mode, seal, aside, discard, disks.request(ctx))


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
