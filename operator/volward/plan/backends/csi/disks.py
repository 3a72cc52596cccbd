"""What several actions need to know of a CSI disk."""

from msgspec.structs import replace

from volward.model.decision import Change
from volward.model.errors import Fault
from volward.model.secrets import MASK, is_masked
from volward.model.snapshot import Snapshot
from volward.model.take import Kind
from volward.model.volume import RETIRED_PREFIX, Key, Mode, Volume, digest, readable
from volward.plan import fields
from volward.plan.backends.csi import drivers, growth
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.rules import sizes

DEFINITE = (Fault.REFUSED, Fault.GONE, Fault.NO_ROOM)


def retired_id(disk: Volume) -> str:
    return f"{RETIRED_PREFIX}{readable(disk.id)}-{digest(disk.key, disk.storage)}"


def is_ambiguous(want: Volume) -> bool:
    """Whether the file could mean create or register: its `external_id` only repeats its `id`.

    People write this for both commands, and `nomad volume create` ignores it.
    """
    return want.external_id == want.id and not want.context


def inferred_mode(ctx: VolumeContext) -> Mode:
    plugin = ctx.inputs.plugin(ctx.want.plugin_id)
    if not ctx.settings.mode and not plugin.trouble and not plugin.can_create:
        return "register"
    return ctx.spec.declared_mode


def sizing(ctx: VolumeContext, have: Volume) -> sizes.Sizing:
    want = fields.ignoring(ctx.want, have, ctx.settings.ignore)
    return growth.sizing(ctx.inputs, have, sizes.csi(want, have, ctx.inputs.plugin(have.plugin_id)))


def fixed_changes(ctx: VolumeContext, have: Volume, *, exact: bool = False) -> list[Change]:
    """Return where the file differs from a disk in fields that cannot change in place."""
    changes = fields.fixed_changes(have, ctx.want, exact=exact)
    if not changes:
        return changes
    skipped = set(ctx.settings.ignore)
    if ctx.mode == "create":
        skipped.add("external_id")
    # A member that was made by hand keeps its name, until the set's name is edited.
    name_edited = ctx.entry and ctx.entry.applied.name != ctx.want.name
    if ctx.spec.member_of and not name_edited:
        skipped.add("name")
    if ctx.mode == "register" or _is_unformatted(ctx, have):
        skipped.add("mount_options")  # for storage of the user's, fs_type only says what it has
    return [change for change in changes if change.setting not in skipped]


def _is_unformatted(ctx: VolumeContext, have: Volume) -> bool:
    """Whether a disk is still empty, as volward made it. Any claim or update raises its index."""
    live, entry = ctx.live, ctx.entry
    if live is None or entry is None or not entry.holds(have):
        return False
    had_data = have.clone_id or have.snapshot_id or entry.made_as or entry.restores
    return not had_data and live.created_index == live.index == entry.index


def fixed_fields(volume: Volume) -> list[object]:
    return [getattr(volume, field) for field in fields.FIXED["csi"].values()]


def discarded_match(ctx: VolumeContext, have: Volume) -> str:
    """Return the retired ID of a discarded disk that the file describes again, as on a revert."""
    for entry in ctx.inputs.retired_from(ctx.key):
        discarded = entry.retirement.expires is not None
        if discarded and not fixed_changes(ctx, entry.applied, exact=True):
            return entry.key.id if fixed_changes(ctx, have, exact=True) else ""
    return ""


def new_snapshot(inputs: PlanInputs, volume: Key, source: Volume, kind: Kind) -> Snapshot:
    kept = drivers.kept_on_restore(inputs.plugin(source.plugin_id), source)
    return Snapshot.of(volume, source, kind, inputs.now, kept)


def snapshots_at_stake(ctx: VolumeContext, volume: Key, disk: Volume) -> list[Snapshot]:
    """Return the volume's snapshots that the plugin may delete together with this disk."""
    if drivers.snapshots_outlive_their_disk(ctx.inputs.plugin(disk.plugin_id)):
        return []
    return [each for each in ctx.inputs.snapshots.of_disk(volume, disk) if each.kind != "copy"]


def registration(ctx: VolumeContext, disk: Volume) -> Volume:
    """Return a known disk as it is registered, with the file's secrets and mount flags."""
    file = ctx.inputs.secrets.resolve(file_for(ctx, disk))
    return replace(disk, id=ctx.key.id, secrets=file.secrets, mount_flags=file.mount_flags)


def as_built(new: Volume) -> Volume:
    """Lower a new disk's `capacity_min` to what it got. Some plugins keep the source's size.

    Nomad expands a disk only for a size that it has not been asked for before.
    """
    is_short = 0 < new.capacity < new.capacity_min  # guard: short-copy-is-grown
    return replace(new, capacity_min=new.capacity) if is_short else new


def file_for(ctx: VolumeContext, disk: Volume) -> Volume:
    """Return the file whose secrets and mount flags a disk gets, never another plugin's."""
    if disk.plugin_id == ctx.want.plugin_id:  # guard: secrets-stay-with-their-plugin
        return ctx.want
    former = ctx.inputs.ledger.entries.get(ctx.spec.former_key or ctx.key)
    entries = (ctx.entry, former, *reversed(ctx.inputs.retired_from(ctx.key)))
    last = next((e for e in entries if e and e.applied.plugin_id == disk.plugin_id), None)
    if last is None:
        return replace(disk, secrets={}, mount_flags=())
    if is_masked(last.applied) and last.seal == ctx.seal:
        return ctx.want  # the digests show that the file has the same secrets
    secrets = {name: value for name, value in last.applied.secrets.items() if value != MASK}
    flags = tuple(flag for flag in last.applied.mount_flags if flag != MASK)
    return replace(last.applied, secrets=secrets, mount_flags=flags)


def fresh_name(ctx: VolumeContext, old: Volume, unique: tuple[float, ...] = ()) -> str:
    """Return a name that no disk has, since plugins key their storage by name."""
    want = ctx.want
    stem = want.name or fields.plain_name(old.name) or want.id
    attempt = 0
    while True:
        name = f"{stem}-vw{digest(old.storage, fixed_fields(want), attempt, *unique)}"
        if not ctx.inputs.holders_of_name(want.plugin_id, name):
            return name
        attempt += 1
