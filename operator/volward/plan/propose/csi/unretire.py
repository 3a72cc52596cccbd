"""`volward retired restore`: a retired disk goes back under its volume's ID."""

from msgspec.structs import replace

from volward.model.entry import (
    Retired,
)
from volward.model.ops import Record, Register
from volward.model.secrets import Seal, masked
from volward.model.sources import Existing
from volward.plan import edits, reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.retention import grace


def decide(inputs: PlanInputs, entry: Retired) -> Proposal:
    """Begin the restore of a retired disk. The disk that has the ID now is retired in turn."""
    key = entry.former_key
    spec, parent = inputs.specs.get(key), inputs.entry(key)
    if spec is None:
        ctx = VolumeContext.without_file(inputs, entry)
        return ctx.propose(edits.Recover(), reasons.retired.not_declared(key))
    live = inputs.cluster.one(key)
    ctx = VolumeContext.of(inputs, spec, parent, live)
    ctx = ctx.noting(entry.note and f"the disk that comes back: {entry.note}")
    if not spec.settings.paused and disks.fixed_changes(ctx, entry.disk):
        return ctx.propose(edits.Recover(), reasons.retired.RESTORE_WOULD_BE_UNDONE)
    own = disks.file_for(ctx, entry.disk)
    if unresolved := inputs.secrets.unresolved(ctx.want) or inputs.secrets.unresolved(own):
        return ctx.propose(edits.Recover(), reasons.secret_missing(unresolved))
    if entry.is_doomed:
        return grace.spare(inputs, entry)
    file, seal = masked(own), inputs.secrets.seal(own) or Seal()
    disk = replace(entry.disk, id=key.id, secrets=file.secrets, mount_flags=file.mount_flags)
    if live is None:
        back = ctx.declared(entry.restored_by_hand(parent or entry)).sent(entry.applied, seal)
        again = Register(disks.registration(ctx, disk))
        return ctx.propose(
            edits.Recover(), reasons.retired.RESTORED, again, *ctx.wake_jobs(), Record(key, back)
        )
    if in_use := ctx.in_use(ctx.claims(live)):
        return ctx.propose(edits.Recover(), in_use)
    aside = disks.retired_id(live.volume) if ctx.mode == "create" else ""
    intent = ctx.intent("restore", live.volume, disk, Existing())
    intent = replace(intent, mode=entry.mode, seal=seal, retired_id=aside)
    begin = Record(key, (parent or ctx.synced(live)).swap_begun(intent))
    return ctx.propose(edits.Recover(), reasons.csi.swap(intent), begin)
