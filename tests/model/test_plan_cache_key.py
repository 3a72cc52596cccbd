"""The plan cache's key holds all that the rules read to call a volume in sync."""

import dataclasses
from collections import Counter
from functools import cached_property
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from support.model import PLUGIN, SNAPSHOTTING, Model, spec
from support.trial import EVERY_TRIAL
from volward.model.backup import BackupRule
from volward.model.entry import Contents, Managed, Refusal, Retired, Retirement
from volward.model.fullness import Grow, Growth
from volward.model.ledger import Ledger, Pin
from volward.model.live import ClusterState, Inventory, Live, Unknown
from volward.model.ops import Call
from volward.model.schedule import Schedule, Window
from volward.model.secrets import Seal, SecretResolver, masked
from volward.model.sharing import DiskIndex, crowded
from volward.model.snapshot import Catalog, Snapshot
from volward.model.spec import Desired, PerAlloc, Settings, Snapshots
from volward.model.take import Hooks
from volward.model.volume import Capability, Constraint, TopologyRequest, Volume
from volward.plan import plan
from volward.plan.facts import common_facts, facts_by_volume
from volward.plan.inputs import PlanInputs
from volward.plan.likeness import likeness
from volward.reconcile.cache import PlanCache

DB = spec().key
WINDOW = Window(Schedule(cron="0 2 * * 6"), 3600.0)
FOLDERS = ["a", "b", "a/a", "a/b", "b/a/a", "ab"]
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
    "restart": "together",
    "avoid_nodes": ("n0",),
    "grow": Grow(),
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
    "snapshots_after": ("other",),
    "hooks": Hooks("freeze", "thaw"),
    "backup": BackupRule("rest:store", "storage/backup", Schedule(every=3600.0)),
}
OF_AN_ENTRY = {
    **dict.fromkeys(("path", "change", "made_as", "placing", "note", "meets"), "other"),
    **dict.fromkeys(("abandoned", "restored_from"), ("other",)),
    "imported": True,
    "growth": Growth(7, 0.0, 90, 1),
    "mode": "register",
    "applied": spec(parameters={"b": "2"}).volume,
    "seal": Seal("other"),
    "on_remove": "delete",
    "grace": 5.0,
    "disk": replace(spec().volume, external_id="other"),
    "index": 0,
    "restores": 1,
    "refusal": Refusal("other", "refused"),
    "last_copy": Contents("other", 1, 1),
    "window": replace(WINDOW, duration=60.0),
}


def _with(inputs, part, **fields):
    return dataclasses.replace(inputs, **{part: replace(getattr(inputs, part), **fields)})


def _file(part, name, value):
    def change(inputs):
        *others, file = inputs.desired.specs
        edited = replace(file, **{part: replace(getattr(file, part), **{name: value})})
        return _with(inputs, "desired", specs=(*others, edited))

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
        return _entry("applied", masked(inputs.specs[DB].volume))(inputs)

    return change


def _discarded(inputs):
    key, applied = DB._replace(id="volward-retired-db"), inputs.specs[DB].volume
    disk = replace(applied, id=key.id, external_id="old")
    retirement = Retirement("db", "recreate", 0, 9e9)
    entry = Retired(key=key, mode="create", applied=applied, disk=disk, retirement=retirement)
    inputs = _with(inputs, "cluster", volumes=inputs.cluster.volumes | {key: (Live(disk),)})
    return _with(inputs, "ledger", entries=inputs.ledger.entries | {key: entry})


def _snapshot(inputs):
    taken = Snapshot.of(DB, inputs.cluster.volumes[DB][0].volume, "manual", inputs.now)
    return dataclasses.replace(inputs, snapshots=Catalog({taken.name: taken}))


def _shared(inputs):
    twin = replace(inputs.cluster.csi.volumes[-1], id="twin")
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
    """Two alike volumes. `db` comes last, so that the cache would take the other as its sample."""
    model = Model()
    model.settle(spec("alike", **FILES[file]), spec(**FILES[file]))
    return model.world()


def changed(inputs, most):
    for count in range(1, most + 1):
        for names in combinations(CHANGES, count):
            after = inputs
            for name in names:
                after = CHANGES[name](after)
            yield names, after


def test_every_field_has_a_change():
    assert {*OF_A_VOLUME, "type", "id", "namespace"} == set(Volume.__struct_fields__)
    assert {*OF_SETTINGS} == set(Settings.__struct_fields__)
    assert {*OF_AN_ENTRY, "key"} == set(Managed.__struct_fields__)


@pytest.mark.parametrize("file", FILES)
def test_volumes_from_one_kind_of_file_are_alike(file):
    inputs = applied(file)
    first, second = (likeness(inputs, each) for each in facts_by_volume(inputs).values())
    assert first is not None
    assert first == second


@pytest.mark.parametrize("file", FILES)
def test_any_one_change_and_its_revert_give_the_full_plan(file):
    before, cache = applied(file), PlanCache()
    whole = plan(before)
    for names, inputs in changed(before, 1):
        assert cache.plan(before, to_carry_out=True) == whole, names
        first = PlanCache().plan(inputs, to_carry_out=True)
        assert cache.plan(inputs, to_carry_out=True) == first == plan(inputs), names


