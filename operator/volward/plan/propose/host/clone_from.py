"""`clone_from`: a new host volume starts as a copy of another volume, and never empty."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.intent import Build
from volward.model.live import Live
from volward.model.ops import Record
from volward.model.secrets import masked
from volward.model.sources import FilesOf
from volward.plan import edits, reasons
from volward.plan.backends.host import names
from volward.plan.backends.host.placement import Placer
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.propose.host import move
from volward.plan.rules import clone_source, copy_job, retype


def decide(ctx: VolumeContext, placer: Placer) -> Proposal | None:
    """Propose the copy for a volume that has never had a folder, if its file asks for one."""
    if ctx.entry and ctx.entry.abandoned:
        return None
    copied = clone_source.propose(ctx, lambda live: _copy(ctx.in_mode("create"), live, placer))
    return copied or retype.moved_away(ctx) or retype.block_empty_retype(ctx)


def _copy(ctx: VolumeContext, live: Live, placer: Placer) -> Proposal:
    have, now = live.volume, ctx.inputs.now
    is_created = ctx.spec.declared_mode == "create"
    why = copy_job.objection(ctx, have, ctx.want) if is_created else reasons.copy_job.NOT_CREATED
    if why:
        return ctx.propose(edits.Create(), reasons.not_a_copy(ctx.key, have.key, why))
    staging = Build(names.staging(ctx.key, "", now), now, live.index)
    intent = replace(ctx.intent("create", have, masked(ctx.want), FilesOf()), build=staging)
    intent = intent.for_vacant_id("create")
    intent = intent.in_place_of_source() if have.type == "csi" else intent
    edit = edits.of_swap(intent)
    if have.type == "host" and not ctx.inputs.is_up(have.node_id):
        return ctx.propose(edit, reasons.host.node_not_ready(ctx.inputs.node_name(have.node_id)))
    target = move.refusal(ctx) or placer.place(ctx, staged=True)
    if isinstance(target, Reason):
        return ctx.propose(edit, target)
    entry = ctx.synced(None).swap_begun(intent).placed_on(target.nodes[0])
    begin = ctx.propose(edit, reasons.host.swap(intent), Record(ctx.key, entry))
    unable = move.no_job_can_run(ctx, have.node_id, target.nodes[0])
    return copy_job.vetted_if_free(ctx, live, begin.blocked_by(unable))
