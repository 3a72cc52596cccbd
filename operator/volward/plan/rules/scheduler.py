"""Whether Nomad's scheduler would put a task group on a node, volumes and resources apart.

A constraint that cannot be judged exactly here counts as met, so no node is ruled out wrongly.
"""

import operator
import re
from collections.abc import Iterable

from volward.model.live import Node
from volward.model.usage import Group, Job
from volward.model.volume import Constraint

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
# Go's regular expressions and Python's agree on these characters.
_PLAIN_PATTERN = re.compile(r"\^?(?:[A-Za-z0-9_|-]|\.\*?)*\$?")


def can_run_on(job: Job, group: Group, node: Node) -> bool:
    """Whether the node takes new allocations, and nothing in the job rules the node out."""
    return node.ready and node.eligible and not mismatch(job, group, node)


def mismatch(job: Job, group: Group, node: Node) -> str:
    """Say what in the job rules the node out, as the end of a sentence about the node."""
    if job.node_pool not in ("all", node.pool):
        return f"is not in the job's node pool {job.node_pool}"
    if not any(_matches_glob(each, node.datacenter) for each in job.datacenters):
        return f"is in datacenter {node.datacenter}, which the job does not name"
    for constraint in (*job.constraints, *group.constraints):
        if _is_met(constraint, node) is False:
            return f"does not meet the job's constraint {constraint}"
    if missing := group.drivers - node.drivers:
        return f"has no healthy {min(missing)} driver"
    return ""


def meets(node: Node, constraints: Iterable[Constraint]) -> bool | None:
    """Whether the node meets all these constraints, or None if only Nomad can tell."""
    verdicts = {_is_met(each, node) for each in constraints}
    return False if False in verdicts else None if None in verdicts else True


def needs_distinct_hosts(job: Job, group: Group) -> bool:
    constraints = (*job.constraints, *group.constraints)
    return any(c.operator == "distinct_hosts" and c.value in ("", "true") for c in constraints)


def _matches_glob(pattern: str, text: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text) is not None


def _is_met(constraint: Constraint, node: Node) -> bool | None:
    if "bytesfree" in constraint.attribute + constraint.value:
        return None  # it changes all the time, so a Node does not keep it
    left, right = _resolve(constraint.attribute, node), _resolve(constraint.value, node)
    match constraint.operator:
        case "is_set":
            return left is not None
        case "is_not_set":
            return left is None
        case "!=" | "not":
            return (left or "") != (right or "")
        case "distinct_hosts" | "distinct_property":
            return None
    return left is not None and right is not None and _compare(left, constraint.operator, right)


def _compare(left: str, comparison: str, right: str) -> bool | None:
    match comparison:
        case "=" | "==" | "is":
            return left == right
        case "set_contains" | "set_contains_all":
            return _items(right) <= _items(left)
        case "set_contains_any":
            return bool(_items(right) & _items(left))
        case "regexp" if _PLAIN_PATTERN.fullmatch(right):
            return re.search(right, left) is not None
    if comparison in _ORDERS and _INTEGER.fullmatch(left) and _INTEGER.fullmatch(right):
        return bool(_ORDERS[comparison](int(left), int(right)))
    return None


def _items(text: str) -> set[str]:
    return {each.strip() for each in text.split(",")}


def _resolve(target: str, node: Node) -> str | None:
    """Return one side of a constraint as the node gives it, or None if the node lacks it."""
    if not target.startswith("${"):
        return target
    own = {
        "node.unique.id": node.id,
        "node.unique.name": node.name,
        "node.datacenter": node.datacenter,
        "node.pool": node.pool,
    }
    name = target.removeprefix("${").removesuffix("}")
    return own.get(name, node.attributes.get(name))
