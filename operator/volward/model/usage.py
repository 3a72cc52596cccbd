"""Who uses volumes: jobs, their allocations and sticky claims."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from volward.model.volume import RETIRED_PREFIX, Capability, Constraint, Key, Volume, readable

_INDEX = re.compile(r"\[(0|[1-9][0-9]{0,8})\]\Z")


def split_index(name: str) -> tuple[str, int | None]:
    """`db[2]` gives `("db", 2)`, and `db` gives `("db", None)`."""
    found = _INDEX.search(name)
    return (name[: found.start()], int(found[1])) if found else (name, None)


def set_of(key: Key) -> Key:
    """The set that this volume is a member of, or else the volume itself."""
    return key._replace(id=split_index(key.id)[0])


def could_name(sources: Collection[str], volume_id: str) -> bool:
    """Whether a `volume` block with one of these sources, per_alloc or not, could mount this ID."""
    if volume_id in sources or split_index(volume_id)[0] in sources:
        return True
    # A job that had a volume keeps its files open when that volume is retired.
    return any(volume_id.startswith(RETIRED_PREFIX + readable(each)) for each in sources)


# What a task has beyond a container's defaults. Either lets it set `trusted.*` attributes.
Privilege = Literal["", "sys_admin", "privileged"]


def greatest(privileges: Iterable[Privilege]) -> Privilege:
    return max(privileges, key=get_args(Privilege).index, default="")


class Mount(Struct, frozen=True):
    """A group's `volume` block."""

    label: str
    type: str
    source: str
    per_alloc: bool = False
    sticky: bool = False
    capability: Capability = Capability("", "")
    read_only: bool = False
    # The block's own mount_options. Each of the two overrides the volume's.
    fs_type: str = ""
    mount_flags: tuple[str, ...] = ()  # which may hold a password
    privilege: Privilege = ""  # the greatest among the tasks that mount the volume

    @property
    def effective_capability(self) -> Capability:
        """The modes with Nomad's defaults for those that a host volume's block leaves out."""
        access, attachment = self.capability
        default = "single-node-reader-only" if self.read_only else "single-node-writer"
        return Capability(access or default, attachment or "file-system")

    def volume_for(self, index: int | None) -> str:
        return f"{self.source}[{index}]" if self.per_alloc else self.source


class Group(Struct, frozen=True):
    name: str
    count: int
    mounts: tuple[Mount, ...]
    keeps_ephemeral_disk: bool = False  # through a deploy, by `sticky` or `migrate`
    constraints: tuple[Constraint, ...] = ()  # its own and its tasks'
    drivers: frozenset[str] = frozenset()


class Job(Struct, frozen=True):
    namespace: str
    id: str
    groups: tuple[Group, ...]
    active: bool = True  # neither stopped nor a finished batch job
    parent: bool = False  # periodic or parameterised: it has no allocations of its own
    type: str = "service"
    version: int = 0
    created: int = 0  # its CreateIndex
    plugins: tuple[str, ...] = ()  # the CSI plugins that its tasks run
    is_restarting: bool = False  # a volward of any `--name` has stopped the job, or holds it
    datacenters: tuple[str, ...] = ("*",)
    node_pool: str = "default"
    constraints: tuple[Constraint, ...] = ()
    is_multiregion: bool = False
    is_held: bool = False  # it has volward's constraint, so Nomad places none of its allocations

    def requests(self) -> Iterator[tuple[Mount, str]]:
        """Yield each `volume` block with each volume that it names at the job's present count."""
        for group in self.groups:
            for mount in group.mounts:
                for index in range(group.count if mount.per_alloc else 1):
                    yield mount, mount.volume_for(index)


class Allocation(Struct, frozen=True):
    """An allocation that has not ended."""

    id: str
    job: str
    node: str
    index: int | None
    pending: bool
    mounts: tuple[Mount, ...]
    version: int | None = None  # of its job; None once it has been told to stop
    group: str = ""


