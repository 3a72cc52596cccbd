"""Under a freeze nothing new begins. What is under way goes on, and records are still kept."""

from volward.model.decision import Decision
from volward.model.freeze import Freeze
from volward.model.ops import DeleteSnapshot, RecordSnapshot, TakeSnapshot, VolumeOp
from volward.plan import limits, reasons
from volward.plan.rules import meanwhile


def volume(freeze: Freeze, decision: Decision) -> Decision:
    # The disk that a create was wrongly answered with.
    gives_back_a_disk = (decision.action, decision.cause) == ("create", "shared_disk")
    if (decision.underway and not decision.once_free) or gives_back_a_disk:
        return decision
    if decision.state == "ready":  # guard: freeze
        return limits.hold(decision, reasons.frozen(freeze))
    if any(isinstance(op, VolumeOp | RecordSnapshot) for op in decision.ops):
        return meanwhile.without_ops(decision)
    return decision


def snapshot(freeze: Freeze, step: Decision) -> Decision:
    """One that is recorded has begun, and a swap under way may wait for it."""
    kinds = {type(op) for op in step.ops}
    is_new = DeleteSnapshot in kinds or {RecordSnapshot, TakeSnapshot} <= kinds
    return limits.hold(step, reasons.frozen(freeze)) if is_new else step
