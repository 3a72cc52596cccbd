"""Reading the jobs, allocations and sticky claims that use volumes."""

import json
import threading
from collections.abc import Callable, Collection, Container, Iterable
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from volward.cluster import job_events
from volward.cluster.client import Method, Nomad, in_parallel, job_route, repeatable, route
from volward.cluster.errors import EmptyAnswerError, NomadError, UnreachableError
from volward.cluster.purges import Purge, Purges
from volward.cluster.volumes import predates_host_volumes
from volward.cluster.wire import Wire, WireConstraint
from volward.model import hold
from volward.model.copy_job import COPY_PREFIX
from volward.model.errors import Fault
from volward.model.restart import TAG_PREFIX
from volward.model.units import Clock
from volward.model.usage import (
    Allocation,
    Group,
    Job,
    Mount,
    Privilege,
    PurgedJob,
    StickyClaim,
    Usage,
    greatest,
    split_index,
)
from volward.model.volume import Capability

T = TypeVar("T")
_ENDED = ("complete", "failed", "lost")
_NOT_ENDED = " and ".join(f'ClientStatus != "{status}"' for status in _ENDED)
_LISTINGS = 3  # attempts to list the jobs, while some are purged before they can be read
_HAS_VOLUMES = "(any {}TaskGroups as g {{ g.Volumes is not empty }})"


class _MountOptions(Wire):
    fs_type: str = ""
    mount_flags: tuple[str, ...] | None = None


class _Mount(Wire):
    type: str
    source: str
    per_alloc: bool = False
    sticky: bool = False
    access_mode: str = ""
    attachment_mode: str = ""
    read_only: bool = False
    mount_options: _MountOptions | None = None


class _Plugin(Wire):
    id: str


class _VolumeMount(Wire):
    volume: str = ""


class _Config(Struct):
    """A task's driver settings. Nomad stores them as written, so a value may have any type."""

    privileged: object = False
    cap_add: object = None


class _Task(Wire):
    kill_timeout: int | None = None  # in nanoseconds
    shutdown_delay: int | None = None
    csi_plugin_config: _Plugin | None = None
    driver: str = ""
    constraints: list[WireConstraint] | None = None
    volume_mounts: list[_VolumeMount] | None = None
    config: _Config | None = None

    def privilege_on(self, label: str) -> Privilege:
        if not self.config or all(each.volume != label for each in self.volume_mounts or ()):
            return ""
        if self.config.privileged in (True, "true"):
            return "privileged"
        added = self.config.cap_add if isinstance(self.config.cap_add, list) else ()
        names = {str(each).lower().removeprefix("cap_") for each in added}
        return "sys_admin" if names & {"sys_admin", "all"} else ""


class _EphemeralDisk(Wire):
    sticky: bool = False
    migrate: bool = False


class _Group(Wire):
    name: str
    count: int
    tasks: list[_Task] | None = None
    volumes: dict[str, _Mount] | None = None
    shutdown_delay: int | None = None
    ephemeral_disk: _EphemeralDisk | None = None
    constraints: list[WireConstraint] | None = None

    @property
    def seconds_to_stop(self) -> float:
        """The longest a group takes to stop. Leaders, sidecars and the rest stop in turn."""
        tasks = ((task.kill_timeout or 0) + (task.shutdown_delay or 0) for task in self.tasks or ())
        return ((self.shutdown_delay or 0) + sum(tasks)) / 1e9

    def group(self) -> Group:
        mounts = tuple(starmap(self._mount, (self.volumes or {}).items()))
        disk, tasks = self.ephemeral_disk or _EphemeralDisk(), self.tasks or ()
        lists = self.constraints, *(task.constraints for task in tasks)
        constraints = tuple(each.constraint() for some in lists for each in some or ())
        drivers = frozenset(task.driver for task in tasks if task.driver)
        keeps_disk = disk.sticky or disk.migrate
        return Group(self.name, self.count, mounts, keeps_disk, constraints, drivers)

    def _mount(self, label: str, block: _Mount) -> Mount:
        options = block.mount_options or _MountOptions()
        return Mount(
            label,
            block.type or "host",
            block.source,
            block.per_alloc,
            block.sticky,
            Capability(block.access_mode, block.attachment_mode),
            block.read_only,
            options.fs_type,
            options.mount_flags or (),
            greatest(task.privilege_on(label) for task in self.tasks or ()),
        )