@pytest.mark.long
@pytest.mark.parametrize("file", FILES if EVERY_TRIAL else ["sized"])
def test_a_first_plan_after_any_two_changes_equals_the_full_plan(file):
    for names, inputs in changed(applied(file), 2):
        assert PlanCache().plan(inputs, to_carry_out=True) == plan(inputs), names


@given(st.lists(st.tuples(st.sampled_from("123456"), st.sampled_from(FOLDERS)), max_size=4))
def test_the_crowded_folders_are_those_with_another_disk_inside(places):
    volumes = (
        spec(f"v{n}", external_id=disk, context={"server": "s", "subdir": path}).volume
        for n, (disk, path) in enumerate(places)
    )
    disks = {each.key: each for each in volumes}
    index = DiskIndex(disks.items())
    assert crowded(disks) == [key for key, disk in disks.items() if len(index.inside(disk)) > 1]


# What the rules read

PARTS = {PlanInputs: "", Desired: "desired", ClusterState: "cluster", Ledger: "ledger", Pin: "pin"}
# The tables in which the rules may look up a volume's own key, which gives a part of its `Facts`.
TABLES = {"specs", "ledger.entries", "cluster.volumes"}
# What else the rules may read besides the common facts, and how the key covers it.
COVERED = {
    **dict.fromkeys(("snapshots", "_retired"), "in `Facts`"),
    **dict.fromkeys(("other_source", "stale_checkout"), "follows from the common facts"),
    **dict.fromkeys(("cluster.csi", "_csi_folders"), "a volume that shares a disk has no key"),
    **dict.fromkeys(
        ("open_calls", "lost_claims", "unrecorded_edits", "lines_lacking", "full"),
        "nor has one in motion",
    ),
    "backups": "its series is in `Facts`, and a volume that a run is about has no key",
    "ledger.restarts": "nor has one that a job is stopped for",
    "now": "a decision ends when a snapshot is due, and no other time counts",
}
COVERED_WITH_SNAPSHOTS = {
    "just_recorded": "counts only once a snapshot is due",
    "queued_deletes": "names only snapshots that are not self-contained",
}


class WatchedTable(dict):
    """Counts the lookups of other volumes than `db`."""

    def __init__(self, name, table, reads):
        super().__init__(table)
        self.name, self.reads = name, reads

    def _note(self, key):
        self.reads[f"{self.name} of another volume"] += key != DB

    def get(self, key, default=None):
        self._note(key)
        return super().get(key, default)

    def __getitem__(self, key):
        self._note(key)
        return super().__getitem__(key)

    def __contains__(self, key):
        self._note(key)
        return super().__contains__(key)


def _with_field(inputs, part, name, value):
    if part == "pin":
        return _with(inputs, "ledger", pin=replace(inputs.ledger.pin, **{name: value}))
    if part:
        return _with(inputs, part, **{name: value})
    return dataclasses.replace(inputs, **{name: value})


def _outside_the_common_facts(inputs, kind):
    """The fields that `common_facts` drops, and all indexes, since an index may span volumes."""
    for name in kind.__annotations__:
        try:
            is_kept = common_facts(_with_field(inputs, PARTS[kind], name, ...)) != common_facts(
                inputs
            )
        except (TypeError, AttributeError):
            is_kept = True  # it looks into that value, and keeps a part
        if not is_kept:
            yield name
    yield from (name for name, each in vars(kind).items() if isinstance(each, cached_property))


def _reads(planner, inputs):
    reads = Counter()
    watched = {kind: set(_outside_the_common_facts(inputs, kind)) for kind in PARTS}
    inputs = _with(inputs, "ledger", entries=WatchedTable("entry", inputs.ledger.entries, reads))
    inputs = _with(inputs, "cluster", volumes=WatchedTable("live", inputs.cluster.volumes, reads))
    vars(inputs)["specs"] = WatchedTable("spec", inputs.specs, reads)
    planner(inputs)  # builds the indexes, so that only their use is counted
    reads.clear()

    def counting(self, name):
        if name in watched[type(self)]:
            reads[f"{PARTS[type(self)]}.{name}".lstrip(".")] += 1
        return object.__getattribute__(self, name)

    with pytest.MonkeyPatch.context() as patch:
        for kind in PARTS:
            patch.setattr(kind, "__getattribute__", counting, raising=False)
        planner(inputs)
    return reads


def read_outside_the_key(planner, inputs):
    """What a plan reads more often with `db` in it than with `db` at rest."""
    decisions = {each.key: each for each in plan(inputs).decisions}
    assert decisions[DB].state == "in_sync"
    others = {key: each for key, each in decisions.items() if key != DB}
    without_db = _reads(planner, dataclasses.replace(inputs, at_rest=decisions))
    with_db = _reads(planner, dataclasses.replace(inputs, at_rest=others))
    return {*(with_db - without_db)} - {*TABLES, *COVERED}


