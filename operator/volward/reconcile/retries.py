"""When an op that failed may be tried again, for each volume by itself."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from volward.apply import Outcome
from volward.model.decision import Plan
from volward.model.errors import Fault
from volward.model.ops import Op, OpFailure, VolumeOp
from volward.model.volume import Key

MAX_DELAY = 300.0
_REPEATS = 3  # of the same ops in one pass
_STEPS = 40  # of any ops for one volume in one pass


class _Held(NamedTuple):
    failure: OpFailure
    until: float
    delay: float
    seen: object


class Retries:
    """With no `first_delay`, what failed is not tried again."""

    def __init__(self, first_delay: float = math.inf) -> None:
        self._first_delay = first_delay
        self._held: dict[Key, _Held] = {}
        self._tried: dict[Key, list[tuple[Op, ...]]] = defaultdict(list)

    def begin_pass(self) -> None:
        self._tried.clear()

    def note(self, outcome: Outcome, seen: object) -> None:
        """`seen` stands for the volume as it was observed."""
        key, ops, failure = outcome.decision.key, outcome.decision.ops, outcome.failure
        tried = self._tried[key]
        tried.append(ops)
        exhausted = tried.count(ops) >= _REPEATS
        if len(tried) >= _STEPS:
            tried.clear()
            exhausted = True
            failure = OpFailure(None, Fault.UNCLEAR, f"{_STEPS} steps did not bring it in sync")
        elif failure is None and exhausted:
            op = next((op for op in ops if isinstance(op, VolumeOp)), ops[0])
            failure = OpFailure(
                op, Fault.UNCLEAR, "Nomad accepts the change, but it does not read back"
            )
        # After an unclear answer, the next look tells what became of it.
        if failure and (exhausted or failure.fault not in (Fault.UNCLEAR, Fault.STALE)):
            last = self._held.get(key)
            repeated = last is not None and last.failure.op == failure.op
            delay = min(last.delay * 2, MAX_DELAY) if last and repeated else self._first_delay
            self._held[key] = _Held(failure, time.monotonic() + delay, delay, seen)

    def failures(self, see: Callable[[Key], object]) -> dict[Key, OpFailure]:
        """A wait for a release ends as soon as the volume changes."""
        now = time.monotonic()
        return {
            key: held.failure
            for key, held in self._held.items()
            if now < held.until
            and (held.failure.fault is not Fault.IN_USE or held.seen == see(key))
        }

    def end_pass(self, plan: Plan) -> None:
        troubled = {each.key for each in plan.decisions if each.state not in ("in_sync", "done")}
        self._held = {key: held for key, held in self._held.items() if key in troubled}

    @property
    def next_due(self) -> float:
        """In seconds."""
        now = time.monotonic()
        return min(
            (held.until - now for held in self._held.values() if held.until > now), default=math.inf
        )
