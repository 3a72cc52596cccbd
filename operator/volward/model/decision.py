"""The plan: what is to happen to each volume, and why."""

import math
from enum import IntEnum
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from volward.model.entry import Entry
from volward.model.freeze import Freeze
from volward.model.ledger import Pin
from volward.model.ops import Op, Record, RecordOp, subject_of
from volward.model.progress import Progress
from volward.model.snapshot import Standing
from volward.model.sources import Means
from volward.model.spec import Problem
from volward.model.usage import Claim, Member
from volward.model.volume import Key, digest

Action = Literal[
    "none",
    "create",
    "register",
    "expand",
    "update",
    "recreate",
    "restore",
    "rename",
    "retain",
    "deregister",
    "delete",
]
State = Literal["failed", "blocked", "waiting", "ready", "done", "paused", "in_sync"]
TROUBLE_FIRST: tuple[State, ...] = (
    "failed",
    "blocked",
    "waiting",
    "ready",
    "done",
    "paused",
    "in_sync",
)
# Programs match on these words, so never rename one.
Cause = Literal[
    "",
    # Why something is done
    "new",
    "edited",
    "renamed",
    "removed",
    "declared_again",
    "vanished",
    "disk_lost",
    "restored",
    "undone",
    "retired",
    "full",
    # What a volume waits for
    "in_use",
    "copying",
    "checking_copy",
    "snapshot",
    "backup",
    "plugin_down",
    "no_node",
    "stranded",
    "ineligible",
    "unavailable",
    "no_room",
    "in_turn",
    "together",
    "unsettled",
    "in_progress",
    "locked",
    "restarting",
    "window",
    "frozen",
    # What a person must decide
    "cannot_copy",
    "cannot_create",
    "cannot_expand",
    "cannot_shrink",
    "cannot_snapshot",
    "cannot_back_up",
    "has_backup",
    "no_source",
    "no_consent",
    "ambiguous",
    "name_taken",
    "shared_disk",
    "other_owner",
    "no_namespace",
    "untrusted_source",
    "ledger_lost",
    "max_destroy",
    "max_capacity",
    # What went wrong
    "invalid",
    "unreadable",
    "secret_missing",
    "denied",
    "call_failed",
    "copy_failed",
    "hook_failed",
    "backup_failed",
    "verify_failed",
    "job_failed",
    "claim_lost",
]
# What becomes of the data. With "retired" the ID gets an empty disk or none, and the old is kept.
Data = Literal["kept", "copied", "retired", "erased"]
UNCHECKED = "secrets not checked: "  # the prefix of the note on unchecked secrets
REMOVALS = ("retain", "deregister", "delete")
IN_PLACE = ("expand", "update")
HIDDEN_FIELDS = ("secrets", "mount_options.mount_flags")


def follows(action: Action, earlier: Action) -> bool:
    """Whether `action` only completes `earlier`, as setting the sizes of a new disk does."""
    return action in (earlier, *IN_PLACE) or (earlier, action) == ("rename", "restore")


class Exit(IntEnum):
    IN_SYNC = 0
    DIFFERS = 1
    ERROR = 2
    BLOCKED = 3


class Change(Struct, frozen=True):
    field: str
    old: str | int | None
    new: str | int | None

    @property
    def setting(self) -> str:
        """The top-level key in the file."""
        return self.field.partition(".")[0]

    def as_json(self) -> dict[str, str | int | None]:
        return {"field": self.field, "from": self.old, "to": self.new}


class Reason(Struct, frozen=True):
    """Why a volume is in a state. Code goes by the cause, and only people read the text."""

    state: State
    cause: Cause
    text: str
    advice: str = ""  # what to write or run to move on
    claims: tuple[Claim, ...] = ()  # the claims that the text names
    until: float = math.inf  # when time alone may end this state
    settling: bool = False  # the state ends soon, with no step of ours
    needs_it_free: bool = False  # a stop of the jobs among `claims` would end the wait


