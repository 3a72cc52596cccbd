"""A live CSI volume, changed in place. An update replaces Nomad's whole record of it."""

from msgspec.structs import replace

from volward.model.decision import Action, Change, Decision
from volward.model.ledger import Entry
from volward.model.live import Live
from volward.model.ops import Op, Record, Update
from volward.model.secrets import MASK, Seal, masked
from volward.model.usage import in_use_by
from volward.model.volume import Volume
from volward.plan import fields, sizes
from volward.plan.context import VolumeContext

_FLAGS = "mount_options.mount_flags"


def decide(
    case: VolumeContext,
    live: Live,
    want: Volume,
    sizing: sizes.Sizing,
    *,
    urgent_only: bool = False,
) -> Decision:
    """`urgent_only` leaves all but a growth and new secrets for the disk that is to come."""
    have = live.volume
    if urgent_only and not sizing.grows:
        sizing = sizes.Sizing(have.sizes)
    if sizing.note:
        case.notes.append(sizing.note)
    changes = fields.size_changes(have.sizes, sizing.sizes) + _changes(case, have, want)
    frozen = {"mount_options"}.intersection(case.settings.ignore)
    if urgent_only:
        frozen = {"mount_options", "capability", "context"}
        changes = [change for change in changes if change.setting not in frozen]

    before = _entry(case, live, frozen | {change.setting for change in changes}, urgent_only)
    upkeep: tuple[Op, ...] = case.record(before)
    trouble = case.inputs.plugin(have.plugin_id).trouble
    if case.entry is None:
        # Until the plugin is healthy there is no telling how the volume came to be.
        upkeep = () if trouble else (*case.wake_jobs(), *upkeep)
    if not changes:
        case.notes += [trouble] if trouble else []
        decision = case.decide("none", "in_sync")
    else:
        held = _held_by_claims(live, want, changes)
        frozen |= {change.setting for change in held}
        request = _request(case, have, want, sizing, frozen)
        decision = _update(case, live, request, changes, held, grows=sizing.grows)
        after = _entry(case, live, frozen, urgent_only)
        if decision.ops and after != before:
            decision = replace(decision, ops=(*decision.ops, Record(case.key, after)))
    if sizing.trouble:
        state, reason = sizing.trouble
        asked = [*fields.size_changes(have.sizes, want.sizes), *changes]
        advice = sizes.ADVICE[state]
        decision = case.decide("expand", state, reason, *decision.ops, advice=advice, changes=asked)
    return replace(decision, ops=(*upkeep, *decision.ops)) if upkeep else decision


def _update(
    case: VolumeContext,
    live: Live,
    request: Volume | None,
    changes: list[Change],
    held: list[Change],
    *,
    grows: bool,
) -> Decision:
    have = live.volume
    plugin = case.inputs.plugin(have.plugin_id)
    action: Action = "expand" if grows else "update"
    if plugin.trouble:
        return case.decide(action, "waiting", plugin.trouble, changes=changes)
    holders = case.usage.holders(have, live.allocations)
    if request is None and not held:
        reason = "an update would erase its mount flags, which Nomad does not show"
        advice = "Write them into the file, and let nothing ignore mount_options."
        return case.decide(action, "blocked", reason, advice=advice, changes=changes)
    if request is None or held == changes:
        if held != changes:
            case.notes.append("the rest waits too: Nomad would want the old, secret mount flags")
        return case.wait_for(holders, action, changes)
    if grows and (starting := [claim for claim in holders if claim.kind == "pending"]):
        # Nomad writes back the record that it read before the expansion, and would drop the claim.
        reason = f"about to be {in_use_by(starting)}; it grows once that has started"
        return case.decide(action, "waiting", reason, changes=changes)

    if held:
        case.notes.append(f"{', '.join(c.field for c in held)} must wait: {in_use_by(holders)}")
    elif holders and grows:
        case.notes.append(f"{in_use_by(holders)}: grows online")
    # A register also asks the plugin to validate, which may fail after the disk has grown.
    update = Update(
        request, "create" if case.mode == "create" and plugin.can_create else "register"
    )
    wake = case.wake_jobs() if any(change.field == "capability" for change in changes) else ()
    reason = sizes.growth(have, request.capacity_min) if grows else ""
    return case.decide(action, "ready", reason, update, *wake, changes=changes)


