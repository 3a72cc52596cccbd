"""The HTTP side. Only the webhook does anything, and all it does is start a fetch sooner."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from http import HTTPStatus
from typing import Any, NamedTuple
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from volward.daemon import server, webhook
from volward.daemon.loop import Daemon
from volward.model.errors import VolwardError
from volward.model.units import age, moment, size

PAGE_ROWS = 2000
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'"),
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
        self._pages: dict[str, Callable[[], Response]] = {
            "/": self._page,
            "/healthz": lambda: Response(200 if daemon.is_alive() else 503),
            "/readyz": lambda: Response(200 if daemon.tracker.ready else 503),
            "/metrics": lambda: Response(
                200, generate_latest(daemon.metrics.registry), CONTENT_TYPE_LATEST
            ),
            "/api/status": self._status,
        }

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path, method = environ["PATH_INFO"], environ["REQUEST_METHOD"]
        if path == "/webhook" and self._secret:
            response = self._webhook(environ) if method == "POST" else Response(405)
            self._daemon.metrics.webhooks.labels(response.status).inc()
        elif path in self._pages:
            response = self._pages[path]() if method in ("GET", "HEAD") else Response(405)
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

    def _page(self) -> Response:
        status = self._daemon.status()
        page = _template().render(
            status=status,
            rows=status.volumes[:PAGE_ROWS],
            counts=Counter(row.state for row in status.volumes),
            tracker=self._daemon.tracker,
            now=time.time(),
        )
        return Response(200, page.encode(errors="replace"), "text/html; charset=utf-8")


@cache
def _template() -> Any:
    import jinja2  # most copies are never asked for the page

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("volward", "daemon"), autoescape=True
    )
    templates.filters |= {"age": age, "size": size, "moment": moment}
    return templates.get_template("status.html")
