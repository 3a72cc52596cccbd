"""Requests to Nomad, with every failure turned into a `NomadError`."""

import io
import json
import os
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar, cast
from urllib.parse import quote, urlencode, urlsplit

import msgspec
import requests
import urllib3
from nomad import api
from requests.adapters import BaseAdapter
from tenacity import (
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    stop_after_delay,
    wait_exponential,
    wait_random,
)

from volward.cluster.answers import is_success
from volward.cluster.clock import NomadClock
from volward.cluster.connection import CONNECT_TIMEOUT, MAX_CONNECTIONS, READ_TIMEOUT, Connection
from volward.cluster.errors import (
    EmptyAnswerError,
    ForeignAnswerError,
    NomadError,
    UnreachableError,
    UntrustedError,
    from_answer,
)
from volward.model.errors import Fault

if TYPE_CHECKING:
    from websocket import WebSocket

T = TypeVar("T")
U = TypeVar("U")
F = TypeVar("F", bound=Callable[..., Any])
Method = Callable[..., Any]  # of one of python-nomad's endpoints
READERS = 4
FIRST_PAUSE = 0.1
RETRY_FOR = 8
MAX_VOLUME_CALLS = MAX_CONNECTIONS - 16  # the rest is for watches, reads and leases
_LOG_TIMEOUT = 3.0  # it comes from the node
_SWITCHING_PROTOCOLS = 101
_PIECE_BYTES = 1 << 16
_ONE_ATTEMPT = urllib3.Retry(False)
_JSON = {"Content-Type": "application/json"}


def repeatable(request: F) -> F:
    """Retry a request that does no harm when it is sent twice."""
    retrying = Retrying(
        retry=retry_if_exception(_is_worth_repeating),
        stop=stop_after_attempt(5) | stop_after_delay(RETRY_FOR),
        wait=wait_exponential(multiplier=FIRST_PAUSE) + wait_random(0, 0.05),
        reraise=True,
    )

    # tenacity's own decorator copies the policy for each call, which a bulk read would feel.
    @wraps(request)
    def repeated(*args: Any, **kwargs: Any) -> Any:
        return retrying(request, *args, **kwargs)

    return cast("F", repeated)


def _is_worth_repeating(error: BaseException) -> bool:
    return (
        isinstance(error, NomadError)
        and error.fault in (Fault.PASSING, Fault.UNCLEAR)
        and not isinstance(error, UntrustedError)
    )


class Reply(NamedTuple):
    body: bytes
    raft_index: int  # 0 for a table that was never written, and where a proxy drops the header

    def parse(self, shape: type[T]) -> T:
        if not self.body:
            raise EmptyAnswerError(Fault.UNCLEAR, "not an answer of Nomad's API (it is empty)")
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise _wrong_shape(error) from None

    def parse_list(self, shape: type[list[T]]) -> list[T]:
        """Parse a list, which Go at times spells as null when it is empty."""
        return [] if self.body.strip() == b"null" else self.parse(shape)


def _wrong_shape(error: Exception) -> ForeignAnswerError:
    return ForeignAnswerError(Fault.UNCLEAR, f"not an answer of Nomad's API ({error})")


def is_addressable(name: str) -> bool:
    """Nomad decodes an escaped slash before it routes: to it, `db%2Fdelete` deletes `db`."""
    return name not in ("", ".", "..") and "/" not in name


def route(*parts: str) -> str:
    """Join IDs into an API path, and refuse an ID that would address another object."""
    for part in parts:
        if not is_addressable(part):  # guard: addressable
            message = f"Nomad's API cannot address \"{part}\", since a URL's path would alter it"
            raise NomadError(Fault.REFUSED, message)
    return "/".join(quote(part, safe="") for part in parts)


def job_route(job: str) -> str:
    """Return the API path for a job's ID, which has slashes if it is dispatched or periodic."""
    parts = job.split("/")
    # Slashes stay unescaped where they can, since some proxies refuse an escaped slash.
    if len(parts) == 1 or all(map(is_addressable, parts)):
        return route(*parts)
    return quote(job, safe="")


