"""A database's client that keeps committing numbers, and knows which were acknowledged."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Self

from sandbox.cluster import eventually

Commit = Callable[[int], object]


class Writer:
    """Commits one number at a time within `with`, and begins a new session after each `outage`.

    No number is sent twice. A commit that was sent and not acknowledged may or may not be stored.
    """

    def __init__(
        self,
        session: Callable[[], AbstractContextManager[Commit]],
        outage: type[Exception],
        pause: float,
    ) -> None:
        self._session, self._outage, self._pause = session, outage, pause
        self.sent = 0  # the number of the latest commit
        self.acknowledged: list[int] = []
        self.longest_gap = 0.0  # in seconds, without an acknowledgement. Set it to 0 to start anew
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        self._ending, self._last_seen = threading.Event(), time.monotonic()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()
        self._measure_gap()  # an outage that has not ended counts too
        if self._error:
            raise self._error

    def await_commits(self, count: int = 10) -> None:
        """Wait until so many more commits have been acknowledged."""
        goal = len(self.acknowledged) + count
        eventually(lambda: self._error or len(self.acknowledged) >= goal, f"{count} commits")
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            while not self._ending.wait(0.02):
                with suppress(self._outage), self._session() as commit:
                    while not self._ending.wait(self._pause):
                        self._send(commit)
        except Exception as error:
            self._error = error

    def _send(self, commit: Commit) -> None:
        self.sent += 1
        commit(self.sent)
        self._measure_gap()
        self.acknowledged.append(self.sent)

    def _measure_gap(self) -> None:
        now = time.monotonic()
        self.longest_gap, self._last_seen = max(self.longest_gap, now - self._last_seen), now
