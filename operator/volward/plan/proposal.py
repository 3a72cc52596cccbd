"""What the rules propose for one volume, before it is grouped with others and admitted."""

import math
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from volward.model.decision import TROUBLE_FIRST, Action, Cause, Reason, State
from volward.model.entry import (
    InService,
)
from volward.model.ops import Op, RecordOp
from volward.model.progress import Progress
from volward.model.spec import Spec
from volward.model.usage import Claim, Member
from volward.model.volume import Key, Volume
from volward.plan import reasons
from volward.plan.edits import KEEP, Edit

Stage = Literal[
    "proposed",  # nothing has begun
    "building",  # the new disk is being made, filled or checked
    "staged",  # the new disk is there, and the next step needs the old one free to fill it
    "built",  # the next step takes the old disk out of service
    "out",  # the next step gives the new disk the volume's ID
    "committed",  # the edit goes forward, whatever else happens
    "undoing",
]


class Proposal(Struct, frozen=True):
    key: Key
    edit: Edit = KEEP
    why: Reason = reasons.IN_SYNC  # what to say while nothing blocks the step
    ops: tuple[Op, ...] = ()  # the next step, which is taken only if there is no blocker
    blockers: tuple[Reason, ...] = ()  # every blocker, not only the first
    stage: Stage = "proposed"
    notes: tuple[str, ...] = ()
    recheck_at: float = math.inf  # when to plan again, apart from what the reasons say
    # The volume
    spec: Spec | None = None
    entry: InService | None = None
    disk: Volume | None = None
    mode: str = ""
    size: int = 0
    line: int = 0  # in its file, where that is not the line of the edit's first change
    # Beside the step
    sequel: tuple[Op, ...] = ()  # follows at once, unless another volume has to be ready first
    undo: tuple[RecordOp, ...] = ()  # saved if the last volume op surely did not happen
    upkeep: tuple[Op, ...] = ()  # what is done instead while the step is blocked
    interim: "Proposal | None" = None  # a growth or a new secret, which waits for no other edit
    snapshots: tuple[str, ...] = ()  # the snapshots that the edit waits for or builds on
    progress: Progress | None = None  # while a copy job is at work
    alarm: bool = False  # data was found lost
    # Jobs
    claims: tuple[Claim, ...] = ()  # the claims that a note names
    holders: tuple[Claim, ...] = ()  # the claims that will block a later step of the edit
    stops: tuple[str, ...] = ()  # the jobs that are stopped for the edit, or will be
    rolls: dict[str, Member] = {}  # the jobs in `stops` that stop only one member, with that member
    awaits_stop: bool = False  # the step waits until the jobs in `stops` release their claims

    def blocked_by(self, *found: Reason | None) -> "Proposal":
        blockers = tuple(filter(None, found))
        return replace(self, blockers=self.blockers + blockers) if blockers else self

    def noting(self, *notes: str) -> "Proposal":
        """Return the proposal with these notes added. Empty notes are left out."""
        return replace(self, notes=(*self.notes, *filter(None, notes))) if any(notes) else self

    def at(self, stage: Stage) -> "Proposal":
        return replace(self, stage=stage)

    def instead(self, why: Reason, *ops: Op) -> "Proposal":
        """The same edit with another next step."""
        return replace(self, why=why, ops=ops, blockers=(), sequel=(), awaits_stop=False)

    @property
    def reason(self) -> Reason:
        """The first of the most serious blockers, or else the step's own reason."""
        if not self.blockers:
            return self.why
        is_trouble = self.why.state in ("failed", "blocked")
        found = (self.why, *self.blockers) if is_trouble else self.blockers
        return min(found, key=lambda each: TROUBLE_FIRST.index(each.state))

    @property
    def action(self) -> Action:
        return self.edit.action

    @property
    def state(self) -> State:
        return self.reason.state

    @property
    def cause(self) -> Cause:
        return self.reason.cause

    @property
    def is_underway(self) -> bool:
        return self.stage != "proposed"

    @property
    def is_paused(self) -> bool:
        return reasons.PAUSED in self.blockers

    @property
    def is_stuck(self) -> bool:
        """Whether the edit is held by anything that does not end by itself in a moment."""
        return any(
            each.state not in ("ready", "in_sync") and not each.settling
            for each in (self.why, *self.blockers)
        )

    @property
    def outages(self) -> list[tuple[str, str, Member | None]]:
        """The namespace, job and member (None for the whole job) of each stop the edit needs."""
        return [(self.key.namespace, job, self.rolls.get(job)) for job in self.stops]

    @property
    def held_by(self) -> tuple[Claim, ...]:
        """The claims that block the edit, now or at a later step."""
        blocking = (each.claims for each in self.blockers if each.needs_it_free)
        return next(blocking, self.holders)
