"""The HTTP side. No route changes a volume, and all the webhook does is start a fetch sooner."""

from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST

from volward.cluster.viewers import ANONYMOUS
from volward.daemon import page, server, webhook
from volward.daemon.access import Verdict
from volward.daemon.loop import Daemon
from volward.daemon.page import Query, Visit
from volward.daemon.rate_limit import RateLimit
from volward.daemon.sessions import Sessions
from volward.model.errors import VolwardError
from volward.report import volume

_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    (
        "Content-Security-Policy",
        f"default-src 'none'; style-src 'unsafe-inline'; script-src '{page.SCRIPT_HASH}'; "
        "connect-src 'self'; form-action 'self'",
    ),
]
_SIGN_IN_RETURNS_TO = {"/": "./", "/volume": "volume"}  # relative, for a proxy's prefix
_MAX_FORM_BYTES = 8192
_NO_TOKEN = 401, "This needs a Nomad token that could run volward status."
_SEVERAL = 300, "Several volumes have this ID. Pick one, or add its namespace, type or node."
_NONE = 404, "The last pass had no such volume."
_NOT_KNOWN = 503, "volward cannot tell now whether there is such a volume."
_TURNED_AWAY = {
    Verdict.REFUSED: (403, "Nomad does not know this token, or it could not run volward status."),
    Verdict.UNKNOWN: (503, "Nomad cannot be asked who may see this. The loop's log tells why."),
    Verdict.TOO_MANY: (429, "Too many unknown tokens have been tried. Try again in a moment."),
}


class Response(NamedTuple):
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()


def listen(address: str, app: "App") -> None:
    server.serve(address, app, ("/healthz", "/readyz"), webhook.MAX_BYTES)


