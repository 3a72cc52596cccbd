"""`before_change` on a host volume, of which Nomad can take no snapshot."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.rules.meanwhile import without_ops


def held(ctx: VolumeContext, decision: Decision) -> Decision:
    has_begun = ctx.live is None or (ctx.entry is not None and ctx.entry.intent is not None)
    is_change = decision.action in ("expand", "recreate") and not has_begun
    if not (is_change and ctx.settings.snapshots.before_change):
        return decision
    reason = reasons.snapshots.unprotected("Nomad can take none of a host volume")
    return replace(without_ops(decision), meanwhile=None, destroys=False).because(reason)
