"""The intent to make a new CSI disk under a staging ID, and what speaks against beginning that."""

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
    """A new attempt. Its name is one that no earlier attempt had, whose disk would be stale."""
    now = ctx.inputs.now
    have = replace(live.volume, capacity=growth.real_size(ctx.inputs, live.volume))
    new = replace(
        masked(ctx.want), name=disks.fresh_name(ctx, have, (now, live.index)), external_id=""
    )
    if source.means == "job":
        new = replace(new, clone_id="", snapshot_id="", capacity_min=_least(new, have.capacity))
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
    """An attempt for an ID that no disk has. `disk` is the one that the data comes from."""
    intent = begin(ctx, Live(disk), source, snapshot)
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
        return reasons.retired.after_attempt(earlier[0])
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
    if not isinstance(retired, Abandoned) or given_up.plugin_id != new.plugin_id:
        return False
    same_folder = new.overlaps(_as_placed(given_up, new))
    return same_folder or drivers.may_confuse(
        ctx.inputs.plugin(new.plugin_id), given_up.name, new.name
    )
