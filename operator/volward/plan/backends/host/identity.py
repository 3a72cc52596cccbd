"""Which live host volume and entry belong to a file. Names repeat, and a key holds `node_id`."""

from msgspec.structs import replace

from volward.model.entry import InService, Managed, Replacing, Retired, SetAside
from volward.model.live import Live
from volward.model.spec import Spec
from volward.model.usage import split_index
from volward.model.volume import Volume
from volward.plan import fields
from volward.plan.context import VolumeContext, file_digest
from volward.plan.inputs import PlanInputs


def as_found(ctx: VolumeContext, found: tuple[Live, ...]) -> tuple[VolumeContext, list[Live]]:
    """Return the context with the file's own volume, and all volumes that match the file."""
    entry, found = ctx.entry, in_service(ctx.inputs, found)
    kept = [each for each in found if not entry or each.volume.id not in entry.abandoned]
    if len(kept) < len(found):
        fate = "it is retired" if entry and entry.restored_from else "delete it"
        ctx = ctx.noting(
            f"a stranded volume of this name was given up; if its node returns, {fate}"
        )
    known = entry.disk.id if entry and entry.disk else None
    matches = _matches(ctx, kept, known)
    if not matches:
        return ctx, []
    live = next((each for each in matches if each.volume.id == known), matches[0])
    ctx = replace(ctx, live=live, mode="create" if live.volume.plugin_id else "register")
    if entry and known not in (None, live.volume.id) and isinstance(entry, Managed):
        ctx = replace(ctx, entry=None)  # replaced by hand, so it is adopted afresh
    return ctx, matches


def in_service(inputs: PlanInputs, found: tuple[Live, ...]) -> tuple[Live, ...]:
    """Leave out retired volumes, which have their old name again just before their delete."""
    return tuple(each for each in found if each.volume.id not in inputs.set_aside)


def _matches(ctx: VolumeContext, lives: list[Live], known: str | None) -> list[Live]:
    key, specs = ctx.key, ctx.inputs.specs
    if not key.node:
        return [each for each in lives if key._replace(node=each.volume.node_id) not in specs]
    here = [each for each in lives if each.volume.node_id == key.node]
    return here or [each for each in lives if each.volume.id == known]


def inherited(inputs: PlanInputs, spec: Spec) -> InService | None:
    """Return a host volume's entry from before the `node_id` in its file was edited."""
    if spec.key.type != "host" or spec.settings.per_node:
        return None
    for key in inputs.namesakes(spec.key):
        entry = inputs.entry(key)
        if key in inputs.specs or key in inputs.desired.held or not (entry and entry.disk):
            continue
        was_member = not key.node and split_index(key.id)[1] is not None  # now with its own file
        if spec.key.node in ("", entry.disk.node_id) or entry.path == spec.path or was_member:
            return entry
    return None


def entry_of(inputs: PlanInputs, spec: Spec) -> InService | None:
    entry = inputs.entry(spec.key) or inherited(inputs, spec)
    return entry and entry.declared(spec.key, entry.path, entry.policy)


def declaring(inputs: PlanInputs, retired: SetAside) -> Spec | None:
    """Return the file that a retired volume belonged to, whatever its `node_id` is by now."""
    former = retired.former_key
    if former in inputs.specs:
        return inputs.specs[former]
    specs = (each for each in inputs.host_specs(former) if each.key.node in ("", retired.node))
    by_path = (each for each in inputs.host_specs(former) if each.path == retired.path)
    return next(specs, None) or next((s for s in by_path if not s.settings.per_node), None)


def removed(inputs: PlanInputs, spec: Spec) -> Retired | None:
    """Return the volume that this file had when it was removed, if that is still retired."""
    found = (
        entry
        for entry in inputs.retired_hosts_named(spec.key.id)
        if isinstance(entry, Retired) and entry.retirement.cause == "delete"
        if declaring(inputs, entry) is spec
    )
    return min(found, key=lambda e: (e.is_doomed, -e.retirement.since, e.key), default=None)


def wants_back(inputs: PlanInputs, spec: Spec, retired: SetAside) -> bool:
    """Whether the file has no volume, or describes this discarded volume again."""
    found = inputs.cluster.observed(spec.key)
    ctx = VolumeContext.of(inputs, spec, entry_of(inputs, spec))
    if ctx.entry and _awaits_the_purge(inputs, ctx.entry, retired):
        return False
    live = as_found(ctx, found)[0].live if isinstance(found, tuple) else None
    return live is None or discarded_match(ctx, live.volume) == retired.key.id


def discarded_match(ctx: VolumeContext, have: Volume) -> str:
    """Return the retired name of a discarded volume that the file describes again."""
    for entry in ctx.inputs.retired_hosts_named(ctx.key.id):
        discarded = entry.retirement.expires is not None
        is_own = discarded and declaring(ctx.inputs, entry) is ctx.spec
        if is_own and not fields.fixed_changes(entry.applied, ctx.want, exact=True):
            last = ctx.entry.applied if ctx.entry else have
            return entry.key.id if fields.fixed_changes(last, ctx.want, exact=True) else ""
    return ""


def in_swap(inputs: PlanInputs, entry: SetAside) -> Replacing | None:
    """Return the entry of a swap that may give this retired volume its name back."""
    for key in inputs.namesakes(entry.former_key):
        other = inputs.entry(key)
        if not isinstance(other, Replacing):
            continue
        if key == entry.former_key or entry.disk.id in (other.intent.old.id, other.intent.new_id):
            is_stopped_for = other.intent.retires_first and entry.is_doomed
            return None if is_stopped_for or _awaits_the_purge(inputs, other, entry) else other
    return None


def _awaits_the_purge(inputs: PlanInputs, parent: InService, retired: SetAside) -> bool:
    """Whether a file still asks for a new volume that is made only once `retired` is purged."""
    intent, spec = parent.intent, inputs.specs.get(parent.key)
    if not (spec and intent and intent.retires_first and retired.holds(intent.old)):
        return False
    is_asked_for = intent.request == file_digest(spec)
    return is_asked_for and intent.mode == "create"


def is_declared_otherwise(inputs: PlanInputs, entry: InService) -> bool:
    """Whether a file has this entry's volume under another key."""
    if entry.disk is None:
        return False
    if any(entry.key._replace(node=node) in inputs.specs for node in ("", entry.disk.node_id)):
        return True
    heirs = (
        inputs.ledger.entries[key] for key in inputs.namesakes(entry.key) if key in inputs.specs
    )
    return any(heir.disk and heir.disk.id == entry.disk.id for heir in heirs)
