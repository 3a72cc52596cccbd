"""Who may see the page: Nomad's verdict on each token, remembered briefly."""

import hashlib
import math
import re
import threading
import time
from collections.abc import Callable
from enum import Enum, auto

from volward.cluster.viewers import ANONYMOUS
from volward.daemon.rate_limit import RateLimit
from volward.log import log
from volward.model.errors import VolwardError
from volward.model.secrets import MASK
from volward.model.units import Clock

FRESH_FOR = 10.0  # so a revoked token stops working within this
OUTAGE_GRACE = 3600.0  # from a token's last acceptance, for as long as Nomad cannot be asked
ASK_AGAIN_AFTER = 2.0  # after Nomad could not be asked
MAX_REMEMBERED = 1000  # accepted tokens, and as many refused tokens
_TOKEN = re.compile(r"[A-Za-z0-9._-]{1,4096}")  # a UUID, or a workload's JWT


class Verdict(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    UNKNOWN = auto()  # Nomad cannot be asked
    TOO_MANY = auto()  # other unknown tokens have used up the limit


class Access:
    def __init__(self, ask_nomad: Callable[[str], bool], clock: Clock = time.monotonic) -> None:
        self._ask_nomad, self._clock = ask_nomad, clock
        # When each token's digest got its verdict. Kept apart, so bad tokens evict no good one.
        self._accepted: dict[bytes, float] = {}
        self._refused: dict[bytes, float] = {}
        self._asking = threading.Lock()
        self._limit = RateLimit()
        self._failed_at = -math.inf
        self._logged = ""

    def verdict(self, token: str) -> Verdict:
        """Judge a token or, with `ANONYMOUS`, a request that has no token."""
        if token != ANONYMOUS and not _TOKEN.fullmatch(token):
            return Verdict.REFUSED
        key = hashlib.sha256(token.encode()).digest()
        if fresh := self._fresh_verdict(key):
            return fresh
        is_known = token == ANONYMOUS or key in self._accepted
        if not is_known and not self._limit.allows():
            return Verdict.TOO_MANY
        with self._asking:
            return self._fresh_verdict(key) or self._ask(token, key) or self._during_outage(key)

    def _fresh_verdict(self, key: bytes) -> Verdict | None:
        oldest = self._clock() - FRESH_FOR
        if self._accepted.get(key, -math.inf) > oldest:  # guard: acceptance-ends
            return Verdict.ACCEPTED
        return Verdict.REFUSED if self._refused.get(key, -math.inf) > oldest else None

    def _ask(self, token: str, key: bytes) -> Verdict | None:
        """Ask Nomad about a token, and remember the verdict. None if Nomad cannot be asked."""
        asked_at = self._clock()
        if asked_at - self._failed_at < ASK_AGAIN_AFTER:
            return None
        try:
            is_accepted = self._ask_nomad(token)
        except VolwardError as error:
            self._failed_at = self._clock()
            # A proxy's error page can echo the request.
            self._log_once(str(error).replace(token, MASK) if token else str(error))
            return None
        self._logged = ""
        self._accepted.pop(key, None)
        self._refused.pop(key, None)
        remembered = self._accepted if is_accepted else self._refused
        remembered[key] = asked_at
        if len(remembered) > MAX_REMEMBERED:
            del remembered[next(iter(remembered))]
        return Verdict.ACCEPTED if is_accepted else Verdict.REFUSED

    def _during_outage(self, key: bytes) -> Verdict:
        age = self._clock() - self._accepted.get(key, -math.inf)
        if age < OUTAGE_GRACE:  # guard: outage-admits-no-stranger
            return Verdict.ACCEPTED
        return Verdict.UNKNOWN

    def _log_once(self, error: str) -> None:
        if error != self._logged:
            log.warning("page.token_not_checked", error=error)
        self._logged = error
