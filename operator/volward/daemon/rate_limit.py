"""A limit on requests that anybody can send, and that cost the loop or Nomad work."""

import threading
import time

PER_SECOND = 10
BURST = 30


class RateLimit:
    def __init__(self) -> None:
        self._allowance = float(BURST)
        self._at = time.monotonic()
        self._lock = threading.Lock()

    def allows(self) -> bool:
        with self._lock:
            now = time.monotonic()
            self._allowance = min(BURST, self._allowance + (now - self._at) * PER_SECOND)
            self._at = now
            allowed = self._allowance >= 1
            self._allowance -= allowed
            return allowed
