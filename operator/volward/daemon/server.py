"""waitress, set up so that no other client can keep a health check waiting."""

import logging
import socket
import threading
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from waitress.server import create_server

from volward.daemon import threads
from volward.model.errors import VolwardError

MAX_CONNECTIONS = 100  # one more closes the oldest
MAX_WAITING = 48  # requests other than health checks; one more gets a 503
_WORKERS = 4


def serve(address: str, app: WSGIApplication, probes: Collection[str], max_body: int) -> None:
    """Serve on threads until the process ends. The paths in `probes` wait for no other request."""
    logging.getLogger("waitress").setLevel(logging.CRITICAL)
    try:
        listeners = _listeners(address)
    except (OSError, ValueError) as error:
        raise VolwardError(
            f"cannot listen on {address}: {getattr(error, 'strerror', error)}"
        ) from None
    server = create_server(
        _ProbesFirst(app, probes),
        sockets=listeners,
        threads=MAX_WAITING + 1,
        ident="volward",
        clear_untrusted_proxy_headers=False,  # X-Forwarded-Proto only makes a cookie Secure
        max_request_body_size=max_body,
        connection_limit=2 * MAX_CONNECTIONS * len(listeners),  # waitress stops accepting there
        asyncore_use_poll=True,
    )
    threads.start("http", server.run, until=threading.Event())


def _listeners(address: str) -> list[socket.socket]:
    """Bind a socket to each address that `HOST:PORT` resolves to."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 1 << 16):
        raise ValueError("give HOST:PORT, such as 127.0.0.1:9464")
    name = None if host in ("", "*") else host.strip("[]")
    found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    return [
        _Listener(socket.create_server(place, family=family))
        for family, *_, place in dict.fromkeys(found)
    ]


class _Listener(socket.socket):
    """Hangs up on the oldest connection to make room, so that idle clients lock nobody out."""

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        self._open: deque[socket.socket] = deque()

    def accept(self) -> tuple[socket.socket, Any]:
        connection, peer = super().accept()
        self._open = deque(each for each in (*self._open, connection) if each.fileno() != -1)
        if len(self._open) > MAX_CONNECTIONS:
            with suppress(OSError):  # the client has hung up already
                self._open.popleft().shutdown(socket.SHUT_RDWR)
        return connection, peer


class _ProbesFirst:
    """Keeps one of waitress's threads for health checks, as other requests may wait for Nomad."""

    def __init__(self, app: WSGIApplication, probes: Collection[str]) -> None:
        self._app, self._probes = app, probes
        self._places = threading.Semaphore(MAX_WAITING)
        self._turns = threading.Semaphore(_WORKERS)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] in self._probes:
            return self._app(environ, start_response)
        if not self._places.acquire(blocking=False):
            start_response("503 Service Unavailable", [("Retry-After", "1")])
            return []
        try:
            with self._turns:
                return self._app(environ, start_response)
        finally:
            self._places.release()
