"""Stopping a user's job, and starting it again as it was."""

from collections.abc import Collection
from contextlib import suppress
from typing import Literal, TypeVar

from msgspec.structs import replace

from volward.cluster.client import Nomad, in_parallel, repeatable, route
from volward.cluster.errors import NomadError, UnreachableError, tidy
from volward.cluster.wire import Wire, WireConstraint
from volward.model import hold
from volward.model.copy_job import JobKey
from volward.model.errors import Fault
from volward.model.live import Unknown
from volward.model.restart import TAG_PREFIX, JobState, Version
from volward.model.secrets import without_plugin_text

T = TypeVar("T")
# A stop has no check-and-set and no author. Its evaluation's priority marks volward's own stops.
_MARKS = 97, 96
_DEPLOYING = ("initializing", "pending", "running", "paused", "blocked", "unblocking")
_CAUSES = ("Terminated", "Driver Failure", "Setup Failure", "Task hook failed")


class _Tag(Wire):
    name: str


class _Lifecycle(Wire):
    hook: str = ""


class _TaskSpec(Wire):
    name: str
    lifecycle: _Lifecycle | None = None


class _Group(Wire):
    name: str
    count: int
    tasks: list[_TaskSpec] | None = None

    @property
    def poststop_tasks(self) -> set[str]:
        return {t.name for t in self.tasks or () if t.lifecycle and t.lifecycle.hook == "poststop"}


class _Job(Wire):
    version: int
    create_index: int
    job_modify_index: int
    priority: int
    stop: bool
    stable: bool
    task_groups: list[_Group]
    version_tag: _Tag | None = None
    constraints: list[WireConstraint] | None = None

    @property
    def is_held(self) -> bool:
        return bool(hold.among([each.constraint() for each in self.constraints or ()]))

    @property
    def mark(self) -> int:
        return next(each for each in _MARKS if each != self.priority)


class _Versions(Wire):
    versions: list[_Job]  # the newest first


class _Evaluation(Wire):
    triggered_by: str
    priority: int
    job_modify_index: int = 0


class _Event(Wire):
    type: str
    time: int = 0  # in nanoseconds
    display_message: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.display_message}"


class _Task(Wire):
    state: str = ""
    failed: bool = False
    restarts: int = 0
    events: list[_Event] | None = None

    def last(self, *types: str) -> _Event | None:
        return next((each for each in reversed(self.events or ()) if each.type in types), None)

    @property
    def has_crashed(self) -> bool:
        """Whether the task failed or restarted, unless a template or a person asked for that."""
        return self.failed or (self.restarts > 0 and not self.last("Restart Signaled"))


class _Health(Wire):
    healthy: bool | None = None


class Allocation(Wire):
    id: str
    name: str
    node_id: str
    client_status: str
    desired_status: str
    task_group: str = ""
    create_index: int = 0
    next_allocation: str = ""
    deployment_status: _Health | None = None
    task_states: dict[str, _Task] | None = None

    @property
    def tasks(self) -> dict[str, _Task]:
        return self.task_states or {}

    @property
    def is_meant_to_run(self) -> bool:
        return self.desired_status == "run" and not self.next_allocation

    @property
    def runs(self) -> bool:
        """Whether the allocation is running, and none of its tasks is pending.

        Nomad already says "running" while only a prestart task runs, or a crashed task's sidecar.
        """
        has_waiting_task = any(each.state == "pending" for each in self.tasks.values())
        is_running = (self.desired_status, self.client_status) == ("run", "running")
        return is_running and not has_waiting_task


class _Deployment(Wire):
    job_version: int
    job_create_index: int
    status: str


class _Written(Wire):
    index: int


def read_all(nomad: Nomad, jobs: Collection[JobKey]) -> dict[JobKey, JobState | Unknown | None]:
    """Return the state of each job, or None for a job that Nomad does not have."""

    def read_one(job: JobKey) -> JobState | Unknown | None:
        try:
            return _read(nomad, job)
        except UnreachableError:
            raise
        except NomadError as error:
            return Unknown(f"cannot read job {job.id}: {tidy(str(error))}")

    return dict(zip(jobs, in_parallel(read_one, jobs), strict=True))


def _read(nomad: Nomad, job: JobKey) -> JobState | None:
    found = nomad.read(route("job", job.id, "versions"), _Versions, namespace=job.namespace)
    if found is None:
        return None
    current = found.versions[0]
    evaluations = _list(nomad, job, "evaluations", list[_Evaluation])
    versions = tuple(_version(each, evaluations) for each in found.versions)
    if current.stop:
        return JobState(current.create_index, versions)
    all_allocations = _allocations(nomad, job, current)
    running = [each for each in all_allocations if each.runs]
    starts = (task.last("Started") for each in running for task in each.tasks.values())
    # After a failed start, auto_revert adds a version and may leave the allocations as they are.
    stops = (each.job_modify_index for each in found.versions if each.stop or each.is_held)
    last_stop = max(stops, default=0)
    return JobState(
        current.create_index,
        versions,
        len(running),
        _deployment(nomad, job, current),
        _first_failure([each for each in all_allocations if each.create_index > last_stop]),
        max((each.time / 1e9 for each in starts if each), default=0.0),
    )


