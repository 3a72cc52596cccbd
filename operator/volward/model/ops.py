"""The steps that a plan is made of, and how one can go wrong."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from volward.model.backup import Backup, Series
from volward.model.backup_order import Signal
from volward.model.backup_run import Run
from volward.model.copy_job import CopyJob, JobKey
from volward.model.entry import Entry
from volward.model.errors import Fault
from volward.model.restart import Restart
from volward.model.snapshot import Snapshot
from volward.model.take import HooksRun, Take
from volward.model.usage import Member
from volward.model.volume import STAGING_PREFIX, Key, Mode, Volume

# Nomad gives a plugin two minutes a call, and an expansion makes two.
LONGEST_CALL = 270.0
CALLS_PER_PLUGIN = 8


class Record(Struct, frozen=True):
    """Writes a ledger entry, or with none drops it."""

    key: Key
    entry: Entry | None


class RecordSnapshot(Struct, frozen=True):
    """Writes the record of a snapshot, or with none drops it."""

    name: str
    snapshot: Snapshot | None


class RecordTake(Struct, frozen=True):
    """Writes the record of a take, or with none drops it."""

    name: str
    take: Take | None


class RecordRestart(Struct, frozen=True):
    """Writes the record of a job, or with none drops it."""

    job: JobKey
    restart: Restart | None


class RecordSeries(Struct, frozen=True):
    """Writes the record of a volume's series of backups, or with none drops it."""

    volume: Key
    series: Series | None


class RecordRun(Struct, frozen=True):
    """Writes the record of a run of a backup, or with none drops it."""

    name: str
    run: Run | None


class RecordBackups(Struct, frozen=True):
    """Adds to the list of a volume's backups. With `all_in`, that repository has no others."""

    volume: Key
    backups: tuple[Backup, ...]
    all_in: str = ""

    def applied_to(self, listed: Sequence[Backup]) -> list[Backup]:
        """No repository tells when a backup was verified, so that is carried over."""
        verified = {each.name: each.verified for each in listed}
        kept = {each.name: each for each in listed if each.repository.url != self.all_in}
        for each in self.backups:
            kept[each.name] = replace(each, verified=each.verified or verified.get(each.name))
        return sorted(kept.values(), key=lambda each: (each.time, each.name))


class Create(Struct, frozen=True):
    volume: Volume
    nodes: tuple[str, ...] = ()  # for a host volume: tried in order until one fits


class Register(Struct, frozen=True):
    volume: Volume
    unused_since: int = 0  # a Raft index: not if a job may have had this ID since


class Update(Struct, frozen=True):
    """Replaces the whole record of a volume that must still be there."""

    volume: Volume
    route: Mode
    from_plugin: str = ""  # the plugin that a host volume has now, if this gives it another


class Rename(Struct, frozen=True):
    """Replaces the record of a host volume, name and all. Only `create` runs its plugin."""

    volume: Volume
    route: Mode
    was: str  # not if it has another name by now
    if_free: bool = False


class FreeName(Struct, frozen=True):
    """Has a node let go of a name that this host volume had, which a rename does not."""

    volume: Volume
    name: str


class Deregister(Struct, frozen=True):
    volume: Volume
    # Nomad itself refuses only for the allocations that it lists.
    unless: Literal["claimed", "listed"] = "claimed"
    index: int = 0  # not if its ModifyIndex is another


class Delete(Struct, frozen=True):
    """Erases data. For CSI the ID is always a retired or a staging one, which no job names."""

    volume: Volume
    jobs_count: bool = True  # a job that only names it holds it


class TakeSnapshot(Struct, frozen=True):
    """Also asks whether it is ready. The answer goes into its record."""

    volume: Volume
    name: str
    awaited: bool = False  # a change or a person waits for it
    is_own: bool = True  # if not, Nomad sends secrets that volward does not know
    fails_cleanly: bool = True  # if not, one that has failed is never trusted
    parameters: dict[str, str] = {}


class TakeClone(Struct, frozen=True):
    """Makes the temporary clone that a backup reads."""

    volume: Volume  # the clone
    name: str
    awaited: ClassVar[bool] = True


class LastPass(Struct, frozen=True):
    """Has a backup job make its last pass, and waits for the end of that."""

    volume: Volume
    name: str
    job: JobKey
    timeout: float
    hooks: HooksRun = ""
    awaited: ClassVar[bool] = True


Shot = TakeSnapshot | TakeClone | LastPass


class TakeTogether(Struct, frozen=True):
    """Runs a take: its `before` hooks, each shot in turn, and its `after` hooks."""

    volume: Volume  # the first one
    take: Take
    shots: tuple[Shot, ...]
    busy_limit: float  # how long a plugin that is still at work is asked again, if no hook waits

    @property
    def awaited(self) -> bool:
        return self.shots[0].awaited


class RunAfter(Struct, frozen=True):
    """Runs the `after` hooks that a take owes, in the allocations that have its volumes now."""

    take: Take


class DeleteSnapshot(Struct, frozen=True):
    """Erases data, and then drops its record."""

    volume: Volume  # for its plugin, namespace and secrets; it need not exist
    name: str
    snapshot_id: str


class VetCopy(Struct, frozen=True):
    """Fails if the token may not submit jobs in the volume's namespace. Writes nothing."""

    volume: Volume


class VetUnused(Struct, frozen=True):
    """Fails if a job may have had this CSI volume's ID since a Raft index. Writes nothing."""

    volume: Volume
    since: int


