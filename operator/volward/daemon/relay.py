"""The status as shown by a copy of volward that has no plan of its own, such as a standby."""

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
    """Reads the published status. It caches the ledger, so a page reload reads only the changes."""

    def __init__(self, variables: Variables, errands: Errands, last: Status | None = None) -> None:
        """`last` is the status to show, marked out of date, until Nomad can be read."""
        self._variables, self._errands = variables, errands
        self._store, self._lock = LedgerStore(variables), threading.Lock()
        self._status, self._read_at = last or Status(), -math.inf

    def status(self, own: Status | None = None) -> Status:
        """Return the published status, or a leader's `own`, completed with the ledger's volumes."""
        try:
            return self._errands.run(partial(self._read, own))
        except VolwardError as error:
            return self._status.out_of_date(str(error))

    def _read(self, own: Status | None) -> Status:
        with self._lock:
            if time.monotonic() - self._read_at > _FRESH_FOR:
                variables = self._variables
                published = own or status_store.checked(
                    variables, status_store.read(variables) or Status()
                )
                self._status = status_store.completed(variables, self._store, published)
                self._read_at = time.monotonic()
            return self._status
