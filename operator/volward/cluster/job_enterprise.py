"""Whether Nomad Enterprise's Sentinel policies and quotas would let a job start again.

Only a real registration reaches these checks. A job plan makes both, and stores nothing.
"""

from volward.cluster.answers import unwrapped
from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError, UnreachableError, tidy
from volward.cluster.wire import Json, Wire
from volward.model.copy_job import JobKey
from volward.model.errors import Fault

_NOT_ENTERPRISE = "Nomad Enterprise only endpoint"
_NO_IDENTITIES = (
    "Sentinel could refuse its start, and before Nomad 2.0.4 only an ACL token can ask that. "
    "Give volward one: in its job, as the item nomad_token of the Variable"
)


class _Failure(Wire):
    quota_exhausted: list[str] | None = None


class _Plan(Wire, rename={"failures": "FailedTGAllocs"}):
    failures: dict[str, _Failure] | None = None


def vet(nomad: Nomad, job: JobKey, spec: Json) -> None:
    """Raise DENIED if the token may not plan the job, and REFUSED if it could not start again."""
    if not _is_enterprise(nomad):
        return
    try:
        _plan(nomad, job, spec)
    except NomadError as error:
        if error.fault is Fault.DENIED:
            raise NomadError(Fault.DENIED, "the token lacks plan-job") from None
        if not _is_a_refusal(error):
            raise
        text = tidy(unwrapped(str(error)))
        why = f"Nomad would refuse to start the job again: {text}"
        raise NomadError(Fault.REFUSED, _NO_IDENTITIES if "UUID must be" in text else why) from None
    if exhausted := _exhausted_quota(nomad, job, spec):  # guard: quota-is-vetted
        raise NomadError(Fault.REFUSED, f"its namespace's quota has no room for it: {exhausted}")


def _is_enterprise(nomad: Nomad) -> bool:
    """Whether Nomad is Enterprise. The community edition refuses Sentinel's route to any token."""
    try:
        nomad.send("get", "sentinel/policies")
    except NomadError as error:
        if isinstance(error, UnreachableError) or error.fault is Fault.PASSING:
            raise
        return _NOT_ENTERPRISE not in str(error)
    return True


def _is_a_refusal(error: NomadError) -> bool:
    """Whether Nomad refused a plan. A Sentinel policy's refusal is a 500 in its author's words."""
    return error.fault is Fault.REFUSED or str(error).startswith("HTTP 500 ")


def _exhausted_quota(nomad: Nomad, job: JobKey, spec: Json) -> str:
    """Return the quota limits that would keep the job from being placed again, or "".

    A job keeps running when its quota is lowered, so only a restart shows the lack.
    """
    if spec["Type"] not in ("service", "system"):
        return ""
    try:
        failures = _plan(nomad, job, _placed_anew(spec)).failures or {}
    except NomadError as error:
        if not _is_a_refusal(error):
            raise
        return ""  # Sentinel has taken the job itself, and refuses only this edit of it
    return ", ".join(each for group in failures.values() for each in group.quota_exhausted or ())


def _placed_anew(spec: Json) -> Json:
    """Return an edit of the job that replaces its allocations, with no canary beside them."""
    no_canary = {"Canary": 0, "AutoPromote": False}
    groups = [
        g | {"Update": g.get("Update") and g["Update"] | no_canary} for g in spec["TaskGroups"]
    ]
    return spec | {"Meta": (spec.get("Meta") or {}) | {"volward": "check"}, "TaskGroups": groups}


def _plan(nomad: Nomad, job: JobKey, spec: Json) -> _Plan:
    """Plan a job without overriding soft-mandatory policies, since a revert cannot either."""
    path = route("job", job.id, "plan")
    return nomad.send("put", path, {"Job": spec}, namespace=job.namespace).parse(_Plan)