class _Tag(Wire):
    name: str


class _Multiregion(Wire):
    regions: list[object] | None = None


class _Job(Wire):
    create_index: int
    task_groups: list[_Group]
    version: int = 0
    version_tag: _Tag | None = None
    datacenters: list[str] | None = None
    node_pool: str = ""
    constraints: list[WireConstraint] | None = None
    multiregion: _Multiregion | None = None

    @property
    def has_own_tag(self) -> bool:
        return self.version_tag is not None and self.version_tag.name.startswith(TAG_PREFIX)

    @property
    def plugins(self) -> tuple[str, ...]:
        tasks = (task for group in self.task_groups for task in group.tasks or ())
        return tuple(task.csi_plugin_config.id for task in tasks if task.csi_plugin_config)

    def job(self, namespace: str, stub: "_JobStub") -> Job:
        constraints = [each.constraint() for each in self.constraints or ()]
        held_by = hold.among(constraints)
        return Job(
            namespace,
            stub.id,
            tuple(each.group() for each in self.task_groups),
            not stub.stop,
            stub.parent,
            stub.type,
            self.version,
            self.create_index,
            self.plugins,
            self.has_own_tag if stub.stop else bool(held_by),
            tuple(self.datacenters or ("*",)),
            self.node_pool or "default",
            tuple(each for each in constraints if each not in held_by),
            bool(self.multiregion and self.multiregion.regions),
            bool(held_by),
        )

    def mounts(self, group: str) -> tuple[Mount, ...]:
        return next((each.group().mounts for each in self.task_groups if each.name == group), ())


class _Versions(Wire):
    versions: list[_Job]  # the newest first


class _JobStub(Wire):
    id: str
    type: str
    status: str
    stop: bool
    periodic: bool
    parameterized_job: bool
    job_modify_index: int
    modify_index: int = 0

    @property
    def version(self) -> tuple[str, int]:
        """The job's cache key. A tag moves only ModifyIndex, and matters only once stopped."""
        return self.id, self.modify_index if self.stop else self.job_modify_index

    @property
    def parent(self) -> bool:
        return self.periodic or self.parameterized_job

    @property
    def finished(self) -> bool:
        ended = self.status == "dead" and not self.parent
        return self.type.endswith("batch") and ended  # guard: only-batch-jobs-finish


class _Allocation(Wire):
    id: str
    name: str
    job_id: str
    node_id: str
    task_group: str
    client_status: str
    create_index: int = 0
    desired_status: str = ""
    job_version: int | None = None  # only in lists
    job: _Job | None = None  # not in lists

    def allocation(self, mounts: tuple[Mount, ...]) -> Allocation:
        index, pending = split_index(self.name)[1], self.client_status == "pending"
        version = self.job_version if self.desired_status == "run" else None
        return Allocation(
            self.id, self.job_id, self.node_id, index, pending, mounts, version, self.task_group
        )


class _Sticky(Wire):
    id: str
    job_id: str
    volume_id: str
    volume_name: str


class _Evaluation(Wire):
    create_index: int
    job_id: str
    create_time: int
    triggered_by: str = ""

    @property
    def is_users_stop(self) -> bool:
        return self.triggered_by == "job-deregister" and not self.job_id.startswith(COPY_PREFIX)


class _JobList(NamedTuple):
    """One namespace's jobs that name volumes."""

    jobs: list[Job]
    unread: list[str]  # the IDs of jobs that are listed but cannot be read
    seconds_to_stop: dict[str, float]


