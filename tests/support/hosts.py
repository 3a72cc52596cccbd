"""The model cluster, with the habits that Nomad's clients have with host volumes."""

import dataclasses

from msgspec.structs import replace

from support.model import Disk, Model, RefusedError, spec
from volward.model.copy_job import CopyRun
from volward.model.errors import Fault
from volward.model.ops import (
    Create,
    Delete,
    Deregister,
    EndCopy,
    FreeName,
    OpFailure,
    Rename,
    StartCopy,
    Update,
)
from volward.model.probes import is_probe
from volward.model.usage import Allocation, Group, Job, Mount, Usage
from volward.model.volume import Constraint
from volward.plan.host import attempt, retired, unretire

ELSEWHERE = {"place": "elsewhere"}


def data(settings=None, on=None, name="data", **fields):
    constraints = (Constraint("${node.unique.id}", "set_contains_any", on),) if on else ()
    return spec(name, "host", settings, constraints=constraints, **fields)


class Hosts(Model):
    """Judges constraints on a node's ID, and gives a volume the path that its plugin chooses.

    A node reports every name that a volume has had, and keeps it locked.
    """

    def __init__(self):
        super().__init__(nodes=3)
        self.unfit = set()
        self.reported = {}  # a volume's ID, by node and name
        self.locks = {}  # the same
        self.folder_of = lambda volume: volume.host_path  # a plugin's answer to a rename
        self.mounted = {}  # the node and the disk that each job has
        self.last_versions = ()
        self.runs = {}  # of copy jobs, by key
        self.copies_end = "succeeded"  # the state in which one that pulls is found
        self.pulls = 0
        self.first_folder = lambda volume: volume.host_path  # a plugin's answer to a create
        self._copied = None  # the disk that the latest job copies
        self.before_write = lambda op: None
        self.settle(spec("kept"))

    def world(self, *arguments):
        inputs = super().world(*arguments)
        nodes = {
            key: replace(node, volumes=node.volumes | self._reported_by(key))
            for key, node in self.nodes.items()
        }
        cluster = replace(inputs.cluster, nodes=nodes)
        if self.mounted:
            cluster = replace(cluster, usage={"default": Usage(self.jobs, self._allocations())})
        return dataclasses.replace(
            inputs,
            cluster=cluster,
            unfit=frozenset(self.unfit),
            last_versions=self.last_versions,
            copy_runs=self._copy_runs(),
        )

    def _copy_runs(self):
        return {
            key: tuple(
                run for run in self.runs.values() if run.key.id.startswith(entry.copy_family)
            )
            for key, entry in self.entries.items()
            if entry.intent and entry.intent.by_job
        }

    def _reported_by(self, node):
        return {name: each for (on, name), each in self.reported.items() if on == node}

    def _allocations(self):
        return [
            Allocation(job.id, job.id, self.mounted[job.id][0], 0, False, job.groups[0].mounts)
            for job in self.jobs
            if job.id in self.mounted
        ]

    def apply(self, crash_after=None, rounds=40):
        self._copies_go_stale()  # nobody has watched them end
        try:
            return super().apply(crash_after, rounds)
        finally:
            self.unfit.clear()

    def carry_out(self, op):
        self.before_write(op)
        match op:
            case Create(volume) if volume.type == "host":
                self._place(op)
            case Update(volume) if op.from_plugin:
                assert self.volumes[volume.id].plugin_id == op.from_plugin
                path = volume.host_path + "-elsewhere" * (volume.parameters == ELSEWHERE)
                path = volume.id if volume.plugin_id == "mkdir" else path
                self.disks.setdefault(path, Disk("", 1))
                self.volumes[volume.id] = replace(volume, host_path=path)
            case Rename():
                self._rename(op)
            case StartCopy(_, job):
                self._start(job)
            case EndCopy(_, key) if op.purge:
                del self.runs[key]
            case EndCopy(_, key):
                self.runs[key] = CopyRun(key, "failed", is_stopped=True)
            case FreeName(volume, name):
                if self.locks.get((volume.node_id, name)) == volume.id:
                    del self.locks[volume.node_id, name]
            case Delete(volume) | Deregister(volume) if volume.type == "host":
                self.locks.pop((volume.node_id, volume.name), None)
                self.reported.pop((volume.node_id, volume.name), None)
                super().carry_out(op)
            case _:
                super().carry_out(op)
        self.schedule()

    def _place(self, op):
        constraints = op.volume.constraints
        fit = [n for n in op.nodes if all(n in each.value for each in constraints)]
        tried = op.nodes[: op.nodes.index(fit[0])] if fit else op.nodes
        self.unfit.update((constraints, node) for node in tried)
        if not fit:
            raise RefusedError(Fault.UNFIT)
        if (fit[0], op.volume.name) in self.locks:
            raise RefusedError(Fault.STALE)
        super().carry_out(replace(op, nodes=tuple(fit)))
        made = next(v for v in self.volumes.values() if v.key[2:] == (op.volume.name, fit[0]))
        self._lock(made)
        if (folder := self.first_folder(made)) != made.host_path:
            self.disks.setdefault(folder, self.disks.pop(made.host_path))
            self.volumes[made.id] = replace(made, host_path=folder)

    def _start(self, job):
        if job.source:
            self._copied = self._mount(job.source.volume)
        if job.target is None:
            self.runs[job.key] = CopyRun(job.key, "running", address="somewhere")
            return
        self.pulls += 1
        if is_whole := self.copies_end == "succeeded":
            self._mount(job.target.volume).data = self._copied.data
        self.runs[job.key] = CopyRun(job.key, self.copies_end, is_fresh=is_whole)

    def _mount(self, asked):
        if asked.type == "csi":
            return self.disks[self.volumes[asked.id].external_id]
        volume = self.volumes[self.reported[asked.node_id, asked.name]]
        assert volume.capabilities, "Nomad would not place the job"
        return self.disks[volume.host_path]

    def _copies_go_stale(self):
        self.runs = {key: replace(run, is_fresh=False) for key, run in self.runs.items()}

    def _rename(self, op):
        volume = op.volume
        assert self.volumes[volume.id].name == op.was
        assert volume.capacity_min >= volume.capacity, "shrunk"
        if not self.nodes[volume.node_id].ready:
            raise RefusedError(Fault.WAITING)
        self._lock(volume)
        if op.route == "create":
            volume = replace(volume, host_path=self.folder_of(volume))
            self.disks.setdefault(volume.host_path, Disk("", 1))
        self._store(volume)

    def _lock(self, volume):
        if self.locks.setdefault((volume.node_id, volume.name), volume.id) != volume.id:
            raise RefusedError(Fault.STALE)
        self.reported[volume.node_id, volume.name] = volume.id

    def deregister(self, name):
        volume = super().deregister(name)
        self.locks.pop((volume.node_id, name), None)
        self.reported.pop((volume.node_id, name), None)
        return volume

    # Jobs

    def submit(self, name="data", job="app"):
        """A job that starts as soon as Nomad would place it."""
        self.jobs.append(Job("default", job, (Group("g", 1, (Mount("m", "host", name),)),)))
        self.schedule()

    def schedule(self):
        for job in self.jobs:
            mounts = job.groups[0].mounts
            for (node, name), volume_id in self.reported.items():
                volume = self.volumes.get(volume_id)
                if job.active and name == mounts[0].source and volume and volume.capabilities:
                    self.mounted.setdefault(job.id, (node, self.disks[volume.host_path]))

    def stop(self, job="app"):
        self.jobs = [each for each in self.jobs if each.id != job]
        if self.mounted.pop(job, None):
            self._copies_go_stale()

    def set_node(self, node, **fields):
        self.nodes[node] = replace(self.nodes[node], **fields)

    # A person's commands

    def purge(self, entry):
        return self._command((attempt if entry.is_attempt else retired).purge, entry)

    def restore(self, entry):
        if entry.key.type == "csi":
            return super().restore(entry)
        decision = unretire.by_hand(self.world(), entry)
        for op in decision.ops:
            self.carry_out(op)
        return decision

    def _command(self, decide, entry):
        failures = {}
        while entry.key in self.entries:
            decision = decide(self.world(failures), self.entries[entry.key])
            if not decision.ops:
                break
            for op in decision.ops:
                try:
                    self.carry_out(op)
                except RefusedError as error:
                    assert entry.key not in failures
                    failures[entry.key] = OpFailure(op, error.args[0], "refused")
                    break
        return decision

    # What there is

    def with_data(self, settings=None, **fields):
        self.settle(data(settings, **fields))
        self.disk("data").data = "rows"
        self.writes.clear()
        return self

    @property
    def probes(self):
        return list(filter(is_probe, self.volumes.values()))

    @property
    def hosts(self):
        """Each host volume's kind of name, node and data."""
        return sorted(
            (_kind(each.name), each.node_id, self.disks[each.host_path].data or "")
            for each in self.volumes.values()
            if each.type == "host"
        )


def _kind(name):
    return name.split("-")[1] if name.startswith("volward-") else name
