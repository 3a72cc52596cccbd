"""The `state` commands, which edit the ledger. They touch no volume."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from volward.cluster.errors import NomadError
from volward.model.entry import Entry, Retired
from volward.model.errors import Fault, VolwardError
from volward.model.ledger import Ledger
from volward.model.ops import RecordSeries
from volward.model.usage import set_of
from volward.model.volume import Key
from volward.reconcile.state import StateReader
from volward.state.export import Export, Merged, MergedSnapshot, merge, merge_snapshots, to_compare
from volward.state.locks import Lease


def export(reader: StateReader) -> tuple[Export, bool]:
    """Return the export, and whether the token could read the records of snapshots."""
    name, ledger = reader.options.name, reader.ledger.load()
    try:
        snapshots, series = reader.ledger.load_snapshots(), reader.ledger.load_backups().series
        return Export.of(name, ledger, snapshots, series), True
    except NomadError as error:
        if error.fault is not Fault.DENIED:
            raise
    return Export.of(name, ledger), False


def import_(
    reader: StateReader, saved: Export, lock_wait: float
) -> tuple[list[Merged], list[MergedSnapshot]]:
    store = reader.ledger
    with write_lock(reader, lock_wait):
        ledger = store.load()
        cluster = reader.cluster_with(to_compare(saved, ledger), Ledger())
        merged = merge(saved, ledger, store.owners(), cluster)
        recorded = store.load_snapshots(needed=bool(saved.snapshots))
        snapshots = merge_snapshots(saved, recorded, merged)
        # First, since a lost disk whose volume seems to have no snapshot may be replaced.
        if new := {m.snapshot.name: m.snapshot for m in snapshots if m.result == "added"}:
            store.save_snapshots({name: each.for_export() for name, each in new.items()})
        known = store.load_backups(needed=bool(saved.backups)).series
        series = (each.for_export() for each in saved.backups if each.volume not in known)
        store.backups.save([RecordSeries(each.volume, each) for each in series])
        # The gap is saved before the entries, so that no pass takes an imported entry as current.
        is_news = any(each.result == "added" for each in merged)
        source = saved.source  # which may itself have been exported with a gap
        gap_after = (source.gap_after or source.commit or None) if source and is_news else None
        if (pin := ledger.pin) and is_news:
            added = {each.entry.key for each in merged if each.result == "added"}
            left = tuple(each for each in pin.unrecovered if each[0] not in added)
            moved = replace(pin, gap_after=gap_after or pin.gap_after, unrecovered=left)
            if moved != pin:
                store.save_pin(moved)
        store.save({m.entry.key: m.entry.from_export() for m in merged if m.result == "added"})
        store.save_restarts({r.job: r for r in saved.restarts if r.job not in ledger.restarts})
        if saved.freeze and not store.freeze.exists:
            store.freeze.save(saved.freeze)
        # The pin comes last: it allows removals, and tells a waiting loop that the import is over.
        if source and ledger.pin is None:
            store.save_pin(replace(source, gap_after=gap_after))
    return merged, snapshots


def forget(reader: StateReader, name: str, kind: str, node: str, lock_wait: float) -> list[Entry]:
    """Drop a volume's entries, and return them. A `kind` or `node` narrows the choice."""
    with write_lock(reader, lock_wait):
        entries = _named(reader.ledger.load(), name, kind, node)
        for entry in entries:
            if step := _step_under_way(entry):  # guard: forget-leaves-no-step-half-done
                raise VolwardError(
                    f"{entry.key} is in the middle of a {step}, so nothing was forgotten. "
                    "Run volward apply to finish or undo that first"
                )
        reader.ledger.save(dict.fromkeys(entry.key for entry in entries))
    return entries


def _step_under_way(entry: Entry) -> str:
    if entry.imported:
        return ""  # this ledger has sent no call for an imported entry's step
    if entry.intent:
        return entry.intent.action
    return "delete" if isinstance(entry, Retired) and entry.is_doomed else ""


def _named(ledger: Ledger, name: str, kind: str, node: str) -> list[Entry]:
    """Return the entry of the named volume or, failing that, of the named set's members."""

    def is_named(key: Key) -> bool:
        return name in (key.id, str(key))

    entries = [
        entry
        for key, entry in sorted(ledger.entries.items())
        if kind in ("", key.type) and entry.node.startswith(node)
    ]
    found = [e for e in entries if is_named(e.key)]
    found = found or [e for e in entries if is_named(set_of(e.key))]
    if not found:
        wanted = " ".join(filter(None, (kind, "volume", name, node and f"on node {node}")))
        raise VolwardError(
            f"the ledger has no {wanted}; to see what it has, run volward state export"
        )
    meant = sorted({f"{e.key.type} {set_of(e.key)}" for e in found})
    if len(meant) > 1:
        raise VolwardError(
            f"{name} could be any of {', '.join(meant)}; write NAMESPACE/ID, or add --type"
        )
    return found


@contextmanager
def write_lock(reader: StateReader, wait: float) -> Iterator[None]:
    lease = Lease(reader.variables, "write")
    if not lease.acquire_within(wait):  # guard: state-takes-the-write-lock
        raise VolwardError(
            "another volward holds the write lock, so nothing was written. "
            "Try again, or raise --lock-wait"
        )
    try:
        yield
    finally:
        lease.release()
