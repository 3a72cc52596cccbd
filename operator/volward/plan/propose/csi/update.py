"""Changing a live CSI volume in place. An update replaces Nomad's whole record of the volume."""

from msgspec.structs import replace

from volward.model.decision import Change
from volward.model.entry import (
    InService,
)
from volward.model.errors import Fault
from volward.model.live import Live
from volward.model.ops import Op, Record, Update
from volward.model.secrets import MASK, Seal, masked
from volward.model.usage import in_use_by
from volward.model.volume import Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import disks, growth, prior
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import sizes

_HELD_BY_CLAIMS = "mount_options", "capability"
_FLAGS = "mount_options.mount_flags"


def decide(ctx: VolumeContext, live: Live) -> Proposal:
    unchanged = {"mount_options"}.intersection(ctx.settings.ignore)
    return _decide(ctx, live, disks.sizing(ctx, live.volume), unchanged, harmless_only=False)


def harmless(ctx: VolumeContext, live: Live) -> Proposal:
    """Propose only growth and new secrets, for a disk that is about to be replaced or renamed."""
    sizing = disks.sizing(ctx, live.volume)
    sizing = sizing if sizing.grows else sizes.Sizing(live.volume.sizes)
    unchanged = {"mount_options", "capability", "context"}
    return _decide(ctx, live, sizing, unchanged, harmless_only=True)


def alongside(ctx: VolumeContext, live: Live, recreate: Proposal) -> Proposal:
    """Add to a recreate the growth and new secrets that go ahead while the recreate is held."""
    if ctx.entry is None or any(change.field in fields.STORAGE for change in recreate.edit.changes):
        return recreate  # the file's sizes and secrets may not be meant for this disk
    return replace(recreate, interim=harmless(ctx, live))


def _decide(
    ctx: VolumeContext,
    live: Live,
    sizing: sizes.Sizing,
    unchanged: set[str],
    *,
    harmless_only: bool,
) -> Proposal:
    """Propose an update in which the settings in `unchanged` stay as they are in Nomad."""
    have = live.volume
    want = fields.ignoring(ctx.want, have, ctx.settings.ignore)
    ctx = ctx.noting(sizing.note)
    changes = fields.size_changes(have.sizes, sizing.sizes) + _changes(ctx, have, want)
    changes = [change for change in changes if change.setting not in unchanged]
    before = _entry(ctx, live, unchanged | {change.setting for change in changes}, harmless_only)
    upkeep: tuple[Op, ...] = ctx.record(before)
    trouble = ctx.inputs.plugin(have.plugin_id).trouble
    if ctx.entry is None:
        # Until the plugin is healthy there is no telling how the volume came to be.
        upkeep = () if trouble else (*ctx.wake_jobs(), *upkeep)
    elif live.created_index > ctx.entry.index:
        # The volume was registered again. Meanwhile a job may have come, or volward been killed.
        ctx = replace(ctx, entry=ctx.entry.seen_again())
        before = before.seen_again()
        upkeep = *ctx.wake_jobs(), Record(ctx.key, before)
    if not changes:
        proposal = ctx.noting(trouble).in_sync()
    else:
        held = _held_by_claims(live, want, changes)
        for_now = unchanged | {change.setting for change in held}
        request = _request(ctx, have, want, sizing, for_now)
        if held and (request is None or held == changes):
            request, held = _request(ctx, have, want, sizing, unchanged), changes
        else:
            unchanged = for_now
        edit = edits.Update(sizing.grows, changes=tuple(changes))
        proposal = _update(ctx, live, edit, request, held)
        after = _entry(ctx, live, unchanged, harmless_only)
        is_sent = any(isinstance(op, Update) and op.volume.id == have.id for op in proposal.ops)
        if is_sent and after != before:
            proposal = replace(proposal, ops=(*proposal.ops, Record(ctx.key, after)))
        if sizing.grows and proposal.state != "blocked":
            proposal = prior.before_change(ctx, live, proposal, sizing.sizes)
    if sizing.trouble:
        asked = (*fields.size_changes(have.sizes, want.sizes), *changes)
        rest = () if proposal.blockers else proposal.ops  # goes ahead without the size
        short = ctx.propose(edits.Update(grows=True, changes=asked), sizing.trouble)
        return replace(short, notes=proposal.notes, upkeep=(*upkeep, *rest))
    return replace(proposal, ops=(*upkeep, *proposal.ops), upkeep=upkeep) if upkeep else proposal


def _update(
    ctx: VolumeContext,
    live: Live,
    edit: edits.Update,
    request: Volume | None,
    held: list[Change],
) -> Proposal:
    """Send `request`, which omits the changes `held` by claims, unless all changes are held."""
    have, grows = live.volume, edit.grows
    holders = ctx.usage.holders(have, live.allocations)
    in_use = reasons.in_use(holders, ctx.key.namespace) if len(held) == len(edit.changes) else None
    if down := ctx.plugin_down(have.plugin_id):
        return ctx.propose(edit, down).blocked_by(in_use)
    if request is None:
        return ctx.propose(edit, reasons.csi.UNKNOWN_FLAGS)
    # A register also asks the plugin to validate, which may fail after the disk has grown.
    can_create = ctx.mode == "create" and ctx.inputs.plugin(have.plugin_id).can_create
    update = Update(request, "create" if can_create else "register")
    if in_use:
        if any(change.setting not in _HELD_BY_CLAIMS for change in held):
            ctx = ctx.noting("the other edits wait too: they need the old, secret mount flags")
        return ctx.propose(edit, reasons.UPDATED, update).blocked_by(in_use)
    if grows and (starting := [claim for claim in holders if claim.kind == "pending"]):
        # Nomad writes back the record that it read before the expansion, and would drop the claim.
        return ctx.propose(edit, reasons.csi.job_is_starting(starting))

    note = ""
    if held:
        note = f"{', '.join(change.field for change in held)} must wait: {in_use_by(holders)}"
    elif holders and grows and not ctx.failure(update, *Fault):
        note = f"{in_use_by(holders)}: grows online"
    wake = ctx.wake_jobs() if any(change.field == "capability" for change in edit.changes) else ()
    reason = reasons.grows(have, request.capacity_min) if grows else reasons.UPDATED
    first = growth.step_before(ctx, live, update) if grows else None
    ops: tuple[Op, ...] = (first,) if first else (update, *wake)
    claims = tuple(holders) if note else ()
    proposal = ctx.noting(note).propose(edit, reason, *ops)
    return replace(proposal, claims=claims, holders=claims if held else ())


