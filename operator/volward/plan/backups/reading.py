"""How a backup job reads a volume's data, and what keeps a backup from beginning."""

from collections.abc import Collection

from volward.model.backup_run import BackupRun, Method, Part
from volward.model.decision import Reason
from volward.model.secrets import is_masked
from volward.model.usage import Claim
from volward.plan import reasons
from volward.plan.backends.csi import seed
from volward.plan.backups import steps
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.rules import backup_looks, batch, copy_job, copy_mounts


def users(ctx: VolumeContext) -> list[Claim]:
    """Return the claims of jobs that may write to the volume. Sticky claims outlast their jobs."""
    return (
        [each for each in copy_job.users(ctx, ctx.live) if each.kind != "sticky"]
        if ctx.live
        else []
    )


def method(ctx: VolumeContext, *, stops_jobs: bool, no_seed: str = "") -> Method | Reason:
    """Choose how a backup reads the volume: from a snapshot, from a clone, or directly.

    A still image is best, and a snapshot pauses the service for less time than a clone.
    """
    live = ctx.live
    if live is None:
        return reasons.backups.NOT_IN_NOMAD
    have = live.volume
    if copy_mounts.is_block_device(have):
        return reasons.backups.BLOCK_DEVICE
    if have.type == "csi" and (down := ctx.plugin_down(have.plugin_id)):
        return reasons.backups.due_and(down)
    plugin = ctx.inputs.plugin(have.plugin_id)
    has_secrets = (
        not (is_masked(ctx.want) and ctx.key not in ctx.inputs.specs) and ctx.seal is not None
    )
    if seed.can_have_seed(ctx, have) and (plugin.can_snapshot or plugin.can_clone) and not no_seed:
        if not (has_secrets or ctx.inputs.policy.dry_run):
            return reasons.backups.due_and(reasons.snapshots.NEEDS_ITS_FILE)
        return "snapshot" if plugin.can_snapshot else "clone"
    if not (claims := users(ctx)):
        return "alone"
    if copy_mounts.beside_its_writer(ctx.inputs, live):
        return "live"
    return "alone" if stops_jobs else reasons.backups.unreadable_in_use(claims, no_seed)


def obstacle(inputs: PlanInputs, run: BackupRun, changing: Collection[str]) -> Reason | None:
    """Return why a run cannot begin now. `changing` has the disks that an edit is at work on."""
    if not inputs.policy.copy_image:
        return reasons.backups.NO_IMAGE
    found = (_part_obstacle(inputs, run, part, changing) for part in run.parts)
    return next(filter(None, found), None) or freeze_or_window(inputs, run)


def freeze_or_window(inputs: PlanInputs, run: BackupRun) -> Reason | None:
    """Return why the time is wrong for a run to begin, or to stop its job."""
    if inputs.freeze and (run.stops_jobs or not run.is_manual):
        return reasons.frozen(inputs.freeze)
    for part in (each for each in run.parts if each.stop_jobs):
        ctx = steps.context(inputs, part.key)
        window = ctx.settings.window if ctx and users(ctx) else None
        if window and (opens := window.opening(inputs.now)) > inputs.now:  # guard: backup-window
            return reasons.backups.outside_window(opens)
    return None


def _part_obstacle(
    inputs: PlanInputs, run: BackupRun, part: Part, changing: Collection[str]
) -> Reason | None:
    ctx = steps.context(inputs, part.key)
    if ctx is None or ctx.live is None:
        return reasons.backups.NOT_IN_NOMAD
    if not backup_looks.is_listed(inputs, ctx.spec):
        return backup_looks.pending(inputs, ctx.spec)
    if part.backup.volume not in inputs.backups.series:
        return reasons.backups.due_and(reasons.snapshots.NEEDS_ITS_FILE)
    if part.disk in changing:
        return reasons.backups.AFTER_CHANGE
    how = method(ctx, stops_jobs=run.stops_jobs, no_seed=run.no_seed)
    if isinstance(how, Reason):
        return how
    no_node = batch.no_node(inputs, ctx.live.volume)
    return no_node and reasons.backups.due_and(no_node)
