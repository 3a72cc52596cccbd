"""A volume that is in the ledger and not in the files. Absence alone is never intent."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.entry import Entry, InService
from volward.model.live import Live, Unknown
from volward.model.ops import Record
from volward.model.spec import Problem
from volward.model.volume import Key
from volward.plan import edits, reasons
from volward.plan.context import VolumeContext
from volward.plan.edits import KEEP
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import retype

_MOST_WARNINGS = 10
# Deletes or deregisters a volume of one type.
TakeAway = Callable[[VolumeContext, InService, Live, edits.Remove], Proposal]


def prunes(inputs: PlanInputs, entry: InService) -> bool:
    """Whether this pass looks at the absence of the entry's file at all."""
    if not inputs.policy.prune:  # guard: only-with-prune
        return False
    if inputs.desired.has_errors:  # guard: errors-stop-pruning
        return False
    if entry.key in inputs.retyped:  # guard: source-of-a-move-is-not-pruned
        return False
    return not _is_unread(inputs, entry)  # guard: unread-is-not-removed


def unpruned(inputs: PlanInputs) -> Iterator[Problem]:
    """Warn of each removed file while pruning is off, so no removal is skipped in silence."""
    desired = inputs.desired
    gone: dict[str, list[Key]] = defaultdict(list)
    for key, entry in () if inputs.policy.prune else inputs.entries_to_plan.items():
        if entry.path in desired.paths or key in inputs.specs or entry.retirement or not entry.disk:
            continue
        is_spoken_for = key in inputs.successors or key in inputs.retyped
        if desired.origin.holds(entry.path) and not is_spoken_for and not _is_unread(inputs, entry):
            gone[entry.path].append(key)
    paths, skipped = sorted(gone), inputs.skipped
    for path in paths[_MOST_WARNINGS:]:
        gone[paths[_MOST_WARNINGS - 1]] += gone[path]
    for path in paths[:_MOST_WARNINGS]:
        first, *others = gone[path]
        yield Problem(
            "warning", path, 1, 1, reasons.pruning_is_off(first, len(others), path in skipped)
        )


def is_meant(inputs: PlanInputs, entry: InService) -> bool:
    """Whether a removal that has begun to retire the volume may go on."""
    if entry.intent and entry.intent.moved_to:
        return retype.is_copied(inputs, entry)
    return entry.on_remove == "delete" and prunes(inputs, entry) and not doubt(inputs, entry)


def doubt(inputs: PlanInputs, entry: InService) -> Reason | None:
    """Why the absence of the entry's file may not be meant, if so."""
    if why := inputs.other_source:  # guard: other-source-prunes-nothing
        return reasons.removed_by_other_source(why)
    if why := inputs.stale_checkout:  # guard: stale-checkout-prunes-nothing
        return reasons.removed_by_stale_checkout(why)
    by_itself = inputs.policy.unattended and not inputs.policy.new_source
    if by_itself and _is_in(entry.path, inputs.desired.uncommitted):  # guard: uncommitted-removal
        # A pull that was interrupted, or whose filter failed, looks just like this.
        return reasons.removal_not_committed(entry.path)
    if not inputs.desired.specs:  # guard: empty-tree-prunes-nothing
        return reasons.NO_FILES
    if entry.key.type == "csi" and (heir := inputs.heir(entry)):  # guard: reverted-rename
        # A rename that was reverted, or that lacks renamed_from, looks just like this.
        return reasons.disk_name_wanted(heir)
    at_stake = entry.on_remove == "delete" and entry.disk
    if at_stake and inputs.desired.opaque:  # guard: opaque-file-removes-nothing
        return reasons.may_be_in_opaque_file(inputs.desired.opaque[0])
    if at_stake and entry.path in inputs.desired.paths:  # guard: file-still-there
        # A file that was cut off before its namespace, or given another ID, looks just like this.
        return reasons.file_declares_another(entry.key, entry.path)
    return None


