"""The status `volward/<name>` on each commit.

An overtaken commit gets the result of the later commit, which includes its edits. What has been
sent is kept in Nomad, so that the next leader or the next `apply` ends the pending statuses.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from volward.cluster.variables import Variables
from volward.model.decision import TROUBLE_FIRST, Exit, Plan
from volward.model.errors import VolwardError
from volward.notify.forge import CommitState, Forge, RefusedError
from volward.report import phrases

MOST_OVERTAKEN = 20  # commits that no pass saw, as in one push of many commits
_MOST_PENDING = 200
_MOST_UPDATES = 50  # GitHub takes 1,000 for a commit
_LONGEST_TEXT = 500  # more than a forge shows; the text is also stored


class Verdict(NamedTuple):
    state: CommitState
    text: str


class Sent(Struct, frozen=True):
    commit: str = ""
    verdict: Verdict = Verdict("pending", "")
    updates: int = 0
    overtaken: tuple[str, ...] = ()  # overtaken commits that have no result yet
    failed: tuple[str, ...] = ()  # overtaken by a failed commit; they share a later success


def verdict(plan: Plan) -> Verdict:
    errors = [str(each) for each in plan.problems if each.severity == "error"]
    undone = (d for d in plan.decisions if d.state not in ("in_sync", "done", "paused") or d.alarm)
    # A wait for a window comes first, since it says when it will end.
    ranked = sorted(undone, key=lambda d: (TROUBLE_FIRST.index(d.state), d.cause != "window"))
    whys = (phrases.why(d) if d.state == "blocked" else d.reason or d.action for d in ranked)
    nodes = phrases.node_labels(plan.node_names)
    names = (phrases.name(each.key, nodes) for each in ranked)
    lines = [*errors, *(f"{name}: {why}" for name, why in zip(names, whys, strict=True))]
    more = f"{len(lines)} to resolve, first " if len(lines) > 1 else ""
    if plan.exit in (Exit.ERROR, Exit.BLOCKED):
        return Verdict("failure", phrases.printable(more + lines[0])[:_LONGEST_TEXT])
    if ranked and ranked[0].state == "ready":
        return Verdict("pending", "being applied")
    if ranked:
        return Verdict("pending", phrases.printable(more + lines[0])[:_LONGEST_TEXT])
    return Verdict("success", phrases.tally(plan))


def posts(sent: Sent, history: Sequence[str], now: Verdict) -> Iterator[tuple[str, Verdict, Sent]]:
    """Yield each commit and status to set, with the record to store once that status is set.

    `history` begins with the current commit.
    """
    commit, is_final = history[0], now.state != "pending"
    if commit != sent.commit:
        unseen = takewhile(sent.commit.__ne__, history[1:]) if sent.commit in history else ()
        last = [sent.commit] if sent.commit and sent.verdict.state == "pending" else []
        overtaken = dict.fromkeys((*list(unseen)[:MOST_OVERTAKEN], *last, *sent.overtaken))
        pending = tuple(each for each in overtaken if each != commit)[:_MOST_PENDING]
        sent = Sent(commit, now, 1, pending, tuple(e for e in sent.failed if e != commit))
        yield commit, now, sent
    elif _is_news(sent, now):
        sent = replace(sent, verdict=now, updates=sent.updates + 1)
        yield commit, now, sent
    result = Verdict(sent.verdict.state, f"with {commit[:7]}: {sent.verdict.text}")
    if result.state == "success":
        sent = replace(sent, overtaken=(*sent.overtaken, *sent.failed), failed=())
    while is_final and sent.overtaken:
        earlier, *rest = sent.overtaken
        failed = (earlier, *sent.failed)[:_MOST_PENDING] if result.state == "failure" else ()
        sent = replace(sent, overtaken=tuple(rest), failed=failed)
        yield earlier, result, sent


def _is_news(sent: Sent, now: Verdict) -> bool:
    """Whether to update a commit's status. A success stays, whatever its volumes do later."""
    if sent.verdict.state == "pending":
        return now.state != "pending" or (now != sent.verdict and sent.updates < _MOST_UPDATES)
    return (sent.verdict.state, now.state) == ("failure", "success")


class StatusSender:
    def __init__(self, forge: Forge, variables: Variables) -> None:
        self._forge, self._variables = forge, variables
        self._path, self._context = variables.path("told", "commit"), f"volward/{variables.name}"
        self._sent = Sent()
        self._is_unsaved = False

    def send(self, history: Sequence[str], now: Verdict) -> None:
        """Set the statuses even if Nomad is down, since that may be the failure to report."""
        if not self._is_unsaved:
            with suppress(VolwardError, msgspec.DecodeError):
                found = self._variables.read(self._path)
                text = found.item("sent") if found else "{}"
                self._sent = msgspec.json.decode(text, type=Sent)
        try:
            for commit, verdict, sent in posts(self._sent, history, now):
                self._set(commit, verdict, is_overtaken=commit != history[0])
                self._sent, self._is_unsaved = sent, True
        finally:
            with suppress(VolwardError):
                if self._is_unsaved:
                    items = {"sent": msgspec.json.encode(self._sent).decode()}
                    self._variables.write(self._path, items)
                self._is_unsaved = False

    def _set(self, commit: str, verdict: Verdict, *, is_overtaken: bool) -> None:
        try:
            self._forge.set_status(commit, self._context, *verdict)
        except RefusedError:
            if not is_overtaken:  # an overtaken commit may be gone, after a force push
                raise
