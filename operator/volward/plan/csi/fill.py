"""The steps that give a vacant ID a disk with data, for `clone_from` or `restore_from`.

As in a swap, the disk is built under a staging ID and a name of its own, and is checked before
any job can name it. A plugin may answer a name that it knows with an empty or a stale disk.
"""

from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.ledger import Entry, Intent
from volward.model.live import Live, Unknown
from volward.model.ops import Deregister, Record, Register
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import build, disks
from volward.plan.rules import copy_job, retype


def next_step(ctx: VolumeContext, entry: Entry, staged: Live | None, *, wanted: bool) -> Decision:
    intent, live = entry.intent, ctx.live
    assert intent
    applied = disks.as_declared(intent)
    assert intent.new
    assert applied
    if live and live.volume.name == intent.new.name:
        done = Record(ctx.key, entry.swap_finished(applied, live, made_as=""))
        drop = (Deregister(staged.volume, "listed"),) if staged else ()
        return build.step(ctx, intent, done, *ctx.wake_jobs(), *drop)
    if live or not wanted:
        undo = build.given_up(ctx, entry) or Record(ctx.key, build.undone(ctx, entry))
        return ctx.decide("none", reasons.csi.undone(intent), undo)
    if building := build.decide(ctx, entry, staged):
        return building
    assert staged
    if intent.by_job and (copying := _copy(ctx, entry, intent, staged)):
        return copying
    arrival = Register(disks.registration(ctx, disks.as_built(staged.volume)))
    failure = ctx.failure(arrival, *Fault)
    if failure and (failure.fault in disks.DEFINITE or failure.is_plugins_no):
        failed = entry.swap_failed(failure.message, passing=True)
        return build.step(ctx, intent, Record(ctx.key, failed))
    waiting = ctx.wait_for_plugin(intent.new.plugin_id, intent.action)
    return waiting or build.step(ctx, intent, arrival)


def _copy(ctx: VolumeContext, entry: Entry, intent: Intent, staged: Live) -> Decision | None:
    found = ctx.inputs.cluster.observed(intent.old.key)
    if isinstance(found, Unknown):
        return ctx.decide(intent.action, reasons.unreadable(found.reason))
    source = next((each for each in found if each.volume.storage == intent.old.storage), None)
    if intent.retypes:
        return retype.advance(ctx, entry, source, staged)
    if source is None:
        return build.step(ctx, intent, Record(ctx.key, entry.copy_went_stale()))
    return copy_job.advance(ctx, entry, source, staged)
