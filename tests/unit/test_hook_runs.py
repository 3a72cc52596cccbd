"""What counts as a hook's success, on a stand-in for Nomad's websocket."""

import json
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from websocket import ABNF, WebSocketTimeoutException

from volward.apply.hooks import HookError, Pause
from volward.cluster.actions import Action

SILENCE = None
EXITED = {"exited": True, "result": {}}
PRINTED = {"stdout": {"data": "b2sK"}}


class Socket:
    sock = None

    def __init__(self, frames, clock):
        self._frames, self._clock, self.sent = iter(frames), clock, []

    def recv_data(self):
        if (frame := next(self._frames)) is SILENCE:
            self._clock.now += 0.2
            raise WebSocketTimeoutException
        return ABNF.OPCODE_TEXT, json.dumps(frame).encode()

    def send(self, frame):
        self.sent.append(json.loads(frame))

    def settimeout(self, *_, **__):
        pass

    close = shutdown = settimeout


@pytest.fixture
def before(monkeypatch):
    """Runs a `before` that gets these frames. Gives its error, what it was sent, and its pause."""
    clock = SimpleNamespace(now=0.0, sleep=lambda _: None)
    clock.monotonic = lambda: clock.now
    for module in ("cluster.actions", "apply.hooks"):
        monkeypatch.setattr(f"volward.{module}.time", clock)

    def run(driver, frames):
        socket = Socket(frames, clock)
        nomad = SimpleNamespace(websocket=lambda *_, **__: socket)
        with closing(Pause(nomad, 30, threading.Event())) as pause:
            try:
                pause.begin([Action("freeze", "default", "app", "a1", "db", driver)])
            except HookError as error:
                return str(error), socket.sent, pause
        return "", socket.sent, pause

    return run


def test_an_exit_that_docker_reports_before_the_start_fails_and_is_undone_again(before):
    error, _, pause = before("docker", [EXITED])

    assert "before it can have run" in error
    assert pause.await_stragglers()


@pytest.mark.parametrize(
    ("driver", "frames"),
    [("docker", [PRINTED, EXITED]), ("docker", [SILENCE, EXITED]), ("raw_exec", [EXITED])],
)
def test_output_or_time_shows_that_it_ran(before, driver, frames):
    error, _, pause = before(driver, frames)

    assert (error, pause.await_stragglers()) == ("", False)


@pytest.mark.parametrize(("driver", "spaces"), [("docker", 0), ("podman", 0), ("raw_exec", 2)])
def test_only_a_driver_that_needs_input_to_tell_of_an_exit_gets_any(before, driver, spaces):
    assert before(driver, [SILENCE, SILENCE, EXITED])[1] == [{"stdin": {"data": "IA=="}}] * spaces
