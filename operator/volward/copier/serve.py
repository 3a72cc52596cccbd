"""Serves a folder over the network, read-only, to clients that have the key."""

import os
import select
import shlex
import subprocess
import sys
import time
from pathlib import Path

from volward.copier import door, tunnel
from volward.copier.children import NOISE, StderrTail, child, require
from volward.copier.meter import say
from volward.model.errors import VolwardError
from volward.model.progress import Progress

LONGEST_IDLE = 300.0  # an idle server's volume claim keeps other jobs off the source


def serve(source: str | None, host: str, port: int, key_file: str) -> None:
    """Serve until a signal or a failure, or until no client has been connected for a while.

    Without a source, the server only proves that it can be reached.
    """
    require("rsync")
    with tunnel.folder(key_file, tunnel.server(host, port)) as folder:
        daemon = folder / "rsyncd.conf"
        daemon.write_text(door.daemon_configuration())
        served = [os.path.realpath(source)] if source else []
        command = [sys.executable, "-m", door.__name__, str(daemon), *served]
        (folder / tunnel.SCRIPT).write_bytes(os.fsencode(f"exec {shlex.join(command)}\n"))
        with child(tunnel.COMMAND, cwd=folder, stderr=subprocess.PIPE) as stunnel:
            assert stunnel.stderr
            while stunnel.poll() is None and not (folder / tunnel.PID_FILE).exists():
                time.sleep(0.01)  # stunnel writes that file once it listens
            if stunnel.poll() is not None:
                stderr_tail = StderrTail()
                stderr_tail.drain(stunnel.stderr)
                raise VolwardError(f"cannot listen on port {port}: {stderr_tail}")
            say(Progress("serving"))
            _relay(stunnel, daemon)
            if stunnel.poll() is not None:
                raise VolwardError(f"stunnel ended with code {stunnel.wait()}")


def _relay(stunnel: subprocess.Popen[bytes], touched: Path) -> None:
    """Print stunnel's errors until stunnel ends or the server has been idle too long.

    The end of the pipe is no signal: a process that stunnel started may hold the pipe open.
    """
    assert stunnel.stderr
    stamp, since = 0, time.monotonic()
    while stunnel.poll() is None and time.monotonic() - since < LONGEST_IDLE:
        if stamp != (stamp := touched.stat().st_mtime_ns):
            since = time.monotonic()
        if select.select([stunnel.stderr], [], [], 1)[0]:
            chunk = os.read(stunnel.stderr.fileno(), 65536)
            for line in chunk.decode(errors="backslashreplace").splitlines():
                if not NOISE.search(line):
                    print(line, file=sys.stderr)
