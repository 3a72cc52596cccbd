"""The server's side of a connection: replies to each question, and sends a heartbeat each second.

rsync's own timeout cannot replace the heartbeat: it also fires during a large file's checksum.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from typing import assert_never

from volward.copier import wire
from volward.copier.inspection import inspect
from volward.copier.reader import Reader
from volward.copier.survey import survey
from volward.model.errors import VolwardError

BEAT_EVERY = 1.0


def answer(caller: socket.socket, configuration: str, source: str | None) -> None:
    send_lock = threading.Lock()

    def send(frame: bytes) -> None:
        with send_lock:
            caller.sendall(frame)

    def beat() -> None:
        with suppress(OSError):
            while True:
                send(wire.BEAT)
                os.utime(configuration)  # tells `serve` that a client is still connected
                time.sleep(BEAT_EVERY)
        os._exit(0)  # the caller has gone, so a walk under way is of no use

    threading.Thread(target=beat, daemon=True).start()
    frames, reader = wire.Frames(), Reader(source) if source else None
    with suppress(OSError):
        while chunk := caller.recv(65536):
            frames.add(chunk)
            while (question := frames.take()) is not None:
                send(wire.frame(_reply(reader, wire.question(question))))


def _reply(reader: Reader | None, question: wire.Question) -> wire.Reply[object]:
    try:
        return wire.Reply(_look_up(reader, question) if reader else None)
    except VolwardError as error:
        return wire.Reply(error=str(error), kind=type(error).__name__)


def _look_up(reader: Reader, question: wire.Question) -> object:
    match question:
        case wire.AskSurvey():
            return survey(reader.top)
        case wire.AskInspection():
            return inspect(reader.top, lambda _: None)
        case wire.AskFiles(listing):
            return reader.files(listing)
        case wire.AskOutline(file):
            return reader.outline(file)
        case wire.AskWindows(wants):
            return reader.windows(wants)
        case _:
            assert_never(question)
