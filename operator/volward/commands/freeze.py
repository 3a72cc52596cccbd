"""Beginning a freeze, whose times are by Nomad's clock."""

from volward.cluster.clock import TOLERANCE
from volward.model.errors import VolwardError
from volward.model.freeze import Freeze
from volward.reconcile.state import StateReader


def begin(reader: StateReader, by: str, reason: str, length: float | None) -> Freeze:
    """Save a freeze that lasts `length` seconds from now or, with None, until a thaw."""

    def save() -> Freeze:
        now = reader.clock()
        frozen = Freeze(by, reason, now, length and now + length)
        reader.ledger.freeze.save(frozen)
        return frozen

    paths, _ = reader.variables.listing()  # the clock is this machine's until Nomad has answered
    if (environment := reader.options.environment) and reader.variables.path("source") not in paths:
        raise VolwardError(
            f"no ledger is pinned to environment {environment}, so nothing is frozen"
        )
    frozen = save()
    # The agent that answered may share this machine's clock. Only a write tells a server's time.
    saved = reader.variables.read(reader.ledger.freeze.path)
    if saved and saved.modify_time:
        reader.nomad.clock.note_server_time(saved.modify_time / 1e9)
    return frozen if abs(reader.clock() - frozen.since) < TOLERANCE else save()
