"""The constraints by which volward keeps Nomad from replacing a member that it has stopped."""

from collections.abc import Collection

from volward.model.usage import Member
from volward.model.volume import NODE_ID, Constraint

_MARK = "${meta.volward_hold}"


def constraints(member: Member) -> tuple[Constraint, ...]:
    """Return the constraints that keep Nomad from replacing this member.

    Nomad leaves a service's allocations running if it cannot place their update. A system job loses
    the allocation on each node that a constraint rules out.
    """
    if member.node:
        return Constraint(_MARK, "!=", member.node), Constraint(NODE_ID, "!=", member.node)
    return (Constraint(_MARK, "=", "never"),)


def among(found: Collection[Constraint]) -> tuple[Constraint, ...]:
    """Return the hold among a job's constraints, if it has one."""
    mark = next((each for each in found if each.attribute == _MARK), None)
    if mark is None:
        return ()
    return constraints(Member(node=mark.value) if mark.operator == "!=" else Member())
