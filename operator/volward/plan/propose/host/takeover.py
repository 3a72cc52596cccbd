"""Another plugin takes a host volume over. Nomad keeps its ID, and asks that plugin for the path.

Only that answer shows whether the new plugin finds the data, so the intent holds the way back.
"""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import (
    Refusal,
    Replacing,
)
from volward.model.intent import Intent
from volward.model.live import Live
from volward.model.ops import Record, Update
from volward.model.secrets import masked
from volward.model.sources import InPlace
from volward.model.volume import Volume, digest
from volward.plan import edits, fields, reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.host import update
from volward.plan.rules import consent


def is_possible(ctx: VolumeContext, found: consent.Conflict) -> bool:
    """Whether an edit of `plugin_id` is the only conflict between the file and the volume."""
    if ctx.entry is None or fields.unedited(found.changes, ctx.entry.applied, ctx.want):
        return False
    only_plugin = [change.field for change in found.changes] == ["plugin_id"]
    return only_plugin and ctx.spec.declared_mode == "create"


def begin(ctx: VolumeContext, live: Live, found: consent.Conflict) -> Proposal | None:
    if ctx.settings.copy != "in-place":  # guard: in-place-is-written-out
        return None
    if ctx.entry is None or not is_possible(ctx, found):
        return None
    have, edit = live.volume, edits.Update(changes=found.changes)
    request = replace(update.request(ctx, have), plugin_id=ctx.want.plugin_id)
    request_digest = digest(have.id, request.plugin_id, request.parameters)
    if obstacle := _obstacle(ctx, have, request_digest):
        return ctx.propose(edit, obstacle)
    intent = Intent("recreate", have, masked(ctx.want), InPlace(), request=request_digest)
    record = ctx.record(ctx.declared(ctx.entry).swap_begun(intent))
    send = Update(request, "create", from_plugin=have.plugin_id)
    # A job that is about to start could get the wrong folder. A sticky claim keeps its volume.
    claims = [each for each in ctx.claims(live) if each.kind != "sticky"]
    in_use = ctx.in_use(claims)  # guard: claimed-is-not-taken-over
    return ctx.propose(edit, reasons.host.taken_over(request), *record, send).blocked_by(in_use)


def _obstacle(ctx: VolumeContext, have: Volume, request_digest: str) -> Reason | None:
    refusal = ctx.entry.refusal if ctx.entry else None
    if refusal and refusal.request == request_digest:
        return reasons.host.not_taken_over(refusal.message)
    if barred := consent.hard_objection(ctx, have):
        return barred
    node = ctx.inputs.cluster.nodes[have.node_id]
    if ctx.want.plugin_id not in node.plugins:
        return reasons.host.node_lacks_plugin(node, ctx.want)
    return None


def finish(ctx: VolumeContext) -> Proposal | None:
    """Accept or undo a takeover that was sent, whatever the file says by now."""
    entry, live = ctx.entry, ctx.live
    if not isinstance(entry, Replacing) or entry.intent.new is None:
        return None
    intent, new = entry.intent, entry.intent.new
    old = intent.old
    if live is None or live.volume.id != old.id:
        return ctx.in_sync(Record(ctx.key, entry.swap_undone()))  # it was deleted by hand
    if live.volume.plugin_id == old.plugin_id:
        if not intent.failure:
            return None  # the update has not landed
        refused = entry.swap_undone().refused(Refusal(intent.request, intent.failure))
        reason = reasons.host.not_taken_over(intent.failure)
        return ctx.propose(edits.Update(), reason, Record(ctx.key, refused))
    if live.volume.host_path != old.host_path:  # guard: takeover-keeps-the-path
        return _put_back(ctx, entry, old, live.volume).at("undoing")
    done = Record(ctx.key, entry.synced(entry.mode, new, entry.seal, live))
    return ctx.propose(edits.Update(), reasons.host.taken_over(live.volume), done).at("committed")


def _put_back(ctx: VolumeContext, entry: Replacing, old: Volume, have: Volume) -> Proposal:
    why = reasons.host.other_path(old, have)
    if in_use := ctx.in_use(ctx.usage.holders(have)):
        return ctx.noting(why).propose(edits.Recover(), in_use)
    # The old plugin must not be asked for less than it gave, and Nomad refuses a maximum below
    # the size that the new plugin has reported.
    least = max(old.capacity_min, old.capacity)
    most = max(old.capacity_max, least)
    request = replace(old, capacity_min=least, capacity_max=most and max(most, have.capacity))
    send = Update(request, "create", from_plugin=have.plugin_id)
    record = ctx.record(entry.swap_failed(why))
    return ctx.propose(edits.Recover(), reasons.host.put_back(old, why), *record, send)