class Nomad:
    """python-nomad's endpoints, and the routes that it lacks, on one session and one pool.

    An endpoint's method is passed to `call`, `get` or `find`, which check its answer:
    `nomad.get(list[Stub], nomad.nodes.get_nodes)`.
    """

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self._connection = connection = Connection.from_env(env)
        self.address = connection.address
        self.is_on_task_socket = connection.is_socket
        self.clock = NomadClock()
        self._prefix = urlsplit(connection.base).path + "/v1/"
        # If asked, Nomad compresses any answer. That pays only for a large one, over a network.
        self._for_large = {"Accept-Encoding": "identity" if connection.is_local else "gzip"}
        self._in_flight = threading.Semaphore(MAX_CONNECTIONS)
        # Held around a volume's last checks and its write, so that no wait comes between them.
        self.volume_calls = threading.Semaphore(MAX_VOLUME_CALLS)
        session = requests.Session()
        session.trust_env = False
        for scheme in ("http://", "https://"):
            session.mount(scheme, _Adapter(self._exchange))
        settings = {"address": connection.base, "region": connection.region, "session": session}
        self._settings = settings
        self.allocation = api.Allocation(**settings)
        self.allocations = api.Allocations(**settings)
        self.jobs = api.Jobs(**settings)
        self.namespace = api.Namespace(**settings)
        self.namespaces = api.Namespaces(**settings)
        self.node = api.Node(**settings)
        self.nodes = api.Nodes(**settings)
        self.variable = api.Variable(**settings)
        # Verification is skipped only where NOMAD_SKIP_VERIFY says so.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections at once, and the others as their requests end."""
        self._connection.pool.close()

    def job(self, namespace: str) -> Any:
        """Most methods of python-nomad's job endpoint take no namespace of their own."""
        return api.Job(namespace=namespace, **self._settings)

    def call(self, shape: type[T], method: Method, *args: Any, **kwargs: Any) -> T:
        """One attempt at a method of python-nomad."""
        try:
            return msgspec.convert(method(*args, **kwargs), shape)
        except UnicodeEncodeError:
            raise _not_utf8() from None
        except (msgspec.ValidationError, requests.JSONDecodeError) as error:
            raise _wrong_shape(error) from None

    @repeatable
    def get(self, shape: type[T], method: Method, *args: Any, **kwargs: Any) -> T:
        """`call`, with retries."""
        return self.call(shape, method, *args, **kwargs)

    def find(self, shape: type[T], method: Method, *args: Any, **kwargs: Any) -> T | None:
        """`get`, or None if Nomad says that there is no such object."""
        try:
            return self.get(shape, method, *args, **kwargs)
        except NomadError as error:
            if error.status != 404:
                raise
            return None

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        timeout: float = READ_TIMEOUT,
        headers: Mapping[str, bytes] | None = None,
        **params: Any,
    ) -> Reply:
        """One attempt at a route, or with a parameter, that python-nomad has no method for."""
        data = None if body is None else json.dumps(body).encode()
        target = self._target(path, params)
        response = self._exchange(method.upper(), target, data, timeout=timeout, headers=headers)
        index = response.headers.get("X-Nomad-Index", "")
        return Reply(response.data, int(index) if index.isdecimal() else 0)

    @repeatable
    def query(self, path: str, **params: Any) -> Reply:
        """`send` for a list, with retries."""
        reply = self.send("get", path, **params)
        if not reply.body:
            raise _error(self._connection, 200, reply.body)
        return reply

    @repeatable
    def read(self, path: str, shape: type[T], *, large: bool = False, **params: str) -> T | None:
        """One object, or None if Nomad says that there is none."""
        target = self._target(path, params)
        try:
            response = self._exchange("GET", target, expect="large" if large else "small")
        except NomadError as error:
            if error.status != 404:
                raise
            return None
        return Reply(response.data, 0).parse(shape)

    def log_tail(self, allocation: str, task: str, stream: str, size: int) -> str:
        """Return the end of a task's log, as text to show and never as evidence."""
        params = {"task": task, "type": stream, "origin": "end", "offset": str(size)}
        target = self._target(route("client", "fs", "logs", allocation), params | {"plain": "true"})
        response = self._exchange("GET", target, timeout=_LOG_TIMEOUT, expect="text")
        return response.data.decode(errors="replace")

    def lines(self, path: str, seconds: float, **params: Any) -> Generator[bytes, None, None]:
        """Yield the whole lines of an endless answer that come within about that time."""
        deadline, rest = time.monotonic() + seconds, b""
        response = self._exchange(
            "GET", self._target(path, params), timeout=seconds, expect="stream"
        )
        try:
            while response.status == 200 and (piece := response.read1(_PIECE_BYTES)):
                *whole, rest = (rest + piece).split(b"\n")
                yield from whole
                if time.monotonic() > deadline:
                    return
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from None
        finally:
            response.close()
            response.release_conn()

    def websocket(self, path: str, **params: str) -> "WebSocket":
        """Open a websocket, in one attempt. Few commands need one, so its library loads here."""
        import websocket

        connection = self._connection
        query = urlencode(params | ({"region": connection.region} if connection.region else {}))
        url = f"ws{connection.base.removeprefix('http')}/v1/{path}?{query}"
        opened = websocket.WebSocket(skip_utf8_validation=True)
        try:
            given = {"socket": connection.new_socket(), "header": connection.headers}
            opened.connect(url, **given, suppress_origin=True, redirect_limit=0)
        except websocket.WebSocketBadStatusException as error:
            raise _error(connection, error.status_code, error.resp_body or b"") from None
        except (OSError, websocket.WebSocketException) as error:
            raise self._unreachable(error) from None
        if (status := opened.getstatus()) != _SWITCHING_PROTOCOLS:
            opened.shutdown()
            raise _error(connection, status or 0, b"")
        return opened

    def _target(self, path: str, params: Mapping[str, Any]) -> str:
        given = {**params, "region": self._connection.region or None}.items()
        try:
            return f"{self._prefix}{path}?{urlencode([p for p in given if p[1] is not None])}"
        except UnicodeEncodeError:
            raise _not_utf8() from None

    def _exchange(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        *,
        timeout: float = READ_TIMEOUT,
        headers: Mapping[str, Any] | None = None,
        expect: Literal["small", "large", "text", "stream"] = "large",
    ) -> urllib3.BaseHTTPResponse:
        """Make one HTTP request, and raise unless Nomad answers with success.

        Every request passes here. Those of volward's own routes skip requests, which would triple
        the cost of a call for each volume.
        """
        connection = self._connection
        own = _JSON if body else self._for_large if expect == "large" else {}
        try:
            with self._in_flight:
                response = connection.pool.urlopen(
                    method,
                    target,
                    body,
                    headers={**connection.headers, **own, **(headers or {})},
                    retries=_ONE_ATTEMPT,
                    redirect=False,
                    preload_content=expect != "stream",
                    assert_same_host=False,
                    timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT, read=timeout),
                )
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from None
        if expect == "stream" or (expect == "text" and response.status == 200):
            return response
        if not is_success(response.status, response.data):
            raise _error(connection, response.status, response.data)
        self.clock.note_date_header(response.headers.get("Date", ""))
        return response

    def _unreachable(self, error: BaseException) -> UnreachableError:
        while cause := error.__cause__ or error.__context__:
            error = cause
        why = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error
        if isinstance(error, ssl.SSLError):
            why = f"TLS: {why}"
        untrusted = isinstance(error, ssl.SSLCertVerificationError)
        kind = UntrustedError if untrusted else UnreachableError
        return kind(f"cannot reach Nomad at {self.address}: {why}")


