"""When an op that failed may be tried again, for each volume by itself."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec.structs import replace

from volward.apply.outcome import Outcome
from volward.model.decision import Plan
from volward.model.errors import Fault
from volward.model.ops import (
    Op,
    OpFailure,
    RunAfter,
    TakeSnapshot,
    TakeTogether,
    VolumeOp,
    is_build,
)
from volward.model.units import Clock
from volward.model.volume import STAGING_PREFIX, Key

MAX_DELAY = 300.0
_ASK_AGAIN = 1.0, 30.0  # the first and the longest delay for a plugin that is still copying
_AFTER_A_PAUSE = 10, 120  # the first and the longest delay, in pauses of the take that failed
_MAX_REPEATS = 3  # of the same ops in a row
_MAX_STEPS = 40  # of any ops for one volume in one pass


class _Backoff(NamedTuple):
    failure: OpFailure
    delay: float
    seen: object


class Retries:
    """Backs off each volume's failed ops. With no `first_delay`, they are not tried again."""

    def __init__(self, first_delay: float = math.inf, clock: Clock = time.time) -> None:
        self._first_delay, self._clock = first_delay, clock
        self._held: dict[Key, _Backoff] = {}
        self._snapshot_delays: dict[Key, float] = {}  # by volume, until a snapshot succeeds at once
        self._tried: dict[Key, list[tuple[Op, ...]]] = defaultdict(list)

    def begin_pass(self, unfinished: Collection[Key] = ()) -> None:
        """Reset the counts of attempts, except for volumes whose call outlasts the last pass."""
        self._tried = defaultdict(list, {key: self._tried[key] for key in unfinished})

    def note(self, outcome: Outcome, seen: object) -> None:
        """Count an outcome, and back off if it failed. `seen` is the volume as it was observed."""
        key, ops, failure = outcome.decision.key, outcome.decision.ops, outcome.failure
        if outcome.interrupted and not failure:
            return
        if failure and failure.is_busy:
            self._hold(key, failure, seen, *_ASK_AGAIN)
            return
        if outcome.take and not failure:
            self._held.pop(key, None)
        for op in ops if outcome.taken and key not in self._held else ():
            if isinstance(op, TakeSnapshot):
                self._snapshot_delays.pop(op.volume.key, None)
        tried = self._tried[outcome.decision.subject]
        tried.append(ops)
        exhausted = tried[-_MAX_REPEATS:].count(ops) == _MAX_REPEATS
        if len(tried) >= _MAX_STEPS:
            tried.clear()
            exhausted = True
            why = f"still not in sync after {_MAX_STEPS} steps; see what else edits the volume"
            failure = OpFailure(None, Fault.UNCLEAR, why)
        elif failure is None and exhausted:
            op = next((op for op in ops if isinstance(op, VolumeOp)), ops[0])
            failure = OpFailure(
                op, Fault.UNCLEAR, "Nomad accepts the change, but it does not read back"
            )
        if failure is None:
            return
        # After an unclear answer, the next read tells what became of the op.
        final = not outcome.interrupted and failure.fault not in (Fault.UNCLEAR, Fault.STALE)
        if final or exhausted:
            first, most = (times * outcome.pause for times in _AFTER_A_PAUSE)
            self._hold(key, failure, seen, max(first, self._first_delay), max(most, MAX_DELAY))

    def _hold(self, key: Key, failure: OpFailure, seen: object, first: float, most: float) -> None:
        last = self._held.get(key)
        # A build or a take that keeps failing has a new name or record each time.
        fails_anew = last and is_build(last.failure.op) and not failure.is_busy
        fails_anew = fails_anew or isinstance(failure.op, TakeTogether | RunAfter)
        repeated = last and (last.failure.op == failure.op or fails_anew)
        delay = max(first, min(last.delay * 2, most)) if last and repeated else first
        if isinstance(failure.op, TakeSnapshot) and not failure.is_busy:
            # A snapshot that may be half done is replaced, so it too has a new name each time.
            source = failure.op.volume.key
            doubled = min(2 * self._snapshot_delays.get(source, 0.0), most)
            delay = self._snapshot_delays[source] = max(delay, doubled)
        now = self._clock()
        first_at = last.failure.first_at if last and repeated and last.seen == seen else now
        timed = replace(failure, retry_at=now + delay, first_at=first_at)
        self._held[key] = _Backoff(timed, delay, seen)

    def failures(self, see: Callable[[Key], object]) -> dict[Key, OpFailure]:
        """Return the failures that still back off. "In use" ends as soon as the volume changes."""
        now = self._clock()
        return {
            key: held.failure
            for key, held in self._held.items()
            if now < held.failure.retry_at
            and (held.failure.fault is not Fault.IN_USE or held.seen == see(key))
        }

    def end_pass(self, plan: Plan) -> None:
        if delays := self._snapshot_delays:
            self._snapshot_delays = {
                d.key: delays[d.key] for d in plan.decisions if d.key in delays
            }
        if not self._held:
            return
        troubled = {each.key for each in plan.decisions if each.state not in ("in_sync", "done")}
        # The cleanup of an unwanted disk only ever shows as a note.
        troubled |= {each.key for each in plan.decisions if each.key.id.startswith(STAGING_PREFIX)}
        troubled |= {each.key for each in plan.snapshot_steps + plan.backup_steps + plan.job_steps}
        # Between two takes there is no step, for as long as the spoiled take is cleared away.
        volumes = {each.key for each in plan.decisions}
        self._held = {
            key: held
            for key, held in self._held.items()
            if key in troubled
            or (isinstance(op := held.failure.op, TakeTogether) and op.take.volumes[0] in volumes)
        }
