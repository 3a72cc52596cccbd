"""What must not happen yet, and when to look again."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from volward.model.decision import REMOVALS, Decision, Reason
from volward.model.entry import Entry, SetAside
from volward.model.errors import Fault
from volward.model.ops import CALLS_PER_PLUGIN, LONGEST_CALL, Create, Delete, VolumeOp, subject_of
from volward.model.volume import STAGING_PREFIX
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal

_LOOK_AT_FILES_EVERY = 1.0
DETACHED_WITHIN = 5.0  # Nomad may drop a claim a moment before the plugin has detached the disk


def checked(inputs: PlanInputs, proposal: Proposal) -> Proposal:
    """Block the proposal while an open call, a recent failure or unsettled files delay its ops."""
    if not proposal.ops:
        is_idle = inputs.open_calls and proposal.state == "in_sync"
        return proposal.blocked_by(_open_call(inputs, proposal)) if is_idle else proposal
    return proposal.blocked_by(
        _open_call(inputs, proposal)
        or _after_failure(inputs, proposal)
        or _unsettled(inputs, proposal)
    )


def _open_call(inputs: PlanInputs, proposal: Proposal) -> Reason | None:
    """Wait for an unanswered call, which may still take effect, or for a busy plugin."""
    if not inputs.open_calls:  # guard: no-second-send
        return None
    spec = inputs.specs.get(proposal.key)
    ops = [op for op in proposal.ops if isinstance(op, VolumeOp)]
    keys = {proposal.key, subject_of(proposal.key, proposal.ops), spec.former_key if spec else None}
    names = {(op.volume.plugin_id, op.volume.name) for op in ops if isinstance(op, Create)}
    for call in inputs.open_calls:
        if call.key in keys or call.target in keys or (call.plugin_id, call.disk_name) in names:
            return reasons.unanswered(call, proposal.why)
    plugins = {(op.volume.type, op.volume.plugin_id) for op in ops}
    ahead = [call for call in inputs.open_calls if (call.key.type, call.plugin_id) in plugins]
    return reasons.plugin_busy(ahead) if len(ahead) >= CALLS_PER_PLUGIN else None


def _after_failure(inputs: PlanInputs, proposal: Proposal) -> Reason | None:
    """Block an op that has just failed, so that it is not sent again at once."""
    failure = inputs.failures.get(proposal.key)
    if failure is None or not any(failure.op in (op, None) for op in proposal.ops):
        return None
    if failure.fault is Fault.IN_USE and any(each.needs_it_free for each in proposal.blockers):
        return None  # the blocker that names the claims explains it better
    live = inputs.cluster.one(proposal.key)
    if failure.fault is Fault.IN_USE and live and proposal.action == "expand":
        holders = inputs.usage(proposal.key.namespace).holders(live.volume, live.allocations)
        if holders:
            return reasons.not_grown_in_use(failure, holders)
        detached = failure.first_at + DETACHED_WITHIN
        if inputs.now >= detached:  # guard: free-and-refused
            return reasons.not_grown_though_free(failure)
        waiting = reasons.op_failed(failure, underway=proposal.is_underway)
        return replace(waiting, until=min(waiting.until, detached))
    return reasons.op_failed(failure, underway=proposal.is_underway)


def _unsettled(inputs: PlanInputs, proposal: Proposal) -> Reason | None:
    """Hold removals while git rewrites a folder, when a file can be missing for a moment."""
    files = inputs.unsettled
    if files is None or (inputs.policy.dry_run and files.cause == "read_once"):
        return None
    removes = proposal.action in REMOVALS
    deletes = (op.volume.key.id for op in proposal.ops if isinstance(op, Delete))
    erases = any(not each.startswith(STAGING_PREFIX) for each in deletes)
    if removes or erases:  # guard: files-have-settled
        return reasons.unsettled(files, inputs.now + _LOOK_AT_FILES_EVERY)
    return None


def open_delete(inputs: PlanInputs, retired: SetAside) -> Reason | None:
    """Block the restore of a retired disk while its delete may still take effect."""
    if not retired.is_doomed:  # guard: doomed-is-not-handed-out
        return None
    return reasons.retired.delete_unanswered(retired.key, delete_lands_by(inputs, retired))


def delete_lands_by(inputs: PlanInputs, retired: SetAside) -> float:
    """Return the latest time at which a retired disk's delete can take effect.

    The ledger has no time for the delete, so this counts from when the disk was wanted again.
    """
    held_since = retired.retirement.held_since
    return (held_since or inputs.now) + LONGEST_CALL


def next_look(inputs: PlanInputs, decisions: Iterable[Decision], entries: Iterable[Entry]) -> float:
    """Return when to plan again.

    A retired disk that only sits out its grace has no decision, so `entries` give those times.
    """
    times = (
        *(each.recheck_at for each in decisions),
        *(each.retirement.expires for each in entries if each.retirement),
        *(each.retry_at for each in inputs.failures.values()),
    )
    return min((each for each in times if each and each > inputs.now), default=math.inf)
