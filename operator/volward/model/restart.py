"""The record of a job that volward stops for a change and starts again, and its state in Nomad.

For a set, volward stops one member. A version of the job with a *hold*, which is a constraint that
the member's node cannot meet, keeps Nomad from replacing that member until the job is reverted.

The field names of `Restart`, `Stop` and `Setback` are the format of the records.
"""

from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from volward.model.copy_job import JobKey
from volward.model.secrets import Seal
from volward.model.usage import Member, split_index
from volward.model.volume import Key

TAG_PREFIX = "volward-stop-"
Counts = dict[str, int]  # by group
SetbackKind = Literal["failed", "interrupted", "touched"]  # "touched" is by a person


class Version(Struct, frozen=True):
    number: int
    is_stopped: bool = False
    counts: Counts = {}
    # Read from the version's evaluation. A periodic job gets none, and Nomad collects old ones.
    made_by: Literal["volward", "scale", "another", ""] = ""
    tag: str = ""
    is_stable: bool = False
    is_held: bool = False


class JobState(Struct, frozen=True):
    created: int  # its CreateIndex, which tells it apart from an earlier job of that ID
    versions: tuple[Version, ...]  # the newest first
    running: int = 0  # allocations that run, and are meant to
    deployment: str = ""  # the status of the present version's deployment, if there is one
    failure: str = ""  # what became of the first task that has failed since its last stop
    last_start: float = 0.0  # of a task in the allocations that run

    @property
    def has_failed(self) -> bool:
        """Whether the job has had a failure since its last stop, even if it has recovered."""
        return bool(self.failure) or self.deployment == "failed"

    @property
    def current(self) -> Version:
        return self.versions[0]

    @property
    def needless_tags(self) -> list[str]:
        """The version tags to remove: volward's own, and the owner's that a stop has copied.

        Nomad takes a tag off the newest version that has it, which is the copy. A revert to the tag
        would find that copy too.
        """
        tags = [each.tag for each in self.versions]
        return [
            each.tag
            for at, each in enumerate(self.versions)
            if each.tag.startswith(TAG_PREFIX)
            or (each.tag and each.is_stopped and each.tag in tags[at + 1 :])
        ]


class RevertPath(NamedTuple):
    ran: Version  # the job's last version before the stop
    stopped: tuple[Version, ...]  # the versions since, the newest first

    @property
    def scaled(self) -> Counts:
        """The counts that somebody has changed while the job was stopped."""
        return dict(self.stopped[0].counts.items() - self.ran.counts.items())


class Stop(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    created: int  # the job's CreateIndex
    version: int  # the job's version that ran before the stop
    running: int  # how many allocations ran
    since: float
    volumes: tuple[Key, ...]  # what the stop is for, each as `shared_key` gives it
    starting: float | None = None  # from then on, no change may count on the job being stopped
    started_over: int = 0  # the stopped version that the start replaces
    scaled: Counts = {}  # the counts to set once the job is started
    member: Member | None = None  # the member that is stopped, where the others run on
    others: int = 0  # how many allocations of the other members ran

    def is_for(self, key: Key) -> bool:
        is_own = self.member is None or self.member.mounts(key)
        return is_own and shared_key(key) in self.volumes

    def way_back(self, job: JobState) -> RevertPath | None:
        """Return the job's last running version and those since, if only volward stopped it.

        Return None if the job is neither stopped nor held, or somebody else has stopped it too.
        """
        if self.member:
            return self._from_hold(job)
        stopped = tuple(takewhile(lambda each: each.is_stopped, job.versions))
        if job.created != self.created or len(stopped) in (0, len(job.versions)):
            return None
        ran, first = job.versions[len(stopped)], stopped[-1]
        is_own = first.made_by == "volward" or (not first.made_by and ran.number == self.version)
        later = (_is_no_foreign_stop(each, before) for each, before in pairwise(stopped))
        is_own = is_own and all(later)  # guard: anothers-stop-wins
        return RevertPath(ran, stopped) if is_own else None

    def _from_hold(self, job: JobState) -> RevertPath | None:
        held = job.current
        is_own = job.created == self.created and held.number == self.version + 1
        if not (is_own and held.is_held and len(job.versions) > 1):  # guard: deploy-beats-a-hold
            return None
        return RevertPath(job.versions[1], (held,))

    def is_unsent(self, job: JobState) -> bool:
        return (job.created, job.current.number) == (self.created, self.version)

    def also_for(self, volumes: set[Key]) -> "Stop":
        return replace(self, volumes=tuple(sorted({*self.volumes, *volumes})))

    def to_start(self, back: RevertPath, now: float) -> "Stop":
        return replace(
            self,
            version=back.ran.number,
            starting=self.starting or now,
            started_over=back.stopped[0].number,
            scaled=back.scaled,
        )


def _is_no_foreign_stop(version: Version, before: Version) -> bool:
    """Whether a job version that follows volward's stop is not somebody else's stop."""
    if version.made_by:
        return version.made_by != "another"
    return version.counts != before.counts


class Setback(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A job's stop that did not end its change, recorded so that it is not repeated at once."""

    volume: Key  # as `shared_key` gives it
    request: str  # a digest of the file that asked for the stop
    kind: SetbackKind
    message: str
    until: float
    seal: Seal = Seal()


class Restart(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    job: JobKey
    stop: Stop | None = None
    setbacks: tuple[Setback, ...] = ()

    def at(self, stop: Stop | None, *setbacks: Setback) -> "Restart":
        """Return the record with this stop and these setbacks. A volume keeps only its latest."""
        latest = {each.volume: each for each in (*self.setbacks, *setbacks)}
        return Restart(self.job, stop, tuple(latest.values()))


def stopped_part(job: str, member: Member | None) -> str:
    """Return the name of what is stopped: `db` for a whole job, or `db[1]` for one member."""
    return f"{job}{member or ''}"


def shared_key(key: Key) -> Key:
    """Return the key that all members of a set share, so that a record does not grow with it."""
    return Key(key.type, key.namespace, split_index(key.id)[0])


def step_key(job: JobKey) -> Key:
    """Return the executor's key for a job's steps. No volume has it, since it has a slash."""
    return Key("csi", job.namespace, f"job/{job.id}")
