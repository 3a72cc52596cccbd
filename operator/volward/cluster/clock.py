"""The time by Nomad's clock, which every deadline goes by.

A grace is begun on one machine and ended on another, so neither machine's own clock will do.
"""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

# Within this, this machine's clock is used, since a `Date` header has only whole seconds.
TOLERANCE = 5.0


class NomadClock:
    """Until Nomad has answered, it gives this machine's time."""

    def __init__(self) -> None:
        # Each is kept as a distance from the monotonic clock, which nobody can set.
        self._by_server: float | None = None
        self._by_agent: float | None = None
        self._last_date = ""

    def __call__(self) -> float:
        local = time.time()
        distance = self._by_agent if self._by_server is None else self._by_server
        nomads = local if distance is None else time.monotonic() + distance
        return local if abs(nomads - local) < TOLERANCE else nomads

    def note_date_header(self, date: str) -> None:
        if date != self._last_date:
            self._last_date = date
            with suppress(ValueError):
                self._by_agent = parsedate_to_datetime(date).timestamp() - time.monotonic()

    def note_server_time(self, seconds: float) -> None:
        """A server's time outranks the header, whose agent may run on this very machine."""
        self._by_server = seconds - time.monotonic()
