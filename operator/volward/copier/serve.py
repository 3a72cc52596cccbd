"""Offers a folder, read-only, to the holder of a key."""

import os
import shlex
import shutil
import sys
import time
from typing import NoReturn

from volward.copier import answer, tunnel
from volward.copier.children import child
from volward.copier.meter import say
from volward.model.errors import VolwardError
from volward.model.progress import Progress


def serve(source: str, host: str, port: int, key_file: str) -> NoReturn:
    """Runs until a signal or a failure ends it."""
    if not shutil.which("rsync"):
        raise VolwardError("cannot run rsync: it is not installed")
    with tunnel.folder(key_file, tunnel.server(host, port)) as folder:
        daemon = folder / "rsyncd.conf"
        daemon.write_text(answer.daemon_configuration())
        command = [sys.executable, "-m", answer.__name__, os.path.realpath(source), str(daemon)]
        (folder / tunnel.SCRIPT).write_bytes(os.fsencode(f"exec {shlex.join(command)}\n"))
        with child(tunnel.COMMAND, cwd=folder) as stunnel:
            while stunnel.poll() is None and not (folder / tunnel.PID_FILE).exists():
                time.sleep(0.01)  # stunnel writes that file once it listens
            if stunnel.poll() is not None:
                raise VolwardError(f"stunnel cannot listen on port {port}")
            say(Progress("serving"))
            raise VolwardError(f"stunnel ended with code {stunnel.wait()}")
