"""Sharing the reading of many files with forked processes, since threads would use one core."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar, cast

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

T = TypeVar("T")
U = TypeVar("U")
MOST_PROCESSES = 4
LEAST_SHARE = 500  # a smaller one would not pay for its process


def in_shares(function: Callable[[Sequence[U]], list[T]], items: Sequence[U]) -> list[T]:
    """The same as `function(items)`, if that takes each item by itself and changes nothing."""
    count = max(1, min(_usable_cores(), MOST_PROCESSES, len(items) // LEAST_SHARE))
    bounds = pairwise(len(items) * number // count for number in range(count + 1))
    own, *others = (partial(function, items[start:end]) for start, end in bounds)
    with ExitStack() as stack:
        awaited = [stack.enter_context(_in_a_child(work)) for work in others]
        return own() + [result for share in awaited for result in share()]


def _usable_cores() -> int:
    """A fork is safe only on Linux, and while no other thread can hold a lock."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    return len(os.sched_getaffinity(0))


@contextmanager
def _in_a_child(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Gives a function that waits for the result. If the child fails, that does the work itself."""
    import multiprocessing

    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, reader, writer))

    def result() -> T:
        with suppress(EOFError, OSError):
            return cast("T", reader.recv())
        return work()

    try:
        with writer, _signals_blocked(), suppress(OSError):  # as at a limit on processes
            child.start()
        yield result
    finally:
        reader.close()
        if child.pid:
            child.kill()
            child.join()


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """So that no handler of the parent's runs in a child. Ctrl-C stays blocked there."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(work: Callable[[], object], reader: "Connection", writer: "Connection") -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGTERM,))
    reader.close()  # or the write would wait for ever once the parent was killed
    gc.disable()  # a search for cycles would copy all of the parent's memory
    with suppress(Exception):  # the parent meets the same error, and reports it
        writer.send(work())
