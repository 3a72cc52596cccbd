"""A growth or a new secret is harmless, so it never waits for a change that is held."""

from msgspec.structs import replace

from volward.model.decision import Decision


def in_reserve(ready: Decision, harmless: Decision) -> Decision:
    """A recreate does the harmless change too, unless a limit then holds it back."""
    return ready if harmless.state == "in_sync" else replace(ready, meanwhile=harmless)


def if_held(decision: Decision) -> Decision:
    """Brings out the change that was kept in reserve, unless the hold is only for a moment."""
    for_long = decision.state not in ("ready", "paused") and not decision.settling
    if decision.meanwhile and for_long:  # guard: harmless-goes-ahead
        return beside(decision, decision.meanwhile)
    return decision


def beside(held: Decision, harmless: Decision) -> Decision:
    """The held change, with the other's ops and a note of it."""
    if harmless.state == "in_sync":
        return replace(held, ops=harmless.ops)
    return replace(
        held,
        ops=harmless.ops,
        notes=(*held.notes, _note(harmless)),
        goes_ahead=f"{harmless.action} {_what(harmless)}" if harmless.state == "ready" else "",
        ahead=harmless if harmless.state == "ready" else None,
        claims=held.claims or (harmless.claims if harmless.cause == "in_use" else ()),
        recheck_at=min(held.recheck_at, harmless.recheck_at),
        snapshots=held.snapshots + harmless.snapshots,
    )


def without_ops(decision: Decision) -> Decision:
    """Nothing is sent for it, so it no longer says that a harmless change goes ahead."""
    untrue = _note(decision.ahead) if decision.ahead else None
    notes = tuple(note for note in decision.notes if note != untrue)
    return replace(decision, ops=(), undo=(), goes_ahead="", ahead=None, notes=notes)


def _note(harmless: Decision) -> str:
    verb = "goes ahead" if harmless.state == "ready" else f"is {harmless.state} too"
    return f"the {harmless.action} {verb}: {_what(harmless)}"


def _what(harmless: Decision) -> str:
    return harmless.reason or ", ".join(change.field for change in harmless.changes)


def before(held: Decision, harmless: Decision) -> Decision:
    """The harmless change, with a note of the one that waits."""
    return replace(
        harmless,
        notes=(*harmless.notes, f"the {held.action} waits: {held.reason}"),
        claims=harmless.claims or held.claims,
        held_by=held.held_by,
        destroys=True,
        data=held.data,
        means=held.means,
        snapshots=held.snapshots + harmless.snapshots,
    )
