"""Leases on Nomad's Variable locks, or on a plain Variable where Nomad has none."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from volward.cluster.client import repeatable
from volward.cluster.errors import NomadError
from volward.cluster.variables import DELAY, TAKEOVER, TTL, Variable, Variables
from volward.log import log
from volward.model.errors import Fault

Operation = Literal["lock-acquire", "lock-renew", "lock-release"]


class Lease:
    def __init__(self, variables: Variables, name: Literal["leader", "write"]) -> None:
        self._variables = variables
        self.path = variables.path("locks", name)
        self._plain_lock = _PlainLock(variables, self.path)
        self._send: Callable[[Operation, str], None] = self._native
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
        threading.Thread(target=self._renew, args=(self._id, self._ended), daemon=True).start()
        return True

    def acquire_within(self, seconds: float, stop: threading.Event | None = None) -> bool:
        deadline, stop = time.monotonic() + seconds, stop or threading.Event()
        while not self.acquire():
            if time.monotonic() >= deadline or stop.wait(0.25):
                return False
        return True

    def release(self) -> None:
        self._ended.set()
        was_held, self._deadline = self.held, 0.0
        # Releasing a lease that has run out lets Nomad's old timer end the next holder's.
        if was_held:
            with suppress(NomadError):
                self._send("lock-release", self._id)
        self._id = str(uuid.uuid4())

    @repeatable
    def _acquire(self) -> None:
        """Take the lock. The lock's ID is our own, so a repeat after a lost reply succeeds."""
        try:
            self._native("lock-acquire", self._id)
            self._send = self._native
        except NomadError as error:
            # Before 1.7 Nomad takes a lock for a plain write, which it refuses for having no items.
            if error.status != 400 or "Items" not in str(error):
                raise
            self._send = self._plain_lock.send
            self._send("lock-acquire", self._id)

    def _renew(self, lock_id: str, ended: threading.Event) -> None:
        while not ended.wait(TTL / 5) and self.held:
            asked = time.monotonic()
            try:
                self._send("lock-renew", lock_id)
            except NomadError as error:
                log.warning("lease.not_renewed", lock=self.path, status=error.status)
                if error.status in (404, 409) and not ended.is_set():
                    self._deadline = 0.0
            else:
                if self.held and not ended.is_set():
                    self._deadline = asked + TTL

    def _native(self, operation: Operation, lock_id: str) -> None:
        terms = {"TTL": f"{TTL}s", "LockDelay": f"{DELAY}s"} if operation == "lock-acquire" else {}
        body = {"Lock": {"ID": lock_id, **terms}}
        params: dict[str, Any] = {operation: "", "namespace": self._variables.namespace}
        nomad = self._variables.nomad
        reply = nomad.send("put", f"var/{self.path}", body, timeout=TTL / 3, **params)
        lock = reply.parse(Variable)  # a proxy's 200 grants no lease
        if operation == "lock-acquire" and lock.modify_time:
            nomad.clock.note_server_time(lock.modify_time / 1e9)


class _PlainLock:
    """A Variable that its holder keeps rewriting with check-and-set. No two clocks are compared."""

    def __init__(self, variables: Variables, path: str) -> None:
        self._variables, self._path = variables, path
        self._index, self._unchanged_since = 0, 0.0

    def send(self, operation: Operation, lock_id: str) -> None:
        found = self._variables.read(self._path)
        holder = found and found.items and found.items.get("holder")
        index = found.modify_index if found else 0
        if index != self._index:
            self._index, self._unchanged_since = index, time.monotonic()
        free = not holder or time.monotonic() - self._unchanged_since >= TAKEOVER
        if holder != lock_id and not (free and operation == "lock-acquire"):
            raise NomadError(Fault.STALE, "another holds the lock", 409)
        holder = "" if operation == "lock-release" else lock_id
        self._variables.write(self._path, {"holder": holder, operation: uuid.uuid4().hex}, index)
