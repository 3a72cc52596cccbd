"""Sorts the proposals for new disks into changes, each of which happens whole or not at all.

Volumes that one allocation mounts belong to one change. So do the volumes of a set or a point
that is restored, and the retired disks that a person restores in one command. The entries of a
change's volumes then record it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from volward.model.entry import InService
from volward.model.ops import Op, Record
from volward.model.snapshot import volume_in
from volward.model.sources import Restored
from volward.model.volume import Key, digest
from volward.plan import edits
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal


def changes(inputs: PlanInputs, proposals: Collection[Proposal]) -> list[list[Key]]:
    """Return the members of each change, in file order. Most changes have one member."""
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


def latecomers(inputs: PlanInputs, proposals: Collection[Proposal]) -> dict[Key, list[Proposal]]:
    """Return, for each member, the volumes that join its change after an earlier swap ends.

    A latecomer is not a member yet, since nothing may delay or call off its earlier swap.
    """
    late = [each for each in proposals if _joins_later(each)]
    members = [each for each in proposals if _is_member(each)] if late else []
    by_name, by_whole = _by_name(members), defaultdict(list)
    for each in members:
        for whole in _restored_wholes(inputs, each):
            by_whole[whole].append(each)
    found: dict[Key, list[Proposal]] = defaultdict(list)
    for each in late:
        restored = (other for whole in _restored_wholes(inputs, each) for other in by_whole[whole])
        for member in (*_beside(inputs, each, by_name), *restored):
            found[member.key].append(each)
    return found


def recorded(members: Sequence[Proposal]) -> list[Proposal]:
    """Make each member's next write record the change's ID, if it has several members."""
    if len(members) == 1:
        return list(members)
    known = (each.entry.change for each in members if each.entry and each.entry.change)
    disks = [(each.key, each.disk and each.disk.storage) for each in members]
    change = next(known, "") or digest(disks)
    return [_bound(each, change) for each in members]


def released(proposal: Proposal) -> Proposal:
    """Take a volume out of its change, once its file no longer asks for another disk."""
    entry = proposal.entry
    if not (entry and entry.change) or proposal.state != "in_sync" or proposal.ops or entry.intent:
        return proposal
    return replace(proposal, ops=(Record(proposal.key, entry.bound_to("")),))


def _bound(member: Proposal, change: str) -> Proposal:
    entry = member.entry
    if entry is None or entry.change == change or entry.key != member.key:
        return member

    def with_change(ops: tuple[Op, ...]) -> tuple[Op, ...]:
        if not any(isinstance(op, Record) and op.key == member.key for op in ops):
            ops = Record(member.key, entry), *ops
        return tuple(
            Record(op.key, op.entry.bound_to(change))
            if isinstance(op, Record) and op.key == member.key and isinstance(op.entry, InService)
            else op
            for op in ops
        )

    return replace(member, ops=with_change(member.ops), upkeep=with_change(member.upkeep))


def new_data(proposal: Proposal) -> edits.Create | edits.Replace | None:
    """Return the edit, now or later, that replaces the disk or restores a first disk."""
    edit = proposal.edit.then or proposal.edit
    if isinstance(edit, edits.Create) and isinstance(edit.source, Restored):
        return edit
    return edit if isinstance(edit, edits.Replace) else None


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


def _joins_later(proposal: Proposal) -> bool:
    intent = proposal.entry.intent if proposal.entry else None
    if intent is None or intent.retypes or _is_member(proposal):
        return False
    return proposal.edit.then is not None and new_data(proposal) is not None


def _by_name(members: Iterable[Proposal]) -> dict[Key, list[Proposal]]:
    found: dict[Key, list[Proposal]] = defaultdict(list)
    for each in members:
        for name in _names(each):
            found[name].append(each)
    return found


def _beside(
    inputs: PlanInputs, proposal: Proposal, by_name: Mapping[Key, list[Proposal]]
) -> list[Proposal]:
    """Return the members that one allocation mounts together with this volume."""
    beside = mounted_beside(inputs, proposal)  # guard: mounted-together-change-together
    return [o for name in beside for o in by_name.get(name, ()) if _share_a_node(proposal, o)]


def _restored_wholes(inputs: PlanInputs, proposal: Proposal) -> Iterator[object]:
    """Yield the set and the recovery points with which this volume must be restored."""
    spec = proposal.spec
    if spec is None:
        return
    if spec.member_of and inputs.unspent(spec):  # guard: set-is-restored-whole
        yield spec.member_of
    for line in () if is_by_hand(proposal) else inputs.unspent(spec):
        own, point = inputs.restores.saved(spec, line), inputs.restores.point(line)
        if own and point and point.size > 1:  # guard: point-is-one-change
            yield point.name, spec.key.namespace, bool(volume_in(line))


def _links(inputs: PlanInputs, members: dict[Key, Proposal]) -> Iterator[tuple[Key, Key]]:
    by_name = _by_name(members.values())
    firsts: dict[object, Key] = {}  # the first member of each restored set or point, or change
    for key, each in members.items():
        yield from ((key, other.key) for other in _beside(inputs, each, by_name))
        entry = each.entry
        for whole in _restored_wholes(inputs, each):
            yield key, firsts.setdefault(whole, key)
        if entry and entry.change and not is_by_hand(each):  # guard: change-outlasts-its-job
            yield key, firsts.setdefault(entry.change, key)
        if entry and entry.intent and entry.intent.commit:
            yield key, firsts.setdefault(entry.intent.commit.members, key)


def mounted_beside(inputs: PlanInputs, proposal: Proposal) -> list[Key]:
    """Return the volumes mounted together with this volume, under its ID or its former ID."""
    return [other for name in _names(proposal) for other in inputs.mounts.beside(name)]


def _names(proposal: Proposal) -> list[Key]:
    """Return the names by which jobs may know the volume.

    There are none for `retired restore`, where jobs do not determine what changes together.
    """
    former = proposal.spec.former_key if proposal.spec else None
    names = filter(None, (proposal.key._replace(node=""), former))
    return [] if is_by_hand(proposal) else list(names)


def _share_a_node(one: Proposal, other: Proposal) -> bool:
    """Whether one allocation can mount both volumes. A system job mounts only its node's."""
    are_per_node = all(each.spec and each.spec.settings.per_node for each in (one, other))
    return not are_per_node or one.key.node == other.key.node
