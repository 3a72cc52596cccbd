"""A proxy on loopback between volward and a real agent, which records and can interfere."""

import http.client
import json
import re
import select
import socket
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

DROP = "drop the connection"


@dataclass
class Request:
    method: str
    target: str
    body: bytes
    headers: http.client.HTTPMessage

    @property
    def path(self):
        return unquote(urlsplit(self.target).path).removeprefix("/v1/")

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def is_write(self):
        return self.method != "GET"

    @property
    def deletes_csi_disk(self):
        """The path alone would also match the read of a volume whose ID is `delete`."""
        return self.method == "DELETE" and self.path.endswith("/delete")

    @property
    def lock(self):
        """acquire, renew or release. Before Nomad 1.7 the body tells."""
        found = re.search("lock-(acquire|renew|release)", f"{self.target} {self.body!r}")
        return found[1] if found and "/locks/" in self.path else ""


class Proxy(ThreadingHTTPServer):
    """`before` may answer in Nomad's place, with (status, body). Either hook may return DROP."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.before = self.after = lambda request: None
        self.passes_index = True
        self.connections = set()  # those that are open
        self.most_connections = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def process_request(self, request, address):
        self.connections.add(request)
        self.most_connections = max(self.most_connections, len(self.connections))
        super().process_request(request, address)

    def shutdown_request(self, request):
        self.connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, *_):
        """A client that is killed resets its connections."""

    @property
    def writes(self):
        return [each for each in self.requests if each.is_write]

    @property
    def volume_writes(self):
        return [each for each in self.writes if each.path.startswith("volume")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.rfile.read(length), self.headers)
        self.server.requests.append(request)
        answer = self.server.before(request)
        if answer is None and self.headers.get("Upgrade") == "websocket":
            self._tunnel(request)
            return
        if answer is None:
            forwarded = self._forward(request)
            answer = self.server.after(request) or forwarded
        if answer == DROP:
            self.close_connection = True
            return
        status, body, *headers = answer
        with suppress(OSError):
            self.send_response(status)
            for name, value in (*headers, ("Content-Length", len(body))):
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_PUT = do_POST = do_DELETE = do_GET  # noqa: N815

    def _tunnel(self, request):
        host, port = self.server.upstream.split(":")
        head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        self.close_connection = True
        with socket.create_connection((host, int(port))) as upstream, suppress(OSError):
            upstream.sendall(f"GET {request.target} HTTP/1.1\r\n{head}\r\n".encode())
            other = {upstream: self.connection, self.connection: upstream}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    def _forward(self, request):
        headers = {"X-Nomad-Token": self.headers.get("X-Nomad-Token", "")}
        if request.path == "event/stream":
            return DROP  # this proxy passes on whole answers, and a stream has no end
        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(request.method, request.target, request.body or None, headers)
            reply = upstream.getresponse()
            index = ("X-Nomad-Index", reply.getheader("X-Nomad-Index", 0))
            return reply.status, reply.read(), *([index] if self.server.passes_index else [])

    def log_message(self, *_):
        pass
