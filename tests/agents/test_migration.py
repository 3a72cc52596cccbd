"""What earlier releases stored, from tests/ledgers/, opens in this one and loses nothing."""

import json
from pathlib import Path

import msgspec
import pytest

from volward.cluster.client import Nomad
from volward.cluster.variables import Variables
from volward.model.volume import Key
from volward.state import export
from volward.state.history import HistoryStore
from volward.state.ledger import LedgerStore

FOLDER = Path(__file__).parents[1] / "ledgers"
EXPORT = FOLDER / "0.2.0-export.json"
LEDGERS = sorted(set(FOLDER.glob("*.json")) - {EXPORT})


def put(site, file):
    """Gives the records of each Variable, without its format."""
    recorded = json.loads(file.read_text())
    for path, items in recorded.items():
        texts = {key: each if key == "format" else json.dumps(each) for key, each in items.items()}
        site.cluster.api("PUT", f"var/volward/{site.ns}/{path}", {"Items": texts})
    return {
        path: [items[key] for key in sorted(items) if key != "format"]
        for path, items in recorded.items()
    }


def variables(site):
    return Variables(Nomad(site.env), "default", site.ns)


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def values_in(document):
    """Every text and number. A migration may move them, and may drop none."""
    if isinstance(document, dict | list):
        inner = document.values() if isinstance(document, dict) else document
        return {value for each in inner for value in values_in(each)}
    return {document} if document and document is not True else set()


def expect_kept(old_entries, entries):
    assert entries.keys() == {Key(*old["key"]) for old in old_entries}
    for old in old_entries:
        entry = entries[Key(*old["key"])]
        assert as_json((entry.applied, entry.disk)) == [old["applied"], old.get("disk")]
        assert (bool(entry.intent), bool(entry.retirement)) == (
            "intent" in old,
            "retirement" in old,
        )
        # A lost disk is now told by the state, and named by `disk`.
        assert values_in(old | {"lost": ""}) <= values_in(as_json(entry))


@pytest.mark.parametrize("file", LEDGERS, ids=lambda file: file.stem)
def test_a_ledger_opens_whole_and_is_written_in_the_present_format(site, file):
    old, store = put(site, file), LedgerStore(variables(site))
    ledger = store.load()
    expect_kept(old.get("ledger/0", []), ledger.entries)
    assert as_json(ledger.pin) == old.get("source", [None])[0]
    assert as_json(ledger.freeze) == old.get("freeze", [None])[0]
    assert values_in(old.get("jobs/0")) <= values_in(as_json(list(ledger.restarts.values())))
    snapshots = store.load_snapshots().named
    assert [as_json(snapshots[name]) for name in sorted(snapshots)] == old.get("snapshots/0", [])
    history = HistoryStore(variables(site))
    assert as_json(list(history.read(store.listing))) == old.get("history/0", [])
    begun = as_json(list(history.begun(store.listing).values()))
    assert values_in(old.get("history/begun/0")) <= values_in(begun)

    store.save(dict(list(ledger.entries.items())[:1]))
    store.save_snapshots(dict(list(snapshots.items())[:1]))
    store.save_restarts(ledger.restarts)
    for path in old.keys() & {"ledger/0", "snapshots/0", "jobs/0"}:
        assert site.variables()[f"volward/{site.ns}/{path}"]["Items"]["format"] == "5"
    again = LedgerStore(variables(site))
    assert (again.load(), again.load_snapshots().named) == (ledger, snapshots)


def test_diff_reads_an_old_ledger_and_writes_nothing(site, proxy):
    put(site, FOLDER / "0.2.0-stopped-job.json")
    site.csi("new")
    plan = site.diff("--new-source")
    assert (plan.of("new"), plan["db"]["namespace"]) == (("create", "ready"), "shop")
    assert proxy.writes == []


def test_an_old_export_is_imported_and_exported_in_the_present_format(site, tmp_path):
    old = json.loads(EXPORT.read_text()) | {"name": site.ns}
    (tmp_path / "state.json").write_text(json.dumps(old))
    site.run("state", "import", tmp_path / "state.json").expect(0)
    printed = site.run("state", "export").expect(0)
    assert printed.json["format_version"] == 2
    new = export.parse(printed.out.encode(), site.ns)
    expect_kept(old["entries"], {each.key: each for each in new.entries})
    assert values_in(old["restarts"]) <= values_in(as_json(new.restarts))
