"""Reading who uses volumes."""

import threading
import time
from collections.abc import Hashable
from typing import Any, TypeVar

from volward.cluster.client import Nomad, in_parallel, route
from volward.cluster.errors import NomadError
from volward.cluster.wire import Wire
from volward.model.errors import Fault
from volward.model.usage import Allocation, Group, Job, Mount, StickyClaim, Usage, split_index
from volward.model.volume import Capability

T = TypeVar("T")
_ENDED = ("complete", "failed", "lost")
_NOT_ENDED = " and ".join(f'ClientStatus != "{status}"' for status in _ENDED)
STOPPING_FOR = 45  # seconds; by default a client kills a task 30 s after asking it to stop
_HAS_VOLUMES = "(any {}TaskGroups as g {{ g.Volumes is not empty }})"


class _Mount(Wire):
    type: str
    source: str
    per_alloc: bool = False
    sticky: bool = False
    access_mode: str = ""
    attachment_mode: str = ""


class _Group(Wire):
    name: str
    count: int
    volumes: dict[str, _Mount] | None = None

    def group(self) -> Group:
        mounts = tuple(
            Mount(
                label,
                each.type or "host",
                each.source,
                each.per_alloc,
                each.sticky,
                Capability(each.access_mode, each.attachment_mode),
            )
            for label, each in (self.volumes or {}).items()
        )
        return Group(self.name, self.count, mounts)


class _Job(Wire):
    task_groups: list[_Group]

    def mounts(self, group: str) -> tuple[Mount, ...]:
        return next((each.group().mounts for each in self.task_groups if each.name == group), ())


class _JobStub(Wire):
    id: str
    type: str
    status: str
    stop: bool
    periodic: bool
    parameterized_job: bool
    job_modify_index: int

    @property
    def parent(self) -> bool:
        return self.periodic or self.parameterized_job

    @property
    def finished(self) -> bool:
        return self.type.endswith("batch") and self.status == "dead" and not self.parent


class _Allocation(Wire):
    id: str
    name: str
    job_id: str
    node_id: str
    task_group: str
    client_status: str
    job: _Job | None = None  # not in lists

    def allocation(self, mounts: tuple[Mount, ...]) -> Allocation:
        index, pending = split_index(self.name)[1], self.client_status == "pending"
        return Allocation(self.id, self.job_id, self.node_id, index, pending, mounts)


class _Sticky(Wire):
    id: str
    job_id: str
    volume_id: str
    volume_name: str


class _Created(Wire):
    create_index: int


class _Evaluation(_Created):
    job_id: str
    create_time: int


class UsageReader:
    """Lists afresh on every call. Only what cannot change is remembered."""

    def __init__(self, nomad: Nomad) -> None:
        self._nomad = nomad
        self._can_filter = True
        self._jobs: dict[str, dict[Hashable, _Job | None]] = {}
        self._mounts: dict[str, dict[str, tuple[Mount, ...]]] = {}
        self._latest: dict[str, tuple[object, Usage]] = {}
        self._lock = threading.Lock()

    def read(self, namespace: str, node: str = "") -> Usage:
        """With a node, the allocations are that node's, from every namespace."""
        try:
            # Jobs first: one that is stopped meanwhile then still shows, by its allocations.
            jobs = self._read_jobs(namespace)
            allocations = self._on_node(node) if node else self._read_allocations(namespace)
            sticky = self._read_sticky(namespace)
            if node:
                return Usage(jobs, allocations, sticky, purged=self._just_purged(namespace))
        except NomadError as error:
            if error.fault is not Fault.DENIED:
                raise
            return Usage(blind=True)
        found = jobs, allocations, sticky
        with self._lock:
            if self._latest.get(namespace, (None,))[0] != found:
                self._latest[namespace] = found, Usage(*found)
            return self._latest[namespace][1]

    def _list(
        self, path: str, shape: type[T], wanted: str, rough: str | None, **params: Any
    ) -> list[T]:
        """`wanted` needs a filter language that Nomad 1.6 lacks. `rough` gives a superset."""
        if self._can_filter:
            try:
                return self._nomad.query(path, filter=wanted, **params).parse(list[shape])  # type: ignore[valid-type]
            except NomadError as error:
                if error.status != 400:
                    raise
                self._can_filter = False
        return self._nomad.query(path, filter=rough, **params).parse(list[shape])  # type: ignore[valid-type]

    def _read_jobs(self, namespace: str) -> list[Job]:
        listed = self._list("jobs", _JobStub, _HAS_VOLUMES.format(""), None, namespace=namespace)
        stubs = [stub for stub in listed if not stub.finished]
        known = self._jobs.get(namespace, {})
        unread = [stub for stub in stubs if (stub.id, stub.job_modify_index) not in known]

        def read(stub: _JobStub) -> tuple[Hashable, _Job | None]:
            job = self._nomad.read(route("job", stub.id), _Job, namespace=namespace)
            return (stub.id, stub.job_modify_index), job

        known = known | dict(in_parallel(read, unread))
        current = [(stub, known[stub.id, stub.job_modify_index]) for stub in stubs]
        self._jobs[namespace] = {(stub.id, stub.job_modify_index): job for stub, job in current}
        return [
            Job(
                namespace,
                stub.id,
                tuple(g.group() for g in job.task_groups),
                not stub.stop,
                stub.parent,
            )
            for stub, job in current
            if job
        ]

    def _read_allocations(self, namespace: str) -> list[Allocation]:
        wanted = f"{_NOT_ENDED} and {_HAS_VOLUMES.format('Job.')}"
        stubs = self._list(
            "allocations", _Allocation, wanted, _NOT_ENDED, namespace=namespace, task_states="false"
        )

        # An allocation runs the version of the job that it was placed with, and keeps its volumes.
        def read(stub: _Allocation) -> tuple[str, tuple[Mount, ...]]:
            whole = self._nomad.read(route("allocation", stub.id), _Allocation, namespace=namespace)
            return stub.id, whole.job.mounts(stub.task_group) if whole and whole.job else ()

        known = self._mounts.get(namespace, {})
        known = known | dict(in_parallel(read, (stub for stub in stubs if stub.id not in known)))
        self._mounts[namespace] = {stub.id: known[stub.id] for stub in stubs}
        return [stub.allocation(known[stub.id]) for stub in stubs]

    def _on_node(self, node: str) -> list[Allocation]:
        found = self._nomad.query(route("node", node, "allocations")).parse(list[_Allocation])
        return [
            each.allocation(each.job.mounts(each.task_group))
            for each in found
            if each.job and each.client_status not in _ENDED
        ]

    def _just_purged(self, namespace: str) -> list[str]:
        """A purge erases a job's allocations while their tasks still run. Only this trace stays."""
        stops = self._nomad.query(
            "evaluations", filter='TriggeredBy == "job-deregister"', namespace=namespace
        )
        purged = set()
        for stop in stops.parse(list[_Evaluation]):
            if time.time() - stop.create_time / 1e9 < STOPPING_FOR:
                job = self._nomad.read(route("job", stop.job_id), _Created, namespace=namespace)
                if job is None or job.create_index > stop.create_index:
                    purged.add(stop.job_id)
        return sorted(purged)

    def _read_sticky(self, namespace: str) -> list[StickyClaim]:
        # A 404 is a Nomad from before sticky claims.
        found = self._nomad.read("volumes/claims", list[_Sticky], namespace=namespace)
        return [StickyClaim(s.id, s.job_id, s.volume_id, s.volume_name) for s in found or ()]
