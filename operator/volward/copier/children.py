"""Child processes, none of which outlives the copier."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from volward.model.errors import VolwardError

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LAST_BYTES, _LAST_LINES = 4096, 5
# stunnel's debug lines, and two lines that it logs as errors when all is well.
NOISE = re.compile(r"^\[ \] |No trusted certificates found|TIMEOUTclose exceeded")


@contextmanager
def supervised() -> Iterator[None]:
    """Adopt orphaned processes so that they can be waited for, and raise on a signal to stop."""

    def stop(number: int, _: object) -> None:
        for each in _STOPS:
            signal.signal(each, signal.SIG_IGN)
        raise VolwardError(f"stopped by {signal.Signals(number).name}")

    prctl = ctypes.CDLL(None).prctl
    before = {each: signal.signal(each, stop) for each in _STOPS}
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        for each, handler in before.items():
            signal.signal(each, handler)


def require(program: str) -> None:
    if not shutil.which(program):
        raise VolwardError(f"cannot run {program}: it is not installed")


@contextmanager
def child(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command. When the block ends, so have the command and every process that it started."""
    prctl = ctypes.CDLL(None).prctl
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | options
    environment = options.pop("env", {})  # added to the copier's own environment
    try:
        process = subprocess.Popen(
            command,
            env={**os.environ, **environment, "LC_ALL": "C"},  # the copier parses the output
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0),
            **options,
        )
    except OSError as error:
        raise VolwardError(f"cannot run {command[0]}: {error.strerror}") from None
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # it writes in place, so no temp files stay
            process.wait()
            with suppress(ChildProcessError):
                while True:
                    os.waitpid(-process.pid, 0)


class StderrTail:
    """The end of what a child wrote to its standard error."""

    def __init__(self) -> None:
        self._end = b""

    def add(self, chunk: bytes) -> None:
        self._end = self._end[-_LAST_BYTES:] + chunk

    def drain(self, stream: IO[bytes]) -> None:
        """Read what the stream holds now, without waiting for more."""
        os.set_blocking(stream.fileno(), False)
        with suppress(BlockingIOError):
            while chunk := os.read(stream.fileno(), _LAST_BYTES):
                self.add(chunk)

    def match(self, pattern: re.Pattern[bytes]) -> bool:
        return bool(pattern.search(self._end))

    def __str__(self) -> str:
        lines = self._end.decode(errors="backslashreplace").strip().splitlines()
        return "; ".join([line for line in lines if not NOISE.search(line)][-_LAST_LINES:])
