"""The next step for one snapshot: to ask the plugin for it, or to delete it."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.ops import Op, RecordSnapshot, TakeSnapshot
from volward.model.secrets import MASK
from volward.model.snapshot import Snapshot
from volward.model.volume import Volume
from volward.plan import edits, gate, reasons
from volward.plan.backends.csi import drivers
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal


def take(inputs: PlanInputs, snapshot: Snapshot) -> Proposal:
    """Ask the plugin for a snapshot. Never for a ready snapshot: some plugins would retake it."""
    assert not snapshot.ready
    op, failure = shot(inputs, snapshot), inputs.failures.get(snapshot.key)
    if isinstance(op, Reason):
        return _step(snapshot, op)
    if failure and failure.is_busy:
        settling = not inputs.snapshot_trouble(snapshot)
        return _step(snapshot, replace(reasons.snapshots.NOT_READY, settling=settling))
    if not op.awaited and plugin_is_slow(inputs, snapshot):
        return _step(snapshot, reasons.snapshots.IN_TURN)
    is_new = (
        inputs.snapshots.named.get(snapshot.name) != snapshot
    )  # guard: recorded-before-it-is-asked
    first = (RecordSnapshot(snapshot.name, snapshot),) if is_new else ()
    edit = edits.Purge() if snapshot.spoiled else KEEP
    return _step(snapshot, reasons.snapshots.STEP, *first, op, edit=edit)


def shot(inputs: PlanInputs, snapshot: Snapshot) -> TakeSnapshot | Reason:
    """Return the op that asks the plugin for a snapshot, or why the plugin cannot be asked."""
    plugin = inputs.plugin(snapshot.plugin_id)
    holders = inputs.cluster.csi.holding(snapshot.storage)
    holder = min(holders, key=lambda each: (each.key != snapshot.volume, each.key), default=None)
    if plugin.trouble:
        return reasons.plugin_down(plugin.trouble)
    if holder is None:
        return reasons.snapshots.NO_SOURCE
    is_known = holder.key in inputs.specs or holder.key in inputs.ledger.entries
    own = _with_secrets(inputs, snapshot) if is_known and holder.key == snapshot.volume else None
    source = replace(
        own or _bare(snapshot), namespace=holder.namespace, id=holder.id, external_id=snapshot.disk
    )
    is_clean = drivers.snapshots_fail_cleanly(plugin)
    parameters = _parameters(inputs, snapshot, holder)
    awaited = snapshot.kind != "scheduled"
    return TakeSnapshot(source, snapshot.name, awaited, own is not None, is_clean, parameters)


def delete(inputs: PlanInputs, snapshot: Snapshot) -> Proposal:
    """Delete a snapshot, marking it first so that no restore uses it while the delete may land."""
    assert snapshot.snapshot_id
    if trouble := inputs.plugin(snapshot.plugin_id).trouble:
        return _step(snapshot, reasons.plugin_down(trouble))
    if plugin_is_slow(inputs, snapshot):
        return _step(snapshot, reasons.snapshots.IN_TURN)
    volume = _with_secrets(inputs, snapshot)
    if volume is None:
        unresolved = inputs.secrets.unresolved(_as_declared(inputs, snapshot))
        lacking = reasons.cannot_resolve(unresolved)
        return _step(snapshot, lacking if unresolved else reasons.snapshots.NEEDS_ITS_FILE)
    op = gate.authorize_snapshot(inputs, snapshot, volume)
    if isinstance(op, Reason):
        return _step(snapshot, op)
    if snapshot.deleting:
        return _step(snapshot, reasons.snapshots.STEP, op, edit=edits.Purge())
    mark = RecordSnapshot(snapshot.name, snapshot.being_deleted())
    proposal = _step(snapshot, reasons.snapshots.STEP, mark, op, edit=edits.Purge())
    return replace(proposal, undo=(RecordSnapshot(snapshot.name, snapshot),))


def rewrite(snapshot: Snapshot, record: Snapshot | None) -> Proposal:
    return _step(snapshot, reasons.snapshots.STEP, RecordSnapshot(snapshot.name, record))


def volume_for_listing(inputs: PlanInputs, snapshot: Snapshot) -> Volume:
    """Return the snapshot's volume, with any secrets at hand. Many plugins list without them."""
    return _with_secrets(inputs, snapshot) or _bare(snapshot)


def _parameters(inputs: PlanInputs, snapshot: Snapshot, holder: Volume) -> dict[str, str]:
    """Return the parameters that the driver is known to need, overridden by the file's.

    `holder` comes from Nomad's list of volumes, and lacks the details.
    """
    live, entry = inputs.cluster.one(holder.key), inputs.ledger.entries.get(holder.key)
    source = live.volume if live else entry.disk if entry and entry.disk else holder
    spec = inputs.file_of(snapshot.volume)
    is_its_plugin = spec and spec.volume.plugin_id == snapshot.plugin_id
    written = dict(spec.settings.snapshots.parameters) if spec and is_its_plugin else {}
    return drivers.snapshot_parameters(inputs.plugin(snapshot.plugin_id), source) | written


def _with_secrets(inputs: PlanInputs, snapshot: Snapshot) -> Volume | None:
    """Return the snapshot's volume with its secrets, or None if they are out of reach."""
    volume = _as_declared(inputs, snapshot)
    if MASK in volume.secrets.values() or inputs.secrets.unresolved(volume):
        return None
    return inputs.secrets.resolve(volume)


def _as_declared(inputs: PlanInputs, snapshot: Snapshot) -> Volume:
    """Return the snapshot's volume with the file's or ledger's secrets, never another plugin's."""
    key = snapshot.volume
    spec = inputs.file_of(key)
    entry = inputs.ledger.entries.get(key)
    entries = (entry, *reversed(inputs.retired_from(key)))
    known = (spec and spec.volume, *(each and each.applied for each in entries))
    found = (each.secrets for each in known if each and each.plugin_id == snapshot.plugin_id)
    return replace(_bare(snapshot), secrets=next(found, {}))


def _bare(snapshot: Snapshot) -> Volume:
    _, namespace, volume_id, _ = snapshot.volume
    return Volume(type="csi", namespace=namespace, id=volume_id, plugin_id=snapshot.plugin_id)


def plugin_is_slow(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    """Whether a snapshot call to this snapshot's plugin is still open.

    Nothing is queued behind a slow call, so that the write lock can be released.
    """
    calls = (call for call in inputs.open_calls if call.is_about_a_snapshot)
    return any(call.plugin_id == snapshot.plugin_id for call in calls)


def _step(snapshot: Snapshot, reason: Reason, *ops: Op, edit: edits.Edit = KEEP) -> Proposal:
    return Proposal(snapshot.key, edit, reason, ops)
