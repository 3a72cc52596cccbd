"""What stunnel runs for each holder of the key, with the connection as standard input.

rsync's greeting is handed to rsync's daemon, which so has no port of its own. Any other caller gets
an empty line each second, as a sign of life, and a `Reply` for each `ASK`. rsync's own timeout
cannot do that job: it also strikes while a large file's checksum is taken.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress

import msgspec

from volward.copier.survey import Survey, survey
from volward.model.errors import VolwardError

ASK = b"survey\n"
MODULE = "source"
BEAT_EVERY = 1.0


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    survey: Survey | None = None
    error: str = ""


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


def answer(source: str, configuration: str) -> None:
    caller = socket.socket(fileno=0)
    if caller.recv(1, socket.MSG_PEEK) == b"@":
        command = ["rsync", "--daemon", f"--config={configuration}"]
        os.execvpe(command[0], command, os.environ | {"VOLWARD_SERVED": source})
    turn = threading.Lock()

    def send(line: bytes) -> None:
        with turn:
            caller.sendall(line + b"\n")

    def beat() -> None:
        with suppress(OSError):
            while True:
                send(b"")
                os.utime(configuration)  # which tells `serve` that it has a caller
                time.sleep(BEAT_EVERY)
        os._exit(0)  # the caller has gone, so a walk under way is of no use

    threading.Thread(target=beat, daemon=True).start()
    with suppress(OSError), caller.makefile("rb") as questions:
        while questions.readline(len(ASK)) == ASK:
            try:
                reply = Reply(survey(source))
            except VolwardError as error:
                reply = Reply(error=str(error))
            send(msgspec.json.encode(reply))


if __name__ == "__main__":
    answer(*sys.argv[1:])
