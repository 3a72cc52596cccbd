"""A retired CSI disk: kept, released once it is back in service, or deleted after its grace."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Replacing, Retired
from volward.model.errors import Fault
from volward.model.live import Unknown
from volward.model.ops import Delete, Deregister, Op, Record, Update
from volward.model.secrets import MASK
from volward.model.volume import Volume
from volward.plan import edits, gate, reasons
from volward.plan.backends.csi import disks
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.retention import grace


def decide(inputs: PlanInputs, entry: Retired) -> Proposal | None:
    """Return the next step for a retired disk, or None if the disk simply stays."""
    ctx, parent = _context(inputs, entry), inputs.entry(entry.former_key)
    if ctx is None:
        return None
    spec = inputs.specs.get(entry.former_key)
    if isinstance(parent, Replacing):
        return grace.purge_after_swap(ctx, entry, parent, spec) if ctx.live else None
    if is_back(inputs, entry):
        return release(inputs, entry)
    if parent and parent.holds(entry.disk):
        return None  # the disk is returning to its volume
    if entry.former_key in inputs.renamed and not entry.is_doomed:
        return None  # the rename writes this entry
    retired = grace.Grace(ctx, entry, spec, _is_wanted_back(inputs, entry))
    if not retired.is_due:
        return retired.kept()
    if entry.is_doomed:
        return purge(inputs, entry, "grace_ended")
    if ctx.live and (at_stake := disks.snapshots_at_stake(ctx, entry.former_key, entry.disk)):
        return ctx.noting(reasons.snapshots.may_die_with_disk(at_stake)).in_sync()
    return purge(inputs, entry, "grace_ended") if ctx.live else None


def _context(inputs: PlanInputs, entry: Retired) -> VolumeContext | None:
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown):
        return None
    return VolumeContext.without_file(inputs, entry, found[0] if found else None)


def is_back(inputs: PlanInputs, entry: Retired) -> bool:
    """Whether a retired disk has its volume's ID again, in Nomad and in the ledger."""
    live, parent = inputs.cluster.one(entry.former_key), inputs.entry(entry.former_key)
    return bool(live and parent and entry.holds(live.volume) and entry.holds(parent.disk))


def release(inputs: PlanInputs, entry: Retired) -> Proposal:
    """Drop the retired ID of a disk that is back in service."""
    live = inputs.cluster.one(entry.key)
    drop = (Deregister(live.volume, "listed"),) if live else ()
    return VolumeContext.without_file(inputs, entry).in_sync(*drop, Record(entry.key, None))


def _is_wanted_back(inputs: PlanInputs, entry: Retired) -> bool:
    spec = inputs.specs.get(entry.former_key)
    if spec is None:
        return False
    live = inputs.cluster.one(spec.key)
    ctx = VolumeContext.of(inputs, spec, inputs.entry(spec.key))
    return live is None or disks.discarded_match(ctx, live.volume) == entry.key.id


def purge(
    inputs: PlanInputs,
    entry: Retired,
    consent: gate.Consent = "purge_command",
    *,
    despite_snapshots: bool = False,
) -> Proposal:
    """Delete a retired disk, if its ID still names the disk that the ledger set aside."""
    ctx, disk, forget = _context(inputs, entry), entry.disk, Record(entry.key, None)
    if ctx is None:
        return VolumeContext.without_file(inputs, entry).propose(
            edits.Purge(), reasons.retired.HIDDEN
        )
    parent = inputs.entry(entry.former_key)
    if parent and (parent.intent or parent.holds(disk)):
        return ctx.propose(edits.Purge(), reasons.retired.still_needed(parent.key))
    if ctx.live is None:
        gone = reasons.retired.DELETED if entry.is_doomed else reasons.retired.forgotten(disk)
        return ctx.propose(edits.Purge(only_forgets=True), gone, forget)
    have = ctx.live.volume
    if not entry.holds(have):  # guard: purge-only-the-same-disk
        return ctx.propose(edits.Purge(), reasons.retired.holds_another_disk(have, disk))
    delete = gate.authorize(inputs, ctx.live, consent, entry)
    if isinstance(delete, Reason):
        return ctx.propose(edits.Purge(), delete)
    at_stake = disks.snapshots_at_stake(ctx, entry.former_key, disk)
    if at_stake and not (despite_snapshots or entry.is_doomed):  # guard: purge-names-snapshots
        return ctx.propose(edits.Purge(), reasons.snapshots.purge_takes_snapshots(at_stake))
    return _delete(ctx, entry, delete)


def _delete(ctx: VolumeContext, entry: Retired, delete: Delete) -> Proposal:
    inputs, have, forget = ctx.inputs, delete.volume, Record(entry.key, None)
    failure = ctx.failure(delete, *Fault)
    if failure and failure.code == "FailedPrecondition":  # guard: refused-purge-is-withdrawn
        kept = entry.purge_refused("the plugin has refused to delete it, and may have unshared it")
        refused = reasons.retired.purge_refused(failure)
        return ctx.propose(edits.Purge(only_forgets=True), refused, *ctx.record(kept))
    if down := ctx.plugin_down(have.plugin_id):
        return ctx.propose(edits.Purge(), down)
    first: tuple[Op, ...] = *ctx.record(entry.doomed()), *_new_secrets(inputs, entry, have)
    reason = reasons.retired.purged(entry.former_key)
    proposal = ctx.propose(edits.Purge(), reason, *first, delete, forget)
    return proposal if entry.is_doomed else replace(proposal, undo=(Record(entry.key, entry),))


def _new_secrets(inputs: PlanInputs, entry: Retired, have: Volume) -> tuple[Update, ...]:
    """Refresh the disk's secrets, or Nomad's delete sends old ones that may have been rotated."""
    spec = inputs.specs.get(entry.former_key)
    source = spec.volume if spec and spec.volume.plugin_id == have.plugin_id else entry.applied
    volume = replace(have, secrets=source.secrets, mount_flags=())
    usable = MASK not in volume.secrets.values() and not inputs.secrets.unresolved(volume)
    return (Update(inputs.secrets.resolve(volume), "create"),) if volume.secrets and usable else ()
