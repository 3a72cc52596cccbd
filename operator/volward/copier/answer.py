"""What stunnel runs for each holder of the key, with the connection as standard input.

rsync's greeting is handed to rsync's daemon, which so has no port of its own. Any other caller gets
a beat each second, as a sign of life, and a reply to each question. rsync's own timeout
cannot do that job: it also strikes while a large file's checksum is taken.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import assert_never

from volward.copier import wire
from volward.copier.inspection import inspect
from volward.copier.sparse_source import sparse_files, window
from volward.copier.survey import survey
from volward.model.errors import VolwardError

MODULE = "source"
BEAT_EVERY = 1.0


def daemon_configuration() -> str:
    # Root is confined to the source where it may chroot, and stays root so as to read every file.
    user = "uid = 0\ngid = 0" if os.geteuid() == 0 else "use chroot = no"
    return f"""\
log file = /dev/null
reverse lookup = no
[{MODULE}]
path = %VOLWARD_SERVED%
read only = yes
numeric ids = yes
munge symlinks = no
refuse options = copy-links copy-unsafe-links copy-dirlinks
{user}
"""


def answer(configuration: str, source: str | None = None) -> None:
    caller = socket.socket(fileno=0)
    if caller.recv(1, socket.MSG_PEEK) == b"@":
        if source is None:
            return
        command = ["rsync", "--daemon", f"--config={configuration}"]
        os.execvpe(command[0], command, os.environ | {"VOLWARD_SERVED": source})
    turn = threading.Lock()

    def send(frame: bytes) -> None:
        with turn:
            caller.sendall(frame)

    def beat() -> None:
        with suppress(OSError):
            while True:
                send(wire.BEAT)
                os.utime(configuration)  # which tells `serve` that it has a caller
                time.sleep(BEAT_EVERY)
        os._exit(0)  # the caller has gone, so a walk under way is of no use

    threading.Thread(target=beat, daemon=True).start()
    frames = wire.Frames()
    with suppress(OSError):
        while chunk := caller.recv(65536):
            frames.add(chunk)
            while (question := frames.take()) is not None:
                send(wire.frame(_reply(source, wire.question(question))))


def _reply(source: str | None, question: wire.Question) -> wire.Reply[object]:
    try:
        return wire.Reply(_look_up(source, question) if source else None)
    except VolwardError as error:
        return wire.Reply(error=str(error), kind=type(error).__name__)


def _look_up(source: str, question: wire.Question) -> object:
    match question:
        case wire.AskSurvey():
            return survey(source)
        case wire.AskInspection():
            return inspect(source, lambda _: None)
        case wire.AskSparseFiles():
            return sparse_files(source)
        case wire.AskWindow(file, start, with_data):
            return window(source, file, start, with_data)
        case _:
            assert_never(question)


if __name__ == "__main__":
    answer(*sys.argv[1:])
