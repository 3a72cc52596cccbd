"""The leader's status as a standby tells it."""

import math
import threading
import time

from volward.cluster.variables import Variables
from volward.model.decision import Exit
from volward.model.errors import VolwardError
from volward.model.status import Status
from volward.state import status as status_store
from volward.state.ledger import LedgerStore

_FRESH_FOR = 2.0


class StatusRelay:
    """Keeps its ledger, so that a page which reloads costs only what has changed."""

    def __init__(self, variables: Variables) -> None:
        self._variables, self._store = variables, LedgerStore(variables)
        self._lock = threading.Lock()
        self._status, self._read_at = Status(), -math.inf

    def status(self) -> Status:
        with self._lock:
            if time.monotonic() - self._read_at > _FRESH_FOR:
                self._status = self._read()
                self._read_at = time.monotonic()
            return self._status

    def _read(self) -> Status:
        try:
            told, ledger = status_store.read(self._variables) or Status(), self._store.load()
            snapshots = self._store.load_snapshots(needed=False)
            nodes = status_store.node_names(self._variables.nomad, ledger)
            series = self._store.load_backups(needed=False).series
            return status_store.in_full(told, ledger, snapshots, nodes, series)
        except VolwardError as error:
            return Status(error=str(error), exit_code=Exit.ERROR)
