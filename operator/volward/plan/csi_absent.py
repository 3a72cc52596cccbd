"""A CSI volume that Nomad does not have: a new one, or one that vanished."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.ledger import Entry
from volward.model.ops import Create, Op, Record, Register
from volward.model.units import size
from volward.model.volume import Key, Mode, Volume, digest
from volward.plan import fields, sequel
from volward.plan.context import VolumeContext, emptied


def is_ambiguous(want: Volume) -> bool:
    """People write this for both commands, and the CLI's create ignores it."""
    return want.external_id == want.id and not want.context


def inferred_mode(case: VolumeContext) -> Mode:
    plugin = case.inputs.plugin(case.want.plugin_id)
    if not case.settings.mode and not plugin.trouble and not plugin.can_create:
        return "register"
    return case.spec.declared_mode


def registration(case: VolumeContext, disk: Volume, volume_id: str = "") -> Volume:
    """A known disk, with what Nomad could not have remembered taken from the file."""
    file = case.inputs.secrets.resolve(case.want)
    return replace(
        disk, id=volume_id or case.key.id, secrets=file.secrets, mount_flags=file.mount_flags
    )


def fresh_name(case: VolumeContext, old: Volume) -> str:
    """Plugins key storage by name, so a new disk needs a name that none has."""
    want = case.want
    stem = want.name or fields.plain_name(old.name) or want.id
    new_fields = [getattr(want, field) for field in fields.FIXED["csi"].values()]
    attempt = 0
    while True:
        name = f"{stem}-vw{digest(old.storage, new_fields, attempt)}"
        if not case.inputs.holders_of_name(want.plugin_id, name):
            return name
        attempt += 1


def decide(case: VolumeContext) -> Decision:
    entry = case.entry
    if entry and entry.disk:
        return _restore(case, entry, entry.disk)
    if (removed := case.inputs.removed(case.key)) and removed.disk:
        back = Record(case.key, replace(removed, key=case.key, retirement=None))
        reason = f"declared again within its grace: its disk comes back from {removed.key.id}"
        changes = sequel.foretell(case, removed.disk)
        return case.decide("restore", "ready", reason, back, changes=changes)
    return _new(case)


def _new(case: VolumeContext) -> Decision:
    want, inputs = case.want, case.inputs
    plugin = inputs.plugin(want.plugin_id)
    case.mode = mode = inferred_mode(case)
    if plugin.trouble:
        return case.decide(mode, "waiting", plugin.trouble)
    if is_ambiguous(want) and plugin.can_create and not case.settings.mode:
        advice = (
            'Add volward { mode = "create" } for a new disk, or mode = "register" for that one.'
        )
        return case.decide(
            mode, "blocked", "external_id equals id, which can mean either", advice=advice
        )
    request = inputs.secrets.resolve(want)
    if mode == "register":
        if not want.names_storage and not case.settings.mode:
            case.notes.append(f"plugin {plugin.id} cannot create, and the file has no external_id")
        what = f"{want.external_id or 'a share'} on {plugin.id}"
        return case.decide("register", "ready", what, Register(request))
    if not plugin.can_create:
        advice = 'Start its controller, or write external_id and mode = "register".'
        return case.decide("create", "blocked", f"plugin {plugin.id} cannot create", advice=advice)
    if not want.name:
        return case.decide(
            "create", "failed", "Nomad creates no volume without a name", advice='Add name = "…".'
        )
    if holders := inputs.holders_of_name(plugin.id, want.name):
        reason = (
            f"{holders[0]} has a disk named {want.name} on {plugin.id}, and they would share it"
        )
        advice = f"Choose another name. {_if_the_same(case, holders[0])}"
        return case.decide("create", "blocked", reason, advice=advice)
    what = f"{size(want.capacity_min)} on {plugin.id}" if want.capacity_min else f"on {plugin.id}"
    return case.decide("create", "ready", what, Create(replace(request, external_id="")))


def _if_the_same(case: VolumeContext, holder: Key) -> str:
    entry = case.inputs.ledger.entries.get(holder)
    retirement = entry.retirement if entry else None
    if holder.namespace != case.key.namespace:
        return "A volume cannot move to another namespace."
    if retirement and retirement.cause != "delete":
        return f"Or run volward retired restore, or purge, on {holder.id}."
    former = retirement.former_id if retirement else holder.id
    return f'If this is that volume, add renamed_from = "{former}".'


def _restore(case: VolumeContext, entry: Entry, disk: Volume) -> Decision:
    token = case.token(disk.external_id)
    repointed = case.mode == "register" and any(
        change.field in ("plugin_id", "external_id")
        for change in fields.fixed_changes(disk, case.want)
    )
    if repointed or (case.mode == "register" and case.consents(token)):
        return case.decide(
            "register", "ready", "the file names other storage", Record(case.key, None)
        )
    if entry.lost or case.consents(token):
        return _start_empty(case, entry, disk)
    if trouble := case.inputs.plugin(disk.plugin_id).trouble:
        moved = disk.plugin_id != case.want.plugin_id
        return case.decide("restore", "waiting", trouble, advice=case.offer(token) if moved else "")
    # With the fields that it had. If the file has others, the usual rules take it from there.
    again = Register(registration(case, disk))
    if not case.failure(again, Fault.GONE):
        reason = f"it vanished from Nomad; its own disk {disk.external_id} comes back"
        sent = replace(
            entry, applied=_with_hidden(entry.applied, case), seal=case.seal or entry.seal
        )
        ops: tuple[Op, ...] = (again, *case.wake_jobs(), *case.record(sent))
        return case.decide("restore", "ready", reason, *ops, changes=sequel.foretell(case, disk))
    if case.mode == "register" or case.settings.recreate == "never":
        reason = f"it vanished from Nomad, and the plugin no longer has {disk.external_id}"
        advice = (
            "Bring the storage back, or name other storage."
            if case.mode == "register"
            else 'Bring the disk back, or remove recreate = "never" to get an empty one.'
        )
        return case.decide("restore", "blocked", reason, advice=advice)
    return _start_empty(case, entry, disk)


def _with_hidden(applied: Volume, case: VolumeContext) -> Volume:
    file = case.entry_for(None).applied
    return replace(applied, secrets=file.secrets, mount_flags=file.mount_flags)


def _start_empty(case: VolumeContext, entry: Entry, disk: Volume) -> Decision:
    if trouble := case.inputs.plugin(case.want.plugin_id).trouble:
        return case.decide("restore", "waiting", trouble)
    request = replace(
        case.inputs.secrets.resolve(case.want), name=fresh_name(case, disk), external_id=""
    )
    marked = case.record(replace(entry, lost=disk.external_id))
    return case.decide("restore", "ready", emptied(disk.external_id), *marked, Create(request))
