"""The limits on how much one plan may do at once, and at what times."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.ops import Create
from volward.model.schedule import Window, ever_open_together
from volward.model.volume import Key
from volward.plan import edits, reasons
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal


def first_environment(inputs: PlanInputs, proposals: list[Proposal]) -> list[Proposal]:
    """Block a first run in which a volume differs, since --environment may be wrong."""
    if inputs.ledger.pin or inputs.policy.new_source or not inputs.desired.environments:
        return proposals
    differing = next((each for each in proposals if each.disk and each.edit.changes), None)
    if differing is None:  # guard: first-environment
        return proposals
    reason = reasons.first_environment(differing.key, inputs.desired.environment)
    idle = (replace(each, ops=(), upkeep=(), interim=None) for each in proposals)
    return [
        each
        if each.action == "none" or each.is_paused
        else replace(each, why=reason, blockers=(reason,), stops=(), awaits_stop=False)
        for each in idle
    ]


def block_name_clashes(proposals: list[Proposal]) -> list[Proposal]:
    """Block CSI creates that share a name, since the plugin would give them one disk."""
    creators = defaultdict(list)
    for proposal in (each for each in proposals if not each.blockers):
        for op in proposal.ops:
            if isinstance(op, Create) and op.volume.type == "csi":
                creators[op.volume.plugin_id, op.volume.name].append(proposal)
    clashes = {}
    for (plugin, name), same in creators.items():
        if len(same) > 1:  # guard: one-create-for-a-name
            for proposal in same:
                other = next(each for each in same if each is not proposal)
                file = other.spec.file if other.spec else ""
                clashes[proposal.key] = reasons.csi.same_name(other.key, file, plugin, name)
    return [each.blocked_by(clashes.get(each.key)) for each in proposals]


def max_destroy(inputs: PlanInputs, proposals: list[Proposal]) -> list[Proposal]:
    count, limit = sum(map(_is_counted, proposals)), inputs.policy.max_destroy
    if count <= limit:  # guard: max-destroy
        return proposals
    reason = reasons.over_the_limit(count, limit)
    return [p.blocked_by(reason) if _is_counted(p) and _destroys_now(p) else p for p in proposals]


def _is_counted(proposal: Proposal) -> bool:
    """Whether the edit counts towards --max-destroy. A waiting edit counts too."""
    if proposal.is_underway or proposal.is_paused or not proposal.edit.destroys:
        return False
    if isinstance(proposal.edit.then or proposal.edit, edits.Remove):
        return proposal.cause not in ("untrusted_source", "ambiguous")
    return proposal.state in ("ready", "waiting")  # guard: waiting-still-counts


def _destroys_now(proposal: Proposal) -> bool:
    """Whether the next step begins a recreate or a removal, rather than a repair or probe."""
    edit = proposal.edit
    is_a_probe = isinstance(edit, edits.Replace) and edit.is_tentative
    return edit.destroys and edit.then is None and not (is_a_probe or proposal.is_underway)


def in_window(inputs: PlanInputs, proposal: Proposal) -> Proposal:
    """Let recreates, removals and job stops begin only inside their window.

    Work that has begun goes on. A copy's first pass disturbs no job, so only its last pass waits.
    """
    edit, stage = proposal.edit, proposal.stage
    is_ahead = isinstance(edit, edits.Replace) and edit.copies_ahead
    begins = stage == "staged" if is_ahead else _destroys_now(proposal) or proposal.awaits_stop
    if not (begins or proposal.stops) or proposal.state not in ("ready", "waiting"):
        return proposal
    window = _window(inputs, proposal.key)
    if window is None or _is_stopped_for(inputs, proposal) or _replaces_lost_disk(inputs, proposal):
        return proposal
    opens = window.opening(inputs.now)
    if opens <= inputs.now:  # guard: window
        return replace(proposal, recheck_at=opens + window.duration)
    closed = reasons.outside_window(window, opens)
    if begins:
        return proposal.blocked_by(closed)
    return replace(proposal, recheck_at=opens).noting(closed.text)


def windows_apart(
    inputs: PlanInputs, proposals: Mapping[Key, Proposal], changes: Iterable[list[Key]]
) -> dict[Key, Proposal]:
    """Blocks the changes that would wait for ever, since their windows are never open at once."""
    held: dict[Key, Proposal] = {}
    for change in changes:
        waiting = [proposals[key] for key in change if proposals[key].cause == "window"]
        windows = {_window(inputs, key) for key in change if waiting}
        if len(windows) > 1 and not ever_open_together(list(filter(None, windows)), inputs.now):
            reason = reasons.change.windows_apart(change)
            held |= {each.key: each.blocked_by(reason) for each in waiting}
    return held


def _window(inputs: PlanInputs, key: Key) -> Window | None:
    """Return the window in which this volume may change.

    A removed file keeps its own window. Otherwise a volward.hcl that is still there decides.
    """
    if spec := inputs.specs.get(key):
        return spec.settings.window
    entry = inputs.entry(key)
    assert entry
    if entry.window and not entry.window.inherited:
        return entry.window
    folder = entry.path
    while folder != (folder := posixpath.dirname(folder)):
        if folder in inputs.desired.windows:
            return inputs.desired.windows[folder]
    return entry.window


def _is_stopped_for(inputs: PlanInputs, proposal: Proposal) -> bool:
    usage = inputs.usage(proposal.key.namespace)
    return any(usage.is_stopped_for(proposal.key, job) for job in proposal.stops)


def _replaces_lost_disk(inputs: PlanInputs, proposal: Proposal) -> bool:
    """Whether the edit replaces a disk that no job can mount any more."""
    key, disk = proposal.key, proposal.disk
    if key not in inputs.specs or not inputs.has_disk(key) or disk is None:
        return False
    return not inputs.cluster.one(key) or (key.type == "host" and not inputs.is_up(disk.node_id))


def member_by_member(
    inputs: PlanInputs, proposals: Mapping[Key, Proposal], changes: Iterable[list[Key]]
) -> dict[Key, Proposal]:
    """Blocks the changes that must wait their turn in a set, or follow a member that failed."""
    failed: dict[Key, list[Key]] = defaultdict(list)  # by set
    ahead: dict[Key, list[Proposal]] = defaultdict(list)
    for each in proposals.values():
        if (set_key := each.spec and each.spec.member_of) and _is_in_motion(each):
            failed[set_key] += [each.key] * _has_failed(each)
            ahead[set_key] += [each] * _is_busy(each)
    held: dict[Key, Proposal] = {}
    for change in changes:
        members = [proposals[key] for key in change]
        due = [each for each in members if _destroys_now(each) and each.state == "ready"]
        if any(each.is_underway or each.is_stuck for each in members):
            continue
        sets = {each.spec.member_of: each for each in due if each.spec and each.spec.member_of}
        # With their whole job stopped, turns would only make the outage longer.
        in_turn = [key for key, each in sets.items() if each.rolls or not each.stops]
        blocker = _turn_blocker(
            [key for each in sets for key in failed[each] if key not in change],
            [other for each in in_turn for other in ahead[each] if other.key not in change],
        )
        if blocker:  # guard: member-by-member
            held |= {each.key: each.blocked_by(blocker) for each in due}
        else:
            for key, each in sets.items():
                ahead[key].append(each)
    return held


def _is_in_motion(member: Proposal) -> bool:
    return member.action == "recreate" or member.is_underway or member.reason.settling


def _is_busy(member: Proposal) -> bool:
    is_probing = member.ops and not (member.blockers or _destroys_now(member))
    is_settling = member.reason.settling and member.cause != "in_turn"
    return bool(member.is_underway or is_settling or is_probing)


def _has_failed(member: Proposal) -> bool:
    refusal = member.entry.refusal if member.entry else None
    was_refused = refusal is not None and bool(refusal.obstacle)
    return member.state == "failed" or (member.state == "blocked" and was_refused)


def _turn_blocker(failed: list[Key], ahead: list[Proposal]) -> Reason | None:
    if failed:
        return reasons.after_failed_member(failed[0])
    if not ahead:
        return None
    first = ahead[0]
    return reasons.after_member(first.key, "waiting" if first.cause == "in_progress" else "ready")
