"""Requests to Nomad, with every failure turned into a `NomadError`."""

import os
import ssl
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from http.client import HTTPException
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote, urlencode, urlsplit

import msgspec
import requests
import urllib3
from nomad.api.base import Requester
from nomad.api.exceptions import BaseNomadException
from requests.adapters import HTTPAdapter
from tenacity import (
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    stop_after_delay,
    wait_exponential,
    wait_random,
)

from volward.cluster.connection import CONNECT_TIMEOUT, READ_TIMEOUT, Connection
from volward.cluster.errors import NomadError, classify
from volward.model.errors import Fault

T = TypeVar("T")
U = TypeVar("U")
F = TypeVar("F", bound=Callable[..., Any])
READERS = 4
FIRST_PAUSE = 0.1
RETRY_FOR = 8


def repeatable(request: F) -> F:
    """Retries a request that does no harm when it is sent twice."""

    @wraps(request)
    def attempt(*args: Any, **kwargs: Any) -> Any:
        # tenacity's bookkeeping would add a fifth to each read, so it starts after a failure.
        deadline = time.monotonic() + RETRY_FOR
        try:
            return request(*args, **kwargs)
        except NomadError as error:
            if not _is_worth_repeating(error) or time.monotonic() >= deadline:
                raise
        time.sleep(FIRST_PAUSE)
        again = Retrying(
            retry=retry_if_exception(_is_worth_repeating),
            stop=stop_after_attempt(4) | stop_after_delay(deadline - time.monotonic()),
            wait=wait_exponential(multiplier=2 * FIRST_PAUSE) + wait_random(0, 0.05),
            reraise=True,
        )
        return again(request, *args, **kwargs)

    return cast("F", attempt)


def _is_worth_repeating(error: BaseException) -> bool:
    return isinstance(error, NomadError) and error.fault in (Fault.PASSING, Fault.UNCLEAR)


class Reply(NamedTuple):
    body: bytes
    raft_index: int

    def parse(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except msgspec.DecodeError as error:
            raise NomadError(Fault.REFUSED, f"not an answer of Nomad's API ({error})") from None


def route(*parts: str) -> str:
    """A path in which each part stays one part, whatever it holds."""
    return "/".join(quote(part, safe="") for part in parts)


class Nomad:
    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self._connection = connection = Connection.from_env(env)
        self.address = connection.address
        self._prefix = urlsplit(connection.base).path + "/v1/"
        session = _Session()
        session.trust_env = False
        session.headers.update(connection.headers)
        for scheme in ("http://", "https://"):
            session.mount(scheme, _Adapter(connection.pool))
        self._requester = _Requester(connection.base, region=connection.region, session=session)
        # Skipping verification was asked for in so many words.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        timeout: float = READ_TIMEOUT,
        **params: Any,
    ) -> Reply:
        """One attempt."""
        try:
            response = self._requester.request(
                path, method=method, params=params, json=body, timeout=(CONNECT_TIMEOUT, timeout)
            )
        except BaseNomadException as error:
            response = error.nomad_resp
            if not isinstance(response, requests.Response):
                raise self._unreachable(response) from None
        return self._reply(response.status_code, response.content, response.headers)

    @repeatable
    def query(self, path: str, **params: Any) -> Reply:
        return self.send("get", path, **params)

    @repeatable
    def read(self, path: str, shape: type[T], **params: str) -> T | None:
        """One object, or None if there is none."""
        if self._connection.region:
            params["region"] = self._connection.region
        try:
            response, body = self._connection.get(f"{self._prefix}{path}?{urlencode(params)}")
        except (OSError, HTTPException, urllib3.exceptions.HTTPError) as error:
            raise self._unreachable(error) from None
        if response.status == 404:
            return None
        return self._reply(response.status, body, {}).parse(shape)

    def _reply(self, status: int, body: bytes, headers: Mapping[str, str]) -> Reply:
        if status < 300:
            return Reply(body, int(headers.get("X-Nomad-Index", 0)))
        text = body.decode(errors="replace")
        if status < 400:
            text = f"{self.address} answers with a redirect, which the token never follows"
        raise NomadError(classify(status, text), text or f"HTTP {status}", status)

    def _unreachable(self, error: BaseException) -> NomadError:
        while cause := error.__cause__ or error.__context__:
            error = cause
        why = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error
        fault = Fault.REFUSED if isinstance(error, ssl.SSLCertVerificationError) else Fault.UNCLEAR
        kind = "TLS: " * isinstance(error, ssl.SSLError)
        return NomadError(fault, f"cannot reach Nomad at {self.address}: {kind}{why}")


def in_parallel(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Maps on a few threads, and gives up at the first error."""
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


class _Requester(Requester):  # type: ignore[misc]
    """python-nomad has no volume, plugin or lock routes, so the path is given whole."""

    def _endpoint_builder(self, *parts: str) -> str:
        return f"{self.version}/{parts[-1]}"


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Never follows one: python-nomad would take the token along."""


class _Adapter(HTTPAdapter):
    """Uses the connection's pool, whose TLS settings python-nomad's `verify=False` cannot undo."""

    def __init__(self, pool: urllib3.HTTPConnectionPool) -> None:
        super().__init__()
        self._pool = pool

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool

    def cert_verify(self, *_: Any, **__: Any) -> None:
        pass
