"""The next steps of `retired restore` and `retired purge`, which touch only the named disks."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.entry import Abandoned, InService, Replacing, Retired, SetAside
from volward.model.intent import Commit
from volward.model.ops import Record
from volward.model.volume import Key
from volward.plan import decide, edits, reasons
from volward.plan.backends.host import identity
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import stopped
from volward.plan.planner import plan
from volward.plan.proposal import Proposal
from volward.plan.propose.csi import unretire
from volward.plan.propose.host import unretire as host_unretire
from volward.plan.retention import csi_abandoned, csi_retired, host_abandoned, host_retired


def purge(
    inputs: PlanInputs, keys: Collection[Key], *, despite_snapshots: bool = False
) -> list[Decision]:
    inputs = stopped.counted(inputs)

    def propose(entry: SetAside) -> Proposal:
        is_host = entry.key.type == "host"
        if isinstance(entry, Abandoned):
            return (host_abandoned.purge if is_host else csi_abandoned.purge)(inputs, entry)
        if is_host:
            return host_retired.purge(inputs, entry)
        return csi_retired.purge(inputs, entry, despite_snapshots=despite_snapshots)

    entries = (e for e in map(inputs.ledger.entries.get, sorted(keys)) if isinstance(e, SetAside))
    return [decide.alone(inputs, _with_age(inputs, each, propose(each))) for each in entries]


def restore(inputs: PlanInputs, wanted: Sequence[Retired], *, was_begun: bool) -> list[Decision]:
    """Give these retired disks back to their volumes, as one change.

    With `was_begun`, any refusal in a volume's entry came from this very command.
    """
    parents = {each.key: volume_of(inputs, each) for each in wanted}
    if in_swap := {entry.key for entry in parents.values() if entry and entry.intent}:
        return [each for each in plan(inputs).decisions if each.key in in_swap]
    inputs = stopped.counted(inputs)
    left = (e for e in map(inputs.ledger.entries.get, parents) if isinstance(e, Retired))
    proposals = [_restore(inputs, each, parents[each.key] if was_begun else None) for each in left]
    left_out = {e.key for each in wanted for e in inputs.in_same_change(each)} - parents.keys()
    warning = reasons.change.retired_together(sorted(left_out)) if left_out else ""
    return [decide.alone(inputs, p.noting(warning)) for p in _as_one_change(inputs, proposals)]


def volume_of(inputs: PlanInputs, retired_disk: Retired) -> InService | None:
    """The entry of the volume that a retired disk belonged to."""
    spec = identity.declaring(inputs, retired_disk) if retired_disk.key.type == "host" else None
    if spec:
        return identity.entry_of(inputs, spec)
    return inputs.entry(retired_disk.former_key)


def _restore(inputs: PlanInputs, entry: Retired, tried: InService | None) -> Proposal:
    is_host = entry.key.type == "host"
    if not is_host and csi_retired.is_back(inputs, entry):
        return csi_retired.release(inputs, entry)
    if tried and tried.refusal:
        refused = reasons.csi.swap_refused(tried.refusal)
        return Proposal(tried.key, edits.Recover(), blockers=(refused,))
    proposal = (host_unretire.by_hand if is_host else unretire.decide)(inputs, entry)
    if entry.retirement.moved_to:
        proposal = proposal.noting(reasons.retype.stays_after_restore(entry))
    return _with_age(inputs, entry, proposal)


def _as_one_change(inputs: PlanInputs, proposals: list[Proposal]) -> list[Proposal]:
    """Make the restores happen together, or not at all.

    A volume without a disk is restored last, since a job could start as soon as it has a disk.
    """
    if stuck := next((each for each in proposals if each.is_stuck), None):
        together = reasons.change.waits_for(stuck.key, stuck.reason)
        return [
            p if p.is_stuck or p.action == "none" else p.blocked_by(together) for p in proposals
        ]
    swaps = {each.key: begun for each in proposals if (begun := _swap_begun_by(each))}
    if not swaps or len(proposals) == 1:
        return proposals
    change = Commit(tuple(each.intent.serial for each in swaps.values()))
    later = None if inputs.policy.dry_run else reasons.change.after(min(swaps))
    return [
        replace(each, ops=(Record(each.key, swaps[each.key].part_of(change)),))
        if each.key in swaps
        else each.blocked_by(later)
        for each in proposals
    ]


def _swap_begun_by(proposal: Proposal) -> Replacing | None:
    entries = (op.entry for op in proposal.ops if isinstance(op, Record))
    swaps = (each for each in entries if isinstance(each, Replacing))
    return next((each for each in swaps if each.intent.action == "restore"), None)


def _with_age(inputs: PlanInputs, entry: SetAside, proposal: Proposal) -> Proposal:
    return proposal.noting(reasons.retired.age_of(entry, inputs.now))
