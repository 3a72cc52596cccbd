"""The purged jobs whose tasks may still be stopping, with what earlier reads knew of them."""

from collections.abc import Collection, Iterable, Mapping

from volward.model.usage import PurgedJob

_SPARE_SECONDS = 15  # for a client to hear of a stop, and to unmount
STOPPING_FOR = 30 + _SPARE_SECONDS  # by default a client kills any task after 30 s


class Purges:
    """Of one namespace. A purge erases a job's kill_timeout, and `nomad system gc` the purge."""

    def __init__(self) -> None:
        self._slow: dict[str, float] = {}  # how long the jobs take that need over STOPPING_FOR
        self._known: dict[str, PurgedJob] = {}

    def note_jobs(self, seconds_to_stop: Mapping[str, float]) -> None:
        spared = ((job, seconds + _SPARE_SECONDS) for job, seconds in seconds_to_stop.items())
        self._slow = self._slow | {job: each for job, each in spared if each > STOPPING_FOR}

    @property
    def longest(self) -> float:
        return max((STOPPING_FOR, *self._slow.values()))

    def at(
        self,
        now: float,
        recorded: Iterable[tuple[str, int, float]],
        erased: Iterable[str],
        present: Collection[str],
    ) -> list[PurgedJob]:
        """`recorded` has the job, index and time of each purge. `erased` jobs left no record."""
        known = {job: self._purged(job, None, now) for job in erased} | self._known
        known |= {each[0]: self._purged(*each) for each in sorted(recorded)}
        known = self._known = {job: each for job, each in known.items() if now < each.until}
        self._slow = {job: s for job, s in self._slow.items() if job in present or job in known}
        return list(known.values())

    def _purged(self, job: str, index: int | None, time: float) -> PurgedJob:
        return PurgedJob(job, index, time, time + self._slow.get(job, STOPPING_FOR))
