"""The status that the loop has published, made whole and brought up to date."""

import re
import time
from pathlib import Path

from msgspec.structs import replace

from volward.cluster.variables import Variables
from volward.model.decision import Exit
from volward.model.errors import VolwardError
from volward.model.status import Status
from volward.reconcile.state import StateReader
from volward.source import git
from volward.state import status as store


def commit_of(revision: str) -> str:
    known = git.ask(
        Path(), "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
    )
    if not known and not re.fullmatch(r"[0-9a-f]{7,64}", revision):
        raise VolwardError(f"{revision} is neither a commit's ID nor a name that git knows here")
    return known or revision


def read(reader: StateReader, commit: str, timeout: float) -> Status:
    """Return the loop's status. With a commit, first wait until the loop is done with it."""
    told = _await(reader.variables, commit, timeout) if commit else store.read(reader.variables)
    if told is None:
        raise VolwardError(f"no loop with --name {reader.options.name} has reported yet")
    checked = store.checked(reader.variables, told)
    if commit:  # what became of a commit is known, even if its leader has gone since
        checked = replace(checked, error=told.error, exit_code=told.exit_code)
    told = store.completed(reader.variables, reader.ledger, checked)
    frozen = reader.ledger.current.freeze  # which is newer than what the leader has published
    told = replace(told, freeze=frozen if frozen and frozen.holds_at(reader.clock()) else None)
    if commit and told.losses_since(commit) and told.exit_code != Exit.ERROR:
        told = replace(told, exit_code=int(Exit.BLOCKED))
    return told


def _await(variables: Variables, commit: str, timeout: float) -> Status | None:
    deadline = time.monotonic() + timeout
    while True:
        told = store.read(variables)
        if (told and told.is_done_with(commit)) or time.monotonic() >= deadline:
            return told
        time.sleep(0.2)
