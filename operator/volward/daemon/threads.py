"""The threads of the loop: their memory, restarting one that raises, noticing one that hangs."""

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from volward.log import log
from volward.model.errors import describe

_M_ARENA_MAX = -8  # from malloc.h
RESTART_AFTER = 1.0
STUCK_AFTER = 900.0  # longer than all the timeouts in one fetch, or in one read of the cluster


def share_one_heap() -> None:
    """Call before any thread starts. glibc would keep a heap of freed memory for each thread."""
    with suppress(AttributeError):  # only glibc has the function
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def keep_running(part: str, work: Callable[[], None], until: threading.Event) -> None:
    """Call `work` again whenever it returns or raises, until `until` is set."""
    logged = ""
    while not until.is_set():
        try:
            work()
        except Exception as error:
            if (cause := describe(error)) != logged:
                log.error("part.restarted", part=part, error=cause)
            logged = cause
        until.wait(RESTART_AFTER)


def start(part: str, work: Callable[[], None], until: threading.Event) -> threading.Thread:
    thread = threading.Thread(target=keep_running, args=(part, work, until), name=part, daemon=True)
    thread.start()
    return thread


class Watchdog:
    """Tells when the work inside `watching` has made no progress for STUCK_AFTER."""

    def __init__(self) -> None:
        self._progress_at: float | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._progress_at = time.monotonic()
        try:
            yield
        finally:
            self._progress_at = None

    def note_progress(self) -> None:
        if self._progress_at is not None:
            self._progress_at = time.monotonic()

    @property
    def is_stuck(self) -> bool:
        since = self._progress_at
        return since is not None and time.monotonic() - since > STUCK_AFTER
