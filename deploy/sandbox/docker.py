"""Just enough of Docker's API for Nomad to call its driver healthy.

Nomad claims a CSI volume only for a group with a driver that can mount. The sandbox's jobs have a
Docker task for that, which never starts.
"""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any

_ANSWERS = {"_ping": b"OK", "version": b'{"Version": "28.0.0"}', "networks": b"[]", "info": b"{}"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = _ANSWERS.get(self.path.partition("?")[0].rpartition("/")[2], b"")
        self.send_response(200 if body else 404)
        self.send_header("Api-Version", "1.44")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET  # noqa: N815

    def handle(self) -> None:
        with suppress(ConnectionError):  # Nomad does not wait for the answer to a ping
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        pass


def serve(socket: Path) -> ThreadingUnixStreamServer:
    server = ThreadingUnixStreamServer(str(socket), _Handler)
    server.daemon_threads = True
    socket.chmod(0o777)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server
