"""A new CSI volume: created, or registered."""

from msgspec.structs import replace

from volward.model.entry import (
    InService,
    Lost,
    Refusal,
    Retired,
    SetAside,
)
from volward.model.live import Live
from volward.model.ops import Create, Deregister, Op, Register
from volward.model.secrets import Seal, masked
from volward.model.volume import Key
from volward.plan import edits, reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import clone_from, restore_from
from volward.plan.rules import refusals, replaced, retype


def decide(ctx: VolumeContext) -> Proposal | None:
    if ctx.live:
        return None
    ctx = ctx.in_mode(disks.inferred_mode(ctx))
    is_retyped = bool(ctx.inputs.formers_of_other_type(ctx.spec))
    if (former := ctx.spec.former_key) and not is_retyped:
        ctx = ctx.noting(f"renamed_from has no effect: there is no volume {former}")
    plugin = ctx.inputs.plugin(ctx.want.plugin_id)
    if down := ctx.plugin_down(plugin.id):
        return ctx.propose(edits.Create(ctx.mode), down)
    if disks.is_ambiguous(ctx.want) and plugin.can_create and not ctx.settings.mode:
        return ctx.propose(edits.Create(ctx.mode), reasons.csi.AMBIGUOUS_MODE)
    is_copy = is_retyped or ctx.settings.clone_from
    return _register(ctx) if ctx.mode == "register" and not is_copy else _create(ctx)


def _register(ctx: VolumeContext) -> Proposal:
    want = ctx.want
    if not want.names_storage and not ctx.settings.mode:
        ctx = ctx.noting(f"plugin {want.plugin_id} cannot create, and the file has no external_id")
    request = ctx.inputs.secrets.resolve(want)
    return ctx.propose(edits.Create("register"), reasons.csi.registered(want), Register(request))


def _create(ctx: VolumeContext) -> Proposal:
    want, inputs = ctx.want, ctx.inputs
    if not inputs.plugin(want.plugin_id).can_create:
        return ctx.propose(edits.Create(), reasons.csi.cannot_create(want.plugin_id))
    if not want.name:
        return ctx.propose(edits.Create(), reasons.csi.NO_NAME)
    if moved := retype.moved_away(ctx):
        return moved
    holders = inputs.holders_of_name(want.plugin_id, want.name)
    # A disk that the volume left by a move, or lost, is no obstacle: the new disk gets a new name.
    left = {each.key for each in (*inputs.retired_by_a_move(ctx.key), *_lost_namesakes(ctx))}
    if holders := [each for each in holders if each not in left]:  # guard: name-is-free
        entry, owner = inputs.ledger.entries.get(holders[0]), inputs.owner(holders[0])
        reason = reasons.csi.name_taken(want, holders[0], entry, owner)
        return ctx.propose(edits.Create(), reason)
    if restored := restore_from.into_vacant(ctx):
        return restored
    copied = clone_from.decide(ctx)  # guard: never-starts-empty
    return _sparing_namesakes(ctx, copied or retype.block_empty_retype(ctx) or _empty(ctx))


def _lost_namesakes(ctx: VolumeContext) -> list[SetAside]:
    """Return this ID's disks that seem gone, and that the plugin knew by the file's name."""
    lost = (each for each in ctx.inputs.retired_from(ctx.key) if each.is_missed)
    return [each for each in lost if each.disk_name == ctx.want.name]


def _sparing_namesakes(ctx: VolumeContext, proposal: Proposal) -> Proposal:
    """Protect the snapshots of an earlier volume of this ID, which may be its only data left."""
    left = [s for s in ctx.inputs.snapshots.of(ctx.key) if s.is_usable and s.kind != "copy"]
    if not left:  # guard: namesakes-snapshots-are-spared
        return proposal
    spared = replaced.spare(left)
    notes = *proposal.notes, reasons.snapshots.left_by_namesake(left)
    return replace(proposal, notes=notes, ops=(*spared, *proposal.ops) if proposal.ops else ())


def _empty(ctx: VolumeContext) -> Proposal:
    want, inputs = ctx.want, ctx.inputs
    if refusal := refusals.remembered(ctx):
        return ctx.propose(edits.Create(), reasons.refused_before(refusal))
    lost = next((each.disk for each in _lost_namesakes(ctx)), None)
    if lost:  # guard: lost-disk-is-not-handed-out
        want = replace(want, name=disks.fresh_name(ctx, lost))
    # An entry with no disk tells `check` that the volume which appears is volward's own work.
    begun = ctx.record(ctx.synced(None).sent(masked(want)))
    create = Create(replace(inputs.secrets.resolve(want), external_id=""))
    return ctx.propose(edits.Create(), reasons.csi.created(want), *begun, create)


def check(ctx: VolumeContext) -> Proposal | None:
    """Deregister a new volume if the plugin answered its create with another volume's disk."""
    live, entry = ctx.live, ctx.entry
    if live is None or entry is None or not _is_just_created(entry, live):
        return None
    have, inputs = live.volume, ctx.inputs
    others = [key for key in inputs.sharers(have) if not _gives_way(inputs, key, ctx.key)]
    if ctx.spec.former_key in others:
        return None  # it is being renamed
    if not others:  # guard: first-disk-is-new
        return None
    message = f"{reasons.csi.answered_with(have)}: {others[0]} has it"
    if claims := ctx.usage.holders(have, live.allocations):
        return ctx.propose(edits.Create(), reasons.csi.wrong_disk_in_use(message, claims))
    refusal = Refusal(ctx.file_digest, message, ctx.seal or Seal(), obstacle="not_new")
    ops: tuple[Op, ...] = *ctx.record(entry.refused(refusal)), Deregister(have, "listed")
    return ctx.propose(edits.Create(), reasons.csi.not_new(message), *ops)


def _is_just_created(entry: InService, live: Live) -> bool:
    if entry.disk is None:
        return live.volume.name == entry.applied.name
    return isinstance(entry, Lost) and not entry.holds(live.volume)


def _gives_way(inputs: PlanInputs, other: Key, own: Key) -> bool:
    """Whether `other` yields a shared disk to `own`. Of two new volumes, the first key keeps it."""
    entry = inputs.ledger.entries.get(other)
    if isinstance(entry, Retired) and entry.is_missed:
        return entry.former_key == own  # a fixed subDir is made again where it was
    return entry is not None and entry.disk is None and other > own
