"""Whether a live CSI volume has the ledger's disk, and whether it was created or registered."""

import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.live import Live
from volward.model.volume import RETIRED_PREFIX, Mode, Volume
from volward.plan import fields
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext


def as_found(ctx: VolumeContext, live: Live) -> VolumeContext:
    """Return the context of a live volume. It has no entry if the volume is being adopted."""
    have, entry = live.volume, ctx.entry
    if entry and entry.disk and not entry.holds(have):
        note = f"its disk was replaced by hand; it had {entry.disk.external_id}"
        ctx = replace(ctx, entry=None, notes=(note,))
    elif entry and entry.disk is None:
        ctx = replace(ctx, entry=None)  # just created
    if ctx.entry is None:
        ctx = ctx.in_mode(_guess_mode(ctx, have))
    elif ctx.settings.mode and disks.is_ambiguous(ctx.want):
        ctx = ctx.in_mode(ctx.settings.mode)  # the guess made at adoption can be put right
    return ctx.noting(*_oddities(ctx, have))


def _guess_mode(ctx: VolumeContext, have: Volume) -> Mode:
    if disks.is_ambiguous(ctx.want) and not ctx.settings.mode:
        # A create would have overwritten the file's external_id with the plugin's.
        return "register" if have.external_id == ctx.want.external_id else "create"
    return disks.inferred_mode(ctx)


def _oddities(ctx: VolumeContext, have: Volume) -> Iterator[str]:
    if ctx.settings.mode not in (None, ctx.mode):
        way_out = f"volward state forget {shlex.quote(str(ctx.key))}"
        yield f"mode stays {ctx.mode}, as when it was first applied; to change it, run {way_out}"
    if ctx.mode != "create":
        return
    want = fields.ignoring(ctx.want, have, ctx.settings.ignore)
    if want.external_id not in ("", have.external_id, want.id):
        yield f"external_id is ignored: the volume was created, as {have.external_id}"
    if have.parameters and not want.parameters:
        yield "the disk keeps its parameters, since the file has none"
    for other in ctx.inputs.sharers(have):
        if not other.id.startswith(RETIRED_PREFIX):
            yield f"its disk is shared with {other}"
