"""The `window` block."""

from volward.manifest import schedule, values
from volward.manifest.document import Document
from volward.manifest.syntax import Item
from volward.model.schedule import Window
from volward.model.units import seconds

_KEYS = ("cron", "time_zone", "duration")
_MAX_DAYS = 366


def read(doc: Document, block: Item) -> Window | None:
    """An empty block lifts the window that a volward.hcl above has set."""
    earlier = len(doc.problems)
    items = values.single_values(doc, block, _KEYS)
    opens = schedule.read(doc, items)
    duration = _duration(doc, items["duration"]) if "duration" in items else 0.0
    if opens and duration:
        return Window(opens, duration)
    if items and len(doc.problems) == earlier:
        doc.error(block.offset, 'window takes both, as in cron = "0 2 * * 6" and duration = "4h"')
    return None


def _duration(doc: Document, item: Item) -> float:
    try:
        duration = seconds(values.verbatim(doc, item))
    except ValueError as error:
        doc.error(item.offset, f"duration is {error}")
        return 0.0
    if not 1 <= duration <= _MAX_DAYS * 86400:
        doc.error(item.offset, f'duration is at least "1s" and at most "{_MAX_DAYS}d"')
    return duration
