"""The history events that a plan begins and ends.

An event is recorded as begun before its first step, and whichever process sees the end writes the
event to the history. The ledger shows the end of a removal, and of an edit that brings another
disk. After a kill, an edit that keeps the disk leaves no sure trace in the ledger, so Nomad's
record of the volume shows its end.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.decision import REMOVALS, Action, Change, Decision, Plan, State, follows
from volward.model.entry import Entry, Managed
from volward.model.history import Begun, Event, JobStop
from volward.model.ops import Record, RecordRestart
from volward.model.secrets import masked
from volward.model.volume import STAGING_PREFIX, Key, digest
from volward.plan import reasons
from volward.plan.backends.host import identity
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import stopped

_MOST_CHANGES, _LONGEST_VALUE, _LONGEST_REASON = 10, 100, 500
_BRING_A_DISK = ("create", "register", "recreate")


class News(NamedTuple):
    begun: dict[Key, Begun | None]  # the records to write, or None for a record to drop
    ended: list[Begun]  # the records whose event goes into the history


def advance(
    inputs: PlanInputs, plan: Plan, begun: Mapping[Key, Begun], busy: Collection[Key], by: str
) -> News:
    """Return the events that this plan begins, updates and ends.

    `busy` are the volumes with a call under way.
    """
    inputs, news = stopped.counted(inputs), News({}, [])
    records = _under_present_keys(inputs, begun, plan.decisions)
    decisions = {d.key: d.ahead or d for d in plan.decisions if d.key in records or _begins(d)}
    ends = (op for step in plan.job_steps if step.notes for op in step.ops)
    restarted = {
        op.job
        for op in ends
        if isinstance(op, RecordRestart) and not (op.restart and op.restart.stop)
    }
    for key in {**begun, **records, **decisions}:
        decision, record = decisions.get(key), records.get(key)
        if record and key not in busy:
            record, ended = _follow_up(inputs, record, decision)
            news.ended.extend(ended)
        if record is None and decision and _begins(decision):
            record = _begun(inputs, decision, plan.revision, by)
        if record and decision:
            event = _refreshed(inputs, record.event, decision)
            record = replace(record, event=event, swap=next(_swaps(decision), record.swap))
        if record and record.event.stops:
            record = replace(record, event=_with_ended_stops(inputs, record.event, restarted))
        if record != begun.get(key):
            news.begun[key] = record
    return news


def _with_ended_stops(inputs: PlanInputs, event: Event, restarted: Collection[JobKey]) -> Event:
    """Time the outages of the jobs that this plan sees running again, as its notes do."""

    def timed(stop: JobStop) -> JobStop:
        has_ended = JobKey(event.volume.namespace, stop.job) in restarted and not stop.seconds
        return replace(stop, seconds=inputs.now - stop.since) if has_ended else stop

    return replace(event, stops=tuple(map(timed, event.stops)))


def _under_present_keys(
    inputs: PlanInputs, begun: Mapping[Key, Begun], decisions: Iterable[Decision]
) -> dict[Key, Begun]:
    """Move each event to its volume's present key, which a `node_id` edit changes mid-swap."""
    keys = {serial: each.key for each in decisions if each.ops for serial in _swaps(each)}
    moved = (replace(e, key=keys.get(e.swap) or _key_in_file(inputs, e)) for e in begun.values())
    return {each.key: each for each in moved}


def _key_in_file(inputs: PlanInputs, record: Begun) -> Key:
    """Return the present key of the file that began this record's swap."""
    files = inputs.host_specs(record.key) if record.swap else ()
    own = (each for each in files if each.path == record.path and not each.settings.per_node)
    return next((each.key for each in own), record.key)


def _entry(inputs: PlanInputs, key: Key) -> Entry | None:
    """Return a volume's entry, also while the ledger still has it under the file's old key."""
    spec = inputs.specs.get(key)
    return inputs.ledger.entries.get(key) or (identity.inherited(inputs, spec) if spec else None)


def _begins(decision: Decision) -> bool:
    decision = decision.ahead or decision
    if decision.action == "none" or decision.cause == "undone":
        return False
    has_step = decision.state == "ready" and bool(decision.ops) and not decision.once_free
    is_own_volume = not decision.key.id.startswith(STAGING_PREFIX)
    return is_own_volume and (has_step or decision.cause in ("restarting", "copying"))


