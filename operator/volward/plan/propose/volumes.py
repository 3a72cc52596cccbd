"""Goes through the files and the ledger, and has each volume's rules propose an edit."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from volward.model.decision import UNCHECKED
from volward.model.entry import Entry, InService
from volward.model.history import Commit
from volward.model.live import Unknown
from volward.model.spec import Spec
from volward.model.volume import Key
from volward.plan import edits, reasons
from volward.plan.backends.host import identity
from volward.plan.backends.host.placement import Placer
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import table as csi
from volward.plan.propose.host import table as host
from volward.plan.retention import csi_abandoned, grace, host_abandoned
from volward.plan.rules import (
    backed_up,
    full_disks,
    max_capacity,
    other_environments,
    retype,
    timing,
)


def each_volume(
    inputs: PlanInputs, entries: Mapping[Key, Entry], skip: Mapping[Key, object]
) -> Iterator[Proposal]:
    """Yield a proposal for each declared volume, and then for the rest of the ledger."""
    placer = Placer(inputs)
    spoken_for: set[Key | None] = {spec.key for spec in inputs.to_plan}
    for spec in inputs.to_plan:
        own = entries.get(spec.key)
        entry = own if isinstance(own, InService) else identity.inherited(inputs, spec)
        former = entries.get(spec.former_key) if spec.former_key else None
        is_in_swap = former is not None and former.intent is not None  # that swap must end first
        spoken_for.update((None if is_in_swap else spec.former_key, entry.key if entry else None))
        if spec.key not in skip and (proposal := _declared(inputs, spec, entry, placer)):
            # A paused volume's swap is undone, so that it has its ID, and a restore goes on.
            if spec.settings.paused and not (entry and entry.is_swapping):  # guard: paused
                proposal = proposal.blocked_by(reasons.PAUSED)
            yield timing.checked(inputs, proposal)
    for key in inputs.entries_to_plan:
        if key not in spoken_for:
            rules = csi if key.type == "csi" else host
            if proposal := rules.undeclared(inputs, entries[key]):
                yield timing.checked(inputs, grace.noted(proposal))
    yield from csi_abandoned.unrecorded(inputs)
    yield from host_abandoned.unrecorded(inputs)


def _declared(
    inputs: PlanInputs, spec: Spec, entry: InService | None, placer: Placer
) -> Proposal | None:
    key = spec.key
    if entry and entry.key != key:
        entry = entry.declared(key, entry.path, entry.policy)
    file = spec
    if entry:
        spec, entry = full_disks.with_growth(inputs, file, entry)
    ctx = VolumeContext.of(inputs, spec, entry)
    found = inputs.cluster.observed(key)
    if isinstance(found, Unknown):
        return ctx.propose(KEEP, reasons.unreadable(found.reason))
    if held := _obstacle(ctx):
        return held
    absent = not any(key.node in ("", each.volume.node_id) for each in found)
    if spec.spare and absent and not (entry and (entry.intent or entry.imported)):
        return None  # beyond the set's size: its disk is remembered until it is needed
    ctx = ctx.noting(_secrets_note(ctx), retype.idle_note(ctx), _history_note(ctx, absent))
    proposal = csi.declared(ctx, found) if key.type == "csi" else host.declared(ctx, found, placer)
    proposal = full_disks.explained(file, entry, proposal)
    proposal = grace.noted(max_capacity.checked(inputs, spec, backed_up.checked(ctx, proposal)))
    if entry is None or (proposal.upkeep if proposal.blockers else proposal.ops):
        return proposal
    # The recorded removal policy follows the file, even while an edit is held up.
    if not (record := ctx.record(ctx.declared(entry))):
        return proposal
    return replace(proposal, upkeep=record) if proposal.blockers else replace(proposal, ops=record)


def _obstacle(ctx: VolumeContext) -> Proposal | None:
    """Return what blocks a volume before any CSI or host rule is asked."""
    inputs, key = ctx.inputs, ctx.key
    if key.namespace in inputs.cluster.missing_namespaces:
        return ctx.propose(edits.Create(ctx.mode), reasons.no_namespace(key.namespace))
    plugin = inputs.cluster.plugins.get(ctx.want.plugin_id)
    if key.type == "csi" and isinstance(plugin, Unknown):
        return ctx.propose(KEEP, reasons.unreadable(plugin.reason))
    if ctx.entry is None and (owner := inputs.owner(key)):  # guard: other-owner
        return ctx.propose(KEEP, reasons.other_owner(owner, inputs.desired.environment))
    edit = _unrecorded_edit(ctx)
    if edit and not inputs.policy.new_source:  # guard: unrecorded-edit-blocks
        is_imported = ctx.disk is not None
        reason = reasons.unrecorded_edit(edit, is_imported=is_imported)
        return ctx.propose(edits.Recover() if is_imported else edits.Create(), reason)
    if shared := other_environments.objection(inputs, ctx.spec):
        return ctx.propose(edits.Create(ctx.mode), shared)
    unresolved = inputs.secrets.unresolved(ctx.want) if ctx.seal is None else ""
    if unresolved and not inputs.policy.dry_run:
        return ctx.propose(KEEP, reasons.cannot_resolve(unresolved))
    return None


def _unrecorded_edit(ctx: VolumeContext) -> Commit | None:
    """Return the commit that gave the volume another disk, if the ledger does not know of it.

    None for a volume that waits for a `restore_from` of its backup: it cannot get a stale disk.
    """
    edit = ctx.inputs.unrecorded_edits.get(ctx.key)
    return edit if edit and not backed_up.objection(ctx) else None


def _secrets_note(ctx: VolumeContext) -> str:
    if ctx.seal is not None:
        return ""
    unresolved = ctx.inputs.secrets.unresolved(ctx.want)
    if not unresolved and not ctx.entry:
        return ""
    return UNCHECKED + (unresolved or "their key is out of reach")


def _history_note(ctx: VolumeContext, absent: bool) -> str:
    if edit := _unrecorded_edit(ctx):
        return reasons.despite_unrecorded_edit(edit)
    return ctx.inputs.history_trouble if absent else ""
