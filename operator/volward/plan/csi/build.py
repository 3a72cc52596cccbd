"""Making a new disk under a staging ID, while any old disk keeps the real one."""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.errors import Fault
from volward.model.ledger import Build, Entry, Intent, Obstacle, Refusal
from volward.model.live import Live
from volward.model.ops import Create, Op, Record
from volward.model.secrets import Seal, masked
from volward.model.snapshot import Snapshot
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks, drivers, growth
from volward.plan.rules import copy_job

RETRY_AFTER = 3600.0


def begin(
    ctx: VolumeContext,
    live: Live,
    *,
    discard: bool = False,
    snapshot: Snapshot | None = None,
    restore_from: str = "",
    by_job: bool = False,
) -> Intent:
    """A new attempt. Its name is one that no earlier attempt had, whose disk would be stale."""
    now = ctx.inputs.now
    have = replace(live.volume, capacity=growth.real_size(ctx.inputs, live.volume))
    new = replace(
        masked(ctx.want), name=disks.fresh_name(ctx, have, (now, live.index)), external_id=""
    )
    if by_job:
        new = replace(new, clone_id="", snapshot_id="", capacity_min=_least(new, have.capacity))
    elif not discard:  # guard: recreate-copies-the-data
        new = _from_snapshot(ctx, new, snapshot, have) if snapshot else _as_clone(ctx, new, have)
    return Intent(
        "recreate",
        have,
        new,
        "create",
        ctx.seal or Seal(),
        disks.retired_id(have) if ctx.mode == "create" else "",
        discard,
        disks.request(ctx),
        build=Build(disks.staging_id(ctx.key, new.name), now, live.index, by_job),
        restore_from=restore_from,
    )


def begin_vacant(
    ctx: VolumeContext,
    source: Volume,
    snapshot: Snapshot | None,
    restore_from: str = "",
    *,
    by_job: bool = False,
) -> Intent:
    """An attempt for an ID that no disk has."""
    intent = begin(ctx, Live(source), snapshot=snapshot, restore_from=restore_from, by_job=by_job)
    return intent.for_vacant_id("recreate" if ctx.disk else "create")


def _as_clone(ctx: VolumeContext, new: Volume, source: Volume) -> Volume:
    least = _least(new, source.capacity)
    if drivers.clones_keep_their_size(ctx.inputs.plugin(source.plugin_id)):
        least = min(least, source.capacity or least)  # it is grown after the swap
    return replace(new, clone_id=source.external_id, snapshot_id="", capacity_min=least)


def _from_snapshot(ctx: VolumeContext, new: Volume, snapshot: Snapshot, have: Volume) -> Volume:
    """Its source may have grown between the record of it and the plugin's taking it."""
    known = have, *(each.disk for each in ctx.inputs.retired_from(ctx.key))
    sizes = [each.capacity for each in known if each and each.storage == snapshot.storage]
    least = max(_least(new, size) for size in (snapshot.size, *sizes))
    return replace(new, clone_id="", snapshot_id=snapshot.snapshot_id, capacity_min=least)


def _least(new: Volume, source_size: int) -> int:
    """No smaller than its source, unless that was rounded up, or is to shrink."""
    is_above = 0 < new.capacity_max < source_size
    return new.capacity_min if is_above else max(new.capacity_min, source_size)


def obstacle(ctx: VolumeContext, intent: Intent) -> Reason | None:
    """A copy would overwrite what is in its folder before it could be checked."""
    assert intent.new
    old, inputs = intent.old, ctx.inputs
    new = _as_placed(intent.new, old)
    others = [old.key] if new.overlaps(old) else inputs.sharers(replace(new, id=""))
    earlier = [each for each in inputs.retired_from(ctx.key) if _may_be_the_same(ctx, each, new)]
    if earlier:  # guard: earlier-attempt-goes-first
        return reasons.csi.after_attempt(earlier[0])
    if others:  # guard: another-folder
        return reasons.csi.folder_taken(others[0])
    return None


