"""Describes one volume's row, for the page, `status` and `show`."""

import re
from collections.abc import Iterator

from volward.model.status import Row
from volward.model.units import age, size
from volward.report import phrases

_OLD_AFTER = 180.0  # a figure that has missed two readings shows its age
_UNPLANNED = {"removed": "removed", "unreadable": "unknown"}  # by the cause of a paused volume
_BEFORE_A_COMMAND = re.compile(r"(?<=:) (?=(?:nomad|volward) [a-z{])")
_TO_PASTE = re.compile(r"(?:nomad|volward) [a-z{]|\w+ += ")


def state(row: Row, *, is_current: bool = True) -> str:
    """Return the word for a volume's state. In an outdated status, "in sync" is "unknown"."""
    if row.state == "paused" and row.cause in _UNPLANNED and row.action == "none":
        return _UNPLANNED[row.cause]
    return "unknown" if row.lasting_state == "in_sync" and not is_current else row.state


def lines(row: Row) -> Iterator[str]:
    """Yield what changes, why, and what to do. A line to paste stands alone."""
    is_told_as_sizes = row.action == "expand" and " -> " in row.reason.partition("\n")[0]
    changes = (c for c in row.changes if not (is_told_as_sizes and c.field == "capacity_min"))
    told = [*map(phrases.change, changes), *_BEFORE_A_COMMAND.sub("\n", row.reason).split("\n")]
    first, *rest = list(dict.fromkeys(filter(None, map(str.strip, told)))) or [""]
    if row.action != "none":
        verb = phrases.verb(row.action, row.data)
        first = f"{phrases.past(verb) if row.state == 'done' else verb}: {first}".rstrip(": ")
    yield from filter(None, (first, *rest))


def is_to_paste(line: str) -> bool:
    return bool(_TO_PASTE.match(line))


def usage(row: Row, now: float) -> str:
    """Return how full a volume is, or nothing if that is not known."""
    told = []
    if row.used_bytes is not None:
        ago = f" as copied {age(now - row.counted_at)} ago" if row.counted_at else ""
        told.append(f"{amount(row.used_bytes)}{ago}")
    if row.available_bytes is not None and row.measured_at:
        free = f"{amount(row.available_bytes)} free"
        told.append(
            f"{free} on a shared file system" if row.is_shared else f"{row.used_percent or 0:.0f}%"
        )
        if (row.inodes_used_percent or 0) > (row.used_percent or 0):
            told.append(f"{row.inodes_used_percent:.0f}% of inodes")
        if now - row.measured_at > _OLD_AFTER:
            told.append(f"{age(now - row.measured_at)} ago")
    return ", ".join(told)


def amount(count: int) -> str:
    """Return a measured size to three digits. `size` would keep every digit of a round number."""
    unit = 1024 ** max(0, (count.bit_length() - 1) // 10)
    return f"{float(f'{count / unit:.3g}'):g} {size(unit).split()[1]}"
