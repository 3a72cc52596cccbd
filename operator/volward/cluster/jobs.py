"""Stopping a user's job, and starting it again as it was."""

from collections.abc import Collection
from contextlib import suppress
from typing import Literal, TypeVar

from volward.cluster.client import Nomad, in_parallel, route
from volward.cluster.errors import NomadError, UnreachableError, tidy
from volward.cluster.wire import Wire
from volward.model.copy_job import JobKey
from volward.model.errors import Fault
from volward.model.live import Unknown
from volward.model.restart import TAG_PREFIX, JobState, Version

T = TypeVar("T")
# A stop has no check-and-set and no author. The priority of its evaluation tells volward's own.
_MARKS = 97, 96
_DEPLOYING = ("initializing", "pending", "running", "paused", "blocked", "unblocking")


class _Tag(Wire):
    name: str


class _Group(Wire):
    name: str
    count: int


class _Job(Wire):
    version: int
    create_index: int
    job_modify_index: int
    priority: int
    stop: bool
    stable: bool
    task_groups: list[_Group]
    version_tag: _Tag | None = None

    @property
    def mark(self) -> int:
        return next(each for each in _MARKS if each != self.priority)


class _Versions(Wire):
    versions: list[_Job]  # the newest first


class _Evaluation(Wire):
    triggered_by: str
    priority: int
    job_modify_index: int = 0


class _Allocation(Wire):
    client_status: str
    desired_status: str


class _Deployment(Wire):
    job_version: int
    job_create_index: int
    status: str


class _Written(Wire):
    index: int


def read_all(nomad: Nomad, jobs: Collection[JobKey]) -> dict[JobKey, JobState | Unknown | None]:
    """None is a job that Nomad does not have."""

    def one(job: JobKey) -> JobState | Unknown | None:
        try:
            return _read(nomad, job)
        except UnreachableError:
            raise
        except NomadError as error:
            return Unknown(f"cannot read job {job.id}: {tidy(str(error))}")

    return dict(zip(jobs, in_parallel(one, jobs), strict=True))


def _read(nomad: Nomad, job: JobKey) -> JobState | None:
    found = nomad.read(route("job", job.id, "versions"), _Versions, namespace=job.namespace)
    if found is None:
        return None
    current = found.versions[0]
    evaluations = _list(nomad, job, "evaluations", list[_Evaluation])
    versions = tuple(_version(each, evaluations) for each in found.versions)
    if current.stop:
        return JobState(current.create_index, versions)
    allocations = _list(nomad, job, "allocations", list[_Allocation])
    running = sum((a.desired_status, a.client_status) == ("run", "running") for a in allocations)
    return JobState(current.create_index, versions, running, _deployment(nomad, job, current))


def _version(job: _Job, evaluations: list[_Evaluation]) -> Version:
    counts = {group.name: group.count for group in job.task_groups}
    tag = job.version_tag.name if job.version_tag else ""
    return Version(job.version, job.stop, counts, _maker(job, evaluations), tag, job.stable)


def _maker(job: _Job, evaluations: list[_Evaluation]) -> Literal["volward", "scale", "another", ""]:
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
    """A restart would put every allocation on the new version at once, canaries or not."""
    return version > 0 and _deployment(nomad, job, _still_at(nomad, job, version)) in _DEPLOYING


def tag(nomad: Nomad, job: JobKey, version: int) -> None:
    """A tag keeps Nomad from collecting the job. One that it has will do, and must stay."""
    if _still_at(nomad, job, version).version_tag is None:
        path = route("job", job.id, "versions", f"{TAG_PREFIX}{version}", "tag")
        body = {"Version": version, "Description": "volward starts this version again"}
        nomad.send("put", path, body, namespace=job.namespace).parse(_Written)


def untag(nomad: Nomad, job: JobKey, name: str) -> None:
    path = route("job", job.id, "versions", name, "tag")
    nomad.send("delete", path, namespace=job.namespace).parse(_Written)


def stop(nomad: Nomad, job: JobKey, version: int) -> None:
    mark = _still_at(nomad, job, version).mark
    path = route("job", job.id)
    nomad.send("delete", path, namespace=job.namespace, eval_priority=mark).parse(_Written)


def start(nomad: Nomad, job: JobKey, version: int, over: int, stable: Collection[int]) -> None:
    for stopped in stable:
        # Only a job with auto_revert needs this, and for such a one the right was checked.
        with suppress(NomadError):
            body = {"JobID": job.id, "JobVersion": stopped, "Stable": False}
            nomad.send("put", route("job", job.id, "stable"), body, namespace=job.namespace)
    body = {"JobID": job.id, "JobVersion": version, "EnforcePriorVersion": over}
    nomad.send("put", route("job", job.id, "revert"), body, namespace=job.namespace).parse(_Written)


def scale(nomad: Nomad, job: JobKey, group: str, count: int) -> None:
    message = "as it was scaled while volward had it stopped"
    body = {"Target": {"Group": group}, "Count": count, "Message": message}
    nomad.send("put", route("job", job.id, "scale"), body, namespace=job.namespace).parse(_Written)


def _still_at(nomad: Nomad, job: JobKey, version: int) -> _Job:
    found = nomad.read(route("job", job.id), _Job, namespace=job.namespace)
    if found is None or found.version != version or found.stop:
        raise NomadError(Fault.STALE, f"job {job.id} changed while volward was at work")
    return found
