"""What follows once a disk has its ID again. A plan holds only next steps, but tells of it."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.decision import Change, Decision
from volward.model.ledger import Entry
from volward.model.snapshot import Snapshot, name_in
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks
from volward.plan.rules import fields


class Preview(NamedTuple):
    changes: list[Change]
    notes: list[str]
    restores: bool

    def told(self, decision: Decision) -> Decision:
        changes, notes = (*decision.changes, *self.changes), (*decision.notes, *self.notes)
        decision = replace(decision, changes=changes, notes=notes)
        return replace(decision, data="retired", means="snapshot") if self.restores else decision


def of(ctx: VolumeContext, disk: Volume, past: Entry | None, *, grown: bool = False) -> Preview:
    """The restore, recreate and growth that the file will ask of this disk, which has `past`."""
    changes, sizing = disks.fixed_changes(ctx, disk), disks.sizing(ctx, disk)
    restores = list(_restores(ctx, past)) if past else []
    notes = [reasons.snapshots.then_restores(*each, ctx.inputs.now) for each in restores]
    if changes and not restores:
        notes.append(reasons.then_recreated(ctx.spec, ctx.mode))
    if sizing.grows:
        notes += [] if grown else [f"then {reasons.grows(disk, sizing.sizes[0]).text}"]
        changes += fields.size_changes(disk.sizes, sizing.sizes)
    changes += [Change("restore_from", None, line) for line, _ in restores]
    return Preview(changes, notes, any(snapshot for _, snapshot in restores))


def _restores(ctx: VolumeContext, past: Entry) -> Iterator[tuple[str, Snapshot | None]]:
    """Each unspent line, with its snapshot if that will do. In a set, others' are left out."""
    for line in ctx.inputs.unspent(ctx.spec):
        found = ctx.inputs.snapshots.named.get(name_in(line))
        own = found if found and found.volume in (ctx.key, ctx.spec.former_key) else None
        if line not in past.restored_from and (own or not ctx.spec.member_of):
            yield line, own if own and own.is_usable else None
