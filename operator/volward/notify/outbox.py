"""What waits to be sent to one receiver, on a thread of its own."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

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
        """Waits up to that time of the monotonic clock, and then gives up what is left."""
        with self._changed:
            self._changed.wait_for(lambda: not self._items, until - time.monotonic())
            for item in list(self._items):
                self._drop(item, "it was not delivered in time")

    def _run(self) -> None:
        delay = FIRST_DELAY
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                item = self._items[0]
            pause = self._attempt(item)
            if pause is None:
                delay = FIRST_DELAY
            else:
                time.sleep(min(max(pause, delay), GIVE_UP_AFTER))
                delay = min(2 * delay, LONGEST_DELAY)

    def _attempt(self, item: _Item) -> float | None:
        """Gives the least time until it is tried again, if it is."""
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
