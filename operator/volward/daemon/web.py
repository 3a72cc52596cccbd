"""The HTTP side. Only the webhook does anything, and all it does is start a fetch sooner."""

from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST

from volward.daemon import page, server, webhook
from volward.daemon.loop import Daemon
from volward.daemon.page import Query
from volward.model.errors import VolwardError
from volward.report import volume

_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    (
        "Content-Security-Policy",
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
    ),
]


class Response(NamedTuple):
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"


def listen(address: str, app: "App") -> None:
    server.serve(address, app, ("/healthz", "/readyz"), webhook.MAX_BYTES)


class App:
    def __init__(self, daemon: Daemon, secret: str) -> None:
        self._daemon = daemon
        self._secret = secret
        # Two limits, so that unsigned requests cannot use up the one for the forge.
        self._limits = {True: webhook.RateLimit(), False: webhook.RateLimit()}
        self._pages: dict[str, Callable[[Query], Response]] = {
            "/": self._overview,
            "/volume": self._volume,
            "/healthz": lambda _: Response(200 if daemon.is_alive() else 503),
            "/readyz": lambda _: Response(200 if daemon.tracker.ready else 503),
            "/metrics": lambda _: Response(200, daemon.metrics.text(), CONTENT_TYPE_LATEST),
            "/api/status": lambda _: self._status(),
            "/api/volume": partial(self._volume, as_json=True),
        }

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path, method = environ["PATH_INFO"], environ["REQUEST_METHOD"]
        if path == "/webhook" and self._secret:
            response = self._webhook(environ) if method == "POST" else Response(405)
            self._daemon.metrics.webhooks.labels(response.status).inc()
        elif path in self._pages:
            query = dict(parse_qsl(environ.get("QUERY_STRING", "")))
            response = self._pages[path](query) if method in ("GET", "HEAD") else Response(405)
        else:
            response = Response(404)
        line = f"{response.status} {HTTPStatus(response.status).phrase}"
        body = response.body or f"{line}\n".encode()
        start_response(
            line,
            [
                ("Content-Type", response.content_type),
                ("Content-Length", str(len(body))),
                *_HEADERS,
            ],
        )
        return [] if method == "HEAD" else [body]

    def _webhook(self, environ: WSGIEnvironment) -> Response:
        genuine = webhook.is_genuine(self._secret, environ["wsgi.input"].read(), environ)
        if not self._limits[genuine].allows():
            return Response(429)
        if not genuine:
            return Response(401)
        try:
            self._daemon.on_push()
        except VolwardError:
            return Response(503)
        return Response(202)

    def _status(self) -> Response:
        tracker = self._daemon.tracker
        facts = msgspec.to_builtins(self._daemon.status()) | {
            "copy": tracker.identity,
            "leading": tracker.leading,
        }
        return Response(200, msgspec.json.encode(facts), "application/json")

    def _overview(self, query: Query) -> Response:
        return _html(page.overview(self._daemon.status(), self._daemon.tracker, query))

    def _volume(self, query: Query, *, as_json: bool = False) -> Response:
        status = self._daemon.status()
        row = page.find(status, query)
        if row is None and as_json:
            return Response(404, b"The last pass had no such volume.\n")
        if row is None:  # the search finds a set's members, and a name that is not complete
            found = page.overview(status, self._daemon.tracker, {"q": query.get("id", "")})
            return _html(found)._replace(status=404)
        try:
            detail = self._daemon.inspector.detail(row)
        except VolwardError as error:
            return Response(503, f"{error}\n".encode(errors="replace"))
        if as_json:
            return Response(200, msgspec.json.encode(volume.data(detail)), "application/json")
        return _html(page.volume(status, self._daemon.tracker, detail))


def _html(text: str) -> Response:
    return Response(200, text.encode(errors="replace"), "text/html; charset=utf-8")
