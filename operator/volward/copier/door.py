"""The program that stunnel runs for each client with the key, with the connection as its stdin.

An rsync client is handed to rsync's daemon, which therefore needs no port of its own. Any other
client is handed to `answer`. Each run of rsync waits for this module to load, so it imports next to
nothing.
"""

import os
import socket
import sys

MODULE = "source"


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


def admit(configuration: str, source: str | None = None) -> None:
    caller = socket.socket(fileno=0)
    if caller.recv(1, socket.MSG_PEEK) != b"@":
        from volward.copier.answer import answer

        answer(caller, configuration, source)
    elif source is not None:
        command = ["rsync", "--daemon", f"--config={configuration}"]
        os.execvpe(command[0], command, os.environ | {"VOLWARD_SERVED": source})


if __name__ == "__main__":
    admit(*sys.argv[1:])
