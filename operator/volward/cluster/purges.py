"""What is known of purged jobs: which volumes they had, and whose tasks may still be stopping."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from msgspec import Struct

from volward.cluster.job_events import Mounted
from volward.model.usage import Allocation, PurgedJob, could_name

_SPARE_SECONDS = 15  # for a client to hear of a stop, and to unmount
STOPPING_FOR = 30 + _SPARE_SECONDS  # by default a client kills any task after 30 s
_MOST_REMEMBERED = 10_000


class Purge(Struct, frozen=True):
    job: str
    index: int
    time: float


class _LastRead(Struct, frozen=True):
    """The allocations with volumes that one read found, and a Raft index from before that read."""

    index: int
    allocations: Collection[Allocation]


class Purges:
    """The purged jobs of one namespace.

    They are remembered here, since a purge erases a job's kill_timeout, and `nomad system gc`
    erases the record of the purge.
    """

    def __init__(self) -> None:
        self._slow: dict[str, float] = {}  # seconds to stop, of jobs that need over STOPPING_FOR
        self._stopping: dict[tuple[str, int | None], PurgedJob] = {}
        self._last_read = _LastRead(0, ())
        self.mounted: dict[int, Mounted | None] = {}  # by the index of each purge; None: not known
        self.newest_index = 0  # the Raft index of the last list of evaluations

    def note_jobs(self, seconds_to_stop: Mapping[str, float]) -> None:
        spared = ((job, seconds + _SPARE_SECONDS) for job, seconds in seconds_to_stop.items())
        self._slow = self._slow | {job: each for job, each in spared if each > STOPPING_FOR}

    def note_mounted(self, found: Mapping[int, Mounted | None]) -> None:
        known = {**found, **self.mounted}  # the newest first
        self.mounted = dict(islice(known.items(), _MOST_REMEMBERED))

    def note_allocations(self, index: int, allocations: Collection[Allocation]) -> None:
        self._last_read = _LastRead(index, allocations)

    @property
    def longest(self) -> float:
        return max((STOPPING_FOR, *self._slow.values()))

    def may_hide_a_use(self, volume_id: str, since: int, listed: Iterable[int]) -> bool:
        """Whether a job purged after the Raft index `since` may have used the volume since then.

        `listed` are the indexes of the purges that Nomad still has a record of.
        """
        known = self.mounted
        for mounted in (known.get(each) for each in {*known, *listed} if each > since):
            if mounted is None or mounted.since > since or could_name(mounted.sources, volume_id):
                return True
        return False

    def still_stopping(
        self, now: float, recorded: Iterable[Purge], erased: Iterable[str], present: Collection[str]
    ) -> list[PurgedJob]:
        """Return the purged jobs that may still write. `erased` jobs have left no record."""
        jobs = {job for job, _ in self._stopping}
        unseen = (each for each in recorded if (each.job, each.index) not in self._stopping)
        new = [
            *(self._purged(job, None, now) for job in erased if job not in jobs),
            *(self._purged(p.job, p.index, p.time) for p in unseen),
        ]
        every = (*self._stopping.values(), *new)
        self._stopping = {(each.id, each.index): each for each in every if now < each.until}
        jobs = {*present, *(job for job, _ in self._stopping)}
        self._slow = {job: seconds for job, seconds in self._slow.items() if job in jobs}
        return [each for each in self._stopping.values() if each.sources != frozenset()]

    def _purged(self, job: str, index: int | None, time: float) -> PurgedJob:
        until = time + self._slow.get(job, STOPPING_FOR)
        mounted = self.mounted.get(index or 0)
        if mounted is None or mounted.since > self._last_read.index:  # guard: older-versions-count
            return PurgedJob(job, index, time, until)
        # Any allocation of the job's older versions that still ran was seen by the last read.
        own = (each for each in self._last_read.allocations if each.job == job)
        seen = {mount.source for each in own for mount in each.mounts}
        return PurgedJob(job, index, time, until, mounted.sources | seen)
