"""The temporary clone from which a first pass reads a volume that admits no second mount.

The build names the seed, and the ledger has it as a disk that was given up, before the plugin is
asked for it. So it is deleted like any other such disk, as soon as no build names it.
"""

from msgspec.structs import replace

from volward.model.entry import Replacing
from volward.model.errors import Fault
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Op, Record
from volward.model.secrets import masked
from volward.model.sources import Means
from volward.model.volume import Volume, digest, staging_id
from volward.plan import edits, reasons
from volward.plan.backends.csi import disks, growth, prior
from volward.plan.context import VolumeContext
from volward.plan.proposal import Proposal
from volward.plan.rules import copy_job, copy_mounts

_LOOK_EVERY = 3.0


def means(ctx: VolumeContext, source: Live) -> Means:
    """Return how the source's plugin would make a seed, if one is needed and can be had."""
    have = source.volume
    if have.type != "csi" or copy_mounts.beside_its_writer(ctx.inputs, source):
        return ""
    if ctx.mode != "create" or _request(ctx, have, "").folder:  # guard: seed-has-its-own-folder
        return ""  # the parameters name the folder, so a clone would overwrite its source
    plugin = ctx.inputs.plugin(have.plugin_id)
    return "clone" if plugin.can_clone else "snapshot" if plugin.can_snapshot else ""


def provide(ctx: VolumeContext, entry: Replacing, source: Live) -> Live | Proposal | None:
    """Return the seed, or the next step towards it, or None if the build goes on without one."""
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
    found = ctx.inputs.cluster.observed(entry.seed_key)
    if isinstance(found, Unknown):
        return ctx.propose(edits.of_swap(entry.intent), reasons.unreadable(found.reason))
    recorded = ctx.inputs.ledger.entries.get(entry.seed_key)
    if recorded is None:  # guard: seed-is-recorded-first
        return _record(ctx, entry, source)
    if not found:
        return _create(ctx, entry, recorded.applied)
    seed = found[0].volume
    if seed.overlaps(source.volume) or ctx.inputs.sharers(seed):  # guard: seed-is-a-new-disk
        return _give_up(ctx, entry, reasons.csi.answered_with(seed))
    return found[0]


def _name(entry: Replacing) -> str:
    """One that differs from all others in its first characters, since some plugins cut a name."""
    return f"vw{digest(entry.build.staging_id, entry.build.run)}-seed"


def _request(ctx: VolumeContext, have: Volume, name: str) -> Volume:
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
    request = replace(_request(ctx, have, _name(entry)), id=entry.build.seed_id)

    def step(seed: Volume) -> Proposal:
        return _step(ctx, entry, Record(seed.key, entry.attempt_given_up(seed, inputs.now)))

    if means(ctx, source) != "snapshot":
        return step(replace(request, clone_id=have.external_id))
    snapshot = prior.snapshot(ctx, source, "copy", request.name)
    if trouble := inputs.snapshot_trouble(snapshot):
        return _give_up(ctx, entry, trouble)
    return prior.after(ctx, snapshot, step(replace(request, snapshot_id=snapshot.snapshot_id)))


def _create(ctx: VolumeContext, entry: Replacing, request: Volume) -> Proposal:
    if down := ctx.plugin_down(request.plugin_id):
        return ctx.propose(edits.of_swap(entry.intent), down)
    create = Create(replace(disks.registration(ctx, request), id=request.id))
    failure = ctx.failure(create, *Fault)
    if failure is None:
        return _step(ctx, entry, create)
    if not failure.is_busy and failure.is_plugins_no:
        return _give_up(ctx, entry, failure.message)
    if ctx.inputs.now >= entry.build.since + ctx.inputs.policy.copy_timeout:
        return _give_up(ctx, entry, failure.message)
    return _step(ctx, entry, *() if failure.is_busy else (create,))


def _give_up(ctx: VolumeContext, entry: Replacing, message: str) -> Proposal:
    without = entry.without_first_pass(reasons.copy_job.seed_is_refused(message))
    return _step(ctx, entry, Record(ctx.key, without))


def _step(ctx: VolumeContext, entry: Replacing, *ops: Op) -> Proposal:
    reason = reasons.copy_job.making_seed(ctx.inputs.now + _LOOK_EVERY)
    return ctx.propose(edits.of_swap(entry.intent), reason, *ops)
