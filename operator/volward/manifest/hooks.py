"""The `hooks` block."""

from volward.manifest import values
from volward.manifest.document import Document
from volward.manifest.syntax import Item
from volward.model.take import Hooks
from volward.model.units import seconds

_MAX_ACTION = 128  # Nomad's limit
# The longest timeout is within the time that other processes wait for an unanswered call.
_TIMEOUTS = 1.0, 240.0


def read(doc: Document, block: Item) -> Hooks | None:
    """Return None for an empty block, which opts out of the hooks that a volward.hcl gives."""
    problems_before = len(doc.problems)
    items = values.single_values(doc, block, ("before", "after", "timeout"))
    before, after = (_action(doc, items[k]) if k in items else "" for k in ("before", "after"))
    if "timeout" not in items:
        return Hooks(before, after) if before or after else None
    if not (before or after) and len(doc.problems) == problems_before:
        doc.error(items["timeout"].offset, "timeout alone runs no hook; add before or after")
    return Hooks(before, after, _timeout(doc, items["timeout"]))


def _action(doc: Document, item: Item) -> str:
    name = values.verbatim(doc, item)
    if name.split() != [name] or not name.isprintable() or len(name) > _MAX_ACTION:
        doc.error(item.offset, f"{item.key} takes the name of an action in the job, not a command")
    return name


def _timeout(doc: Document, item: Item) -> float:
    try:
        found = seconds(values.verbatim(doc, item))
    except ValueError as error:
        doc.error(item.offset, f"timeout is {error}")
        return 0.0
    if not _TIMEOUTS[0] <= found <= _TIMEOUTS[1]:
        doc.error(item.offset, 'timeout is from "1s" to "4m"')
    return found
