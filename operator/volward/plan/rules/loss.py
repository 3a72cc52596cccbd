"""Reporting that an empty disk stands in for a lost disk."""

from msgspec.structs import replace

from volward.model.ops import Record
from volward.model.units import moment
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal


def report(ctx: VolumeContext, lost: str) -> Proposal:
    """Raise an alarm once that the volume started empty, and keep a note from then on."""
    note = f"started empty on {moment(ctx.inputs.now)}: its disk {lost} was gone"
    done = Record(ctx.key, ctx.synced(ctx.live).started_empty(note))
    edit, reason = edits.Recover(starts_empty=True), reasons.starts_empty(lost)
    return replace(ctx.propose(edit, reason, *ctx.wake_jobs(), done), alarm=True)
