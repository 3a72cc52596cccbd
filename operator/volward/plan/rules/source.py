"""The pin: which source, commit, default namespace and environment the ledger belongs to."""

from collections.abc import Iterable

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Pin
from volward.model.spec import Problem, Spec
from volward.plan import reasons
from volward.plan.inputs import PlanInputs


def other_default_namespace(inputs: PlanInputs, spec: Spec) -> Problem | None:
    pin, policy = inputs.ledger.pin, inputs.policy
    if (
        "namespace" in spec.lines
        or "namespace" in spec.overlaid
        or pin is None
        or policy.new_source
    ):
        return None
    if pin.namespace != policy.namespace:  # guard: default-namespace
        message = (
            f"names no namespace, and the default is now {policy.namespace}, not {pin.namespace}. "
            f"Set NOMAD_NAMESPACE={pin.namespace}, or name one. {reasons.NEW_SOURCE}"
        )
        return Problem("error", spec.file, 1, 1, message)
    return None


def warnings(inputs: PlanInputs) -> list[Problem]:
    why = inputs.stale_checkout
    if why and inputs.ledger.pin is None:
        why = f"{why}, so nothing is removed or recreated. {reasons.NEW_SOURCE}"
    return [Problem("warning", "", 0, 0, each) for each in (why, inputs.history_trouble) if each]


def next_pin(inputs: PlanInputs, decisions: Iterable[Decision]) -> Pin | None:
    """The pin to write, if it moves."""
    old, desired = inputs.ledger.pin, inputs.desired
    new = Pin(desired.origin, desired.revision, inputs.policy.namespace, desired.environment)
    if not desired.specs or inputs.stale_checkout:
        return None
    if desired.environments and not (old or inputs.ledger.entries or any(d.ops for d in decisions)):
        return None  # a first run that does nothing may have had the wrong flags
    if old and not inputs.policy.new_source:
        # A part of the source can only move the commit on; the whole of it can also widen.
        related = old.origin.covers(desired.origin) or not inputs.other_source
        origin = old.origin if inputs.other_source else desired.origin
        new = Pin(
            origin, desired.revision if related else old.commit, old.namespace, old.environment
        )
    new = replace(new, gap_after=_open_gap(inputs))
    return None if new == old else new


def _open_gap(inputs: PlanInputs) -> str | None:
    """The gap stays in the pin until no volume can be waiting for an import."""
    pin, desired = inputs.ledger.pin, inputs.desired
    if inputs.policy.new_source or not desired.revision:
        return None
    gap = pin.gap_after if pin else ""
    is_unread = desired.has_errors or inputs.other_source or inputs.history_trouble
    if inputs.unrecorded_edits:  # guard: gap-outlasts-the-pass
        return gap or ""
    return gap if is_unread else None
