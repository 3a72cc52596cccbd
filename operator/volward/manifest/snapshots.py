"""The `snapshots` block."""

from volward.manifest import schedule, values
from volward.manifest.document import Document
from volward.manifest.syntax import Item
from volward.model.spec import Snapshots

_KEYS = (*schedule.KEYS, "keep", "before_change")
_MAX_KEEP = 1000


def read(doc: Document, block: Item) -> Snapshots:
    earlier = len(doc.problems)
    items = values.single_values(doc, block, _KEYS)
    found = Snapshots(
        schedule.read(doc, items),
        _keep(doc, items["keep"]) if "keep" in items else None,
        "before_change" in items and values.boolean(doc, items["before_change"]),
    )
    if len(doc.problems) > earlier:
        return found  # a key that seems to be missing may only be misspelt
    takes_any = found.schedule or found.before_change
    if takes_any and found.keep is None:
        doc.warn(block.offset, "with no keep, no snapshot is ever deleted; add keep = 7, say")
    elif found.keep and not takes_any:
        advice = "add cron, every or before_change = true"
        doc.warn(items["keep"].offset, f"keep alone takes no snapshots; {advice}")
    return found


def _keep(doc: Document, item: Item) -> int | None:
    text = values.verbatim(doc, item)
    if text.isdecimal() and len(text) < 9 and 1 <= int(text) <= _MAX_KEEP:
        return int(text)
    doc.error(item.offset, f"keep is a whole number from 1 to {_MAX_KEEP}")
    return None
