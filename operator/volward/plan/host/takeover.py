"""Another plugin takes a host volume over. Nomad keeps its ID, and asks that plugin for the path.

Only then does it show whether the plugin finds the data, so the intent holds the way back.
"""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.ledger import Entry, Intent, Refusal
from volward.model.live import Live
from volward.model.ops import Record, Update
from volward.model.secrets import masked
from volward.model.volume import Volume, digest
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import update
from volward.plan.rules import consent, fields


def is_possible(ctx: VolumeContext, found: consent.Conflict) -> bool:
    """Whether an edit of `plugin_id` is all that stands between the file and the volume."""
    if ctx.entry is None or fields.unedited(found.changes, ctx.entry.applied, ctx.want):
        return False
    only_plugin = [change.field for change in found.changes] == ["plugin_id"]
    return only_plugin and ctx.spec.declared_mode == "create"


def begin(ctx: VolumeContext, live: Live, found: consent.Conflict) -> Decision | None:
    if ctx.settings.copy != "in-place":  # guard: in-place-is-written-out
        return None
    if ctx.entry is None or not is_possible(ctx, found):
        return None
    have, changes = live.volume, found.changes
    request = replace(update.request(ctx, have), plugin_id=ctx.want.plugin_id)
    asked = digest(have.id, request.plugin_id, request.parameters)
    if obstacle := _obstacle(ctx, have, asked):
        return ctx.decide("update", obstacle, changes=changes)
    # A job that is about to start could get the wrong folder. A sticky claim keeps its volume.
    claims = [each for each in ctx.claims(live) if each.kind != "sticky"]
    if claims:  # guard: claimed-is-not-taken-over
        return ctx.wait_for(claims, "update", changes)
    intent = Intent("recreate", have, masked(ctx.want), request=asked)
    record = ctx.record(ctx.declared(ctx.entry).swap_begun(intent))
    reason = reasons.host.taken_over(request)
    send = Update(request, "create", from_plugin=have.plugin_id)
    return ctx.decide("update", reason, *record, send, changes=changes)


def _obstacle(ctx: VolumeContext, have: Volume, asked: str) -> Reason | None:
    refusal = ctx.entry.refusal if ctx.entry else None
    if refusal and refusal.request == asked:
        return reasons.host.not_taken_over(refusal.message)
    if barred := consent.despite_token(ctx, have):
        return barred
    node = ctx.inputs.cluster.nodes[have.node_id]
    if ctx.want.plugin_id not in node.plugins:
        return reasons.host.node_lacks_plugin(node, ctx.want)
    return None


def finish(ctx: VolumeContext) -> Decision | None:
    """Accepts or undoes a takeover that was sent, whatever the file says by now."""
    entry, live = ctx.entry, ctx.live
    intent = entry.intent if entry else None
    if entry is None or intent is None or intent.new is None:
        return None
    old = intent.old
    if live is None or live.volume.id != old.id:
        return ctx.in_sync(Record(ctx.key, entry.swap_undone()))  # it was deleted by hand
    if live.volume.plugin_id == old.plugin_id:
        if not intent.failure:
            return None  # it has not landed
        refused = entry.swap_undone().refused(Refusal(intent.request, intent.failure))
        reason = reasons.host.not_taken_over(intent.failure)
        return ctx.decide("update", reason, Record(ctx.key, refused))
    if live.volume.host_path != old.host_path:  # guard: takeover-keeps-the-path
        return replace(_put_back(ctx, entry, old, live.volume), underway=True)
    done = Record(ctx.key, entry.synced(entry.mode, intent.new, entry.seal, live))
    return replace(ctx.decide("update", reasons.host.taken_over(live.volume), done), underway=True)


def _put_back(ctx: VolumeContext, entry: Entry, old: Volume, have: Volume) -> Decision:
    why = reasons.host.other_path(old, have)
    if holders := ctx.usage.holders(have):
        return ctx.noting(why).wait_for(holders, "restore")
    # The old plugin must not be asked for less than it gave, and Nomad refuses a maximum below
    # the size that the new one has reported.
    least = max(old.capacity_min, old.capacity)
    most = max(old.capacity_max, least)
    request = replace(old, capacity_min=least, capacity_max=most and max(most, have.capacity))
    send = Update(request, "create", from_plugin=have.plugin_id)
    record = ctx.record(entry.swap_failed(why))
    return ctx.decide("restore", reasons.host.put_back(old, why), *record, send)