def _begun(inputs: PlanInputs, decision: Decision, revision: str, by: str) -> Begun:
    key, entry = decision.key, inputs.ledger.entries.get(decision.key)
    is_purge = entry is not None and entry.retirement is not None and decision.action == "delete"
    event = Event(
        serial=digest(key, decision.action, inputs.now, length=12),
        volume=entry.former_key if entry and entry.retirement else key,
        action=decision.action,
        changes=tuple(map(_short, decision.changes[:_MOST_CHANGES])),
        began=inputs.now,
        revision=revision,
        by=by,
        old_disk=decision.disk,
        purged=key.id if is_purge else "",
    )
    path = "" if is_purge else _edited_file(inputs, decision, entry)
    if path in inputs.desired.uncommitted:
        event = replace(event, revision="")
    before = _live_digest(inputs, key, decision.action) or ""
    return Begun(key=key, event=event, asked=decision.asked, before=before, path=path)


def _short(change: Change) -> Change:
    old, new = (e[:_LONGEST_VALUE] if isinstance(e, str) else e for e in (change.old, change.new))
    return Change(change.field[:_LONGEST_VALUE], old, new)


def _edited_file(inputs: PlanInputs, decision: Decision, entry: Entry | None) -> str:
    """Return the path of the file whose edit caused this decision.

    The path is empty for a repair, a rotated secret or a full disk, which no commit asked for.
    """
    spec = inputs.specs.get(decision.key)
    path = spec.path if spec else entry.path if entry else ""
    if spec and decision.action == "expand" and spec.volume.capacity_min <= decision.size:
        return ""
    is_as_applied = spec and entry and entry.disk and entry.applied == masked(spec.volume)
    if is_as_applied and not (decision.action == "recreate" and not decision.alarm):
        return ""
    return path


def _swaps(decision: Decision) -> Iterator[str]:
    """The serial of the swap that the decision's step writes to the ledger, if any."""
    entries = (op.entry for op in decision.ops if isinstance(op, Record) and op.key == decision.key)
    return (each.intent.serial for each in entries if each and each.intent)


def _refreshed(inputs: PlanInputs, event: Event, decision: Decision) -> Event:
    """Add what is newly known to the event: a job's stop, another copy method, a lost disk."""
    stops, namespace = {each.job: each for each in event.stops}, decision.key.namespace
    for job in decision.stops:
        stop = inputs.stop_of(JobKey(namespace, job))
        is_new = stop and not (job in stops and stops[job].since == stop.since)
        if stop and is_new and inputs.usage(namespace).is_stopped_for(decision.key, job):
            stops[job] = JobStop(job, stop.since, member=stop.member)
    event = replace(event, stops=tuple(stops.values()))
    is_moving = decision.state == "ready" or decision.settling
    if decision.action != event.action or decision.cause == "undone" or not is_moving:
        return event
    # The plan of a restore or a growth also tells what a later recreate will do to the data.
    decides_data = event.action in (*_BRING_A_DISK, *REMOVALS) or decision.data == "erased"
    has_better_reason = (
        not event.reason
        or decision.alarm
        or decision.cause == "full"
        or (decides_data and decision.means != event.means)
    )
    if decision.state == "ready" and has_better_reason and decision.cause != "copying":
        event = replace(event, cause=decision.cause, reason=decision.reason[:_LONGEST_REASON])
    is_known = decides_data and (decision.data != "kept" or decision.underway)
    return replace(event, data=decision.data, means=decision.means) if is_known else event


def _follow_up(
    inputs: PlanInputs, record: Begun, decision: Decision | None
) -> tuple[Begun | None, list[Begun]]:
    """Return the record to keep, if any, and the ended events to add to the history."""
    event, is_done = record.event, _is_done(inputs, record)
    is_down = any(_is_stopped(inputs, record.key, each) for each in event.stops)
    if decision and decision.cause == "job_failed":
        ended = [] if record.job_has_failed else [_ended(inputs, record, decision, "failed")]
        return replace(_next_try(record) if ended else record, job_has_failed=True), ended
    if decision and _goes_on(inputs, record, decision):
        return (record, []) if is_down else _after_a_setback(inputs, record, decision)
    has_newer_edit = decision is not None and decision.action != "none"
    # A change's events end together, once the job runs again and every volume has its disk.
    awaits_others = is_down or record.swap in inputs.committed
    if is_done is None or (awaits_others and not has_newer_edit):
        return record, []
    if record.job_has_failed and has_newer_edit:
        return None, []  # the history has this edit as failed
    if is_done or event.stops:
        return None, [_ended(inputs, record, decision, "done" if is_done else "in_sync")]
    return (record if decision is None and record.key in inputs.ledger.entries else None), []


def _goes_on(inputs: PlanInputs, record: Begun, decision: Decision) -> bool:
    """Whether the decision is still about this event, and not about a newer edit."""
    if decision.underway or decision.cause in ("unreadable", "secret_missing"):
        return True
    if decision.asked != record.asked:
        return False
    if decision.action == record.event.action:
        return not _has_new_disk(inputs, record)
    return decision.state == "ready" and follows(decision.action, record.event.action)


