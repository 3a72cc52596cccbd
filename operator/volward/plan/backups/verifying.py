"""The next step of a restore test: a scratch volume, a restore, and then the user's command."""

from msgspec.structs import replace

from volward.model import probes
from volward.model.backup_run import VerifyRun
from volward.model.copy_job import CopyJob, CopyRun, Image
from volward.model.decision import Reason
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Record, RecordBackups, RecordSeries
from volward.model.volume import Key, Volume, digest, staging_id
from volward.plan import reasons
from volward.plan.backends.csi import seed
from volward.plan.backends.host import names
from volward.plan.backups import steps
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import batch, copy_mounts, copy_nodes, restore_job
from volward.plan.rules.batch import Failure


def obstacle(inputs: PlanInputs, run: VerifyRun) -> Reason | None:
    ctx = steps.context(inputs, run.volume)
    if not inputs.policy.copy_image:
        return reasons.backups.NO_IMAGE
    if inputs.freeze and not run.is_manual:
        return reasons.frozen(inputs.freeze)
    if ctx is None or ctx.disk is None:
        return reasons.backups.NOT_IN_NOMAD
    down = ctx.plugin_down(ctx.disk.plugin_id) if _scratch_is_csi(ctx) else None
    return down or (None if _scratch_key(ctx, run) else reasons.backups.NO_NODE)


def begin(inputs: PlanInputs, run: VerifyRun) -> Proposal:
    ctx, run = steps.context(inputs, run.volume), run.begun(inputs.now)
    assert ctx
    return steps.record(replace(run, scratch=_scratch_key(ctx, run)))


def advance(inputs: PlanInputs, run: VerifyRun) -> Proposal:
    ctx = steps.context(inputs, run.volume)
    if ctx is None:
        return steps.drop(run)
    scratch = _scratch(ctx, run)
    if isinstance(scratch, Proposal):
        return scratch
    key, order = run.job("restore"), restore_job.order_for(ctx, run.backup, is_test=True)
    restored = batch.state_of(
        inputs, run.key, key, run.since, lambda: restore_job.job(ctx, key, order, scratch.volume)
    )
    if not steps.result(restored):  # guard: test-restores-first
        return steps.towards(inputs, run, restored)
    if run.check.command and (step := _command(ctx, run, scratch)):
        return step
    series, backup = inputs.backups.series[inputs.backed_up_as(run.volume)], run.backup
    verified = replace(series, verified=inputs.now, verified_name=backup.name)
    listed = RecordBackups(backup.volume, (replace(backup, verified=inputs.now),))
    done = steps.record(run.done(), listed, RecordSeries(series.volume, verified))
    return done.noting(reasons.backups.verified(backup))


def _command(ctx: VolumeContext, run: VerifyRun, scratch: Live) -> Proposal | None:
    """Run the user's check without credentials or network. None once it has succeeded."""
    inputs, key = ctx.inputs, run.job("check")
    is_held = ctx.usage.holders(scratch.volume, scratch.allocations)
    is_late = inputs.now >= run.since + inputs.policy.copy_timeout
    if is_held and not (is_late or batch.find(inputs, run.key, key)):
        return steps.wait(inputs, run)

    def make() -> CopyJob | Reason:
        restore = restore_job.order_for(ctx, run.backup)
        job = restore_job.job(ctx, key, restore, scratch.volume)
        if isinstance(job, Reason):
            return job
        image = _image(job.image, run.check.image)
        return replace(job, image=image, order=None, command=run.check.command, privilege="")

    match state := batch.state_of(inputs, run.key, key, run.since, make):
        case CopyRun(state="succeeded"):
            return None
        case Failure(exit_code=code):
            has_verdict = code is not None and 0 < code < 128  # and was not killed
            message = reasons.backups.command_failed(state.message)
            return steps.failed(inputs, run, Failure(message, state.is_final or has_verdict))
        case _:
            return steps.towards(inputs, run, state)


def _image(own: Image, name: str) -> Image:
    """Return the check's image. volward's registry login goes only to its own registry."""

    def registry(image: str) -> str:
        host, slash, _ = image.partition("/")
        return host if slash and ("." in host or ":" in host or host == "localhost") else ""

    if name and registry(name) != registry(own.name):  # guard: login-stays-with-its-registry
        return Image(name)
    return own._replace(name=name or own.name)


