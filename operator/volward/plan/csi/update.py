"""A live CSI volume, changed in place. An update replaces Nomad's whole record of it."""

from msgspec.structs import replace

from volward.model.decision import Action, Change, Decision
from volward.model.errors import Fault
from volward.model.ledger import Entry
from volward.model.live import Live
from volward.model.ops import Op, Record, Update
from volward.model.secrets import MASK, Seal, masked
from volward.model.usage import in_use_by
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks, growth, prior
from volward.plan.rules import fields, meanwhile, sizes

_FLAGS = "mount_options.mount_flags"


def decide(ctx: VolumeContext, live: Live) -> Decision:
    unchanged = {"mount_options"}.intersection(ctx.settings.ignore)
    return _decide(ctx, live, disks.sizing(ctx, live.volume), unchanged, harmless_only=False)


def harmless(ctx: VolumeContext, live: Live) -> Decision:
    """A growth and new secrets alone, for a disk that is about to be replaced or renamed."""
    sizing = disks.sizing(ctx, live.volume)
    sizing = sizing if sizing.grows else sizes.Sizing(live.volume.sizes)
    unchanged = {"mount_options", "capability", "context"}
    return _decide(ctx, live, sizing, unchanged, harmless_only=True)


def alongside(ctx: VolumeContext, live: Live, recreate: Decision) -> Decision:
    """A recreate, with the harmless change that goes ahead for as long as that is held."""
    if ctx.entry is None or any(change.field in fields.STORAGE for change in recreate.changes):
        return recreate  # the file's sizes and secrets may not be meant for this disk
    small = harmless(ctx, live)
    if recreate.state == "ready" or (recreate.state, recreate.cause) == ("waiting", "snapshot"):
        return meanwhile.in_reserve(recreate, small)
    if recreate.state == "waiting" and small.state == "ready":
        return meanwhile.before(recreate, small)
    return meanwhile.beside(recreate, small)


def _decide(
    ctx: VolumeContext,
    live: Live,
    sizing: sizes.Sizing,
    unchanged: set[str],
    *,
    harmless_only: bool,
) -> Decision:
    """The settings in `unchanged` stay as they are in Nomad."""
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
        # It was registered again. A job may have come, or the process ended, in the midst of that.
        ctx = replace(ctx, entry=ctx.entry.seen_again())
        before = before.seen_again()
        upkeep = *ctx.wake_jobs(), Record(ctx.key, before)
    if not changes:
        decision = ctx.noting(trouble).in_sync()
    else:
        held = _held_by_claims(live, want, changes)
        unchanged = unchanged | {change.setting for change in held}
        request = _request(ctx, have, want, sizing, unchanged)
        decision = _update(ctx, live, request, changes, held, grows=sizing.grows)
        after = _entry(ctx, live, unchanged, harmless_only)
        is_sent = any(isinstance(op, Update) and op.volume.id == have.id for op in decision.ops)
        if is_sent and after != before:
            decision = replace(decision, ops=(*decision.ops, Record(ctx.key, after)))
        if sizing.grows and decision.state != "blocked":
            decision = prior.before_change(ctx, live, decision, sizing.sizes)
    if sizing.trouble:
        asked = [*fields.size_changes(have.sizes, want.sizes), *changes]
        noted = replace(ctx, notes=decision.notes)
        decision = noted.decide("expand", sizing.trouble, *decision.ops, changes=asked)
    return replace(decision, ops=(*upkeep, *decision.ops)) if upkeep else decision


def _update(
    ctx: VolumeContext,
    live: Live,
    request: Volume | None,
    changes: list[Change],
    held: list[Change],
    *,
    grows: bool,
) -> Decision:
    have = live.volume
    action: Action = "expand" if grows else "update"
    if waiting := ctx.wait_for_plugin(have.plugin_id, action, changes):
        return waiting
    holders = ctx.usage.holders(have, live.allocations)
    if request is None and not held:
        return ctx.decide(action, reasons.csi.UNKNOWN_FLAGS, changes=changes)
    if request is None or held == changes:
        if held != changes:
            ctx = ctx.noting("the rest waits too: Nomad would want the old, secret mount flags")
        return ctx.wait_for(holders, action, changes)
    if grows and (starting := [claim for claim in holders if claim.kind == "pending"]):
        # Nomad writes back the record that it read before the expansion, and would drop the claim.
        return ctx.decide(action, reasons.csi.job_is_starting(starting), changes=changes)

    # A register also asks the plugin to validate, which may fail after the disk has grown.
    can_create = ctx.mode == "create" and ctx.inputs.plugin(have.plugin_id).can_create
    update = Update(request, "create" if can_create else "register")
    note = ""
    if held:
        note = f"{', '.join(change.field for change in held)} must wait: {in_use_by(holders)}"
    elif holders and grows and not ctx.failure(update, *Fault):
        note = f"{in_use_by(holders)}: grows online"
    wake = ctx.wake_jobs() if any(change.field == "capability" for change in changes) else ()
    reason = reasons.grows(have, request.capacity_min) if grows else reasons.UPDATED
    first = growth.step_before(ctx, live, update) if grows else None
    ops: tuple[Op, ...] = (first,) if first else (update, *wake)
    decision = ctx.noting(note).decide(action, reason, *ops, changes=changes)
    claims = tuple(holders) if note else ()
    return replace(decision, claims=claims, held_by=claims if held else ())


def _changes(ctx: VolumeContext, have: Volume, want: Volume) -> list[Change]:
    changes = fields.capability_changes(have, want)
    changes += fields.map_changes("context", have.context, _context(ctx, have, want))
    if have.fs_type != want.fs_type:
        changes.append(Change("mount_options.fs_type", have.fs_type or None, want.fs_type or None))
    secrets, flags = _hidden_differ(ctx)
    if flags or bool(have.mount_flags) != bool(want.mount_flags):
        changes.append(
            Change(_FLAGS, MASK if have.mount_flags else None, MASK if want.mount_flags else None)
        )
    if secrets:
        had = ctx.entry and ctx.entry.applied.secrets
        changes.append(Change("secrets", MASK if had else None, MASK if want.secrets else None))
    return [change for change in changes if change.setting not in ctx.settings.ignore]


def _hidden_differ(ctx: VolumeContext) -> tuple[bool, bool]:
    """Whether the secrets, and the flags, differ from those last sent."""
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
    """The plugin's own keys stay. Only those that an earlier file set can go."""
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
    """None if the mount flags must stay as they are, and are not known."""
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
    if ctx.want.mount_flags and not _hidden_differ(ctx)[1]:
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


def _entry(ctx: VolumeContext, live: Live, unsent: set[str], keep_fixed: bool) -> Entry:
    """The file as applied, but for the settings that have not been sent."""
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
