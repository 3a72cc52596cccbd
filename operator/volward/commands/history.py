"""What `history` and `show` read."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress

from volward.cluster import nodes
from volward.model import history
from volward.model.errors import VolwardError
from volward.model.history import Event
from volward.model.spelling import hint
from volward.model.status import Row, Status
from volward.model.volume import Key
from volward.plan import plan
from volward.reconcile.state import StateReader
from volward.report import phrases, unplanned, volume
from volward.report.volume import Detail
from volward.source.tree import Tree
from volward.state import status
from volward.state.history import HistoryStore


def events(reader: StateReader, name: str) -> list[Event]:
    """Return the history of the named volume, or of all volumes if the name is empty."""
    found = list(HistoryStore(reader.variables).read(reader.variables.listing()[0]))
    return history.about(found, name) if name else found


def node_labels(reader: StateReader, node_ids: Iterable[str]) -> Mapping[str, str]:
    """Return the nodes' names by ID, if any node is to be shown and the token may list nodes."""
    with suppress(VolwardError):
        if any(node_ids):
            return phrases.node_labels(nodes.names(reader.nomad))
    return {}


def why_none(reader: StateReader, name: str) -> str:
    """Return the warning for an empty history, with the ID or `--name` that may be meant."""
    reader.ledger.load()
    ids = {each.volume.id for each in events(reader, "")}
    owners = sorted(
        {
            owner
            for key, owner in reader.ledger.owners().items()
            if not name or history.is_named(key, name)
        }
    )
    elsewhere = f"; try --name {' or '.join(owners[:5])}" if owners else ""
    what = f" of {name}{hint(name, ids)}" if name else ""
    return f"--name {reader.options.name} has no event{what}{elsewhere}"


def show(reader: StateReader, name: str, tree: Tree) -> tuple[list[Detail], str]:
    """Return the details of a volume or a set's members, and any error from reading the history."""
    inputs = reader.read(lambda _: tree)
    decisions = reader.options.run_flags.added_to_plan(plan(inputs)).decisions
    rows = {d.key: Row.of(d, None, node_name=inputs.node_name(d.node)) for d in decisions}
    try:
        past, trouble = events(reader, ""), ""
    except VolwardError as error:
        past, trouble = [], str(error)
    entries = inputs.ledger.entries
    known = {*inputs.specs, *(key for key, entry in entries.items() if not entry.retirement)}
    gone = {*(e.former_key for e in entries.values() if e.retirement), *(e.volume for e in past)}
    retired = {
        e.former_key for key, e in entries.items() if e.retirement and name in (key.id, str(key))
    }
    keys = _named(known, name) or _named(gone, name) or sorted(retired)
    if owner := next(filter(None, (inputs.owner(key) for key in keys if key not in entries)), ""):
        raise VolwardError(f"{name} belongs to the volward named {owner}; add --name {owner}")
    if not keys:
        names = (key.id for key in known)
        raise VolwardError(
            f"no file here, and nothing in the ledger, has {name}{hint(name, names)}"
        )
    if undeclared := [key for key in keys if key not in rows]:
        inputs = dataclasses.replace(inputs, cluster=reader.cluster_with(undeclared, inputs.ledger))
        errors = unplanned.Errors(inputs.desired.problems)
        rows |= {key: unplanned.row(inputs, key, errors) for key in undeclared}
        rows |= _as_the_loop_has_them(reader, [k for k in undeclared if rows[k].state != "failed"])
    with suppress(VolwardError):
        reader.gauges.recall(status.readings(reader.variables))
    reader.gauges.read_now(inputs, {rows[key].key for key in keys})
    rows = {key: rows[key].measured(reader.gauges.readings.get(rows[key].key)) for key in keys}
    inputs = reader.with_backups_of(inputs, keys)
    return [volume.detail(inputs, key, rows[key], past) for key in keys], trouble


def _named(keys: set[Key], name: str) -> list[Key]:
    found = [key for key in keys if name in (key.id, str(key))]
    found = sorted(found or (key for key in keys if history.is_named(key, name)))
    if len(namespaces := sorted({key.namespace for key in found})) > 1:
        raise VolwardError(f"{name} is in {' and '.join(namespaces)}; write NAMESPACE/ID")
    return found


def _as_the_loop_has_them(reader: StateReader, keys: list[Key]) -> dict[Key, Row]:
    with suppress(VolwardError):
        told = status.checked(reader.variables, status.read(reader.variables) or Status())
        rows = (
            status.with_every_volume(reader.variables, reader.ledger, told).volumes
            if told.is_current
            else ()
        )
        return {key: row for key in keys for row in rows if row.is_of(key)}
    return {}
