"""Keeps the history for a reconciler. An error in the history holds up no volume."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from volward.log import log
from volward.model.decision import Plan
from volward.model.errors import VolwardError
from volward.model.history import Begun, Event
from volward.model.volume import Key
from volward.plan import history
from volward.plan.inputs import PlanInputs
from volward.reconcile.state import StateReader
from volward.source.tree import Tree
from volward.state.history import HistoryStore

_MOST_SEARCHES = 20  # each is a git process
# An edit of these need not touch the line that has the key.
_MULTILINE_KEYS = ("capability", "constraint", "mount_flags", "secrets", "topology_request")


class Journal:
    def __init__(self, reader: StateReader) -> None:
        self._reader, self._store = reader, HistoryStore(reader.variables)
        self._is_off = False  # for the rest of the pass
        self._logged = ""
        self._quiet: tuple[object, ...] = ()  # the last plan and records that had no news

    def begin_pass(self) -> None:
        self._is_off = False

    def has_news(self, inputs: PlanInputs, plan: Plan, busy: Collection[Key]) -> bool:
        return any(self._news(inputs, plan, busy))

    def save(self, inputs: PlanInputs, plan: Plan, busy: Collection[Key]) -> list[Event]:
        """Write what has begun and ended to the history, and return the events that were added."""
        news = self._news(inputs, plan, busy)
        if not any(news):
            return []
        events = sorted(_with_commits(self._reader.tree, news.ended), key=lambda e: e.volume)
        try:
            return self._store.save(self._reader.ledger.listing, events, news.begun)
        except VolwardError as error:
            self._turn_off(error)
            return []

    def _news(self, inputs: PlanInputs, plan: Plan, busy: Collection[Key]) -> history.News:
        nothing = history.News({}, [])
        if self._is_off:
            return nothing
        try:
            begun = self._store.begun(self._reader.ledger.listing)
        except VolwardError as error:
            self._turn_off(error)
            return nothing
        if self._quiet and self._quiet[0] is plan and self._quiet[1] is begun:
            return nothing
        busy = {*busy, *(call.key for call in inputs.open_calls)}
        news = history.advance(inputs, plan, begun, busy, self._reader.options.actor)
        self._quiet = () if any(news) or busy else (plan, begun)
        return news

    def _turn_off(self, error: VolwardError) -> None:
        self._is_off = True
        if str(error) != self._logged:
            log.warning("history.not_kept", error=str(error))
        self._logged = str(error)


def _with_commits(tree: Tree, ended: Sequence[Begun]) -> Iterator[Event]:
    """Give each event the commit that made its edit, which may predate the applied commit."""
    by_revision = sorted(ended, key=lambda each: each.event.revision)
    for revision, group in groupby(by_revision, key=lambda each: each.event.revision):
        records = list(group)
        paths = {each.path for each in records if each.path}
        commits = tree.last_edits(revision, paths, "") if revision and paths else {}
        for each in records:
            commit = commits.get(each.path)
            if commit and len(records) <= _MOST_SEARCHES and (word := _changed_key(each.event)):
                # While the change waited, somebody else may have edited another line.
                commit = tree.last_edits(revision, [each.path], word).get(each.path, commit)
            if commit:
                yield replace(
                    each.event, revision=commit.id, author=commit.author, subject=commit.subject
                )
            else:
                yield replace(each.event, revision="") if each.path else each.event


def _changed_key(event: Event) -> str:
    """Return the last word of the edited key, to search git for, or "" if that would mislead."""
    words = re.findall("[A-Za-z0-9_]+", event.changes[0].field) if event.changes else []
    is_edit = words and event.action in ("expand", "update", "recreate")
    return words[-1] if is_edit and words[-1] not in _MULTILINE_KEYS else ""
