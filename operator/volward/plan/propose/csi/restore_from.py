"""`restore_from`: once, a new disk from a snapshot. The disk in its place is retired and kept."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.decision import Change, Reason
from volward.model.entry import (
    InService,
)
from volward.model.intent import Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Record
from volward.model.snapshot import Point, Snapshot, name_in, unspent_line, volume_in
from volward.model.sources import FromSnapshot
from volward.model.usage import set_of, split_index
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
    proposal = _begin(ctx, ctx.entry, asked, intent)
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
    proposal = _begin(ctx, entry, asked, intent)
    missed = entry.disk and entry.missed(disks.retired_id(entry.disk), ctx.inputs.now)
    if proposal.ops and missed and missed.key not in ctx.inputs.ledger.entries:
        return replace(proposal, ops=(Record(missed.key, missed),))
    return proposal


def is_asked_for(ctx: VolumeContext) -> bool:
    """Whether the file names a snapshot of this volume that can be restored."""
    return isinstance(_asked(ctx), Asked)


def offer(ctx: VolumeContext) -> str:
    """The line to paste for a volume whose disk seems gone, if it has a snapshot."""
    own = [each for each in ctx.inputs.snapshots.of(ctx.key) if each.is_usable]
    if not own:
        return ""
    # One lost member is no reason to take its whole set back.
    in_set = ctx.spec.member_of is not None
    names = [] if in_set else _names_that_would_do(ctx, ctx.key)
    line = _unspent_line(ctx, names[-1] if names else own[-1].name)
    return reasons.snapshots.restore_offer(line, in_set=in_set)


def adoption_notes(ctx: VolumeContext) -> Iterator[str]:
    if ctx.entry is None and ctx.key not in ctx.inputs.ledger.entries:
        for line in ctx.restore_lines:
            yield reasons.snapshots.spent_at_adoption(line, unspent_line(line, [line]))


def _asked(ctx: VolumeContext) -> Asked | Reason | None:
    """One bad name holds back the whole set, whose members belong to one moment."""
    inputs, asked = ctx.inputs, None
    lines = inputs.unspent(ctx.spec)
    for line in lines:
        if unfit := _unfit(ctx, line):  # guard: restore-own-and-ready
            return unfit
        if snapshot := inputs.restores.snapshot(ctx.spec, line):
            asked = Asked(line, snapshot)
    if len(lines) > 1 and (both := _two_for_one_member(ctx, lines)):
        return reasons.snapshots.cannot_restore(both)
    return _lacking_line(ctx, asked) or asked  # guard: point-is-restored-whole


def _unfit(ctx: VolumeContext, line: str) -> Reason | None:
    """Why this line can restore neither the volume nor another member of its set, if so."""
    inputs, sources = ctx.inputs, ctx.spec.restore_sources(line)
    for source in sources if volume_in(line) else ():
        found = inputs.cluster.observed(source)
        if isinstance(found, Unknown):  # guard: other-volume-must-be-readable
            return reasons.unreadable(f"restore_from: {found.reason}")
    point = inputs.restores.point(line)
    is_own = bool(inputs.restores.snapshot(ctx.spec, line) or any(_members_in(ctx, line)))
    if point and is_own and point.is_complete:  # guard: incomplete-point-is-not-restored
        return None
    why = reasons.snapshots.unfit_for_restore(name_in(line), point, is_own=is_own)
    other = point.usable[0].volume if point and point.is_complete else None
    names = [name for source in sources for name in _names_that_would_do(ctx, source)]
    return reasons.snapshots.cannot_restore(why, names, other and f"{other}@{name_in(line)}")


def _members_in(ctx: VolumeContext, line: str) -> Iterator[Key]:
    """The members of the volume's set that this line is for."""
    point, members = ctx.inputs.restores.point(line), ctx.inputs.members(ctx.spec)
    sources, stem = set(map(set_of, ctx.spec.restore_sources(line))), set_of(ctx.key).id
    for volume in (each.volume for each in point.snapshots) if point and ctx.spec.member_of else ():
        index = split_index(volume.id)[1]
        meant = members if index is None else [ctx.key._replace(id=f"{stem}[{index}]")]
        if set_of(volume) in sources and (index is not None or volume_in(line)):
            yield from (key for key in meant if key in members)


