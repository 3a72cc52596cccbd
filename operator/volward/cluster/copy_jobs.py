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
    items = _login(nomad, job.image) if job.image.auth else {}
    if job.uses_tunnel:
        items[copy_spec.KEY_ITEM] = _key_for(nomad, job)
    if job.order:
        told = job.order, _credentials(nomad, job.order.repository), job.signal
        items |= zip(copy_spec.ORDER_ITEMS, map(_encoded, told), strict=True)
    if items:
        _variables(nomad, job.key).write(copy_spec.variable_path(job.key), items)
    body = {"Job": copy_spec.encode(job), "EnforceIndex": True, "JobModifyIndex": 0}
    nomad.send("put", "jobs", body, namespace=job.key.namespace).parse(_Answer)


def signal(nomad: Nomad, job: JobKey, told: Signal) -> None:
    """Nomad hands the job a new file as soon as its Variable changes."""
    variables, path = _variables(nomad, job), copy_spec.variable_path(job)
    found = variables.read(path)
    if not (found and found.items):
        raise NomadError(Fault.REFUSED, f"the Variable of job {job.id} is gone")
    variables.write(path, found.items | {copy_spec.SIGNAL: _encoded(told)}, found.modify_index)


def stop(nomad: Nomad, job: JobKey) -> None:
    nomad.send("delete", route("job", job.id), namespace=job.namespace)


def purge(nomad: Nomad, job: JobKey, *, has_variable: bool) -> None:
    """Only for one that has ended: a purge hides allocations whose tasks still run."""
    nomad.send("delete", route("job", job.id), namespace=job.namespace, purge="true")
    if has_variable:
        _variables(nomad, job).delete(copy_spec.variable_path(job))


def _login(nomad: Nomad, image: Image) -> Items:
    """Read the registry's login, which the job gets in a Variable that it alone can read."""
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
    """Read restic's environment, which the job gets in a Variable that it alone can read."""
    found = Variables(nomad, repository.namespace, "").read(repository.credentials)
    items = (found and found.items) or {}
    if not any(name.startswith("RESTIC_PASSWORD") for name in items):
        where = f"Variable {repository.credentials} in namespace {repository.namespace}"
        lack = f"{where} has no item RESTIC_PASSWORD" if found else f"there is no {where}"
        raise NomadError(Fault.REFUSED, f"the credentials are missing: {lack}")
    return items


def _encoded(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _key_for(nomad: Nomad, job: CopyJob) -> str:
    """The key is made for this one run, and is in no job's specification."""
    key = _key_of(nomad, job.server or job.key)
    if job.server and not key:
        raise NomadError(Fault.STALE, "the key of the job that serves the source is gone")
    return key or secrets.token_hex(32)


def _key_of(nomad: Nomad, job: JobKey) -> str:
    found = _variables(nomad, job).read(copy_spec.variable_path(job))
    return found.item(copy_spec.KEY_ITEM) if found else ""


def _variables(nomad: Nomad, job: JobKey) -> Variables:
    return Variables(nomad, job.namespace, "")
