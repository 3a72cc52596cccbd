"""Prints a job's progress on standard output, as lines of JSON."""

import time
from typing import Literal

import msgspec

from volward.model.progress import Progress

Phase = Literal["measuring", "copying", "verifying", "backing_up", "restoring"]
EVERY = 1.0
_ESTIMATE_AFTER = 2.0  # the first seconds go to starting up, and say little about the rate


def say(progress: Progress) -> None:
    print(msgspec.json.encode(progress).decode(), flush=True)


class Meter:
    """Prints one phase's progress: a line at its start, and then at most one line a second."""

    def __init__(self, phase: Phase, total: int = 0, done: int = 0) -> None:
        self._phase, self._total = phase, total
        self._first = self._done = min(done, total)
        self._began = self._printed_at = time.monotonic()
        say(Progress(phase, self._done, total))

    def reach(self, done: int, total: int = 0) -> None:
        """Record the bytes done. `total` is for a phase that learns its size as it goes."""
        self._total = total or self._total
        self._done = max(self._done, min(done, self._total or done))
        now = time.monotonic()
        if now - self._printed_at < EVERY:
            return
        self._printed_at, left = now, None
        if self._first < self._done < self._total and now - self._began >= _ESTIMATE_AFTER:
            rate = (self._done - self._first) / (now - self._began)
            left = round((self._total - self._done) / rate)
        say(Progress(self._phase, self._done, self._total, left))
