"""What became of one decision's ops, and the records of snapshots that follow from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from volward.cluster import snapshots
from volward.model.backup_run import BackupRun, Run
from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.ops import (
    NOT_READY,
    DeleteSnapshot,
    Op,
    OpFailure,
    RecordOp,
    RecordRun,
    RecordSnapshot,
    RecordTake,
    RunAfter,
    SnapshotOp,
    TakeSnapshot,
    TakeTogether,
)
from volward.model.snapshot import REFUSALS, Catalog, Snapshot
from volward.model.take import HooksRun, Take
from volward.model.volume import Constraint


@dataclass
class Outcome:
    decision: Decision
    failure: OpFailure | None = None
    records: list[RecordOp] = field(default_factory=list)  # reached, and not yet saved
    notes: list[str] = field(default_factory=list)
    unfit: list[tuple[tuple[Constraint, ...], str]] = field(default_factory=list)
    interrupted: bool = False  # a write or its retry was not permitted
    left: tuple[Op, ...] = ()  # the ops from that write on
    may_have_happened: bool = False  # whether the last volume op may have landed
    was_cut_off: bool = False  # a slow write ended with no answer, as by a gateway's timeout
    taken: snapshots.Answer | None = None
    taken_between: tuple[float, float] = 0.0, 0.0  # when that call was sent and answered
    # Of a take
    take: Take | None = None  # the take's new record; None if the take has not begun
    shots: dict[str, "Outcome"] = field(default_factory=dict)  # each shot that may have been sent
    hooks: HooksRun = ""
    pause: float = 0.0  # from its first hook to its last

    def took(self, op: TakeSnapshot, answer: snapshots.Answer, call: tuple[float, float]) -> None:
        self.taken, self.taken_between = answer, call
        if not answer.is_ready:
            self.failure = OpFailure(op, Fault.PASSING, "it is not ready", code=NOT_READY)
        elif self.decision.action != "delete":
            self.notes.append(f"snapshot {op.name} was taken")

    def answers(self, catalog: Catalog, runs: Mapping[str, Run]) -> Iterator[RecordOp]:
        """Yield the snapshot, take and run records of this outcome, laid over the current ones."""
        for op in self.decision.ops:
            if isinstance(op, SnapshotOp) and (known := catalog.named.get(op.name)):
                if (updated := self._updated(known)) != known:
                    yield RecordSnapshot(op.name, updated)
            elif isinstance(op, TakeTogether):
                yield from self._answers_of_take(op, catalog, runs)
            elif isinstance(op, RunAfter) and self.take and op.take.name in catalog.takes:
                yield RecordTake(op.take.name, self.take.if_still_needed())

    def _answers_of_take(
        self, op: TakeTogether, catalog: Catalog, runs: Mapping[str, Run]
    ) -> Iterator[RecordOp]:
        """Yield the records that follow from a take, which counts only if it is still open.

        Another process closes a take that it finds overdue, and may have ended the take's pause.
        """
        recorded = catalog.takes.get(op.take.name)
        is_own = recorded is not None and recorded.is_open
        is_good = is_own and not (self.failure or self.interrupted)  # guard: failed-take-is-spoiled
        for known in filter(None, map(catalog.named.get, op.take.snapshots)):
            shot = self.shots.get(known.name)
            if updated := shot and shot._updated(known):  # noqa: SLF001
                kept = updated.with_hooks(self.hooks) if is_good else updated.abandoned()
                yield RecordSnapshot(known.name, kept)
            elif is_own:
                yield RecordSnapshot(known.name, None)
        take = self.take and self.take.closed().if_still_needed()
        if is_own or (take and take.owes_after):
            yield RecordTake(op.take.name, take)
        for run in runs.values() if is_good else ():
            if isinstance(run, BackupRun) and (run.state, run.take) == ("running", op.take.name):
                yield RecordRun(run.name, run.after_take(self.taken_between[1], self.hooks))

    def _updated(self, snapshot: Snapshot) -> Snapshot | None:
        failure = self.failure
        if taken := self.taken:
            return snapshot.answered(
                taken.id, taken.create_time, self.taken_between, ready=taken.is_ready
            )
        if failure is None:
            return None if self.may_have_happened else snapshot
        if isinstance(failure.op, DeleteSnapshot):
            return snapshot.not_deleted(failure.message, untouched=self._has_survived(failure))
        if failure.is_busy or failure.fault is Fault.STALE:
            return snapshot
        if failure.fault is Fault.REFUSED:
            return snapshot.not_taken(failure.message, REFUSALS, spoils=False)
        is_clean = isinstance(failure.op, TakeSnapshot) and failure.op.fails_cleanly
        was_tried = failure.is_plugin_failure
        return snapshot.not_taken(failure.message, was_tried, spoils=was_tried and not is_clean)

    def _has_survived(self, failure: OpFailure) -> bool:
        """Whether the snapshot has surely survived this delete, and any that was sent before."""
        if failure.code == "FailedPrecondition":
            return True  # the plugin has it, and something depends on it
        is_first = bool(self.decision.undo) and not self.may_have_happened
        # A plugin that failed in the midst of a delete may have left half a snapshot.
        was_refused = failure.fault not in (Fault.PASSING, Fault.UNCLEAR)
        return is_first and was_refused  # guard: earlier-delete-may-have-landed
