"""What `plan.replace` needs of each type of volume, for one swap as it is observed now."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from volward.model.decision import Reason
from volward.model.entry import (
    Abandoned,
    Replacing,
)
from volward.model.intent import Intent, Obstacle
from volward.model.live import Live, Unknown
from volward.model.ops import Evaluate, Op, Record
from volward.model.usage import Claim
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal


@dataclass(frozen=True)
class Swap(ABC):
    ctx: VolumeContext
    entry: Replacing
    intent: Intent
    source: Live | None  # the disk that is copied or replaced, where a copy job would find it
    new: Live | None  # the new disk, once Nomad has it

    @classmethod
    @abstractmethod
    def observe(cls, ctx: VolumeContext, entry: Replacing, intent: Intent) -> Self | Unknown:
        """Find the swap's disks, under whatever IDs they have by now."""

    # How far the swap has come

    @property
    @abstractmethod
    def is_preparing(self) -> bool:
        """Whether a job still finds the volume as it was: with its old disk, or with none."""

    @property
    @abstractmethod
    def is_spoiled(self) -> bool:
        """Whether the swap cannot go on, as when a job has used the old disk since its copy."""

    @property
    @abstractmethod
    def arrived(self) -> Live | None:
        """The new disk, once jobs can mount it."""

    @property
    def has_a_stranger(self) -> bool:
        """Whether somebody else has given the volume's ID to a third disk."""
        return False

    @property
    def is_over(self) -> bool:
        """Whether only records are left to write."""
        return self.arrived is not None

    @property
    @abstractmethod
    def is_to_retire(self) -> bool:
        """Whether the ledger has yet to record the old disk as retired."""

    @property
    def is_committed(self) -> bool:
        return self.intent.serial in self.ctx.inputs.committed

    @property
    def claims(self) -> list[Claim]:
        """The claims that forbid taking the old disk out of service."""
        return self.ctx.claims(self.ctx.live) if self.ctx.live and not self.intent.vacant else []

    # The steps

    @abstractmethod
    def catch_up(self, *, is_wanted: bool) -> Proposal | None:
        """Return a step that comes first, whether the swap goes forward or is undone."""

    @abstractmethod
    def stage(self) -> Proposal | None:
        """Make the new disk under a staging ID. None once it exists, and is really new."""

    @abstractmethod
    def take_out(self) -> Proposal:
        """Take the volume's ID from the old disk."""

    @abstractmethod
    def put_in(self) -> Proposal | None:
        """Give the new disk the volume's ID. None if no disk is to come."""

    @abstractmethod
    def conclude(self, arrived: Live, wake: tuple[Evaluate, ...]) -> Proposal:
        """Record that the volume has its new disk."""

    @abstractmethod
    def put_back(self) -> Proposal | None:
        """Give the old disk its ID again. None once it has the ID, or never can."""

    @abstractmethod
    def abandoned(self) -> Abandoned | None:
        """Return the entry that gets an unwanted new disk deleted, unless the ledger has it."""

    @property
    def releases(self) -> tuple[Op, ...]:
        """The ops that free what an unwanted new disk has reserved, such as a name."""
        return ()

    # Ways to propose a step

    @property
    @abstractmethod
    def why(self) -> Reason:
        """The reason that the plan gives for a step forward."""

    @property
    def edit(self) -> edits.Edit:
        return edits.of_swap(self.intent)

    @property
    def undoing(self) -> edits.Edit:
        return edits.KEEP if self.intent.vacant else edits.Recover()

    def step(self, *ops: Op) -> Proposal:
        return self.ctx.propose(self.edit, self.why, *ops)

    def back(self, *ops: Op) -> Proposal:
        undone = reasons.change.undone(self.intent)
        return self.ctx.propose(self.undoing, undone, *ops).at("undoing")

    def call_off(self) -> Proposal:
        return self.step(Record(self.ctx.key, self.entry.called_off()))

    def fail(self, message: str, *, passing: bool = False, obstacle: Obstacle = "") -> Proposal:
        """Have the swap undone, unless other volumes of its change may have gone ahead."""
        if self.is_committed:  # guard: committed-goes-forward
            return self.ctx.propose(self.edit, reasons.change.stuck_after_commit(message))
        failed = self.entry.swap_failed(message, passing=passing, obstacle=obstacle)
        return self.step(Record(self.ctx.key, failed))
