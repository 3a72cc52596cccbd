"""The plan: what is to happen to each volume, and why."""

from enum import IntEnum
from typing import Literal

from msgspec import Struct

from volward.model.ledger import Pin
from volward.model.ops import Op
from volward.model.spec import Problem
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
HIDDEN_FIELDS = ("secrets", "mount_options.mount_flags")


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
    mode: str = ""
    disk: str = ""  # the external ID, or a host volume's ID
    asked: str = ""  # a digest of the file and its settings, secrets apart
    node: str = ""
    size: int = 0
    jobs: tuple[str, ...] = ()
    destroys: bool = False  # counts towards --max-destroy
    underway: bool = False  # a swap that has begun, and should not be left half done
    settling: bool = False  # will be in sync in a moment, with no step of ours
    alarm: bool = False  # data was found lost

    @property
    def explanation(self) -> str:
        return "\n".join(filter(None, (self.reason, self.advice)))


class Plan(Struct, frozen=True):
    decisions: tuple[Decision, ...] = ()
    problems: tuple[Problem, ...] = ()
    revision: str = ""
    pin: Pin | None = None  # to be written
    plugins: dict[str, bool] = {}  # whether each plugin in use is healthy
    id: str = ""
    unchecked: tuple[Key, ...] = ()  # in the ledger, and no decision is about them

    @property
    def has_work(self) -> bool:
        return self.pin is not None or any(decision.ops for decision in self.decisions)

    @property
    def exit(self) -> Exit:
        states = {decision.state for decision in self.decisions}
        if "failed" in states or any(problem.severity == "error" for problem in self.problems):
            return Exit.ERROR
        if "blocked" in states or any(d.alarm and d.state != "ready" for d in self.decisions):
            return Exit.BLOCKED
        return Exit.DIFFERS if states & {"ready", "waiting"} else Exit.IN_SYNC


def plan_id(decisions: tuple[Decision, ...]) -> str:
    """The same for a token that can compare secrets and for one that cannot."""
    steps = []
    for each in decisions:
        shown = [change for change in each.changes if change.field not in HIDDEN_FIELDS]
        if each.action != "none" and (shown or each.action != "update"):
            steps.append(
                (each.key, each.action, each.disk, each.asked, shown, each.state == "blocked")
            )
    return digest(steps, length=12)
