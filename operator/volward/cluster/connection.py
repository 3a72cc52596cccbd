"""Nomad's address, token and TLS settings, from the same variables as the `nomad` CLI."""

import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool, make_headers
from urllib3.connection import HTTPConnection

from volward.model.errors import VolwardError

# Nomad takes 100 connections from one address, idle ones included, and a host may run several
# copies of volward. Two busy copies leave room for a `diff`, and so do five idle leaders.
MAX_CONNECTIONS = 44
MAX_IDLE_CONNECTIONS = 8
CONNECT_TIMEOUT = 5
READ_TIMEOUT = 20


@dataclass(frozen=True)
class Connection:
    address: str  # as shown to the user, without credentials
    base: str
    pool: HTTPConnectionPool
    region: str = ""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    tls_name: str | None = None

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> "Connection":
        # A task gets NOMAD_UNIX_ADDR from Nomad, and no NOMAD_ADDR.
        given = env.get("NOMAD_ADDR") or env.get("NOMAD_UNIX_ADDR") or "http://127.0.0.1:4646"
        try:
            url = urlsplit(given.strip())
            port = url.port
            if url.scheme != "unix" and not (url.scheme in ("http", "https") and url.hostname):
                raise ValueError
        except ValueError:
            raise VolwardError(
                "NOMAD_ADDR is not an http://, https:// or unix:// address"
            ) from None
        address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
        base, host = address, url.hostname or ""
        limits: dict[str, Any] = {"maxsize": MAX_IDLE_CONNECTIONS}
        pool: HTTPConnectionPool
        context = name = None
        if url.scheme == "unix":
            base = "http://localhost"
            pool = _UnixPool("localhost", socket_path=url.netloc + url.path, **limits)
        elif url.scheme == "https":
            context, name = _tls(env), env.get("NOMAD_TLS_SERVER_NAME") or None
            limits |= {"ssl_context": context, "cert_reqs": context.verify_mode}
            pool = HTTPSConnectionPool(host, port, server_hostname=name, **limits)
        else:
            pool = HTTPConnectionPool(host, port, **limits)
        in_url = url.username and unquote(f"{url.username}:{url.password or ''}")
        headers = _headers(env.get("NOMAD_TOKEN", "").strip(), env.get("NOMAD_HTTP_AUTH") or in_url)
        return cls(address, base, pool, env.get("NOMAD_REGION", ""), headers, context, name)

    def new_socket(self) -> socket.socket:
        """Connect outside the pool, for a websocket."""
        if self.is_socket:
            return _connect_unix(self.address.removeprefix("unix://"))
        url = urlsplit(self.base)
        port = url.port or (443 if self.tls else 80)
        plain = socket.create_connection((url.hostname, port), CONNECT_TIMEOUT)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = self.tls_name or url.hostname
        return self.tls.wrap_socket(plain, server_hostname=name) if self.tls else plain

    @property
    def is_socket(self) -> bool:
        return self.address.startswith("unix://")

    @property
    def is_local(self) -> bool:
        return urlsplit(self.base).hostname in ("localhost", "127.0.0.1", "::1")


def _headers(token: str, login: str | None) -> dict[str, str]:
    if not (token.isascii() and token.isprintable()):
        raise VolwardError("NOMAD_TOKEN has a control or non-ASCII character; copy the token again")
    login = login + ":" if login and ":" not in login else login or None
    headers = make_headers(user_agent="volward", basic_auth=login, basic_auth_encoding="utf-8")
    return headers | ({"X-Nomad-Token": token} if token else {})


def _tls(env: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    variable = "NOMAD_CACERT"
    try:
        if authority := env.get(variable):
            context.load_verify_locations(authority)
        elif folder := env.get(variable := "NOMAD_CAPATH"):
            # OpenSSL's own capath wants hashed names. The CLI reads every file.
            for file in Path(folder).resolve(strict=True).rglob("*"):
                if file.is_file():
                    context.load_verify_locations(file)
        else:
            context.load_default_certs()
        variable = "NOMAD_CLIENT_CERT with NOMAD_CLIENT_KEY"
        certificate, key = env.get("NOMAD_CLIENT_CERT", ""), env.get("NOMAD_CLIENT_KEY", "")
        if certificate or key:
            context.load_cert_chain(certificate, key or None, password="")
    except OSError as error:
        raise VolwardError(f"cannot use {variable}: {error.strerror}") from None
    if env.get("NOMAD_SKIP_VERIFY", "").lower() in ("1", "t", "true"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _connect_unix(path: str) -> socket.socket:
    connected = socket.socket(socket.AF_UNIX)
    try:
        connected.connect(path)
    except OSError:
        connected.close()
        raise
    connected.settimeout(CONNECT_TIMEOUT)
    return connected


class _UnixConnection(HTTPConnection):
    def __init__(self, *args: Any, socket_path: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._socket_path = socket_path

    def connect(self) -> None:
        self.sock = _connect_unix(self._socket_path)


class _UnixPool(HTTPConnectionPool):
    ConnectionCls = _UnixConnection
