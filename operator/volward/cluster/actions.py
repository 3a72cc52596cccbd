"""Runs an `action` of a job in one task, over Nomad's websocket."""

import ssl
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct

from volward.cluster.client import Nomad, job_route
from volward.cluster.errors import NomadError, tidy
from volward.model.errors import Fault

if TYPE_CHECKING:
    from websocket import WebSocket

_KEPT_BYTES = 600  # from the end of the action's output
_POLL_EVERY = 0.025
_AT_ONCE = 0.001
_KEEP_ALIVE_EVERY = 10.0
# Docker's driver asks this often whether a command runs. If it first asks before the command has
# started, it reports exit code 0 at once, and the command starts all the same.
DOCKER_LOOKS_EVERY = 0.1
# These drivers report an exit only once the input is closed, or a write to it has failed. Docker's
# loses the exit code to such a write. A space ends no line, so a hook that reads goes on waiting.
_EXIT_NEEDS_INPUT = "exec", "raw_exec", "java"
_SPACE = '{"stdin": {"data": "IA=="}}'
_KEEP_ALIVE = "{}"
_CLOSE_INPUT = '{"stdin": {"close": true}}'


class Action(NamedTuple):
    name: str
    namespace: str
    job: str
    allocation: str
    task: str
    driver: str

    def __str__(self) -> str:
        return f"{self.name} in job {self.job} (alloc {self.allocation[:8]})"


class _Stream(Struct):
    data: bytes | None = None


class _Result(Struct):
    exit_code: int = 0


class _Frame(Struct):
    stdout: _Stream | None = None
    stderr: _Stream | None = None
    exited: bool = False
    result: _Result | None = None


class ActionRun:
    """One run of a job's action. Its stdin stays open until `close_input` or `close`."""

    def __init__(self, nomad: Nomad, action: Action, *, holds: bool = False) -> None:
        """Start the action. With `holds`, it may keep a lock until its stdin is closed."""
        self.action = action
        self.exit_code: int | None = None
        self.said_ready = False
        self.may_start_late = False  # although Nomad has already reported its exit
        self.lost: NomadError | None = None  # why the connection ended with no exit code
        self._tails = [b"", b""]  # the last bytes of stdout and of stderr
        self._needs_input = action.driver in _EXIT_NEEDS_INPUT
        self._open_lines = [b"", b""]  # each stream's bytes since its last line break
        self._socket = nomad.websocket(
            f"job/{job_route(action.job)}/action",
            namespace=action.namespace,
            allocID=action.allocation,
            task=action.task,
            action=action.name,
            tty="false",
        )
        self._began = self._sent_at = time.monotonic()
        self._closer = _start_stdin_closer(self._socket) if holds else None

    @property
    def has_ended(self) -> bool:
        return self.exit_code is not None or self.lost is not None

    @property
    def output(self) -> str:
        """The end of the action's output, on one line. stderr comes last, so errors are kept."""
        return " ".join(b" ".join(self._tails)[-_KEPT_BYTES:].decode(errors="replace").split())

    def wait(self, deadline: float, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Read until the action ends, `is_enough` is true, or the monotonic `deadline` passes."""
        while not (self.has_ended or is_enough()) and (left := deadline - time.monotonic()) > 0:
            self._read(min(left, _POLL_EVERY))

    def catch_up(self) -> None:
        """Read the output that has already arrived, and barely wait for more."""
        deadline = time.monotonic() + _POLL_EVERY
        while not self.has_ended and self._read(_AT_ONCE) and time.monotonic() < deadline:
            pass

    def close_input(self) -> None:
        self._send(_CLOSE_INPUT)
        self._needs_input = False

    def close(self) -> None:
        if self._closer:
            self._closer.kill()
            self._closer.communicate()
        self._socket.close(timeout=0)
        self._socket.shutdown()

    def _send(self, frame: str) -> None:
        from websocket import WebSocketException

        self._sent_at = time.monotonic()
        with suppress(OSError, WebSocketException):  # the next read reports the failure
            self._socket.send(frame)

    def _read(self, seconds: float) -> bool:
        """Read one frame from the websocket, and return whether anything arrived."""
        from websocket import ABNF, WebSocketException, WebSocketTimeoutException

        try:
            self._socket.settimeout(max(seconds, _AT_ONCE))
            opcode, data = self._socket.recv_data()
            if opcode == ABNF.OPCODE_CLOSE:
                self.lost = _closing_error(bytes(data[2:]).decode(errors="replace"))
            else:
                self._note(msgspec.json.decode(data, type=_Frame))
        except WebSocketTimeoutException:
            # Send only in a silence: input to an ended action makes Nomad drop its last output.
            if self._needs_input or time.monotonic() > self._sent_at + _KEEP_ALIVE_EVERY:
                self._send(_SPACE if self._needs_input else _KEEP_ALIVE)
            return False
        except (OSError, WebSocketException):
            self.lost = _closing_error("")
        except msgspec.DecodeError:
            self.lost = NomadError(Fault.UNCLEAR, "the answer is not one of Nomad's API")
        return True

    def _note(self, frame: _Frame) -> None:
        for number, stream in enumerate((frame.stdout, frame.stderr)):
            if stream and stream.data:
                self._tails[number] = (self._tails[number] + stream.data)[-_KEPT_BYTES:]
                *lines, rest = (self._open_lines[number] + stream.data).split(b"\n")
                self._open_lines[number] = rest[:_KEPT_BYTES]
                self.said_ready |= any(line.strip() == b"ready" for line in lines)
        if frame.exited:
            self._note_exit(frame.result.exit_code if frame.result else 0)

    def _note_exit(self, code: int) -> None:
        is_at_once = time.monotonic() < self._began + DOCKER_LOOKS_EVERY
        is_unproven = self.action.driver == "docker" and not (code or any(self._tails))
        if is_at_once and is_unproven:  # guard: early-exit-is-no-success
            why = "Nomad reported its end before it can have run; make the action print a line"
            self.lost, self.may_start_late = NomadError(Fault.UNCLEAR, why), True
        else:
            self.exit_code = code


def _start_stdin_closer(socket: "WebSocket") -> subprocess.Popen[bytes] | None:
    """Start a shell that closes the action's stdin if this process dies.

    Nomad does not tell a silent action that its connection is lost. With TLS there is no such
    shell, since only this process can write to the connection.
    """
    from websocket import ABNF

    if socket.sock is None or isinstance(socket.sock, ssl.SSLSocket):
        return None
    frame = ABNF.create_frame(_CLOSE_INPUT, ABNF.OPCODE_TEXT).format()
    command = ["/bin/sh", "-c", 'read -r _; printf "$0"', "".join(f"\\{b:03o}" for b in frame)]
    try:
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=socket.sock.fileno(), start_new_session=True
        )
    except OSError:
        return None  # the hook has begun, and must be seen through all the same


def _closing_error(reason: str) -> NomadError:
    if "Permission denied" in reason:
        return NomadError(Fault.DENIED, reason)
    return NomadError(Fault.UNCLEAR, tidy(reason) or "the connection to it was lost")