class StartCopy(Struct, frozen=True):
    volume: Volume  # the new one
    job: CopyJob


class SignalCopy(Struct, frozen=True):
    volume: Volume
    job: JobKey
    signal: Signal


class EndCopy(Struct, frozen=True):
    """Stops a copy job, or purges one that has ended, with its Variable."""

    volume: Volume  # its source
    job: JobKey
    purge: bool = False
    has_variable: bool = False


class Evaluate(Struct, frozen=True):
    namespace: str
    job: str


class VetJob(Struct, frozen=True):
    """Fails unless the job can be stopped now, and started again as it is. Writes nothing."""

    job: JobKey
    version: int
    awaits_deployment: bool = True  # not one of a start that has failed
    member: Member | None = None  # where only that one is to be stopped


class StopJob(Struct, frozen=True):
    """Tags that version, so that Nomad keeps it, and stops the job. Not if it has another."""

    job: JobKey
    version: int


class HoldJob(Struct, frozen=True):
    """Tags that version, and adds one under which Nomad cannot replace the member."""

    job: JobKey
    version: int
    member: Member


class StopMember(Struct, frozen=True):
    """Stops these allocations of a held job, if all its other members are healthy."""

    job: JobKey
    member: Member
    allocations: tuple[str, ...]


class LiftHold(Struct, frozen=True):
    """Takes the hold out of a version that somebody else has made from the held one."""

    job: JobKey
    version: int  # the one before the hold
    over: int


class StartJob(Struct, frozen=True):
    """Reverts a job to a version, unless it has another than `over` by now."""

    job: JobKey
    version: int
    over: int
    stable: tuple[int, ...] = ()  # stopped versions, to which auto_revert must not go back


class ScaleJob(Struct, frozen=True):
    job: JobKey
    group: str
    count: int


class UntagJob(Struct, frozen=True):
    job: JobKey
    tag: str


SnapshotOp = TakeSnapshot | DeleteSnapshot
CopyOp = VetCopy | StartCopy | SignalCopy | LastPass | EndCopy
NameOp = Rename | FreeName
DiskOp = Create | TakeClone | Register | Update | Deregister | Delete | VetUnused
PlainOp = DiskOp | NameOp | SnapshotOp | CopyOp
VolumeOp = PlainOp | TakeTogether
JobOp = VetJob | StopJob | HoldJob | StopMember | LiftHold | StartJob | ScaleJob | UntagJob
BackupRecordOp = RecordSeries | RecordRun | RecordBackups
RecordOp = Record | RecordSnapshot | RecordTake | RecordRestart | BackupRecordOp
Op = RecordOp | VolumeOp | JobOp | RunAfter | Evaluate
NOT_READY = "NotReady"  # stands in for a code where the plugin has a snapshot that is not ready


def is_build(op: Op | None) -> bool:
    """Whether it makes a CSI disk under a staging ID."""
    return isinstance(op, Create) and op.volume.id.startswith(STAGING_PREFIX)


def is_unhurried(op: VolumeOp) -> bool:
    """Whether it is about a snapshot that neither a change nor a person waits for."""
    if isinstance(op, TakeSnapshot | TakeTogether):
        return not op.awaited
    return isinstance(op, DeleteSnapshot)


def subject_of(key: Key, ops: tuple[Op, ...]) -> Key:
    """The volume that these ops keep busy. A build leaves its volume free for other steps."""
    last = ops[-1] if ops else None
    return last.volume.key if isinstance(last, Create) and is_build(last) else key


class OpFailure(Struct, frozen=True):
    """An op that failed. The planner decides what follows from it."""

    op: Op | None  # None holds back every op, for steps that go round in a circle
    fault: Fault
    message: str
    retry_at: float = math.inf
    code: str = ""  # gRPC's, if it was the plugin that failed
    first_at: float = math.inf  # when the op first failed on the volume as it is now

    @property
    def is_busy(self) -> bool:
        """Whether it is only too early: a plugin is still at work, or Nomad on a job."""
        if isinstance(self.op, JobOp):
            must_land = isinstance(self.op, StartJob | LiftHold | ScaleJob) and self.is_unanswered
            return must_land or self.fault is Fault.WAITING
        takes_long = is_build(self.op) or isinstance(self.op, TakeSnapshot | TakeClone)
        return takes_long and self.code in ("Aborted", "DeadlineExceeded", NOT_READY)

    @property
    def is_unanswered(self) -> bool:
        return self.fault in (Fault.PASSING, Fault.UNCLEAR)

    @property
    def is_plugins_no(self) -> bool:
        """Whether the plugin has done with the call, and failed it."""
        unfinished = "", "Aborted", "DeadlineExceeded", "Canceled", "Unavailable", NOT_READY
        return self.fault is Fault.REFUSED or self.code not in unfinished


class Call(Struct, frozen=True):
    """A write that was sent and is not answered yet. Its volume gets no other meanwhile."""

    key: Key  # the volume that it is for
    op: str
    sent: float
    sender: str
    target: Key  # what it writes to, which in a swap or a rename is another ID
    before: str  # a digest of the target as it was; another means that the write has landed
    plugin_id: str = ""
    disk_name: str = ""  # of a CSI create

    @property
    def is_about_a_snapshot(self) -> bool:
        return self.op in ("takesnapshot", "taketogether", "deletesnapshot")

    @property
    def until(self) -> float:
        return self.sent + LONGEST_CALL
