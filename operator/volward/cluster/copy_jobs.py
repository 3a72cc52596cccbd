"""Starting and ending copy jobs, and the key that two of them share."""

import secrets

from volward.cluster import copy_spec
from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError
from volward.cluster.variables import Variables
from volward.cluster.wire import Wire
from volward.model.copy_job import COPY_PREFIX, CopyJob, JobKey
from volward.model.errors import Fault


class _Answer(Wire):
    job_modify_index: int


def vet(nomad: Nomad, namespace: str) -> None:
    """Raises if the token may not submit jobs there. Nomad stores nothing of a job's plan."""
    name = f"{COPY_PREFIX}check"
    task = {"Name": name, "Driver": "docker", "Config": {"image": name}}
    job = {"ID": name, "Type": "batch", "TaskGroups": [{"Name": name, "Tasks": [task]}]}
    try:
        nomad.send("put", route("job", name, "plan"), {"Job": job}, namespace=namespace)
    except NomadError as error:
        if error.fault is Fault.DENIED:  # of anything else, the real job will tell
            raise


def start(nomad: Nomad, job: CopyJob) -> None:
    if job.source is None or job.target is None:
        _give_key(nomad, job)
    body = {"Job": copy_spec.encode(job), "EnforceIndex": True, "JobModifyIndex": 0}
    nomad.send("put", "jobs", body, namespace=job.key.namespace).parse(_Answer)


def stop(nomad: Nomad, job: JobKey) -> None:
    nomad.send("delete", route("job", job.id), namespace=job.namespace)


def purge(nomad: Nomad, job: JobKey, *, has_key: bool) -> None:
    """Only for one that has ended: a purge hides allocations whose tasks still run."""
    nomad.send("delete", route("job", job.id), namespace=job.namespace, purge="true")
    if has_key:
        _keys(nomad, job).delete(copy_spec.key_path(job))


def _give_key(nomad: Nomad, job: CopyJob) -> None:
    """It is made for this one run, and is in no job's specification."""
    if _key_of(nomad, job.key):
        return
    key = _key_of(nomad, job.server) if job.server else secrets.token_hex(32)
    if not key:
        raise NomadError(Fault.STALE, "the key of the job that serves the source is gone")
    _keys(nomad, job.key).write(copy_spec.key_path(job.key), {copy_spec.KEY_ITEM: key}, expected=0)


def _key_of(nomad: Nomad, job: JobKey) -> str:
    found = _keys(nomad, job).read(copy_spec.key_path(job))
    return found.item(copy_spec.KEY_ITEM) if found else ""


def _keys(nomad: Nomad, job: JobKey) -> Variables:
    return Variables(nomad, job.namespace, "")
