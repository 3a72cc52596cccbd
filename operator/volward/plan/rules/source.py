"""The pin: which source, commit, default namespace and environment the ledger belongs to."""

from collections.abc import Iterable

from volward.model.decision import Decision
from volward.model.ledger import Ledger, Pin
from volward.model.spec import Desired, Problem, Spec
from volward.model.spelling import hint
from volward.plan import reasons
from volward.plan.inputs import PlanInputs, Policy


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


def unknown_environment(desired: Desired) -> str:
    name, known = desired.environment, sorted(desired.environments)
    if not name or name in known:
        return ""
    broken = next((each for each in desired.problems if each.severity == "error"), None)
    advice = f'If that is meant, put environment "{name}" {{}} into the block of a volward.hcl'
    advice = (
        f"Give the whole folder. {advice}" if desired.paths == {*desired.origin.paths} else advice
    )
    advice = f"It may be in a file that cannot be read: {broken}" if broken else advice
    return f"no file has environment {name}{hint(name, known)}. {advice}"


def wrong_environment(desired: Desired, ledger: Ledger, policy: Policy) -> str:
    """Why nothing may be planned from the files as they were read, if so."""
    if policy.dry_run and not (desired.specs or desired.held_specs or desired.has_errors):
        return ""  # as for `show` in a folder with no files
    if why := unknown_environment(desired):  # guard: unknown-environment
        return why
    name, pin = desired.environment, ledger.pin
    if policy.new_source:
        return ""
    if pin is None and ledger.entries and desired.environments:  # guard: lost-pin-no-environment
        return f"the ledger has no record of its environment. {reasons.NEW_ENVIRONMENT}"
    if pin is None or pin.environment == name:  # guard: pinned-environment
        return ""
    was, now = (f"environment {e}" if e else "no environment" for e in (pin.environment, name))
    back = f"Give --environment {pin.environment}" if pin.environment else "Leave out --environment"
    return (
        f"the ledger is pinned to {was}, and this run has {now}. {back}, or for another "
        f"environment on this cluster another --name. {reasons.NEW_ENVIRONMENT}"
    )


def warnings(inputs: PlanInputs) -> list[Problem]:
    why = inputs.stale_checkout
    if why and inputs.ledger.pin is None:
        why = f"{why}, so nothing is removed or recreated. {reasons.NEW_SOURCE}"
    return [Problem("warning", "", 0, 0, why)] if why else []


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
    return None if new == old else new
