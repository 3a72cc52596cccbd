"""A PostgreSQL client that keeps committing numbered rows, and knows which were acknowledged."""

import threading
import time
from contextlib import suppress

import psycopg

from sandbox.cluster import eventually

TABLE = "CREATE TABLE commits (number bigint PRIMARY KEY)"


class Writer:
    """Commits one row at a time within `with`, and reconnects through any outage.

    No number is sent twice. A commit that was sent and not acknowledged may or may not be stored.
    """

    def __init__(self, connect, pause):
        self._connect, self._pause = connect, pause
        self.sent = 0  # the number of the latest commit
        self.acknowledged = []
        self.longest_gap = 0.0  # in seconds, without an acknowledgement. Set it to 0 to start anew
        self._error = None

    def __enter__(self):
        self._ending, self._last_seen = threading.Event(), time.monotonic()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self._thread.join()
        self._measure_gap()  # an outage that has not ended counts too
        if self._error:
            raise self._error

    def await_commits(self, count=10):
        """Wait until so many more commits have been acknowledged."""
        goal = len(self.acknowledged) + count
        eventually(lambda: self._error or len(self.acknowledged) >= goal, f"{count} commits")
        if self._error:
            raise self._error

    def _run(self):
        try:
            while not self._ending.wait(0.02):
                with suppress(psycopg.OperationalError), self._connect() as connection:
                    while not self._ending.wait(self._pause):
                        self._commit(connection)
        except Exception as error:
            self._error = error

    def _commit(self, connection):
        self.sent += 1
        connection.execute("INSERT INTO commits VALUES (%s)", [self.sent])
        self._measure_gap()
        self.acknowledged.append(self.sent)

    def _measure_gap(self):
        now = time.monotonic()
        self.longest_gap, self._last_seen = max(self.longest_gap, now - self._last_seen), now
