"""Deleting an abandoned CSI staging disk, once its plugin has finished with it."""

from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Abandoned, Replacing
from volward.model.live import Live, Unknown
from volward.model.ops import Create, Deregister, Op, OpFailure, Record
from volward.model.secrets import is_masked
from volward.model.volume import STAGING_PREFIX, Key, Volume, staging_id
from volward.plan import edits, gate, reasons
from volward.plan.backends.csi import growth
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal


def decide(inputs: PlanInputs, entry: Abandoned) -> Proposal | None:
    """Delete an abandoned staging disk. This never makes a plan differ or fail."""
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown) or _is_left_alone(inputs, entry):
        return None
    ctx = VolumeContext.without_file(inputs, entry, found[0] if found else None)
    failure = inputs.failures.get(entry.key)
    if entry.may_have_served or (entry.note and not found):
        return None  # the disk stays in `retired list` until it is purged
    overdue = inputs.now >= entry.retirement.since + inputs.policy.copy_timeout
    if overdue and failure and failure.is_busy:
        kept = entry.purge_refused("the plugin did not let go of it within --copy-timeout")
        return ctx.in_sync(Record(entry.key, kept))
    ops = _next_ops(ctx, entry, failure)
    if ops and not (failure and failure.op in (*ops, None)):
        return ctx.in_sync(*ops)
    why = f": {failure.message}" if failure else ""
    if not found and not _request(inputs, entry):
        why = ", which takes the secrets in its file"
    note = f"an unwanted new disk of {entry.former_key}, deleted as soon as that can be done{why}"
    return ctx.noting(note).in_sync()


def purge(inputs: PlanInputs, entry: Abandoned) -> Proposal:
    """Handle `retired purge`. A disk that the plugin does not hand over is only forgotten."""
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown):
        return VolumeContext.without_file(inputs, entry).propose(
            edits.Purge(), reasons.retired.HIDDEN
        )
    ctx = VolumeContext.without_file(inputs, entry, found[0] if found else None)
    if _is_still_needed(inputs, entry):
        return ctx.propose(edits.Purge(), reasons.retired.still_needed(entry.former_key))
    claims = ctx.claims(ctx.live) if ctx.live else ()
    if blocker := ctx.plugin_down(entry.applied.plugin_id) or ctx.in_use(claims):
        return ctx.propose(edits.Purge(), blocker)
    failure = inputs.failures.get(entry.key)
    ops = _next_ops(ctx, entry, failure)
    if not ctx.live and (not ops or (failure and failure.op in ops)):
        return ctx.propose(
            edits.Remove("retain"),
            reasons.retired.attempt_forgotten(entry),
            Record(entry.key, None),
        )
    if not ctx.live:
        return ctx.in_sync(*ops)
    return ctx.propose(edits.Purge(), reasons.retired.attempt_purged(entry.former_key), *ops)


def unrecorded(inputs: PlanInputs) -> Iterator[Proposal]:
    """Record stray staging disks: a killed process's create can land after the cleanup."""
    entries = inputs.ledger.entries
    staged = [each for each in inputs.cluster.csi.volumes if each.id.startswith(STAGING_PREFIX)]
    known = {entry.staging_key for entry in inputs.swaps.values()}
    for stray in (each for each in staged if each.key not in entries and each.key not in known):
        if growth.owner_on_its_disk(inputs, stray):
            continue
        owners = filter(None, (inputs.entry(key) for key in entries if _is_staged_for(stray, key)))
        if owner := next(owners, None):
            given_up = owner.attempt_given_up(stray, inputs.now)
            yield VolumeContext.without_file(inputs, given_up).in_sync(Record(stray.key, given_up))


def _is_staged_for(volume: Volume, key: Key) -> bool:
    return key[:2] == volume.key[:2] and volume.id == staging_id(key, volume.name)


def _is_still_needed(inputs: PlanInputs, entry: Abandoned) -> bool:
    parent = inputs.entry(entry.former_key)
    is_built = isinstance(parent, Replacing) and entry.key in (parent.staging_key, parent.seed_key)
    return is_built or entry.key.id in inputs.backups.scratch_ids


def _is_left_alone(inputs: PlanInputs, entry: Abandoned) -> bool:
    spec, parent = inputs.specs.get(entry.former_key), inputs.entry(entry.former_key)
    # While its volume has no disk, a clone may be the last copy of the data.
    is_missed = parent and parent.disk and not inputs.cluster.one(parent.key) and spec
    is_last_copy = is_missed and not entry.applied.snapshot_id
    return bool(is_last_copy or (spec and spec.settings.paused) or _is_still_needed(inputs, entry))


def _next_ops(ctx: VolumeContext, entry: Abandoned, failure: OpFailure | None) -> tuple[Op, ...]:
    if ctx.inputs.plugin(entry.applied.plugin_id).trouble:
        return ()
    return _take_away(ctx, entry, ctx.live) if ctx.live else _ask_plugin(ctx, entry, failure)


def _take_away(ctx: VolumeContext, entry: Abandoned, live: Live) -> tuple[Op, ...]:
    have, forget = live.volume, Record(entry.key, None)
    delete = gate.authorize(ctx.inputs, live, "given_up", entry)
    is_its_source = have.external_id == entry.applied.clone_id
    is_shared = isinstance(delete, Reason) and delete.cause == "shared_disk"
    if is_its_source or is_shared:  # guard: shared-attempt-is-not-deleted
        return () if ctx.claims(live) else (Deregister(have, "listed"), forget)
    return () if isinstance(delete, Reason) else (delete, forget)


def _ask_plugin(ctx: VolumeContext, entry: Abandoned, failure: OpFailure | None) -> tuple[Op, ...]:
    """Repeat the create to learn the disk's external ID, which no other call tells.

    A plugin answers a known name with the existing disk. The first try names no source, since some
    plugins would copy everything again.
    """
    request = _request(ctx.inputs, entry)
    if request is None:
        return ()
    as_sent = Create(request)
    plain = Create(replace(as_sent.volume, clone_id="", snapshot_id=""))
    if failure is None or failure.op not in (plain, as_sent):
        return (plain,)
    if not failure.is_plugin_failure:
        return (as_sent if failure.op == as_sent else plain,)
    return (Record(entry.key, None),) if failure.op == as_sent else (as_sent,)


def _request(inputs: PlanInputs, entry: Abandoned) -> Volume | None:
    """Return the create request as it was sent, or None if its secrets are out of reach."""
    request, spec = entry.applied, inputs.specs.get(entry.former_key)
    if spec and spec.volume.plugin_id == request.plugin_id:
        request = replace(request, secrets=spec.volume.secrets, mount_flags=spec.volume.mount_flags)
    known = not is_masked(request) and not inputs.secrets.unresolved(request)
    return inputs.secrets.resolve(request) if known else None
