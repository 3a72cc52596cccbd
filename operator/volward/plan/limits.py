"""Rules that can only hold back what the rules for one volume have decided."""

from collections import defaultdict

from msgspec.structs import replace

from volward.model.decision import Decision, Reason
from volward.model.ledger import Entry
from volward.model.ops import Create, Record
from volward.plan import reasons
from volward.plan.inputs import PlanInputs
from volward.plan.rules import meanwhile, timing


def hold(decision: Decision, reason: Reason) -> Decision:
    return meanwhile.without_ops(decision).because(reason)


def when_due(inputs: PlanInputs, decision: Decision) -> Decision:
    """Holds a decision whose ops must wait. It still counts towards --max-destroy."""
    if decision.meanwhile:
        decision = replace(decision, meanwhile=when_due(inputs, decision.meanwhile))
    reason = timing.not_yet(inputs, decision)
    return hold(decision, reason) if reason else decision


def paused(inputs: PlanInputs, decision: Decision, entry: Entry | None) -> Decision:
    """Nothing is written for it, except that consent to delete it can be taken back."""
    if entry and entry.intent and (entry.key.type == "csi" or entry.is_changing_names):
        return decision  # a swap is undone, so that the volume has its ID, and a restore goes on
    withdrawn = entry is not None and entry != inputs.ledger.entries[entry.key]
    return replace(
        meanwhile.without_ops(decision),
        state="paused",
        ops=(Record(decision.key, entry),) if withdrawn else (),
        destroys=False,
        underway=False,
        settling=False,
        held_by=(),
    )


def first_environment(inputs: PlanInputs, decisions: list[Decision]) -> list[Decision]:
    """With no pin yet, a volume that differs may only show that the flag is wrong or forgotten."""
    if inputs.ledger.pin or inputs.policy.new_source or not inputs.desired.environments:
        return decisions
    differing = next((each for each in decisions if each.disk and each.changes), None)
    if differing is None:  # guard: first-environment
        return decisions
    reason = reasons.first_environment(differing.key, inputs.desired.environment)
    return [
        replace(hold(each, reason), destroys=False, meanwhile=None, stops=(), once_free=())
        if each.action != "none" and each.state != "paused"
        else replace(each, ops=())
        for each in decisions
    ]


def one_disk_each(decisions: list[Decision]) -> list[Decision]:
    """Two creates under one name would be handed one disk."""
    creators = defaultdict(list)
    for decision in decisions:
        for op in decision.ops:
            if isinstance(op, Create) and op.volume.type == "csi":
                creators[op.volume.plugin_id, op.volume.name].append(decision)
    held = {}
    for (plugin, name), same in creators.items():
        if len(same) > 1:  # guard: one-create-for-a-name
            for decision in same:
                other = next(each for each in same if each is not decision)
                reason = reasons.csi.same_name(other.key, other.file, plugin, name)
                held[decision.key] = hold(decision, reason)
    return [held.get(decision.key, decision) for decision in decisions]


def _counted(inputs: PlanInputs, decision: Decision) -> Decision:
    """Marks a removal or a recreate as one for --max-destroy, whatever it is waiting for."""
    if decision.destroys or decision.underway or decision.state == "in_sync":
        return decision
    entry = inputs.ledger.entries.get(decision.key)
    if decision.key in inputs.specs:
        is_replaced = decision.action == "recreate" and inputs.cluster.one(decision.key)
        counts = bool(is_replaced) and decision.state == "waiting"
    else:
        has_a_disk = entry and entry.disk and not entry.retirement and entry.on_remove == "delete"
        is_meant = decision.cause not in ("untrusted_source", "ambiguous")
        counts = (
            bool(has_a_disk) and is_meant and decision.action in ("none", "delete", "deregister")
        )
    return replace(decision, destroys=True) if counts else decision  # guard: waiting-still-counts


def max_destroy(inputs: PlanInputs, decisions: list[Decision]) -> list[Decision]:
    decisions = [_counted(inputs, each) for each in decisions]
    count, limit = sum(decision.destroys for decision in decisions), inputs.policy.max_destroy
    if count <= limit:  # guard: max-destroy
        return decisions
    reason = reasons.over_the_limit(count, limit)
    return [
        replace(hold(each, reason), destroys=False)
        if each.destroys and _would_go_ahead(each)
        else each
        for each in decisions
    ]


def _would_go_ahead(decision: Decision) -> bool:
    """A change that is blocked anyway keeps its own reason, and a growth beside it goes on."""
    return decision.state != "blocked" and decision.action not in ("none", "expand", "update")


def member_by_member(inputs: PlanInputs, decisions: list[Decision]) -> list[Decision]:
    """A set's members are recreated in turn, and none after one that failed."""
    by_set = defaultdict(list)
    for decision in decisions:
        spec = inputs.specs.get(decision.key)
        in_motion = decision.action == "recreate" or decision.underway or decision.settling
        if spec and spec.member_of and in_motion:
            by_set[spec.member_of].append(decision)
    held = {}
    for members in by_set.values():
        due = [m for m in members if m.action == "recreate" and m.state == "ready" and m.destroys]
        failed = next((m for m in members if _has_failed(inputs, m)), None)
        busy = next(
            (m for m in members if m.underway or m.settling or (m.ops and m not in due)), None
        )
        for member in due:
            # With their job stopped, turns would only make the outage longer.
            ahead = failed or (member if member.stops else busy or due[0])
            if ahead is not member:  # guard: member-by-member
                held[member.key] = replace(
                    hold(member, _behind(ahead, failed=ahead is failed)), destroys=False
                )
    return [held.get(decision.key, decision) for decision in decisions]


def _has_failed(inputs: PlanInputs, member: Decision) -> bool:
    entry = inputs.ledger.entries.get(member.key)
    was_refused = entry is not None and entry.refusal is not None and bool(entry.refusal.obstacle)
    return member.state == "failed" or (member.state == "blocked" and was_refused)


def _behind(ahead: Decision, *, failed: bool) -> Reason:
    if failed:
        return reasons.after_failed_member(ahead.key)
    return reasons.after_member(ahead.key, "waiting" if ahead.cause == "in_progress" else "ready")