def _as_placed(new: Volume, have: Volume) -> Volume:
    """Where the file names no server or share, a new disk gets those of the old."""
    if new.plugin_id != have.plugin_id:
        return new
    named = {"subdir", "folder", *map(str.lower, new.parameters)}
    return replace(new, context={k: v for k, v in have.context.items() if k.lower() not in named})


def _may_be_the_same(ctx: VolumeContext, retired: Entry, new: Volume) -> bool:
    """Whether the plugin may answer with a given-up copy, which is stale and will be deleted."""
    given_up = retired.applied
    if not retired.is_attempt or given_up.plugin_id != new.plugin_id:
        return False
    same_folder = new.overlaps(_as_placed(given_up, new))
    return same_folder or drivers.may_confuse(
        ctx.inputs.plugin(new.plugin_id), given_up.name, new.name
    )


def is_stale(intent: Intent, old: Live) -> bool:
    """Whether a job may have written to the old disk since the copy began."""
    if intent.build is None or not intent.copies or intent.by_job:
        return False  # a copy job's own claim moves the index, so it has other proof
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
    if waiting := ctx.wait_for_plugin(intent.new.plugin_id, intent.action, changes):
        return waiting
    create = Create(replace(disks.registration(ctx, intent.new), id=intent.build.staging_id))
    failure, by_plugin = ctx.failure(create, *Fault), intent.fills and not intent.by_job
    timed_out = failure and failure.is_busy and ctx.inputs.now >= intent.build.since + timeout
    if failure and failure.fault is Fault.REFUSED and _source_has_grown(ctx, intent):
        return step(ctx, intent, Record(ctx.key, entry.copy_went_stale().nothing_built()))
    if failure and (timed_out or failure.fault in disks.DEFINITE):
        message = reasons.csi.timed_out(failure, timeout) if timed_out else failure.message
        passing = failure.fault is Fault.NO_ROOM
        refused: Obstacle = "not_copied" if intent.new.clone_id else "not_restored"
        failed = entry.swap_failed(
            message, passing=passing, obstacle=refused if by_plugin and not passing else ""
        )
        if failure.fault in (Fault.REFUSED, Fault.NO_ROOM):
            failed = failed.nothing_built()
        return step(ctx, intent, Record(ctx.key, failed))
    if not by_plugin and not (failure and failure.is_busy):
        return step(ctx, intent, create)
    reason = reasons.csi.copying(intent, failure)
    if failure and failure.is_busy:
        return ctx.decide(intent.action, reason, changes=changes)
    return ctx.decide(intent.action, reason, create, changes=changes)


def _source_has_grown(ctx: VolumeContext, intent: Intent) -> bool:
    """The source of a `clone_from` lives on, and no copy may be smaller than it."""
    source = ctx.inputs.cluster.one(intent.old.key) if intent.vacant else None
    return source is not None and growth.real_size(ctx.inputs, source.volume) > intent.old.capacity


def given_up(ctx: VolumeContext, entry: Entry) -> Record | None:
    """The new disk gets an entry of its own before the intent forgets it."""
    assert entry.intent
    key, new = entry.staging_key, entry.intent.new
    if key is None and new and entry.intent.creates and not entry.intent.failure:
        # The first release may have asked for it under the real ID.
        key = ctx.key._replace(id=disks.staging_id(ctx.key, new.name))
    if key is None or new is None or key in ctx.inputs.ledger.entries:
        return None
    attempt = entry.attempt_given_up(replace(new, id=key.id), ctx.inputs.now)
    return Record(key, attempt)  # guard: attempt-is-remembered


def undone(ctx: VolumeContext, entry: Entry) -> Entry:
    """The entry without its intent. A failure is remembered, so that it is not tried for ever."""
    intent, refusal = entry.intent, None
    if intent and intent.failure:
        until = ctx.inputs.now + RETRY_AFTER if intent.passing else None
        seal = ctx.seal or Seal()
        asked = copy_job.asked(ctx, ctx.file_digest, intent.obstacle)
        refusal = Refusal(asked, intent.failure, seal, until, intent.obstacle)
    return entry.swap_undone().refused(refusal)
