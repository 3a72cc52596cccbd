"""The disks that a recreate or a removal set aside."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Entry, Intent, Retirement
from volward.model.live import Unknown
from volward.model.ops import Delete, Deregister, Op, Record, Register, Update
from volward.model.secrets import MASK, Seal, masked
from volward.model.volume import Key, Volume
from volward.plan import consent, recreate, swap
from volward.plan.context import VolumeContext
from volward.plan.csi_absent import registration
from volward.plan.inputs import PlanInputs
from volward.plan.removal import case_of


def sweep(inputs: PlanInputs, entry: Entry, retirement: Retirement) -> Decision | None:
    """None for a disk that simply stays where it is."""
    case = _case(inputs, entry)
    former = former_key(entry)
    parent = inputs.ledger.entries.get(former)
    if case is None or entry.disk is None or (parent and parent.intent):
        return None

    def quietly(*ops: Op) -> Decision:
        return case.decide("none", "in_sync", "", *ops)

    if is_back(inputs, entry):
        return release(inputs, entry)
    if parent and parent.disk and parent.disk.storage == entry.disk.storage:
        return None  # on its way back
    if retirement.doomed:
        return (
            purge(inputs, entry)
            if case.live is None or not _keeps(inputs, entry)
            else _spare(case, entry)
        )
    if retirement.expires is None:
        return None
    spec = inputs.specs.get(former)
    if spec and (grace := spec.settings.grace) > entry.grace:
        longer = replace(retirement, expires=retirement.expires + grace - entry.grace)
        return quietly(Record(entry.key, replace(entry, grace=grace, retirement=longer)))
    if _is_wanted_back(inputs, entry):
        held = replace(retirement, held_since=retirement.held_since or inputs.now)
        return (
            quietly(Record(entry.key, replace(entry, retirement=held)))
            if held != retirement
            else None
        )
    if _keeps(inputs, entry):
        return None
    if retirement.held_since is not None:
        expires = retirement.expires + inputs.now - retirement.held_since
        running = replace(retirement, expires=expires, held_since=None)
        return quietly(Record(entry.key, replace(entry, retirement=running)))
    return purge(inputs, entry) if inputs.now >= retirement.expires and case.live else None


def is_back(inputs: PlanInputs, entry: Entry) -> bool:
    """Whether the disk has its own ID again, in Nomad and in the ledger."""
    key = former_key(entry)
    live, parent = inputs.cluster.one(key), inputs.ledger.entries.get(key)
    disks = live and live.volume, parent and parent.disk
    return all(disk and entry.disk and disk.storage == entry.disk.storage for disk in disks)


def release(inputs: PlanInputs, entry: Entry) -> Decision:
    """Drops the retired ID of a disk that is back."""
    live = inputs.cluster.one(entry.key)
    drop = (Deregister(live.volume, "listed"),) if live else ()
    return case_of(inputs, entry).decide("none", "in_sync", "", *drop, Record(entry.key, None))


def former_key(entry: Entry) -> Key:
    assert entry.retirement
    return entry.key._replace(id=entry.retirement.former_id)


def _case(inputs: PlanInputs, entry: Entry) -> VolumeContext | None:
    found = inputs.cluster.observed(entry.key)
    if isinstance(found, Unknown):
        return None
    case = case_of(inputs, entry)
    case.live, case.notes = found[0] if found else None, []
    return case


def _is_wanted_back(inputs: PlanInputs, entry: Entry) -> bool:
    spec = inputs.specs.get(former_key(entry))
    if spec is None:
        return False
    live, parent = inputs.cluster.one(spec.key), inputs.ledger.entries.get(spec.key)
    case = VolumeContext(inputs, spec, parent)
    if live is None:
        return True
    return recreate.discarded_match(case, live.volume) == entry.key.id


def _keeps(inputs: PlanInputs, entry: Entry) -> bool:
    """Whether this pass cannot tell that the disk is still unwanted."""
    former = former_key(entry)
    spec = inputs.specs.get(former)
    if inputs.stale_checkout or (inputs.other_source and not spec) or inputs.heir(entry):
        return True
    if spec:
        return spec.settings.paused or _is_wanted_back(inputs, entry)
    unsure = inputs.desired.has_errors or not inputs.desired.specs or former in inputs.desired.held
    return unsure or entry.path in inputs.desired.unread


def _spare(case: VolumeContext, entry: Entry) -> Decision:
    assert entry.retirement
    spared = replace(entry, retirement=replace(entry.retirement, doomed=False))
    return case.decide("none", "in_sync", "", Record(entry.key, spared))


def purge(inputs: PlanInputs, entry: Entry) -> Decision:
    """Deletes a retired disk, if it is still the one that the ledger set aside."""
    case = _case(inputs, entry)
    assert entry.retirement
    assert entry.disk
    if case is None:
        return case_of(inputs, entry).decide(
            "delete", "failed", "Nomad does not show it to this token"
        )
    forget = Record(entry.key, None)
    parent = inputs.ledger.entries.get(former_key(entry))
    if parent and (parent.intent or (parent.disk and parent.disk.storage == entry.disk.storage)):
        reason = f"{parent.key} may still need it"
        return case.decide("delete", "blocked", reason, advice="Run volward apply first.")
    if case.live is None:
        gone = (
            "deleted"
            if entry.retirement.doomed
            else f"no longer in Nomad; {entry.disk.external_id} is left as it is"
        )
        return case.decide("delete", "ready", gone, forget)
    have = case.live.volume
    if have.storage != entry.disk.storage:
        reason = f"it now holds disk {have.external_id}, and {entry.disk.external_id} was set aside"
        return case.decide("delete", "blocked", reason, advice="Deregister it by hand.")
    if others := consent.sharers(case, have):
        return case.decide(
            "delete",
            "blocked",
            f"its disk is shared with {others}",
            advice="Deregister one of them.",
        )
    if claims := case.usage.claims(have, case.live.allocations):
        return case.wait_for(claims, "delete")
    if trouble := inputs.plugin(have.plugin_id).trouble:
        return case.decide("delete", "waiting", trouble)
    doomed = case.record(replace(entry, retirement=replace(entry.retirement, doomed=True)))
    reason = f"the retired disk of {former_key(entry)}, cannot be undone"
    return case.decide(
        "delete", "ready", reason, *doomed, *_new_secrets(inputs, entry, have), Delete(have), forget
    )


def _new_secrets(inputs: PlanInputs, entry: Entry, have: Volume) -> tuple[Update, ...]:
    """Nomad would send those from the day it was set aside, which may have been rotated since."""
    spec = inputs.specs.get(former_key(entry))
    source = spec.volume if spec and spec.volume.plugin_id == have.plugin_id else entry.applied
    volume = replace(have, secrets=source.secrets, mount_flags=())
    usable = MASK not in volume.secrets.values() and not inputs.secrets.unresolved(volume)
    return (Update(inputs.secrets.resolve(volume), "create"),) if volume.secrets and usable else ()


def restore(inputs: PlanInputs, entry: Entry) -> Decision:
    """Begins to put a retired disk back under its ID. What has that ID now is retired in turn."""
    assert entry.disk
    key = former_key(entry)
    spec, parent = inputs.specs.get(key), inputs.ledger.entries.get(key)
    if spec is None:
        reason = f"no file declares {key}, so the next prune would remove it again"
        return case_of(inputs, entry).decide(
            "restore", "blocked", reason, advice="Bring its file back."
        )
    case = VolumeContext(inputs, spec, parent)
    case.live = live = inputs.cluster.one(key)
    if not spec.settings.paused and case.fixed_changes(entry.disk):
        advice = "Make the file match it, or add volward { paused = true }."
        return case.decide(
            "restore",
            "blocked",
            "the file differs from that disk, so the loop would undo this",
            advice=advice,
        )
    if unresolved := inputs.secrets.unresolved(case.want):
        return case.decide("restore", "failed", unresolved)
    file = masked(case.want)
    disk = replace(entry.disk, id=key.id, secrets=file.secrets, mount_flags=file.mount_flags)
    back = replace(case.with_policy(entry), key=key, retirement=None, seal=case.seal or Seal())
    if live is None:
        back = replace(back, restores=(parent or entry).restores + 1)
        ops: tuple[Op, ...] = (
            Register(registration(case, disk)),
            *case.wake_jobs(),
            Record(key, back),
        )
        return case.decide("restore", "ready", "a retired disk comes back", *ops)
    if claims := case.usage.claims(live.volume, live.allocations):
        return case.wait_for(claims, "restore")
    aside = swap.retired_id(live.volume) if case.mode == "create" else ""
    intent = Intent("restore", live.volume, disk, entry.mode, back.seal, aside)
    begin = Record(key, replace(parent or case.entry_for(live), intent=intent, refusal=None))
    return case.decide("restore", "ready", swap.describe(intent), begin)
