"""Whether a CSI volume's disk may be swapped for a new one. `build` and `swap` take the steps."""

from msgspec.structs import replace

from volward.model.decision import Change, Decision, Reason
from volward.model.ledger import Entry, Intent
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.secrets import Seal, masked
from volward.model.volume import Mode, Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import build, disks, drivers, swap, update
from volward.plan.rules import consent, fields, meanwhile


def decide(ctx: VolumeContext, live: Live) -> Decision | None:
    have = live.volume
    discarded = disks.discarded_match(ctx, have)
    changes = disks.fixed_changes(ctx, have, exact=bool(discarded))
    conflict = consent.conflict(ctx, have, changes, disks.sizing(ctx, have).too_large, discarded)
    if conflict is None:
        return None
    decision = consent.objection(ctx, have, conflict) or _recreate(ctx, live, conflict)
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
    offer = reasons.token_offer(ctx.spec, conflict.token)
    if refusal := swap.remembered_refusal(ctx):  # guard: refusal-is-remembered
        return ctx.decide("recreate", reasons.refused_before(refusal, offer), changes=changes)
    mode = ctx.mode if have.plugin_id == ctx.want.plugin_id else disks.inferred_mode(ctx)
    discard = consent.discards(ctx, conflict)
    intent = _intent(ctx, live, mode, discard=discard)
    # Nomad deregisters without a plugin, and would then refuse every further step.
    for plugin in (ctx.want.plugin_id, *([have.plugin_id] if ctx.mode == "create" else [])):
        if waiting := ctx.wait_for_plugin(plugin, "recreate", changes):
            return replace(waiting, data=swap.data(intent))
    if obstacle := _obstacle(ctx, have, intent, changes, offer):
        data = swap.data(intent) if obstacle.state == "waiting" else "kept"
        return replace(ctx.decide("recreate", obstacle, changes=changes), data=data)
    if claims := ctx.claims(live):  # guard: claimed-is-not-recreated
        decision = ctx.wait_for(claims, "recreate", changes)
    else:
        entry = ctx.entry or ctx.synced(live).sent(have)
        begin = Record(ctx.key, ctx.declared(entry).swap_begun(intent))
        decision = ctx.decide("recreate", reasons.csi.swap(intent), begin, changes=changes)
    return replace(decision, destroys=True, data=swap.data(intent))


def _obstacle(
    ctx: VolumeContext, have: Volume, intent: Intent, changes: list[Change], offer: str
) -> Reason | None:
    only_registered = ctx.mode == intent.mode == "register"
    if not only_registered and not intent.discard and (why := _cannot_clone(ctx, changes)):
        return reasons.cannot_copy("disk", why, offer)
    if not intent.creates or intent.new is None:
        return None
    # A clone would overwrite what is in its folder before it could be checked.
    new, inputs = _as_placed(intent.new, have), ctx.inputs
    others = [ctx.key] if new.overlaps(have) else inputs.sharers(replace(new, id=""))
    earlier = [each for each in inputs.retired_from(ctx.key) if _may_be_the_same(ctx, each, new)]
    if earlier:  # guard: earlier-attempt-goes-first
        return reasons.csi.after_attempt(earlier[0])
    if others:  # guard: another-folder
        return reasons.csi.folder_taken(others[0])
    return None


def _as_placed(new: Volume, have: Volume) -> Volume:
    """Where the file names no server or share, a new disk gets those of the old."""
    named = {"subdir", "folder", *map(str.lower, new.parameters)}
    return replace(new, context={k: v for k, v in have.context.items() if k.lower() not in named})


def _may_be_the_same(ctx: VolumeContext, retired: Entry, new: Volume) -> bool:
    """Whether the plugin may answer with a given-up copy, which is stale and will be deleted."""
    given_up = retired.applied
    if not retired.is_attempt or given_up.plugin_id != new.plugin_id:
        return False
    same_folder = new.overlaps(_as_placed(given_up, new))
    return same_folder or drivers.may_confuse(
        ctx.inputs.plugin(new.plugin_id), given_up.name, new.name
    )


def _cannot_clone(ctx: VolumeContext, changes: list[Change]) -> str:
    edited, plugin = {change.field for change in changes}, ctx.inputs.plugin(ctx.want.plugin_id)
    if "plugin_id" in edited:
        return "no disk can be copied between plugins"
    if "topology_request" in edited:
        return "a copy cannot change its topology"
    if fields.FS_TYPE in edited:
        return "a copy keeps the file system that the disk was formatted with"
    if ctx.settings.copy == "in-place":
        return 'copy = "in-place" is only for the plugin of a host volume'
    if not plugin.can_clone:
        return f"plugin {plugin.id} cannot copy one"
    if ignored := drivers.ignored_on_clone(plugin, changes):  # guard: clone-takes-the-edit
        return f"a clone by {plugin.provider} ignores a new {', '.join(ignored)}"
    return ""


def _intent(ctx: VolumeContext, live: Live, mode: Mode, *, discard: bool) -> Intent:
    if mode == "create":
        return build.begin(ctx, live, discard=discard)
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
