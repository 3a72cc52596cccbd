"""A model of Nomad and a plugin, with the habits that make them dangerous, for the pure planner."""

import dataclasses
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from support.command import Result
from support.model_snapshots import RefusedError, Store
from volward.apply.steps import Outcome
from volward.model.errors import Fault
from volward.model.ledger import Ledger
from volward.model.live import ClusterState, Inventory, Live, Node, Plugin
from volward.model.ops import (
    Create,
    Delete,
    DeleteSnapshot,
    Deregister,
    Evaluate,
    FreeName,
    OpFailure,
    Record,
    RecordOp,
    RecordSnapshot,
    Register,
    Rename,
    SnapshotOp,
    TakeSnapshot,
    Update,
)
from volward.model.secrets import MASK, SecretResolver
from volward.model.snapshot import Catalog, Snapshot
from volward.model.spec import Desired, Origin, Problem, Settings, Spec
from volward.model.usage import Allocation, Group, Job, Mount, Usage
from volward.model.volume import RETIRED_PREFIX, STAGING_PREFIX, Capability, Volume
from volward.plan import plan, sets
from volward.plan.csi import unretire
from volward.plan.inputs import PlanInputs, Policy
from volward.plan.snapshots import steps
from volward.report import data

WRITER = (Capability("single-node-writer", "file-system"),)
OWN_IDS = RETIRED_PREFIX, STAGING_PREFIX
PLUGIN = Plugin("p", can_create=True, can_expand=True, can_clone=True, can_list=True)
SNAPSHOTTING = replace(PLUGIN, can_snapshot=True, can_list_snapshots=True)
TICK = 0.001


def spec(name="db", kind="csi", settings=None, disk_name="", **fields):
    identity = {"id": name, "name": disk_name or name} if kind == "csi" else {}
    base = {"name": name, "namespace": "default", "plugin_id": "p", "capabilities": WRITER}
    volume = Volume(type=kind, **(base | identity | fields))
    return Spec(volume.key, volume, Settings(**(settings or {})), f"{name}.hcl", f"{name}.hcl")


class CrashError(Exception):
    pass


def _crashing(after):
    done = count()

    def go_on():
        if next(done) == after:
            raise CrashError

    return go_on


class Disk:
    def __init__(self, name, size, data=None, origin=""):
        self.name, self.size, self.data = name, size, data
        self.origin = origin  # the ID of the snapshot that it was made from


