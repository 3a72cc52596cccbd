"""`restore_from`: once, a new disk from a snapshot. The disk in its place is retired and kept."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.decision import Change, Reason
from volward.model.entry import (
    InService,
)
from volward.model.intent import Intent
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.snapshot import Snapshot, name_in
from volward.model.sources import FromSnapshot
from volward.model.volume import Key, Volume
from volward.plan import edits, fields, reasons
from volward.plan.backends.csi import disks, prior
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import build, means, update
from volward.plan.rules import consent, refusals


class Asked(NamedTuple):
    line: str
    snapshot: Snapshot


def decide(ctx: VolumeContext, live: Live) -> Proposal | None:
    """For a live volume. A line that is there when it is adopted counts as spent."""
    asked = _asked(ctx) if ctx.entry else None
    if ctx.entry is None or asked is None:
        return None
    if isinstance(asked, Reason):
        return update.alongside(ctx, live, _blocked(ctx, asked))
    intent = build.begin(ctx, live, FromSnapshot(asked.line), asked.snapshot)
    in_use = ctx.in_use(ctx.claims(live))  # guard: claimed-is-not-restored
    proposal = _begin(ctx, ctx.entry, asked.snapshot, intent)
    if proposal.state in ("ready", "waiting"):
        proposal = prior.before_change(ctx, live, proposal.blocked_by(in_use))
    return update.alongside(ctx, live, proposal)


def into_vacant(ctx: VolumeContext) -> Proposal | None:
    """For a volume that has never had a disk, or whose disk seems gone."""
    asked = _asked(ctx)
    if asked is None:
        return None
    if isinstance(asked, Reason):
        return _blocked(ctx, asked)
    snapshot, entry = asked.snapshot, ctx.entry or ctx.synced(None)
    source = Volume(type="csi", plugin_id=snapshot.plugin_id, external_id=snapshot.disk)
    intent = build.begin_vacant(ctx, entry.disk or source, FromSnapshot(asked.line), snapshot)
    proposal = _begin(ctx, entry, snapshot, intent)
    missed = entry.disk and entry.missed(disks.retired_id(entry.disk), ctx.inputs.now)
    if proposal.ops and missed and missed.key not in ctx.inputs.ledger.entries:
        return replace(proposal, ops=(Record(missed.key, missed),))
    return proposal


def is_asked_for(ctx: VolumeContext) -> bool:
    """Whether the file names a snapshot of this volume that can be restored."""
    return isinstance(_asked(ctx), Asked)


def offer(ctx: VolumeContext) -> str:
    """The line to paste for a volume whose disk seems gone, if it has a snapshot."""
    usable = _usable(ctx)
    if not usable:
        return ""
    line = _unspent_line(ctx, usable[-1].name)
    return reasons.snapshots.restore_offer(line, in_set=ctx.spec.member_of is not None)


def spent_notes(ctx: VolumeContext) -> Iterator[str]:
    if ctx.entry is None and ctx.key not in ctx.inputs.ledger.entries:
        for line in ctx.restore_lines:
            yield reasons.snapshots.spent_at_adoption(line, _unspent_line(ctx, name_in(line), line))
    for line in ctx.entry.restored_from if ctx.entry else ():
        if line in ctx.settings.restore_from and name_in(line) in ctx.inputs.snapshots.named:
            yield reasons.snapshots.spent(line, _unspent_line(ctx, name_in(line)))


def _asked(ctx: VolumeContext) -> Asked | Reason | None:
    """One bad name holds back the whole set, whose members belong to one moment."""
    if not ctx.settings.restore_from:
        return None
    inputs = ctx.inputs
    asked: dict[Key, Asked] = {}
    for line in inputs.unspent(ctx.spec):
        snapshot = inputs.snapshots.named.get(name_in(line))
        is_own = snapshot is not None and snapshot.volume in inputs.members(ctx.spec)
        if snapshot is None or not (is_own and snapshot.is_usable):  # guard: restore-own-and-ready
            why = reasons.snapshots.unfit_for_restore(name_in(line), snapshot, is_own=is_own)
            return reasons.snapshots.cannot_restore(why, _usable(ctx))
        first = asked.setdefault(snapshot.volume, Asked(line, snapshot))
        if first.line != line:
            both = f"{first.line} and {line} are both for {snapshot.volume}"
            return reasons.snapshots.cannot_restore(both)
    return asked.get(ctx.key)


def _begin(ctx: VolumeContext, entry: InService, snapshot: Snapshot, intent: Intent) -> Proposal:
    ctx = ctx.noting(reasons.snapshots.restores(snapshot, ctx.inputs.now))
    edit = edits.of_swap(intent)
    if ctx.disk and any(ctx.want.sizes):
        sizes = fields.size_changes(ctx.disk.sizes, ctx.want.sizes)
        edit = replace(edit, changes=(*edit.changes, *sizes))
    if blocker := ctx.plugin_down(ctx.want.plugin_id) or _obstacle(ctx, snapshot, intent):
        proposal = ctx.propose(edit, blocker)
    else:
        begin = Record(ctx.key, ctx.declared(entry).swap_begun(intent))
        proposal = ctx.propose(edit, reasons.csi.swap(intent), begin)
    return replace(proposal, snapshots=(snapshot.name,))


def _obstacle(ctx: VolumeContext, snapshot: Snapshot, intent: Intent) -> Reason | None:
    if why := _cannot(ctx, snapshot):
        return reasons.snapshots.cannot_restore(why)
    if ctx.live and (reason := consent.despite_token(ctx, ctx.live.volume)):
        return reason
    if ctx.disk and (why := ctx.inputs.stale_checkout):
        return reasons.stale_checkout(why)
    if refusal := refusals.remembered(ctx):
        if refusal.obstacle == "not_restored":
            others = [each for each in _usable(ctx) if each != snapshot]
            return reasons.snapshots.restore_refused(refusal, others)
        return reasons.refused_before(refusal)
    return build.obstacle(ctx, intent)


def _cannot(ctx: VolumeContext, snapshot: Snapshot) -> str:
    have, want = ctx.disk, ctx.want
    if ctx.mode == "register":
        return f"volward did not create its disk; the plugin calls this one {snapshot.snapshot_id}"
    if have and ctx.settings.recreate == "never":
        return 'recreate = "never" lets nothing replace its disk'
    if 0 < want.capacity_max < snapshot.size and not (have and have.sizes == want.sizes):
        return reasons.snapshots.too_small(snapshot.size)
    taken_from = replace(
        want, plugin_id=snapshot.plugin_id, fs_type=snapshot.fs_type, parameters=snapshot.parameters
    )
    changes, plugin = fields.fixed_changes(taken_from, want), ctx.inputs.plugin(want.plugin_id)
    return means.against_any(changes) or means.against_snapshot(plugin, changes)


def _blocked(ctx: VolumeContext, reason: Reason) -> Proposal:
    lines = ", ".join(ctx.inputs.unspent(ctx.spec))
    changes = (Change("restore_from", None, lines),)
    if ctx.disk:
        return ctx.propose(edits.Replace(changes=changes), reason)
    return ctx.propose(edits.Create(source=FromSnapshot(lines), changes=changes), reason)


def _usable(ctx: VolumeContext) -> list[Snapshot]:
    return [each for each in ctx.inputs.snapshots.of(ctx.key) if each.is_usable]


def _unspent_line(ctx: VolumeContext, name: str, *used: str) -> str:
    spent = *used, *(ctx.entry.restored_from if ctx.entry else ())
    lines = (f"{name}#{number}" if number > 1 else name for number in count(1))
    return next(line for line in lines if line not in spent)