AT_REST = {
    **FILES,
    "folder": {"parameters": {"server": "nfs", "subdir": "db"}},
    "restarts": {"settings": {"restart_jobs": ("app",), "max_capacity": 9, "ignore": ("context",)}},
}


@pytest.mark.parametrize("file", AT_REST)
@pytest.mark.parametrize("dry_run", [False, True], ids=["apply", "diff"])
def test_the_rules_read_nothing_outside_the_key(file, dry_run):
    """If this fails, add what they read to plan/facts.py, and then to `COVERED`."""
    model = Model()
    model.settle(spec("other"), spec(**AT_REST[file]))
    model.claim("db")
    model.policy = dataclasses.replace(model.policy, dry_run=dry_run)
    assert read_outside_the_key(plan, model.world()) == set()
    present = model.decision()
    for model.now in (0.0, 1e10):
        assert model.decision() == present


def test_the_rules_for_snapshots_and_retired_disks_read_nothing_outside_the_key():
    model, rules = Model(), {"snapshots": OF_SETTINGS["snapshots"], "recreate": "discard"}
    model.plugin = SNAPSHOTTING
    model.settle(spec(settings=rules))
    model.settle(spec(settings=rules, parameters={"a": "1"}))
    assert model.retired("db")
    assert read_outside_the_key(plan, model.world()) == {*COVERED_WITH_SNAPSHOTS}


@pytest.mark.parametrize(
    ("rule", "found"),
    [
        (lambda inputs, key: inputs.is_up("n0"), "cluster.nodes"),
        (lambda inputs, key: inputs.disk_origins, "disk_origins"),
        (lambda inputs, key: inputs.has_disk(key._replace(id="alike")), "entry of another volume"),
    ],
)
def test_a_rule_that_reads_outside_the_key_is_found(rule, found):
    def with_one_more_rule(inputs):
        for each in inputs.to_plan:
            rule(inputs, each.key)
        return plan(inputs)

    assert read_outside_the_key(with_one_more_rule, applied("bare")) == {found}


# How the rules use the values that a likeness leaves out


def _opaque(base, uses):
    """A type whose values note each use but a comparison with one another, or with nothing."""

    def noting(name, *, compares):
        def method(self, *arguments):
            is_comparison = compares and (type(arguments[0]) is kind or not arguments[0])
            is_reserved = name == "startswith" and "volward-" in str(arguments)  # no file's ID is
            if not (is_comparison or is_reserved):
                uses.add(f"{base.__name__}.{name}")
            return getattr(base, name)(self, *arguments)

        return method

    comparisons = {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"}
    looks = {"__contains__", "__getitem__", "__iter__", "__mod__", "__mul__", "__sub__", "__add__"}
    public = {name for name in dir(base) if not name.startswith("_")}
    names = (name for name in comparisons | looks | public if callable(getattr(base, name, None)))
    methods = {name: noting(name, compares=name in comparisons) for name in names}
    kind = type(base.__name__, (base,), {**methods, "__hash__": base.__hash__})
    return kind


def uses_of_values(planner):
    inputs, uses = applied("sized"), set()
    types = {base: _opaque(base, uses) for base in (str, int, dict)}
    kept_whole = "type", "namespace", "plugin_id"

    def opaque(volume):
        values = {k: getattr(volume, k) for k in Volume.__struct_fields__ if k not in kept_whole}
        hidden = {k: types[type(v)](v) for k, v in values.items() if v and type(v) in types}
        result = replace(volume, **hidden)
        vars(result)["folder"] = volume.folder  # only tells who shares a disk, which ends the key
        return result

    file, (live,) = inputs.specs[DB], inputs.cluster.volumes[DB]
    want, have = opaque(file.volume), opaque(live.volume)
    inputs = _with(inputs, "desired", specs=(inputs.desired.specs[0], replace(file, volume=want)))
    lives = inputs.cluster.volumes | {DB: (replace(live, volume=have),)}
    listed = Inventory((inputs.cluster.csi.volumes[0], have))
    inputs = _with(inputs, "cluster", volumes=lives, csi=listed)
    inputs = _entry("disk", have)(_entry("applied", want)(inputs))
    assert {each.state for each in planner(inputs).decisions} == {"in_sync"}
    return uses


def test_the_rules_only_compare_the_values_of_a_volume_in_sync():
    """If this fails, add the outcome of the new test of a value to plan/likeness.py."""
    assert uses_of_values(plan) == set()


@pytest.mark.parametrize(
    ("rule", "found"),
    [
        (lambda want: want.parameters.get("type"), "dict.get"),
        (lambda want: want.capacity_min > 1000, "int.__gt__"),
        (lambda want: want.fs_type == "btrfs", "str.__eq__"),
    ],
)
def test_a_rule_that_looks_into_a_value_is_found(rule, found):
    def with_one_more_rule(inputs):
        rule(inputs.specs[DB].volume)
        return plan(inputs)

    assert uses_of_values(with_one_more_rule) == {found}
