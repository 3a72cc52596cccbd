"""waitress, set up so that no other client can keep a health check waiting."""

import logging
import threading
from collections.abc import Collection
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import BaseWSGIServer, create_server
from waitress.task import ThreadedTaskDispatcher

from volward.daemon import threads
from volward.model.errors import VolwardError

MAX_CONNECTIONS = 100  # one more closes the oldest


def serve(address: str, app: WSGIApplication, probes: Collection[str], max_body: int) -> None:
    """Serves on threads until the process ends. The paths in `probes` have one to themselves."""
    logging.getLogger("waitress").setLevel(logging.CRITICAL)
    sockets: dict[int, Any] = {}
    try:
        server = create_server(
            app,
            sockets,
            listen=address,
            ident="volward",
            clear_untrusted_proxy_headers=False,  # X-Forwarded-Proto only makes a cookie Secure
            max_request_body_size=max_body,
            connection_limit=2 * MAX_CONNECTIONS,  # at which waitress would stop accepting
        )
    except (OSError, ValueError) as error:
        raise VolwardError(
            f"cannot listen on {address}: {getattr(error, 'strerror', error)}"
        ) from None
    dispatcher = _ProbeDispatcher(probes, server.task_dispatcher)
    for each in sockets.values():
        if isinstance(each, BaseWSGIServer):
            each.task_dispatcher = dispatcher
    threads.start("http", lambda: _run(sockets), until=threading.Event())


def _run(sockets: dict[int, Any]) -> None:
    while True:
        wasyncore.loop(timeout=1, use_poll=True, map=sockets, count=1)
        channels = [each for each in sockets.values() if isinstance(each, HTTPChannel)]
        channels.sort(key=lambda each: each.creation_time, reverse=True)
        for oldest in channels[MAX_CONNECTIONS:]:
            oldest.handle_close()


class _ProbeDispatcher(ThreadedTaskDispatcher):
    """Runs the health checks, and passes on the other requests, which may wait for Nomad."""

    def __init__(self, probes: Collection[str], others: ThreadedTaskDispatcher) -> None:
        super().__init__()
        self._probes, self._others = probes, others
        self.set_thread_count(1)

    def add_task(self, task: Any) -> None:
        request = task.requests[0]
        if not request.error and request.path in self._probes:
            super().add_task(task)
        else:
            self._others.add_task(task)
