"""Sorts new snapshots into takes, and names the point of snapshots that belong together."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from volward.model.decision import Reason
from volward.model.ops import TakeTogether
from volward.model.snapshot import Snapshot, new_name
from volward.model.usage import set_of
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.snapshots import takes

_Take = list[Snapshot]


class NewPoints:
    """The first steps of one plan's new points, and what holds up each volume that has to wait."""

    def __init__(self, inputs: PlanInputs) -> None:
        self._inputs = inputs
        self._begun: set[Key] = set()
        self.steps: list[Proposal] = []
        self.held: dict[Key, Reason] = {}

    def add(self, new: Mapping[Key, Snapshot], waits: Mapping[Key, Reason]) -> None:
        """Begin new snapshots of one kind. A take is one point, and so are all takes of a set."""
        for point in _linked_by_sets(self._takes(dict(sorted(new.items())))):
            self._add(point, *_name_and_size(self._inputs, point), waits)

    def add_as_one(self, new: Mapping[Key, Snapshot], name: str, size: int) -> None:
        self._add(self._takes(new), name, size, {})

    def _takes(self, new: Mapping[Key, Snapshot]) -> list[_Take]:
        return (
            [[new[key] for key in keys] for keys in self._inputs.mates.linked(new)] if new else []
        )

    def _add(self, point: list[_Take], name: str, size: int, waits: Mapping[Key, Reason]) -> None:
        name, size = (name, size) if size > 1 else ("", 0)
        for take in point:
            by_volume = {each.volume: each.in_point(name, size) for each in take}
            order = self._inputs.mates.in_order(by_volume)  # guard: after-gives-the-order
            obstacle = next(filter(None, map(waits.get, by_volume)), None)
            obstacle = obstacle or self._obstacle(by_volume, has_order=order is not None)
            step = takes.begin(self._inputs, [by_volume[k] for k in order or by_volume], obstacle)
            self.steps.append(step)
            if step.ops and isinstance(step.ops[-1], TakeTogether):
                self._begun.update(by_volume)
            elif obstacle or len(take) > 1:
                self.held |= dict.fromkeys(by_volume, step.reason)

    def _obstacle(self, volumes: Collection[Key], *, has_order: bool) -> Reason | None:
        inputs = self._inputs
        if not has_order:
            return reasons.snapshots.order_is_a_circle(sorted(volumes))
        for spec in filter(None, map(inputs.file_of, volumes)):
            named = inputs.mates.undeclared(spec) if spec.settings.snapshots_after else ()
            if unknown := [key for key in named if not _is_known(inputs, key)]:
                return reasons.snapshots.after_is_unknown(unknown[0])
        near = (k for key in volumes if self._begun for k in (key, *inputs.mates.of(key)))
        return reasons.snapshots.IN_TURN if any(k in self._begun for k in near) else None


def name_for(inputs: PlanInputs, volumes: Sequence[Key], members: Sequence[str]) -> str:
    """Name a point after the job that mounts its first volume, unless the point is just a set."""
    first = volumes[0]
    jobs = [job.id for job, _ in inputs.mounts.groups(first)]
    is_one_set = all(set_of(each)[:3] == set_of(first)[:3] for each in volumes)
    subject = jobs[0] if len(set(jobs)) == 1 and not is_one_set else set_of(first).id
    return new_name(subject, inputs.now, members)


def name_of(inputs: PlanInputs, snapshots: Sequence[Snapshot]) -> str:
    return name_for(inputs, [s.volume for s in snapshots], [s.name for s in snapshots])


def _is_known(inputs: PlanInputs, key: Key) -> bool:
    """Whether a volume or set exists, although this run may not have read its file."""
    first_member = key._replace(id=f"{key.id}[0]")
    return key in inputs.desired.held or inputs.has_disk(key) or inputs.has_disk(first_member)


def _linked_by_sets(found: Sequence[_Take]) -> Iterator[list[_Take]]:
    by_set: dict[Key, list[int]] = defaultdict(list)
    for number, take in enumerate(found):
        for each in take:
            by_set[set_of(each.volume)].append(number)
    seen: set[int] = set()
    for first in (number for number in range(len(found)) if number not in seen):
        point = [first]
        seen.add(first)
        for number in point:
            others = {n for each in found[number] for n in by_set.pop(set_of(each.volume), ())}
            point += others - seen
            seen |= others
        yield [found[number] for number in sorted(point)]


def _name_and_size(inputs: PlanInputs, point: Sequence[_Take]) -> tuple[str, int]:
    """Return a point's name and size. A late set member joins the point that its round began.

    A set's round is complete only with every member.
    """
    new = [each for take in point for each in take]
    own, first = {each.volume for each in new}, new[0]
    sets = {spec.member_of: spec for key in own if (spec := inputs.file_of(key)) and spec.member_of}
    members = (key for spec in sets.values() for key in inputs.members(spec))
    others = [key for key in members if key not in own and inputs.has_disk(key)]
    if first.kind != "scheduled" or not others:
        return name_of(inputs, new) if len(new) > 1 else "", len(new)
    of_others = (each for key in others for each in inputs.snapshots.of(key))
    in_round = next((s for s in of_others if (s.kind, s.asked) == (first.kind, first.asked)), None)
    if in_round is None:
        return name_of(inputs, new), len(own) + len(others)  # guard: round-counts-every-member
    begun = inputs.snapshots.point_of(in_round)
    present = {each.volume for each in begun.members if not (each.spoiled or each.deleting)}
    is_of_one_time = not any(_has_another_disk(inputs, key, first.asked) for key in present | own)
    if len(present | own) <= begun.size and is_of_one_time:  # guard: no-join-across-a-restore
        return begun.name, begun.size
    return name_of(inputs, new), len(new)


def _has_another_disk(inputs: PlanInputs, key: Key, since: float) -> bool:
    """Whether the volume got its present disk after `since`, as by a restore."""
    live = inputs.cluster.one(key)
    last = [each for each in inputs.snapshots.of(key) if each.asked <= since][-1:]
    is_retired = any(each.retirement.since >= since for each in inputs.retired_from(key))
    return is_retired or any(live and each.storage != live.volume.storage for each in last)
