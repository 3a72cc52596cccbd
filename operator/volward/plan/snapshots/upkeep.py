"""Goes through the volumes, and finds the steps that their snapshots need."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.snapshot import REFUSALS, Snapshot
from volward.model.spec import Spec
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.snapshots import keep, owners, points, schedule, steps, takes

AGAIN_IN = 0.25  # for a round that is due already, and falls to the next pass
_LET_GO_WITHIN = 10.0  # Nomad releases the volumes of a stopped job one by one


class Upkeep(NamedTuple):
    steps: list[Proposal]
    recheck_at: float
    held: Mapping[Key, Reason]  # why a scheduled snapshot that is due is not begun
    pruning: keep.Pruning


def decide(inputs: PlanInputs, decisions: Sequence[Decision]) -> Upkeep:
    """Return the snapshot steps of all volumes that are not paused.

    `decisions` tell which snapshots a change waits for.
    """
    awaited = {name for each in decisions for name in each.snapshots}
    pruning = keep.Pruning(inputs, awaited | inputs.backups.snapshot_names)
    active = (s for s in inputs.to_plan if s.key.type == "csi" and not s.settings.paused)
    specs = [present for spec in active if (present := owners.under_present_id(inputs, spec))]
    found, wishes = list(takes.follow_up(inputs)), {}
    for spec in (*specs, *owners.without_file(inputs)) if inputs.snapshots.named else ():
        for each in _steps_for_records(inputs, spec, pruning):
            if isinstance(each, Snapshot):
                wishes[each.volume] = each
            else:
                found.append(each)
    new = points.NewPoints(inputs)
    new.add(wishes, _wishes_that_wait(inputs, wishes, decisions))
    new.held.clear()  # a change reports its own wait
    due, recheck_at = _due(inputs, specs)
    if due:
        in_motion = [d.key for d in decisions if d.state == "ready" or d.settling]
        new.add(*schedule.with_mates(inputs, due, inputs.specs.keys() & in_motion))
    return Upkeep(found + new.steps, recheck_at, new.held, pruning)


def _due(inputs: PlanInputs, specs: Iterable[Spec]) -> tuple[dict[Key, Snapshot], float]:
    """Return the scheduled snapshots that are due, and when the next will be."""
    found: dict[Key, Snapshot] = {}
    recheck_at = math.inf
    together: dict[Key, list[Spec]] = defaultdict(list)
    for spec in specs:
        if spec.settings.snapshots.schedule:
            together[spec.member_of or spec.key].append(spec)
    for members in together.values():
        when = members[0].settings.snapshots.schedule
        assert when
        due, next_at = schedule.next_round(inputs, when, [each.key for each in members])
        found |= {each.volume: each for each in due}
        if next_at > inputs.now or inputs.just_recorded:
            recheck_at = min(recheck_at, max(next_at, inputs.now + AGAIN_IN))
    return found, recheck_at


def _wishes_that_wait(
    inputs: PlanInputs, wishes: Mapping[Key, Snapshot], decisions: Sequence[Decision]
) -> dict[Key, Reason]:
    """Return why each requested `before_change` snapshot waits for its job's other volumes.

    The volumes of a stopped job get one point, although Nomad does not release them all at once.
    """

    def outage(decision: Decision) -> object:
        return (
            decision.key.namespace,
            decision.stops,
            tuple(sorted(decision.rolls.items(), key=str)),
        )

    def is_to_come(decision: Decision) -> bool:
        spec = inputs.specs.get(decision.key)
        asks = spec and spec.settings.snapshots.before_change and decision.key not in wishes
        is_about_to = decision.claims or (decision.state == "ready" and decision.snapshots)
        return bool(asks and is_about_to)

    stopping = [each for each in decisions if each.stops] if wishes else []
    late = {outage(each): each.key for each in stopping if is_to_come(each)}
    found = {}
    for each in stopping:
        wish, mate = wishes.get(each.key), late.get(outage(each))
        if wish and wish.index and mate and inputs.now < (until := wish.asked + _LET_GO_WITHIN):
            waits = reasons.snapshots.after_mate(mate, "is not free yet", settling=True)
            found[each.key] = replace(waits, until=until)
    return found


def _steps_for_records(
    inputs: PlanInputs, spec: Spec, pruning: keep.Pruning
) -> Iterator[Proposal | Snapshot]:
    """Yield the steps for a volume's snapshots, or the snapshot itself if it is only `wished`."""
    own, awaited = inputs.snapshots.of(spec.key), pruning.awaited_by(spec.key)
    unwanted = pruning.unwanted(spec)
    if (former := spec.former_key) and former not in inputs.specs and not inputs.has_disk(former):
        # The disk grows under its former ID while its rename waits, and is adopted only later.
        own = (*own, *(s for s in inputs.snapshots.of(former) if s.name in awaited))
    for snapshot in own:
        if inputs.snapshots.open_take_of(snapshot):  # guard: take-is-not-asked-alone
            continue
        if snapshot.wished:
            is_wanted = snapshot.name in awaited and not _disk_is_replaced(inputs, snapshot)
            yield snapshot if is_wanted else steps.rewrite(snapshot, None)
        elif snapshot.change and snapshot.name not in awaited:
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
    """Whether a snapshot would still serve its purpose, if the plugin took it only now."""
    if snapshot.spoiled and (snapshot.point or spec.settings.hooks):
        return False  # a new take waits until this snapshot is gone
    is_scheduled = snapshot.kind == "scheduled" and spec.settings.snapshots.schedule
    return bool(snapshot.change or (is_scheduled and not _disk_is_replaced(inputs, snapshot)))


def _disk_is_replaced(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    entry = inputs.ledger.entries.get(snapshot.volume)
    return bool(entry and entry.disk and entry.disk.storage != snapshot.storage)


def _comes_too_late(inputs: PlanInputs, spec: Spec, snapshot: Snapshot) -> bool:
    """Whether a snapshot taken now would be named for a time when its volume held other data."""
    if snapshot.snapshot_id or snapshot.spoiled or _is_wanted_now(inputs, spec, snapshot):
        return False
    return bool(snapshot.error) or _disk_is_replaced(inputs, snapshot)


def _is_given_up(inputs: PlanInputs, spec: Spec, snapshot: Snapshot) -> bool:
    """Whether the plugin has no snapshot of this name, and nobody wants the snapshot any more."""
    if snapshot.snapshot_id or snapshot.refusals < REFUSALS:
        return False
    if _is_wanted_now(inputs, spec, snapshot):
        return False
    # Since the last recorded refusal, a process may have got the snapshot and been killed.
    failure = inputs.failures.get(snapshot.key)
    is_refused_now = bool(failure and failure.is_plugin_failure)  # guard: forgotten-on-a-fresh-no
    return is_refused_now or not inputs.cluster.csi.holding(snapshot.storage)
