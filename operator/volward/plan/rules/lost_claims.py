"""A CSI volume on which an allocation runs with no claim, so that a second writer can join it."""

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.plan import reasons
from volward.plan.inputs import PlanInputs


def told(inputs: PlanInputs, decision: Decision) -> Decision:
    """Fail a volume whose claim Nomad has lost. A change in motion goes on, with a note."""
    claims = inputs.lost_claims.get(decision.key)  # guard: lost-claim-fails
    if not claims:
        return decision
    reason = reasons.csi.claim_lost(claims, decision.key.namespace)
    if decision.state in ("ready", "paused") or decision.settling:
        return replace(decision, notes=(*decision.notes, reason.text))
    notes = (*decision.notes, *filter(None, [decision.reason]))
    return replace(decision, notes=notes).because(reason)