# The scratch volume


def _scratch_is_csi(ctx: VolumeContext) -> bool:
    """Whether the scratch volume is a CSI volume on the tested disk's plugin, or else a folder."""
    return ctx.disk is not None and seed.can_have_seed(ctx, ctx.disk)


def _scratch_key(ctx: VolumeContext, run: VerifyRun) -> Key | None:
    """Choose the scratch volume. A host volume with constraints is tested only on its own node."""
    assert ctx.disk
    if _scratch_is_csi(ctx):
        return ctx.key._replace(id=staging_id(ctx.key, _disk_name(run)))
    plugin, home = _host_plugin(ctx.disk), ctx.disk.node_id
    nodes = [node for node in copy_nodes.able(ctx.inputs) if plugin in node.plugins]
    nodes = [node for node in nodes if node.id == home or not (home and ctx.want.constraints)]
    node = min(nodes, key=lambda each: (each.id != home, digest(ctx.key, each.id)), default=None)
    name = names.staging(ctx.key, "", run.since)
    return Key("host", ctx.key.namespace, name, node.id) if node else None


def _disk_name(run: VerifyRun) -> str:
    return f"vw{run.attempt}-test"


def _host_plugin(disk: Volume) -> str:
    return (disk.type == "host" and disk.plugin_id) or probes.PLUGIN


def _scratch(ctx: VolumeContext, run: VerifyRun) -> Live | Proposal:
    """Return the scratch volume, or the next step towards it.

    The ledger records it as abandoned, so that it is deleted once no run names it.
    """
    assert run.scratch
    made = _disk(ctx, run) if run.scratch.type == "csi" else _folder(ctx, run, run.scratch)
    match made:
        case Live():
            return made
        case Failure():
            return steps.failed(ctx.inputs, run, Failure(reasons.backups.no_scratch(made.message)))
        case Reason():
            return steps.towards(ctx.inputs, run, made)
        case _:
            return steps.step(run, made) if made else steps.wait(ctx.inputs, run)


def _disk(ctx: VolumeContext, run: VerifyRun) -> Live | Create | Record | Reason | Failure | None:
    assert ctx.disk
    assert ctx.entry
    if run.scratch and (recorded := ctx.inputs.ledger.entries.get(run.scratch)):
        return seed.make(ctx, run.key, recorded.applied, ctx.disk, run.since)
    request = seed.request(ctx, ctx.disk, _disk_name(run))
    if copy_mounts.capability(request).is_read_only:
        request = replace(request, capabilities=names.WRITER)
    return Record(request.key, ctx.entry.attempt_given_up(request, ctx.inputs.now))


def _folder(
    ctx: VolumeContext, run: VerifyRun, key: Key
) -> Live | Create | Record | Failure | None:
    """Make a scratch host volume. Nomad chooses its ID, so it is recorded only once it is live."""
    assert ctx.disk
    assert ctx.entry
    inputs, have, found = ctx.inputs, ctx.disk, ctx.inputs.cluster.observed(key)
    if isinstance(found, Unknown):
        return Failure(found.reason)
    if found and found[0].volume.id not in inputs.set_aside and found[0].volume.host_path:
        return Record(key, ctx.entry.attempt_given_up(found[0].volume, inputs.now))
    if found and (have.overlaps(found[0].volume) or inputs.sharers(found[0].volume)):
        return Failure(reasons.host.answered_with(found[0].volume, ctx.key.id))
    if found and found[0].state == "ready":
        return found[0]
    if found:
        is_late = inputs.now >= run.since + inputs.policy.job_timeout
        return Failure(reasons.host.never_ready(found[0])) if is_late else None
    like = have if have.type == "host" and have.plugin_id else Volume(type="host")
    request = Volume(
        type="host",
        namespace=key.namespace,
        name=key.id,
        node_id=key.node,
        plugin_id=_host_plugin(have),
        parameters=like.parameters,
        capacity_min=like.capacity_min,
        capacity_max=like.capacity_max,
        capabilities=names.WRITER,
    )
    create, failure = Create(request, (key.node,)), inputs.failures.get(run.key)
    return Failure(failure.message) if failure and failure.op == create else create
