"""`volward status` as text."""

import textwrap
from collections.abc import Iterator

from volward.model.status import Row, Status
from volward.model.units import age, moment, size
from volward.plan.reasons.commands import RunFlags
from volward.report import rows, text
from volward.report.phrases import printable

_NO_FLAGS = RunFlags()
_INDENT = "    "
_WRAPPER = textwrap.TextWrapper(
    100, _INDENT, _INDENT, break_long_words=False, break_on_hyphens=False
)


def lines(told: Status, now: float, flags: RunFlags = _NO_FLAGS) -> list[str]:
    head, *table = text.table(_cells(told, now))
    volumes = [
        line
        for row, first in zip(told.volumes, table, strict=True)
        for line in (first, *_below(row))
    ]
    return [
        *text.table(list(_facts(told, flags))),
        *text.problems(told.problems),
        "",
        head,
        *volumes,
    ]


def _facts(told: Status, flags: RunFlags) -> Iterator[tuple[str, str]]:
    leader = told.leader or "none"
    yield "Leader", f"{leader} (dry run)" if told.dry_run else leader
    yield "Revision", f"{told.revision[:12]} {told.subject}".strip() or "none"
    yield "Since", moment(told.changed_at)
    if told.freeze:
        yield "Freeze", flags.added_to(str(told.freeze))
    if told.error:
        yield "Error", told.error
        yield "As of", moment(told.as_of) if told.as_of else "an unknown time"
    yield from (("Plugin", f"{name} is down or not running") for name in told.plugins_down)
    if backup := told.backup:
        cause = "see above" if backup.error == told.error else backup.error
        saved = f"failing: {cause}" if backup.error else backup.commit[:12]
        yield "Backup", f"{backup.branch} {saved}".strip()
    if told.omitted:
        yield "Not shown", f"{told.omitted} more in trouble"


def _cells(told: Status, now: float) -> list[list[str]]:
    """Return the table's cells, without the optional columns that are empty for every volume."""
    head = "STATE", "TYPE", "VOLUME", "SIZE", "USED", "SNAPSHOT", "BACKUP", "VERIFIED"
    body = [
        (
            rows.state(row, is_current=told.is_current),
            row.type,
            f"{row.namespace}/{row.id}"
            + (f" on {row.node_name or row.node[:8]}" if row.node else ""),
            size(row.size) if row.size else "",
            rows.usage(row, now),
            _ago(row.newest_snapshot, row.snapshot_trouble, now),
            *_backups(row, now),
        )
        for row in told.volumes
    ]
    used = [n for n in range(len(head)) if n < head.index("USED") or any(row[n] for row in body)]
    return [[row[n] for n in used] for row in (head, *body)]


def _below(row: Row) -> Iterator[str]:
    for line in map(printable, rows.lines(row) if row.reason or row.action != "none" else ()):
        yield from [_INDENT + line] if rows.is_to_paste(line) else _WRAPPER.wrap(line)


def _backups(row: Row, now: float) -> tuple[str, str]:
    has_failed = row.backup_trouble == "not_restoring"
    verified = _ago(row.verified, "failing" if has_failed else "", now)
    newest = _ago(row.newest_backup, "" if has_failed else row.backup_trouble, now)
    return newest, verified or ("never" if row.newest_backup else "")


def _ago(time: float | None, trouble: str, now: float) -> str:
    since = f"{age(now - time)} ago" if time else ""
    return f"{since or 'none'}, {trouble}" if trouble else since
