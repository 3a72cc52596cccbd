"""Planning only the volumes that may have changed. The result equals the full plan.

A CSI volume that is in sync, with nothing to do or to say, is at rest. Its decision is used again
until something changes that it was decided from.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from volward.model.decision import Decision, Plan
from volward.model.restart import shared_key
from volward.model.snapshot import Standing
from volward.model.volume import Key, Volume
from volward.plan import unchanged
from volward.plan.inputs import PlanInputs
from volward.plan.planner import plan
from volward.plan.snapshots import keep
from volward.plan.snapshots.upkeep import AGAIN_IN

K = TypeVar("K")


class Memo(NamedTuple):
    """What one plan leaves for the next, of the volumes at rest."""

    inputs: PlanInputs | None = None
    decisions: Mapping[Key, Decision] = {}
    standings: Mapping[Key, Standing] = {}
    folders: Mapping[tuple[str, ...], Key] = {}  # of the disks that are folders on a share


def replan(inputs: PlanInputs, memo: Memo) -> tuple[Plan, Memo]:
    if memo.inputs is None or _common_facts(memo.inputs) != _common_facts(inputs):
        memo = _from_the_ledger(inputs)
    assert memo.inputs
    changed = _changed(memo.inputs, inputs)  # guard: changed-is-planned-again
    changed |= {*_sharing(memo, memo.inputs, inputs, changed), *_involved(inputs)}
    changed |= {key for key, each in memo.standings.items() if _due(each) <= inputs.now}
    at_rest, standings = _without(memo.decisions, changed), _without(memo.standings, changed)
    folders = {folder: key for folder, key in memo.folders.items() if key not in changed}

    narrowed = dataclasses.replace(inputs, at_rest=at_rest)
    part = plan(narrowed)
    next_snapshot = max(min(map(_due, standings.values()), default=math.inf), inputs.now + AGAIN_IN)
    whole = replace(
        part, standings=standings | part.standings, recheck_at=min(part.recheck_at, next_snapshot)
    )

    for decision, disk in list(_come_to_rest(narrowed, part)):
        at_rest[decision.key] = decision
        if standing := part.standings.get(decision.key):
            standings[decision.key] = standing
        if folder := disk.folder:
            folders[folder] = decision.key
    return whole, Memo(inputs, at_rest, standings, folders)


def _from_the_ledger(inputs: PlanInputs) -> Memo:
    """Where no earlier plan holds, the ledger tells of most volumes that they are at rest."""
    decisions, folders = {}, {}
    for spec in inputs.desired.specs:
        decision = unchanged.decide(inputs, spec)
        if decision and (disk := _own_disk(inputs, spec.key)):
            decisions[spec.key] = decision
            if folder := disk.folder:
                folders[folder] = spec.key
    return Memo(inputs, decisions, folders=folders)


def _common_facts(inputs: PlanInputs) -> tuple[object, ...]:
    """What every volume is decided from."""
    cluster, desired, pin = inputs.cluster, inputs.desired, inputs.ledger.pin
    trust = pin and (pin.origin, pin.namespace), inputs.stale_checkout, desired.uncommitted
    reach = cluster.plugins, cluster.unseen, cluster.missing_namespaces
    return inputs.policy, inputs.secrets, desired.origin, trust, reach


def _changed(before: PlanInputs, now: PlanInputs) -> set[Key]:
    """In its file, its entry or that of a retired disk of it, Nomad's record, or its snapshots."""
    entries = _differing(before.ledger.entries, now.ledger.entries)
    keys = entries | _differing(before.specs, now.specs)
    keys |= _differing(before.cluster.volumes, now.cluster.volumes)
    snapshots = _differing(before.snapshots.named, now.snapshots.named)
    for inputs in (before, now):
        recorded = filter(None, map(inputs.ledger.entries.get, entries))
        keys.update(entry.former_key for entry in recorded if entry.retirement)
        keys.update(s.volume for s in filter(None, map(inputs.snapshots.named.get, snapshots)))
    return keys


