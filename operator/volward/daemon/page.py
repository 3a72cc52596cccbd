"""The web pages. Search, filters and paging are a form and links. Only reloading is a script."""

import base64
import hashlib
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import resources
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import urlencode

from volward.daemon.tracker import StatusTracker
from volward.model.status import Row, Status
from volward.model.units import age, moment, size
from volward.report import backups, history, phrases, rows, snapshots
from volward.report.volume import Detail

Query = Mapping[str, str]
PAGE_ROWS = 100
_MOST_CARDS = 20  # in a section; the list has the rest
_PLACES = ("namespace", "plugin", "type")
_ORDERS: dict[str, Callable[[Row], tuple[float, ...]]] = {
    "used": lambda row: (-row.fullest, -(row.used_bytes or 0), row.measured_at is None),
    "size": lambda row: (-row.size,),
}
_SCRIPT = resources.files("volward").joinpath("daemon/pages/reload.js").read_text()
SCRIPT_HASH = "sha256-" + base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()


class Visit(NamedTuple):
    """A request that has been admitted."""

    query: Query
    signed_in: bool
    name_flag: str = ""  # what a printed command needs to reach this ledger


class Share(NamedTuple):
    """The volumes and bytes that one plugin or namespace holds."""

    name: str
    volumes: int
    size: int
    retired: int  # in bytes


def overview(status: Status, tracker: StatusTracker, visit: Visit, notice: str = "") -> str:
    all_rows, query = status.volumes, visit.query
    filters: dict[str, Callable[[Row], str]] = {
        "state": lambda row: rows.state(row, is_current=status.is_current).replace(
            "done", "in_sync"
        ),
        **{name: attrgetter(name) for name in _PLACES},
    }
    asked = {k: query[k] for k in ("q", *filters, "sort", "page", "refresh") if query.get(k)}
    matching = [row for row in all_rows if _matches(row, asked, filters)]
    if order := _ORDERS.get(asked.get("sort", "")):
        matching.sort(key=order)
    pages = max(1, -(-len(matching) // PAGE_ROWS))
    number = query.get("page", "")
    page_number = min(pages, max(1, int(number))) if number.isdecimal() and len(number) < 9 else 1
    on_plugin = (
        Counter(row.plugin for row in all_rows if row.type == "csi") if status.plugins_down else {}
    )
    return _render(
        "overview.html",
        status,
        tracker,
        visit,
        notice=notice,
        asked=asked,
        is_narrowed=page_number > 1 or bool(asked.keys() - {"refresh", "page"}),
        counts=Counter(map(filters["state"], all_rows)),
        choices={name: sorted(set(map(of, all_rows)) - {""}) for name, of in filters.items()},
        troubled=[row for row in all_rows if row.needs_a_person],
        plugins_down={name: on_plugin[name] for name in status.plugins_down if name in on_plugin},
        losses=status.open_losses(tracker.clock()),
        under_way=[row for row in all_rows if _is_under_way(row)],
        most_cards=_MOST_CARDS,
        shares={by: _shares(status, by) for by in ("plugin", "namespace")},
        matching=len(matching),
        rows=matching[(page_number - 1) * PAGE_ROWS : page_number * PAGE_ROWS],
        page=page_number,
        pages=pages,
    )


def volume(status: Status, tracker: StatusTracker, visit: Visit, detail: Detail) -> str:
    status = status.out_of_date(detail.unread) if detail.unread and status.is_current else status
    values = {"detail": detail, "row": detail.row, "asked": visit.query}
    return _render("volume.html", status, tracker, visit, **values)


def sign_in(why: str, *, is_error: bool) -> str:
    """Render the sign-in form. Anybody can see it, so it gets an empty status."""
    template = _templates().get_template("sign_in.html")
    text: str = template.render(status=Status(), why=why, is_error=is_error)
    return text


def find(status: Status, query: Query) -> list[Row]:
    """Return the volumes that a query names. An ambiguous ID needs a namespace, type or node."""
    wanted = {name: query[name] for name in ("type", "namespace", "node") if name in query}

    def among(found: Iterable[Row]) -> list[Row]:
        named = (row for row in found if query.get("id") in (row.id, f"{row.namespace}/{row.id}"))
        matching = (row for row in named if all(getattr(row, k) == v for k, v in wanted.items()))
        return list({row.key: row for row in matching}.values())

    return among(status.volumes) or among(
        Row(
            d.type,
            d.namespace,
            d.former_id,
            "paused",
            cause="removed",
            reason="no file declares it",
        )
        for d in status.retired
    )


def _is_under_way(row: Row) -> bool:
    return row.state == "ready" or row.cause in ("copying", "checking_copy", "restarting")


def _matches(row: Row, asked: Query, filters: Mapping[str, Callable[[Row], str]]) -> bool:
    if any(name in asked and of(row) != asked[name] for name, of in filters.items()):
        return False
    words = asked.get("q", "")[:200].casefold().split()
    text = words and f"{row.namespace}/{row.id} {row.node_name} {row.file} {row.reason}".casefold()
    return all(word in text for word in words)


def _shares(status: Status, by: str) -> list[Share]:
    """Sum up the volumes by plugin or by namespace, largest share first."""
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
    """Link to the overview with a changed query. It is relative, to work below a proxy's prefix."""
    return "./?" + _query(asked, **changed)


def _query(asked: Query, **changed: object) -> str:
    return urlencode({k: v for k, v in {**asked, **changed}.items() if v})


def _as_text(value: object) -> object:
    """Escape characters that would hide or reverse the text around them. Our own markup is kept."""
    if value is None or isinstance(value, int | float) or hasattr(value, "__html__"):
        return value
    return " ".join(map(phrases.printable, str(value).split("\n")))


def _render(
    name: str, status: Status, tracker: StatusTracker, visit: Visit, **values: object
) -> str:
    values |= {"status": status, "tracker": tracker, "now": tracker.clock(), **visit._asdict()}
    text: str = _templates().get_template(name).render(values)
    return text


@cache
def _templates() -> Any:
    import jinja2  # most copies are never asked for the page
    from markupsafe import Markup

    loader = jinja2.PackageLoader("volward", "daemon/pages")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, finalize=_as_text
    )
    templates.globals["script"] = Markup(_SCRIPT)
    templates.tests["to_paste"] = rows.is_to_paste
    templates.filters |= {"age": age, "size": size, "moment": moment, "link": _link, "here": _here}
    templates.filters |= {"query": _query, "quote": shlex.quote, "counted": phrases.counted}
    templates.filters |= {"state": rows.state, "lines": rows.lines, "usage": rows.usage}
    templates.filters |= {"snapshot_state": snapshots.state}
    templates.filters |= {"backup_state": backups.state}
    templates.filters |= {"outcome": history.outcome, "details": history.details}
    return templates
