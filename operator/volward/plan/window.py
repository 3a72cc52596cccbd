"""Recreates, removals and job stops begin only inside their window. What has begun goes on."""

import posixpath

from msgspec.structs import replace

from volward.model.decision import Decision
from volward.model.schedule import Window
from volward.plan import limits, reasons
from volward.plan.inputs import PlanInputs


def hold_outside(inputs: PlanInputs, decision: Decision) -> Decision:
    if not (decision.destroys or decision.stops) or decision.state not in ("ready", "waiting"):
        return decision
    window = _window(inputs, decision)
    if window is None or _has_begun(inputs, decision) or _heals(inputs, decision):
        return decision
    opens = window.opening(inputs.now)
    if opens <= inputs.now:  # guard: window
        return replace(decision, recheck_at=min(decision.recheck_at, opens + window.duration))
    closed = reasons.outside_window(window, opens)
    if decision.state == "ready" and decision.once_free:
        return decision.because(closed)
    if decision.state == "ready" and decision.action not in ("expand", "update"):
        return limits.hold(decision, closed)
    notes, recheck_at = (*decision.notes, closed.text), min(decision.recheck_at, opens)
    return replace(decision, notes=notes, recheck_at=recheck_at)


def _window(inputs: PlanInputs, decision: Decision) -> Window | None:
    """For a removal, a volward.hcl that is still there counts, unless the file had its own."""
    if spec := inputs.specs.get(decision.key):
        return spec.settings.window
    entry = inputs.ledger.entries[decision.key]
    if entry.window and not entry.window.inherited:
        return entry.window
    folder = entry.path
    while folder != (folder := posixpath.dirname(folder)):
        if folder in inputs.desired.windows:
            return inputs.desired.windows[folder]
    return entry.window


def _has_begun(inputs: PlanInputs, decision: Decision) -> bool:
    usage = inputs.usage(decision.key.namespace)
    is_stopped = any(usage.is_let_go(decision.key, job) for job in decision.stops)
    return is_stopped or (decision.underway and not decision.stops)


def _heals(inputs: PlanInputs, decision: Decision) -> bool:
    """Whether it replaces a disk that no job can have any more."""
    key = decision.key
    if key not in inputs.specs or not inputs.has_disk(key):
        return False
    return not inputs.cluster.one(key) or (key.type == "host" and not inputs.is_up(decision.node))
