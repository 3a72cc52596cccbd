"""Reading which volumes a purged job mounted, from the only record left: Nomad's event buffer.

Only the topic Job is asked for. On Nomad 1.10.0 to 1.11.0, a volume's event erases its secrets.
"""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import NamedTuple

import msgspec

from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError
from volward.cluster.wire import Wire

_WITHIN = 1.0  # Nomad sends its buffer at once, and does not say where that ends


class Mounted(NamedTuple):
    """The `source` of each volume block, in every version that a job had from a Raft index on."""

    sources: frozenset[str]
    since: int  # that Raft index, or 0 if all of the job's versions are covered


class _Mount(Wire):
    source: str


class _Group(Wire):
    volumes: dict[str, _Mount] | None = None


class _Job(Wire):
    id: str
    version: int
    create_index: int
    job_modify_index: int
    task_groups: list[_Group]


class _Payload(Wire):
    job: _Job


class _Event(Wire):
    index: int
    payload: _Payload


class _Batch(Wire):
    events: tuple[_Event, ...] = ()  # none in a heartbeat


def mounts_of_purged_jobs(
    nomad: Nomad, namespace: str, purges: Mapping[int, str]
) -> dict[int, Mounted]:
    """Return what each purged job mounted, leaving out jobs whose events Nomad has dropped.

    `purges` maps the Raft index of each purge to the job's ID. The result has the same keys.
    """
    events = _up_to(nomad, namespace, max(purges)) if purges else []
    found = {}
    for index, job_id in purges.items():
        of_job = [each for each in events if each.payload.job.id == job_id and each.index <= index]
        if of_job and of_job[-1].index == index:
            found[index] = _mounted([each.payload.job for each in of_job])
    return found


def _mounted(versions: list[_Job]) -> Mounted:
    """Collect the volume sources of a job's versions.

    An earlier job with the same ID counts too, since a purge erases the record of the last purge.
    """
    groups = (group for job in versions for group in job.task_groups)
    sources = frozenset(m.source for group in groups for m in (group.volumes or {}).values())
    oldest = next(each for each in versions if each.create_index == versions[-1].create_index)
    return Mounted(sources, oldest.job_modify_index if oldest.version else 0)


def _up_to(nomad: Nomad, namespace: str, index: int) -> list[_Event]:
    """Return the buffered job events up to a Raft index, oldest first, if they arrive in time."""
    events: list[_Event] = []
    stream = nomad.lines("event/stream", _WITHIN, topic="Job", namespace=namespace, index=1)
    with suppress(NomadError, msgspec.DecodeError, UnicodeError), closing(stream):
        for line in stream:
            events += msgspec.json.decode(line, type=_Batch).events
            if events and events[-1].index >= index:
                break
    return events
