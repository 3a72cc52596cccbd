"""Keeps the members of a change in step, so that no job can run on a mix of old and new disks.

Every new disk is built first. Then every old disk is taken out of service, one ledger write commits
the change, and only then does a new disk get its ID. So a job finds old disks or none before that
write, and new disks or none after it. A change of one volume cannot be a mix, so it can be
rolled back for as long as its new disk has surely not had the ID.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Replacing
from volward.model.errors import Fault
from volward.model.intent import Change, Intent
from volward.model.ops import Record, Register, VetUnused
from volward.model.sources import Empty, FromSnapshot
from volward.model.volume import Key
from volward.plan import edits, group, reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import removal, timing

_BEGUN = ("building", "built", "out")


def in_step(inputs: PlanInputs, members: Sequence[Proposal]) -> list[Proposal]:
    """The members' proposals, each held or called off as the others make necessary."""
    if why := _why_call_off(inputs, members):  # guard: change-rolls-back-whole
        return [_called_off(m, why) if m.stage in _BEGUN else _held(m, members) for m in members]
    if len(members) == 1:
        return [_alone(members[0])]
    if all(each.stage == "out" and not each.blockers for each in members):
        return _commit(inputs, members)
    return [_held(each, members) for each in members]


def with_unread_sibling(inputs: PlanInputs, proposal: Proposal, failed: set[Key]) -> Proposal:
    """Blocks a restore or a discard while the file of a volume beside it may ask for one too.

    `failed` has the keys of the volumes for which no rule could be asked.
    """
    edit = group.new_data(proposal)
    if proposal.is_underway or not (edit and isinstance(edit.source, Empty | FromSnapshot)):
        return proposal
    for name in inputs.mounts.beside(proposal.key):
        for key in inputs.namesakes(name) if name.type == "host" else [name]:
            entry = inputs.entry(key)
            if key in failed or (entry and entry.disk and removal.may_have_a_file(inputs, entry)):
                return proposal.blocked_by(reasons.change.unread_sibling(key))
    return proposal


def _alone(only: Proposal) -> Proposal:
    """A lone CSI disk gets the ID in the step that takes it from the old one, to be quick."""
    if only.key.type == "host" or not (only.sequel or only.stage == "out"):
        return only
    intent = _intent(only)
    is_news = intent.build and not (intent.cuts_over or intent.vacant)
    first = (Record(only.key, _entry(only).cutting_over()),) if is_news else ()
    return replace(only, ops=(*first, *only.ops, *only.sequel))


def _why_call_off(inputs: PlanInputs, members: Sequence[Proposal]) -> Reason | None:
    begun = [each for each in members if each.stage in _BEGUN]
    if not begun or any(each.cause == "untrusted_source" for each in begun):
        return None
    is_alone = len(members) == 1
    # A freeze lets a swap end that is one call from its end, or is a person's own command.
    goes_on = (is_alone and begun[0].stage == "out") or group.is_by_hand(begun[0])
    if inputs.freeze and not goes_on:
        return reasons.change.CALLED_OFF_BY_FREEZE
    if any(_lacks_a_member(inputs, _intent(each)) for each in begun):
        return reasons.change.NEVER_WHOLE
    # A volume must not stay without its ID for a job or a plugin that holds up another.
    is_one_out = any(each.stage == "out" and not _intent(each).vacant for each in begun)
    for each in () if is_alone else members:
        is_held = each.is_stuck and (is_one_out or not each.is_underway)
        if each.stage == "undoing" or is_held or (is_one_out and each.awaits_stop):
            return reasons.change.called_off(each.key)
    return None


def _lacks_a_member(inputs: PlanInputs, intent: Intent) -> bool:
    """Whether a command that was to begin several swaps at once was cut off in between."""
    return intent.change is not None and not inputs.swaps.keys() >= set(intent.change.members)


def _called_off(member: Proposal, why: Reason) -> Proposal:
    undone = member.instead(why, Record(member.key, _entry(member).called_off()))
    return replace(undone, edit=edits.Recover(then=member.edit), stage="undoing")


def _held(member: Proposal, members: Sequence[Proposal]) -> Proposal:
    """Blocks a member's step until the others have come as far."""
    if member.stage == "undoing" or member.is_stuck or _is_tentative(member):
        return member
    others = [each for each in members if each is not member]
    stuck = next((each for each in others if each.is_stuck), None)
    if stuck and member.stage != "building":  # guard: one-blocked-edit-holds-all
        return member.blocked_by(reasons.change.waits_for(stuck.key, stuck.reason))
    behind = next((each for each in others if _is_behind(each, member)), None)
    return member.blocked_by(reasons.change.after(behind.key)) if behind else member


def _is_behind(other: Proposal, member: Proposal) -> bool:
    """Whether `other` has yet to do something before `member` may take its next step."""
    if member.stage == "out":  # guard: no-new-disk-before-the-commit
        return True
    if other.stage == "undoing" or _is_tentative(other):
        return member.stage != "building"
    if member.awaits_stop or not _takes_out(member):
        return False
    is_as_far = other.stage == "out" or _takes_out(other)
    return not is_as_far or other.awaits_stop or bool(other.blockers)  # guard: all-are-built-first


def _takes_out(member: Proposal) -> bool:
    """Whether the member's next step takes its old disk out of service."""
    if member.is_underway:
        return member.stage == "built"
    return member.key.type == "host" and _is_unstaged(member.edit)


def _is_unstaged(edit: edits.Edit) -> bool:
    return isinstance(edit, edits.Replace) and not edit.is_staged


def _is_tentative(member: Proposal) -> bool:
    """Whether the member's step only leads up to its new disk, as a probe or a rename does."""
    edit = member.edit
    return edit.then is not None or (isinstance(edit, edits.Replace) and edit.is_tentative)


def _commit(inputs: PlanInputs, members: Sequence[Proposal]) -> list[Proposal]:
    """The first member takes a last look for jobs on every copied disk, and records the change."""
    first, *others = members
    failure = inputs.failures.get(first.key)
    if failure and isinstance(failure.op, VetUnused) and failure.fault is Fault.IN_USE:
        why = reasons.change.called_off(failure.op.volume.key)
        return [_called_off(each, why) for each in members]
    arrivals = (op for each in members for op in each.ops if isinstance(op, Register))
    looks = [VetUnused(op.volume, op.unused_since) for op in arrivals if op.unused_since]
    change = Change(tuple(_intent(each).serial for each in members), committed=True)
    commit = first.instead(first.why, *looks, Record(first.key, _entry(first).part_of(change)))
    waiting = reasons.change.after(first.key)
    return [timing.checked(inputs, commit), *(each.blocked_by(waiting) for each in others)]


def _entry(member: Proposal) -> Replacing:
    assert isinstance(member.entry, Replacing)
    return member.entry


def _intent(member: Proposal) -> Intent:
    return _entry(member).intent
