"""A live host volume, changed in place. Every update runs its plugin again."""

import math

from msgspec.structs import replace

from volward.model.decision import Change, Reason
from volward.model.entry import (
    InService,
)
from volward.model.live import Live
from volward.model.ops import Op, Update
from volward.model.volume import Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.host import fit
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.proposal import Proposal
from volward.plan.rules import sizes

# A node that returns reports its volumes within seconds.
UNAVAILABLE_FOR = 30.0


def sizing(ctx: VolumeContext, have: Volume) -> sizes.Sizing:
    want = fields.ignoring(ctx.want, have, ctx.settings.ignore)
    return sizes.host(want, have, ctx.entry.applied if ctx.entry else None)


def decide(ctx: VolumeContext, live: Live) -> Proposal:
    have = live.volume
    is_misplaced = fit.member_meets(ctx, have) is False and not ctx.settings.per_node
    if is_misplaced and "constraint" not in ctx.settings.ignore:
        ctx = ctx.noting(reasons.host.member_is_misplaced(ctx.inputs.node_name(have.node_id)))
    return _decide(ctx, live, harmless_only=False)


def harmless(ctx: VolumeContext, live: Live) -> Proposal:
    """Propose only the new sizes, for a volume that is about to be replaced."""
    return _decide(ctx, live, harmless_only=True)


def _decide(ctx: VolumeContext, live: Live, *, harmless_only: bool) -> Proposal:
    have, sized = live.volume, sizing(ctx, live.volume)
    ctx = ctx.noting(sized.note)
    wanted = _resized(have, sized) if harmless_only else request(ctx, have)
    changes = _changes(have, wanted, resized=sized.sizes != sizes.host(have, have, None).sizes)
    after = _entry(ctx, live, keep_fixed=harmless_only)
    before = after.sent(ctx.entry.applied) if changes and ctx.entry else after
    upkeep: tuple[Op, ...] = (*(() if ctx.entry else ctx.wake_jobs()), *ctx.record(before))
    if sized.trouble:
        return ctx.propose(edits.Update(grows=True), sized.trouble, *upkeep)
    overdue_at = _overdue_at(ctx, live)
    overdue = ctx.inputs.now >= overdue_at
    if not changes and not overdue:
        reason = (
            reasons.IN_SYNC if live.state == "ready" else reasons.host.not_ready(live, overdue_at)
        )
        return ctx.propose(KEEP, reason, *upkeep)

    edit, in_use = (
        edits.Update(sized.grows, changes=tuple(changes)),
        ctx.in_use(ctx.usage.holders(have)),
    )
    if any(change.setting == "parameters" for change in changes):
        ctx = ctx.noting("a plugin may not apply new parameters to a volume that exists")
    wake = ctx.wake_jobs() if any(change.field == "capability" for change in changes) else ()
    ops = *upkeep, Update(wanted, ctx.mode), *wake, *(ctx.record(after) if after != before else ())
    proposal = ctx.propose(edit, _reason(have, sized, overdue=overdue), *ops)
    return replace(proposal, upkeep=upkeep).blocked_by(in_use)


def _overdue_at(ctx: VolumeContext, live: Live) -> float:
    """Return when to set a volume up again that its node does not report."""
    if live.state != "unavailable":
        return math.inf
    return max(live.modified, ctx.inputs.cluster.nodes[live.volume.node_id].since) + UNAVAILABLE_FOR


def _reason(have: Volume, sized: sizes.Sizing, *, overdue: bool) -> Reason:
    if sized.grows:
        return reasons.grows(have, sized.sizes[0])
    return reasons.host.SET_UP_AGAIN if overdue else reasons.UPDATED


def _resized(have: Volume, sized: sizes.Sizing) -> Volume:
    return replace(have, capacity_min=sized.sizes[0], capacity_max=sized.sizes[1])


def request(ctx: VolumeContext, have: Volume) -> Volume:
    """Return the live volume with every edit that can be made in place."""
    want = fields.ignoring(ctx.want, have, ctx.settings.ignore)
    edited = replace(
        _resized(have, sizing(ctx, have)),
        capabilities=want.capabilities or have.capabilities,
        parameters=want.parameters,
    )
    if ctx.mode == "create":
        return edited
    return replace(
        edited, host_path=want.host_path or have.host_path, capacity=want.capacity or have.capacity
    )


def _changes(have: Volume, wanted: Volume, *, resized: bool) -> list[Change]:
    changes = fields.size_changes(have.sizes, wanted.sizes) if resized else []
    changes += fields.capability_changes(have, wanted)
    changes += fields.map_changes("parameters", have.parameters, wanted.parameters)
    for field in ("host_path", "capacity"):
        if getattr(have, field) != getattr(wanted, field):
            changes.append(Change(field, getattr(have, field), getattr(wanted, field)))
    return changes


def _entry(ctx: VolumeContext, live: Live, *, keep_fixed: bool) -> InService:
    entry = ctx.synced(live)
    if ctx.entry and keep_fixed:
        applied = fields.keep_fixed(entry.applied, ctx.entry.applied)
        return entry.sent(applied).refused(ctx.entry.refusal)
    differs = any(
        each.field == "constraint" for each in fields.fixed_changes(live.volume, ctx.want)
    )
    if differs and fit.member_meets(ctx, live.volume):
        return entry.judged(fit.met(ctx, live.volume))  # whatever becomes of its node's attributes
    return entry if differs else entry.judged("")
