"""Whether Nomad Enterprise would start a job again: its Sentinel policies and its quotas.

A registration reaches them only when it is carried out. A job's plan has both, and stores nothing.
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
    """Raise DENIED if the token may not ask, and REFUSED if the job would not come back."""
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
        why = f"Nomad would not take it again: {text}"
        raise NomadError(Fault.REFUSED, _NO_IDENTITIES if "UUID must be" in text else why) from None
    if exhausted := _exhausted_quota(nomad, job, spec):  # guard: quota-is-vetted
        raise NomadError(Fault.REFUSED, f"its namespace's quota has no room for it: {exhausted}")


def _is_enterprise(nomad: Nomad) -> bool:
    """Any token gets this route's refusal from the other edition."""
    try:
        nomad.send("get", "sentinel/policies")
    except NomadError as error:
        if isinstance(error, UnreachableError) or error.fault is Fault.PASSING:
            raise
        return _NOT_ENTERPRISE not in str(error)
    return True


def _is_a_refusal(error: NomadError) -> bool:
    """A Sentinel policy's words are its author's, so they come as a 500 of no known kind."""
    return error.fault is Fault.REFUSED or str(error).startswith("HTTP 500 ")


def _exhausted_quota(nomad: Nomad, job: JobKey, spec: Json) -> str:
    """A job keeps running over a quota that was lowered, but would not be placed again."""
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
    """With no override of a soft-mandatory policy, since a revert has none."""
    path = route("job", job.id, "plan")
    return nomad.send("put", path, {"Job": spec}, namespace=job.namespace).parse(_Plan)
