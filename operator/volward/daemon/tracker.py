"""What this copy knows of its last pass, for the page, the metrics and the status in Nomad."""

import math
import time
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from volward.daemon import standings
from volward.daemon.poller import SourceFailure
from volward.model.decision import Decision, Exit, Plan, State
from volward.model.fullness import Reading
from volward.model.snapshot import Standing
from volward.model.status import Backup, Loss, RetiredDisk, Row, Status
from volward.model.units import Clock
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs
from volward.report import unplanned
from volward.source.tree import Tree, valid_text

MAX_LOSSES = 20


def losses(decisions: Iterable[Decision]) -> set[Key]:
    """Return the volumes whose lost disk has already been replaced by an empty disk."""
    return {each.key for each in decisions if each.alarm and each.state != "ready"}


class StatusTracker:
    def __init__(
        self, identity: str, *, dry_run: bool, prunes: bool = False, clock: Clock | None = None
    ) -> None:
        self.identity = identity
        self.clock = clock or time.time
        self.leading = False
        self.ready = False
        self.plan = Plan()
        self.status = Status(dry_run=dry_run, prunes=prunes)
        self.standings: standings.Standings = {}
        self._since: dict[Key, tuple[State, float]] = {}
        self._rows_hold_until = math.inf
        self._in_sync: dict[Key, tuple[Decision, Standing | None, Row]] = {}  # rows to reuse
        self.readings: Callable[[], Mapping[Key, Reading]] = dict
        self.confirmed_at: float | None = None  # the time of the last plan from the newest files
        self._measured: tuple[Status, object, Status] = self.status, None, self.status

    @property
    def measured(self) -> Status:
        """The status with each volume's disk usage, which changes too often to be in `status`."""
        status, readings, last = self.status, self.readings(), self._measured
        if last[0].volumes is not status.volumes or last[1] is not readings:
            last = self._measured = status, readings, status.measured(readings)
        return replace(status, volumes=last[2].volumes, as_of=self.confirmed_at)

    def post(
        self,
        plan: Plan,
        tree: Tree | None,
        source_error: str,
        *,
        busy: bool = False,
        inputs: PlanInputs | None = None,
    ) -> list[Decision]:
        """Update the status from a plan, and return the decisions whose state or reason is new."""
        now = self.clock()
        unchanged = plan.decisions is self.plan.decisions
        news = [] if unchanged else self._news(plan)
        rows = self.status.volumes
        if (is_overdue := now >= self._rows_hold_until) or not unchanged:
            self.standings = standings.keep_due_times(self.standings, plan.standings, now)
            self._rows_hold_until = standings.next_overdue(self.standings, now)
            others = unplanned.rows(inputs, plan) if inputs else ()
            rows = self._rows(plan, others, now, is_overdue=is_overdue)
        current = tree if tree and tree.revision == plan.revision else None
        lost = (Loss(str(key), plan.revision[:12], key.type, now) for key in sorted(losses(news)))
        self.plan = plan
        self.confirmed_at = self.confirmed_at if source_error else now
        self._update(
            revision=plan.revision,
            subject=current.subject if current else "",
            history=tuple(
                commit[:12]
                for commit in (current.history if current else [plan.revision])
                if commit
            ),
            settled=not busy and (self.status.dry_run or plan.is_settled),
            exit_code=int(Exit.ERROR if source_error else plan.exit),
            error=source_error,
            volumes=rows,
            problems=plan.problems,
            freeze=plan.freeze,
            retired=self.status.retired if unchanged else tuple(map(RetiredDisk.of, plan.retired)),
            plugins_down=tuple(name for name, is_healthy in plan.plugins.items() if not is_healthy),
            losses=tuple(dict.fromkeys((*self.status.losses, *lost)))[-MAX_LOSSES:],
        )
        return news

    def fail(self, error: str) -> None:
        self._update(error=valid_text(error), exit_code=int(Exit.ERROR), settled=True)

    def note_source(self, failure: SourceFailure | None) -> None:
        self._update(
            unreadable_since=failure.unreadable_since if failure else None,
            rejected=tuple(commit[:12] for commit in failure.rejected) if failure else (),
        )

    def note_backup(self, backup: Backup | None) -> None:
        self._update(backup=backup)

    def take_over(self, previous: Status | None) -> None:
        """Become the leader. Keep the previous leader's losses, for a `--wait` that missed them."""
        self.status = replace(self.status, losses=previous.losses if previous else ())
        self.leading = True

    def step_down(self) -> None:
        self.leading, self.readings, self.confirmed_at = False, dict, None
        self.plan, self.standings, self._since, self._in_sync = Plan(), {}, {}, {}
        self.status = Status(dry_run=self.status.dry_run, prunes=self.status.prunes)

    @property
    def oldest_wait(self) -> float:
        waits = [since for state, since in self._since.values() if state == "waiting"]
        return self.clock() - min(waits) if waits else 0.0

    def _news(self, plan: Plan) -> list[Decision]:
        previous = {
            each.key: (each.state, each.reason)
            for each in self.plan.decisions
            if each.state != "in_sync"
        }
        return [
            e
            for e in plan.decisions
            if e.state != "in_sync" and previous.get(e.key) != (e.state, e.reason)
        ]

    def _rows(
        self, plan: Plan, unplanned: Iterable[Row], now: float, *, is_overdue: bool
    ) -> tuple[Row, ...]:
        since = {}
        for each in plan.decisions:
            if each.state not in ("in_sync", "done"):
                earlier = self._since.get(each.key)
                # A retry shows as ready for a moment, which does not end a wait.
                goes_on = earlier and each.state in (earlier[0], "ready")
                since[each.key] = earlier if earlier and goes_on else (each.state, now)
        self._since = since
        earlier_rows, self._in_sync = self._in_sync, {}
        quiet, others = [], []
        for each in plan.decisions:
            standing = self.standings.get(each.key)
            cached = earlier_rows.get(each.key)
            is_same = cached and cached[0] is each and cached[1] == standing and not is_overdue
            name = plan.node_names.get(each.node, "")
            row = cached[2] if cached and is_same else self._row(each, name, now)
            if row.state == "in_sync" and not row.has_recovery_trouble:
                self._in_sync[each.key] = each, standing, row
                quiet.append(row)
            else:
                others.append(row)
        if more := list(unplanned):
            planned = {row.key for row in (*others, *quiet)}
            others += (row for row in more if row.key not in planned)
        return *sorted(others, key=lambda row: row.rank), *quiet

    def _row(self, decision: Decision, node_name: str, now: float) -> Row:
        since = self._since[decision.key][1] if decision.key in self._since else None
        if standing := self.standings.get(decision.key):
            trouble = standings.trouble(standing, now)
            row = Row.of(decision, since, standing.newest, trouble, node_name)
            if backups := standing.backups:
                row = replace(row, newest_backup=backups.newest, verified=backups.verified)
            return replace(row, backup_trouble=standings.backup_trouble(standing, now))
        return Row.of(decision, since, node_name=node_name)

    def _update(self, **facts: object) -> None:
        status = replace(self.status, leader=self.identity, **facts)
        # While all is well, it would change with each pass, and each change is a write to Nomad.
        status = replace(status, as_of=self.confirmed_at if status.error else None)
        if status != self.status:
            self.status = replace(status, changed_at=self.clock())
