"""Keeps the members of a change in step, so that no job can run on a mix of old and new disks.

Every new disk is built first. Then every old disk is taken out of service, one ledger write commits
the change, and only then does a new disk get its ID. So a job finds old disks or none before that
write, and new disks or none after it. A change of one volume cannot be a mix, so it can be
rolled back for as long as its new disk has surely not had the ID.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import InService, Replacing
from volward.model.errors import Fault
from volward.model.intent import Commit, Intent
from volward.model.ops import Record, Register, VetUnused
from volward.model.sources import Empty, Restored
from volward.model.usage import Claim
from volward.model.volume import Key
from volward.plan import edits, group, reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import removal, timing

_BEGUN = ("building", "staged", "built", "out")


def in_step(
    inputs: PlanInputs, members: Sequence[Proposal], latecomers: Sequence[Proposal]
) -> list[Proposal]:
    """Return the members' proposals, each held or called off as the other members require.

    A latecomer holds the change up as a member would, but its own step stays as it is.
    """
    awaited = (each.at("committed") for each in latecomers)  # so never called off
    return _in_step(inputs, [*members, *awaited])[: len(members)]


def _in_step(inputs: PlanInputs, members: Sequence[Proposal]) -> list[Proposal]:
    if why := _why_call_off(inputs, members):  # guard: change-rolls-back-whole
        return [_called_off(inputs, m, why) if m.stage in _BEGUN else m for m in _held(members)]
    if len(members) == 1:
        return [_alone(inputs, members[0])]
    if all(each.stage == "out" and not each.blockers for each in members):
        return _commit(inputs, members)
    return _held(members)


def with_unread_sibling(inputs: PlanInputs, proposal: Proposal, failed: set[Key]) -> Proposal:
    """Block an edit while this run cannot tell what another volume of its change asks for.

    `failed` has the keys of the volumes that could not be planned.
    """
    edit = group.new_data(proposal)
    if edit is None or proposal.stage in ("committed", "undoing"):
        return proposal
    siblings = inputs.in_same_change(proposal.entry) if proposal.entry else []
    if proposal.stage != "out" and _would_be_a_mix(proposal, edit):
        names = group.mounted_beside(inputs, proposal)
        keys = (k for name in names for k in (inputs.namesakes(name) or [name]))
        siblings += filter(None, map(inputs.entry, keys))
    for each in siblings:
        has_a_file = isinstance(each, InService) and removal.may_have_a_file(inputs, each)
        if each.key in failed or has_a_file:  # guard: unread-sibling-holds
            return proposal.blocked_by(reasons.change.unread_sibling(each.key))
    return proposal


def _would_be_a_mix(proposal: Proposal, edit: edits.Create | edits.Replace) -> bool:
    """Whether this edit alone leaves a job with data of two ages, or disks on two nodes."""
    nodes = edit.nodes if isinstance(edit, edits.Replace) else ()
    moves = proposal.disk is not None and bool(set(nodes) - {proposal.disk.node_id})
    return moves or isinstance(edit.source, Empty | Restored)


def _alone(inputs: PlanInputs, only: Proposal) -> Proposal:
    """Give a lone volume's ID to its new CSI disk in the same step that frees the ID.

    That keeps the time without a disk short.
    """
    if only.key.type == "host" or not (only.sequel or only.stage == "out"):
        return only
    entry, intent = _entry(only), _intent(only)
    step = replace(only, ops=(*only.ops, *only.sequel))
    if not intent.build or intent.vacant:
        return step
    undo = (Record(only.key, entry.not_cut_over()),)
    if not intent.cuts_over:
        return replace(step, ops=(Record(only.key, entry.cutting_over()), *step.ops), undo=undo)
    # A killed process left `cuts_over` set. It got no further if the old disk never lost its ID.
    old, begun_at = inputs.cluster.one(only.key), intent.build.source_index
    never_left = old and old.created_index <= begun_at  # guard: cut-over-mark-stays
    return replace(step, undo=undo) if never_left else step


def _why_call_off(inputs: PlanInputs, members: Sequence[Proposal]) -> Reason | None:
    begun = [each for each in members if each.stage in _BEGUN]
    is_undoing = any(each.stage == "undoing" for each in members)
    is_partly_read = any(each.cause in ("untrusted_source", "together") for each in members)
    if not begun or (is_partly_read and not is_undoing):
        return None
    is_alone = len(members) == 1
    # Despite a freeze, a swap finishes if it has one call left, or is a `retired restore`.
    goes_on = (is_alone and begun[0].stage == "out") or group.is_by_hand(begun[0])
    if inputs.freeze and not goes_on:
        return reasons.change.CALLED_OFF_BY_FREEZE
    if any(_lacks_a_member(inputs, _intent(each)) for each in begun):
        return reasons.change.NEVER_WHOLE
    # A volume must not stay without its ID because a job or a plugin holds up another member.
    is_one_out = any(each.stage == "out" and not _intent(each).vacant for each in begun)
    for each in () if is_alone else members:
        is_held = each.is_stuck and (is_one_out or not each.is_underway)
        if each.stage == "undoing" or is_held or (is_one_out and each.awaits_stop):
            return reasons.change.called_off(each.key)
    return None


def _lacks_a_member(inputs: PlanInputs, intent: Intent) -> bool:
    """Whether a command that was to begin several swaps at once was cut off in between."""
    return intent.commit is not None and not inputs.swaps.keys() >= set(intent.commit.members)


def _called_off(inputs: PlanInputs, member: Proposal, why: Reason) -> Proposal:
    undone = member.instead(why, Record(member.key, _entry(member).called_off()))
    # A job that now only waits for the volume will have claimed it when the edit begins anew.
    naming = inputs.usage(member.key.namespace).jobs_naming(member.key)
    holders = tuple(Claim("job", job.id) for job in naming)
    undone = replace(undone, edit=edits.Recover(then=member.edit), stage="undoing", holders=holders)
    return undone.noting(reasons.change.BEGINS_AGAIN if inputs.policy.dry_run else "")


def _held(members: Sequence[Proposal]) -> list[Proposal]:
    """Block each member's step until the other members have come as far."""
    stuck = next((each for each in members if each.is_stuck), None)
    undecided = next(filter(_is_undecided, members), None)
    unbuilt = next((each for each in members if not _is_built(each)), None)
    in_service = next((each for each in members if each.stage != "out"), None)

    def blocker(member: Proposal) -> Reason | None:
        if member.is_stuck or _is_undecided(member) or member.stage == "building":
            return None
        if stuck:  # guard: one-blocked-edit-holds-all
            return reasons.change.waits_for(stuck.key, stuck.reason)
        behind = undecided
        if _takes_out(member) and not member.awaits_stop:  # guard: all-are-built-first
            behind = undecided or unbuilt
        if member.stage == "out":  # guard: no-new-disk-before-the-commit
            behind = in_service or unbuilt
        return reasons.change.after(behind.key) if behind and behind is not member else None

    return [each.blocked_by(blocker(each)) for each in members]


