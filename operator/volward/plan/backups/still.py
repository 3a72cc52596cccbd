"""The still image for a backup: the take between its hooks, and the disk made from that take."""

from msgspec.structs import replace

from volward.model.backup_run import BackupRun, Part
from volward.model.decision import Reason
from volward.model.live import Live
from volward.model.ops import (
    LastPass,
    Op,
    Record,
    RecordRun,
    RecordSnapshot,
    RecordTake,
    Shot,
    TakeClone,
    TakeTogether,
)
from volward.model.snapshot import Snapshot
from volward.model.take import Take
from volward.model.volume import Volume, digest, staging_id
from volward.plan import reasons
from volward.plan.backends.csi import disks, seed
from volward.plan.backups import steps
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules.batch import Failure
from volward.plan.snapshots import steps as snapshot_steps
from volward.plan.snapshots import takes

Volumes = dict[Part, VolumeContext]  # in the order of the run's parts, each with a live volume


def job_role(run: BackupRun, part: Part) -> str:
    return f"backup{run.parts.index(part) + 1}"


def seed_name(run: BackupRun, part: Part) -> str:
    """Name a temporary disk uniquely in its first characters, since some plugins cut names."""
    return f"vw{digest(run.attempt, part.key)}-seed"


def with_seed_id(run: BackupRun, part: Part) -> Part:
    seed_id = staging_id(part.key, seed_name(run, part)) if part.has_seed else ""
    return replace(part, seed_id=seed_id)


def begin(inputs: PlanInputs, run: BackupRun, volumes: Volumes) -> Proposal:
    """Run the hooks and take the images. A job that is stopped, or absent, needs no hook."""
    hooked = (p for p in run.parts if p.method != "alone" and not run.stops_jobs)
    hooks = tuple((each.key, each.hooks) for each in hooked if each.hooks)
    parts = [each for each in run.parts if hooks or each.has_seed]
    if not parts:
        return steps.record(run.after_take(inputs.now, ""))
    names, keys = tuple(map(run.snapshot_name, parts)), tuple(each.key for each in parts)
    take = Take(snapshots=names, volumes=keys, kind="backup", began=inputs.now).opened(hooks)
    snapshots = [_snapshot(run, p, volumes[p]) for p in parts if p.method == "snapshot"]
    op = takes.in_the_way(inputs, take, snapshots) or _op(inputs, run, volumes, take)
    if isinstance(op, Reason):
        is_soon = op.settling and inputs.now < run.since + inputs.policy.copy_timeout
        return (
            steps.wait(inputs, run, op.text)
            if is_soon
            else steps.failed(inputs, run, Failure(op.text))
        )
    # The run comes first, or after a crash it would take over the images of a spoiled take.
    records: list[Op] = [RecordRun(run.name, replace(run, take=take.name))]
    records.append(RecordTake(take.name, take))
    records += (RecordSnapshot(each.name, each) for each in snapshots)
    records += (
        _record_seed(volumes[p], _clone(run, p, volumes[p])) for p in parts if p.method == "clone"
    )
    return Proposal(take.key, KEEP, reasons.backups.STEP, (*records, op))


def under_way(inputs: PlanInputs, run: BackupRun, volumes: Volumes | None) -> Proposal:
    """Return the step of a run whose take has begun, and is not known to have succeeded."""
    take = inputs.snapshots.takes.get(run.take)
    if take and take.is_open:
        # A queued take goes on only while each plan has it.
        op = (
            _op(inputs, run, volumes, take)
            if volumes and run.take in inputs.running_takes
            else None
        )
        if isinstance(op, TakeTogether):
            return Proposal(take.key, KEEP, reasons.backups.STEP, (op,))
        return steps.wait(inputs, run, reasons.snapshots.after_take(take).text)
    if not (take and take.error):
        return steps.failed(inputs, run, Failure(reasons.backups.CUT_OFF, is_final=False))
    is_plugin_error = not take.by_hook and all(each.has_seed for each in run.parts)
    return (
        without_seed(inputs, run, take.error)
        if is_plugin_error
        else steps.failed(inputs, run, Failure(take.error))
    )


