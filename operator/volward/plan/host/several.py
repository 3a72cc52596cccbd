"""A file that matches several host volumes. All are updated, and none is destroyed."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.live import Live
from volward.model.ops import Op, Record
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import recreate, stranded, update


def decide(ctx: VolumeContext, matches: list[Live]) -> Decision:
    note = f"{len(matches)} volumes have this name; all of them match, and none is destroyed"
    decisions: list[Decision] = []
    ops: list[Op] = []
    for live in sorted(matches, key=lambda each: each is not ctx.live):
        one = replace(ctx.noting(note), live=live)
        if conflict := recreate.conflict(one, live.volume):
            reason = reasons.host.SEVERAL_TO_RECREATE
            return one.decide("recreate", reason, changes=conflict.changes)
        decisions.append(stranded.decide(one) or update.decide(one, live))
        # The ledger has room for one of them.
        ops += (op for op in decisions[-1].ops if live is ctx.live or not isinstance(op, Record))
    worst = next((each for each in decisions if each.state != "in_sync"), decisions[0])
    return replace(worst, ops=tuple(ops))
