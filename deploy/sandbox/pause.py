"""Holding process trees still, so that a copy of their files shows one instant."""

import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_STOPPED, _ENDED = {"T", "t"}, {"Z", "X"}
_PATIENCE = 60  # seconds for a process to come back from a slow write
# Two plugins can copy disks of one job at once, and the first to end must not resume that job.
_one_at_a_time = threading.Lock()


@contextmanager
def paused(roots: Iterable[int]) -> Iterator[None]:
    """Stop these processes and all their descendants. One that is stopped already stays so."""
    with _one_at_a_time, ExitStack() as resumptions:
        generation = list(roots)
        # Parents first: a stopped parent starts no more children, and a parent in vfork could
        # never stop if its child had been stopped before it.
        while generation:
            for pid in filter(_can_run, generation):
                resumptions.callback(_send, pid, signal.SIGCONT)
                _send(pid, signal.SIGSTOP)
            _await_stop(generation)
            generation = [child for pid in generation for child in children(pid)]
        yield


def children(pid: int) -> list[int]:
    """Return a process's children. psutil would read every process of the machine for this."""
    return [int(child) for listed in _of_each_thread(pid, "children") for child in listed.split()]


def _await_stop(pids: list[int]) -> None:
    """A signal takes effect only once the write that a thread is in has ended."""
    deadline = time.monotonic() + _PATIENCE
    while running := list(filter(_can_run, pids)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the processes {running} did not stop")
        time.sleep(0.001)


def _can_run(pid: int) -> bool:
    states = {line.rpartition(b")")[2].split()[0].decode() for line in _of_each_thread(pid, "stat")}
    return bool(states - _STOPPED - _ENDED)


def _of_each_thread(pid: int, file: str) -> list[bytes]:
    found = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(FileNotFoundError, ProcessLookupError):
                found.append(Path(f"/proc/{pid}/task/{thread}/{file}").read_bytes())
    return found


def _send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)