def without_seed(inputs: PlanInputs, run: BackupRun, error: str) -> Proposal:
    """Fail this attempt, and have the next read the volume itself if it can."""
    return steps.failed(inputs, replace(run, no_seed=error[:300]), Failure(error))


def disk(inputs: PlanInputs, run: BackupRun, part: Part, ctx: VolumeContext) -> Live | Proposal:
    """Return the temporary disk that a part's job reads, or the next step towards it."""
    assert ctx.live
    recorded = inputs.ledger.entries.get(part.key._replace(id=part.seed_id))
    if recorded is None:
        return _from_snapshot(inputs, run, part, ctx)
    if part.method == "clone" and not inputs.cluster.one(recorded.key):
        # A new clone would hold the data of another moment.
        return steps.failed(inputs, run, Failure(reasons.backups.IMAGE_IS_GONE, is_final=False))
    match made := seed.make(ctx, run.key, recorded.applied, ctx.live.volume, run.since):
        case Live():
            return made
        case Failure():
            return without_seed(inputs, run, made.message)
        case Reason():
            return steps.towards(inputs, run, made)
        case _:
            return steps.step(run, made) if made else steps.wait(inputs, run)


def _from_snapshot(inputs: PlanInputs, run: BackupRun, part: Part, ctx: VolumeContext) -> Proposal:
    snapshot = inputs.snapshots.named.get(run.snapshot_name(part))
    if snapshot is None or snapshot.spoiled or snapshot.deleting:
        return steps.failed(inputs, run, Failure(reasons.backups.IMAGE_IS_GONE, is_final=False))
    if trouble := inputs.snapshot_trouble(snapshot):
        return without_seed(inputs, run, trouble)
    if not snapshot.ready:
        return steps.wait(inputs, run, reasons.snapshots.awaited(snapshot).text)
    request = replace(_request(run, part, ctx), snapshot_id=snapshot.snapshot_id)
    return steps.step(run, _record_seed(ctx, request))


def _op(inputs: PlanInputs, run: BackupRun, volumes: Volumes, take: Take) -> TakeTogether | Reason:
    shots = []
    for part in (each for each in run.parts if each.key in take.volumes):
        shot = _shot(run, part, volumes[part], take)
        if isinstance(shot, Reason):
            return shot
        shots.append(shot)
    return TakeTogether(shots[0].volume, take, tuple(shots), inputs.policy.copy_timeout)


def _shot(run: BackupRun, part: Part, ctx: VolumeContext, take: Take) -> Shot | Reason:
    name = run.snapshot_name(part)
    if part.method == "snapshot":
        return snapshot_steps.shot(ctx.inputs, _snapshot(run, part, ctx))
    if part.method == "clone":
        return TakeClone(seed.as_sent(ctx, _clone(run, part, ctx)), name)
    assert ctx.live
    return LastPass(ctx.live.volume, name, run.job(job_role(run, part)), take.timeout)


def _snapshot(run: BackupRun, part: Part, ctx: VolumeContext) -> Snapshot:
    assert ctx.live
    new = disks.new_snapshot(ctx.inputs, part.key, ctx.live.volume, "copy")
    return replace(new, name=run.snapshot_name(part))


def _clone(run: BackupRun, part: Part, ctx: VolumeContext) -> Volume:
    return replace(_request(run, part, ctx), clone_id=part.disk)


def _request(run: BackupRun, part: Part, ctx: VolumeContext) -> Volume:
    assert ctx.live
    return seed.request(ctx, ctx.live.volume, seed_name(run, part))


def _record_seed(ctx: VolumeContext, request: Volume) -> Record:
    """Record a temporary disk as abandoned, so that it is deleted once no run names it."""
    assert ctx.entry
    return Record(request.key, ctx.entry.attempt_given_up(request, ctx.inputs.now))
