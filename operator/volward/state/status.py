"""The leader's status in a Variable. Volumes that are in sync are listed from the ledger."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate, takewhile

import msgspec
from msgspec.structs import replace

from volward.cluster import nodes
from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError
from volward.cluster.variables import MAX_BYTES, TAKEOVER, Variables
from volward.model.backup import Series
from volward.model.decision import Change
from volward.model.errors import Fault, VolwardError
from volward.model.fullness import Reading
from volward.model.ledger import Ledger
from volward.model.snapshot import Catalog
from volward.model.status import RetiredDisk, Row, Status
from volward.model.volume import Key
from volward.state import annex
from volward.state.ledger import LedgerStore

_MOST_PROBLEMS, _MOST_CHANGES = 20, 20
_LONGEST_TEXT, _LONGEST_VALUE = 2000, 200  # in bytes


def brief(status: Status) -> tuple[Status, list[Row]]:
    """Return as much of the status as fits in a Variable, trouble first, and the rows left over."""
    problems = tuple(
        replace(each, message=_cut(each.message, _LONGEST_TEXT // 2))
        for each in status.problems[:_MOST_PROBLEMS]
    )
    status = replace(status, problems=problems, error=_cut(status.error, _LONGEST_TEXT), retired=())
    status = replace(status, plugins_down=status.plugins_down[:_MOST_PROBLEMS])
    room = MAX_BYTES - 100 - len(msgspec.json.encode(replace(status, volumes=())))
    notable = [
        row
        for row in status.volumes
        if row.state != "in_sync" or row.reason or row.has_recovery_trouble or status.dry_run
    ]
    rows = list(map(_brief_row, sorted(notable, key=lambda row: row.rank)))
    sizes = accumulate(len(msgspec.json.encode(row)) + 1 for row in rows)
    fit = sum(1 for _ in takewhile(lambda size: size <= room, sizes))
    omitted = sum(row.is_in_trouble for row in rows[fit:])
    return replace(
        status, volumes=tuple(rows[:fit]), omitted=omitted, has_annex=fit < len(rows)
    ), rows[fit:]


def _brief_row(row: Row) -> Row:
    """Shorten a row, so that one volume's definition or error cannot crowd out the others."""

    def short(value: str | int | None) -> str | int | None:
        return _cut(value, _LONGEST_VALUE) if isinstance(value, str) else value

    changes = tuple(
        Change(_cut(each.field, _LONGEST_VALUE), short(each.old), short(each.new))
        for each in row.changes[:_MOST_CHANGES]
    )
    return replace(row, reason=_cut(row.reason, _LONGEST_TEXT), changes=changes)


def _cut(text: str, limit: int) -> str:
    data = text.encode()
    return text if len(data) <= limit else data[:limit].decode(errors="ignore") + "…"


def publish_readings(variables: Variables, found: Mapping[Key, Reading]) -> None:
    annex.write(variables, "readings", list(found.items()))


def readings(variables: Variables) -> dict[Key, Reading]:
    return dict(annex.read(variables, "readings", list[tuple[Key, Reading]]) or ())


def publish_rows(variables: Variables, left_over: list[Row]) -> None:
    annex.write(variables, "rows", left_over)


def publish(variables: Variables, status: Status) -> None:
    variables.write(variables.path("status"), {"status": msgspec.json.encode(status).decode()})


def read(variables: Variables) -> Status | None:
    variable = variables.read(variables.path("status"))
    if variable is None:
        return None
    try:
        return msgspec.json.decode(variable.item("status"), type=Status)
    except msgspec.DecodeError:
        raise VolwardError(
            f"{variable.path} is damaged; the loop's leader writes it again"
        ) from None


def is_led(variables: Variables) -> bool:
    """Whether a copy of the loop is the leader now.

    Nomad shows a lock to no ordinary token, but the lock's Variable changes as the lock ends.
    """
    try:
        lock, published = (
            variables.read(variables.path(each)) for each in ("locks/leader", "status")
        )
    except NomadError as error:
        if error.fault is Fault.DENIED:
            return True  # for all that this token can tell
        raise
    if lock and lock.items:
        # A plain Variable stands in for the lock, and a holder that died has not cleared it.
        age = variables.nomad.clock() - lock.modify_time / 1e9
        return bool(lock.items.get("holder")) and age < TAKEOVER
    return bool(lock and published and lock.modify_index < published.modify_index)


def checked(variables: Variables, published: Status) -> Status:
    """Return a published status, dated now if its leader is still there, else marked as stale."""
    if is_led(variables):
        return replace(
            published, as_of=published.as_of if published.error else variables.nomad.clock()
        )
    leaderless = replace(
        published, leader="", as_of=published.as_of or published.changed_at or None
    )
    return leaderless.out_of_date("no copy of the loop leads, so this may be out of date")


def completed(variables: Variables, store: LedgerStore, published: Status) -> Status:
    """Return a published status with every volume, and with their usage."""
    return with_every_volume(variables, store, published).measured(readings(variables))


def with_every_volume(variables: Variables, store: LedgerStore, published: Status) -> Status:
    """Return a published status with a row for every volume, but without their usage."""
    if published.has_annex and (more := annex.read(variables, "rows", list[Row])) is not None:
        rows = {row.key: row for row in (*published.volumes, *more)}
        published = replace(published, volumes=tuple(rows.values()), omitted=0, has_annex=False)
    ledger, snapshots = store.load(), store.load_snapshots(needed=False)
    series, nodes = store.load_backups(needed=False).series, node_names(variables.nomad, ledger)
    return in_full(published, ledger, snapshots, nodes, series)


def in_full(
    status: Status,
    ledger: Ledger,
    snapshots: Catalog | None = None,
    node_names: Mapping[str, str] | None = None,
    series: Mapping[Key, Series] | None = None,
) -> Status:
    """Add a row for each in-sync volume of the ledger, unless rows in trouble were omitted."""
    listed, in_sync = {row.key for row in status.volumes}, []
    for key, entry in () if status.omitted else sorted(ledger.entries.items()):
        if entry.disk is None or entry.retirement or key._replace(node=entry.node) in listed:
            continue
        row = Row.in_ledger(key, entry, (node_names or {}).get(entry.node, ""))
        if snapshots and snapshots.of(key):
            row = replace(row, newest_snapshot=snapshots.newest(key))
        if series and (own := series.get(key) or series.get(key._replace(node=""))) and own.newest:
            row = replace(row, newest_backup=own.newest.time, verified=own.verified)
        in_sync.append(row)
    retired = tuple(RetiredDisk.of(each) for each in ledger.entries.values() if each.retirement)
    return replace(status, volumes=(*status.volumes, *in_sync), retired=retired)


def node_names(nomad: Nomad, ledger: Ledger) -> dict[str, str]:
    """Return each node's name by its ID, or {} if the token may not see nodes."""
    with suppress(NomadError):
        if any(key.type == "host" for key in ledger.entries):
            return nodes.names(nomad)
    return {}