def _not_utf8() -> NomadError:
    return NomadError(Fault.REFUSED, "a namespace or region in a flag or variable is not UTF-8")


def _error(connection: Connection, status: int, body: bytes) -> NomadError:
    return from_answer(status, body, connection.address, on_task_socket=connection.is_socket)


def in_parallel(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Map on a few threads, and stop at the first error."""
    work = list(items)
    if len(work) < 2:
        return list(map(function, work))
    pool = ThreadPoolExecutor(READERS)
    try:
        size = max(1, min(32, len(work) // READERS))
        batches = [work[start : start + size] for start in range(0, len(work), size)]
        done = pool.map(partial(_map, function), batches)
        return [result for batch in done for result in batch]
    finally:
        pool.shutdown(cancel_futures=True)


def _map(function: Callable[[T], U], batch: list[T]) -> list[U]:
    return list(map(function, batch))


class _Adapter(BaseAdapter):
    """Hands python-nomad's requests to `Nomad._exchange`, whose TLS settings it cannot undo."""

    def __init__(self, exchange: Callable[..., urllib3.BaseHTTPResponse]) -> None:
        super().__init__()
        self._exchange = exchange

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        answer = self._exchange(request.method, request.path_url, request.body)
        response = requests.Response()
        response.status_code, response.raw = answer.status, io.BytesIO(answer.data)
        return response

    def close(self) -> None:
        """The pool belongs to `Nomad`."""
