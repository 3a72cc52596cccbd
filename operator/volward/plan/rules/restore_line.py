"""What a file's `restore_from` asks of its volume, and the line to offer for a lost disk."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from volward.model.backup import Backup
from volward.model.decision import Change, Reason
from volward.model.live import Unknown
from volward.model.point import Point
from volward.model.snapshot import name_in, unspent_line, volume_in
from volward.model.sources import FromBackup, FromSnapshot, Restored
from volward.model.usage import set_of, split_index
from volward.model.volume import Key
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.restore_lines import Saved
from volward.plan.rules import backup_looks, consent, copy_job, refusals


class Asked(NamedTuple):
    line: str
    saved: Saved

    @property
    def source(self) -> Restored:
        saved = self.saved
        return (
            FromBackup(self.line, saved) if isinstance(saved, Backup) else FromSnapshot(self.line)
        )


def asked(ctx: VolumeContext) -> Asked | Reason | None:
    """Return the restore that the file asks for, or why that restore is blocked.

    One bad name holds back the whole set, whose members belong to one moment.
    """
    inputs, found = ctx.inputs, None
    lines = inputs.unspent(ctx.spec)
    for line in lines:
        if unfit := _unfit(ctx, line):  # guard: restore-own-and-ready
            return unfit
        if saved := inputs.restores.saved(ctx.spec, line):
            found = Asked(line, saved)
    if len(lines) > 1 and (both := _two_for_one_member(ctx, lines)):
        return reasons.snapshots.cannot_restore(both)
    return _lacking_line(ctx, found) or found  # guard: point-is-restored-whole


def blocked(ctx: VolumeContext, reason: Reason) -> Proposal:
    """Propose a blocked restore. A line that may yet name a backup is shown as its restore."""
    lacking = ctx.inputs.lines_lacking.get(ctx.key)
    lines = ", ".join(ctx.inputs.unspent(ctx.spec)) or (lacking.line if lacking else "")
    changes = (Change("restore_from", None, lines),)
    source = FromBackup(lines) if reason.cause == "backup" else None
    if not ctx.disk:
        return ctx.propose(
            edits.Create(source=source or FromSnapshot(lines), changes=changes), reason
        )
    in_use = ctx.in_use(ctx.claims(ctx.live)) if source and ctx.live else None
    return ctx.propose(edits.Replace(source, changes=changes), reason).blocked_by(in_use)


def noted(ctx: VolumeContext, found: Asked) -> VolumeContext:
    """Note which point the restore uses, and which related volumes it leaves as they are."""
    point = ctx.inputs.restores.point(found.line)
    assert point
    return ctx.noting(
        reasons.snapshots.restores(point, found.saved, ctx.key, ctx.inputs.now),
        reasons.snapshots.not_restored_with_it(_left_out(ctx, found.line, point)),
    )


def obstacle(ctx: VolumeContext, saved: Saved) -> Reason | None:
    """Return what stands against any restore of this volume, whatever its type."""
    if ctx.disk and ctx.settings.recreate == "never":
        return reasons.snapshots.cannot_restore('recreate = "never" lets nothing replace its disk')
    if isinstance(saved, Backup) and (why := _why_no_restore_job(ctx, saved)):
        return reasons.snapshots.cannot_restore(why)
    if ctx.live and (reason := consent.hard_objection(ctx, ctx.live.volume)):
        return reason
    if ctx.disk and (why := ctx.inputs.stale_checkout):
        return reasons.stale_checkout(why)
    refusal = refusals.remembered(ctx)
    if refusal and refusal.obstacle == "not_restored":
        others = [each for each in restorable_points(ctx, saved.volume) if each != saved.point_name]
        return reasons.snapshots.restore_refused(refusal, others)
    return reasons.refused_before(refusal) if refusal else None


def _why_no_restore_job(ctx: VolumeContext, backup: Backup) -> str:
    if 0 < ctx.want.capacity_max < backup.size:
        return reasons.snapshots.too_small(backup.size)
    have = ctx.live.volume if ctx.live else ctx.want
    return copy_job.objection(ctx, have, ctx.want)


def offer(ctx: VolumeContext, *, with_its_set: bool = False) -> str:
    """Return the `restore_from` lines to paste for a lost disk with a snapshot or a backup.

    One lost member is no reason to restore its whole set.
    """
    inputs, offers = ctx.inputs, ""
    is_one_member = ctx.spec.member_of is not None and not with_its_set
    if own := [each for each in inputs.snapshots.of(ctx.key) if each.is_usable]:
        whole = [] if is_one_member else list(filter(inputs.snapshots.is_in_complete_point, own))
        line = _unspent_line(ctx, whole[-1].point_name if whole else own[-1].name)
        offers = reasons.snapshots.restore_offer(line, in_set=is_one_member)
    series = inputs.series(ctx.key)
    newest = [series.newest] if series and series.newest else []
    if backups := inputs.backups_of(ctx.key) or newest:
        points = (inputs.backups.point(each.point_name) for each in reversed(backups))
        point = next((each for each in points if each and each.is_complete), None)
        name = point.name if point and not is_one_member else backups[-1].name
        offered = inputs.backups.point(name) or Point(name, backups[-1:])
        line = _unspent_line(ctx, name)
        offers += reasons.backups.offer(ctx.spec, offered, backups[-1], line, inputs.now)
        for each in offered.members:
            if error := inputs.backups.test_error(each):
                offers += reasons.backups.failed_its_test(each, error)
    return offers


def adoption_notes(ctx: VolumeContext) -> Iterator[str]:
    if ctx.entry is None and ctx.key not in ctx.inputs.ledger.entries:
        for line in ctx.restore_lines:
            yield reasons.snapshots.spent_at_adoption(line, unspent_line(line, [line]))


def still_to_come(ctx: VolumeContext, spent: Sequence[str]) -> tuple[edits.Edit | None, list[str]]:
    """Return the restore that follows once the volume is back, and its notes."""
    inputs, source, notes = ctx.inputs, None, []
    lines = [line for line in inputs.unspent(ctx.spec) if line not in spent]
    lines = [e for e in lines if inputs.restores.saved(ctx.spec, e) or not ctx.spec.member_of]
    for line in lines:
        point, own = inputs.restores.point(line), inputs.restores.saved(ctx.spec, line)
        if point and own and point.is_complete:
            source = source or Asked(line, own).source
            notes.append(reasons.snapshots.then_restores(point, own, ctx.key, inputs.now))
        else:
            notes.append(reasons.snapshots.then_blocked(line))
    changes = tuple(Change("restore_from", None, line) for line in lines)
    return edits.Replace(source, changes=changes) if lines else None, notes


def restorable_points(ctx: VolumeContext, source: Key) -> list[str]:
    """Return the names of a volume's complete recovery points, oldest first."""
    own, foreign, backups = ctx.inputs.snapshots, ctx.inputs.foreign_snapshots, ctx.inputs.backups
    catalog = own if own.of(source) or source == ctx.key else foreign
    found: list[Saved] = [each for each in catalog.of(source) if catalog.is_in_complete_point(each)]
    found += (
        b for b in backups.of(ctx.inputs.backed_up_as(source)) if backups.point_of(b).is_complete
    )
    return [each.point_name for each in sorted(found, key=lambda each: each.time)]


