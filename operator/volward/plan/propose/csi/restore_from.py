"""`restore_from`: a new disk from a snapshot or a backup, once. The old disk is retired."""

from msgspec.structs import replace

from volward.model.backup import Backup
from volward.model.decision import Reason
from volward.model.entry import InService
from volward.model.intent import Intent
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.snapshot import Snapshot
from volward.model.volume import Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import disks, prior
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import build, means, update
from volward.plan.rules import copy_job, restore_line
from volward.plan.rules.restore_line import Asked


def decide(ctx: VolumeContext, live: Live) -> Proposal | None:
    """Propose the restore of a live volume. A line that is there at adoption counts as spent."""
    asked = restore_line.asked(ctx) if ctx.entry else None
    if ctx.entry is None or asked is None:
        return None
    if isinstance(asked, Reason):
        return update.alongside(ctx, live, restore_line.blocked(ctx, asked))
    intent = build.begin(ctx, live, asked.source, _snapshot(asked))
    in_use = ctx.in_use(ctx.claims(live))  # guard: claimed-is-not-restored
    proposal = _begin(ctx, ctx.entry, asked, intent)
    if proposal.state in ("ready", "waiting"):
        proposal = prior.before_change(ctx, live, proposal.blocked_by(in_use))
    return update.alongside(ctx, live, proposal)


def into_vacant(ctx: VolumeContext) -> Proposal | None:
    """Propose the restore of a volume that has never had a disk, or whose disk seems gone."""
    asked = restore_line.asked(ctx)
    if asked is None:
        return None
    if isinstance(asked, Reason):
        return restore_line.blocked(ctx, asked)
    snapshot, entry = _snapshot(asked), ctx.entry or ctx.synced(None)
    plugin_id, disk = snapshot.storage if snapshot else ("", "")
    source = Volume(type="csi", plugin_id=plugin_id, external_id=disk)
    intent = build.begin_vacant(ctx, entry.disk or source, asked.source, snapshot)
    proposal = _begin(ctx, entry, asked, intent)
    missed = entry.disk and entry.missed(disks.retired_id(entry.disk), ctx.inputs.now)
    if proposal.ops and missed and missed.key not in ctx.inputs.ledger.entries:
        return replace(proposal, ops=(Record(missed.key, missed),))
    return proposal


def asks_for_a_backup(ctx: VolumeContext) -> bool:
    asked = restore_line.asked(ctx)
    return isinstance(asked, Asked) and isinstance(asked.saved, Backup)


def _snapshot(asked: Asked) -> Snapshot | None:
    return asked.saved if isinstance(asked.saved, Snapshot) else None


def _begin(ctx: VolumeContext, entry: InService, asked: Asked, intent: Intent) -> Proposal:
    ctx, edit = restore_line.noted(ctx, asked), edits.of_swap(intent)
    if ctx.disk and any(ctx.want.sizes):
        sizes = fields.size_changes(ctx.disk.sizes, ctx.want.sizes)
        edit = replace(edit, changes=(*edit.changes, *sizes))
    if blocker := ctx.plugin_down(ctx.want.plugin_id) or _obstacle(ctx, asked, intent):
        proposal = ctx.propose(edit, blocker)
    else:
        begin = Record(ctx.key, ctx.declared(entry).swap_begun(intent))
        proposal = ctx.propose(edit, reasons.csi.swap(intent), begin)
    if intent.backup:
        return copy_job.vetted(ctx, ctx.want, proposal)
    return replace(proposal, snapshots=(asked.saved.name,))


def _obstacle(ctx: VolumeContext, asked: Asked, intent: Intent) -> Reason | None:
    if why := _why_impossible(ctx, _snapshot(asked)):
        return reasons.snapshots.cannot_restore(why)
    return restore_line.obstacle(ctx, asked.saved) or build.obstacle(ctx, intent)


def _why_impossible(ctx: VolumeContext, snapshot: Snapshot | None) -> str:
    have, want = ctx.disk, ctx.want
    if ctx.mode == "register":
        known_as = f"; the plugin calls this one {snapshot.snapshot_id}" if snapshot else ""
        return f"volward did not create its disk{known_as}"
    if snapshot is None:
        return ""
    if 0 < want.capacity_max < snapshot.size and not (have and have.sizes == want.sizes):
        return reasons.snapshots.too_small(snapshot.size)
    taken_from = replace(
        want, plugin_id=snapshot.plugin_id, fs_type=snapshot.fs_type, parameters=snapshot.parameters
    )
    changes, plugin = fields.fixed_changes(taken_from, want), ctx.inputs.plugin(want.plugin_id)
    return means.against_plugin_copy(changes) or means.against_snapshot(plugin, changes)
