"""Stopping one member of a user's job, and keeping Nomad from replacing it meanwhile."""

from collections.abc import Collection, Iterator

from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError, UnreachableError
from volward.cluster.jobs import Allocation, allocations
from volward.cluster.wire import Json, Wire, WireConstraint
from volward.model import hold
from volward.model.copy_job import JobKey
from volward.model.errors import Fault
from volward.model.usage import Member, split_index
from volward.model.volume import Constraint

# Without a deployment, the held version is never stable, is never reverted, and has no canaries.
# With a revert or canaries, Nomad would replace the member from the version before.
_NO_DEPLOYMENT = {"MaxParallel": 0, "Canary": 0, "AutoPromote": False}

_NO_CHECKS = (b"", b"null")


class _Check(Wire):
    check: str
    mode: str
    status: str


class _Written(Wire):
    index: int


def set_hold(nomad: Nomad, job: JobKey, version: int, member: Member) -> None:
    spec = _spec_at(nomad, job, version)
    added = [WireConstraint.encode(each) for each in hold.constraints(member)]
    spec["Constraints"] = [*(spec.get("Constraints") or ()), *added]
    for group in spec["TaskGroups"]:
        group["Update"] = group.get("Update") and group["Update"] | _NO_DEPLOYMENT
    _register(nomad, job, spec, _submission(nomad, job, version))


def lift_hold(nomad: Nomad, job: JobKey, version: int, over: int) -> None:
    """Remove the hold from a job, and keep whatever somebody else has changed since.

    `version` is the job's version before the hold, and `over` is its current version.
    """
    spec = _spec_at(nomad, job, over)
    written = [(each, _constraint(each)) for each in spec.get("Constraints") or ()]
    holds = hold.among([constraint for _, constraint in written])
    spec["Constraints"] = [each for each, constraint in written if constraint not in holds] or None
    versions = nomad.query(route("job", job.id, "versions"), namespace=job.namespace).parse(Json)
    earlier = (each for each in versions["Versions"] if each["Version"] == version)
    updates = {g["Name"]: g.get("Update") for each in earlier for g in each["TaskGroups"]}
    for group in spec["TaskGroups"]:
        now, before = group.get("Update"), updates.get(group["Name"])
        if now and before and not now["MaxParallel"]:
            group["Update"] = now | {key: before[key] for key in _NO_DEPLOYMENT}
    _register(nomad, job, spec, _submission(nomad, job, over) or _submission(nomad, job, version))


def stop(nomad: Nomad, job: JobKey, allocation_ids: Collection[str]) -> None:
    for each in allocation_ids:
        path = route("allocation", each, "stop")
        nomad.send("put", path, namespace=job.namespace).parse(_Written)


def require_others_healthy(nomad: Nomad, job: JobKey, member: Member) -> None:
    """Raise WAITING unless every other member is healthy, or this member is down already."""
    present = [each for each in allocations(nomad, job) if each.is_meant_to_run]
    own = [e for e in present if member.runs_as(split_index(e.name)[1], e.node_id, e.task_group)]
    others = (each for each in present if each not in own) if any(e.runs for e in own) else ()
    for each in others:
        if trouble := next(_troubles(nomad, job, each), ""):  # guard: others-must-be-healthy
            raise NomadError(Fault.WAITING, f"its allocation {each.id[:8]} {trouble}")


def _troubles(nomad: Nomad, job: JobKey, allocation: Allocation) -> Iterator[str]:
    """Yield each reason why an allocation is not healthy now.

    A deployment judges an allocation only once, so its node is asked for the current checks.
    """
    if not allocation.runs:
        yield "is not running"
    if allocation.deployment_status and not allocation.deployment_status.healthy:
        yield "has not been found healthy"
    try:
        path = route("client", "allocation", allocation.id, "checks")
        reply = nomad.send("get", path, namespace=job.namespace)
    except NomadError as error:
        if isinstance(error, UnreachableError):
            raise
        yield f"is on a node that does not tell of its checks ({error})"
        return
    checks = {} if reply.body.strip() in _NO_CHECKS else reply.parse(dict[str, _Check])
    for each in checks.values():
        if each.mode == "healthiness" and each.status != "success":
            yield f"does not pass its check {each.check}"


def _constraint(written: Json) -> Constraint:
    return Constraint(written["LTarget"], written["Operand"], written["RTarget"])


def _spec_at(nomad: Nomad, job: JobKey, version: int) -> Json:
    spec = nomad.read(route("job", job.id), Json, namespace=job.namespace)
    if spec is None or spec["Version"] != version:
        raise NomadError(Fault.STALE, f"job {job.id} changed while volward was at work")
    return spec


def _submission(nomad: Nomad, job: JobKey, version: int) -> Json | None:
    """Return the source and the variables that this version was submitted with."""
    path = route("job", job.id, "submission")
    return nomad.read(path, Json, namespace=job.namespace, version=str(version))


def _register(nomad: Nomad, job: JobKey, spec: Json, submission: Json | None) -> None:
    body = {
        "Job": spec | {"VersionTag": None, "Stable": False},
        "Submission": submission,
        "EnforceIndex": True,
        "JobModifyIndex": spec["JobModifyIndex"],
    }
    nomad.send("put", "jobs", body, namespace=job.namespace).parse(_Written)