def _after_a_setback(
    inputs: PlanInputs, record: Begun, decision: Decision
) -> tuple[Begun | None, list[Begun]]:
    """Log an edit's first failure, and each job stop that did not finish the edit."""
    is_trouble = decision.state in ("failed", "blocked")
    was_in_vain = bool(record.event.stops) and not decision.underway
    if not was_in_vain and (record.has_failed or not is_trouble):
        return record, []
    ended = _ended(inputs, record, decision, decision.state if is_trouble else "in_sync")
    if record.event.purged:
        return None, [ended]  # a purge that is refused is withdrawn
    record = replace(record, event=replace(record.event, stops=()))
    return replace(_next_try(record), has_failed=record.has_failed or is_trouble), [ended]


def _next_try(record: Begun) -> Begun:
    """Give the record a new serial, since the history now has an event with the old serial."""
    serial = digest(record.event.serial, length=12)
    return replace(record, event=replace(record.event, serial=serial))


def _is_stopped(inputs: PlanInputs, key: Key, stop: JobStop) -> bool:
    recorded = inputs.stop_of(JobKey(key.namespace, stop.job))
    return recorded is not None and recorded.since == stop.since


def _has_new_disk(inputs: PlanInputs, record: Begun) -> bool:
    """Whether the ledger has the volume at rest, on the disk that the event was to bring."""
    entry = _entry(inputs, record.key)
    is_other = isinstance(entry, Managed) and entry.disk.disk_id != record.event.old_disk
    return is_other and record.event.action in _BRING_A_DISK


def _is_done(inputs: PlanInputs, record: Begun) -> bool | None:
    """Whether the edit has been made, or None while that cannot be told."""
    key, entry = record.key, _entry(inputs, record.key)
    if record.event.action in REMOVALS:
        return entry is None
    if _has_new_disk(inputs, record):
        return True
    has_another_key = key.node != record.event.volume.node and not record.event.purged
    now = "" if has_another_key else _live_digest(inputs, key, record.event.action)
    if now is None or (entry and entry.intent):
        return None if entry else False
    return now not in ("", record.before)


def _live_digest(inputs: PlanInputs, key: Key, action: Action) -> str | None:
    """Return a digest of the parts of a volume that this action changes.

    The digest is empty if Nomad lacks the volume, and None if the volume was not read.
    """
    found = inputs.cluster.observed(key)
    if not isinstance(found, tuple) or key._replace(node="") not in inputs.cluster.volumes:
        return None
    own = [each for each in found if key.node in ("", each.volume.node_id)]
    if action in ("expand", "update"):
        entry = inputs.ledger.entries.get(key)
        hidden = entry and (entry.seal, entry.applied.mount_flags, entry.applied.secrets)
        return digest([(each.volume, each.state) for each in own], hidden) if own else ""
    # An undone swap registers the old disk again, which alters the fields left out here.
    disks = [(v.id, v.storage, v.name, v.parameters, v.fs_type) for v in (e.volume for e in own)]
    return digest(disks) if disks else ""


def _ended(inputs: PlanInputs, record: Begun, decision: Decision | None, state: State) -> Begun:
    """Return the record with its finished event. The state "in_sync" stands for undone."""
    event, entry = record.event, _entry(inputs, record.key)
    disk = entry.disk.disk_id if entry and entry.disk else ""
    if decision and state == "done":
        disk = disk or decision.disk  # the ledger learns of a first disk a moment later
    elif decision and (state != "in_sync" or decision.asked == record.asked):
        event = replace(event, cause=decision.cause, reason=decision.reason[:_LONGEST_REASON])
    elif state != "done":
        event = replace(event, cause="undone", reason=reasons.GIVEN_UP)
    is_replaced = disk != event.old_disk
    left = decision.changes if decision and state == "done" else ()
    ended = replace(
        event,
        state=state,
        changes=tuple(each for each in event.changes if each not in left),
        data=event.data if state == "done" or is_replaced else "kept",
        time=inputs.now,
        disk=disk,
        copied=entry.last_copy if entry and is_replaced and event.means == "job" else None,
        old_disk=event.old_disk if is_replaced else "",
        retired_as=next(_retired_ids(inputs, record), "") if is_replaced else "",
        stops=tuple(replace(s, seconds=s.seconds or inputs.now - s.since) for s in event.stops),
    )
    return replace(record, event=ended)


def _retired_ids(inputs: PlanInputs, record: Begun) -> Iterator[str]:
    key, event, spec = record.key, record.event, inputs.specs.get(record.key)
    same_type = inputs.retired_of(key)
    yield from (e.key.id for e in same_type if e.disk and e.disk.disk_id == event.old_disk)
    if spec and spec.settings.renamed_from and event.action == "recreate":
        former = Key(key.other_type, key.namespace, spec.settings.renamed_from)
        yield from (each.key.id for each in inputs.retired_by_a_move(former))
