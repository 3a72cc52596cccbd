"""Starting and ending copy jobs, and the Variable that holds a job's secrets."""

import secrets

import msgspec

from volward.cluster import copy_spec
from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError
from volward.cluster.variables import Items, Variables
from volward.cluster.wire import Wire
from volward.model.backup import Repository
from volward.model.backup_order import Signal
from volward.model.copy_job import COPY_PREFIX, CopyJob, Image, JobKey
from volward.model.errors import Fault


class _Answer(Wire):
    job_modify_index: int


def vet(nomad: Nomad, namespace: str) -> None:
    """Raise if the token may not submit jobs in a namespace. A job plan stores nothing."""
    name = f"{COPY_PREFIX}check"
    task = {"Name": name, "Driver": "docker", "Config": {"image": name}}
    job = {"ID": name, "Type": "batch", "TaskGroups": [{"Name": name, "Tasks": [task]}]}
    try:
        nomad.send("put", route("job", name, "plan"), {"Job": job}, namespace=namespace)
    except NomadError as error:
        if error.fault is Fault.DENIED:  # the real job will report any other fault
            raise


def start(nomad: Nomad, job: CopyJob) -> None:
    items = _login(nomad, job.image) if job.image.auth else {}
    if job.uses_tunnel:
        items[copy_spec.KEY_ITEM] = _tunnel_key(nomad, job)
    if job.order:
        values = job.order, _credentials(nomad, job.order.repository), job.signal
        items |= zip(copy_spec.ORDER_ITEMS, map(_encoded, values), strict=True)
    if items:
        _variables(nomad, job.key).write(copy_spec.variable_path(job.key), items)
    body = {"Job": copy_spec.encode(job), "EnforceIndex": True, "JobModifyIndex": 0}
    nomad.send("put", "jobs", body, namespace=job.key.namespace).parse(_Answer)


def signal(nomad: Nomad, job: JobKey, told: Signal) -> None:
    """Write a signal to a job's Variable. Nomad renders it into the job's file at once."""
    variables, path = _variables(nomad, job), copy_spec.variable_path(job)
    found = variables.read(path)
    if not (found and found.items):
        raise NomadError(Fault.REFUSED, f"the Variable of job {job.id} is gone")
    variables.write(path, found.items | {copy_spec.SIGNAL: _encoded(told)}, found.modify_index)


def stop(nomad: Nomad, job: JobKey) -> None:
    nomad.send("delete", route("job", job.id), namespace=job.namespace)


def purge(nomad: Nomad, job: JobKey, *, has_variable: bool) -> None:
    """Purge a copy job, which must have ended: a purge hides allocations that still run."""
    nomad.send("delete", route("job", job.id), namespace=job.namespace, purge="true")
    if has_variable:
        _variables(nomad, job).delete(copy_spec.variable_path(job))


def _login(nomad: Nomad, image: Image) -> Items:
    """Read the registry login, which is passed on in a Variable that only the job can read."""
    found = Variables(nomad, image.auth_namespace, "").read(image.auth)
    login = {name: found.item(name) if found else "" for name in copy_spec.LOGIN_ITEMS}
    if not all(login.values()):
        raise NomadError(
            Fault.REFUSED,
            f"--copy-image-auth needs the items {' and '.join(login)} "
            f"in Variable {image.auth} of namespace {image.auth_namespace}",
        )
    return login


def _credentials(nomad: Nomad, repository: Repository) -> Items:
    """Read restic's environment, which is passed on in a Variable that only the job can read."""
    found = Variables(nomad, repository.namespace, "").read(repository.credentials)
    items = (found and found.items) or {}
    if not any(name.startswith("RESTIC_PASSWORD") for name in items):
        where = f"Variable {repository.credentials} in namespace {repository.namespace}"
        lack = f"{where} has no item RESTIC_PASSWORD" if found else f"there is no {where}"
        raise NomadError(Fault.REFUSED, f"the credentials are missing: {lack}")
    return items


def _encoded(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _tunnel_key(nomad: Nomad, job: CopyJob) -> str:
    """Return the tunnel's key, which is made for one copy and is in no job specification."""
    key = _stored_key(nomad, job.server or job.key)
    if job.server and not key:
        raise NomadError(Fault.STALE, "the key of the job that serves the source is gone")
    return key or secrets.token_hex(32)


def _stored_key(nomad: Nomad, job: JobKey) -> str:
    found = _variables(nomad, job).read(copy_spec.variable_path(job))
    return found.item(copy_spec.KEY_ITEM) if found else ""


def _variables(nomad: Nomad, job: JobKey) -> Variables:
    return Variables(nomad, job.namespace, "")
