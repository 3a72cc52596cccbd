"""The time by Nomad's clock, which every deadline goes by.

A grace is begun on one machine and ended on another, so neither machine's own clock will do.
"""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

# Within this many seconds the local clock is used, since a `Date` header has only whole seconds.
TOLERANCE = 5.0


class NomadClock:
    """Gives Nomad's time, or this machine's time until Nomad has answered."""

    def __init__(self) -> None:
        # Each time is kept as an offset from the monotonic clock, which nobody can set.
        self._by_server: float | None = None
        self._by_agent: float | None = None
        self._last_date = ""

    def __call__(self) -> float:
        local = time.time()
        offset = self._by_agent if self._by_server is None else self._by_server
        nomad_time = local if offset is None else time.monotonic() + offset
        return local if abs(nomad_time - local) < TOLERANCE else nomad_time

    def note_date_header(self, date: str) -> None:
        if date != self._last_date:
            self._last_date = date
            with suppress(ValueError):
                self._by_agent = parsedate_to_datetime(date).timestamp() - time.monotonic()

    def note_server_time(self, seconds: float) -> None:
        """Record a server's time. It outranks the `Date` header, which a local agent may set."""
        self._by_server = seconds - time.monotonic()
