"""The source of a copy: a local folder, or a folder that `serve` offers from another node."""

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
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

import msgspec

from volward.copier import door, tunnel, wire
from volward.copier.children import StderrTail, child
from volward.copier.errors import CannotCarryError, PassFailedError
from volward.copier.inspection import Inspection, inspect
from volward.copier.reader import File, Listing, Outline, Reader, Want, Windows
from volward.copier.survey import Survey, survey
from volward.model.errors import VolwardError

WAIT_FOR_SERVER = 60.0
LONGEST_SILENCE = 60.0
_T = TypeVar("_T")
_TICK = 0.25
_REDIAL_AFTER = 0.05  # the user's job may be down while the server starts
_KEY_REFUSED = re.compile(rb"bad record mac|decrypt error|unknown psk identity|handshake failure")


class Source(Protocol):
    arguments: tuple[str, ...]  # that name the source to rsync
    folder: Path | None  # in which rsync must run

    def inspect(self, tick: Callable[[int], None]) -> Inspection | None:
        """Return the source's survey and samples, or None from a server that has no source."""

    def survey(self, tick: Callable[[int], None]) -> Survey: ...

    def files(self, listing: Listing | None) -> list[File]:
        """Return the first page of a new listing, or with None the next page. Empty at the end."""

    def outline(self, file: File) -> Outline | None:
        """Return where the file has data, or None if a writer has removed the file."""

    def windows(self, wants: list[Want]) -> Windows: ...

    def check(self) -> None:
        """Raise if the source can no longer be reached."""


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


def files(source: Source, listing: Listing) -> Iterator[File]:
    page = source.files(listing)
    while page:
        yield from page
        page = source.files(None)


def present(reply: _T | None) -> _T:
    if reply is None:
        raise VolwardError("the server was started without --source")
    return reply


def _host_and_port(url: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port and url == f"tls://{parts.netloc}" and "@" not in url:
            return parts.hostname, parts.port
    raise VolwardError("write the source as tls://HOST:PORT, with an IPv6 address in brackets")


class _Local(Reader):
    folder: Path | None = None

    def __init__(self, path: str, target: str) -> None:
        if not os.path.isdir(path):
            raise VolwardError(f"the source {path!r} is not a folder")
        super().__init__(os.path.realpath(path))
        self.arguments: tuple[str, ...] = (f"{self.top}/",)
        # By inode, since two mounts can show one folder.
        for inner, outer in ((self.top, target), (target, self.top)):
            if any(each.samefile(outer) for each in (Path(inner), *Path(inner).parents)):
                raise VolwardError(
                    "the source and the target are one folder, or one holds the other"
                )

    def inspect(self, tick: Callable[[int], None]) -> Inspection:
        return inspect(self.top, tick)

    def survey(self, tick: Callable[[int], None]) -> Survey:
        return survey(self.top, tick)

    def check(self) -> None:
        pass


class _Remote:
    """A source on another node, with one open connection for questions and heartbeats.

    Each run of rsync makes its own connection.
    """

    def __init__(self, url: str, folder: Path, connection: ExitStack) -> None:
        self.folder: Path | None = folder
        self.arguments: tuple[str, ...] = (
            f"--rsh=sh -c 'exec {shlex.join(tunnel.COMMAND)}'",
            f"server::{door.MODULE}/",
        )
        self._url, self._connection, self._frames = url, connection, wire.Frames()
        self._connected = False

    def inspect(self, tick: Callable[[int], None]) -> Inspection | None:
        return self._ask(wire.AskInspection(), wire.Reply[Inspection], tick)

    def survey(self, tick: Callable[[int], None]) -> Survey:
        return present(self._ask(wire.AskSurvey(), wire.Reply[Survey], tick))

    def files(self, listing: Listing | None) -> list[File]:
        return present(self._ask(wire.AskFiles(listing), wire.Reply[list[File]]))

    def outline(self, file: File) -> Outline | None:
        return self._ask(wire.AskOutline(file), wire.Reply[Outline])

    def windows(self, wants: list[Want]) -> Windows:
        return present(self._ask(wire.AskWindows(wants), wire.Reply[Windows]))

    def check(self) -> None:
        self._listen(0)

    def _ask(
        self,
        question: wire.Question,
        kind: type[wire.Reply[_T]],
        tick: Callable[[int], None] = lambda _: None,
    ) -> _T | None:
        if self._connected:
            self._send(question)
        else:
            self._connect(question, tick)
        while (frame := self._frames.take()) is None:
            self._listen(_TICK)
            tick(0)
        reply = msgspec.msgpack.decode(frame, type=kind)
        for error in (CannotCarryError, PassFailedError):
            if reply.kind == error.__name__:
                raise error(reply.error)
        if reply.error:
            raise VolwardError(f"{self._url}: {reply.error}")
        return reply.value

    def _connect(self, question: wire.Question, tick: Callable[[int], None]) -> None:
        deadline = time.monotonic() + WAIT_FOR_SERVER
        while not self._connected:
            self._dial()
            self._send(question)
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
                time.sleep(_REDIAL_AFTER)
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

    def _send(self, question: wire.Question) -> None:
        with suppress(ConnectionError):  # the next read tells why
            self._socket.sendall(wire.frame(question))

    def _listen(self, seconds: float) -> None:
        if not select.select([self._socket], [], [], seconds)[0]:
            if time.monotonic() - self._heard > LONGEST_SILENCE:
                raise VolwardError(f"{self._url} has been silent for {LONGEST_SILENCE:g} s")
            return
        chunk = b""
        with suppress(ConnectionError):
            chunk = self._socket.recv(2**18)
        if not chunk:
            stderr_tail = StderrTail()
            assert self._stunnel.stderr
            stderr_tail.drain(self._stunnel.stderr)
            raise _HungUpError(self._url, stderr_tail)
        self._connected, self._heard = True, time.monotonic()
        self._frames.add(chunk)


class _HungUpError(VolwardError):
    def __init__(self, url: str, words: StderrTail) -> None:
        super().__init__(f"the connection to {url} has ended. {words}")
        self.words = words