def _differing(before: Mapping[K, object], now: Mapping[K, object]) -> set[K]:
    if before is now:
        return set()
    keys = {key for key, new in now.items() if (old := before.get(key)) is not new and old != new}
    is_any_gone = len(before) > len(now) - sum(key not in before for key in keys)
    return keys.union(before.keys() - now.keys()) if is_any_gone else keys


def _sharing(memo: Memo, before: PlanInputs, now: PlanInputs, changed: set[Key]) -> Iterator[Key]:
    """The volumes whose disk another one may have come to share."""
    listed = now.cluster.csi
    disks = listed.new_since(before.cluster.csi)
    yield from (other.key for disk in disks for other in listed.holding(disk.storage))
    for key in changed if memo.folders else ():
        for inputs in (before, now):  # what is no longer read still counts, by its ID
            entry, live = inputs.ledger.entries.get(key), inputs.cluster.one(key)
            disks += filter(None, (entry.disk if entry else None, live.volume if live else None))
    for folder in (disk.folder for disk in disks):
        above = (folder[: depth + 1] for depth in range(len(folder)))
        yield from filter(None, map(memo.folders.get, above))


def _involved(inputs: PlanInputs) -> set[Key]:
    """In a call that has no answer, in the stop of a job, or with a claim that Nomad has lost."""
    keys = {key for call in inputs.open_calls for key in (call.key, call.target)}
    keys.update(inputs.lost_claims)
    restarts = inputs.ledger.restarts.values()
    named = {key for each in restarts if each.stop for key in each.stop.volumes}
    named |= {setback.volume for each in restarts for setback in each.setbacks}
    return keys.union(key for key in inputs.specs if shared_key(key) in named) if named else keys


def _without(values: Mapping[Key, K], keys: set[Key]) -> dict[Key, K]:
    rest = dict(values)
    for key in keys:
        rest.pop(key, None)
    return rest


def _due(standing: Standing | None) -> float:
    return math.inf if standing is None or standing.due is None else standing.due


def _come_to_rest(inputs: PlanInputs, planned: Plan) -> Iterator[tuple[Decision, Volume]]:
    """Of the volumes that were planned, each with its disk."""
    keys = {spec.key for spec in inputs.to_plan} - _involved(inputs)
    keys.difference_update(each.key for each in planned.withdrawals)
    for decision in [each for each in planned.decisions if each.key in keys]:
        disk = _own_disk(inputs, decision.key) if _is_quiet(decision) else None
        has_time = inputs.now < _due(planned.standings.get(decision.key))
        if disk and has_time and _has_settled_snapshots(inputs, decision.key):
            yield decision, disk


def _is_quiet(decision: Decision) -> bool:
    is_idle = decision.state == "in_sync" and not (decision.ops or decision.notes)
    return is_idle and not decision.reason and decision.recheck_at == math.inf


def _own_disk(inputs: PlanInputs, key: Key) -> Volume | None:
    """None for a volume whose decision also depends on other volumes, nodes or jobs."""
    spec, entry, live = inputs.specs[key], inputs.ledger.entries.get(key), inputs.cluster.one(key)
    if key.type != "csi" or not (entry and live and entry.holds(live.volume)):
        return None
    settings = spec.settings
    if settings.renamed_from or settings.restore_from or entry.intent or entry.imported:
        return None
    if live.created_index > entry.index or inputs.sharers(live.volume):
        return None
    return None if spec.member_of and settings.snapshots.schedule else live.volume


def _has_settled_snapshots(inputs: PlanInputs, key: Key) -> bool:
    own = inputs.snapshots.of(key)
    is_settled = all(s.is_usable and not (s.change or s.error or s.kind == "copy") for s in own)
    return is_settled and not any(keep.beyond(inputs.specs[key].settings.snapshots, own))
