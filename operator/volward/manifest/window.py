"""The `window` block."""

from volward.manifest import schedule, values
from volward.manifest.document import Document
from volward.manifest.syntax import Item
from volward.model.schedule import Window

_KEYS = ("cron", "time_zone", "duration")
_MAX_DAYS = 366


def read(doc: Document, block: Item) -> Window | None:
    """Return None for an empty block, which lifts the window that a volward.hcl has set."""
    problems_before = len(doc.problems)
    items = values.single_values(doc, block, _KEYS)
    opens = schedule.read(doc, items)
    duration = values.duration(_MAX_DAYS, doc, items["duration"]) if "duration" in items else 0.0
    if opens and duration:
        return Window(opens, duration)
    if items and len(doc.problems) == problems_before:
        doc.error(
            block.offset, 'window needs two keys, as in cron = "0 2 * * 6" and duration = "4h"'
        )
    return None