class UsageReader:
    """Reads who uses volumes. Every call asks Nomad; only what has not changed is reused."""

    def __init__(self, nomad: Nomad, clock: Clock | None = None) -> None:
        self._nomad, self._clock = nomad, clock or nomad.clock
        self._purges: dict[str, Purges] = {}
        # By namespace, the Raft indexes of recent job stops that were not purges.
        self._plain_stops: dict[str, set[int]] = {}
        self._can_filter = True
        self._jobs: dict[str, dict[tuple[str, int], _Job]] = {}
        # By namespace, a list that is at least as new as an index of Nomad's table of jobs.
        self._job_lists: dict[str, tuple[int, _JobList]] = {}
        self._mounts: dict[str, dict[str, tuple[Mount, ...]]] = {}
        self._latest: dict[str, tuple[object, Usage]] = {}
        self._lock = threading.Lock()

    def read(self, namespace: str) -> Usage:
        return self._read(namespace, self._read_jobs)

    def read_claims(self, namespace: str, node: str = "") -> Usage:
        """Read a namespace's usage for the last check before a write, which each volume makes.

        The jobs are listed only if their table's index has moved. A version's tag does not move
        it, and has no bearing on a claim. With `node`, its allocations in any namespace count.
        """
        return self._read(namespace, self._read_jobs_if_changed, node)

    def _read(self, namespace: str, read_jobs: Callable[[str], _JobList], node: str = "") -> Usage:
        purges = self._purges.setdefault(namespace, Purges())
        earlier_index = purges.newest_index
        try:
            # Jobs first: a job that is stopped meanwhile then still shows, by its allocations.
            jobs, unread, _ = listed = read_jobs(namespace)
            allocations = self._on_node(node) if node else self._read_allocations(namespace)
            sticky = self._read_sticky(namespace)
            purged = self._just_purged(namespace, listed)  # last, so that no job slips between
        except NomadError as error:
            if error.fault is not Fault.DENIED:
                raise
            return Usage(blind=True)
        usage = partial(Usage, jobs, allocations, sticky, purged=purged, unread=unread)
        if node:
            return usage()
        found = jobs, allocations, sticky, purged, unread
        with self._lock:
            purges.note_allocations(earlier_index, allocations)
            if self._latest.get(namespace, (None,))[0] != found:
                self._latest[namespace] = found, usage()
            return self._latest[namespace][1]

    def keep_only(self, namespaces: Collection[str]) -> None:
        """Forget what was read of all other namespaces."""
        with self._lock:
            for known in (
                self._jobs,
                self._job_lists,
                self._mounts,
                self._latest,
                self._purges,
                self._plain_stops,
            ):
                for namespace in set(known).difference(namespaces):
                    del known[namespace]

    def was_used_since(self, namespace: str, volume_id: str, index: int) -> bool:
        """Whether an allocation that names this volume may have begun after a Raft index.

        Ended allocations count too. A purge erases them, so a purged job that may have named the
        volume counts. Copy jobs write nothing to their source, and are purged only once they have
        ended.
        """
        nomad, stem = self._nomad, split_index(volume_id)[0]
        sources = (
            f"v.Source == {json.dumps(each, ensure_ascii=False)}" for each in (volume_id, stem)
        )
        wanted = f"any Job.TaskGroups as g {{ any g.Volumes as k, v {{ {' or '.join(sources)} }} }}"
        get, params = nomad.allocations.get_allocations, {"task_states": "false"}
        stubs = self._list(list[_Allocation], get, wanted, None, namespace=namespace, **params)
        others = (each for each in stubs if not each.job_id.startswith(COPY_PREFIX))
        for stub in (each for each in others if each.create_index > index):
            whole = nomad.find(_Allocation, nomad.allocation.get_allocation, route(stub.id))
            if whole is None or whole.job is None:
                return True
            found = whole.allocation(whole.job.mounts(whole.task_group))
            if any(mount.volume_for(found.index) == volume_id for mount in found.mounts):
                return True
        stops = (stop for stop in self._stops(namespace) if stop.create_index > index)
        purges = self._purges.setdefault(namespace, Purges())
        listed = [each.index for each in self._purges_among(namespace, stops, ())]
        return purges.may_hide_a_use(volume_id, index, listed)  # guard: purge-may-hide-a-use

    def _list(
        self, shape: type[T], method: Method, wanted: str, rough: str | None, **params: Any
    ) -> T:
        """List with the filter `wanted`. Nomad 1.6 rejects it, and gets the wider `rough`."""
        if self._can_filter:
            try:
                return self._nomad.get(shape, method, filter_=wanted, **params)
            except NomadError as error:
                if error.status != 400:
                    raise
                self._can_filter = False
        return self._nomad.get(shape, method, filter_=rough, **params)

    def _read_jobs_if_changed(self, namespace: str) -> _JobList:
        reply = self._nomad.query("jobs", namespace=namespace, per_page=1)
        reply.parse_list(list[_JobStub])
        index, last = self._job_lists.get(namespace, (0, None))
        is_current = reply.raft_index == index > 0  # guard: changed-jobs-are-listed
        if not (last and is_current and not last.unread):
            last = self._read_jobs(namespace)
            self._job_lists[namespace] = reply.raft_index, last
        return last

    def _read_jobs(self, namespace: str) -> _JobList:
        for _ in range(_LISTINGS):
            if not (listed := self._list_jobs(namespace)).unread:
                break
        return listed

    def _list_jobs(self, namespace: str) -> _JobList:
        get_jobs, wanted = self._nomad.jobs.get_jobs, _HAS_VOLUMES.format("")
        listed = self._list(list[_JobStub], get_jobs, wanted, None, namespace=namespace)
        stubs = [stub for stub in listed if not stub.finished]
        known = self._jobs.get(namespace, {})
        new = [stub.version for stub in stubs if stub.version not in known]
        read = in_parallel(lambda version: self._read_job(namespace, version[0]), new)
        known = known | {version: job for version, job in zip(new, read, strict=True) if job}
        current = [(stub, known[stub.version]) for stub in stubs if stub.version in known]
        self._jobs[namespace] = {stub.version: job for stub, job in current}
        jobs = [job.job(namespace, stub) for stub, job in current]
        # A job is gone only once the list drops it. A stopped job asks for no volume.
        unread = [stub.id for stub in stubs if stub.version not in known and not stub.stop]
        slowest = {s.id: max(g.seconds_to_stop for g in job.task_groups) for s, job in current}
        return _JobList(jobs, unread, slowest)

    def _read_job(self, namespace: str, job_id: str) -> _Job | None:
        """Return a job, or None if it cannot be read. None does not prove that the job is gone."""
        endpoint = self._nomad.job(namespace)
        try:
            if job_id in (".", ".."):
                # These IDs survive in a path only if escaped, and requests would undo that.
                return self._nomad.read(f"job/{'%2E' * len(job_id)}", _Job, namespace=namespace)
            if "/" not in job_id:
                return self._nomad.find(_Job, endpoint.get_job, route(job_id))
            # Nomad would take `job/a/summary` for the summary of job `a`.
            found = self._nomad.find(_Versions, endpoint.get_versions, job_route(job_id))
        except NomadError as error:
            if isinstance(error, UnreachableError) or error.fault is Fault.DENIED:
                raise
            return None
        return found.versions[0] if found and found.versions else None

    def _read_allocations(self, namespace: str) -> list[Allocation]:
        wanted = f"{_NOT_ENDED} and {_HAS_VOLUMES.format('Job.')}"
        nomad = self._nomad
        stubs = self._list(
            list[_Allocation],
            nomad.allocations.get_allocations,
            wanted,
            _NOT_ENDED,
            namespace=namespace,
            task_states="false",
        )

        # An allocation runs the version of the job that it was placed with, and keeps its volumes.
        def read(stub: _Allocation) -> tuple[Mount, ...] | None:
            whole = nomad.find(_Allocation, nomad.allocation.get_allocation, route(stub.id))
            return whole.job.mounts(stub.task_group) if whole and whole.job else None

        known = self._mounts.get(namespace, {})
        new = [stub for stub in stubs if stub.id not in known]
        found = zip(new, in_parallel(read, new), strict=True)
        known = known | {stub.id: mounts for stub, mounts in found if mounts is not None}
        self._mounts[namespace] = {stub.id: known[stub.id] for stub in stubs if stub.id in known}
        return [stub.allocation(known.get(stub.id, ())) for stub in stubs]

    def _on_node(self, node: str) -> list[Allocation]:
        found = self._nomad.get(list[_Allocation], self._nomad.node.get_allocations, route(node))
        return [
            each.allocation(each.job.mounts(each.task_group))
            for each in found
            if each.job and each.client_status not in _ENDED
        ]

    def _just_purged(self, namespace: str, listed: _JobList) -> list[PurgedJob]:
        """Return the purged jobs whose tasks may still be running.

        A purge erases a job's allocations at once, so the jobs are found by their evaluations.
        """
        now, purges = self._clock(), self._purges.setdefault(namespace, Purges())
        purges.note_jobs(listed.seconds_to_stop)
        stops = self._stops_since(namespace, purges, now - purges.longest)
        recorded = self._purges_among(namespace, stops, self._plain_stops.get(namespace, ()))
        self._plain_stops[namespace] = {s.create_index for s in stops} - {p.index for p in recorded}
        present = set(listed.seconds_to_stop)
        erased = self._erased(namespace, present.union(each.job for each in recorded))
        with self._lock:
            return purges.still_stopping(now, recorded, erased, present)

    def _purges_among(
        self, namespace: str, stops: Iterable[_Evaluation], plain: Container[int]
    ) -> list[Purge]:
        """Return the stops that were purges, and record what each newly purged job mounted.

        `plain` has the indexes of the stops that are already known not to be purges.
        """
        purges = self._purges.setdefault(namespace, Purges())
        found = [
            Purge(stop.job_id, stop.create_index, stop.create_time / 1e9)
            for stop in stops
            if stop.create_index not in plain
            if stop.create_index in purges.mounted or self._was_purge(namespace, stop)
        ]
        if new := {each.index: each.job for each in found if each.index not in purges.mounted}:
            mounted = job_events.mounts_of_purged_jobs(self._nomad, namespace, new)
            with self._lock:
                purges.note_mounted({index: mounted.get(index) for index in new})
        return found

    def _erased(self, namespace: str, known_jobs: Collection[str]) -> list[str]:
        """Return other jobs that ran at the last read, and whose allocations are now erased."""
        latest, nomad = self._latest.get(namespace), self._nomad
        ran = {each.job: each.id for each in latest[1].allocations} if latest else {}
        gone = (job for job in ran if job not in known_jobs and not job.startswith(COPY_PREFIX))
        get = nomad.allocation.get_allocation
        return [job for job in gone if nomad.find(_Allocation, get, route(ran[job])) is None]

    def _stops_since(self, namespace: str, purges: Purges, moment: float) -> list[_Evaluation]:
        """Return the evaluations of users' job stops since a moment.

        Only the newest evaluations are listed, since a filter would make Nomad scan all of them.
        """
        count = 20
        while True:
            reply = self._nomad.query(
                "evaluations", namespace=namespace, reverse="true", per_page=count
            )
            newest = reply.parse_list(list[_Evaluation])
            purges.newest_index = reply.raft_index
            recent = [each for each in newest if each.create_time / 1e9 > moment]
            if len(recent) < count:
                return [each for each in recent if each.is_users_stop]
            count *= 8

    def _stops(self, namespace: str) -> list[_Evaluation]:
        # python-nomad's method for this list takes no filter.
        wanted = 'TriggeredBy == "job-deregister"'
        reply = self._nomad.query("evaluations", filter=wanted, namespace=namespace)
        stops = reply.parse(list[_Evaluation])
        return [each for each in stops if each.is_users_stop]

    def _was_purge(self, namespace: str, stop: _Evaluation) -> bool:
        job = self._read_job(namespace, stop.job_id)
        return job is None or job.create_index > stop.create_index

    @repeatable
    def _read_sticky(self, namespace: str) -> list[StickyClaim]:
        try:
            reply = self._nomad.send("get", "volumes/claims", namespace=namespace)
        except EmptyAnswerError:
            if predates_host_volumes(self._nomad, namespace):
                return []
            raise
        found = reply.parse(list[_Sticky])
        return [StickyClaim(s.id, s.job_id, s.volume_id, s.volume_name) for s in found]
