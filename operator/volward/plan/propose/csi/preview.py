"""What follows once a disk has its ID again. A plan holds only next steps, but tells of it."""

from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.decision import Change
from volward.model.entry import (
    InService,
)
from volward.model.snapshot import Snapshot
from volward.model.sources import FromSnapshot
from volward.model.volume import Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import means
from volward.plan.rules import consent


def with_sequel(
    ctx: VolumeContext,
    disk: Volume,
    past: InService | None,
    proposal: Proposal,
    *,
    grown: bool = False,
) -> Proposal:
    """Adds the restore, recreate and growth that the file will ask of a disk that has `past`."""
    changes, sizing = disks.fixed_changes(ctx, disk), disks.sizing(ctx, disk)
    restores = list(_restores(ctx, past)) if past else []
    notes = [_then_restores(ctx, *each) for each in restores]
    conflict = consent.conflict(replace(ctx, entry=past), disk, changes, sizing.too_large)
    then = None
    if restores:
        then = edits.Replace(next((FromSnapshot(line) for line, found in restores if found), None))
    elif conflict:
        is_allowed = ctx.settings.recreate != "never"
        then = edits.Replace(means.for_recreate(ctx, disk, conflict).source if is_allowed else None)
        changes, notes = list(conflict.changes), [reasons.then_recreated(then.source)]
    if sizing.grows:
        notes += [] if grown else [f"then {reasons.grows(disk, sizing.sizes[0]).text}"]
        changes += fields.size_changes(disk.sizes, sizing.sizes)
    changes += [Change("restore_from", None, line) for line, _ in restores]
    return ctx.followed_by(proposal, then, changes).noting(*notes)


def _restores(ctx: VolumeContext, past: InService) -> Iterator[tuple[str, Snapshot | None]]:
    """Each unspent line, with its snapshot if that will do. In a set, others' are left out."""
    for line in ctx.inputs.unspent(ctx.spec):
        point, own = ctx.inputs.restores.point(line), ctx.inputs.restores.snapshot(ctx.spec, line)
        if line not in past.restored_from and (own or not ctx.spec.member_of):
            yield line, own if point and point.is_complete else None


def _then_restores(ctx: VolumeContext, line: str, snapshot: Snapshot | None) -> str:
    point = ctx.inputs.restores.point(line)
    if not (point and snapshot):
        return reasons.snapshots.then_blocked(line)
    return reasons.snapshots.then_restores(point, snapshot, ctx.key, ctx.inputs.now)
