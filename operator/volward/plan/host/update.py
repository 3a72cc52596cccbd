"""A live host volume, changed in place. Every update runs its plugin again."""

import math

from msgspec.structs import replace

from volward.model.decision import Action, Change, Decision, Reason
from volward.model.ledger import Entry
from volward.model.live import Live
from volward.model.ops import Op, Update
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.rules import fields, sizes

# A node that returns reports its volumes within seconds.
UNAVAILABLE_FOR = 30.0


def sizing(ctx: VolumeContext, have: Volume) -> sizes.Sizing:
    want = fields.ignoring(ctx.want, have, ctx.settings.ignore)
    return sizes.host(want, have, ctx.entry.applied if ctx.entry else None)


def decide(ctx: VolumeContext, live: Live) -> Decision:
    return _decide(ctx, live, harmless_only=False)


def harmless(ctx: VolumeContext, live: Live) -> Decision:
    """The sizes alone, for a volume that is about to be replaced."""
    return _decide(ctx, live, harmless_only=True)


def _decide(ctx: VolumeContext, live: Live, *, harmless_only: bool) -> Decision:
    have, sized = live.volume, sizing(ctx, live.volume)
    ctx = ctx.noting(sized.note)
    request = replace(have, capacity_min=sized.sizes[0], capacity_max=sized.sizes[1])
    request = request if harmless_only else _edited(ctx, request)
    changes = _changes(have, request, resized=sized.sizes != sizes.host(have, have, None).sizes)
    after = _entry(ctx, live, keep_fixed=harmless_only)
    before = after.sent(ctx.entry.applied) if changes and ctx.entry else after
    upkeep: tuple[Op, ...] = (*(() if ctx.entry else ctx.wake_jobs()), *ctx.record(before))
    if sized.trouble:
        return ctx.decide("expand", sized.trouble, *upkeep)
    overdue_at = _overdue_at(ctx, live)
    overdue = ctx.inputs.now >= overdue_at
    if not changes and not overdue:
        reason = (
            reasons.IN_SYNC if live.state == "ready" else reasons.host.not_ready(live, overdue_at)
        )
        return ctx.decide("none", reason, *upkeep)

    action: Action = "expand" if sized.grows else "update"
    if holders := ctx.usage.holders(have):
        return replace(ctx.wait_for(holders, action, changes), ops=upkeep)
    if any(change.setting == "parameters" for change in changes):
        ctx = ctx.noting("a plugin may not apply new parameters to a volume that exists")
    wake = ctx.wake_jobs() if any(change.field == "capability" for change in changes) else ()
    ops = *upkeep, Update(request, ctx.mode), *wake, *(ctx.record(after) if after != before else ())
    return ctx.decide(action, _reason(have, sized, overdue=overdue), *ops, changes=changes)


def _overdue_at(ctx: VolumeContext, live: Live) -> float:
    """When a volume that its node does not report is set up again."""
    if live.state != "unavailable":
        return math.inf
    return max(live.modified, ctx.inputs.cluster.nodes[live.volume.node_id].since) + UNAVAILABLE_FOR


def _reason(have: Volume, sized: sizes.Sizing, *, overdue: bool) -> Reason:
    if sized.grows:
        return reasons.grows(have, sized.sizes[0])
    return reasons.host.SET_UP_AGAIN if overdue else reasons.UPDATED


def _edited(ctx: VolumeContext, request: Volume) -> Volume:
    want = fields.ignoring(ctx.want, request, ctx.settings.ignore)
    request = replace(
        request, capabilities=want.capabilities or request.capabilities, parameters=want.parameters
    )
    if ctx.mode == "create":
        return request
    return replace(
        request,
        host_path=want.host_path or request.host_path,
        capacity=want.capacity or request.capacity,
    )


def _changes(have: Volume, request: Volume, *, resized: bool) -> list[Change]:
    changes = fields.size_changes(have.sizes, request.sizes) if resized else []
    changes += fields.capability_changes(have, request)
    changes += fields.map_changes("parameters", have.parameters, request.parameters)
    for field in ("host_path", "capacity"):
        if getattr(have, field) != getattr(request, field):
            changes.append(Change(field, getattr(have, field), getattr(request, field)))
    return changes


def _entry(ctx: VolumeContext, live: Live, *, keep_fixed: bool) -> Entry:
    entry = ctx.synced(live)
    if ctx.entry and keep_fixed:
        return entry.sent(fields.keep_fixed(entry.applied, ctx.entry.applied))
    return entry
