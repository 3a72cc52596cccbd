"""Whether a host volume's node still fits its file. Some constraints need a probe to tell."""

from collections.abc import Sequence

from msgspec.structs import replace

from volward.model.decision import Change
from volward.model.entry import Refusal
from volward.model.intent import Intent
from volward.model.ops import Op, Record
from volward.model.sources import FilesOf
from volward.model.volume import Volume, digest
from volward.plan import edits, fields, reasons
from volward.plan.backends.host import probe
from volward.plan.backends.host.placement import fitness
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import scheduler


def skipped(ctx: VolumeContext, have: Volume) -> set[str]:
    """Return the file's fixed settings that do not apply to this volume."""
    found = set(ctx.settings.ignore)
    if ctx.mode == "register":
        found |= {"plugin_id", "constraint"}
    if ctx.spec.member_of and not _member_may_move(ctx):  # guard: members-stay
        found.update(fields.PLACE)
    if member_meets(ctx, have) or (ctx.entry and ctx.entry.meets == met(ctx, have)):
        found.add("constraint")
    return found


def _member_may_move(ctx: VolumeContext) -> bool:
    """Whether a set member on the wrong node may move: only for an edit, or `copy = "job"`."""
    entry, want = ctx.entry, ctx.want
    if ctx.settings.per_node or entry is None:
        return False
    is_edited = any(
        each.field in fields.PLACE for each in fields.fixed_changes(entry.applied, want)
    )
    return is_edited or (ctx.settings.copy == "job" and ctx.settings.recreate != "discard")


def member_meets(ctx: VolumeContext, have: Volume) -> bool | None:
    """Whether a member's node meets its set's constraints, or None if only a probe can tell."""
    node = ctx.inputs.cluster.nodes.get(have.node_id) if ctx.spec.member_of else None
    return scheduler.meets(node, ctx.want.constraints) if node else None


def changes(ctx: VolumeContext, have: Volume) -> list[Change]:
    left_out = skipped(ctx, have)
    found = [each for each in fields.fixed_changes(have, ctx.want) if each.setting not in left_out]
    if ctx.avoids(have.node_id):
        found.insert(0, Change(fields.AVOID, None, ctx.inputs.node_name(have.node_id)))
    return found


def met(ctx: VolumeContext, have: Volume) -> str:
    """Return the digest that records that this volume's node meets the file's constraints."""
    return digest(have.id, ctx.want.constraints)


def known_to_meet(intent: Intent, new: Volume) -> str:
    """Return the digest of `met` for a new volume, if Nomad's record has other constraints."""
    assert intent.new
    differs = any(each.field == "constraint" for each in fields.fixed_changes(new, intent.new))
    was_judged = set(intent.new.constraints) <= set(new.constraints) or not intent.build
    return digest(new.id, intent.new.constraints) if differs and was_judged else ""


def must_leave(ctx: VolumeContext, have: Volume) -> bool | None:
    """Whether the volume must leave its node, or None while Nomad has not judged the node."""
    changed, node = {each.field for each in changes(ctx, have)}, ctx.inputs.cluster.nodes
    if changed & {"node_id", "node_pool", fields.AVOID} or not ctx.inputs.is_up(have.node_id):
        return True
    if have.node_id not in node:
        return None
    if "plugin_id" in changed and ctx.want.plugin_id not in node[have.node_id].plugins:
        return True
    if "constraint" not in changed:
        return False
    if member_meets(ctx, have) is False:
        return True
    refusal = ctx.entry and ctx.entry.refusal
    return True if refusal and refusal.request == _fit_digest(ctx, have) else None


def judge(ctx: VolumeContext, have: Volume, changed: Sequence[Change]) -> Proposal:
    """Ask Nomad whether the node meets the constraints, or record the answer.

    A probe changes nothing, so the volume may be in use.
    """
    entry, question, node = ctx.entry, _fit_digest(ctx, have), have.node_id
    assert entry
    if probe.answer(ctx, question, [node]):
        stays = Record(ctx.key, ctx.declared(entry).judged(met(ctx, have)))
        own = tuple(each for each in changed if each.field == "constraint")
        reason = reasons.host.stays(ctx.inputs.node_name(node))
        return ctx.propose(edits.Update(changes=own), reason, stays)
    step: Op
    if (ctx.want.constraints, node) in ctx.inputs.unfit:
        unfit = ctx.declared(entry).refused(Refusal(question, "its node does not meet them"))
        step = Record(ctx.key, unfit)
    else:
        ctx, step = (
            ctx.noting(reasons.host.moves_only_if_unmet(ctx.inputs.node_name(node))),
            probe.ask(ctx, question, ctx.want, [node]),
        )
    edit = edits.Replace(FilesOf(), is_tentative=True, changes=tuple(changed))
    holders = tuple(ctx.claims(ctx.live)) if ctx.live else ()
    return replace(ctx.propose(edit, reasons.host.MOVES_UNLESS_MET, step), holders=holders)


def _fit_digest(ctx: VolumeContext, have: Volume) -> str:
    return digest(have.id, fitness(ctx.want, ctx.inputs.cluster.nodes[have.node_id]))
