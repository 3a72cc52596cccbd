"""`run --new-source`, which holds for the first whole pass after a person started the loop."""

import time
from typing import NamedTuple

from volward.cluster.variables import Variables
from volward.log import log
from volward.model.decision import Plan
from volward.model.errors import VolwardError
from volward.plan.inputs import PlanInputs
from volward.source.tree import Tree
from volward.state import starts

LAPSES_AFTER = 3600.0  # long enough for a system job to be rolled out to every client
_ADVICE = "remove the flag; to accept a new source, run volward apply --new-source"


class Facts(NamedTuple):
    age: float  # in seconds, since the start
    was_used: bool  # by any copy of the loop, since the start
    has_same_history: bool  # the files still have the commit that this copy first read


def why_expired(facts: Facts) -> str:
    """Return why `--new-source` no longer holds, or "" if it still does."""
    if facts.was_used:  # guard: new-source-is-used-once
        return "a pass has used it since the start"
    if facts.age > LAPSES_AFTER:  # guard: new-source-lapses
        return "the start was over an hour ago"
    if not facts.has_same_history:  # guard: new-source-is-that-of-the-start
        return "the history has been rewritten since the start"
    return ""


def was_complete_pass(inputs: PlanInputs | None, plan: Plan) -> bool:
    """Whether a pass had volume files to pin, and left neither a step nor a call unfinished."""
    awaits_a_call = any(each.cause == "in_progress" for each in plan.decisions)
    return bool(inputs and inputs.desired.specs) and not plan.has_work and not awaits_a_call


class NewSourceFlag:
    """Tracks whether `--new-source` still holds for this start of the loop.

    In a Nomad job the start is the job's submission, so a task that restarts is no new start.
    """

    def __init__(self, variables: Variables, allocation: str, *, given: bool) -> None:
        self._variables, self._allocation = variables, allocation
        self._process_began = time.monotonic()
        self._start: starts.Start | None = None
        self.is_pending = given

    def note_start(self) -> starts.Start | None:
        """Read the loop's start, once. A standby does too, to see the leader use the flag."""
        if self.is_pending and self._start is None:
            if self._allocation:
                self._start = starts.of_job(self._variables.nomad, self._allocation)
            else:
                index = starts.last_acceptance(self._variables)
                running_for = time.monotonic() - self._process_began
                self._start = starts.Start(self._variables.nomad.clock() - running_for, index)
            if self._start is None:
                self._void("the token cannot read this job, to tell when it was submitted")
        return self._start

    def check(self, tree: Tree, first_revision: str) -> None:
        """Raise, and drop the flag, unless the flag still holds for these files."""
        if self.is_pending and (start := self.note_start()):
            was_used = starts.last_acceptance(self._variables) > start.raft_index
            is_same = first_revision in ("", tree.revision) or tree.descends_from(first_revision)
            if why := why_expired(
                Facts(self._variables.nomad.clock() - start.at, was_used, is_same)
            ):
                self._void(why)
        if not self.is_pending:
            raise FlagExpiredError

    def spend(self, revision: str) -> None:
        self.is_pending = False
        log.info("new_source.accepted", revision=revision)
        try:
            starts.record_acceptance(self._variables, revision)
        except VolwardError as error:
            log.warning("new_source.not_recorded", error=str(error), advice=_ADVICE)

    def _void(self, why: str) -> None:
        self.is_pending = False
        log.warning("new_source.ignored", reason=why, advice=_ADVICE)


class FlagExpiredError(VolwardError):
    """Ends a pass that began with `--new-source`, so that the next pass runs without the flag."""
