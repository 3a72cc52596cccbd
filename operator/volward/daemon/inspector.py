"""One volume's details, for its page."""

import threading
from functools import partial

from msgspec.structs import replace

from volward.cluster.client import Nomad
from volward.cluster.errors import UnreachableError
from volward.daemon.errands import Errands
from volward.model.errors import VolwardError
from volward.model.ledger import Ledger
from volward.model.live import ClusterState
from volward.model.spec import Desired
from volward.model.status import Row
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs
from volward.reconcile.reconciler import Reconciler
from volward.reconcile.state import Options, StateReader
from volward.report import volume
from volward.state.history import HistoryStore


class Inspector:
    """Gives a volume's details: the leader from its latest plan, a standby from the ledger."""

    def __init__(self, nomad: Nomad, options: Options, errands: Errands) -> None:
        self._nomad, self._options, self._errands = nomad, options, errands
        self._lock = threading.Lock()
        self.follow(None)

    def follow(self, reconciler: Reconciler | None) -> None:
        self._reconciler, self._reader = reconciler, StateReader(self._nomad, self._options)
        self._history = HistoryStore(self._reader.variables)

    def detail(self, row: Row) -> volume.Detail:
        """Return a volume's details. Without Nomad, give what is remembered, and say so."""
        planned = self._reconciler.inputs if self._reconciler else None
        try:
            return self._errands.run(partial(self._read, row, planned))
        except VolwardError as error:
            inputs = planned or PlanInputs(
                Desired(), ClusterState(), Ledger(), self._reader.clock()
            )
            known = volume.detail(inputs, _key(inputs, row), row, ())
            return replace(known, unread=str(error), no_history=str(error))

    def _read(self, row: Row, inputs: PlanInputs | None) -> volume.Detail:
        with self._lock:
            reader, key = self._reader, row.key._replace(node="")
            if inputs is None or key not in inputs.cluster.volumes:
                ledger = reader.ledger.load()
                snapshots = reader.ledger.load_snapshots(needed=False)
                cluster = reader.cluster_with([key], ledger)
                inputs = PlanInputs(Desired(), cluster, ledger, reader.clock(), snapshots=snapshots)
            key = _key(inputs, row)
            if row.newest_backup or row.cause == "removed":
                reader.ledger.load()
                inputs = reader.with_backups_of(inputs, [key])
            try:
                past = self._history.read(reader.variables.listing()[0])
            except UnreachableError:
                raise
            except VolwardError as error:  # an observer's token may be older than the history
                return replace(volume.detail(inputs, key, row, ()), no_history=str(error))
            return volume.detail(inputs, key, row, past)


def _key(inputs: PlanInputs, row: Row) -> Key:
    is_by_node = row.key in inputs.specs or row.key in inputs.ledger.entries
    return row.key if is_by_node else row.key._replace(node="")
