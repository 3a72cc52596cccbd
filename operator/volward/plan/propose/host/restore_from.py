"""`restore_from`: a new host volume from a backup, once. The old volume is retired."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.intent import Build, Intent
from volward.model.ops import Create, Record
from volward.model.secrets import masked
from volward.model.volume import Volume
from volward.plan import edits, reasons
from volward.plan.backends.host import destination, names
from volward.plan.backends.host.placement import Placer
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.host import move
from volward.plan.rules import copy_job, restore_line
from volward.plan.rules.restore_line import Asked


def decide(ctx: VolumeContext, placer: Placer) -> Proposal | None:
    """Propose the restore. A line that is there when a live volume is adopted counts as spent."""
    asked = None if ctx.live and not ctx.entry else restore_line.asked(ctx)
    if asked is None:
        return None
    if ctx.disk and not ctx.inputs.is_up(ctx.disk.node_id):
        ctx = replace(ctx, live=None)  # a stranded volume answers no call, and serves no job
    if isinstance(asked, Reason):
        return restore_line.blocked(ctx, asked)
    return _begin(restore_line.noted(ctx.in_mode(ctx.spec.declared_mode), asked), asked, placer)


def if_stranded(ctx: VolumeContext, placer: Placer) -> Proposal | None:
    """Restore a volume that Nomad lacks if its node is down. Otherwise its folder is sought."""
    return decide(ctx, placer) if ctx.disk and not ctx.inputs.is_up(ctx.disk.node_id) else None


def _begin(ctx: VolumeContext, asked: Asked, placer: Placer) -> Proposal:
    intent = _intent(ctx, asked)
    edit = edits.of_swap(intent)
    in_use = ctx.in_use(ctx.claims(ctx.live)) if ctx.live else None
    target = _obstacle(ctx, asked) or _target(ctx, placer)
    if isinstance(target, Reason):
        return ctx.propose(edit, target).blocked_by(in_use)
    node = placer.moves[ctx.key] = target.nodes[0]
    if not (ctx.disk and ctx.disk.node_id == node):
        name = ctx.inputs.node_name(node)
        ctx = ctx.noting(reasons.backups.restored_on(name, is_sure=len(target.nodes) == 1))
    if ctx.disk and not ctx.live:
        sticky = [each for each in ctx.usage.claims(ctx.disk) if each.kind == "sticky"]
        ctx = ctx.noting(*(reasons.backups.sticky(each, ctx.key.namespace) for each in sticky))
    edit = replace(edit, nodes=target.nodes) if isinstance(edit, edits.Replace) else edit
    entry = ctx.declared(ctx.entry or ctx.synced(None)).swap_begun(intent).placed_on(node)
    begin = ctx.propose(edit, reasons.host.swap(intent), Record(ctx.key, entry))
    return copy_job.vetted(ctx, ctx.want, begin.blocked_by(move.no_job_can_run(ctx, node), in_use))


def _intent(ctx: VolumeContext, asked: Asked) -> Intent:
    now, key = ctx.inputs.now, ctx.key
    old = ctx.disk or Volume(type="host", namespace=key.namespace, name=key.id)
    build = Build(names.staging(key, old.id, now), now, ctx.live.index if ctx.live else 0)
    intent = replace(ctx.intent("recreate", old, masked(ctx.want), asked.source), build=build)
    if ctx.live:
        return replace(intent, retired_id=names.retired(old))
    return intent.for_vacant_id("recreate" if ctx.disk else "create")


def _obstacle(ctx: VolumeContext, asked: Asked) -> Reason | None:
    if ctx.mode != "create":
        return reasons.snapshots.cannot_restore(reasons.backups.ONLY_REGISTERED)
    return restore_line.obstacle(ctx, asked.saved) or move.refusal(ctx)


def _target(ctx: VolumeContext, placer: Placer) -> Create | Reason:
    if ctx.disk:
        return destination.choose(ctx, ctx.disk, placer.moves, discard=True)
    return placer.place(ctx, in_turn=False, staged=True, from_backup=True)
