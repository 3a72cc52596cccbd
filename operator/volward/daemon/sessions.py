"""The browsers that have signed in to this copy of the loop.

A browser sends its cookies to every port of a host, and so to other jobs on the same Nomad client.
The cookie therefore holds a random ID, and the token stays in this process.
"""

import math
import secrets
import threading
import time
from typing import NamedTuple

from volward.model.units import Clock
from volward.model.volume import digest

LASTS = 12 * 3600
MAX_SESSIONS = 1000  # one more ends the oldest


class _Session(NamedTuple):
    token: str
    ends: float


class Sessions:
    def __init__(self, copy: str, clock: Clock = time.monotonic) -> None:
        self._cookie_name = f"volward-{digest(copy)}"  # two loops on one host each keep their own
        self._clock = clock
        self._by_id: dict[str, _Session] = {}
        self._lock = threading.Lock()

    def token(self, cookies: str) -> str:
        """Return the token of the session that a `Cookie` header names, or "" if it names none."""
        session = self._by_id.get(self._id_in(cookies), _Session("", math.inf))
        return session.token if self._clock() < session.ends else ""

    def begin(self, token: str, *, over_tls: bool) -> str:
        """Return the `Set-Cookie` header for a new session."""
        session_id = secrets.token_urlsafe(32)
        with self._lock:
            self._by_id[session_id] = _Session(token, self._clock() + LASTS)
            if len(self._by_id) > MAX_SESSIONS:
                del self._by_id[next(iter(self._by_id))]
        return self._cookie(session_id, LASTS, over_tls)  # guard: cookie-holds-no-token

    def end(self, cookies: str, *, over_tls: bool) -> str:
        """Forget the session that a `Cookie` header names, and return the header that clears it."""
        with self._lock:
            self._by_id.pop(self._id_in(cookies), None)
        return self._cookie("", 0, over_tls)

    def _id_in(self, cookies: str) -> str:
        # http.cookies drops the whole header if another application's cookie is malformed.
        pairs = (each.strip().partition("=") for each in cookies.split(";"))
        return next((value for name, _, value in pairs if name == self._cookie_name), "")

    def _cookie(self, value: str, max_age: int, over_tls: bool) -> str:
        """Return a `Set-Cookie` value. It has no Path, so it holds only below a proxy's prefix."""
        secure = "; Secure" if over_tls else ""
        return f"{self._cookie_name}={value}; Max-Age={max_age}; HttpOnly; SameSite=Lax{secure}"
