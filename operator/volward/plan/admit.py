"""Adds the blockers that no single volume's rules can see: limits, windows, jobs and the freeze."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from volward.model.freeze import Freeze
from volward.model.ops import Op, RecordSnapshot, VolumeOp
from volward.model.volume import Key
from volward.plan import catch_up, commit, edits, group, limits, pacing, reasons
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import holders, rolling
from volward.plan.proposal import Proposal


def admit(inputs: PlanInputs, proposals: Sequence[Proposal]) -> list[Proposal]:
    unplanned = {p.key for p in proposals if p.action == "none" and p.state == "failed"}
    admitted = [_with_stops(inputs, each) for each in proposals]
    admitted = limits.block_name_clashes(limits.first_environment(inputs, admitted))
    admitted = pacing.serialize_similar_names(
        inputs, pacing.limit_copies_per_plugin(inputs, admitted)
    )
    admitted = [limits.in_window(inputs, each) for each in limits.max_destroy(inputs, admitted)]
    admitted = [commit.with_unread_sibling(inputs, each, unplanned) for each in admitted]
    if freeze := inputs.freeze:
        admitted = [_frozen(freeze, each) for each in admitted]

    changes, by_key = group.changes(inputs, admitted), {each.key: each for each in admitted}
    by_key |= rolling.whole_changes(by_key, changes)
    by_key |= limits.windows_apart(inputs, by_key, changes)
    by_key |= holders.unable_to_restart(inputs, by_key, changes)
    by_key |= limits.member_by_member(inputs, by_key, changes)
    latecomers = group.latecomers(inputs, admitted)  # guard: change-waits-for-latecomers
    for change in changes:
        late = {each.key: each for key in change for each in latecomers.get(key, ())}
        members = commit.in_step(inputs, [by_key[key] for key in change], list(late.values()))
        members = _with_later_stops(inputs, by_key, members)
        members = group.recorded(catch_up.if_stale(inputs, members))
        by_key |= {each.key: each for each in members}
    admitted = _built_before_the_stop(list(by_key.values()))
    return [group.released(holders.foretold(inputs, each)) for each in admitted]


def _with_stops(inputs: PlanInputs, proposal: Proposal) -> Proposal:
    return rolling.with_members(inputs, holders.with_stops(inputs, proposal))


def _with_later_stops(
    inputs: PlanInputs, before: Mapping[Key, Proposal], members: list[Proposal]
) -> list[Proposal]:
    """Name the job stops that a volume will need when its called-off swap begins again."""
    called_off = [m for m in members if m.stage == "undoing" and before[m.key].stage != "undoing"]
    if not called_off:
        return members
    by_key = {each.key: each for each in members}
    by_key |= {each.key: _with_stops(inputs, each) for each in called_off}
    by_key |= rolling.whole_changes(by_key, [list(by_key)])
    return list(by_key.values())


def _frozen(freeze: Freeze, proposal: Proposal) -> Proposal:
    """Block new work during a freeze. Ledger entries are still updated."""
    gives_back_a_disk = (proposal.action, proposal.cause) == ("create", "shared_disk")
    if (proposal.is_underway and not proposal.awaits_stop) or gives_back_a_disk:
        return proposal
    interim = proposal.interim
    proposal = replace(
        proposal,
        interim=interim if interim and interim.state == "in_sync" else None,
        upkeep=() if _writes(proposal.upkeep) else proposal.upkeep,
    )
    if proposal.state == "ready":  # guard: freeze
        return proposal.blocked_by(reasons.frozen(freeze))
    return replace(proposal, ops=()) if _writes(proposal.ops) else proposal


def _writes(ops: Sequence[Op]) -> bool:
    return any(isinstance(op, VolumeOp | RecordSnapshot) for op in ops)


def _built_before_the_stop(proposals: list[Proposal]) -> list[Proposal]:
    """Put off a job's stop until the new disks that can be built beside the job are ready."""
    builders: dict[object, list[Key]] = defaultdict(list)
    for each in filter(_builds_in_service, proposals):
        for outage in () if each.is_stuck else each.outages:
            builders[outage].append(each.key)

    def admitted(proposal: Proposal) -> Proposal:
        if not proposal.awaits_stop:
            return proposal
        if _builds_in_service(proposal):
            return replace(proposal, awaits_stop=False)
        first = (key for outage in proposal.outages for key in builders[outage])
        key = next(first, None)  # guard: built-before-the-stop
        return proposal.blocked_by(key and reasons.change.after(key))

    return list(map(admitted, proposals))


def _builds_in_service(proposal: Proposal) -> bool:
    edit, is_unbuilt = proposal.edit, proposal.stage in ("proposed", "building")
    return is_unbuilt and isinstance(edit, edits.Replace) and edit.builds_in_service
