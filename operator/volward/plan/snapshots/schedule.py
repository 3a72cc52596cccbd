"""Which scheduled snapshots are due. Only the records tell, so no two processes take the same."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from volward.model.schedule import Schedule
from volward.model.snapshot import Snapshot
from volward.model.volume import Key, Volume
from volward.plan.backends.csi import disks
from volward.plan.inputs import PlanInputs


class Round(NamedTuple):
    due: list[Snapshot]
    next_at: float


def next_round(inputs: PlanInputs, schedule: Schedule, members: Sequence[Key]) -> Round:
    """For one volume, or for the members of a set, which are taken together.

    Any number of missed times is one round. With no snapshot so far, one is due at once.
    """
    latest = {key: found for key in members if (found := _latest(inputs, key))}
    asked = max((each.asked for each in latest.values()), default=inputs.now)
    next_at = schedule.after(max(each.time for each in latest.values())) if latest else math.inf
    # A pass whose round outlasts the interval must still end.
    has_had_one = any(each.name in inputs.just_recorded for each in latest.values())
    if next_at <= inputs.now and not has_had_one:
        asked = inputs.now
    lacking = (key for key in members if _lacks(schedule, latest.get(key), asked))
    due = [
        disks.new_snapshot(inputs, key, source, "scheduled").in_round(asked)
        for key in lacking
        if (source := _source(inputs, key)) and not _is_under_way(inputs, key, source)
    ]
    return Round(due, next_at)


def _lacks(schedule: Schedule, last: Snapshot | None, asked: float) -> bool:
    """One that failed for long, and was taken only as a later round began, counts for that too."""
    if last is None:
        return True
    return last.asked < asked and schedule.after(last.time) <= asked  # guard: each-time-once


def _latest(inputs: PlanInputs, key: Key) -> Snapshot | None:
    newest_first = reversed(inputs.dated_snapshots(key))
    scheduled = (each for each in newest_first if each.kind == "scheduled")
    return next((each for each in scheduled if not (each.spoiled and each.snapshot_id)), None)


def _source(inputs: PlanInputs, key: Key) -> Volume | None:
    """Only a disk that the ledger has, on a plugin that can do it now."""
    live, entry = inputs.cluster.one(key), inputs.ledger.entries.get(key)
    if live is None or entry is None or not entry.holds(live.volume):
        return None
    return live.volume if inputs.plugin(live.volume.plugin_id).can_snapshot else None


def _is_under_way(inputs: PlanInputs, key: Key, source: Volume) -> bool:
    """One that fails is asked for again under its name, so that records do not pile up."""
    last = _latest(inputs, key)
    if last is None or last.ready or last.deleting or last.storage != source.storage:
        return False
    return not last.snapshot_id or inputs.now < last.time + inputs.policy.copy_timeout
