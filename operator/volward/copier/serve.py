"""Offers a folder, read-only, to the holder of a key."""

import os
import select
import shlex
import subprocess
import sys
import time
from pathlib import Path

from volward.copier import door, tunnel
from volward.copier.children import NOISE, LastWords, child, require
from volward.copier.meter import say
from volward.model.errors import VolwardError
from volward.model.progress import Progress

LONGEST_IDLE = 300.0  # its claim keeps other jobs off the source


def serve(source: str | None, host: str, port: int, key_file: str) -> None:
    """Runs until a signal or a failure ends it, or it has had no caller for a while.

    Without a source it only proves that it can be reached.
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
                words = LastWords()
                words.drain(stunnel.stderr)
                raise VolwardError(f"cannot listen on port {port}: {words}")
            say(Progress("serving"))
            _relay(stunnel, daemon)
            if stunnel.poll() is not None:
                raise VolwardError(f"stunnel ended with code {stunnel.wait()}")


def _relay(stunnel: subprocess.Popen[bytes], touched: Path) -> None:
    """Passes its errors on until it ends or is idle. What it started may hold the pipe open."""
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
