"""Repeats a copy's first pass just before the job's stop, if it has aged, as for a `window`."""

from collections.abc import Sequence

from volward.model.entry import Replacing
from volward.model.ops import Record
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal

_FRESH_FOR = 600.0


def if_stale(inputs: PlanInputs, members: Sequence[Proposal]) -> list[Proposal]:
    """Repeat all first passes of a change together, so none goes stale while another runs."""
    passes = {
        each.key: (entry, entry.build.first_pass)
        for each in members
        if each.stage == "staged" and isinstance(entry := each.entry, Replacing)
        if entry.build.first_pass and each.awaits_stop and not entry.build.no_first_pass
    }
    is_next = not any(each.blockers or each.stage == "building" for each in members)
    fresh_for = max([_FRESH_FOR, *(2 * each.caught_up_in for _, each in passes.values())])
    if not is_next or all(inputs.now < each.ended + fresh_for for _, each in passes.values()):
        return list(members)

    def again(member: Proposal) -> Proposal:
        record = Record(member.key, passes[member.key][0].to_catch_up(inputs.now))
        return member.instead(reasons.copy_job.CATCHING_UP, record).at("building")

    return [again(each) if each.key in passes else each for each in members]
