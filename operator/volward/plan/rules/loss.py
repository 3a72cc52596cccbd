"""Telling of an empty disk that stands in for one that is gone."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ops import Record
from volward.model.units import moment
from volward.plan import reasons
from volward.plan.context import VolumeContext


def report(ctx: VolumeContext, lost: str) -> Decision:
    """An alarm once, and from then on a note."""
    note = f"started empty on {moment(ctx.inputs.now)}: its disk {lost} was gone"
    done = Record(ctx.key, ctx.synced(ctx.live).started_empty(note))
    decision = ctx.decide("restore", reasons.starts_empty(lost), *ctx.wake_jobs(), done)
    return replace(decision, alarm=True, data="erased")
