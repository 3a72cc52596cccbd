"""Making a host volume on a node, or registering a folder there."""

from msgspec.structs import replace

from volward.model.decision import Change, Reason
from volward.model.entry import (
    InService,
    Lost,
    Refusal,
)
from volward.model.errors import Fault
from volward.model.ops import Op, Record, Register
from volward.model.sources import Empty, Existing
from volward.model.volume import Mode, Volume
from volward.plan import edits, reasons
from volward.plan.backends.host import names, probe
from volward.plan.backends.host.placement import Placer, fitness, node_with_unlisted
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import loss


def decide(ctx: VolumeContext, placer: Placer) -> Proposal:
    ctx = ctx.in_mode(ctx.spec.declared_mode)
    return make(ctx, placer, edits.Create(ctx.mode), ctx.synced(None))


def make(
    ctx: VolumeContext,
    placer: Placer,
    edit: edits.Edit,
    entry: InService,
    replacing: Volume | None = None,
    reason: Reason | None = None,
) -> Proposal:
    """Create or register a host volume, after saving `entry` with the first node to try."""
    want, node = ctx.want, ctx.inputs.cluster.nodes.get(ctx.key.node)
    if ctx.settings.per_node and node and (want.constraints, node.id) in ctx.inputs.unfit:
        refusal = Refusal(fitness(want, node), "the node does not meet the constraints")
        return ctx.in_sync(Record(ctx.key, ctx.synced(None).refused(refusal)))
    target = placer.place(ctx, replacing)
    if isinstance(target, Reason):
        return ctx.propose(edit, target)
    node_name = ctx.inputs.node_name(target.nodes[0])
    op: Op
    if ctx.mode == "register":
        # Never with a plugin: Nomad's delete would run it on the path.
        op = Register(replace(want, id="", plugin_id="", node_id=ctx.key.node))
        if ctx.entry and ctx.failure(op, Fault.GONE):
            return ctx.propose(edit, reasons.host.no_folder(want, node_name))
        # Nomad checks no constraint on a register, so a new member's node is probed first.
        if ctx.settings.per_node and want.constraints and node and entry.disk is None:
            question = fitness(want, node)
            if not probe.answer(ctx, question, target.nodes):
                op = probe.ask(ctx, question, want, target.nodes)
                node_name += ", if it meets the constraints"
        reason = reason or reasons.host.registered(want, node_name)
    else:
        op = replace(target, volume=replace(target.volume, id="", host_path=""))
        reason = reason or reasons.host.created(want, node_name, target.nodes)
    if refused := refused_by_node(ctx, op):
        return ctx.propose(edit, refused)
    taker = replace(want, node_id=target.nodes[0])
    freed = names.freed(ctx.inputs, taker, want.name) if replacing else ()
    return ctx.propose(edit, reason, *ctx.record(entry.placed_on(target.nodes[0])), *freed, op)


def refused_by_node(ctx: VolumeContext, op: Op) -> Reason | None:
    """Return the blocker if a node refused the name, for a volume that only that node knows."""
    node = node_with_unlisted(ctx) if ctx.failure(op, Fault.STALE) else None
    return reasons.host.unlisted_volume(node, ctx.want.name) if node else None


def record_arrival(ctx: VolumeContext) -> Proposal | None:
    """Record a new host volume. Nomad chooses its ID, so that is known only once it is live."""
    entry, live = ctx.entry, ctx.live
    if entry is None or live is None or (entry.disk and entry.disk.id == live.volume.id):
        return None
    if isinstance(entry, Lost):
        return loss.report(ctx, entry.lost)
    recreated = entry.intent is not None
    reason = reasons.host.arrived(ctx.inputs.node_name(live.volume.node_id), recreated=recreated)
    ops: tuple[Op, ...] = *ctx.wake_jobs(), Record(ctx.key, ctx.synced(live))
    edit = in_place_of(entry.intent.old, ctx.mode) if entry.intent else edits.Create(ctx.mode)
    return ctx.propose(edit, reason, *ops).at("committed" if entry.intent else "proposed")


def in_place_of(old: Volume, mode: Mode, changes: tuple[Change, ...] = ()) -> edits.Replace:
    """Return the edit that makes a volume of this mode once the old volume is out of its way."""
    keeps_folder = mode == "register" and not old.plugin_id
    return edits.Replace(Existing() if keeps_folder else Empty(), is_staged=False, changes=changes)
