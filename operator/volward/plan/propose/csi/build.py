"""The intent to build a new CSI disk under a staging ID, and what blocks that build."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import (
    Abandoned,
    Entry,
)
from volward.model.intent import Build, Intent
from volward.model.live import Live
from volward.model.secrets import masked
from volward.model.snapshot import Snapshot
from volward.model.sources import Empty, Source
from volward.model.volume import Volume, staging_id
from volward.plan import reasons
from volward.plan.backends.csi import disks, drivers, growth
from volward.plan.context import VolumeContext


def begin(
    ctx: VolumeContext, live: Live, source: Source, snapshot: Snapshot | None = None
) -> Intent:
    """Return the intent of a new build, under a fresh name: an earlier build's disk is stale."""
    now = ctx.inputs.now
    have = replace(live.volume, capacity=growth.real_size(ctx.inputs, live.volume))
    new = replace(
        masked(ctx.want), name=disks.fresh_name(ctx, have, (now, live.index)), external_id=""
    )
    if source.means == "job":
        new = replace(new, clone_id="", snapshot_id="", capacity_min=_min_size(new, have.capacity))
    elif not isinstance(source, Empty):  # guard: recreate-copies-the-data
        new = _from_snapshot(ctx, new, snapshot, have) if snapshot else _as_clone(ctx, new, have)
    return replace(
        ctx.intent("recreate", have, new, source),
        retired_id=disks.retired_id(have) if ctx.mode == "create" else "",
        discard=isinstance(source, Empty),
        build=Build(staging_id(ctx.key, new.name), now, live.index),
    )


def begin_vacant(
    ctx: VolumeContext, disk: Volume, source: Source, snapshot: Snapshot | None
) -> Intent:
    """Return the intent of a build for an ID that has no disk. The data comes from `disk`."""
    intent = begin(ctx, Live(disk), source, snapshot)
    return intent.for_vacant_id("recreate" if ctx.disk else "create")


def _as_clone(ctx: VolumeContext, new: Volume, source: Volume) -> Volume:
    least = _min_size(new, source.capacity)
    if drivers.clones_keep_their_size(ctx.inputs.plugin(source.plugin_id)):
        least = min(least, source.capacity or least)  # it is grown after the swap
    return replace(new, clone_id=source.external_id, snapshot_id="", capacity_min=least)


def _from_snapshot(ctx: VolumeContext, new: Volume, snapshot: Snapshot, have: Volume) -> Volume:
    """Base the new disk on a snapshot, whose source may have grown since it was recorded."""
    known = have, *(each.disk for each in ctx.inputs.retired_from(ctx.key))
    sizes = [each.capacity for each in known if each and each.storage == snapshot.storage]
    least = max(_min_size(new, size) for size in (snapshot.size, *sizes))
    return replace(new, clone_id="", snapshot_id=snapshot.snapshot_id, capacity_min=least)


def _min_size(new: Volume, source_size: int) -> int:
    """Return the new disk's minimum: its source's size, unless that exceeds `capacity_max`.

    Such a source was rounded up by its plugin, or is meant to shrink.
    """
    is_above = 0 < new.capacity_max < source_size
    return new.capacity_min if is_above else max(new.capacity_min, source_size)


def obstacle(ctx: VolumeContext, intent: Intent) -> Reason | None:
    """Return why the new disk's folder or name may be taken, before a copy can overwrite it."""
    assert intent.new
    old, inputs = intent.old, ctx.inputs
    new = _as_placed(intent.new, old)
    others = [old.key] if new.overlaps(old) else inputs.sharers(replace(new, id=""))
    earlier = [each for each in inputs.retired_from(ctx.key) if _may_be_the_same(ctx, each, new)]
    if earlier:  # guard: earlier-attempt-goes-first
        return reasons.retired.after_attempt(earlier[0])
    if others:  # guard: another-folder
        return reasons.csi.folder_taken(others[0])
    return None


def _as_placed(new: Volume, have: Volume) -> Volume:
    """Give a new disk the old disk's server and share, where the file names none."""
    if new.plugin_id != have.plugin_id:
        return new
    named = {"subdir", "folder", *map(str.lower, new.parameters)}
    return replace(new, context={k: v for k, v in have.context.items() if k.lower() not in named})


def _may_be_the_same(ctx: VolumeContext, retired: Entry, new: Volume) -> bool:
    """Whether the plugin may answer with an abandoned copy, which is stale and will be deleted."""
    given_up = retired.applied
    if not isinstance(retired, Abandoned) or given_up.plugin_id != new.plugin_id:
        return False
    same_folder = new.overlaps(_as_placed(given_up, new))
    return same_folder or drivers.may_confuse(
        ctx.inputs.plugin(new.plugin_id), given_up.name, new.name
    )
