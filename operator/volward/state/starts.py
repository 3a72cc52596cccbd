"""When a person started the loop, and when a copy of the loop last used `--new-source`."""

import uuid
from typing import NamedTuple

from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError
from volward.cluster.variables import Variables
from volward.cluster.wire import Wire
from volward.model.errors import Fault


class Start(NamedTuple):
    at: float
    raft_index: int  # a Variable with a higher index was written after the start


class _Job(Wire):
    submit_time: int  # in nanoseconds
    job_modify_index: int


class _Allocation(Wire):
    job: _Job


def of_job(nomad: Nomad, allocation: str) -> Start | None:
    """Return when the allocation's job version was submitted, or None if Nomad withholds it."""
    try:
        found = nomad.read(route("allocation", allocation), _Allocation, namespace="*")
    except NomadError as error:
        if error.fault is not Fault.DENIED:
            raise
        return None
    return Start(found.job.submit_time / 1e9, found.job.job_modify_index) if found else None


def last_acceptance(variables: Variables) -> int:
    """The index at which a loop last accepted a new source, or 0."""
    return variables.listing()[0].get(variables.path("accepted"), 0)


def record_acceptance(variables: Variables, revision: str) -> None:
    # Nomad keeps a Variable's index if a write changes nothing.
    variables.write(variables.path("accepted"), {"revision": revision, "id": uuid.uuid4().hex})
