"""A command in a process group of its own, which does not outlive this process."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

STDOUT, STDERR = 1, 2
# Leads the group, and ends it when its input closes, as it does however this process ends.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -KILL 0")


class Group:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: Path,
        write: Callable[[int, bytes], None],
    ) -> None:
        self._lock = threading.Lock()
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        try:
            self._main = subprocess.Popen(
                command,
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=self._guard.pid,
            )
        except BaseException:
            self._guard.communicate()
            raise
        self._readers = [
            threading.Thread(target=_relay, args=(pipe, stream, write), daemon=True)
            for stream, pipe in ((STDOUT, self._main.stdout), (STDERR, self._main.stderr))
        ]
        for reader in self._readers:
            reader.start()

    @property
    def main_pid(self) -> int | None:
        """None once the command has ended, since another process may then have its number."""
        return self._main.pid if self._main.returncode is None else None

    def signal_main(self, number: int) -> None:
        self._main.send_signal(number)

    def signal_all(self, number: int) -> None:
        with self._lock:
            if self._guard.returncode is None:  # until then, no other group can have its number
                os.killpg(self._guard.pid, number)

    def wait(self) -> int:
        """Waits for the command, ends what it left behind, and gives its code as a shell would."""
        code = self._main.wait()
        self.signal_all(signal.SIGKILL)
        with self._lock:
            self._guard.communicate()
        for reader in self._readers:
            reader.join(2)  # a process that left the group may still hold the pipe
        return code if code >= 0 else 128 - code


def _relay(pipe: IO[bytes], stream: int, write: Callable[[int, bytes], None]) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 2**16):
            write(stream, data)
