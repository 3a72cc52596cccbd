"""A queue of deliveries to one chat or forge, sent on a thread of its own."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from tenacity import RetryCallState, Retrying, retry_if_result, wait_exponential

from volward.log import log
from volward.model.errors import VolwardError, describe

CAPACITY = 100  # one more drops the oldest
FIRST_DELAY, LONGEST_DELAY = 1.0, 60.0
GIVE_UP_AFTER = 3600.0
RESULTS = ("sent", "retried", "dropped")


class UndeliveredError(VolwardError):
    """`retry_after` is None where the same request would get the same answer."""

    def __init__(self, message: str, retry_after: float | None = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class _Item(NamedTuple):
    send: Callable[[], None]
    since: float


class Outbox:
    def __init__(self, receiver: str, capacity: int = CAPACITY) -> None:
        """`receiver` goes into logs and metrics, so it holds no secret."""
        self.receiver = receiver
        self.results: Counter[str] = Counter()
        self._capacity = capacity
        self._items: deque[_Item] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def __len__(self) -> int:
        return len(self._items)

    def put(self, send: Callable[[], None], *, replaces_others: bool = False) -> None:
        with self._changed:
            if replaces_others:
                self._items.clear()
            elif len(self._items) >= self._capacity:
                self._drop(self._items[0], f"more than {self._capacity} are waiting")
            self._items.append(_Item(send, time.monotonic()))
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=self.receiver, daemon=True)
                self._thread.start()

    def drain(self, until: float) -> None:
        """Wait for the queue to empty, and drop what is left at `until` (monotonic clock)."""
        with self._changed:
            self._changed.wait_for(lambda: not self._items, until - time.monotonic())
            for item in list(self._items):
                self._drop(item, "it was not delivered in time")

    def _run(self) -> None:
        retrying = Retrying(retry=retry_if_result(lambda pause: pause is not None), wait=_backoff)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
            retrying(self._send_oldest)

    def _send_oldest(self) -> float | None:
        """Try the oldest delivery. Return the least wait before a retry, or None for no retry."""
        with self._changed:
            if not self._items:
                return None
            item = self._items[0]
        try:
            item.send()
        except Exception as error:
            pause = error.retry_after if isinstance(error, UndeliveredError) else 0.0
            if pause is None or time.monotonic() - item.since >= GIVE_UP_AFTER:
                self._drop(item, describe(error))
                return None
            self.results["retried"] += 1
            log.warning("delivery.retried", receiver=self.receiver, error=describe(error))
            return pause
        self.results["sent"] += 1
        self._remove(item)
        return None

    def _drop(self, item: _Item, why: str) -> None:
        if self._remove(item):
            self.results["dropped"] += 1
            log.error("delivery.dropped", receiver=self.receiver, error=why)

    def _remove(self, item: _Item) -> bool:
        with self._changed:
            is_waiting = bool(self._items) and self._items[0] is item
            if is_waiting:
                self._items.popleft()
                self._changed.notify_all()
            return is_waiting


def _backoff(state: RetryCallState) -> float:
    """Double the wait after each failure, or wait as long as the receiver has asked."""
    asked: float = state.outcome.result() if state.outcome else 0.0
    return min(max(asked, wait_exponential(FIRST_DELAY, LONGEST_DELAY)(state)), GIVE_UP_AFTER)
