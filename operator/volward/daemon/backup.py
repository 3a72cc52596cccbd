"""`--state-branch`: keeps the ledger's export on a branch, and protects it if the ledger is lost.

Commits are made on a thread of their own, so a slow or refusing remote holds up no pass.
"""

import math
import shlex
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace
from tenacity import Retrying, sleep_using_event, wait_exponential

from volward.cluster.variables import Variables
from volward.log import log
from volward.model.errors import VolwardError, describe
from volward.model.live import ClusterState
from volward.model.status import Backup
from volward.source.branch import Branch, Tip
from volward.source.tree import valid_text
from volward.state.export import BadExportError, Export, merge, merge_snapshots, parse
from volward.state.ledger import LedgerStore

FIRST_RETRY = 1.0  # it doubles up to the interval
CHECK_EVERY = 600.0  # even with no change, in case the branch was deleted
SNAPSHOTS_EVERY = 30.0  # at most, so that a round of many snapshots makes few commits
_SETTLE = 2.0  # most snapshots are ready by then, and most deletes over
_GATHER = 0.5  # after a commit, so that the writes of one change share few commits


class StateBranchWriter:
    """Saves the ledger to the state branch, for one term of a leader."""

    def __init__(
        self, branch: Branch, variables: Variables, interval: float, on_news: Callable[[], None]
    ) -> None:
        self._branch, self._variables, self._interval = branch, variables, interval
        self._on_news = on_news
        self._file = f"{variables.name}.json"
        self._store = LedgerStore(variables)  # the passes' store is not thread-safe
        self._asked = threading.Event()
        self._saved: Export | None = None
        self._saved_at = -math.inf
        self._snapshots_saved_at = -math.inf
        self._seen: Export | None = None  # the export that a pass last read from the branch
        self._seen_at = -math.inf
        self.status = Backup(branch.name)

    def ask(self) -> None:
        self._asked.set()

    def ask_after_snapshots(self, until: threading.Event) -> None:
        """Ask for a save once snapshot records settle. It blocks, so a burst asks only once."""
        while not until.wait(_SETTLE):
            if time.monotonic() >= self._snapshots_saved_at + SNAPSHOTS_EVERY:
                self.ask()
                return

    def check(self, store: LedgerStore) -> None:
        """Raise if Nomad has lost the ledger, and the branch's export must be imported first."""
        if not store.may_be_lost:
            self._seen_at = -math.inf
            return
        if time.monotonic() - self._seen_at > min(self._interval, 30.0):
            try:
                with self._branch.fetched() as tip:
                    self._seen, self._seen_at = self._read(tip), time.monotonic()
            except VolwardError as error:
                raise VolwardError(
                    f"Nomad has no ledger, so nothing is done until its backup is read: {error}"
                ) from None
        self._refuse_if_lost(store, self._seen)

    def run(self, until: threading.Event, leads: Callable[[], bool]) -> None:
        """Save whenever asked. After `until` is set and `ask` is called, save once more and end."""
        while_failing = Retrying(
            retry=lambda _: bool(self.status.error) and not until.is_set(),
            wait=wait_exponential(FIRST_RETRY, self._interval),
            sleep=sleep_using_event(until),
        )
        while not until.is_set():
            while_failing(self._try_to_save, leads)
            if not until.wait(_GATHER):
                self._asked.wait(CHECK_EVERY)
        self._try_to_save(leads)

    def _try_to_save(self, leads: Callable[[], bool]) -> None:
        self._asked.clear()
        try:
            self._set_status(Backup(self._branch.name, self._save(leads)))
        except Exception as error:
            self._set_status(replace(self.status, error=valid_text(describe(error))[:1000]))

    def _save(self, leads: Callable[[], bool]) -> str:
        """Push an export if the state has changed, and return the commit that has the ledger."""
        ledger = self._store.load()
        snapshots = self._store.load_snapshots(needed=False)
        series = self._store.load_backups(needed=False).series
        export = Export.of(self._variables.name, ledger, snapshots, series)
        is_recent = time.monotonic() - self._saved_at < CHECK_EVERY
        if is_recent and self._saved and export.has_same_content(self._saved):
            return self.status.commit
        if self._saved and not export.has_snapshots_of(self._saved):
            self._snapshots_saved_at = time.monotonic()
        self._saved = None  # a push that fails may have landed
        with self._branch.fetched() as tip:
            on_branch, commit = self._read(tip), tip.commit
            self._refuse_if_lost(self._store, on_branch)
            has_content = export.entries or export.snapshots
            if not export.has_same_content(on_branch) if on_branch else has_content:
                commit = tip.next_commit(self._file, export.text() + "\n", _message(export))
                if not leads():  # guard: only-the-leader-commits
                    raise VolwardError("this copy no longer leads")
                self._branch.push(tip, commit)
                log.info("backup.saved", branch=self._branch.name, commit=commit)
        self._saved, self._saved_at = export, time.monotonic()
        return commit

    def _read(self, tip: Tip) -> Export | None:
        data = tip.read(self._file)
        try:
            return None if data is None else parse(data, self._variables.name)
        except BadExportError as error:
            raise VolwardError(
                f"{self._file} on branch {self._branch.name} {error}. "
                "It is not overwritten: revert it, or delete it there"
            ) from None

    def _refuse_if_lost(self, store: LedgerStore, on_branch: Export | None) -> None:
        needs_import = on_branch and store.may_be_lost and _would_add(on_branch, store)
        if needs_import:  # guard: full-branch-awaits-import
            name, namespace = self._variables.name, self._variables.namespace
            flags = f" --name {name}" * (name != "default")
            flags += f" --state-namespace {shlex.quote(namespace)}" * (namespace != "default")
            raise VolwardError(
                f"Nomad lacks the ledger that branch {self._branch.name} has, so nothing is done "
                f"until that is imported. In a clone: git fetch origin "
                f"{shlex.quote(self._branch.name)} && git show FETCH_HEAD:{self._file} | "
                f"volward state import{flags} -"
            )

    def _set_status(self, status: Backup) -> None:
        if status.error and status.error != self.status.error:
            log.error("backup.failed", error=status.error)
        changed, self.status = status != self.status, status
        if changed:
            self._on_news()


def _would_add(export: Export, store: LedgerStore) -> bool:
    # Live volumes are ignored: if another disk took a volume's place, the import shows a person.
    entries = merge(export, store.current, store.owners(), ClusterState())
    snapshots = merge_snapshots(export, store.load_snapshots(needed=False), entries)
    return "added" in {each.result for each in entries} | {each.result for each in snapshots}


def _message(export: Export) -> str:
    commit = export.source.commit if export.source else ""
    # A forge would otherwise run its workflows for each of these commits.
    return f"Save the state of {export.name}{commit and f' at {commit[:12]}'} [skip ci]\n"
