"""Reports passes to chats and to the forge. It only queues, so no pass waits for a receiver."""

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from volward.cluster.variables import Variables
from volward.log import log
from volward.model.decision import Plan
from volward.model.errors import VolwardError
from volward.model.history import Event
from volward.notify import messages, statuses, troubles
from volward.notify.forge import Forge
from volward.notify.outbox import Outbox
from volward.notify.statuses import StatusSender, Verdict
from volward.report.phrases import printable

if TYPE_CHECKING:
    from volward.notify.channels import Channel

GATHER_FOR = 15.0  # at most, while other changes of the same push are under way


class Notifier:
    def __init__(
        self, variables: Variables, channels: "Sequence[Channel]" = (), forge: Forge | None = None
    ) -> None:
        self._name = variables.name
        self._channels = [(each, Outbox(each.name)) for each in channels]
        self._forge = (StatusSender(forge, variables), Outbox(forge.kind)) if forge else None
        self._troubles = troubles.TroubleStore(variables)
        self._done: list[Event] = []
        self._due = math.inf  # by the monotonic clock
        self._last_status: tuple[str, Verdict] | None = None
        self._last_plan: Plan | None = None
        self._logged = ""

    @property
    def outboxes(self) -> list[Outbox]:
        return [outbox for _, outbox in (*self._channels, *filter(None, [self._forge]))]

    @property
    def seconds_left(self) -> float:
        """The seconds until the gathered events must be sent."""
        return self._due - time.monotonic()

    def note(self, events: Sequence[Event]) -> None:
        """Gather the changes that are done, for the next message.

        Trouble is reported from the plan instead, which also has the changes that never began.
        """
        if self._channels and (done := [each for each in events if each.state == "done"]):
            self._done += done
            self._due = min(self._due, time.monotonic() + GATHER_FOR)

    def during_pass(self, plan: Plan, history: Sequence[str]) -> None:
        is_new = history and (self._last_status or [None])[0] != history[0]
        if self._forge and is_new and any(each.state == "ready" for each in plan.decisions):
            self.set_status(history, Verdict("pending", "being applied"))

    def after_pass(self, plan: Plan, history: Sequence[str], listing: Mapping[str, int]) -> None:
        """Send a pass's commit status and news. `listing` has the index of each Variable."""
        is_same = self._last_plan is not None and plan == self._last_plan
        self._last_plan = plan
        if self._forge and history and not (is_same and self._has_status(history[0])):
            self.set_status(history, statuses.verdict(plan))
        if not self._channels or (is_same and not self._done):
            return
        troubled, recovered, _ = self._transitions(plan, listing)
        if troubled or recovered or not plan.is_in_motion or self.seconds_left <= 0:
            self._send(troubled, recovered)

    def after_error(self, error: str, history: Sequence[str]) -> None:
        self._last_plan = None
        self.set_status(history, Verdict("failure", printable(error)))
        self._send((), ())

    def set_status(self, history: Sequence[str], verdict: Verdict) -> None:
        if self._forge and history and (history[0], verdict) != self._last_status:
            sender, outbox = self._forge
            self._last_status = history[0], verdict
            outbox.put(partial(sender.send, tuple(history), verdict), replaces_others=True)

    def finish(self, within: float) -> None:
        self._send((), ())
        until = time.monotonic() + within
        for outbox in self.outboxes:
            outbox.drain(until)
        self._last_status = self._last_plan = None

    def _has_status(self, commit: str) -> bool:
        return self._last_status is not None and self._last_status[0] == commit

    def _transitions(self, plan: Plan, listing: Mapping[str, int]) -> troubles.Transitions:
        """Return new troubles and recoveries. They are saved first, so none is sent twice."""
        try:
            transitions = troubles.transitions(plan, self._troubles.load(listing))
            self._troubles.save(transitions)
        except VolwardError as error:
            if str(error) != self._logged:
                log.warning("trouble.not_told", error=str(error))
            self._logged, self._last_plan = str(error), None
            return troubles.Transitions([], [], [])
        return transitions

    def _send(
        self, troubled: Sequence[troubles.Trouble], recovered: Sequence[troubles.Trouble]
    ) -> None:
        done, self._done, self._due = self._done, [], math.inf
        if done or troubled or recovered:
            message = messages.news(self._name, done, troubled, recovered)
            for channel, outbox in self._channels:
                outbox.put(partial(channel.send, message))
