"""The ops that a plan is made of, and how an op can fail."""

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
    """Writes a ledger entry. None drops the entry."""

    key: Key
    entry: Entry | None


class RecordSnapshot(Struct, frozen=True):
    """Writes the record of a snapshot. None drops the record."""

    name: str
    snapshot: Snapshot | None


class RecordTake(Struct, frozen=True):
    """Writes the record of a take. None drops the record."""

    name: str
    take: Take | None


class RecordRestart(Struct, frozen=True):
    """Writes the record of a job that volward stops. None drops the record."""

    job: JobKey
    restart: Restart | None


class RecordSeries(Struct, frozen=True):
    """Writes the record of a volume's series of backups. None drops the record."""

    volume: Key
    series: Series | None


class RecordRun(Struct, frozen=True):
    """Writes the record of a backup, restore test or prune. None drops the record."""

    name: str
    run: Run | None


class RecordBackups(Struct, frozen=True):
    """Adds to a volume's list of backups. The repository `all_in` has no others than these."""

    volume: Key
    backups: tuple[Backup, ...]
    all_in: str = ""

    def applied_to(self, listed: Sequence[Backup]) -> list[Backup]:
        """Return the new list. `verified` is carried over, since no repository records it."""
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
    unused_since: int = 0  # a Raft index; the op fails if a job may have had this ID since


class Update(Struct, frozen=True):
    """Replaces the whole record of a volume that must still be there."""

    volume: Volume
    route: Mode
    from_plugin: str = ""  # a host volume's present plugin, if the update changes that


class Rename(Struct, frozen=True):
    """Replaces a host volume's record, name and all. Only the route `create` runs its plugin."""

    volume: Volume
    route: Mode
    was: str  # the op fails if the volume has another name by now
    if_free: bool = False


class FreeName(Struct, frozen=True):
    """Makes a node release a former name of this host volume, which a rename does not do."""

    volume: Volume
    name: str


class Deregister(Struct, frozen=True):
    volume: Volume
    # Nomad itself refuses only for the allocations that it lists.
    unless: Literal["claimed", "listed"] = "claimed"
    index: int = 0  # if set, the op fails unless this is still the volume's ModifyIndex


class Delete(Struct, frozen=True):
    """Erases a disk. For CSI the ID is always a retired or a staging ID, which no job names."""

    volume: Volume
    jobs_count: bool = True  # a job that names the volume blocks this even with no allocation


class TakeSnapshot(Struct, frozen=True):
    """Takes a snapshot, or asks whether it is ready. The answer goes into its record."""

    volume: Volume
    name: str
    awaited: bool = False  # a change or a person waits for the snapshot
    is_own: bool = True  # if not, Nomad sends secrets that volward does not know
    fails_cleanly: bool = True  # if not, a snapshot whose call has failed is never trusted
    parameters: dict[str, str] = {}


class TakeClone(Struct, frozen=True):
    """Makes the temporary clone that a backup reads."""

    volume: Volume  # the clone
    name: str
    awaited: ClassVar[bool] = True


class LastPass(Struct, frozen=True):
    """Tells a backup job to make its last pass, and waits until that pass has ended."""

    volume: Volume
    name: str
    job: JobKey
    timeout: float
    hooks: HooksRun = ""
    awaited: ClassVar[bool] = True


Shot = TakeSnapshot | TakeClone | LastPass


class TakeTogether(Struct, frozen=True):
    """Runs a take: its `before` hooks, each shot in turn, and its `after` hooks."""

    volume: Volume  # the take's first volume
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
    """Erases a snapshot's data, and then drops the snapshot's record."""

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
    volume: Volume  # the new volume
    job: CopyJob


class SignalCopy(Struct, frozen=True):
    volume: Volume
    job: JobKey
    signal: Signal


class EndCopy(Struct, frozen=True):
    """Stops a copy job, or purges an ended copy job together with its Variable."""

    volume: Volume  # the job's source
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
    awaits_deployment: bool = True  # False for the deployment of a start that has failed
    member: Member | None = None  # set if only this member is to be stopped


class StopJob(Struct, frozen=True):
    """Tags the job's version, so that Nomad keeps it, and stops the job if it has no newer one."""

    job: JobKey
    version: int


class HoldJob(Struct, frozen=True):
    """Tags the job's version, and adds a version under which Nomad cannot replace the member."""

    job: JobKey
    version: int
    member: Member


class StopMember(Struct, frozen=True):
    """Stops these allocations of a held job, if all its other members are healthy."""

    job: JobKey
    member: Member
    allocations: tuple[str, ...]


class LiftHold(Struct, frozen=True):
    """Takes the hold out of a job version that somebody else has made from the held version."""

    job: JobKey
    version: int  # the job's version before the hold
    over: int


class StartJob(Struct, frozen=True):
    """Reverts a job to `version`, unless its current version is no longer `over`."""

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
    """Whether the op creates a CSI disk under a staging ID."""
    return isinstance(op, Create) and op.volume.id.startswith(STAGING_PREFIX)


def is_background(op: VolumeOp) -> bool:
    """Whether the op takes or deletes a snapshot that neither a change nor a person waits for."""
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
        """Whether the op only came too early: a plugin is still at work, or Nomad on a job."""
        if isinstance(self.op, JobOp):
            must_land = isinstance(self.op, StartJob | LiftHold | ScaleJob) and self.is_unanswered
            return must_land or self.fault is Fault.WAITING
        takes_long = is_build(self.op) or isinstance(self.op, TakeSnapshot | TakeClone)
        return takes_long and self.code in ("Aborted", "DeadlineExceeded", NOT_READY)

    @property
    def is_unanswered(self) -> bool:
        return self.fault in (Fault.PASSING, Fault.UNCLEAR)

    @property
    def is_plugin_failure(self) -> bool:
        """Whether the plugin has finished the call, and answered with a failure."""
        unfinished = "", "Aborted", "DeadlineExceeded", "Canceled", "Unavailable", NOT_READY
        return self.fault is Fault.REFUSED or self.code not in unfinished


class Call(Struct, frozen=True):
    """A write that was sent and has no answer yet. Its volume gets no other write meanwhile."""

    key: Key  # the volume that the call is for
    op: str
    sent: float
    sender: str
    target: Key  # what the call writes to, which in a swap or a rename is another ID
    before: str  # a digest of the target as it was; another means that the write has landed
    plugin_id: str = ""
    disk_name: str = ""  # of a CSI create

    @property
    def is_about_a_snapshot(self) -> bool:
        return self.op in ("takesnapshot", "taketogether", "deletesnapshot")

    @property
    def until(self) -> float:
        return self.sent + LONGEST_CALL
