"""Sorts the proposals for new disks into changes, each of which happens whole or not at all.

Volumes that one allocation mounts belong to one change. So do the members of a set that is
restored, and the retired disks that a person restores in one command.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from volward.model.sources import FromSnapshot
from volward.model.volume import Key
from volward.plan import edits
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal


def changes(inputs: PlanInputs, proposals: Collection[Proposal]) -> list[list[Key]]:
    """The members of each change, in the order of the files. Most changes have one."""
    members = {each.key: each for each in proposals if _is_member(each)}
    linked: dict[Key, set[Key]] = defaultdict(set)
    for one, other in _links(inputs, members):
        linked[one].add(other)
        linked[other].add(one)
    found, seen = [], set()
    for first in (key for key in members if key not in seen):
        change = [first]
        seen.add(first)
        for key in change:
            change += (new := linked[key] - seen)
            seen |= new
        found.append(sorted(change))
    return found


def new_data(proposal: Proposal) -> edits.Create | edits.Replace | None:
    """The edit, now or later, that gives the volume a disk with data from elsewhere or none."""
    edit = proposal.edit.then or proposal.edit
    is_restore = isinstance(edit, edits.Create) and isinstance(edit.source, FromSnapshot)
    if isinstance(edit, edits.Replace) or (is_restore and isinstance(edit, edits.Create)):
        return edit
    return None


def is_by_hand(proposal: Proposal) -> bool:
    """Whether the proposal is a step of `retired restore`, whose arguments say what changes."""
    intent = proposal.entry.intent if proposal.entry else None
    return intent is not None and intent.action == "restore"


def _is_member(proposal: Proposal) -> bool:
    intent = proposal.entry.intent if proposal.entry else None
    if proposal.stage == "committed" or (intent and intent.retypes):
        return False  # a job must be edited for a change of type, so it cannot run on a mix
    if proposal.entry and intent and proposal.is_underway:
        if not proposal.entry.is_swapping:
            return False
        return intent.action in ("recreate", "restore") or bool(intent.restore_from)
    edit = new_data(proposal)
    return edit is not None and not any(change.field == "type" for change in edit.changes)


def _links(inputs: PlanInputs, members: dict[Key, Proposal]) -> Iterator[tuple[Key, Key]]:
    by_name: dict[Key, list[Proposal]] = defaultdict(list)
    for key, each in members.items():
        by_name[key._replace(node="")] += [] if is_by_hand(each) else [each]
    restored_sets: dict[Key, Key] = {}
    for key, each in members.items():
        beside = inputs.mounts.beside(key)  # guard: mounted-together-change-together
        for name in () if is_by_hand(each) else beside:
            yield from ((key, o.key) for o in by_name.get(name, ()) if _share_a_node(each, o))
        spec, intent = each.spec, each.entry and each.entry.intent
        if spec and spec.member_of and inputs.unspent(spec):  # guard: set-is-restored-whole
            yield key, restored_sets.setdefault(spec.member_of, key)
        for serial in intent.change.members if intent and intent.change else ():
            if (other := inputs.swaps.get(serial)) and other.key in members:
                yield key, other.key


def _share_a_node(one: Proposal, other: Proposal) -> bool:
    """Whether an allocation can mount both. A system job mounts only its own node's volumes."""
    are_per_node = all(each.spec and each.spec.settings.per_node for each in (one, other))
    return not are_per_node or one.key.node == other.key.node