class Model:
    planner = staticmethod(plan)

    def __init__(self, nodes=2):
        self.files = {}
        self.broken = set()
        self.origin = Origin("", (".",))
        self.volumes = {}  # by ID
        self.disks = {}  # by external ID or path
        self.claimed = set()  # keys
        self.served = set()  # the disks that have had an ID which a job could name
        self.indexes = {}  # each volume's CreateIndex and ModifyIndex
        self.entries = {}
        self.records = {}  # of snapshots, by name
        self.store = Store()
        self.pin = None
        self.now = 1000.0
        self.plugin = PLUGIN
        self.nodes = {f"n{n}": Node(f"n{n}", plugins=frozenset("pq")) for n in range(nodes)}
        self.jobs = []
        self.refuses_creates = self.refuses_clones = False
        self.policy = Policy(prune=True)
        self.writes = []
        self._serial, self._raft = count(), count(1)

    def declare(self, *specs):
        self.files |= {each.path: each for each in specs}

    def file(self, name):
        return next((each for each in self.files.values() if each.key.id == name), None)

    def remove(self, name):
        return self.files.pop(self.file(name).path)

    def rename(self, old, new, *, disk_name="", keeps_path=False, **settings):
        """Edits the file. A host volume has no `renamed_from`, so it only gets the new name."""
        was = self.remove(old)
        volume = replace(was.volume, name=new)
        if volume.type == "csi":
            volume = replace(volume, id=new, name=disk_name or was.volume.name)
            settings = {"renamed_from": old} | settings
        path = was.path if keeps_path else f"{new}.hcl"
        self.declare(Spec(volume.key, volume, replace(was.settings, **settings), path, path))

    def ids(self):
        """Nomad's volumes, without the retired and staging ones."""
        every = (each.key.id for each in self.volumes.values())
        return sorted(each for each in every if not each.startswith(OWN_IDS))

    def retired(self, name):
        """The ledger's entries for the disks that were set aside from this ID, oldest first."""
        return [
            e
            for e in self.entries.values()
            if e.retirement and e.former_key.id == name and not e.is_attempt
        ]

    def deregister(self, name):
        """As a person would, behind volward's back. The disk stays."""
        return self.volumes.pop(self.live(name).id)

    def restore(self, entry):
        """The first step of `retired restore`. A pass takes the others."""
        decision = unretire.decide(self.world(), entry)
        for op in decision.ops:
            self.carry_out(op)
        return decision

    def take(self, name="db", crash_after=None):
        """The first step of `snapshot create`. Gives the snapshot's name."""
        live = self.live(name)
        new = Snapshot.of(live.key, live, "manual", self.now)
        with suppress(CrashError):
            self._run(steps.take(self.world(), new), _crashing(crash_after))
        return new.name

    def delete(self, snapshot, crash_after=None):
        """As `snapshot delete` does."""
        with suppress(CrashError):
            self._run(steps.delete(self.world(), self.records[snapshot]), _crashing(crash_after))

    def claim(self, name):
        self.claimed.add(name)
        self._touch(self.live(name).id)

    def _touch(self, volume_id):
        index = next(self._raft)
        self.indexes[volume_id] = self.indexes.get(volume_id, (index,))[0], index

    def live(self, name):
        return next((each for each in self.volumes.values() if each.key.id == name), None)

    def disk(self, name):
        volume = self.live(name)
        return volume and self.disks.get(volume.storage[1])

    def world(self, setbacks=None):
        by_key, users = {}, []
        for volume in self.volumes.values():
            held = volume.key.id in self.claimed
            key = volume.key._replace(node="")
            created, index = self.indexes.get(volume.id, (0, 0))
            claims = ("a",) if held and key.type == "csi" else ()
            by_key[key] = (
                *by_key.get(key, ()),
                Live(volume, index, claims, created_index=created),
            )
            mounts = (Mount("m", key.type, key.id),)
            users += [Allocation("a", "app", volume.node_id, 0, False, mounts)] * held
        snapshot = ClusterState(
            by_key,
            *(
                Inventory(v for v in self.volumes.values() if v.type == kind)
                for kind in ("csi", "host")
            ),
            plugins={"p": self.plugin},
            nodes=self.nodes,
            backing={"p": frozenset(self.disks)} if self.plugin.can_list else {},
            usage={"default": Usage(self.jobs, users)},
        )
        desired = Desired(
            tuple(each for path, each in self.files.items() if path not in self.broken),
            tuple(Problem("error", path, 1, 1, "broken") for path in self.broken),
            paths=frozenset({*self.files, *self.broken}),
            origin=self.origin,
        )
        ledger = Ledger(dict(self.entries), self.pin)
        desired = sets.expand(desired, snapshot, ledger)
        return PlanInputs(
            desired,
            snapshot,
            ledger,
            self.now,
            self.policy,
            SecretResolver(b"k"),
            failures=setbacks or {},
            snapshots=Catalog(dict(self.records)),
        )

    def plan(self):
        return self.planner(self.world())

    def diff(self):
        """The plan, as `diff --format=json` gives it."""
        current = self.plan()
        return Result(int(current.exit), data.plan(current), "")

    def settle(self, *specs):
        """Declares these and applies, which must end in sync."""
        self.declare(*specs)
        self.apply()
        return self.diff().expect(0)

    @property
    def volume_writes(self):
        return [op for op in self.writes if not isinstance(op, RecordOp | Evaluate)]

    def decision(self, name="db"):
        (found,) = [each for each in self.plan().decisions if each.key.id == name]
        return found

    def apply(self, crash_after=None, rounds=20):
        """One pass. Gives its last plan, or None if it crashed."""
        setbacks, recorded, go_on = {}, set(), _crashing(crash_after)
        for _ in range(rounds):
            inputs = dataclasses.replace(self.world(setbacks), just_recorded=frozenset(recorded))
            current = self.planner(inputs)
            self.pin = current.pin or self.pin
            self.entries |= {each.key: each.entry for each in current.withdrawals}
            due = [each for each in current.steps if each.ops]
            if not due:
                return current
            for decision in due:
                try:
                    failure = self._run(decision, go_on)
                except CrashError:
                    return None
                if failure and failure.fault is not Fault.STALE:
                    setbacks[decision.key] = failure
                recorded |= {op.name for op in decision.ops if isinstance(op, RecordSnapshot)}
        raise AssertionError(f"still at work after {rounds} rounds: {due}")

    def _run(self, decision, go_on):
        """Up to the first op that fails. A snapshot's answer is saved by a step of its own."""
        outcome = Outcome(decision)
        for op in decision.ops:
            go_on()
            try:
                answer = self.carry_out(op)
            except RefusedError as error:
                said = f"the plugin answered {error.code}" if error.code else "refused"
                outcome.failure = OpFailure(op, error.fault, said, code=error.code)
            else:
                self.writes.append(op)
                if isinstance(op, TakeSnapshot):
                    outcome.took(op, answer)
            if isinstance(op, SnapshotOp):
                if not (outcome.failure and self.store.habits.leaves_half):
                    go_on()  # with that failure unheard, nothing could tell half from whole
                outcome.may_have_happened = outcome.failure is None
                told = outcome.told(self.records[op.name], self.now)
                self.carry_out(RecordSnapshot(op.name, told))
            if outcome.failure:
                break
        return outcome.failure

    def carry_out(self, op):
        match op:
            case Record(key, None):
                self.entries.pop(key, None)
            case Record(key, entry):
                self.entries[key] = entry
            case RecordSnapshot() | TakeSnapshot() | DeleteSnapshot():
                return self._on_snapshot(op)
            case Create(volume, nodes):
                self._create(volume, nodes)
            case Register(volume):
                if (volume.external_id or volume.host_path) not in self.disks:
                    raise RefusedError(Fault.GONE)
                assert volume.id not in self.volumes
                self._store(volume)
            case Update(volume):
                have = self.volumes[volume.id]
                if have.storage[1] not in self.disks and volume.capacity_min > have.capacity:
                    raise RefusedError(Fault.GONE)  # only a growth reaches the plugin
                disk = self.disks.get(have.storage[1], Disk("", have.capacity))
                disk.size = (
                    volume.capacity_min
                    if volume.type == "host"
                    else max(disk.size, volume.capacity_min)
                )
                assert disk.size >= have.capacity, "shrunk"
                self._store(replace(volume, capacity=disk.size))
            case Deregister(volume) | Delete(volume):
                assert volume.key.id not in self.claimed, "taken from under a job"
                have = self.volumes.pop(volume.id)
                if isinstance(op, Delete) or (have.type == "host" and have.plugin_id):
                    assert have.type == "host" or have.id.startswith(OWN_IDS)
                    self.erase(have.storage[1])
            case Rename(volume):
                self._store(volume)
            case Evaluate() | FreeName():
                pass
        return None

    def erase(self, disk_id):
        self.disks.pop(disk_id, None)

    def _on_snapshot(self, op):
        match op:
            case RecordSnapshot(name, None):
                self.records.pop(name, None)
            case RecordSnapshot(name, snapshot):
                self.records[name] = snapshot
                self.now += TICK  # a snapshot's name comes from the time
            case TakeSnapshot(volume, name):
                return self._take(volume, name)
            case DeleteSnapshot(_, name):
                self.store.delete(name, self.disks.values())
        return None

    def _take(self, volume, name):
        have = self.volumes.get(volume.id)
        if have is None or have.storage != volume.storage:
            raise RefusedError(Fault.STALE)
        if have.external_id not in self.disks:
            raise RefusedError(Fault.GONE, "NotFound")
        return self.store.take(name, have.external_id, self.disks[have.external_id], self.now)

    def _source(self, volume):
        if volume.snapshot_id:
            return self.store.by_id(volume.snapshot_id)
        return self.disks.get(volume.clone_id) if volume.clone_id else Disk("", 0)

    def _create(self, volume, nodes):
        if self.refuses_creates or (self.refuses_clones and volume.clone_id):
            raise RefusedError(Fault.REFUSED)
        if (source := self._source(volume)) is None:
            raise RefusedError(Fault.GONE)
        disk_id = f"disk{next(self._serial)}"
        if volume.type == "host":
            assert not any(
                v.name == volume.name and v.node_id == nodes[0] for v in self.volumes.values()
            )
            volume = replace(volume, node_id=nodes[0], host_path=disk_id)
        else:
            assert volume.id not in self.volumes
            disk_id = next(
                (known for known, d in self.disks.items() if d.name == volume.name), disk_id
            )
            if disk_id in self.disks and 0 < volume.capacity_max < self.disks[disk_id].size:
                raise RefusedError(Fault.REFUSED)  # the name is taken by a disk that does not fit
            volume = replace(volume, external_id=disk_id)
        if volume.capacity_min < source.size:
            intents = (each.intent for each in self.entries.values() if each.intent)
            assert any(each.vacant and each.new.clone_id for each in intents), "too small"
            raise RefusedError(Fault.REFUSED)  # another volume may grow at any time
        disk = self.disks.setdefault(
            disk_id, Disk(volume.name, volume.capacity_min or 1, source.data, volume.snapshot_id)
        )
        self._store(replace(volume, capacity=disk.size))

    def _store(self, volume):
        volume_id = volume.id or f"id{next(self._serial)}"
        if volume_id not in self.volumes:
            self.indexes.pop(volume_id, None)
        self._touch(volume_id)
        if not volume.key.id.startswith(OWN_IDS):
            self.served.add(volume.storage[1])
        flags = (MASK,) * bool(volume.mount_flags)
        self.volumes[volume_id] = replace(volume, id=volume_id, secrets={}, mount_flags=flags)


def job(count, *sources, kind="host"):
    mounts = tuple(Mount(source, kind, source, per_alloc=True) for source in sources)
    return Job("default", "app", (Group("g", count, mounts),))
