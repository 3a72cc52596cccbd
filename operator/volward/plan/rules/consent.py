"""Whether a volume that cannot be changed in place may be replaced."""

from typing import NamedTuple

from msgspec.structs import astuple

from volward.model.decision import Change, Reason
from volward.model.sources import Empty
from volward.model.spec import Settings
from volward.model.volume import Key, Volume, digest, staging_id
from volward.plan import edits, fields, reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal


class Conflict(NamedTuple):
    """Why a live volume cannot become what its file says."""

    changes: tuple[Change, ...]
    token: str
    too_large: bool = False
    discarded: str = ""  # the retired ID of the discarded disk that the file now describes


def conflict(
    ctx: VolumeContext, have: Volume, changes: list[Change], too_large: bool, discarded: str = ""
) -> Conflict | None:
    if too_large:
        changes = [*changes, Change("capacity_max", have.capacity_max, ctx.want.capacity_max)]
    if not changes:
        return None
    return Conflict(tuple(changes), token(ctx, have.disk_id, changes), too_large, discarded)


def token(ctx: VolumeContext, disk: str, changes: list[Change] | None = None) -> str:
    """Return a token for one disk and one change, so that the consent covers nothing else."""
    asked = [(change.field, change.new) for change in changes or ()]
    restores = ctx.entry.restores if ctx.entry else 0  # guard: restore-spends-tokens
    return digest(ctx.key[:3], disk, asked, restores)  # guard: token-names-one-change


def has_token(ctx: VolumeContext, token: str) -> bool:
    if ctx.settings.recreate == "never":  # guard: never-beats-a-token
        return False
    return token in ctx.settings.discard_once


def discards(ctx: VolumeContext, found: Conflict) -> bool:
    if ctx.settings.recreate != "discard" or found.too_large:  # guard: discard-is-written-out
        return has_token(ctx, found.token)
    keeps_data = _only_gains_a_topology(ctx, found) or _only_leaves_its_node(ctx, found)
    return not keeps_data or has_token(ctx, found.token)  # guard: emptying-a-node-keeps-data


def _only_leaves_its_node(ctx: VolumeContext, found: Conflict) -> bool:
    """Whether the edit only moves the volume off its node.

    One `recreate = "discard"` for a whole folder or set must not empty every volume on a node.
    """
    placement_fields = (fields.AVOID, *(fields.PLACE if ctx.spec.member_of else ()))
    return all(change.field in placement_fields for change in found.changes)


def _only_gains_a_topology(ctx: VolumeContext, found: Conflict) -> bool:
    """Whether the edit only adds a topology request, which the disk may already meet.

    Ledgers of 0.2.0 also lack a topology request that the file did have.
    """
    had = ctx.entry and ctx.entry.applied.topology_request
    asked = ctx.want.topology_request
    if asked is None or any(change.field != "topology_request" for change in found.changes):
        return False
    return not had or any(
        new and not old for old, new in zip(astuple(had), astuple(asked), strict=True)
    )


def allows_a_discard(settings: Settings) -> bool:
    """Whether the file still has a line that could have consented to an earlier discard."""
    if settings.recreate == "safe":
        return bool(settings.discard_once)
    return settings.recreate == "discard"


def objection(ctx: VolumeContext, have: Volume, found: Conflict) -> Proposal | None:
    """Return what forbids replacing the volume's disk, whatever the plugin can do."""
    reason = None if has_token(ctx, found.token) else _needs_token(ctx, have, found)
    reason = reason or hard_objection(ctx, have)
    if reason:
        return ctx.propose(edits.Replace(changes=found.changes), reason)
    dependents = ctx.inputs.dependents.of(have, ctx.key) if discards(ctx, found) else ()
    if waiting := [key for key in dependents if key != ctx.key]:  # guard: source-is-not-discarded
        discard = edits.Replace(Empty(), changes=found.changes)
        return ctx.propose(discard, reasons.source_of(waiting[0]))
    return None


def _needs_token(ctx: VolumeContext, have: Volume, found: Conflict) -> Reason | None:
    lead = "To register it afresh" if ctx.mode == "register" else "To start empty"
    offer = reasons.token_offer(ctx.spec, found.token, lead)
    if found.too_large and ctx.settings.copy != "job":  # guard: no-shrink
        return reasons.cannot_shrink(have, offer)
    if found.discarded:  # guard: revert-after-discard
        own = [each for each in ctx.inputs.retired_of(ctx.key) if each.key.id == found.discarded]
        disks = sorted(e.key.id for each in own for e in (each, *ctx.inputs.in_same_change(each)))
        return reasons.describes_discarded(" ".join(disks), offer)
    differences = [change for change in found.changes if change.field != fields.AVOID]
    if ctx.entry is None and differences:
        return reasons.differed_at_adoption(differences, offer)
    fixed = [change for change in differences if change.field != "capacity_max"]
    unedited = ctx.entry and fields.unedited(fixed, ctx.entry.applied, ctx.want)
    if unedited:  # guard: only-edits-recreate
        return reasons.differs_without_edit(found.changes, offer)
    series = ctx.inputs.series(ctx.key)
    if series and series.newest and discards(ctx, found):  # guard: backed-up-needs-a-token
        return reasons.backups.discard_needs_a_token(offer)
    return reasons.never_recreated(offer) if ctx.settings.recreate == "never" else None


def hard_objection(ctx: VolumeContext, have: Volume) -> Reason | None:
    """Return a reason not to replace the disk that no line in the file can overrule."""
    if why := ctx.inputs.stale_checkout:  # guard: stale-checkout-recreates-nothing
        return reasons.stale_checkout(why)
    others = [key for key in ctx.inputs.sharers(have) if key not in spare_ids(ctx, have)]
    if ctx.mode == "create" and others:  # guard: shared-not-recreated
        return reasons.shared_disk(others, reasons.take_one_away(have))
    return None


def spare_ids(ctx: VolumeContext, have: Volume) -> list[Key]:
    """Return the staging or retired IDs that a killed pass left on the volume's CSI disk.

    The next pass drops those IDs.
    """
    if have.type != "csi" or ctx.entry is None or not ctx.entry.holds(have):
        return []
    own = {each.key.id for each in ctx.inputs.retired_of(ctx.key) if each.holds(have)}
    own.add(staging_id(ctx.key, have.name))
    return [key for key in ctx.inputs.sharers(have) if key.id in own]
