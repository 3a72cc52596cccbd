"""Making a recreate's new disk under a staging ID, while the old disk keeps the real one."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.ledger import Build, Entry, Intent
from volward.model.live import Live
from volward.model.ops import Create, Op, Record
from volward.model.secrets import Seal, masked
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks, drivers


def begin(ctx: VolumeContext, live: Live, *, discard: bool) -> Intent:
    """A new attempt. Its name is one that no earlier attempt had, whose disk would be stale."""
    have, now = live.volume, ctx.inputs.now
    new = new_disk(ctx, have, disks.fresh_name(ctx, have, (now, live.index)), discard=discard)
    return Intent(
        "recreate",
        have,
        new,
        "create",
        ctx.seal or Seal(),
        disks.retired_id(have) if ctx.mode == "create" else "",
        discard,
        disks.request(ctx),
        build=Build(disks.staging_id(ctx.key, new.name), now, live.index),
    )


def new_disk(ctx: VolumeContext, have: Volume, name: str, *, discard: bool) -> Volume:
    new = replace(masked(ctx.want), name=name, external_id="")
    if discard:  # guard: recreate-copies-the-data
        return new
    least = max(new.capacity_min, have.capacity)  # a copy cannot be smaller than its source
    if 0 < new.capacity_max < have.capacity:
        least = new.capacity_min  # the plugin rounded the source above the maximum
    elif drivers.clones_keep_their_size(ctx.inputs.plugin(have.plugin_id)):
        least = have.capacity or least  # it is grown after the swap
    return replace(new, clone_id=have.external_id, snapshot_id="", capacity_min=least)


def is_stale(intent: Intent, old: Live) -> bool:
    """Whether a job may have written to the old disk since the copy began."""
    if intent.build is None or not intent.copies:
        return False
    return bool(old.allocations) or old.index != intent.build.source_index  # guard: stale-copy


def decide(ctx: VolumeContext, entry: Entry, staged: Live | None) -> Decision | None:
    """None once the new disk is there, and is really new."""
    intent = entry.intent
    assert intent
    if staged is None:
        return _create(ctx, entry, intent)
    have = staged.volume
    if have.overlaps(intent.old) or ctx.inputs.sharers(have):  # guard: new-disk-is-new
        failed = entry.swap_failed(reasons.csi.answered_with(have), obstacle="not_new")
        return step(ctx, intent, Record(ctx.key, failed))
    return None


def step(ctx: VolumeContext, intent: Intent, *ops: Op) -> Decision:
    changes = disks.swap_changes(intent)
    return ctx.decide(intent.action, reasons.csi.swap(intent), *ops, changes=changes)


def _create(ctx: VolumeContext, entry: Entry, intent: Intent) -> Decision:
    assert intent.new
    assert intent.build
    changes, timeout = disks.swap_changes(intent), ctx.inputs.policy.copy_timeout
    if waiting := ctx.wait_for_plugin(intent.new.plugin_id, "recreate", changes):
        return waiting
    create = Create(replace(disks.registration(ctx, intent.new), id=intent.build.staging_id))
    failure = ctx.failure(create, *Fault)
    timed_out = failure and failure.is_busy and ctx.inputs.now >= intent.build.since + timeout
    if failure and (timed_out or failure.fault in disks.DEFINITE):
        message = reasons.csi.timed_out(failure, timeout) if timed_out else failure.message
        passing = failure.fault is Fault.NO_ROOM
        obstacle = intent.copies and not passing
        failed = entry.swap_failed(
            message, passing=passing, obstacle="not_copied" if obstacle else ""
        )
        if failure.fault in (Fault.REFUSED, Fault.NO_ROOM):
            failed = failed.nothing_built()
        return step(ctx, intent, Record(ctx.key, failed))
    if not intent.copies and not (failure and failure.is_busy):
        return step(ctx, intent, create)
    reason = reasons.csi.copying(intent, failure)
    if failure and failure.is_busy:
        return ctx.decide("recreate", reason, changes=changes)
    return ctx.decide("recreate", reason, create, changes=changes)