class Member(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One replica of a job: a service's by its index, or a system job's by its node."""

    index: int | None = None
    node: str = ""
    group: str = ""  # where the job has several, and only this group mounts the member's volumes

    def __str__(self) -> str:
        """What follows the job's ID in the member's name."""
        group = f".{self.group}" if self.group else ""
        return f"@{self.node[:8]}" if self.node else f"{group}[{self.index}]"

    def runs_as(self, index: int | None, node: str, group: str) -> bool:
        if self.node:
            return node == self.node
        return index == self.index and self.group in ("", group)

    def mounts(self, key: Key) -> bool:
        """Whether `key` is this member's own volume, among the volumes of a set."""
        return self.runs_as(split_index(key.id)[1], key.node, self.group)


class StickyClaim(Struct, frozen=True):
    id: str
    job: str
    volume_id: str
    volume_name: str


class PurgedJob(Struct, frozen=True):
    """A job whose tasks may still be stopping, although Nomad has forgotten them."""

    id: str
    index: int | None  # the Raft index of the purge, unless Nomad has forgotten that too
    time: float
    until: float  # by then its tasks have ended
    sources: frozenset[str] | None = None  # of its volume blocks; None if it may have had any


class Claim(NamedTuple):
    """One reason to count a volume as in use."""

    kind: Literal[
        "allocation", "pending", "job", "restarting", "sticky", "purged", "unread", "unseen"
    ]
    job: str = ""
    id: str = ""
    until: float = math.inf  # when it ends by itself

    def __str__(self) -> str:
        match self.kind:
            case "job":
                return f"job {self.job} (not stopped)"
            case "restarting":
                return f"job {self.job} (stopped by volward, and about to run again)"
            case "sticky":
                return f"job {self.job} (sticky claim {self.id[:8]})"
            case "purged":
                return f"job {self.job}, perhaps: it was just purged, and may still be stopping"
            case "unread":
                return f"job {self.job}, perhaps: Nomad lists it, but it could not be read"
            case "unseen":
                return "jobs that the token may not see (it needs list-jobs and read-job)"
        noun = "pending alloc" if self.kind == "pending" else "alloc"
        allocation = f"{noun} {self.id[:8]}"
        return f"job {self.job} ({allocation})" if self.job else allocation

    @property
    def remedy(self) -> tuple[str, ...]:
        """The words of the `nomad` command that ends this claim."""
        if self.kind == "sticky":
            return "volume", "claim", "delete", self.id
        return (
            ("job", "stop", self.job)
            if self.job and self.kind not in ("restarting", "purged")
            else ()
        )


class StoppedFor(NamedTuple):
    """The volumes for which volward has stopped one job, and the time of that stop."""

    volumes: Collection[Key] = ()  # without a node, unless only that node's allocation is stopped
    since: float = 0.0


class Usage:
    """One namespace's users of volumes, indexed by the volume."""

    def __init__(
        self,
        jobs: Iterable[Job] = (),
        allocations: Iterable[Allocation] = (),
        sticky: Iterable[StickyClaim] = (),
        *,
        purged: Iterable[PurgedJob] = (),
        unread: Iterable[str] = (),
        blind: bool = False,
        restarting: Mapping[str, StoppedFor] | None = None,
    ) -> None:
        """`restarting` has the jobs that volward stops."""
        self.jobs = {job.id: job for job in jobs}
        self.allocations = tuple(allocations)
        self._restarting = dict(restarting or {})
        self.sticky = tuple(sticky)
        self.purged = tuple(purged)
        self.unread = tuple(unread)  # jobs that may name any volume
        self.blind = blind
        self._jobs: dict[tuple[str, str], dict[str, Job]] = defaultdict(dict)
        self._allocations: dict[tuple[str, str], list[Allocation]] = defaultdict(list)
        self._sticky: dict[str, list[StickyClaim]] = defaultdict(list)
        for claim in self.sticky:
            self._sticky[claim.volume_id].append(claim)
        for job in self.jobs.values():
            asks = (job.active and not job.is_held) or job.id in self._restarting
            for mount, name in job.requests() if asks else ():
                self._jobs[mount.type, name][job.id] = job
        for allocation in self.allocations:
            for mount in allocation.mounts:
                names = {mount.volume_for(allocation.index)}  # guard: per-alloc-claim
                if mount.type == "host":  # guard: label-counts-as-source
                    # Nomad's delete mistakes a block's label for its source, and erases
                    # the data before it says "in use".
                    names.add(mount.label)
                for name in names:
                    self._allocations[mount.type, name].append(allocation)

    def while_restarting(self, jobs: Mapping[str, StoppedFor]) -> "Usage":
        """Return the usage in which these stopped jobs still claim all but their given volumes."""
        return self._with(self.jobs.values(), self.allocations, jobs)

    def without(self, jobs: Collection[str]) -> "Usage":
        """Return the usage as it will be once these jobs have stopped. Sticky claims stay."""
        others = (job for job in self.jobs.values() if job.id not in jobs)
        allocations = (each for each in self.allocations if each.job not in jobs)
        return self._with(others, allocations, self._restarting)

    def _with(
        self,
        jobs: Iterable[Job],
        allocations: Iterable[Allocation],
        restarting: Mapping[str, StoppedFor],
    ) -> "Usage":
        return Usage(
            jobs,
            allocations,
            self.sticky,
            purged=self.purged,
            unread=self.unread,
            blind=self.blind,
            restarting=restarting,
        )

    def jobs_naming(self, key: Key) -> list[Job]:
        return list(self._jobs.get((key.type, key.id), {}).values())

    def is_stopped_for(self, key: Key, job: str) -> bool:
        """Whether volward has stopped that job for this volume."""
        volumes = self._restarting.get(job, StoppedFor()).volumes
        return key in volumes or key._replace(node="") in volumes

    def holders(self, volume: Volume, listed: Iterable[str] = ()) -> list[Claim]:
        """Return the allocations on a volume. `listed` has the IDs that Nomad itself reports."""
        found = {allocation: Claim("allocation", id=allocation) for allocation in listed}
        for each in self._allocations.get((volume.type, volume.key.id), ()):
            if volume.type == "csi" or each.node == volume.node_id:
                pending = each.pending and each.id not in found
                found[each.id] = Claim("pending" if pending else "allocation", each.job, each.id)
        return sorted(found.values())

    def claims(self, volume: Volume, listed: Iterable[str] = ()) -> list[Claim]:
        """Return every claim that forbids taking a volume away."""
        claims = self.holders(volume, listed)
        running = {claim.job for claim in claims}
        naming = self.jobs_naming(volume.key)  # guard: job-without-allocation
        claims += [
            Claim("job" if job.active else "restarting", job.id)
            for job in naming
            if job.id not in running and not self.is_stopped_for(volume.key, job.id)
        ]
        sticky = self._sticky.get(volume.id, [])  # guard: sticky-claim
        claims += [Claim("sticky", each.job, each.id) for each in sticky]
        claims += [Claim("unread", job) for job in self.unread]  # guard: unread-job
        if self.blind:  # guard: forbidden-jobs-are-claims
            claims.append(Claim("unseen"))
        return claims

    def purged_users(self, key: Key, indexes: range) -> list[Claim]:
        """Return the jobs, purged at one of the Raft `indexes`, that may still write to a volume.

        volward stops a job only if no purged job may hold the volume, so a purge before such a stop
        no longer counts.
        """
        stops = (
            own.since for job, own in self._restarting.items() if self.is_stopped_for(key, job)
        )
        since = max(stops, default=0.0)
        timely = (each for each in self.purged if each.index is None or each.index in indexes)
        recent = (each for each in timely if each.time > since)
        users = (e for e in recent if e.sources is None or could_name(e.sources, key.id))
        ends = {each.id: each.until for each in sorted(users, key=lambda each: each.until)}
        return [Claim("purged", job, until=until) for job, until in ends.items()]


def in_use_by(claims: Sequence[Claim]) -> str:
    more = f" and {len(claims) - 5} more" if len(claims) > 5 else ""
    return f"in use by {', '.join(map(str, claims[:5]))}{more}"
