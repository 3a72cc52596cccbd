"""What the ledger alone calls unchanged is what the full plan calls in sync."""

import dataclasses
from itertools import combinations

import pytest
from msgspec.structs import replace

from support.model import PLUGIN, Model, spec
from volward.model.ledger import Contents, Entry, Intent, Refusal, Retirement
from volward.model.live import Live, Unknown
from volward.model.ops import Call
from volward.model.schedule import Schedule, Window
from volward.model.secrets import Seal, SecretResolver, masked
from volward.model.snapshot import Catalog, Snapshot
from volward.model.spec import PerAlloc, Settings, Snapshots
from volward.model.volume import Capability, Constraint, TopologyRequest, Volume
from volward.plan import plan, planner
from volward.plan.incremental import Memo, replan

DB = spec().key
WINDOW = Window(Schedule(cron="0 2 * * 6"), 3600.0)
FILES = {
    "bare": {},
    "sized": {"capacity_min": 5, "capacity_max": 9, "parameters": {"a": "1"}, "fs_type": "xfs"},
    "secret": {"secrets": {"password": "x"}, "mount_flags": ("noatime",)},
    "deletes": {"settings": {"on_remove": "delete", "recreate": "discard", "window": WINDOW}},
}
# Another value for every field, so that a new field cannot be left out.
OF_A_VOLUME = {
    **dict.fromkeys(("name", "plugin_id", "external_id", "snapshot_id", "clone_id"), "other"),
    **dict.fromkeys(("node_id", "node_pool", "host_path"), "other"),
    **{name: {"other": "1"} for name in ("parameters", "context", "secrets")},
    "capacity_min": 7,
    "capacity_max": 8,
    "capacity": 1,
    "capabilities": (Capability("single-node-reader-only", "file-system"),),
    "fs_type": "ext4",
    "mount_flags": ("ro",),
    "topology_request": TopologyRequest(({"zone": "a"},)),
    "topologies": ({"zone": "a"},),
    "constraints": (Constraint("a", "=", "b"),),
}
OF_SETTINGS = {
    **dict.fromkeys(("discard_once", "exclude", "restore_from", "restart_jobs"), ("other",)),
    **dict.fromkeys(("paused", "per_node", "discard_ephemeral_disk", "skip"), True),
    **dict.fromkeys(("renamed_from", "clone_from"), "other"),
    "mode": "register",
    "recreate": "never",
    "on_remove": "delete",
    "grace": 1e6,
    "ignore": ("capacity_min",),
    "per_alloc": PerAlloc(1),
    "copy": "job",
    "snapshots": Snapshots(Schedule(every=3600.0), keep=2),
    "window": replace(WINDOW, duration=60.0),
    "max_capacity": 1,
}
OF_AN_ENTRY = {
    **dict.fromkeys(("path", "made_as", "placing", "lost", "note", "meets"), "other"),
    **dict.fromkeys(("abandoned", "restored_from"), ("other",)),
    **dict.fromkeys(("imported", "retires"), True),
    "mode": "register",
    "applied": spec(parameters={"b": "2"}).volume,
    "seal": Seal("other"),
    "on_remove": "delete",
    "grace": 5.0,
    "disk": None,
    "index": 0,
    "restores": 1,
    "intent": Intent("delete", spec().volume),
    "retirement": Retirement("other", "recreate", 0.0),
    "refusal": Refusal("other", "refused"),
    "last_copy": Contents("other", 1, 1),
    "window": replace(WINDOW, duration=60.0),
}


def _with(inputs, part, **fields):
    return dataclasses.replace(inputs, **{part: replace(getattr(inputs, part), **fields)})


def _file(part, name, value):
    def change(inputs):
        (file,) = inputs.desired.specs
        edited = replace(file, **{part: replace(getattr(file, part), **{name: value})})
        return _with(inputs, "desired", specs=(edited,))

    return change


def _entry(name, value):
    def change(inputs):
        entries = inputs.ledger.entries
        return _with(
            inputs, "ledger", entries=entries | {DB: replace(entries[DB], **{name: value})}
        )

    return change


def _live(name, value):
    def change(inputs):
        (live,) = inputs.cluster.volumes[DB]
        edited = replace(live, volume=replace(live.volume, **{name: value}))
        return _with(inputs, "cluster", volumes=inputs.cluster.volumes | {DB: (edited,)})

    return change


