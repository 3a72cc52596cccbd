"""Filling a new disk from a backup with a batch job, for either type of volume.

The old disk is not read, so the job that uses the volume runs on until the swap.
"""

from msgspec.structs import replace

from volward.model.backup import Backup
from volward.model.backup_order import Restore
from volward.model.copy_job import CopyJob, CopyRun, JobKey
from volward.model.decision import Reason
from volward.model.entry import Contents, Replacing
from volward.model.live import Live
from volward.model.ops import Op, Record, StartCopy
from volward.model.progress import TOO_SMALL, Progress
from volward.model.volume import Volume
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import batch, copy_job, copy_mounts
from volward.plan.rules.batch import Failure


def job(ctx: VolumeContext, key: JobKey, order: Restore, target: Volume) -> CopyJob | Reason:
    """Return the job that restores a backup onto `target`, or why no such job can run.

    The job's mount formats the new disk, perhaps before the volume's own job is submitted.
    """
    have = ctx.disk or ctx.want
    mount = copy_mounts.of_target(ctx, have, target)
    if target.type == "csi" and not (mount.fs_type or target.fs_type):
        mount = replace(mount, fs_type=order.backup.fs_type)
    placed = batch.job_on(ctx.inputs, key, mount)
    if isinstance(placed, Reason):
        return placed
    privilege = copy_mounts.privilege(ctx.inputs, have)
    return replace(placed, target=mount, order=order, privilege=privilege)


def order_for(ctx: VolumeContext, backup: Backup, *, is_test: bool = False) -> Restore:
    """Return the restore order, with the file's present credentials for its own repository."""
    own = ctx.spec.repository
    is_own = own is not None and own.url == backup.repository.url
    return Restore(own if own and is_own else backup.repository, backup, is_test)


def advance(ctx: VolumeContext, entry: Replacing, target: Live) -> Proposal | None:
    """Return the restore's next step, or None once the new disk is filled and unclaimed."""
    inputs, build, backup = ctx.inputs, entry.build, entry.intent.backup
    assert backup
    key = JobKey(ctx.key.namespace, f"{entry.copy_family}restore{build.run}")
    runs = inputs.copy_runs.get(entry.key, ())
    is_leftover = not isinstance(runs, tuple) or any(each.key != key for each in runs)
    if build.verified or is_leftover:
        return copy_job.end(ctx, entry) or (_step(ctx, entry) if _is_held(ctx, target) else None)

    def make() -> CopyJob | Reason:
        if _is_held(ctx, target) or target.state != "ready":
            return reasons.backups.restoring(build, inputs.now + batch.LOOK_EVERY)
        return job(ctx, key, order_for(ctx, backup), target.volume)

    match batch.state_of(inputs, ctx.key, key, build.since, make):
        case CopyRun(state="succeeded", progress=progress):
            files = progress.files if progress and progress.files is not None else backup.files
            filled = entry.copied(Contents("", files, backup.size, inputs.now))
            done = filled.run_again(verified=backup.snapshot_id)
            return _step(ctx, entry, Record(ctx.key, done))
        case CopyRun(progress=progress):
            return _step(ctx, entry, progress=progress)
        case StartCopy() as start:
            return _step(ctx, entry, start)
        case Failure() as failure:
            return _step(ctx, entry, Record(ctx.key, _after_failure(entry, failure)))
        case Reason() as reason:
            waiting = ctx.propose(edits.of_swap(entry.intent), reason)
            return replace(waiting, progress=Progress("measuring"))


def _after_failure(entry: Replacing, failure: Failure) -> Replacing:
    if not failure.is_final and entry.build.failures + 1 < batch.FAILURES:
        return entry.run_again(failed=True)
    message = reasons.backups.not_restored(failure.message)
    if failure.exit_code == TOO_SMALL:
        return entry.swap_failed(message, obstacle="too_small")
    return entry.swap_failed(message, passing=True, obstacle="job_failed")


def _is_held(ctx: VolumeContext, target: Live) -> bool:
    return bool(ctx.usage.holders(target.volume, target.allocations))


def _step(
    ctx: VolumeContext, entry: Replacing, *ops: Op, progress: Progress | None = None
) -> Proposal:
    reason = reasons.backups.restoring(entry.build, ctx.inputs.now + batch.LOOK_EVERY)
    ctx = ctx.noting(progress.text) if progress else ctx
    step = ctx.propose(edits.of_swap(entry.intent), reason, *ops)
    return replace(step, progress=progress or Progress("measuring"))
