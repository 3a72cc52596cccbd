"""Whether the token can start a job again, found out before the job is stopped.

A stop needs fewer rights than a start. So each call is sent in a form that Nomad refuses after it
has checked the rights, and that can change nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from volward.cluster import job_enterprise, jobs
from volward.cluster.answers import unwrapped
from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError, UnreachableError, tidy
from volward.cluster.wire import Json, Wire
from volward.model.copy_job import JobKey
from volward.model.errors import Fault
from volward.model.spelling import matches

_NO_VERSION = 2**62
_NO_JOB = "volward check"  # no job's ID has a space
_NO_TASK = "volward/check"  # no task's name has a slash
_NO_INDEX = 1  # Raft has used this index before any job can exist


class _Rule(Wire):
    name: str
    capabilities: list[str] | None = None


class _Rules(Wire):
    namespaces: list[_Rule] | None = None
    host_volumes: list[_Rule] | None = None


class _Policy(Wire, rename={"name": "Name", "rules": "RulesJSON"}):
    name: str
    rules: _Rules | None = None  # not in lists


def vet(nomad: Nomad, job: JobKey, *, rolls: bool = False) -> None:
    """Raise DENIED if the token lacks a right to restart the job, REFUSED if Nomad rejects it."""
    spec = nomad.read(route("job", job.id), Json, namespace=job.namespace)
    if spec is None:
        raise NomadError(Fault.STALE, f"job {job.id} is gone")
    lacking = [name for name, call in _probes(job, spec) if _answer(nomad, job, *call) is None]
    # A start is a registration, with all its checks. Narrow rights can try only some checks.
    body = {"Job": spec, "EnforceIndex": True, "JobModifyIndex": _NO_INDEX}
    answer = _answer(nomad, job, "put", "jobs", body)
    if answer is None:  # guard: mounts-are-vetted
        lacking += ["submit-job"] * rolls + _lacking_for_mounts(nomad, job.namespace, spec)
    elif "Enforcing job modify index" not in answer:
        why = f"Nomad would refuse to start the job again: {tidy(answer)}"
        raise NomadError(Fault.REFUSED, why)
    if rolls and not _may_stop_allocations(nomad, job):  # guard: member-stop-is-vetted
        lacking.append("alloc-lifecycle")
    if lacking:
        raise NomadError(Fault.DENIED, f"the token lacks {', '.join(lacking)}")
    job_enterprise.vet(nomad, job, spec)


def _may_stop_allocations(nomad: Nomad, job: JobKey) -> bool:
    """Test for alloc-lifecycle, by a signal to a task whose name no job can have."""
    for each in [each for each in jobs.allocations(nomad, job) if each.runs][:1]:
        path = route("client", "allocation", each.id, "signal")
        try:
            nomad.send(
                "put", path, {"Task": _NO_TASK, "Signal": "SIGCONT"}, namespace=job.namespace
            )
        except NomadError as error:
            if isinstance(error, UnreachableError):
                raise
            return error.fault is not Fault.DENIED
    return True


def _probes(job: JobKey, spec: Json) -> Iterator[tuple[str, tuple[str, str, object]]]:
    version = {"JobID": job.id, "JobVersion": _NO_VERSION}
    tag = route("job", job.id, "versions", "volward-check", "tag")
    yield "deregister-job", ("delete", route("job", _NO_JOB), None)
    yield "revert-job", ("put", route("job", job.id, "revert"), version)
    yield "tag-job-version", ("put", tag, {"Version": _NO_VERSION})
    if any((group.get("Update") or {}).get("AutoRevert") for group in spec["TaskGroups"]):
        yield "stable-job", ("put", route("job", job.id, "stable"), version)


def _answer(nomad: Nomad, job: JobKey, method: str, path: str, body: object) -> str | None:
    """Send a harmless call. Return Nomad's error text, "" on success, or None if it is denied."""
    try:
        nomad.send(method, path, body, namespace=job.namespace)
    except NomadError as error:
        text = unwrapped(str(error))
        if error.fault is Fault.DENIED:
            return None
        if text == "Job must be specified":  # guard: no-tags-no-stop
            message = "before Nomad 1.9, nothing keeps a stopped job from being collected"
            raise NomadError(Fault.REFUSED, message) from None
        is_a_verdict = error.status and error.fault not in (Fault.PASSING, Fault.UNCLEAR)
        if isinstance(error, UnreachableError) or not (is_a_verdict or path == "jobs"):
            raise
        return text
    return ""


def _lacking_for_mounts(nomad: Nomad, namespace: str, spec: Json) -> list[str]:
    """Return the capabilities that the token lacks to mount the job's volumes.

    No harmless call tests these rights, so the token's own policies are read.
    """
    try:
        listed = nomad.query("acl/policy/self").parse_list(list[_Policy])
    except NomadError as error:
        if error.fault is not Fault.DENIED:
            raise
        # An older Nomad takes "self" for a policy's name. It has no narrow rights either.
        return ["submit-job or the right to mount the job's volumes"]
    policies = (nomad.read(route("acl", "policy", each.name), _Policy) for each in listed)
    rules = [each.rules for each in policies if each and each.rules]
    in_namespace = _granted(namespace, [r for each in rules for r in each.namespaces or ()])
    on_hosts = [rule for each in rules for rule in each.host_volumes or ()]
    lacking: list[str] = []
    for group in spec["TaskGroups"]:
        for volume in (group.get("Volumes") or {}).values():
            if volume["Type"] == "csi":
                lacking += {"csi-mount-volume"} - in_namespace
            elif not _granted(volume["Source"], on_hosts) & _mount_capabilities(group, volume):
                lacking.append(f"mount-readwrite on host_volume {volume['Source']}")
        if any(task.get("CSIPluginConfig") for task in group["Tasks"]):
            lacking += {"csi-register-plugin"} - in_namespace
    return list(dict.fromkeys(lacking))


def _mount_capabilities(group: Json, volume: Mapping[str, Any]) -> set[str]:
    """Return the capabilities, any one of which lets a group mount this host volume."""
    mounts = (each for task in group["Tasks"] for each in task.get("VolumeMounts") or ())
    writes = not volume["ReadOnly"] or any(m["PropagationMode"] == "bidirectional" for m in mounts)
    return {"mount-readwrite"} if writes else {"mount-readwrite", "mount-readonly"}


def _granted(name: str, rules: list[_Rule]) -> set[str]:
    """Return the capabilities on a name. As in Nomad, an exact rule wins, then the closest glob."""
    globs = {r.name for r in rules if matches(name, r.name)}
    best = min(globs, key=lambda g: (g != name, g.count("*") - len(g), g), default=None)
    granted = {each for rule in rules if rule.name == best for each in rule.capabilities or ()}
    return set() if "deny" in granted else granted
