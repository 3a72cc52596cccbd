"""A leader that cannot read the source makes way for a standby that can.

The leader's status says since when the source is unreadable. A standby that then reads the source
makes an offer that names that time. The leader tries once more, and steps down only if it fails
again. With no offer the leader stays, so nothing changes while no copy can read the source.
"""

import threading
from collections.abc import Callable

from volward.cluster.variables import Variables
from volward.daemon.poller import SourcePoller
from volward.log import log
from volward.model.errors import VolwardError
from volward.state import offers
from volward.state import status as status_store

HEAD_START = 5.0  # for the other copies, before one that cannot read the source seeks the lease
_MIN_PAUSE, _MAX_PAUSE = 1.0, 30.0  # between a standby's attempts


class Handover:
    def __init__(self, variables: Variables, poller: SourcePoller, interval: float) -> None:
        self._variables, self._poller = variables, poller
        self._pause = min(interval, _MAX_PAUSE)
        self._status_changed = threading.Event()
        self._accepted: offers.Offer | None = None

    def on_status_change(self) -> None:
        self._status_changed.set()

    def make_offers(self, identity: str, stop: threading.Event) -> None:
        """As a standby, offer to take over whenever the leader cannot read the source."""
        while not stop.is_set():
            self._status_changed.clear()
            try:
                needed = not self._poller.leading and self.offer_if_needed(identity)
            except VolwardError:
                needed = True  # Nomad is out of reach, which the election reports
            stop.wait(_MIN_PAUSE)
            self._status_changed.wait(self._pause if needed else _MAX_PAUSE)

    def consider_offer(self, make_way: Callable[[], None]) -> None:
        """As the leader, step down for a standby's offer if one more fetch fails."""
        since = self._poller.unreadable_since
        if since is None:
            return
        try:
            offer = offers.read(self._variables)
        except VolwardError:
            return  # the standby offers again
        # An offer counts once, since the copy that made it may be dead.
        if offer and offer.answers(since) and offer != self._accepted:
            self._poller.fetch()
            if self._poller.unreadable_since == since:
                self._accepted = offer
                log.warning("leader.making_way", standby=offer.copy, error=self._poller.error)
                make_way()

    def offer_if_needed(self, identity: str) -> bool:
        """Make an offer if this copy can, and return whether the leader needs one."""
        status = status_store.read(self._variables)
        if status is None or status.unreadable_since is None or status.leader in ("", identity):
            return False
        self._poller.fetch()
        if self._poller.failure is None:
            offers.make(self._variables, identity, status.unreadable_since)
        return True