def allocations(nomad: Nomad, job: JobKey) -> list[Allocation]:
    found = nomad.read(route("job", job.id), _Job, namespace=job.namespace)
    return _allocations(nomad, job, found) if found else []


def _allocations(nomad: Nomad, job: JobKey, spec: _Job) -> list[Allocation]:
    """List a job's allocations without their poststop tasks, which stay pending until the end."""
    poststop = {(group.name, task) for group in spec.task_groups for task in group.poststop_tasks}

    def without_poststop(each: Allocation) -> Allocation:
        tasks = {
            name: t for name, t in each.tasks.items() if (each.task_group, name) not in poststop
        }
        return replace(each, task_states=tasks)

    return list(map(without_poststop, _list(nomad, job, "allocations", list[Allocation])))


def _first_failure(allocations: list[Allocation]) -> str:
    """Describe the task that failed first, since its failure takes the other tasks down."""
    found = []
    for name, task in (pair for each in allocations for pair in each.tasks.items()):
        if task.has_crashed and task.events:
            cause, last = task.last(*_CAUSES) or task.events[-1], task.events[-1]
            events = ", then ".join(dict.fromkeys(map(str, (cause, last))))
            found.append((cause.time, f"task {name}: {events}"))
    if not found:
        return "an allocation failed" * any(each.client_status == "failed" for each in allocations)
    # A plugin that refuses a mount may echo the volume's secrets.
    return tidy(without_plugin_text(min(found)[1]))  # guard: task-events-hide-secrets


def _version(job: _Job, evaluations: list[_Evaluation]) -> Version:
    counts = {group.name: group.count for group in job.task_groups}
    tag = job.version_tag.name if job.version_tag else ""
    maker = _version_author(job, evaluations)
    return Version(job.version, job.stop, counts, maker, tag, job.stable, job.is_held)


def _version_author(
    job: _Job, evaluations: list[_Evaluation]
) -> Literal["volward", "scale", "another", ""]:
    for each in evaluations:
        if each.job_modify_index == job.job_modify_index and each.triggered_by == "job-deregister":
            return "volward" if each.priority == job.mark else "another"
        if each.job_modify_index == job.job_modify_index and each.triggered_by == "job-scaling":
            return "scale"
    return ""


def _list(nomad: Nomad, job: JobKey, what: str, shape: type[list[T]]) -> list[T]:
    return nomad.query(route("job", job.id, what), namespace=job.namespace).parse_list(shape)


def _deployment(nomad: Nomad, job: JobKey, current: _Job) -> str:
    own = current.create_index, current.version
    found = _list(nomad, job, "deployments", list[_Deployment])
    return next((d.status for d in found if (d.job_create_index, d.job_version) == own), "")


def is_being_updated(nomad: Nomad, job: JobKey, version: int) -> bool:
    """Whether a deployment of the job is under way.

    A restart would then put every allocation on the new version at once, canaries or not.
    """
    return (
        version > 0 and _deployment(nomad, job, _read_unchanged(nomad, job, version)) in _DEPLOYING
    )


def tag(nomad: Nomad, job: JobKey, version: int) -> None:
    """Tag a job version so that Nomad does not collect the job. An existing tag is left as is."""
    if _read_unchanged(nomad, job, version).version_tag is None:
        path = route("job", job.id, "versions", f"{TAG_PREFIX}{version}", "tag")
        body = {"Version": version, "Description": "volward starts this version again"}
        nomad.send("put", path, body, namespace=job.namespace).parse(_Written)


def untag(nomad: Nomad, job: JobKey, name: str) -> None:
    path = route("job", job.id, "versions", name, "tag")
    nomad.send("delete", path, namespace=job.namespace).parse(_Written)


def stop(nomad: Nomad, job: JobKey, version: int) -> None:
    mark = _read_unchanged(nomad, job, version).mark
    path = route("job", job.id)
    nomad.send("delete", path, namespace=job.namespace, eval_priority=mark).parse(_Written)


def start(nomad: Nomad, job: JobKey, version: int, over: int, stable: Collection[int]) -> None:
    send = repeatable(nomad.send)
    for stopped in stable:
        # Only a job with auto_revert needs this, and for such a job the right was checked.
        with suppress(NomadError):
            body = {"JobID": job.id, "JobVersion": stopped, "Stable": False}
            send("put", route("job", job.id, "stable"), body, namespace=job.namespace)
    body = {"JobID": job.id, "JobVersion": version, "EnforcePriorVersion": over}
    nomad.send("put", route("job", job.id, "revert"), body, namespace=job.namespace).parse(_Written)


def scale(nomad: Nomad, job: JobKey, group: str, count: int) -> None:
    message = "as it was scaled while volward had it stopped"
    body = {"Target": {"Group": group}, "Count": count, "Message": message}
    nomad.send("put", route("job", job.id, "scale"), body, namespace=job.namespace).parse(_Written)


def _read_unchanged(nomad: Nomad, job: JobKey, version: int) -> _Job:
    found = nomad.read(route("job", job.id), _Job, namespace=job.namespace)
    if found is None or found.version != version or found.stop:
        raise NomadError(Fault.STALE, f"job {job.id} changed while volward was at work")
    return found
