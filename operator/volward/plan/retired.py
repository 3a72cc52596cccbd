"""The disks that a recreate or a removal set aside."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Entry, Intent, Retirement
from volward.model.live import Unknown
from volward.model.ops import Delete, Deregister, Op, Record, Register, Update
from volward.model.secrets import MASK, Seal, masked
from volward.model.volume import Key, Volume
from volward.plan import consent, recreate, swap
from volward.plan.case import Case
from volward.plan.csi_absent import registration
from volward.plan.removal import case_of
from volward.plan.world import World


def sweep(world: World, entry: Entry, retirement: Retirement) -> Decision | None:
    """None for a disk that simply stays where it is."""
    case = _case(world, entry)
    former = former_key(entry)
    parent = world.ledger.entries.get(former)
    if case is None or entry.disk is None or (parent and parent.intent):
        return None

    def quietly(*ops: Op) -> Decision:
        return case.decide("none", "in_sync", "", *ops)

    if is_back(world, entry):
        return release(world, entry)
    if parent and parent.disk and parent.disk.storage == entry.disk.storage:
        return None  # on its way back
    if retirement.doomed:
        return (
            purge(world, entry)
            if case.live is None or not _keeps(world, entry)
            else _spare(case, entry)
        )
    if retirement.expires is None:
        return None
    spec = world.specs.get(former)
    if spec and (grace := spec.settings.grace) > entry.grace:
        longer = replace(retirement, expires=retirement.expires + grace - entry.grace)
        return quietly(Record(entry.key, replace(entry, grace=grace, retirement=longer)))
    if _is_wanted_back(world, entry):
        held = replace(retirement, held_since=retirement.held_since or world.now)
        return (
            quietly(Record(entry.key, replace(entry, retirement=held)))
            if held != retirement
            else None
        )
    if _keeps(world, entry):
        return None
    if retirement.held_since is not None:
        expires = retirement.expires + world.now - retirement.held_since
        running = replace(retirement, expires=expires, held_since=None)
        return quietly(Record(entry.key, replace(entry, retirement=running)))
    return purge(world, entry) if world.now >= retirement.expires and case.live else None


def is_back(world: World, entry: Entry) -> bool:
    """Whether the disk has its own ID again, in Nomad and in the ledger."""
    key = former_key(entry)
    live, parent = world.snapshot.one(key), world.ledger.entries.get(key)
    disks = live and live.volume, parent and parent.disk
    return all(disk and entry.disk and disk.storage == entry.disk.storage for disk in disks)


def release(world: World, entry: Entry) -> Decision:
    """Drops the retired ID of a disk that is back."""
    live = world.snapshot.one(entry.key)
    drop = (Deregister(live.volume, "listed"),) if live else ()
    return case_of(world, entry).decide("none", "in_sync", "", *drop, Record(entry.key, None))


def former_key(entry: Entry) -> Key:
    assert entry.retirement
    return entry.key._replace(id=entry.retirement.former_id)


def _case(world: World, entry: Entry) -> Case | None:
    found = world.snapshot.observed(entry.key)
    if isinstance(found, Unknown):
        return None
    case = case_of(world, entry)
    case.live, case.notes = found[0] if found else None, []
    return case


def _is_wanted_back(world: World, entry: Entry) -> bool:
    spec = world.specs.get(former_key(entry))
    if spec is None:
        return False
    live, parent = world.snapshot.one(spec.key), world.ledger.entries.get(spec.key)
    case = Case(world, spec, parent)
    if live is None:
        return True
    return recreate.discarded_match(case, live.volume) == entry.key.id


def _keeps(world: World, entry: Entry) -> bool:
    """Whether this pass cannot tell that the disk is still unwanted."""
    former = former_key(entry)
    spec = world.specs.get(former)
    if world.stale_checkout or (world.other_source and not spec) or world.heir(entry):
        return True
    if spec:
        return spec.settings.paused or _is_wanted_back(world, entry)
    unsure = world.desired.has_errors or not world.desired.specs or former in world.desired.held
    return unsure or entry.path in world.desired.unread


def _spare(case: Case, entry: Entry) -> Decision:
    assert entry.retirement
    spared = replace(entry, retirement=replace(entry.retirement, doomed=False))
    return case.decide("none", "in_sync", "", Record(entry.key, spared))


def purge(world: World, entry: Entry) -> Decision:
    """Deletes a retired disk, if it is still the one that the ledger set aside."""
    case = _case(world, entry)
    assert entry.retirement
    assert entry.disk
    if case is None:
        return case_of(world, entry).decide(
            "delete", "failed", "Nomad does not show it to this token"
        )
    forget = Record(entry.key, None)
    parent = world.ledger.entries.get(former_key(entry))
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
    if trouble := world.plugin(have.plugin_id).trouble:
        return case.decide("delete", "waiting", trouble)
    doomed = case.record(replace(entry, retirement=replace(entry.retirement, doomed=True)))
    reason = f"the retired disk of {former_key(entry)}, cannot be undone"
    return case.decide(
        "delete", "ready", reason, *doomed, *_new_secrets(world, entry, have), Delete(have), forget
    )


def _new_secrets(world: World, entry: Entry, have: Volume) -> tuple[Update, ...]:
    """Nomad would send those from the day it was set aside, which may have been rotated since."""
    spec = world.specs.get(former_key(entry))
    source = spec.volume if spec and spec.volume.plugin_id == have.plugin_id else entry.applied
    volume = replace(have, secrets=source.secrets, mount_flags=())
    usable = MASK not in volume.secrets.values() and not world.keyring.unresolved(volume)
    return (Update(world.keyring.resolve(volume), "create"),) if volume.secrets and usable else ()


def restore(world: World, entry: Entry) -> Decision:
    """Begins to put a retired disk back under its ID. What has that ID now is retired in turn."""
    assert entry.disk
    key = former_key(entry)
    spec, parent = world.specs.get(key), world.ledger.entries.get(key)
    if spec is None:
        reason = f"no file declares {key}, so the next prune would remove it again"
        return case_of(world, entry).decide(
            "restore", "blocked", reason, advice="Bring its file back."
        )
    case = Case(world, spec, parent)
    case.live = live = world.snapshot.one(key)
    if not spec.settings.paused and case.fixed_changes(entry.disk):
        advice = "Make the file match it, or add volward { paused = true }."
        return case.decide(
            "restore",
            "blocked",
            "the file differs from that disk, so the loop would undo this",
            advice=advice,
        )
    if unresolved := world.keyring.unresolved(case.want):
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