def _changes(ctx: VolumeContext, have: Volume, want: Volume) -> list[Change]:
    changes = fields.capability_changes(have, want)
    changes += fields.map_changes("context", have.context, _context(ctx, have, want))
    if have.fs_type != want.fs_type:
        changes.append(Change("mount_options.fs_type", have.fs_type or None, want.fs_type or None))
    secrets, flags = _secrets_and_flags_differ(ctx)
    if flags or bool(have.mount_flags) != bool(want.mount_flags):
        changes.append(
            Change(_FLAGS, MASK if have.mount_flags else None, MASK if want.mount_flags else None)
        )
    if secrets:
        had = ctx.entry and ctx.entry.applied.secrets
        changes.append(Change("secrets", MASK if had else None, MASK if want.secrets else None))
    return [change for change in changes if change.setting not in ctx.settings.ignore]


def _secrets_and_flags_differ(ctx: VolumeContext) -> tuple[bool, bool]:
    """Whether the secrets, and whether the mount flags, differ from what was last sent."""
    if ctx.entry is None:
        return False, False  # at adoption they are taken to be as the file says
    file, applied = masked(ctx.want), ctx.entry.applied
    now, then = ctx.seal, ctx.entry.seal
    secrets = file.secrets != applied.secrets
    flags = bool(file.mount_flags) and set(file.mount_flags) != set(applied.mount_flags)
    if now is None:
        return secrets, flags
    return now.secrets != then.secrets, now.flags != then.flags or (flags and not now.flags)


def _context(ctx: VolumeContext, have: Volume, want: Volume) -> dict[str, str]:
    """Merge the file's `context` into the volume's. Only keys that an earlier file set can go."""
    if not want.context:
        return have.context
    earlier = ctx.entry.applied.context if ctx.entry else {}
    return {key: value for key, value in have.context.items() if key not in earlier} | want.context


def _held_by_claims(live: Live, want: Volume, changes: list[Change]) -> list[Change]:
    if not live.allocations:
        return []
    drops_mode_in_use = live.in_use_as not in (None, *want.capabilities)
    return [
        change
        for change in changes
        if change.setting == "mount_options" or (change.field == "capability" and drops_mode_in_use)
    ]


def _request(
    ctx: VolumeContext, have: Volume, want: Volume, sizing: sizes.Sizing, unchanged: set[str]
) -> Volume | None:
    """Return the volume to send, or None if its mount flags must stay and are not known."""
    flags = _flags_in_force(ctx, have) if "mount_options" in unchanged else want.mount_flags
    if flags is None:
        return None
    request = replace(
        have,
        capacity_min=sizing.sizes[0],
        capacity_max=sizing.sizes[1],
        capabilities=have.capabilities if "capability" in unchanged else want.capabilities,
        context=have.context if "context" in unchanged else _context(ctx, have, want),
        fs_type=have.fs_type if "mount_options" in unchanged else want.fs_type,
        mount_flags=flags,
        secrets=want.secrets,
    )
    return ctx.inputs.secrets.resolve(request)


def _flags_in_force(ctx: VolumeContext, have: Volume) -> tuple[str, ...] | None:
    if not have.mount_flags:
        return ()
    if ctx.want.mount_flags and not _secrets_and_flags_differ(ctx)[1]:
        return ctx.want.mount_flags
    if ctx.entry is None:
        return None
    last = replace(ctx.entry.applied, secrets={})
    # The digest tells whether references still stand for what was sent.
    seal = ctx.inputs.secrets.seal(last)
    if (
        not last.mount_flags
        or MASK in last.mount_flags
        or (seal and seal.flags != ctx.entry.seal.flags)
    ):
        return None
    return last.mount_flags if seal or ctx.inputs.policy.dry_run else None


def _entry(ctx: VolumeContext, live: Live, unsent: set[str], keep_fixed: bool) -> InService:
    """Return the entry of the file as applied, except for the settings that are `unsent`."""
    entry, old = ctx.synced(live), ctx.entry
    if old is None or not (unsent or keep_fixed):
        return entry
    applied, seal = entry.applied, entry.seal
    if "mount_options" in unsent:
        applied = replace(applied, mount_flags=old.applied.mount_flags)
        seal = Seal(seal.secrets, old.seal.flags)
    if "secrets" in unsent:
        applied = replace(applied, secrets=old.applied.secrets)
        seal = Seal(old.seal.secrets, seal.flags)
    if "context" in unsent:
        applied = replace(applied, context=old.applied.context)
    if keep_fixed:
        return entry.sent(fields.keep_fixed(applied, old.applied), seal).refused(old.refusal)
    return entry.sent(applied, seal)
