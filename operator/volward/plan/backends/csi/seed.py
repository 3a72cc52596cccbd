"""A seed: the temporary clone that a first pass reads, if the volume admits no second mount.

Before the plugin is asked for a seed, the build names it and the ledger records it as abandoned. So
the seed is deleted like any abandoned disk, as soon as no build names it.
"""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Replacing
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Op, Record
from volward.model.secrets import masked
from volward.model.sources import Means
from volward.model.volume import Key, Volume, digest, staging_id
from volward.plan import edits, reasons
from volward.plan.backends.csi import disks, growth, prior
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import copy_job, copy_mounts
from volward.plan.rules.batch import LOOK_EVERY, Failure


def means(ctx: VolumeContext, source: Live) -> Means:
    """Return how the source's plugin would make a seed, if one is needed and can be had."""
    have = source.volume
    if have.type != "csi" or copy_mounts.beside_its_writer(ctx.inputs, source):
        return ""
    if not can_have_seed(ctx, have):
        return ""
    plugin = ctx.inputs.plugin(have.plugin_id)
    return "clone" if plugin.can_clone else "snapshot" if plugin.can_snapshot else ""


def can_have_seed(ctx: VolumeContext, have: Volume) -> bool:
    """Whether a temporary disk like `have` can be created.

    Not if the parameters name the disk's folder, since the seed would overwrite its source.
    """
    is_created = have.type == "csi" and ctx.mode == "create"
    return is_created and not request(ctx, have, "").folder  # guard: seed-has-its-own-folder


def provide(ctx: VolumeContext, entry: Replacing, source: Live) -> Live | Proposal | None:
    """Return the seed, or the next step towards it, or None if the build needs or gets no seed."""
    build = entry.build
    is_due = build.is_before_stop and not (build.ready_on or build.no_first_pass)
    if not (is_due and copy_job.users(ctx, source)):
        return None
    if entry.seed_key is None:
        has_begun = ctx.inputs.copy_runs.get(entry.key) or not means(ctx, source)
        if has_begun:
            return None
        name = _name(entry)
        return _step(ctx, entry, Record(ctx.key, entry.seeded_by(staging_id(ctx.key, name))))
    recorded = ctx.inputs.ledger.entries.get(entry.seed_key)
    if recorded is None:  # guard: seed-is-recorded-first
        return _record(ctx, entry, source)
    match made := make(ctx, ctx.key, recorded.applied, source.volume, build.since):
        case Live():
            return made
        case Failure():
            return _give_up(ctx, entry, made.message)
        case Reason():
            return ctx.propose(edits.of_swap(entry.intent), made)
        case _:
            return _step(ctx, entry, *filter(None, [made]))


def make(
    ctx: VolumeContext, step: Key, seed: Volume, source: Volume, since: float
) -> Live | Create | Reason | Failure | None:
    """Return a recorded temporary disk, or the op that creates it. None while the plugin works."""
    inputs, found = ctx.inputs, ctx.inputs.cluster.observed(seed.key)
    if isinstance(found, Unknown):
        return reasons.unreadable(found.reason)
    if found:
        have = found[0].volume
        is_known = have.overlaps(source) or inputs.sharers(have)  # guard: seed-is-a-new-disk
        return Failure(reasons.csi.answered_with(have)) if is_known else found[0]
    create, failure = Create(as_sent(ctx, seed)), inputs.failures.get(step)
    if failure is None or failure.op != create:
        return ctx.plugin_down(seed.plugin_id) or create
    is_refused = not failure.is_busy and failure.is_plugin_failure
    if is_refused or inputs.now >= since + inputs.policy.copy_timeout:
        return Failure(failure.message)
    return ctx.plugin_down(seed.plugin_id) or (None if failure.is_busy else create)


def as_sent(ctx: VolumeContext, seed: Volume) -> Volume:
    return replace(disks.registration(ctx, seed), id=seed.id)


def _name(entry: Replacing) -> str:
    """Name a seed uniquely in its first characters, since some plugins cut names."""
    return f"vw{digest(entry.build.staging_id, entry.build.run)}-seed"


def request(ctx: VolumeContext, have: Volume, name: str) -> Volume:
    file = masked(disks.file_for(ctx, have))
    return Volume(
        type="csi",
        id=staging_id(ctx.key, name),
        name=name,
        namespace=have.namespace,
        plugin_id=have.plugin_id,
        capacity_min=growth.real_size(ctx.inputs, have) or have.capacity_min,
        capabilities=have.capabilities,
        parameters=have.parameters,
        secrets=file.secrets,
        fs_type=have.fs_type,
        mount_flags=file.mount_flags,
        topology_request=have.topology_request,
    )


def _record(ctx: VolumeContext, entry: Replacing, source: Live) -> Proposal:
    have, inputs = source.volume, ctx.inputs
    asked = replace(request(ctx, have, _name(entry)), id=entry.build.seed_id)

    def step(seed: Volume) -> Proposal:
        return _step(ctx, entry, Record(seed.key, entry.attempt_given_up(seed, inputs.now)))

    if means(ctx, source) != "snapshot":
        return step(replace(asked, clone_id=have.external_id))
    snapshot = prior.snapshot(ctx, source, "copy", asked.name)
    if trouble := inputs.snapshot_trouble(snapshot):
        return _give_up(ctx, entry, trouble)
    return prior.after(ctx, snapshot, step(replace(asked, snapshot_id=snapshot.snapshot_id)))


def _give_up(ctx: VolumeContext, entry: Replacing, message: str) -> Proposal:
    without = entry.without_first_pass(reasons.copy_job.seed_is_refused(message))
    return _step(ctx, entry, Record(ctx.key, without))


def _step(ctx: VolumeContext, entry: Replacing, *ops: Op) -> Proposal:
    reason = reasons.copy_job.making_seed(ctx.inputs.now + LOOK_EVERY)
    return ctx.propose(edits.of_swap(entry.intent), reason, *ops)
