"""A model of Nomad and a plugin, with the habits that make them dangerous, for the pure planner."""

from itertools import count

from msgspec.structs import replace

from support.command import Result
from volward.model.errors import Fault
from volward.model.ledger import Ledger
from volward.model.live import ClusterState, Inventory, Live, Node, Plugin
from volward.model.ops import (
    Create,
    Delete,
    Deregister,
    Evaluate,
    OpFailure,
    Record,
    Register,
    Update,
)
from volward.model.secrets import MASK, SecretResolver
from volward.model.spec import Desired, Origin, Problem, Settings, Spec
from volward.model.usage import Allocation, Group, Job, Mount, Usage
from volward.model.volume import RETIRED_PREFIX, STAGING_PREFIX, Capability, Volume
from volward.plan import plan, sets
from volward.plan.csi import unretire
from volward.plan.inputs import PlanInputs, Policy
from volward.report import data

WRITER = (Capability("single-node-writer", "file-system"),)
OWN_IDS = RETIRED_PREFIX, STAGING_PREFIX
PLUGIN = Plugin("p", can_create=True, can_expand=True, can_clone=True, can_list=True)


def spec(name="db", kind="csi", settings=None, disk_name="", **fields):
    identity = {"id": name, "name": disk_name or name} if kind == "csi" else {}
    base = {"name": name, "namespace": "default", "plugin_id": "p", "capabilities": WRITER}
    volume = Volume(type=kind, **(base | identity | fields))
    return Spec(volume.key, volume, Settings(**(settings or {})), f"{name}.hcl", f"{name}.hcl")


class RefusedError(Exception):
    pass


class Disk:
    def __init__(self, name, size, data=None):
        self.name, self.size, self.data = name, size, data


class Model:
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
        self.pin = None
        self.now = 1000.0
        self.plugin = PLUGIN
        self.nodes = {f"n{n}": Node(f"n{n}", plugins=frozenset("pq")) for n in range(nodes)}
        self.jobs = []
        self.refuses_creates = False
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
        )

    def plan(self):
        return plan(self.world())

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
        return [op for op in self.writes if not isinstance(op, Record | Evaluate)]

    def decision(self, name="db"):
        (found,) = [each for each in self.plan().decisions if each.key.id == name]
        return found

    def apply(self, crash_after=None, rounds=20):
        """One pass. Gives its last plan, or None if it crashed."""
        setbacks, done = {}, count()
        for _ in range(rounds):
            current = plan(self.world(setbacks))
            self.pin = current.pin or self.pin
            self.entries |= {each.key: each.entry for each in current.withdrawals}
            if not any(each.ops for each in current.decisions):
                return current
            for decision in current.decisions:
                for op in decision.ops:
                    if next(done) == crash_after:
                        return None
                    try:
                        self.carry_out(op)
                        self.writes.append(op)
                    except RefusedError as error:
                        setbacks[decision.key] = OpFailure(op, error.args[0], "refused")
                        break
        raise AssertionError(f"still at work after {rounds} rounds: {current.decisions}")

    def carry_out(self, op):
        match op:
            case Record(key, None):
                self.entries.pop(key, None)
            case Record(key, entry):
                self.entries[key] = entry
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
            case Evaluate():
                pass

    def erase(self, disk_id):
        self.disks.pop(disk_id, None)

    def _create(self, volume, nodes):
        if self.refuses_creates:
            raise RefusedError(Fault.REFUSED)
        if volume.clone_id and volume.clone_id not in self.disks:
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
        source = self.disks[volume.clone_id] if volume.clone_id else Disk("", 0)
        assert volume.capacity_min >= source.size
        disk = self.disks.setdefault(
            disk_id, Disk(volume.name, volume.capacity_min or 1, source.data)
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
