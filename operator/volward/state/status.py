"""The leader's status in a Variable. Volumes that are in sync are listed from the ledger."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from volward.cluster import nodes
from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError
from volward.cluster.variables import MAX_BYTES, TAKEOVER, Variables
from volward.model.backup import Series
from volward.model.decision import Change
from volward.model.errors import Fault, VolwardError
from volward.model.ledger import Ledger
from volward.model.snapshot import Catalog
from volward.model.status import RetiredDisk, Row, Status
from volward.model.volume import Key, digest

_MOST_PROBLEMS, _MOST_CHANGES = 20, 20
_LONGEST_TEXT, _LONGEST_VALUE = 2000, 200  # in bytes


def brief(status: Status) -> Status:
    """Return as much of the status as fits in a Variable, trouble first."""
    problems = tuple(
        replace(each, message=_cut(each.message, _LONGEST_TEXT // 2))
        for each in status.problems[:_MOST_PROBLEMS]
    )
    status = replace(status, problems=problems, error=_cut(status.error, _LONGEST_TEXT), retired=())
    room = MAX_BYTES - 100 - len(msgspec.json.encode(replace(status, volumes=())))
    notable = [
        row
        for row in status.volumes
        if row.state != "in_sync" or row.reason or row.snapshot_trouble or status.dry_run
    ]
    rows = []
    notable.sort(key=lambda row: row.rank)
    for row in map(_brief_row, notable):
        room -= len(msgspec.json.encode(row)) + 1
        if room < 0:
            break
        rows.append(row)
    omitted = sum(row.is_in_trouble for row in notable[len(rows) :])
    return replace(status, volumes=tuple(rows), omitted=omitted)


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
    """Nomad shows a lock to no ordinary token, but its Variable changes as the lock ends."""
    try:
        lock, told = (variables.read(variables.path(each)) for each in ("locks/leader", "status"))
    except NomadError as error:
        if error.fault is Fault.DENIED:
            return True  # for all that this token can tell
        raise
    if lock and lock.items:
        # A plain Variable stands in for the lock, and a holder that died has not cleared it.
        age = variables.nomad.clock() - lock.modify_time / 1e9
        return bool(lock.items.get("holder")) and age < TAKEOVER
    return bool(lock and told and lock.modify_index < told.modify_index)


def in_full(
    status: Status,
    ledger: Ledger,
    snapshots: Catalog | None = None,
    node_names: Mapping[str, str] | None = None,
    series: Mapping[Key, Series] | None = None,
) -> Status:
    """With a row for each volume in the ledger, unless some trouble had to be left out."""
    told = {(row.type, row.namespace, row.id, row.node) for row in status.volumes}
    broken = {problem.file for problem in status.problems if problem.severity == "error"}
    unchecked = set(status.unchecked)
    failed, quiet = [], []
    for key, entry in sorted(ledger.entries.items()):
        disk = entry.disk
        if disk is None or entry.retirement or (*key[:3], disk.node_id) in told:
            continue
        size = disk.capacity or disk.capacity_min
        row = Row(*key[:3], "in_sync", node=disk.node_id, size=size, file=entry.path)
        row = replace(row, plugin=disk.plugin_id, node_name=(node_names or {}).get(row.node, ""))
        if snapshots and snapshots.of(key):
            row = replace(row, newest_snapshot=snapshots.newest(key))
        if series and (own := series.get(key) or series.get(key._replace(node=""))) and own.newest:
            row = replace(row, newest_backup=own.newest.time, verified=own.verified)
        if entry.path in broken:
            failed.append(replace(row, state="failed", reason="its file has an error"))
        elif not status.omitted and not (unchecked and digest(key) in unchecked):
            quiet.append(row)
    retired = tuple(RetiredDisk.of(each) for each in ledger.entries.values() if each.retirement)
    rows = (*failed, *status.volumes, *quiet)
    return replace(status, volumes=rows, unchecked=(), retired=retired)


def node_names(nomad: Nomad, ledger: Ledger) -> dict[str, str]:
    """Empty if the token may not see nodes; the rest of the status does not need them."""
    with suppress(NomadError):
        if any(key.type == "host" for key in ledger.entries):
            return nodes.names(nomad)
    return {}