def _changes(case: VolumeContext, have: Volume, want: Volume) -> list[Change]:
    changes = fields.capability_changes(have, want)
    changes += fields.map_changes("context", have.context, _context(case, have, want))
    if have.fs_type != want.fs_type:
        changes.append(Change("mount_options.fs_type", have.fs_type or None, want.fs_type or None))
    secrets, flags = _hidden_differ(case)
    if flags or bool(have.mount_flags) != bool(want.mount_flags):
        changes.append(
            Change(_FLAGS, MASK if have.mount_flags else None, MASK if want.mount_flags else None)
        )
    if secrets:
        had = case.entry and case.entry.applied.secrets
        changes.append(Change("secrets", MASK if had else None, MASK if want.secrets else None))
    return [change for change in changes if change.setting not in case.settings.ignore]


def _hidden_differ(case: VolumeContext) -> tuple[bool, bool]:
    """Whether the secrets, and the flags, differ from those last sent."""
    if case.entry is None:
        return False, False  # at adoption they are taken to be as the file says
    file, applied = masked(case.want), case.entry.applied
    now, then = case.seal, case.entry.seal
    secrets = file.secrets != applied.secrets
    flags = bool(file.mount_flags) and set(file.mount_flags) != set(applied.mount_flags)
    if now is None:
        return secrets, flags
    return now.secrets != then.secrets, now.flags != then.flags or (flags and not now.flags)


def _context(case: VolumeContext, have: Volume, want: Volume) -> dict[str, str]:
    """The plugin's own keys stay. Only those that an earlier file set can go."""
    if not want.context:
        return have.context
    earlier = case.entry.applied.context if case.entry else {}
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
    case: VolumeContext, have: Volume, want: Volume, sizing: sizes.Sizing, frozen: set[str]
) -> Volume | None:
    """None if the mount flags must stay as they are, and are not known."""
    flags = _flags_in_force(case, have) if "mount_options" in frozen else want.mount_flags
    if flags is None:
        return None
    request = replace(
        have,
        capacity_min=sizing.sizes[0],
        capacity_max=sizing.sizes[1],
        capabilities=have.capabilities if "capability" in frozen else want.capabilities,
        context=have.context if "context" in frozen else _context(case, have, want),
        fs_type=have.fs_type if "mount_options" in frozen else want.fs_type,
        mount_flags=flags,
        secrets=want.secrets,
    )
    return case.inputs.secrets.resolve(request)


def _flags_in_force(case: VolumeContext, have: Volume) -> tuple[str, ...] | None:
    if not have.mount_flags:
        return ()
    if case.want.mount_flags and not _hidden_differ(case)[1]:
        return case.want.mount_flags
    if case.entry is None:
        return None
    last = replace(case.entry.applied, secrets={})
    # The digest tells whether references still stand for what was sent.
    seal = case.inputs.secrets.seal(last)
    if (
        not last.mount_flags
        or MASK in last.mount_flags
        or (seal and seal.flags != case.entry.seal.flags)
    ):
        return None
    return last.mount_flags if seal or case.inputs.policy.dry_run else None


def _entry(case: VolumeContext, live: Live, unsent: set[str], keep_fixed: bool) -> Entry:
    """The file as applied, but for the settings that have not been sent."""
    entry, old = case.entry_for(live), case.entry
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
        applied = fields.keep_fixed(applied, old.applied)
        entry = replace(entry, refusal=old.refusal)
    return replace(entry, applied=applied, seal=seal)
