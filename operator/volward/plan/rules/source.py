"""The pin: which source, commit, default namespace and environment the ledger belongs to."""

from collections.abc import Iterable

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.ledger import Pin
from volward.model.spec import Problem, Spec
from volward.model.volume import Key
from volward.plan import reasons
from volward.plan.inputs import PlanInputs

_MOST_UNRECOVERED = 100  # the pin has to fit a Variable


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
            f"Set NOMAD_NAMESPACE={pin.namespace}, or name it in the file. {reasons.NEW_SOURCE}"
        )
        return Problem("error", spec.file, 1, 1, message)
    return None


def warnings(inputs: PlanInputs) -> list[Problem]:
    why = inputs.stale_checkout
    if why and inputs.ledger.pin is None:
        why = f"{why}, so nothing is removed or recreated. {reasons.NEW_SOURCE}"
    return [Problem("warning", "", 0, 0, why)] if why else []


def next_pin(inputs: PlanInputs, decisions: Iterable[Decision]) -> Pin | None:
    """Return the pin to write, or None if the pin stays as it is."""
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
    new = replace(new, gap_after=_open_gap(inputs), unrecovered=_unrecovered(inputs))
    return None if new == old else new


def _open_gap(inputs: PlanInputs) -> str | None:
    """Return the pin's `gap_after`, kept until no volume can be waiting for `state import`."""
    pin, desired = inputs.ledger.pin, inputs.desired
    if inputs.policy.new_source or not desired.revision:
        return None
    gap = pin.gap_after if pin else ""
    is_unread = desired.has_errors or inputs.other_source or inputs.history_trouble
    if inputs.unrecorded_edits:  # guard: gap-outlasts-the-pass
        return gap or ""
    return gap if is_unread else None


def _unrecovered(inputs: PlanInputs) -> tuple[tuple[Key, str], ...]:
    """Return the volumes that a lost ledger blocks, each with the commit that blocks it.

    A volume stays blocked until it has a disk again, whatever becomes of its file meanwhile.
    """
    pin, entries = inputs.ledger.pin, inputs.ledger.entries

    def is_back(key: Key) -> bool:
        entry, live = entries.get(key), inputs.cluster.one(key)
        return bool(entry and live and entry.holds(live.volume))

    blocked = dict(pin.unrecovered if pin else ())  # guard: block-outlasts-the-file
    blocked |= {key: edit.id for key, edit in inputs.unrecorded_edits.items()}
    released = inputs.specs if inputs.policy.new_source else ()
    left = (each for each in blocked.items() if not (each[0] in released or is_back(each[0])))
    return tuple(sorted(left)[:_MOST_UNRECOVERED])