def _two_for_one_member(ctx: VolumeContext, lines: Sequence[str]) -> str:
    firsts: dict[Key, str] = {}
    for line in lines:
        for member in _members_in(ctx, line):
            if (first := firsts.setdefault(member, line)) != line:
                return f"{first} and {line} are both for {member}"
    return ""


def _lacking_line(ctx: VolumeContext, asked: Asked | None) -> Reason | None:
    """The volumes of a point go back together, so each of their files has to name it."""
    inputs = ctx.inputs
    if own := inputs.lines_lacking.get(ctx.key):
        if asked:
            return reasons.snapshots.points_differ(own.asker, own.line, asked.line)
        return reasons.snapshots.lacks_line(own.asker, _unspent_line(ctx, own.line))
    for key, (_, line) in inputs.lines_lacking.items() if asked else ():
        if asked and name_in(line) == name_in(asked.line) and key.namespace == ctx.key.namespace:
            spec, entry = inputs.specs.get(key), inputs.entry(key)
            file = spec.file if spec else entry.path if entry else ""
            line = unspent_line(line, entry.restored_from if entry else ())
            return reasons.snapshots.mate_lacks_line(key, file, line)
    return None


def _begin(ctx: VolumeContext, entry: InService, asked: Asked, intent: Intent) -> Proposal:
    snapshot, inputs = asked.snapshot, ctx.inputs
    point = inputs.restores.point(asked.line)
    assert point
    ctx = ctx.noting(
        reasons.snapshots.restores(point, snapshot, ctx.key, inputs.now),
        reasons.snapshots.not_restored_with_it(_left_out(ctx, asked.line, point)),
    )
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


def _left_out(ctx: VolumeContext, line: str, point: Point) -> list[Key]:
    """The volumes of its job, its set and its point that no line restores."""
    inputs = ctx.inputs
    others = set(inputs.mounts.beside(ctx.key, only_written=True))
    if point.size > 1 and not ctx.spec.index:  # one member of a set tells for all
        others.update(inputs.members(ctx.spec))
        others.update(() if volume_in(line) else (each.volume for each in point.usable))

    def is_restored(key: Key) -> bool:
        spec = inputs.file_of(key)
        lines = inputs.unspent(spec) if spec else ()
        return any(spec and inputs.restores.snapshot(spec, each) for each in lines)

    return sorted(key for key in others if not is_restored(key))


def _obstacle(ctx: VolumeContext, snapshot: Snapshot, intent: Intent) -> Reason | None:
    if why := _cannot(ctx, snapshot):
        return reasons.snapshots.cannot_restore(why)
    if ctx.live and (reason := consent.despite_token(ctx, ctx.live.volume)):
        return reason
    if ctx.disk and (why := ctx.inputs.stale_checkout):
        return reasons.stale_checkout(why)
    if refusal := refusals.remembered(ctx):
        if refusal.obstacle == "not_restored":
            names = _names_that_would_do(ctx, snapshot.volume)
            others = [each for each in names if each != snapshot.point_name]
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
    lacking = ctx.inputs.lines_lacking.get(ctx.key)
    lines = ", ".join(ctx.inputs.unspent(ctx.spec)) or (lacking.line if lacking else "")
    changes = (Change("restore_from", None, lines),)
    if ctx.disk:
        return ctx.propose(edits.Replace(changes=changes), reason)
    return ctx.propose(edits.Create(source=FromSnapshot(lines), changes=changes), reason)


def _names_that_would_do(ctx: VolumeContext, source: Key) -> list[str]:
    """The complete points of a volume, oldest first."""
    own, foreign = ctx.inputs.snapshots, ctx.inputs.foreign_snapshots
    catalog = own if own.of(source) or source == ctx.key else foreign
    return [each.point_name for each in catalog.of(source) if catalog.is_in_complete_point(each)]


def _unspent_line(ctx: VolumeContext, line: str) -> str:
    return unspent_line(line, ctx.entry.restored_from if ctx.entry else ())
