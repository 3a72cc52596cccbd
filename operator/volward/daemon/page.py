"""The pages. Search, filters and paging are a form and links, so they need no script."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import urlencode

from volward.daemon.tracker import StatusTracker
from volward.model.status import Row, Status
from volward.model.units import age, moment, size
from volward.report import backups, history, phrases, snapshots
from volward.report.volume import Detail

Query = Mapping[str, str]
PAGE_ROWS = 100
_MOST_CARDS = 20  # in a section; the list has the rest
_FILTERS: dict[str, Callable[[Row], str]] = {
    "state": lambda row: row.lasting_state,
    "namespace": lambda row: row.namespace,
    "plugin": lambda row: row.plugin,
    "type": lambda row: row.type,
}


class Share(NamedTuple):
    """What one plugin or namespace holds."""

    name: str
    volumes: int
    size: int
    retired: int  # in bytes


def overview(status: Status, tracker: StatusTracker, query: Query, *, signed_in: bool) -> str:
    rows = status.volumes
    asked = {name: query[name] for name in ("q", *_FILTERS, "refresh") if query.get(name)}
    matching = [row for row in rows if _matches(row, asked)]
    pages = max(1, -(-len(matching) // PAGE_ROWS))
    number = query.get("page", "")
    at = min(pages, max(1, int(number))) if number.isdecimal() and len(number) < 9 else 1
    return _render(
        "overview.html",
        status,
        tracker,
        signed_in=signed_in,
        asked=asked,
        is_narrowed=at > 1 or bool(asked.keys() - {"refresh"}),
        counts=Counter(map(_FILTERS["state"], rows)),
        choices={name: sorted(set(map(of, rows)) - {""}) for name, of in _FILTERS.items()},
        troubled=[row for row in rows if row.needs_a_person],
        under_way=[row for row in rows if _is_under_way(row)],
        most_cards=_MOST_CARDS,
        shares={by: _shares(status, by) for by in ("plugin", "namespace")},
        matching=len(matching),
        rows=matching[(at - 1) * PAGE_ROWS : at * PAGE_ROWS],
        page=at,
        pages=pages,
    )


def volume(status: Status, tracker: StatusTracker, detail: Detail, *, signed_in: bool) -> str:
    return _render(
        "volume.html", status, tracker, signed_in=signed_in, detail=detail, row=detail.row
    )


def sign_in(why: str, *, is_error: bool) -> str:
    """The form is shown to anybody, so it gets an empty status."""
    template = _templates().get_template("sign_in.html")
    text: str = template.render(status=Status(), why=why, is_error=is_error)
    return text


def find(status: Status, query: Query) -> Row | None:
    """The node and the type are needed only where the ID alone leaves a doubt."""
    wanted = {name: query[name] for name in ("type", "namespace", "node") if name in query}
    gone = (
        Row(each.type, each.namespace, each.former_id, "in_sync", reason="no file declares it")
        for each in status.retired
    )
    rows = chain(status.volumes, gone)
    named = (row for row in rows if query.get("id") in (row.id, f"{row.namespace}/{row.id}"))
    return next(
        (row for row in named if all(getattr(row, k) == v for k, v in wanted.items())), None
    )


def _is_under_way(row: Row) -> bool:
    return row.state == "ready" or row.cause in ("copying", "checking_copy", "restarting")


def _matches(row: Row, asked: Query) -> bool:
    if any(name in asked and of(row) != asked[name] for name, of in _FILTERS.items()):
        return False
    words = asked.get("q", "")[:200].casefold().split()
    text = words and f"{row.namespace}/{row.id} {row.node_name} {row.file} {row.reason}".casefold()
    return all(word in text for word in words)


def _shares(status: Status, by: str) -> list[Share]:
    """The largest first."""
    sums: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for row in status.volumes:
        sums[getattr(row, by)][0] += 1
        sums[getattr(row, by)][1] += row.size
    for disk in status.retired:
        sums[getattr(disk, by)][2] += disk.size * (disk.cause != "lost")
    return sorted((Share(name, *each) for name, each in sums.items()), key=lambda s: -s.size)


def _link(row: Row) -> str:
    node = {"node": row.node} if row.node else {}
    return "volume?" + urlencode(
        {"type": row.type, "namespace": row.namespace, "id": row.id} | node
    )


def _here(asked: Query, **changed: object) -> str:
    """Relative, so that it also works below a proxy's prefix."""
    return "./?" + urlencode({k: v for k, v in {**asked, **changed}.items() if v})


def _render(name: str, status: Status, tracker: StatusTracker, **values: object) -> str:
    template = _templates().get_template(name)
    text: str = template.render(status=status, tracker=tracker, now=tracker.clock(), **values)
    return text


@cache
def _templates() -> Any:
    import jinja2  # most copies are never asked for the page

    loader = jinja2.PackageLoader("volward", "daemon/pages")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters |= {"age": age, "size": size, "moment": moment, "link": _link, "here": _here}
    templates.filters |= {"change": phrases.change, "snapshot_state": snapshots.state}
    templates.filters |= {"backup_state": backups.state}
    templates.filters |= {"outcome": history.outcome, "details": history.details}
    return templates
