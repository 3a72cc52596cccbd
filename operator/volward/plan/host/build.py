"""Making a new host volume under a staging name, while any old one keeps the real name.

It is made under one staging name and then given another. That shows whether its plugin keeps a
volume's folder through a rename, before any data is at stake.
"""

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.errors import Fault
from volward.model.ledger import Entry, Intent, Obstacle, Refusal
from volward.model.live import Live
from volward.model.ops import Create, Op, Record
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.host import destination, fit, names
from volward.plan.host.placement import Placer


def refusal(ctx: VolumeContext, offer: str = "") -> Reason | None:
    """Why this very file is not tried again yet, if so."""
    last, had = ctx.entry and ctx.entry.refusal, fit.refusal(ctx)
    if had is None:
        is_nowhere = last and last.request == destination.question(ctx)
        return reasons.host.fits_nowhere(ctx.want) if is_nowhere else None
    if had.obstacle in ("not_copied", "not_new"):
        return reasons.host.not_built(had, offer)
    return reasons.refused_before(had, offer)


def no_job_can_run(ctx: VolumeContext, *node_ids: str) -> Reason | None:
    nodes = (ctx.inputs.cluster.nodes.get(each) for each in node_ids)
    return next((reasons.host.takes_no_job(n) for n in nodes if n and not n.eligible), None)


def create(ctx: VolumeContext, entry: Entry, intent: Intent) -> Decision:
    assert intent.build
    target = Placer(ctx.inputs).place(ctx, in_turn=False, staged=True) if intent.vacant else None
    target = target or destination.choose(ctx, intent.old, discard=intent.discard)
    if isinstance(target, Reason):
        return step(ctx, intent, Record(ctx.key, entry.copy_went_stale()))
    name = names.at_first(intent.build.staging_id)
    op = Create(replace(target.volume, id="", name=name), target.nodes)
    if ctx.failure(op, Fault.UNFIT):
        reason = reasons.host.fits_nowhere(ctx.want)
        undone = entry.swap_undone().refused(Refusal(destination.question(ctx), reason.text))
        return ctx.decide(intent.action, reason, Record(ctx.key, undone))
    if failure := ctx.failure(op, Fault.REFUSED):
        return fail(ctx, entry, failure.message)
    return step(ctx, intent, op)


def check(ctx: VolumeContext, entry: Entry, intent: Intent, staged: Live) -> Decision | None:
    """None once it is ready under its staging name, in a folder of its own."""
    assert intent.build
    have, name = staged.volume, intent.build.staging_id
    others = [intent.old.key] if intent.old.contains(have) else ctx.inputs.sharers(have)
    if others:  # guard: new-folder-is-new
        return fail(ctx, entry, reasons.host.answered_with(have, others[0].id), "not_new")
    if _follows_its_name(have, intent):  # guard: folder-outlasts-a-rename
        return fail(ctx, entry, reasons.host.path_follows_name(have), "not_copied")
    if have.name != name:
        rename = names.set_up(have, name, have.capabilities or names.WRITER)
        failure = ctx.failure(rename, Fault.REFUSED)
        return fail(ctx, entry, failure.message) if failure else step(ctx, intent, rename)
    if staged.state == "ready":
        return None
    until = intent.build.since + ctx.inputs.policy.copy_timeout
    if ctx.inputs.now >= until:
        failed = entry.swap_failed(reasons.host.never_ready(staged), passing=True)
        return step(ctx, intent, Record(ctx.key, failed))
    return ctx.decide(intent.action, reasons.host.new_one_not_ready(staged, until))


def _follows_its_name(have: Volume, intent: Intent) -> bool:
    """A name that shows in the path spares the trial, which would leave a folder behind."""
    return have.host_path != intent.new_path or have.name in have.host_path


def step(ctx: VolumeContext, intent: Intent, *ops: Op) -> Decision:
    return ctx.decide(intent.action, reasons.host.swap(intent), *ops)


def fail(ctx: VolumeContext, entry: Entry, message: str, obstacle: Obstacle = "") -> Decision:
    assert entry.intent
    return step(ctx, entry.intent, Record(ctx.key, entry.swap_failed(message, obstacle=obstacle)))
