"""The life of one container: its hooks, its command, its output and its end."""

import os
import secrets
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sandbox.mounts import Mount, hand_over, rewrite
from sandbox.process import STDERR, Group

CANNOT_RUN = 125


class Step(NamedTuple):
    when: Literal["before", "after"]  # the command
    container: "Container"


Hook = Callable[[Step], Sequence[str] | None]


class Output(NamedTuple):
    time: float
    stream: int
    data: bytes


class Container:
    def __init__(
        self, node: str, name: str, config: Mapping[str, Any], mounts: dict[str, Mount]
    ) -> None:
        self.id = secrets.token_hex(32)
        self.node, self.name, self.config, self.mounts = node, name, config, mounts
        self.env: dict[str, str] = dict(each.split("=", 1) for each in config.get("Env") or [])
        self.job = self.env.get("NOMAD_JOB_ID", "")
        self.namespace = self.env.get("NOMAD_NAMESPACE", "")
        self.allocation = self.env.get("NOMAD_ALLOC_ID", "")
        self.entrypoint: list[str] = config.get("Entrypoint") or []
        self.args: list[str] = config.get("Cmd") or []
        self.created = time.time()
        self.started = self.held = self.removed = False
        self.exit_code: int | None = None
        self.logs_read = threading.Event()
        self._output: list[Output] = []
        self._group: Group | None = None
        self._signalled = False
        self._changed = threading.Condition()

    @property
    def running(self) -> bool:
        """As Nomad sees it, so also while it is held or paused."""
        return self.started and self.exit_code is None

    @property
    def pid(self) -> int | None:
        """The process of the command, while that runs."""
        group = self._group
        return group.main_pid if group else None

    def start(self, hooks: Sequence[Hook]) -> None:
        with self._changed:
            if not self.started and self.exit_code is None:
                self.started = True
                threading.Thread(target=self._live, args=(hooks,), daemon=True).start()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it came to an end in that time."""
        with self._changed:
            return self._changed.wait_for(lambda: self.exit_code is not None, timeout)

    def send(self, number: int) -> None:
        """Signals the command alone, as Docker does. With no command running, any signal ends."""
        with self._changed:
            self._signalled = True
            if self._group:
                self._group.signal_main(number)
            else:
                self._end(128 + number)

    def stop(self, timeout: float) -> None:
        self.send(signal.SIGTERM)
        self.resume()
        if not self.wait(timeout):
            self.kill()

    def kill(self) -> None:
        with self._changed:
            self._signal_all(signal.SIGKILL)
            self.send(signal.SIGKILL)
        self.wait()

    def pause(self) -> None:
        self._signal_all(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_all(signal.SIGCONT)

    def hold(self) -> None:
        """For a hook: waits until `release`, or until the container is stopped."""
        with self._changed:
            self.held = self.running
            self._changed.wait_for(lambda: not self.held)

    def release(self) -> None:
        with self._changed:
            self.held = False
            self._changed.notify_all()

    def follow(self) -> Iterator[Output]:
        """All output, from the start until the container ends."""
        position = 0
        while True:
            with self._changed:
                while self.exit_code is None and position == len(self._output):
                    self._changed.wait()
                fresh = self._output[position:]
            if not fresh:
                return
            position += len(fresh)
            yield from fresh

    def _signal_all(self, number: int) -> None:
        if group := self._group:
            group.signal_all(number)

    def _live(self, hooks: Sequence[Hook]) -> None:
        try:
            command = self.entrypoint + self.args
            for hook in list(hooks):
                command = list(hook(Step("before", self)) or command)
            code = self._run(command)
            for hook in list(hooks):
                if self.running:
                    hook(Step("after", self))
        except BaseException:
            self._write(STDERR, traceback.format_exc().encode())
            code = CANNOT_RUN
        self._end(code)

    def _run(self, command: list[str]) -> int:
        command = [rewrite(each, self.mounts) for each in command]
        if command[0] == "volward":
            command[:1] = [sys.executable, "-m", "volward"]
        folder = Path(rewrite(self.env.get("NOMAD_TASK_DIR", "/"), self.mounts))
        with self._changed:
            if self.exit_code is not None:
                return self.exit_code
            self._group = group = Group(command, self._environment(), folder, self._write)
        code = group.wait()
        with self._changed:
            self._group = None
            if self._signalled:
                self._end(code)  # no hook may hold up a stop
        return code

    def _environment(self) -> dict[str, str]:
        paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        return {
            "NOMAD_ADDR": "unix:///nonexistent",  # the default may be somebody's real agent
            **{name: rewrite(value, self.mounts) for name, value in self.env.items()},
            "PATH": os.environ.get("PATH", os.defpath),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths)),
            "VOLWARD_LISTEN": "127.0.0.1",
        }

    def _write(self, stream: int, data: bytes) -> None:
        with self._changed:
            self._output.append(Output(time.time(), stream, data))
            self._changed.notify_all()

    def _end(self, code: int) -> None:
        with self._changed:
            if self.exit_code is None:
                for mount in self.mounts.values():
                    if mount.is_host_volume and not mount.read_only:
                        hand_over(mount.folder)
                self.exit_code, self.held = code, False
                self._changed.notify_all()