def decide(
    inputs: PlanInputs, entry: InService, found: tuple[Live, ...], take_away: TakeAway
) -> Proposal | None:
    """Propose the removal of a volume that this pass `prunes`.

    `found` are the live volumes of the entry's key.
    """
    disk, doubtful, forget = entry.disk, doubt(inputs, entry), Record(entry.key, None)
    if disk is None:
        may_be_declared = doubtful or entry.path in inputs.desired.paths
        return None if may_be_declared else _never_made(inputs, entry, found)
    own = (each for each in found if entry.holds(each.volume) and each.volume.id == disk.id)
    live = next(own, None)
    ctx, edit = VolumeContext.without_file(inputs, entry, live), _edit(entry, live)
    if skipped := inputs.skipped.get(entry.path):
        line = skipped.lines.get("skip")
        place = skipped.overlaid.get("skip") or (
            f"{skipped.file}:{line}" if line else "volward.hcl"
        )
        ctx = ctx.noting(f"removed by skip = true in {place}")
    if doubtful:
        return ctx.propose(edit, doubtful)
    if live is None and found and (waiting := inputs.dependents.of(disk, entry.key)):
        # Only this entry shows that the volume's ID now belongs to a different disk.
        return ctx.propose(edit, reasons.source_of(waiting[0]))
    if live is None:
        return ctx.propose(edits.Remove("retain"), reasons.already_gone(disk), forget)
    if edit.how == "retain":
        return ctx.propose(edits.Remove("retain"), reasons.RETAINED, forget)
    if len(found) > 1 and not entry.key.node:
        return ctx.propose(edit, reasons.host.SEVERAL_TO_REMOVE)
    if edit.how == "delete" and (others := inputs.sharers(live.volume)):
        return ctx.propose(edit, reasons.shared_disk(others, reasons.take_one_away(live.volume)))
    if waiting := inputs.dependents.of(live.volume, entry.key):  # guard: source-is-not-removed
        return ctx.propose(edit, reasons.source_of(waiting[0]))
    return take_away(ctx, entry, live, edit)


def after_swap(inputs: PlanInputs, entry: InService, step: Proposal) -> Proposal:
    """Adds the removal that follows the end of a swap whose file is gone."""
    is_due = entry.on_remove == "delete" and prunes(inputs, entry) and not doubt(inputs, entry)
    if not is_due or step.action == "delete" or (entry.intent and entry.intent.moved_to):
        return step
    how = edits.Remove("delete" if entry.mode == "create" else "deregister")
    return replace(step, edit=replace(step.edit, then=how))


def unreadable(inputs: PlanInputs, entry: InService, found: Unknown) -> Proposal:
    """Propose for a volume that cannot be read. Its removal still counts for --max-destroy."""
    is_due = entry.disk and entry.on_remove == "delete" and prunes(inputs, entry)
    edit = edits.Edit(then=edits.Remove()) if is_due else KEEP
    return VolumeContext.without_file(inputs, entry).propose(edit, reasons.unreadable(found.reason))


def _never_made(inputs: PlanInputs, entry: InService, found: tuple[Live, ...]) -> Proposal:
    """Forget a removed volume that never got a disk, and delete nothing.

    Its create may have reached the plugin, but a disk of that name may as well be an older disk.
    """
    ctx, forget = VolumeContext.without_file(inputs, entry), Record(entry.key, None)
    if entry.key.type == "host" or entry.mode == "register" or entry.refusal or found:
        return ctx.in_sync(forget)
    return ctx.propose(edits.Remove("retain"), reasons.csi.create_unfinished(entry.applied), forget)


def may_have_a_file(inputs: PlanInputs, entry: InService) -> bool:
    """Whether a volume that this run does not declare may have a file that was not read."""
    if entry.key in inputs.specs or inputs.host_specs(entry.key):
        return False
    is_in_error = inputs.desired.has_errors and entry.path in inputs.desired.paths
    return bool(is_in_error or inputs.other_source or _is_unread(inputs, entry))


def is_excluded(inputs: PlanInputs, entry: Entry) -> bool:
    return _is_in(entry.path, inputs.desired.unread)


def _is_unread(inputs: PlanInputs, entry: Entry) -> bool:
    stem = entry.key._replace(id=entry.key.id.partition("[")[0], node="")
    is_held = not inputs.desired.held.isdisjoint((entry.key, stem))
    return is_held or is_excluded(inputs, entry)


def _is_in(path: str, paths: frozenset[str]) -> bool:
    """Whether `paths` has this path, or a folder or link above it."""
    while path not in paths and path != posixpath.dirname(path):
        path = posixpath.dirname(path)
    return path in paths


def _edit(entry: InService, live: Live | None) -> edits.Remove:
    if live is None:
        return edits.Remove("retain")
    if entry.on_remove == "retain":  # guard: retain
        return edits.Remove("retain")
    if entry.mode == "register":  # guard: registered-is-not-deleted
        return edits.Remove("deregister")
    return edits.Remove("delete")
