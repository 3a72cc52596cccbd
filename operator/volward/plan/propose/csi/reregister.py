"""After `state import`: registering the disks that no file brings back, such as retired disks.

Only an entry that an import added is tried, so an ID that a person deregistered stays away.
"""

import shlex

from msgspec.structs import replace

from volward.model.entry import Abandoned, Entry, Lost, Retired
from volward.model.errors import Fault
from volward.model.live import Unknown
from volward.model.ops import Record, Register
from volward.model.secrets import MASK, is_masked
from volward.model.volume import Volume
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal


def decide(inputs: PlanInputs, entry: Entry) -> Proposal | None:
    """Register the disk of an imported entry that no file declares."""
    disk, key = entry.disk, entry.key
    if not entry.imported or disk is None:  # guard: only-an-import-registers-again
        return None
    found = inputs.cluster.observed(key)
    if isinstance(found, Unknown) or _is_left_to_others(inputs, entry):
        return None
    ctx = replace(VolumeContext.without_file(inputs, entry, found[0] if found else None), notes=())
    if entry.intent:
        return in_mid_swap(ctx)
    done = Record(key, entry.import_settled())
    if found or _must_stay_away(inputs, entry, disk):
        return ctx.in_sync(done)
    if key.namespace in inputs.cluster.missing_namespaces:
        return ctx.propose(edits.Recover(), reasons.no_namespace(key.namespace))
    if down := ctx.plugin_down(disk.plugin_id):
        return ctx.propose(edits.Recover(), down)
    request = _request(inputs, entry, disk)
    if (unresolved := inputs.secrets.unresolved(request)) and not inputs.policy.dry_run:
        return ctx.propose(edits.Recover(), reasons.cannot_resolve(unresolved))
    again = Register(inputs.secrets.resolve(request))
    if ctx.failure(again, Fault.GONE):
        return ctx.propose(edits.Recover(), reasons.csi.imported_and_gone(disk), done)
    if ctx.failure(again, *Fault):
        forget = f"volward state forget {shlex.quote(str(key))}"
        ctx = ctx.noting(f"if the disk is gone for good: {forget}")
    return ctx.propose(edits.Recover(), reasons.csi.imported(disk), again, done)


def in_mid_swap(ctx: VolumeContext) -> Proposal | None:
    """Resume an imported swap, or block it if the volume is missing.

    The swap may have ended after the export, and undoing it would delete the newest data.
    """
    entry = ctx.entry
    if entry is None or not entry.imported or entry.intent is None:
        return None
    intent = entry.intent
    if ctx.live is None and intent.new:  # guard: imported-swap-is-not-guessed
        return ctx.propose(edits.of_swap(intent), reasons.csi.imported_in_mid_swap(ctx.key, intent))
    settled = Record(ctx.key, entry.import_settled())
    return ctx.propose(edits.of_swap(intent), reasons.csi.IMPORTED_SWAP_GOES_ON, settled)


def _is_left_to_others(inputs: PlanInputs, entry: Entry) -> bool:
    """Whether a swap or a volume file decides about this disk, now or once it can be read."""
    if (pin := inputs.ledger.pin) and entry.key in dict(pin.unrecovered):
        return True
    if entry.retirement is None:
        return not entry.intent and (entry.key in inputs.desired.held or is_masked(entry.applied))
    parent, spec = inputs.entry(entry.former_key), inputs.specs.get(entry.former_key)
    if spec and (spec.settings.paused or (parent is None and entry.retirement.cause == "delete")):
        return True
    return bool(parent and (parent.intent or parent.holds(entry.disk)))


def _must_stay_away(inputs: PlanInputs, entry: Entry, disk: Volume) -> bool:
    is_gone = isinstance(entry, Retired) and (entry.is_doomed or entry.is_missed)
    if is_gone or isinstance(entry, Lost | Abandoned):
        return True
    return entry.mode == "create" and bool(inputs.sharers(replace(disk, id=entry.key.id)))


def _request(inputs: PlanInputs, entry: Entry, disk: Volume) -> Volume:
    """Return the disk to register, with the secrets of its volume's file if it is retired.

    No job mounts a retired disk, so it needs no mount flags.
    """
    source = entry.applied
    if entry.retirement is None:
        return replace(disk, secrets=source.secrets, mount_flags=source.mount_flags)
    spec = inputs.specs.get(entry.former_key)
    if spec and spec.volume.plugin_id == disk.plugin_id:
        source = spec.volume
    secrets = {} if MASK in source.secrets.values() else source.secrets
    return replace(disk, id=entry.key.id, secrets=secrets, mount_flags=())
