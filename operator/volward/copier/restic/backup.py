"""Backs up one volume: a snapshot or clone in one pass, and a volume in use in two passes."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from volward.copier import stamps
from volward.copier.errors import ResticError, quoted
from volward.copier.meter import say
from volward.copier.restic import parents, snapshots
from volward.copier.restic.parents import Parent
from volward.copier.restic.program import INCOMPLETE, UNTIL_STALE, Restic
from volward.copier.survey import survey, walk
from volward.model.backup import Backup
from volward.model.backup_order import BackUp, Signal
from volward.model.errors import VolwardError
from volward.model.progress import Progress
from volward.model.take import HooksRun

_LOOK_EVERY = 0.02


class _Pass(NamedTuple):
    draft: Parent
    was_still: bool  # no file changed during the pass


def back_up(restic: Restic, order: BackUp, source: str, signals: Path) -> None:
    """Make the backup, and end with the progress line `done`, or raise.

    If an earlier run has already made this backup, it is only reported.
    """
    job = _Job(restic, order, source, signals)
    earlier = snapshots.listed(restic, order.backup.volume)
    if not (made := job.among(earlier)):
        snapshots.rewritten(restic, job.make_draft(earlier), snapshots.HOST)
        made = job.among(snapshots.listed(restic, order.backup.volume))
    if not made:
        raise ResticError("the repository does not list the backup that restic has just saved")
    say(Progress("done", made.size, made.size, files=made.files, backups=(made,)))


class _Job:
    def __init__(self, restic: Restic, order: BackUp, source: str, signals: Path) -> None:
        self._restic, self._order, self._source, self._signals = restic, order, source, signals
        self._began = time.monotonic()

    def among(self, listed: list[snapshots.Snapshot]) -> Backup | None:
        found = filter(None, (each.as_backup(self._order.repository) for each in listed))
        return next((each for each in found if each.name == self._order.backup.name), None)

    def make_draft(self, earlier: list[snapshots.Snapshot]) -> str:
        """Run the passes, and return the ID of the draft snapshot that may become the backup."""
        order, signal = self._order, self._signal()
        if order.reads == "still":
            return self._pass("--force", signal.hooks).draft.id
        parent = parents.among(earlier, self._source, stamps.stamper(self._source, "compare"))
        skip_option = parents.option_for(self._restic, parent, self._source)
        if order.reads == "live":
            first = self._pass(skip_option, signal.hooks)
            if signal.step == "keep" and (first.was_still or order.allow_changes):
                return first.draft.id
            skip_option = parents.option_for(self._restic, first.draft, self._source)
        say(Progress("ahead"))
        last = self._pass(skip_option, self._await("go", "keep").hooks)
        if not (last.was_still or order.allow_changes):  # guard: last-pass-must-be-still
            raise ResticError(self._files_changed_message())
        say(Progress("held"))
        self._await("keep")  # guard: backup-waits-for-its-after-hook
        return last.draft.id

    def _pass(self, skip_option: str, hooks: HooksRun) -> _Pass:
        order = self._order
        stamper = stamps.stamper(self._source, "none" if order.reads == "still" else "take")
        before = survey(self._source)
        if order.had_files and not before.files:  # guard: emptied-volume-is-not-backed-up
            raise ResticError(
                "the volume has no files, and its last backup had some. Check that its storage "
                "is mounted. If it is meant to be empty, run volward backup create once"
            )
        # By the clock of Nomad's servers, since `keep` goes by these times.
        waited = 0 if order.reads == "still" else time.monotonic() - self._began
        draft = replace(order.backup, size=before.total, files=before.files, hooks=hooks)
        draft = replace(draft, time=draft.time + waited)
        options = snapshots.options_for(draft, *parents.proof_tags(stamper))
        arguments = "backup", "--json", skip_option, *options, self._source
        result = self._restic.run(*arguments, phase="backing_up", patience=UNTIL_STALE)
        is_still = order.reads == "still" or survey(self._source).fingerprint == before.fingerprint
        is_explained = result.only_vanished and not is_still
        if result.code == INCOMPLETE and not is_explained:  # guard: incomplete-backup-fails
            raise ResticError(self._restic.explain(result))
        draft_id = json.loads(result.output.splitlines()[-1])["snapshot_id"]
        return _Pass(Parent(draft_id, stamper, time.time_ns()), is_still)

    def _files_changed_message(self) -> str:
        newest = max(walk(self._source), key=lambda each: each[1].st_ctime_ns, default=None)
        name = newest[0][len(self._source) + 1 :] if newest else b""
        return (
            f"files changed during the last pass, such as {quoted(name)}. Hold the service still "
            "with hooks, or set stop_jobs = true, or set allow_changes = true if each file is of "
            "use by itself"
        )

    def _signal(self) -> Signal:
        with suppress(FileNotFoundError, msgspec.DecodeError):  # Nomad is writing the file
            return msgspec.json.decode(self._signals.read_bytes(), type=Signal)
        return Signal("wait")

    def _await(self, *steps: str) -> Signal:
        deadline = time.monotonic() + self._order.patience
        while (signal := self._signal()).step not in steps:
            if time.monotonic() > deadline:
                raise VolwardError("the job waited in vain for volward; check that volward runs")
            time.sleep(_LOOK_EVERY)
        return signal