class Decision(Struct, frozen=True):
    key: Key
    action: Action = "none"
    state: State = "in_sync"
    reason: str = ""
    advice: str = ""  # what to write or run to move on
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    ops: tuple[Op, ...] = ()  # the next steps only; the pass then looks again
    file: str = ""
    line: int = 0
    overlaid_at: str = ""  # the file and line, if an environment gave the first value that changes
    mode: str = ""
    disk: str = ""  # the external ID, or a host volume's ID
    asked: str = ""  # a digest of the file and its settings, secrets apart
    node: str = ""
    size: int = 0
    jobs: tuple[str, ...] = ()
    underway: bool = False  # a swap that has begun, and should not be left half done
    settling: bool = False  # will be in sync in a moment, with no step of ours
    alarm: bool = False  # data was found lost
    cause: Cause = ""
    data: Data = "kept"  # also while the decision is held, since that is when it is reviewed
    claims: tuple[Claim, ...] = ()  # the claims that the reason or a note names
    recheck_at: float = math.inf  # when to plan again, even if nothing else has changed
    undo: tuple[RecordOp, ...] = ()  # saved if the last volume op surely did not happen
    means: Means = ""
    progress: Progress | None = None  # while a copy job is at work
    snapshots: tuple[str, ...] = ()  # the snapshots that the edit waits for or builds on
    stops: tuple[str, ...] = ()  # the jobs that are stopped for the edit, or will be
    rolls: dict[str, Member] = {}  # by job in `stops`, where only this one member is stopped
    once_free: tuple[Op, ...] = ()  # the edit's first ops, if they wait only for `stops`
    concerns: tuple[Key, ...] = ()  # of a job's or a backup's step: the volumes that get its notes
    ahead: "Decision | None" = None  # the growth or new secret whose ops go ahead of a held edit
    plugin: str = ""

    def because(self, reason: Reason) -> "Decision":
        return replace(
            self,
            state=reason.state,
            cause=reason.cause,
            reason=reason.text,
            advice=reason.advice,
            claims=reason.claims,
            recheck_at=min(self.recheck_at, reason.until),
            settling=reason.settling,
        )

    @property
    def subject(self) -> Key:
        return subject_of(self.key, self.ops)

    @property
    def explanation(self) -> str:
        return "\n".join(filter(None, (self.reason, self.advice)))


class Plan(Struct, frozen=True, dict=True):
    decisions: tuple[Decision, ...] = ()
    problems: tuple[Problem, ...] = ()
    revision: str = ""
    pin: Pin | None = None  # to be written
    plugins: dict[str, bool] = {}  # whether each plugin in use is healthy
    id: str = ""
    unchecked: tuple[Key, ...] = ()  # in the ledger, and no decision is about them
    withdrawals: tuple[Record, ...] = ()  # consent that was taken back; saved before all else
    recheck_at: float = math.inf  # the first moment at which time alone may change the plan
    # A step for each snapshot being taken or deleted. They change neither `id` nor `exit`.
    snapshot_steps: tuple[Decision, ...] = ()
    backup_steps: tuple[Decision, ...] = ()  # the same, for each run of a backup
    standings: dict[Key, Standing] = {}  # of the volumes with snapshots, backups or a schedule
    job_steps: tuple[Decision, ...] = ()  # one for each job that is being stopped or started
    freeze: Freeze | None = None
    node_names: dict[str, str] = {}
    retired: tuple[Entry, ...] = ()
    environment: str = ""

    @property
    def steps(self) -> tuple[Decision, ...]:
        return self.decisions + self.snapshot_steps + self.backup_steps + self.job_steps

    @cached_property
    def has_work(self) -> bool:
        return bool(self.pin or self.withdrawals or any(each.ops for each in self.steps))

    @cached_property
    def is_in_motion(self) -> bool:
        """Whether a change is ready, or ends soon by itself."""
        return any(each.state == "ready" or each.settling for each in self.decisions)

    @cached_property
    def is_settled(self) -> bool:
        """Whether the files have had all the effect that they can have for now."""
        awaits_a_job = any((d.state, d.cause) == ("waiting", "backup") for d in self.decisions)
        steps = self.job_steps + (self.backup_steps if awaits_a_job else ())
        return not (self.is_in_motion or any(each.settling for each in steps))

    @cached_property
    def exit(self) -> Exit:
        states = {decision.state for decision in self.decisions}
        if "failed" in states or any(problem.severity == "error" for problem in self.problems):
            return Exit.ERROR
        if "blocked" in states or any(d.alarm and d.state != "ready" for d in self.decisions):
            return Exit.BLOCKED
        states |= {step.state for step in self.job_steps if step.state == "waiting"}
        return Exit.DIFFERS if states & {"ready", "waiting"} else Exit.IN_SYNC


def plan_id(decisions: tuple[Decision, ...]) -> str:
    """Return the plan's ID, which is the same whether or not the token can compare secrets."""
    steps = []
    for each in decisions:
        shown = [change for change in each.changes if change.field not in HIDDEN_FIELDS]
        if each.action != "none" and (shown or each.action != "update"):
            step = each.key, each.action, each.disk, each.asked, shown, each.state == "blocked"
            steps.append((*step, *each.stops, *each.rolls))
    return digest(steps, length=12)
