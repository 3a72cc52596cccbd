"""A server on loopback that stands in for a chat or a forge."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from sandbox.cluster import eventually

HANG = "hang"


class Received(NamedTuple):
    method: str
    path: str
    headers: object
    json: object


class Receiver(ThreadingHTTPServer):
    """`answer` gives a status, perhaps with headers and a body, or HANG. None is a success."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.apprise = f"json://hook:s3cret-token@127.0.0.1:{self.server_port}/s3cret-path"
        self.requests, self.taken = [], []
        self.answer = lambda request: None
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def messages(self):
        return [f"{each.json['title']}\n{each.json['message']}" for each in self.taken]

    def message(self, number):
        return eventually(lambda: self.messages[number - 1 :], f"message {number}")[0]

    def statuses(self, commit):
        return [each.json for each in self.taken if each.path.endswith(f"/statuses/{commit}")]

    def until(self, commit, state):
        def found():
            return [each for each in self.statuses(commit)[-1:] if each["state"] == state]

        return eventually(found, f"{commit[:7]} to be {state}")[0]["description"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(self.command, self.path, self.headers, json.loads(body or "null"))
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if answer == HANG:
            self.server.closing.wait(60)
            return
        if answer is None:
            self.server.taken.append(request)
        status, headers, reply = (*(answer or (200,)), {}, {})[:3]
        with suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    do_GET = do_PUT = do_PATCH = do_POST  # noqa: N815

    def log_message(self, *_):
        pass