def _recorded(name, value):
    """Nomad has that value, and the ledger knows, as after an adoption."""

    def change(inputs):
        inputs = _live(name, value)(inputs)
        return _entry("disk", inputs.cluster.volumes[DB][0].volume)(inputs)

    return change


def _sent(name, value):
    """The file has that value, and the ledger has it as applied."""

    def change(inputs):
        inputs = _file("volume", name, value)(inputs)
        return _entry("applied", masked(inputs.desired.specs[0].volume))(inputs)

    return change


def _discarded(inputs):
    key, applied = DB._replace(id="volward-retired-db"), inputs.desired.specs[0].volume
    disk = replace(applied, id=key.id, external_id="old")
    entry = Entry(
        key, "create", applied, disk=disk, retirement=Retirement("db", "recreate", 0, 9e9)
    )
    inputs = _with(inputs, "cluster", volumes=inputs.cluster.volumes | {key: (Live(disk),)})
    return _with(inputs, "ledger", entries=inputs.ledger.entries | {key: entry})


def _snapshot(inputs):
    taken = Snapshot.of(DB, inputs.cluster.volumes[DB][0].volume, "manual", inputs.now)
    return dataclasses.replace(inputs, snapshots=Catalog({taken.name: taken}))


def _shared(inputs):
    twin = replace(inputs.cluster.csi.volumes[0], id="twin")
    return _with(
        inputs, "cluster", csi=type(inputs.cluster.csi)((*inputs.cluster.csi.volumes, twin))
    )


def _unanswered(inputs):
    before = inputs.cluster.fingerprint(DB)
    return dataclasses.replace(inputs, calls=(Call(DB, "update", inputs.now, "other", DB, before),))


CHANGES = {
    **{f"file {k}": _file("volume", k, v) for k, v in OF_A_VOLUME.items()},
    **{f"setting {k}": _file("settings", k, v) for k, v in OF_SETTINGS.items()},
    **{f"entry {k}": _entry(k, v) for k, v in OF_AN_ENTRY.items()},
    **{f"live {k}": _live(k, v) for k, v in OF_A_VOLUME.items()},
    **{f"recorded {k}": _recorded(k, v) for k, v in OF_A_VOLUME.items()},
    **{f"sent {k}": _sent(k, v) for k, v in OF_A_VOLUME.items()},
    "no flags": _recorded("mount_flags", ()),
    "discarded": _discarded,
    "snapshot": _snapshot,
    "shared": _shared,
    "unanswered": _unanswered,
    "plugin down": lambda i: _with(i, "cluster", plugins={"p": replace(PLUGIN, trouble="down")}),
    "plugin unknown": lambda i: _with(i, "cluster", plugins={"p": Unknown("denied")}),
    "unseen": lambda i: _with(i, "cluster", unseen={DB[:2]: Unknown("denied")}),
    "no namespace": lambda i: _with(i, "cluster", missing_namespaces=frozenset({"default"})),
    "uncommitted": lambda i: _with(i, "desired", uncommitted=frozenset({"db.hcl"})),
    "no pin": lambda i: _with(i, "ledger", pin=None),
    "no key": lambda i: dataclasses.replace(i, secrets=SecretResolver()),
    "other default": lambda i: dataclasses.replace(
        i, policy=dataclasses.replace(i.policy, namespace="other")
    ),
}


def applied(file):
    model = Model()
    model.settle(spec(**FILES[file]))
    return model.world()


def test_every_field_has_a_change():
    assert {*OF_A_VOLUME, "type", "id", "namespace"} == set(Volume.__struct_fields__)
    assert {*OF_SETTINGS} == set(Settings.__struct_fields__)
    assert {*OF_AN_ENTRY, "key"} == set(Entry.__struct_fields__)


@pytest.mark.parametrize("file", FILES)
def test_an_applied_file_needs_no_rule(file, monkeypatch):
    inputs = applied(file)
    whole = plan(inputs)
    monkeypatch.delattr(planner, "_declared")
    assert replan(inputs, Memo())[0] == whole


@pytest.mark.long
@pytest.mark.parametrize("file", FILES)
def test_after_any_one_or_two_changes_it_equals_the_full_plan(file):
    before = applied(file)
    for names in (*combinations(CHANGES, 1), *combinations(CHANGES, 2)):
        inputs = before
        for name in names:
            inputs = CHANGES[name](inputs)
        assert replan(inputs, Memo())[0] == plan(inputs), names
