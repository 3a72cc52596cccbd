"""`renamed_from`: the same CSI disk under a new ID, with no copy and no delete."""

from msgspec.structs import replace

from volward.model.decision import Change, Decision
from volward.model.ledger import Entry
from volward.model.live import Live, Unknown
from volward.model.ops import Deregister, Op, Record, Register
from volward.model.spec import Spec
from volward.model.volume import Key, Volume
from volward.plan import csi_absent
from volward.plan.case import Case


def former_key(spec: Spec) -> Key | None:
    former = spec.settings.renamed_from
    return spec.key._replace(id=former) if former else None


def decide(case: Case) -> Decision | None:
    """None once there is nothing left to rename."""
    former, world = former_key(case.spec), case.world
    if former is None:
        return None
    found = world.snapshot.observed(former)
    if isinstance(found, Unknown):
        return case.decide("rename", "failed", found.reason)
    old, old_entry = found[0] if found else None, world.ledger.entries.get(former)
    disk = old.volume if old else old_entry and old_entry.disk
    own = case.disk
    if not disk or (case.entry and own and own.storage != disk.storage):
        return None  # done long ago, and the former ID may have a new use
    changes = [Change("id", former.id, case.key.id)]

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
        return step(Record(former, None))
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
    if trouble := world.plugin(disk.plugin_id).trouble:
        return case.decide("rename", "waiting", trouble, changes=changes)
    adoption = () if old_entry else (Record(former, replace(_adopted(case, old), key=former)),)
    renamed = replace(csi_absent.registration(case, disk), name=case.want.name or disk.name)
    return step(*adoption, Register(renamed))


def _obstacle(case: Case, former: Key, disk: Volume, own: Volume | None) -> str:
    world = case.world
    old_entry = world.ledger.entries.get(former)
    if former in world.specs or former in world.desired.held:
        return f"{former} is still declared"
    if former in world.owners:
        return f"{former} belongs to the volward named {world.owners[former]}"
    if old_entry and old_entry.intent:
        return f"{former} is in the middle of a {old_entry.intent.action}"
    if own and own.storage != disk.storage:
        return f"{case.key} and {former} both exist, with different disks"
    if disk.plugin_id != case.want.plugin_id:
        return f"{former} is on plugin {disk.plugin_id}"
    return ""


def _adopted(case: Case, old: Live) -> Entry:
    return replace(case.entry_for(old), mode=csi_absent.inferred_mode(case), on_remove="retain")


def _moved(case: Case, entry: Entry, disk: Volume) -> Entry:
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
