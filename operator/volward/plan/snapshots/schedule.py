"""Which scheduled snapshots are due. Only the records decide, so no two processes repeat one."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from volward.model.decision import Reason
from volward.model.schedule import Schedule
from volward.model.snapshot import Snapshot
from volward.model.spec import Spec
from volward.model.volume import Key, Volume
from volward.plan import reasons
from volward.plan.backends.csi import disks
from volward.plan.inputs import PlanInputs
from volward.plan.rules import removal


class Round(NamedTuple):
    due: list[Snapshot]
    next_at: float


def next_round(inputs: PlanInputs, schedule: Schedule, members: Sequence[Key]) -> Round:
    """Return the snapshots that are due for a volume, or for all members of a set together.

    Any number of missed times is one round. With no snapshot so far, a round is due at once.
    """
    latest = {key: found for key in members if (found := _latest(inputs, key))}
    asked = max((each.asked for each in latest.values()), default=inputs.now)
    next_at = schedule.after(max(each.time for each in latest.values())) if latest else math.inf
    # A pass whose round outlasts the interval must still end.
    ran_in_this_pass = any(each.name in inputs.just_recorded for each in latest.values())
    if next_at <= inputs.now and not ran_in_this_pass:
        asked = inputs.now
    lacking = (key for key in members if _lacks_round(schedule, latest.get(key), asked))
    due = [
        disks.new_snapshot(inputs, key, source, "scheduled").in_round(asked)
        for key in lacking
        if (source := _source(inputs, key)) and not _is_under_way(inputs, key, source)
    ]
    return Round(due, next_at)


def with_mates(
    inputs: PlanInputs, due: Mapping[Key, Snapshot], in_motion: Collection[Key]
) -> tuple[dict[Key, Snapshot], dict[Key, Reason]]:
    """Add each co-mounted volume with the same schedule, so that `every` cannot drift them apart.

    Also return why a volume has to wait for such a mate. The volumes `in_motion` are about to get a
    disk.
    """
    found, waits, keys = dict(due), {}, list(due)
    awaited = {inputs.specs[k].member_of: k for k in in_motion if not inputs.has_disk(k)}
    for key in keys:
        own = inputs.file_of(key)
        assert own
        if own.member_of and (member := awaited.get(own.member_of)):
            waits[key] = reasons.snapshots.after_mate(member, "is being made", settling=True)
        for mate in (each for each in inputs.mates.of(key) if each not in found):
            spec, source, last = inputs.file_of(mate), _source(inputs, mate), _latest(inputs, mate)
            if spec and (spec.settings.paused or _schedule(spec) != _schedule(own)):
                continue
            if spec and source and not _is_under_way(inputs, mate, source):
                asked = max(found[key].asked, last.asked if last else 0)
                found[mate] = disks.new_snapshot(inputs, mate, source, "scheduled").in_round(asked)
                keys.append(mate)
            elif why := _why_wait(inputs, key, mate, in_motion):  # guard: mate-is-awaited
                waits[key] = why
    return found, waits


def _why_wait(inputs: PlanInputs, key: Key, mate: Key, in_motion: Collection[Key]) -> Reason | None:
    spec, entry, last = inputs.file_of(mate), inputs.entry(mate), _latest(inputs, mate)
    if spec is None:
        own = _latest(inputs, key)
        shared_last_point = own and last and own.point and own.point == last.point
        is_unread = shared_last_point and entry and removal.may_have_a_file(inputs, entry)
        return (
            reasons.snapshots.after_mate(mate, "has a file that is not read") if is_unread else None
        )
    if _source(inputs, mate):
        assert last
        is_failing = bool(inputs.snapshot_trouble(last))
        return reasons.snapshots.after_mate(mate, "has one under way", settling=not is_failing)
    if inputs.has_disk(mate) and (trouble := inputs.plugin(spec.volume.plugin_id).trouble):
        return reasons.snapshots.schedule_waits(trouble)
    if mate in in_motion and not (entry and entry.disk and not entry.intent):
        return reasons.snapshots.after_mate(mate, "is being made", settling=True)
    return None


def _schedule(spec: Spec) -> Schedule | None:
    return spec.settings.snapshots.schedule


def _lacks_round(schedule: Schedule, last: Snapshot | None, asked: float) -> bool:
    """Whether a volume lacks a snapshot for the round that began at `asked`.

    A snapshot that failed for long, and was taken only as a later round began, counts for both.
    """
    if last is None:
        return True
    return last.asked < asked and schedule.after(last.time) <= asked  # guard: each-time-once


def _latest(inputs: PlanInputs, key: Key) -> Snapshot | None:
    newest_first = reversed(inputs.dated_snapshots(key))
    scheduled = (each for each in newest_first if each.kind == "scheduled")
    return next((each for each in scheduled if not (each.spoiled and each.snapshot_id)), None)


def _source(inputs: PlanInputs, key: Key) -> Volume | None:
    """Return the volume's disk, if the ledger has it and its plugin can snapshot it now."""
    live, entry = inputs.cluster.one(key), inputs.ledger.entries.get(key)
    if live is None or entry is None or not entry.holds(live.volume):
        return None
    return live.volume if inputs.plugin(live.volume.plugin_id).can_snapshot else None


def _is_under_way(inputs: PlanInputs, key: Key, source: Volume) -> bool:
    """Whether the last snapshot is unfinished. It is retried by name, so no records pile up."""
    last = _latest(inputs, key)
    if last is None or last.ready or last.deleting or last.storage != source.storage:
        return False
    return not last.snapshot_id or inputs.now < last.time + inputs.policy.copy_timeout
