"""As much of Docker's API as Nomad's driver uses, served for one node."""

import base64
import json
import re
import signal
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from sandbox.container import Container
from sandbox.engine import Engine

IMAGE = "volward:sandbox"
PRIVATE = "private/"  # any image whose name begins so is the same, and takes the login
LOGIN = {"username": "puller", "password": 'a "pass" <word> $HOME # ü'}
_IMAGE_ID = "sha256:" + "0" * 64
_FIXED = {"_ping": "OK", "version": {"Version": "28.0.0"}, "networks": [], "info": {}}


class _Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, in which a reply lasts until the connection closes."""

    def __init__(self, engine: Engine, node: str, images: set[str], *arguments: Any) -> None:
        self._engine, self._node, self._images = engine, node, images
        super().__init__(*arguments)

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        self._query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        match re.sub(r"^/(v[0-9.]+/)?", "", unquote(url.path)).split("/"):
            case [name] if name in _FIXED:
                self._reply(200, _FIXED[name])
            case ["images", "create"]:
                self._pull()
            case ["images", *name, "json"] if "/".join(name) in self._images:
                self._reply(200, {"Id": _IMAGE_ID, "Config": {}})
            case ["images", _] if self.command == "DELETE":
                self._reply(200, [])
            case ["containers", "json"]:
                self._list()
            case ["containers", "create"]:
                self._create(json.loads(body))
            case ["containers", key, *action]:
                self._act(key, "/".join(action))
            case _:
                self._refuse(404, "page not found")

    do_HEAD = do_POST = do_DELETE = do_GET  # noqa: N815

    def _pull(self) -> None:
        name = self._query.get("fromImage", "").removeprefix("docker.io/").removeprefix("library/")
        image = f"{name}:{self._query.get('tag')}"
        login = json.loads(
            base64.urlsafe_b64decode(self.headers.get("X-Registry-Auth", "")) or "{}"
        )
        if image == IMAGE or (name.startswith(PRIVATE) and LOGIN.items() <= login.items()):
            self._images.add(image)
            self._reply(200, {"status": f"Status: Image is up to date for {image}"})
        else:
            cause = "repository does not exist or may require 'docker login'"
            self._refuse(404, f"pull access denied for {name}, {cause}")

    def _list(self) -> None:
        everything = self._query.get("all") in ("1", "true")
        listed = [each for each in self._engine.on(self._node) if everything or each.running]
        self._reply(200, [_summary(each) for each in listed])

    def _create(self, config: dict[str, Any]) -> None:
        name = self._query["name"]
        if any(each.name == name for each in self._engine.on(self._node)):
            self._refuse(409, f'Conflict. The container name "/{name}" is already in use')
            return
        try:
            self._reply(201, {"Id": self._engine.create(self._node, name, config).id})
        except FileNotFoundError as error:
            self._refuse(400, f'invalid mount config for type "bind": {error}')

    def _act(self, key: str, action: str) -> None:
        container = next((each for each in self._engine.on(self._node) if each.id == key), None)
        if container is None:
            self._refuse(404, f"No such container: {key}")
            return
        match action:
            case "json":
                self._reply(200, _details(container))
            case "start":
                self._engine.start(container)
                self._begin(204)
            case "stop":
                status = 204 if container.running else 304
                container.stop(float(self._query.get("t", 10)))
                self._begin(status)
            case "kill":
                container.send(_signal(self._query.get("signal", "KILL")))
                self._begin(204)
            case "" if self.command == "DELETE":
                container.kill()
                container.removed = True
                self._begin(204)
            case "wait":
                self._wait(container)
            case "logs":
                self._logs(container)
            case "stats":
                self._stats(container)
            case _:
                self._refuse(404, "page not found")

    def _wait(self, container: Container) -> None:
        self._begin(200)
        container.wait()
        # Nomad ends its log reader on this reply, and a plain process can be over before that
        # reader has begun. A task without logs has no reader.
        if container.logs_read.wait(2):
            time.sleep(0.1)
        self._send({"StatusCode": container.exit_code})

    def _logs(self, container: Container) -> None:
        since = float(self._query.get("since", 0))
        self._begin(200, "application/vnd.docker.multiplexed-stream")
        for each in container.follow():
            if each.time >= since:
                self.wfile.write(struct.pack(">BxxxI", each.stream, len(each.data)) + each.data)
        container.logs_read.set()

    def _stats(self, container: Container) -> None:
        self._reply(200, {})
        if self._query.get("stream") not in ("0", "false"):
            while not container.wait(1):
                self._send({})

    def _begin(self, status: int, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Api-Version", "1.44")
        self.send_header("Content-Type", kind)
        self.end_headers()

    def _send(self, body: object) -> None:
        if self.command != "HEAD":
            self.wfile.write(json.dumps(body).encode() + b"\n")

    def _reply(self, status: int, body: object) -> None:
        self._begin(status)
        self._send(body)

    def _refuse(self, status: int, message: str) -> None:
        self._reply(status, {"message": message})

    def handle(self) -> None:
        with suppress(ConnectionError):  # Nomad does not wait for the answer to a ping
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        pass


def _signal(name: str) -> int:
    return int(name) if name.isdigit() else signal.Signals["SIG" + name.removeprefix("SIG")]


def _status(container: Container) -> str:
    return "running" if container.running else "exited" if container.started else "created"


def _summary(container: Container) -> dict[str, Any]:
    return {
        "Id": container.id,
        "Names": [f"/{container.name}"],
        "Created": int(container.created),
        "Labels": container.config.get("Labels"),
        "State": _status(container),
    }


def _details(container: Container) -> dict[str, Any]:
    state = {"Running": container.running, "ExitCode": container.exit_code or 0}
    return {
        "Id": container.id,
        "Name": f"/{container.name}",
        "Image": _IMAGE_ID,
        "State": {"Status": _status(container), **state},
        "Config": container.config,
        "HostConfig": container.config.get("HostConfig"),
        "NetworkSettings": {},
    }


class _Server(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128  # a client that finds the queue full fails at once


@contextmanager
def serve(engine: Engine, node: str, socket: Path) -> Iterator[None]:
    """Each node needs its own socket, since a client removes containers that it does not know."""
    with _Server(str(socket), partial(_Handler, engine, node, {IMAGE, _IMAGE_ID})) as server:
        socket.chmod(0o777)
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
