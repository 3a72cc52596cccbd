"""The status as a copy tells it that has no plan of its own."""

import math
import threading
import time
from functools import partial

from volward.cluster.variables import Variables
from volward.daemon.errands import Errands
from volward.model.errors import VolwardError
from volward.model.status import Status
from volward.state import status as status_store
from volward.state.ledger import LedgerStore

_FRESH_FOR = 2.0


class StatusRelay:
    """Keeps its ledger, so that a page which reloads costs only what has changed."""

    def __init__(self, variables: Variables, errands: Errands, last: Status | None = None) -> None:
        """`last` is shown, as out of date, until Nomad has told more."""
        self._variables, self._errands = variables, errands
        self._store, self._lock = LedgerStore(variables), threading.Lock()
        self._status, self._read_at = last or Status(), -math.inf

    def status(self, own: Status | None = None) -> Status:
        """Return the leader's status, or the `own` one of a leader, with the ledger's volumes."""
        try:
            return self._errands.run(partial(self._read, own))
        except VolwardError as error:
            return self._status.out_of_date(str(error))

    def _read(self, own: Status | None) -> Status:
        with self._lock:
            if time.monotonic() - self._read_at > _FRESH_FOR:
                variables = self._variables
                told = own or status_store.checked(
                    variables, status_store.read(variables) or Status()
                )
                self._status = status_store.completed(variables, self._store, told)
                self._read_at = time.monotonic()
            return self._status
