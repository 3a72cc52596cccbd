"""volward in processes that can be killed, forked from one that has loaded it already.

A start costs ten times what most passes do, so each fork also runs one command after another.
"""

import gc
import json
import os
import pkgutil
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from pathlib import Path

import volward
from support import command
from volward.source import folder


class Fork:
    def __init__(self, address):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(300)
            connection.connect(address)
            self._stream = connection.makefile("rw")
        self._pid = int(self._stream.readline())
        self.is_idle = True

    def run(self, site, *arguments, **env):
        """With the site's environment and clock. Gives None if the process is killed."""
        order = [list(map(str, arguments)), site.env | env, site.now() - time.time()]
        self.is_idle = False
        print(json.dumps(order), file=self._stream, flush=True)
        if not (line := self._stream.readline()):
            return None
        answer = json.loads(line)
        assert isinstance(answer, list), answer
        self.is_idle = True
        return command.Result(*answer)

    def kill(self):
        os.kill(self._pid, signal.SIGKILL)

    def close(self):
        self._stream.close()


class Forks(ExitStack):
    """Their commands take the files as settled, with no pause before a removal."""

    def __init__(self, *first_on_path):
        """A folder with another release in it makes the forks run that release."""
        super().__init__()
        self._path = [*first_on_path, *sys.path]

    def __enter__(self):
        root = self.enter_context(tempfile.TemporaryDirectory(prefix="vw", dir="/tmp"))
        self._address, self._idle = f"{root}/forks.sock", []
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(self._path)}
        program = [sys.executable, "-m", "support.forks", self._address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = self.enter_context(subprocess.Popen(program, env=env, **pipes))
        assert server.stdout.readline(), "the server did not start"
        return self

    @contextmanager
    def borrow(self):
        try:
            fork = self._idle.pop()
        except IndexError:
            fork = self.enter_context(closing(Fork(self._address)))
        yield fork
        if fork.is_idle:
            self._idle.append(fork)
        else:
            fork.close()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"%d\n" % os.getpid())
        for line in self.rfile:
            self.wfile.write(json.dumps(_answer(*json.loads(line))).encode() + b"\n")


def _answer(arguments, env, ahead):
    try:
        result = command.run(*arguments, env=env, clock=lambda: time.time() + ahead)
    except Exception:
        return traceback.format_exc()
    return result.code, result.out, result.err


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = 64


def _end_with_the_caller():
    os.read(0, 1)
    os._exit(0)


def _serve(address):
    for module in pkgutil.walk_packages(volward.__path__, "volward."):
        if module.name != "volward.__main__":
            import_module(module.name)
    folder.SETTLE_FOR = 0
    sample = Path(address).with_name("sample.hcl")
    sample.write_text('type = "csi"')
    command.run("validate", sample)  # builds the parser
    gc.freeze()
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    with _Server(address, _Handler) as listening:
        print("ready", flush=True)
        listening.serve_forever()


if __name__ == "__main__":
    _serve(sys.argv[1])
