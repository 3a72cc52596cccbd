"""A file that matches several host volumes. All are updated, and none is destroyed."""

from msgspec.structs import replace

from volward.model.live import Live
from volward.model.ops import Op, Record
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.host import recreate, stranded, update


def decide(ctx: VolumeContext, matches: list[Live]) -> Proposal:
    note = f"{len(matches)} volumes have this name; all of them match, and none is destroyed"
    proposals: list[Proposal] = []
    ops: list[Op] = []
    for live in sorted(matches, key=lambda each: each is not ctx.live):
        match_ctx = replace(ctx.noting(note), live=live)
        if conflict := recreate.conflict(match_ctx, live.volume):
            reason = reasons.host.SEVERAL_TO_RECREATE
            return match_ctx.propose(edits.Replace(changes=conflict.changes), reason)
        proposals.append(stranded.decide(match_ctx) or update.decide(match_ctx, live))
        # The ledger records only one of the matching volumes.
        due = proposals[-1].upkeep if proposals[-1].blockers else proposals[-1].ops
        ops += (op for op in due if live is ctx.live or not isinstance(op, Record))
    worst = next((each for each in proposals if each.state != "in_sync"), proposals[0])
    return worst.instead(worst.reason, *ops)
