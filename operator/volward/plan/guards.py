"""Rules over the whole plan, which can only hold back what the rules for one volume decided."""

from collections import defaultdict

from msgspec.structs import replace

from volward.model.decision import Decision, State
from volward.model.errors import Fault
from volward.model.ops import Create, Record
from volward.model.usage import in_use_by
from volward.plan.inputs import PlanInputs

_WAITS = (Fault.WAITING, Fault.IN_USE, Fault.UNFIT)


def hold(decision: Decision, state: State, reason: str, advice: str = "") -> Decision:
    return replace(decision, state=state, reason=reason, advice=advice, ops=(), destroys=False)


def after_failure(inputs: PlanInputs, decision: Decision) -> Decision:
    """An op that has just failed is not sent again."""
    failure = inputs.failures.get(decision.key)
    if failure is None or not any(failure.op in (op, None) for op in decision.ops):
        return decision
    reason = failure.message
    live = inputs.cluster.one(decision.key)
    if failure.fault is Fault.IN_USE and live:
        holders = inputs.usage(decision.key.namespace).holders(live.volume, live.allocations)
        if holders and decision.action == "expand":
            reason = f"{in_use_by(holders)}, and the plugin or Nomad refuses that: {reason}"
    waits = failure.fault in _WAITS or (failure.fault is Fault.NO_ROOM and not decision.underway)
    held = hold(decision, "waiting" if waits else "failed", reason)
    return replace(
        held,
        notes=tuple(n for n in held.notes if "grows online" not in n),
        destroys=decision.destroys,
    )


def one_disk_each(decisions: list[Decision]) -> list[Decision]:
    """Two creates under one name would be handed one disk."""
    creators = defaultdict(list)
    for decision in decisions:
        for op in decision.ops:
            if isinstance(op, Create) and op.volume.type == "csi":
                creators[op.volume.plugin_id, op.volume.name].append(decision)
    held = {}
    for (plugin, name), same in creators.items():
        for decision in same if len(same) > 1 else ():
            other = next(each for each in same if each is not decision)
            reason = f"would share a disk with {other.key} ({other.file}): {name} on {plugin}"
            held[decision.key] = hold(decision, "failed", reason, "Give each its own name.")
    return [held.get(decision.key, decision) for decision in decisions]


def limit_destruction(inputs: PlanInputs, decisions: list[Decision]) -> list[Decision]:
    count, limit = sum(decision.destroys for decision in decisions), inputs.policy.max_destroy
    if count <= limit:
        return decisions
    reason = f"one of {count} recreates and removals, and the limit is {limit}"
    advice = f"If they are all meant, run with --max-destroy {count}."
    return [
        hold(each, "blocked", reason, advice) if each.destroys and each.action != "expand" else each
        for each in decisions
    ]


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
        failed = next((m for m in members if m.state == "failed"), None)
        busy = next(
            (m for m in members if m.underway or m.settling or (m.ops and m not in due)), None
        )
        for member in due:
            ahead = failed or busy or due[0]
            if ahead is not member:
                state: State = "waiting" if failed else "ready"
                reason = f"after {ahead.key}, which failed" if failed else f"after {ahead.key}"
                held[member.key] = hold(member, state, reason)
    return [held.get(decision.key, decision) for decision in decisions]


def paused(inputs: PlanInputs, decision: Decision) -> Decision:
    """Nothing is written for it, except that consent to delete it can be taken back."""
    entry, spec = inputs.ledger.entries.get(decision.key), inputs.specs[decision.key]
    if entry and entry.intent and entry.intent.action == "restore":
        return decision  # a person asked for this, and paused the file in order to
    ops: tuple[Record, ...] = ()
    if entry and (entry.on_remove, spec.settings.on_remove) == ("delete", "retain"):
        ops = (Record(entry.key, replace(entry, on_remove="retain")),)
    return replace(
        decision, state="paused", ops=ops, destroys=False, underway=False, settling=False
    )
