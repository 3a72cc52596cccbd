"""Goes through the volumes, and finds the steps that their snapshots need."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from volward.model.decision import Decision
from volward.model.snapshot import REFUSALS, Snapshot
from volward.model.spec import Spec
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.snapshots import keep, owners, schedule, steps

AGAIN_IN = 0.25  # for a round that is due already, and falls to the next pass


class Upkeep(NamedTuple):
    steps: list[Proposal]
    recheck_at: float


def decide(inputs: PlanInputs, decisions: Sequence[Decision]) -> Upkeep:
    """`decisions` tell which snapshots a change waits for. A paused volume gets no step."""
    awaited = {name for each in decisions for name in each.snapshots}
    active = (s for s in inputs.to_plan if s.key.type == "csi" and not s.settings.paused)
    specs = [present for spec in active if (present := owners.under_present_id(inputs, spec))]
    found: list[Proposal] = []
    recheck_at = math.inf
    for spec in (*specs, *owners.without_file(inputs)) if inputs.snapshots.named else ():
        found += _recorded(inputs, spec, awaited)
    together: dict[Key, list[Spec]] = defaultdict(list)
    for spec in specs:
        if spec.settings.snapshots.schedule:
            together[spec.member_of or spec.key].append(spec)
    for members in together.values():
        when = members[0].settings.snapshots.schedule
        assert when
        due, next_at = schedule.next_round(inputs, when, [each.key for each in members])
        found += (steps.take(inputs, each) for each in due)
        if next_at > inputs.now or inputs.just_recorded:
            recheck_at = min(recheck_at, max(next_at, inputs.now + AGAIN_IN))
    return Upkeep(found, recheck_at)


def _recorded(inputs: PlanInputs, spec: Spec, awaited: Collection[str]) -> Iterator[Proposal]:
    own, entry = inputs.snapshots.of(spec.key), inputs.ledger.entries.get(spec.key)
    if entry and entry.intent:  # what served to begin it serves until its end
        awaited = {each.name for each in own if each.change}
    unwanted = keep.unwanted(inputs, spec, awaited)
    if (former := spec.former_key) and former not in inputs.specs and not inputs.has_disk(former):
        # It grows while its rename waits, and is adopted only then.
        own = (*own, *(s for s in inputs.snapshots.of(former) if s.name in awaited))
    for snapshot in own:
        if snapshot.change and snapshot.name not in awaited:
            # The same change, made again later, needs a snapshot of that day.
            yield steps.rewrite(snapshot, snapshot.for_change("", 0))
        elif snapshot.name in unwanted:
            yield steps.delete(inputs, snapshot)
        elif _is_given_up(inputs, spec, snapshot):
            yield steps.rewrite(snapshot, None)
        elif _comes_too_late(inputs, spec, snapshot):  # guard: late-snapshot-is-dropped
            yield steps.rewrite(snapshot, snapshot.abandoned())
        elif not snapshot.ready and not snapshot.deleting:
            yield steps.take(inputs, snapshot)


def _is_wanted_now(inputs: PlanInputs, spec: Spec, snapshot: Snapshot) -> bool:
    """Whether it would still serve its purpose, if the plugin took it only now."""
    is_scheduled = snapshot.kind == "scheduled" and spec.settings.snapshots.schedule
    return bool(snapshot.change or (is_scheduled and not _disk_is_replaced(inputs, snapshot)))


def _disk_is_replaced(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    entry = inputs.ledger.entries.get(snapshot.volume)
    return bool(entry and entry.disk and entry.disk.storage != snapshot.storage)


def _comes_too_late(inputs: PlanInputs, spec: Spec, snapshot: Snapshot) -> bool:
    """Its name would give a time at which its volume held other data."""
    if snapshot.snapshot_id or snapshot.spoiled or _is_wanted_now(inputs, spec, snapshot):
        return False
    return bool(snapshot.error) or _disk_is_replaced(inputs, snapshot)


def _is_given_up(inputs: PlanInputs, spec: Spec, snapshot: Snapshot) -> bool:
    """The plugin has nothing under that name, and nobody wants it any more."""
    if snapshot.snapshot_id or snapshot.refusals < REFUSALS:
        return False
    if _is_wanted_now(inputs, spec, snapshot):
        return False
    # Since its last recorded refusal, a process may have got it and been killed.
    failure = inputs.failures.get(snapshot.key)
    is_refused_now = bool(failure and failure.is_plugins_no)  # guard: forgotten-on-a-fresh-no
    return is_refused_now or not inputs.cluster.csi.holding(snapshot.storage)