def _is_built(member: Proposal) -> bool:
    """Whether this member waits only for the other members before its cut-over."""
    has_its_disk = member.stage == "out" or _takes_out(member)
    return has_its_disk and not (member.awaits_stop or member.blockers)


def _takes_out(member: Proposal) -> bool:
    """Whether the member's next step takes its old disk out of service."""
    if member.is_underway:
        return member.stage == "built"
    return member.key.type == "host" and _is_unstaged(member.edit)


def _is_unstaged(edit: edits.Edit) -> bool:
    return isinstance(edit, edits.Replace) and not edit.is_staged


def _is_undecided(member: Proposal) -> bool:
    """Whether a rollback, a probe or a rename has to end before the member's new disk is begun."""
    edit = member.edit
    is_a_probe = isinstance(edit, edits.Replace) and edit.is_tentative
    return member.stage == "undoing" or edit.then is not None or is_a_probe


def _commit(inputs: PlanInputs, members: Sequence[Proposal]) -> list[Proposal]:
    """Have the first member recheck that no job used a copied disk, then write the commit."""
    first, *others = members
    failure = inputs.failures.get(first.key)
    if failure and isinstance(failure.op, VetUnused) and failure.fault is Fault.IN_USE:
        why = reasons.change.called_off(failure.op.volume.key)
        return [_called_off(inputs, each, why) for each in members]
    arrivals = (op for each in members for op in each.ops if isinstance(op, Register))
    vets = [VetUnused(op.volume, op.unused_since) for op in arrivals if op.unused_since]
    change = Commit(tuple(_intent(each).serial for each in members), is_made=True)
    commit = first.instead(first.why, *vets, Record(first.key, _entry(first).part_of(change)))
    waiting = reasons.change.after(first.key)
    return [timing.checked(inputs, commit), *(each.blocked_by(waiting) for each in others)]


def _entry(member: Proposal) -> Replacing:
    assert isinstance(member.entry, Replacing)
    return member.entry


def _intent(member: Proposal) -> Intent:
    return _entry(member).intent
