"""`renamed_from`: the same CSI disk under a new ID, with no copy and no delete."""

from msgspec.structs import replace

from volward.model.decision import Change, Decision
from volward.model.ledger import Entry
from volward.model.live import Live, Unknown
from volward.model.ops import Deregister, Op, Record, Register
from volward.model.volume import Key, Volume
from volward.plan import csi_absent, sequel
from volward.plan.context import VolumeContext


def decide(case: VolumeContext) -> Decision | None:
    """None once there is nothing left to rename."""
    former, inputs = case.spec.former_key, case.inputs
    if former is None:
        return None
    found = inputs.cluster.observed(former)
    if isinstance(found, Unknown):
        return case.decide("rename", "failed", found.reason)
    old, old_entry = found[0] if found else None, inputs.ledger.entries.get(former)
    disk = old.volume if old else old_entry and old_entry.disk
    own = case.disk
    if not disk and not own:
        return _from_removed(case, former)
    if not disk or (case.entry and own and own.storage != disk.storage):
        return None  # done long ago, and the former ID may have a new use
    changes = _changes(case, former, disk)

    def step(*ops: Op) -> Decision:
        return case.decide("rename", "ready", "the same disk under a new ID", *ops, changes=changes)

    if obstacle := _obstacle(case, former, disk, own):
        return case.decide(
            "rename",
            "blocked",
            obstacle,
            advice="Fix that, or remove renamed_from.",
            changes=changes,
        )
    if old is None:
        if old_entry and case.entry is None:
            return step(*case.wake_jobs(), Record(case.key, _moved(case, old_entry, disk)))
        return step(*_retired_follow(case, former), Record(former, None))
    if claims := case.usage.claims(old.volume, old.allocations):
        # With both IDs registered, two jobs could write to a disk that takes one writer.
        undo = (
            (Deregister(case.live.volume, "listed"),)
            if case.live and not case.live.allocations
            else ()
        )
        return replace(case.wait_for(claims, "rename", changes), ops=undo)
    if case.live:
        return replace(step(Deregister(old.volume)), underway=True)
    if trouble := inputs.plugin(disk.plugin_id).trouble:
        return case.decide("rename", "waiting", trouble, changes=changes)
    adoption = () if old_entry else (Record(former, replace(_adopted(case, old), key=former)),)
    renamed = replace(csi_absent.registration(case, disk), name=case.want.name or disk.name)
    return step(*adoption, Register(renamed))


def _changes(case: VolumeContext, former: Key, disk: Volume) -> list[Change]:
    renamed = replace(disk, name=case.want.name or disk.name)
    return [Change("id", former.id, case.key.id), *sequel.foretell(case, renamed)]


def _from_removed(case: VolumeContext, former: Key) -> Decision | None:
    inputs = case.inputs
    removed = inputs.removed(former)
    if not removed or not removed.disk or former in inputs.specs:
        if not inputs.removed(case.key):
            case.notes.append(f"renamed_from has no effect: there is no volume {former}")
        return None
    back = Record(case.key, _moved(case, replace(removed, retirement=None), removed.disk))
    reason = f"its disk comes back from {removed.key.id}, under a new ID"
    changes = _changes(case, former, removed.disk)
    ops = (*_retired_follow(case, former), back)
    return case.decide("rename", "ready", reason, *ops, changes=changes)


def _retired_follow(case: VolumeContext, former: Key) -> list[Record]:
    """So that they can still be restored."""
    return [
        Record(each.key, replace(each, retirement=replace(each.retirement, former_id=case.key.id)))
        for each in case.inputs.retired_from(former)
        if each.retirement
    ]


def _obstacle(case: VolumeContext, former: Key, disk: Volume, own: Volume | None) -> str:
    inputs = case.inputs
    old_entry = inputs.ledger.entries.get(former)
    if former in inputs.specs or former in inputs.desired.held:
        return f"{former} is still declared"
    if former in inputs.owners:
        return f"{former} belongs to the volward named {inputs.owners[former]}"
    if old_entry and old_entry.intent:
        return f"{former} is in the middle of a {old_entry.intent.action}"
    if own and own.storage != disk.storage:
        return f"{case.key} and {former} both exist, with different disks"
    if disk.plugin_id != case.want.plugin_id:
        return f"{former} is on plugin {disk.plugin_id}"
    return ""


def _adopted(case: VolumeContext, old: Live) -> Entry:
    return replace(case.entry_for(old), mode=csi_absent.inferred_mode(case), on_remove="retain")


def _moved(case: VolumeContext, entry: Entry, disk: Volume) -> Entry:
    name = case.want.name or disk.name
    return replace(
        case.with_policy(entry),
        key=case.key,
        applied=replace(entry.applied, id=case.key.id, name=case.want.name),
        disk=replace(disk, id=case.key.id, name=name),
        index=0,
        # The plugin still knows the disk by its first name, which no other volume may take.
        made_as=entry.made_as or disk.name,
    )
