"""Reading an export, and what the planner makes of the entries that it brings."""

import pytest
from msgspec.structs import replace

from support import command
from support.exports import edited, model_export
from support.model import Model, spec
from volward.plan.propose.csi import reregister
from volward.state import export

V1, V2 = {"v": "1"}, {"v": "2"}


def import_into(model):
    """As after a loss of Nomad's state."""
    model.entries = {key: entry.from_export() for key, entry in model.entries.items()}
    model.volumes.clear()
    model.writes.clear()


# Export and import


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_an_export_is_read_as_editors_and_shells_save_it(encoding):
    text = model_export()
    saved = (text + "\n").replace("\n", "\r\n").encode(encoding)
    assert export.parse(saved, "default").text() == text


BAD_FILES = {
    "is empty": lambda: b"\r\n",
    "is cut off": lambda: model_export().encode()[:-40],
    "is not JSON": lambda: bytes(range(128, 256)),
    "nested too deeply": lambda: b"[" * 200_000,
    "is not from volward state export": lambda: b'{"format_version": 1, "volumes": []}',
    "--name 'other', not of 'default'": lambda: edited(lambda d: d.update(name="other")),
    "has format 3": lambda: edited(lambda d: d.update(format_version=3, entries={})),
    "no format 0": lambda: edited(lambda d: d.update(format_version=0)),
    "from a newer volward": lambda: edited(lambda d: d["entries"][0]["disk"].update(tier=1)),
    "missing required field `entries`": lambda: edited(lambda d: d.pop("entries")),
    "$.entries[0].mode": lambda: edited(lambda d: d["entries"][0].update(mode="erase")),
    "$.entries[0].grace": lambda: edited(lambda d: d["entries"][0].update(grace=float("inf"))),
    "surrogates": lambda: edited(lambda d: d["entries"][0].update(note="\ud800")),
    "listed twice": lambda: edited(lambda d: d["entries"].extend(d["entries"])),
    "does not match": lambda: edited(lambda d: d["entries"][0]["disk"].update(type="host")),
    "value of a secret": lambda: edited(
        lambda d: d["entries"][0]["applied"].update(secrets={"key": "k"})
    ),
    "larger than 1 MiB": lambda: model_export().encode() + b" " * (1 << 20),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_damaged_or_foreign_file_is_refused_before_nomad_is_asked(tmp_path, monkeypatch, cause):
    monkeypatch.setattr(export, "MAX_BYTES", 1 << 20)
    (tmp_path / "state.json").write_bytes(BAD_FILES[cause]())
    result = command.run("state", "import", tmp_path / "state.json").expect(2)
    assert cause in result.err
    assert result.err.endswith("Nothing was written\n")


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_a_file_that_cannot_be_read_is_refused(tmp_path, name, cause):
    assert cause in command.run("state", "import", tmp_path / name).expect(2).err


# Retired disks


@pytest.mark.parametrize("kind", ["lost", "attempt", "doomed"])
def test_a_lost_given_up_or_deleted_disk_is_not_registered_again(kind):
    model = Model()
    model.settle(spec(parameters=V1))
    model.settle(spec(parameters=V2))
    (retired,) = model.retired("db")
    if kind == "doomed":
        model.entries[retired.key] = retired.doomed()
    elif kind == "attempt":
        volume = model.entries[retired.former_key]
        disk = replace(retired.disk, id=retired.key.id)
        model.entries[retired.key] = volume.attempt_given_up(disk, model.now)
    else:
        cause = replace(retired.retirement, cause=kind)
        model.entries[retired.key] = replace(retired, retirement=cause)
    import_into(model)
    decision = reregister.decide(model.world(), model.entries[retired.key])
    assert [type(op).__name__ for op in decision.ops] == ["Record"]


def test_a_removed_volume_serves_the_rest_of_its_grace_after_an_import():
    model = Model()
    model.settle(spec("kept"), spec(settings={"on_remove": "delete", "grace": 100.0}))
    model.remove("db")
    model.apply()
    before = sorted(model.volumes)
    import_into(model)
    model.apply()
    assert (sorted(model.volumes), len(model.disks)) == (before, 2)
    model.now += 100
    model.apply()
    assert (list(model.volumes), len(model.disks)) == (["kept"], 1)


def test_an_export_made_during_a_swap_gives_the_id_neither_disk():
    model = Model()
    model.settle(spec(parameters=V1))
    model.declare(spec(parameters=V2))
    while not model.entries[spec().key].intent:
        model.carry_out(model.plan().decisions[0].ops[0])
    during = dict(model.entries)
    model.apply()
    model.entries = during
    import_into(model)
    model.apply()
    (decision,) = model.plan().decisions
    assert (decision.state, model.volumes, len(model.disks)) == ("blocked", {}, 2)
    assert "volward state forget default/db" in decision.advice


# Forget
