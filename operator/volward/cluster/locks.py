"""Leases on Nomad's Variable locks."""

import threading
import time
import uuid
from contextlib import suppress
from typing import Literal

import structlog

from volward.cluster.client import repeatable
from volward.cluster.errors import NomadError
from volward.cluster.variables import Variables

TTL = 10
DELAY = 5
TAKEOVER = 2 * TTL + DELAY  # how long Nomad keeps the lock of a holder that died

log = structlog.get_logger()


class Lease:
    def __init__(self, variables: Variables, name: Literal["leader", "write"], holder: str) -> None:
        self._variables = variables
        self._holder = holder
        self.path = variables.path("locks", name)
        self._id = str(uuid.uuid4())
        self._deadline = 0.0
        self._ended = threading.Event()

    @property
    def held(self) -> bool:
        """False as soon as the lease may have run out, whether or not Nomad has said so."""
        return time.monotonic() < self._deadline

    def acquire(self) -> bool:
        asked = time.monotonic()
        try:
            self._acquire()
        except NomadError as error:
            if error.status == 409:
                return False
            raise self._variables.explain(error, "write", self.path) from None
        self._deadline = asked + TTL
        self._ended = threading.Event()
        threading.Thread(target=self._keep, args=(self._id, self._ended), daemon=True).start()
        return True

    def release(self) -> None:
        self._ended.set()
        was_held, self._deadline = self.held, 0.0
        # Releasing a lease that has run out lets Nomad's old timer end the next holder's.
        if was_held:
            with suppress(NomadError):
                self._send("lock-release", {"Lock": {"ID": self._id}})
        self._id = str(uuid.uuid4())

    @repeatable
    def _acquire(self) -> None:
        # With an ID of our own, repeating this after a lost reply succeeds.
        lock = {"ID": self._id, "TTL": f"{TTL}s", "LockDelay": f"{DELAY}s"}
        self._send("lock-acquire", {"Items": {"holder": self._holder}, "Lock": lock})

    def _keep(self, lock_id: str, ended: threading.Event) -> None:
        while not ended.wait(TTL / 5) and self.held:
            asked = time.monotonic()
            try:
                self._send("lock-renew", {"Lock": {"ID": lock_id}})
            except NomadError as error:
                log.warning("lease.not_renewed", lock=self.path, status=error.status)
                if error.status in (404, 409) and not ended.is_set():
                    self._deadline = 0.0
            else:
                if self.held and not ended.is_set():
                    self._deadline = asked + TTL

    def _send(self, operation: str, body: object) -> None:
        params = {operation: "", "namespace": self._variables.namespace}
        self._variables.nomad.send("put", f"var/{self.path}", body, timeout=TTL / 3, **params)
