"""What a pass did, laid over its last plan."""

from operator import attrgetter

from msgspec.structs import replace

from volward.apply.outcome import Outcome
from volward.model.decision import IN_PLACE, Decision, Plan, follows
from volward.model.entry import Contents
from volward.model.ops import Create, Record, SnapshotOp
from volward.model.probes import is_probe
from volward.model.volume import Key

_SCHEDULE_CAUSES = (
    "snapshot",
    "cannot_snapshot",
    "cannot_back_up",
    "backup_failed",
    "verify_failed",
)


class Summary:
    def __init__(self) -> None:
        self._done: dict[Key, Decision] = {}
        self._notes: dict[Key, list[str]] = {}

    def add(self, outcome: Outcome) -> None:
        decision = outcome.decision
        if outcome.notes:
            sources = (op.volume.key for op in decision.ops if isinstance(op, SnapshotOp))
            self._notes.setdefault(next(sources, decision.key), []).extend(outcome.notes)
        for shot in () if outcome.failure else outcome.shots.values():
            self._notes.setdefault(shot.decision.key, []).extend(shot.notes)
        if outcome.failure or outcome.interrupted or decision.cause == "snapshot":
            return
        if copied := _contents_copied(decision):
            self._notes.setdefault(decision.key, []).append(f"the job copied {copied}")
        for key in decision.concerns:
            self._notes.setdefault(key, []).extend(decision.notes)
        if decision.cause == "backup":
            return  # a step of a run, which is no volume
        if interim := decision.ahead:
            what = interim.reason or ", ".join(change.field for change in interim.changes)
            note = f"done meanwhile: {interim.action} {what}"
            self._notes.setdefault(decision.key, []).append(note)
        if decision.action == "delete" and decision.state == "failed":
            self._done[decision.key] = decision  # a refused purge is withdrawn, so shown only once
        if decision.action == "none" or decision.state != "ready" or decision.once_free:
            return
        if any(isinstance(op, Create) and is_probe(op.volume) for op in decision.ops):
            return  # a probe changes nothing, and the edit may yet be reverted
        earlier = self._done.get(decision.key)
        # The first step of an action says it best. A new disk may then need its sizes recorded,
        # which is not the news.
        follow_up = earlier and (earlier.alarm or follows(decision.action, earlier.action))
        if decision.alarm or not follow_up:
            self._done[decision.key] = decision

    def over(self, plan: Plan) -> Plan:
        if not self._done and not self._notes:
            return plan
        done, notes = self._done, self._notes
        merged = [
            self._with_notes(self._merge(d, done.get(d.key)))
            if d.key in done or d.key in notes
            else d
            for d in plan.decisions
        ]
        if gone := done.keys() - set(map(attrgetter("key"), merged)):
            merged += (self._with_notes(self._merge(None, done[key])) for key in gone)
            merged.sort(key=attrgetter("key"))
        return replace(plan, decisions=tuple(merged))

    def _with_notes(self, decision: Decision) -> Decision:
        if decision.key not in self._notes:
            return decision
        notes = dict.fromkeys((*decision.notes, *self._notes[decision.key]))
        return replace(decision, notes=tuple(each for each in notes if each != decision.reason))

    def _merge(self, last: Decision | None, done: Decision | None) -> Decision:
        if done is None:
            assert last
            return last
        if last is None:
            return replace(done, state="failed" if done.state == "failed" else "done", ops=())
        if last.state in ("in_sync", "paused"):
            notes = tuple(dict.fromkeys((*done.notes, *last.notes)))
            known = {"disk": last.disk, "node": last.node, "size": last.size}
            return replace(done, state="done", ops=(), notes=notes, **known)
        if last.settling:
            return replace(last, action=done.action, changes=done.changes, alarm=done.alarm)
        by_schedule = last.action == "none" and last.cause in _SCHEDULE_CAUSES
        only_job_fails = (last.action, last.cause) == ("none", "job_failed")
        finished = done.action in IN_PLACE or done.alarm or by_schedule or only_job_fails
        notes = (f"done meanwhile: {done.action} {done.reason}".strip(),) if finished else ()
        return replace(last, notes=(*last.notes, *notes), alarm=done.alarm)


def _contents_copied(decision: Decision) -> Contents | None:
    """Return what a copy job put on the new volume, if this step ends the volume's swap."""
    records = (op.entry for op in decision.ops if isinstance(op, Record) and op.key == decision.key)
    ended = next((each for each in records if each and not each.intent), None)
    is_copied = decision.means == "job" and decision.underway and decision.cause != "undone"
    return ended.last_copy if ended and is_copied else None
