"""One volume's details, for its page."""

import threading

from volward.cluster.client import Nomad
from volward.model.errors import VolwardError
from volward.model.history import Event
from volward.model.spec import Desired
from volward.model.status import Row
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs
from volward.reconcile.reconciler import Reconciler
from volward.reconcile.state import Options, StateReader
from volward.report import volume
from volward.state.history import HistoryStore


class Inspector:
    """The leader answers from its latest plan. A standby has no files, and reads the ledger."""

    def __init__(self, nomad: Nomad, options: Options) -> None:
        self._nomad, self._options = nomad, options
        self._lock = threading.Lock()
        self.follow(None)

    def follow(self, reconciler: Reconciler | None) -> None:
        self._reconciler, self._reader = reconciler, StateReader(self._nomad, self._options)
        self._history = HistoryStore(self._reader.variables)

    def detail(self, row: Row) -> volume.Detail:
        with self._lock:
            reconciler, reader = self._reconciler, self._reader
            key = Key("csi" if row.type == "csi" else "host", row.namespace, row.id)
            inputs = reconciler.inputs if reconciler else None
            if inputs is None:
                ledger = reader.ledger.load()
                snapshots = reader.ledger.load_snapshots(needed=False)
                cluster = reader.cluster_with([key], ledger)
                inputs = PlanInputs(Desired(), cluster, ledger, reader.clock(), snapshots=snapshots)
            on_node = key._replace(node=row.node)
            is_by_node = on_node in inputs.specs or on_node in inputs.ledger.entries
            key = on_node if is_by_node else key
            if row.newest_backup:
                reader.ledger.load()
                inputs = reader.with_backups_of(inputs, [key])
            return volume.detail(inputs, key, row, self._events(reader))

    def _events(self, reader: StateReader) -> list[Event]:
        try:
            return list(self._history.read(reader.variables.listing()[0]))
        except VolwardError:  # an observer's token may be older than the history
            return []
