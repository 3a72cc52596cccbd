"""The latest good state of the files.

Fetching has a thread of its own, so a slow remote holds up no repair.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from tenacity import Retrying, wait_exponential

from volward.cluster.clock import TOLERANCE
from volward.daemon.threads import Watchdog
from volward.log import log
from volward.model.errors import VolwardError, describe
from volward.model.units import Clock
from volward.source import folder
from volward.source.remote import RejectedError, Remote
from volward.source.tree import Tree, valid_text

STANDBY_INTERVAL = 300.0
FIRST_RETRY = 1.0  # after a source that could not be read; it doubles up to the interval


class Source(Protocol):
    def fetch(self) -> None: ...

    def tree(self) -> Tree | None: ...


class Folder:
    """A local folder as the source. It has no last good state: while unreadable, it is an error."""

    def __init__(self, path: str, *, follow_links: bool = False) -> None:
        self._path, self._follow_links = path, follow_links
        self._working_folder = _working_folder_for(path)
        self._tree: Tree | None = None

    def fetch(self) -> None:
        earlier, self._tree = self._tree, None
        self._return_to_working_folder()
        fresh = folder.read([self._path], follow_links=self._follow_links)
        self._tree = earlier if earlier and earlier.stamp == fresh.stamp else fresh

    def tree(self) -> Tree | None:
        return self._tree

    def _return_to_working_folder(self) -> None:
        """Enter the working folder by name again, since it may have been deleted and made anew."""
        if self._working_folder is None:
            return
        try:
            os.chdir(self._working_folder)
        except PermissionError:
            return  # a folder above it is closed to this user, so only relative paths work
        except OSError as error:
            raise VolwardError(f"{self._working_folder}: {error.strerror}") from None


def _working_folder_for(path: str) -> Path | None:
    """Return the working folder if it decides where `path` is or which volward.hcl files apply."""
    try:
        working = Path.cwd()
    except FileNotFoundError:
        if os.path.isabs(path):
            return None
        raise VolwardError(f"{path}: the working folder is gone") from None
    matters = not os.path.isabs(path) or Path(path).resolve().is_relative_to(working)
    return working if matters else None


class SourceFailure(NamedTuple):
    """Why the last poll failed. Either the source was unreadable, or its commit was rejected."""

    message: str
    unreadable_since: float | None = None
    rejected: Sequence[str] = ()  # that commit, and those before it that were never accepted


class SourcePoller:
    def __init__(
        self,
        source: Source,
        interval: float,
        on_change: Callable[[], None],
        clock: Clock = time.time,
    ) -> None:
        self._source = source
        self._clock = clock
        self._interval = interval
        self._on_change = on_change
        self._asked = threading.Event()
        self._fetching, self._changing_term = threading.Lock(), threading.Lock()
        self._term = 0
        self._sought = ""
        self.watchdog = Watchdog()
        if isinstance(source, Remote):  # a slow fetch is no hang
            source.report_progress(self.watchdog.note_progress)
        self.leading = False
        self.has_polled = False  # since this copy began to lead
        self.tree: Tree | None = None
        self.first_revision = ""  # that this process read, whether or not it led
        self.failure: SourceFailure | None = None
        # Both by the monotonic clock, since a poll can end before Nomad has told its time.
        self._read_at: float | None = None
        self._failing_from = 0.0

    @property
    def last_good(self) -> float:
        """When the source was last read, or 0 if it never was."""
        return 0.0 if self._read_at is None else self._time_of(self._read_at)

    @property
    def error(self) -> str:
        failure = self.failure
        return failure.message if failure else ""

    @property
    def unreadable_since(self) -> float | None:
        failure = self.failure
        return failure.unreadable_since if failure else None

    def run(self, stop: threading.Event) -> None:
        """Poll at the interval until `stop`, and sooner while the source cannot be read."""
        backoff = wait_exponential(FIRST_RETRY)
        while_unreadable = Retrying(
            retry=lambda _: self.unreadable_since is not None and not stop.is_set(),
            wait=lambda state: min(backoff(state), self._pause),
            sleep=self._await_next_poll,
        )
        self._asked.clear()
        while not stop.is_set():
            while_unreadable(lambda: None if stop.is_set() else self.fetch())
            if not stop.is_set():
                self._await_next_poll(self._pause)

    @property
    def _pause(self) -> float:
        return self._interval if self.leading else max(self._interval, STANDBY_INTERVAL)

    def _await_next_poll(self, seconds: float) -> None:
        self._asked.wait(seconds)
        self._asked.clear()

    def ask(self) -> None:
        self._asked.set()

    def set_leading(self, leading: bool) -> None:
        """Start a new term. A leader uses only polls begun in its term, as others may be old."""
        with self._changing_term:
            self._term += 1
            self.leading, self.has_polled, self.tree, self._sought = leading, False, None, ""
        if leading:
            self.ask()

    def fetch(self) -> None:
        with self._fetching, self.watchdog.watching():
            term = self._term
            tree, error = self._poll()
            failure = self._failure_from(error, tree) if error else None
            if failure and failure.message != self.error:
                log.error("source.failed", error=failure.message)
            with self._changing_term:
                changed, self.failure = failure != self.failure, failure
                if self.leading and term == self._term:
                    changed = changed or tree is not self.tree or not self.has_polled
                    self.tree, self.has_polled = tree, True
        if changed:
            self._on_change()

    def files(self, applied: str) -> Tree:
        """Return files no older than the `applied` commit, so that no newer apply is undone."""
        tree = self.tree
        if applied and tree and not tree.descends_from(applied):
            if applied != self._sought:
                self._sought = applied
                self.fetch()
                tree = self.tree
            if (error := self.error) and tree and not tree.descends_from(applied):
                raise VolwardError(
                    f"commit {applied[:12]} was applied, and is out of reach: {error}"
                )
        if tree is None:
            raise VolwardError(self.error or "the files have not been read yet")
        return tree

    def _poll(self) -> tuple[Tree | None, Exception | None]:
        try:
            self._source.fetch()
            tree = self._source.tree()
        except Exception as error:
            with suppress(Exception):  # the first error is the one to report
                return self._source.tree(), error
            return None, error
        self._read_at = time.monotonic()
        if tree and tree.revision and not self.first_revision:
            self.first_revision = tree.revision
            log.info("source.first_read", revision=tree.revision)
        return tree, None

    def _failure_from(self, error: Exception, last_good: Tree | None) -> SourceFailure:
        message = valid_text(describe(error))
        if not isinstance(error, RejectedError):
            return SourceFailure(message, self._start_of_failures())
        accepted = set(last_good.history if last_good else ())
        return SourceFailure(message, None, [e for e in error.history if e not in accepted])

    def _start_of_failures(self) -> float:
        """Return when polls began to fail. A standby's offer names this time, so keep it steady."""
        if (told := self.unreadable_since) is None:
            self._failing_from = time.monotonic()
        since = self._time_of(self._failing_from)
        return since if told is None or abs(since - told) > 2 * TOLERANCE else told

    def _time_of(self, monotonic: float) -> float:
        return self._clock() - (time.monotonic() - monotonic)