def _unfit(ctx: VolumeContext, line: str) -> Reason | None:
    """Why this line can restore neither the volume nor another member of its set, if so."""
    inputs, sources = ctx.inputs, ctx.spec.restore_sources(line)
    for source in sources if volume_in(line) else ():
        found = inputs.cluster.observed(source)
        if isinstance(found, Unknown):  # guard: other-volume-must-be-readable
            return reasons.unreadable(f"restore_from: {found.reason}")
    point = inputs.restores.point(line)
    if point is None and (looking := backup_looks.for_line(inputs, ctx.spec, line)):
        return _with_known_names(ctx, line, looking)
    is_own = bool(inputs.restores.saved(ctx.spec, line) or any(_members_in(ctx, line)))
    if point and is_own and point.is_complete:  # guard: incomplete-point-is-not-restored
        return None
    why = reasons.snapshots.unfit_for_restore(name_in(line), point, is_own=is_own)
    other = point.usable[0].volume if point and point.is_complete else None
    names = [name for source in sources for name in restorable_points(ctx, source)]
    return reasons.snapshots.cannot_restore(why, names, other and f"{other}@{name_in(line)}")


def _with_known_names(ctx: VolumeContext, line: str, looking: Reason) -> Reason:
    """A dry run reads no repository, but it can show a mistyped name the backups on record."""
    inputs, repository = ctx.inputs, ctx.spec.repository
    is_known = inputs.policy.dry_run and backup_looks.is_listed(inputs, ctx.spec)
    if not (is_known and repository and looking.state == "waiting"):
        return looking
    sources = ctx.spec.restore_sources(line)
    names = [name for source in sources for name in restorable_points(ctx, source)]
    return reasons.backups.not_in_list(name_in(line), repository.url, names)


def _members_in(ctx: VolumeContext, line: str) -> Iterator[Key]:
    """The members of the volume's set that this line is for."""
    point, members = ctx.inputs.restores.point(line), ctx.inputs.members(ctx.spec)
    sources, stem = set(map(set_of, ctx.spec.restore_sources(line))), set_of(ctx.key).id
    for volume in (each.volume for each in point.members) if point and ctx.spec.member_of else ():
        index = split_index(volume.id)[1]
        meant = members if index is None else [ctx.key._replace(id=f"{stem}[{index}]")]
        if volume.node and volume in members:
            yield volume
        elif set_of(volume) in sources and (index is not None or volume_in(line)):
            yield from (key for key in meant if key in members)


def _two_for_one_member(ctx: VolumeContext, lines: Sequence[str]) -> str:
    firsts: dict[Key, str] = {}
    for line in lines:
        for member in _members_in(ctx, line):
            if (first := firsts.setdefault(member, line)) != line:
                return f"{first} and {line} are both for {member}; remove one"
    return ""


def _lacking_line(ctx: VolumeContext, asked: Asked | None) -> Reason | None:
    """Block a restore until the file of every volume in the point names that point."""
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


def _left_out(ctx: VolumeContext, line: str, point: Point[Saved]) -> list[Key]:
    """Return the volumes of this volume's job, set and point that no line restores."""
    inputs = ctx.inputs
    others = set(inputs.mounts.beside(ctx.key, only_written=True))
    if point.size > 1 and not ctx.spec.index:  # one member of a set tells for all
        others.update(inputs.members(ctx.spec))
        others.update(() if volume_in(line) else (each.volume for each in point.usable))

    def is_restored(key: Key) -> bool:
        spec = inputs.declaring(key)
        lines = inputs.unspent(spec) if spec else ()
        return any(spec and inputs.restores.saved(spec, each) for each in lines)

    return sorted(key for key in others if not is_restored(key))


def _unspent_line(ctx: VolumeContext, line: str) -> str:
    spent = ctx.entry.restored_from if ctx.entry else ctx.inputs.spent_before_a_loss(ctx.spec)
    return unspent_line(line, spent)
