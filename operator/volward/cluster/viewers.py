"""Asks Nomad whether somebody else's token, or no token, could run `volward status`."""

import re
from collections.abc import Iterator

from msgspec import field

from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError, UnreachableError
from volward.cluster.variables import Variables
from volward.cluster.wire import Wire
from volward.model.errors import Fault

ANONYMOUS = ""
_READ_BY_STATUS = ("status", "source", "freeze", "ledger/0")
_TIMEOUT = 3.0  # a viewer waits, and holds one of the few threads that serve the page


class _PathRule(Wire):
    path_spec: str
    capabilities: list[str] | None = None


class _VariableRules(Wire):
    paths: list[_PathRule] | None = None


class _NamespaceRule(Wire):
    name: str
    variables: _VariableRules | None = None


class _Rules(Wire):
    namespaces: list[_NamespaceRule] | None = None


class _Policy(Wire):
    rules: _Rules | None = field(default=None, name="RulesJSON")


def could_run_status(variables: Variables, token: str) -> bool:
    """Whether a token may read what `status` reads. Raises if Nomad cannot be asked."""
    paths = [variables.path(each) for each in _READ_BY_STATUS]
    if token == ANONYMOUS and variables.nomad.is_on_task_socket:
        return _anonymous_may_read(variables.nomad, variables.namespace, paths)
    return all(_may_read(variables, path, token) for path in paths)


def _may_read(variables: Variables, path: str, token: str) -> bool:
    try:
        return _is_allowed(variables, path, {"X-Nomad-Token": token.encode()})
    except UnreachableError:
        raise
    except NomadError:
        # Nomad answers some bad tokens with a 500. That is an outage only if the loop gets it too.
        _is_allowed(variables, path, {})
        return False  # guard: bad-token-is-no-outage


def _is_allowed(variables: Variables, path: str, headers: dict[str, bytes]) -> bool:
    """Whether a Variable may be read. A 404 is a yes, since Nomad checks the token first."""
    try:
        reply = variables.nomad.send(
            "get", f"var/{path}", timeout=_TIMEOUT, headers=headers, namespace=variables.namespace
        )
    except NomadError as error:
        if error.status != 404 and error.fault is not Fault.DENIED:
            raise
        return error.status == 404
    reply.parse(Wire)  # a proxy's empty 200 grants nothing
    return True


def _anonymous_may_read(nomad: Nomad, namespace: str, paths: list[str]) -> bool:
    """Judge by the anonymous policy, since a task's socket refuses any request without a token."""
    try:
        policy = nomad.send("get", "acl/policy/anonymous", timeout=_TIMEOUT).parse(_Policy)
    except NomadError as error:
        if error.status not in (400, 404) and error.fault is not Fault.DENIED:
            raise
        return error.status == 400 and "ACL support disabled" in str(error)
    return all(_grants_read(policy, f"{namespace}\0{path}") for path in paths)


def _grants_read(policy: _Policy, target: str) -> bool:
    """Whether a policy allows a read. As in Nomad, the closest rules decide, and must all agree."""
    matching = list(_matching_rules(policy, target))
    least = min((distance for distance, _ in matching), default=0)
    closest = [allowed for distance, allowed in matching if distance == least]
    return bool(closest) and all("read" in each and "deny" not in each for each in closest)


def _matching_rules(policy: _Policy, target: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each matching rule's distance, the characters its wildcards cover, and capabilities."""
    for namespace in (policy.rules and policy.rules.namespaces) or ():
        for rule in (namespace.variables and namespace.variables.paths) or ():
            literals = f"{namespace.name}\0{rule.path_spec}".split("*")
            if re.fullmatch(".*".join(map(re.escape, literals)), target):
                distance = len(target) - sum(map(len, literals)) if len(literals) > 1 else -1
                yield distance, rule.capabilities or []
