"""Undoing a swap of host volumes: the old one gets its name back, and any new one is given up."""

from msgspec.structs import replace

from volward.model.decision import Action, Decision
from volward.model.ledger import Entry, Intent, Refusal
from volward.model.live import Live
from volward.model.ops import Op, Record
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import names
from volward.plan.rules import copy_job

RETRY_AFTER = 3600.0


def next_step(ctx: VolumeContext, entry: Entry, old: Live | None, new: Live | None) -> Decision:
    intent, name = entry.intent, ctx.key.id
    assert intent
    if new and new.volume.name == name and ctx.inputs.is_up(new.volume.node_id):
        at_first = replace(new.volume, host_path=intent.new_path)
        leave = names.out_of_reach(at_first, names.of_the_new(intent))
        return step(ctx, intent, names.free(new.volume, name), leave)
    if old and _is_out_of_reach(old, intent):
        return name_back(ctx, entry, old, new)
    if intent.retired_id and (retired := ctx.inputs.set_aside.get(intent.old.id)):
        return step(ctx, intent, Record(retired.key, None))
    if ending := copy_job.end(ctx, entry):  # guard: undone-copy-job-is-ended
        return replace(ending, action="restore")
    if new and intent.build and new.volume.id not in ctx.inputs.set_aside:
        given_up = _given_up(ctx, entry, old, new)
        return step(ctx, intent, Record(given_up.key, given_up))
    return step(ctx, intent, *ctx.wake_jobs(), Record(ctx.key, _undone(ctx, entry, intent)))


def _is_out_of_reach(old: Live, intent: Intent) -> bool:
    """A purge that was cut off leaves it with its name, and no capabilities."""
    lost_them = bool(intent.old.capabilities) and not old.volume.capabilities
    return bool(intent.retired_id) and (old.volume.name == intent.retired_id or lost_them)


def name_back(ctx: VolumeContext, entry: Entry, old: Live, new: Live | None) -> Decision:
    intent, have, name = entry.intent, old.volume, ctx.key.id
    assert intent
    if waiting := stranded(ctx, "restore", old):
        return waiting
    if ctx.inputs.is_name_taken(have, name):
        node = ctx.inputs.cluster.nodes[have.node_id]
        return ctx.decide("restore", reasons.host.name_back_taken(node, have))
    back = names.set_up(have, name, intent.old.capabilities)
    return step(ctx, intent, *names.freed(ctx.inputs, have, name, new), back)


def stranded(ctx: VolumeContext, action: Action, *lives: Live | None) -> Decision | None:
    """None if the nodes of these volumes are up."""
    for have in (each.volume for each in lives if each and each.volume.type == "host"):
        if not ctx.inputs.is_up(have.node_id):
            node, advice = (
                ctx.inputs.cluster.nodes.get(have.node_id),
                reasons.host.give_up_advice(have),
            )
            return ctx.decide(action, reasons.host.stranded(have, node, advice))
    return None


def _given_up(ctx: VolumeContext, entry: Entry, old: Live | None, new: Live) -> Entry:
    intent = entry.intent
    assert intent
    staged = replace(new.volume, name=names.of_the_new(intent), host_path=intent.new_path)
    given_up = entry.attempt_given_up(staged, ctx.inputs.now)
    is_missed = old is None or not ctx.inputs.is_up(old.volume.node_id)
    if is_missed and intent.copies:  # guard: last-copy-is-kept
        return given_up.purge_refused(reasons.host.MAY_BE_THE_LAST_COPY)
    return given_up


def _undone(ctx: VolumeContext, entry: Entry, intent: Intent) -> Entry:
    """A failure is remembered, so that it is not tried for ever."""
    if not intent.failure:
        return entry.swap_undone()
    until = ctx.inputs.now + RETRY_AFTER if intent.passing else None
    asked = copy_job.asked(ctx, intent.request, intent.obstacle)
    refusal = Refusal(asked, intent.failure, until=until, obstacle=intent.obstacle)
    return entry.swap_undone().refused(refusal)


def step(ctx: VolumeContext, intent: Intent, *ops: Op) -> Decision:
    return ctx.decide("restore", reasons.csi.undone(intent), *ops)
