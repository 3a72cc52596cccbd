"""Where the data comes from: a folder here, or one that `serve` offers."""

import os
import re
import select
import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import msgspec

from volward.copier import answer, tunnel
from volward.copier.children import LastWords, child
from volward.copier.survey import Survey, survey
from volward.model.errors import VolwardError

WAIT_FOR_SERVER = 60.0
LONGEST_SILENCE = 60.0
_TICK = 0.25
_KEY_REFUSED = re.compile(rb"bad record mac|decrypt error|unknown psk identity|handshake failure")


class Source(Protocol):
    arguments: tuple[str, ...]  # that name it to rsync
    folder: Path | None  # in which rsync must run

    def survey(self, tick: Callable[[int], None]) -> Survey: ...

    def check(self) -> None:
        """Raises if it can no longer be reached."""


@contextmanager
def opened(source: str, key_file: str | None, target: str) -> Iterator[Source]:
    if not source.startswith("tls://"):
        yield _Local(source, target)
        return
    host, port = _host_and_port(source)
    if key_file is None:
        raise VolwardError("a tls:// source needs --key")
    with tunnel.folder(key_file, tunnel.client(host, port)) as folder, ExitStack() as connection:
        yield _Remote(source, folder, connection)


def _host_and_port(url: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port and url == f"tls://{parts.netloc}" and "@" not in url:
            return parts.hostname, parts.port
    raise VolwardError("write the source as tls://HOST:PORT, with an IPv6 address in brackets")


class _Local:
    folder: Path | None = None

    def __init__(self, path: str, target: str) -> None:
        if not os.path.isdir(path):
            raise VolwardError(f"the source {path!r} is not a folder")
        self._path = os.path.realpath(path)
        self.arguments: tuple[str, ...] = (f"{self._path}/",)
        # By inode, since two mounts can show one folder.
        for inner, outer in ((self._path, target), (target, self._path)):
            if any(each.samefile(outer) for each in (Path(inner), *Path(inner).parents)):
                raise VolwardError(
                    "the source and the target are one folder, or one holds the other"
                )

    def survey(self, tick: Callable[[int], None]) -> Survey:
        return survey(self._path, tick)

    def check(self) -> None:
        pass


class _Remote:
    """Holds one connection open for surveys and signs of life. Each rsync makes its own."""

    def __init__(self, url: str, folder: Path, connection: ExitStack) -> None:
        self.folder: Path | None = folder
        self.arguments: tuple[str, ...] = (
            f"--rsh=sh -c 'exec {shlex.join(tunnel.COMMAND)}'",
            f"server::{answer.MODULE}/",
        )
        self._url, self._connection, self._unread = url, connection, b""
        self._connected = False

    def survey(self, tick: Callable[[int], None]) -> Survey:
        if self._connected:
            self._ask()
        else:
            self._connect(tick)
        while b"\n" not in self._unread:
            self._listen(_TICK)
            tick(0)
        line, _, rest = self._unread.partition(b"\n")
        self._unread = rest.lstrip()
        reply = msgspec.json.decode(line, type=answer.Reply)
        if reply.survey is None:
            raise VolwardError(f"{self._url}: {reply.error}")
        return reply.survey

    def check(self) -> None:
        self._listen(0)

    def _connect(self, tick: Callable[[int], None]) -> None:
        deadline = time.monotonic() + WAIT_FOR_SERVER
        while not self._connected:
            self._dial()
            try:
                while not self._connected:
                    self._listen(_TICK)
                    tick(0)
            except _HungUpError as error:
                if error.words.match(_KEY_REFUSED):
                    raise VolwardError(f"{self._url} has another key: {error.words}") from None
                if time.monotonic() > deadline:
                    raise VolwardError(f"cannot reach {self._url}: {error.words}") from None
                self._connection.close()
                time.sleep(_TICK)
                tick(0)

    def _dial(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._connection.enter_context(self._socket)
        with theirs:
            streams = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.PIPE}
            self._stunnel = self._connection.enter_context(
                child(tunnel.COMMAND, cwd=self.folder, **streams)
            )
        self._heard = time.monotonic()
        self._ask()

    def _ask(self) -> None:
        with suppress(ConnectionError):  # the next read tells why
            self._socket.sendall(answer.ASK)

    def _listen(self, seconds: float) -> None:
        if not select.select([self._socket], [], [], seconds)[0]:
            if time.monotonic() - self._heard > LONGEST_SILENCE:
                raise VolwardError(f"{self._url} has been silent for {LONGEST_SILENCE:g} s")
            return
        chunk = b""
        with suppress(ConnectionError):
            chunk = self._socket.recv(65536)
        if not chunk:
            words = LastWords()
            assert self._stunnel.stderr
            words.drain(self._stunnel.stderr)
            raise _HungUpError(self._url, words)
        self._connected, self._heard = True, time.monotonic()
        self._unread = (self._unread + chunk).lstrip()


class _HungUpError(VolwardError):
    def __init__(self, url: str, words: LastWords) -> None:
        super().__init__(f"the connection to {url} has ended. {words}")
        self.words = words
