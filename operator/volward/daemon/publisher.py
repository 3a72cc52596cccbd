"""Keeps the status Variable equal to the leader's status."""

import threading
from collections.abc import Callable
from contextlib import suppress

from volward.cluster.variables import Variables
from volward.model.errors import VolwardError
from volward.model.status import Row, Status
from volward.state import status as status_store


class StatusPublisher:
    def __init__(self, variables: Variables, leads: Callable[[], bool]) -> None:
        self._variables, self._leads = variables, leads
        self._lock = threading.Lock()
        self._status: Status | None = None
        self._stored: Status | None = None  # the brief status, once Nomad has stored it
        self._stored_rows: list[Row] = []  # the rows for which the brief status had no room

    @property
    def is_behind(self) -> bool:
        return self._status is not None and self._stored is None

    def publish(self, status: Status) -> None:
        with self._lock:
            if status is not self._status or self._stored is None:
                self._status = status
                self._write(status)

    def repair(self) -> None:
        """Write the status again if somebody has deleted or changed the Variable."""
        with self._lock:
            if self._status and self._leads() and not self._is_intact():
                self._write(self._status)

    def forget(self) -> None:
        with self._lock:
            self._status = self._stored = None
            self._stored_rows = []

    def _is_intact(self) -> bool:
        try:
            return self._stored is not None and status_store.read(self._variables) == self._stored
        except VolwardError:
            return False

    def _write(self, status: Status) -> None:
        self._stored = None
        if self._leads():
            brief, left_over = status_store.brief(status)
            with suppress(VolwardError):  # `is_behind` makes the loop try again
                if left_over and left_over != self._stored_rows:
                    self._stored_rows = []
                    status_store.publish_rows(self._variables, left_over)
                    self._stored_rows = left_over
                status_store.publish(self._variables, brief)
                self._stored = brief
