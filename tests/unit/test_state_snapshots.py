"""The records of snapshots in the text of an export."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from support import command
from support.exports import edited, model_export
from support.snapshots import READY
from volward.model.ledger import Ledger
from volward.model.snapshot import Catalog
from volward.model.volume import Key
from volward.state import export

pytestmark = pytest.mark.usefixtures("files_at_rest")


def test_an_export_without_snapshots_has_no_key_for_them():
    keys = {"format_version", "kind", "name", "source", "entries"}
    assert json.loads(model_export()).keys() == keys
    assert json.loads(export.Export.of("default", Ledger(), Catalog()).text()).keys() == keys


BAD_RECORDS = {
    "listed twice": [READY, READY],
    "has no ID": [replace(READY, snapshot_id="")],
    "lacks a name": [replace(READY, name="")],
    "a CSI volume": [replace(READY, volume=Key("host", "default", "db"))],
    "impossible time": [replace(READY, created=1e18)],
    "$.snapshots[0].kind": [replace(READY, kind="weekly")],
}


@pytest.mark.parametrize("cause", BAD_RECORDS)
def test_a_damaged_record_is_refused_before_nomad_is_asked(tmp_path, cause):
    records = msgspec.to_builtins(BAD_RECORDS[cause])
    (tmp_path / "state.json").write_bytes(edited(lambda d: d.update(snapshots=records)))
    assert cause in command.run("state", "import", tmp_path / "state.json").expect(2).err


# The state branch
