"""What follows once a host volume is back. A plan holds only next steps, but tells of it."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Entry
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import fit
from volward.plan.rules import fields


def told(ctx: VolumeContext, past: Entry, decision: Decision) -> Decision:
    """Adds the recreate and the growth that the file will ask of this entry's volume."""
    have = as_declared(past)
    want, notes = fields.ignoring(ctx.want, have, ctx.settings.ignore), []
    changes = fit.changes(replace(ctx, entry=past, mode=past.mode), have)
    if changes:
        notes.append(reasons.then_recreated(ctx.spec, past.mode))
    if want.capacity_min > max(have.capacity, have.capacity_min):
        notes.append(f"then {reasons.grows(have, want.capacity_min).text}")
        changes += fields.size_changes(have.sizes, want.sizes)
    return replace(decision, changes=(*decision.changes, *changes), notes=(*decision.notes, *notes))


def as_declared(entry: Entry) -> Volume:
    """The entry's volume, with the constraints that its file had last."""
    assert entry.disk
    return replace(entry.disk, constraints=entry.applied.constraints)
