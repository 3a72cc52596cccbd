"""The latest good state of the files.

Fetching has a thread of its own, so a slow remote holds up no repair.
"""

import threading
import time
from collections.abc import Callable
from typing import Protocol

import structlog

from volward.model.errors import VolwardError
from volward.source import folder
from volward.source.tree import Tree

STANDBY_INTERVAL = 300.0

log = structlog.get_logger()


class Source(Protocol):
    def fetch(self) -> None: ...

    def tree(self) -> Tree | None: ...


class Folder:
    """A folder has no last good state: one that cannot be read is an error until it can."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._tree: Tree | None = None

    def fetch(self) -> None:
        earlier, self._tree = self._tree, None
        fresh = folder.read([self._path])
        self._tree = earlier if earlier and earlier.stamp == fresh.stamp else fresh

    def tree(self) -> Tree | None:
        return self._tree


class SourcePoller:
    def __init__(self, source: Source, interval: float, on_change: Callable[[], None]) -> None:
        self._source = source
        self._interval = interval
        self._on_change = on_change
        self._asked = threading.Event()
        self._fetching = threading.Lock()
        self._sought = ""
        self.tree: Tree | None = None
        self.error = ""
        self.last_good = 0.0
        self.leading = False

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._asked.clear()
            self.fetch()
            self._asked.wait(
                self._interval if self.leading else max(self._interval, STANDBY_INTERVAL)
            )

    def ask(self) -> None:
        self._asked.set()

    def fetch(self) -> None:
        with self._fetching:
            before = self.tree, self.error
            error = ""
            try:
                self._source.fetch()
                self.last_good = time.time()
            except VolwardError as failure:
                error = str(failure)
            try:
                # A standby only keeps the cache warm, in case it must lead with the remote down.
                self.tree = self._source.tree() if self.leading else None
            except VolwardError as failure:
                error = error or str(failure)
            if error and error != self.error:
                log.error("source.failed", error=error)
            self.error = error
        if self.tree is not before[0] or error != before[1]:
            self._on_change()

    def files(self, applied: str) -> Tree:
        """A commit that somebody applied since the last poll must not be undone."""
        if applied and self.tree and not self.tree.descends_from(applied):
            if applied != self._sought:
                self._sought = applied
                self.fetch()
            if self.error and self.tree and not self.tree.descends_from(applied):
                raise VolwardError(
                    f"commit {applied[:12]} was applied, and is out of reach: {self.error}"
                )
        if self.tree is None:
            raise VolwardError(self.error or "the files have not been read yet")
        return self.tree