class App:
    def __init__(self, daemon: Daemon, secret: str) -> None:
        self._daemon = daemon
        self._secret = secret
        self._sessions = Sessions(daemon.tracker.identity)
        # Two limits, so that unsigned requests cannot use up the forge's limit.
        self._limits = {True: RateLimit(), False: RateLimit()}
        self._open: dict[str, Callable[[], Response]] = {
            "/healthz": lambda: Response(200 if daemon.is_alive() else 503),
            "/readyz": lambda: Response(200 if daemon.tracker.ready else 503),
            "/metrics": lambda: Response(200, daemon.metrics.text(), CONTENT_TYPE_LATEST),
        }
        self._guarded: dict[str, Callable[[Visit], Response]] = {
            "/": self._overview,
            "/volume": self._volume,
            "/api/status": lambda _: self._status(),
            "/api/volume": partial(self._volume, as_json=True),
        }

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        response = self._route(environ)
        line = f"{response.status} {HTTPStatus(response.status).phrase}"
        body = response.body or f"{line}\n".encode()
        start_response(
            line,
            [
                ("Content-Type", response.content_type),
                ("Content-Length", str(len(body))),
                *response.headers,
                *_HEADERS,
            ],
        )
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _route(self, environ: WSGIEnvironment) -> Response:
        path, method = environ["PATH_INFO"], environ["REQUEST_METHOD"]
        if path == "/webhook" and self._secret:
            response = self._webhook(environ) if method == "POST" else Response(405)
            self._daemon.metrics.webhooks.labels(response.status).inc()
            return response
        if method == "POST" and path in (*_SIGN_IN_RETURNS_TO, "/sign-out"):
            if environ.get("HTTP_SEC_FETCH_SITE", "none") not in ("none", "same-origin"):
                return Response(403, b"This form was sent from another site.\n")
            return self._sign_out(environ) if path == "/sign-out" else self._sign_in(environ)
        if path not in self._open and path not in self._guarded:
            return Response(404)
        if method not in ("GET", "HEAD"):
            return Response(405)
        return self._open[path]() if path in self._open else self._if_admitted(environ)

    def _if_admitted(self, environ: WSGIEnvironment) -> Response:
        path, access = environ["PATH_INFO"], self._daemon.access
        of_session = self._sessions.token(environ.get("HTTP_COOKIE", ""))
        token = environ.get("HTTP_X_NOMAD_TOKEN", "").strip() or of_session
        verdict = access.verdict(token)
        if verdict is not Verdict.ACCEPTED and access.verdict(ANONYMOUS) is Verdict.ACCEPTED:
            verdict = Verdict.ACCEPTED  # a bad token is no worse than none
        if verdict is not Verdict.ACCEPTED:  # guard: page-needs-a-token
            return _turn_away(path, verdict, token)
        return self._guarded[path](Visit(_query(environ), bool(of_session), self._daemon.name_flag))

    def _sign_in(self, environ: WSGIEnvironment) -> Response:
        form = environ["wsgi.input"].read(_MAX_FORM_BYTES).decode("latin-1")
        path, token = environ["PATH_INFO"], dict(parse_qsl(form)).get("token", "").strip()
        verdict = self._daemon.access.verdict(token) if token else Verdict.REFUSED
        if verdict is not Verdict.ACCEPTED:
            return _turn_away(path, verdict, token)
        query = urlencode(_query(environ))
        cookie = self._sessions.begin(token, over_tls=_is_over_tls(environ))
        return _redirect(_SIGN_IN_RETURNS_TO[path] + (query and f"?{query}"), cookie)

    def _sign_out(self, environ: WSGIEnvironment) -> Response:
        cookies = environ.get("HTTP_COOKIE", "")
        return _redirect("./", self._sessions.end(cookies, over_tls=_is_over_tls(environ)))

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

    def _overview(self, visit: Visit, notice: str = "") -> Response:
        return _html(page.overview(self._daemon.status(), self._daemon.tracker, visit, notice))

    def _volume(self, visit: Visit, *, as_json: bool = False) -> Response:
        status = self._daemon.status()
        found = page.find(status, visit.query)
        if len(found) != 1:
            code, why = _SEVERAL if found else _NONE if status.is_current else _NOT_KNOWN
            # The search finds a set's members too, and a name that is not complete.
            search = visit._replace(query={"q": visit.query.get("id", "")})
            response = (
                Response(code, f"{why}\n".encode()) if as_json else self._overview(search, why)
            )
            return response._replace(status=code)
        detail = self._daemon.inspector.detail(found[0])
        if not as_json:
            return _html(page.volume(status, self._daemon.tracker, visit, detail))
        if detail.unread:
            return Response(503, f"{detail.unread}\n".encode(errors="replace"))
        facts = volume.data(detail) | {"as_of": status.as_of, "error": status.error}
        return Response(200, msgspec.json.encode(facts), "application/json")


def _query(environ: WSGIEnvironment) -> Query:
    return dict(parse_qsl(environ.get("QUERY_STRING", "")))


def _is_over_tls(environ: WSGIEnvironment) -> bool:
    """Whether the browser uses HTTPS. The loop serves plain HTTP, so only headers can tell."""
    headers = environ.get("HTTP_ORIGIN", ""), environ.get("HTTP_X_FORWARDED_PROTO", "")
    return any(each.lower().startswith("https") for each in headers)


def _turn_away(path: str, verdict: Verdict, token: str) -> Response:
    lacks_token = verdict is Verdict.REFUSED and not token
    status, why = _NO_TOKEN if lacks_token else _TURNED_AWAY[verdict]
    headers = (("WWW-Authenticate", 'X-Nomad-Token realm="volward"'),) if lacks_token else ()
    if path in _SIGN_IN_RETURNS_TO:
        form = _html(page.sign_in(why, is_error=not lacks_token))
        return form._replace(status=status, headers=headers)
    advice = " Send it in the header X-Nomad-Token." if lacks_token else ""
    return Response(status, f"{why}{advice}\n".encode(), headers=headers)


def _redirect(location: str, cookie: str) -> Response:
    return Response(303, headers=(("Location", location), ("Set-Cookie", cookie)))


def _html(text: str) -> Response:
    return Response(200, text.encode(errors="replace"), "text/html; charset=utf-8")
