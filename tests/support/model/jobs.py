"""The model's jobs, which are placed, stopped, started and collected as Nomad's are."""

from typing import NamedTuple

from msgspec.structs import replace

from support.model.refusals import RefusedError
from volward.model.errors import Fault
from volward.model.ops import (
    HoldJob,
    LiftHold,
    ScaleJob,
    StartJob,
    StopJob,
    StopMember,
    UntagJob,
    VetJob,
)
from volward.model.restart import TAG_PREFIX, JobState, Version
from volward.model.usage import Allocation, Group, Job, Mount, Usage


def mount(name, kind="csi", per_alloc=False):
    return Mount(name, kind, name, per_alloc)


def job(count, *sources, kind="host"):
    """For `Model.jobs`: a job that mounts these sets."""
    mounts = tuple(mount(source, kind, per_alloc=True) for source in sources)
    return Job("default", "app", (Group("g", count, mounts),))


def _for_files(volume):
    """The host volume, if a job can mount it as a file system."""
    modes = [each.attachment_mode for each in volume.capabilities] if volume else ()
    return volume if "file-system" in modes else None


class Placed(NamedTuple):
    """An allocation."""

    node: str
    volume_ids: tuple[str, ...]
    disks: dict  # by the name under which the job asked for each


class App:
    """A job with one group."""

    def __init__(self, name, mounts, count, **fields):
        self.name, self.mounts, self.fields = name, mounts, fields
        self.versions = [Version(0, counts={"g": count})]  # the newest first
        self.placed = {}  # by index
        self.stops = 0  # by volward, of the whole job
        self.evicted = set()  # the indexes of the allocations that have been told to stop
        self.members_stopped = []  # by volward, in order
        self.fewest_running = count  # since it first ran
        self.broken = set()  # the indexes whose allocations fail as they start
        self.failure = ""

    @property
    def current(self):
        return self.versions[0]

    @property
    def volumes(self):
        return tuple(each.source for each in self.mounts)

    @property
    def wanted(self):
        """The indexes that should run."""
        return range(0 if self.current.is_stopped else self.current.counts["g"])

    @property
    def is_up(self):
        return bool(self.placed) and len(self.placed) >= len(self.wanted)

    def add(self, like, **changed):
        self.versions.insert(0, replace(like, number=self.current.number + 1, **changed))

    def as_job(self):
        now = self.current
        groups = (Group("g", now.counts["g"], self.mounts),)
        job = Job("default", self.name, groups, not now.is_stopped, version=now.number)
        job = replace(job, is_held=now.is_held, is_restarting=now.is_held and not now.is_stopped)
        return replace(job, **self.fields)

    def allocation(self, index):
        is_wanted = index in self.wanted and index not in self.evicted
        version = self.current.number if is_wanted else None
        node = self.placed[index].node
        return Allocation(
            f"{self.name}.{index}", self.name, node, index, False, self.mounts, version, "g"
        )


class Jobs:
    """Nomad places an allocation at the first write after which all its volumes are there.

    An allocation that volward stops ends before the next round of a pass, unless jobs are `stuck`.
    """

    def __init__(self):
        super().__init__()
        self.apps = {}  # by name
        self.jobs = []  # further jobs, which Nomad has and never places
        self.claimed = set()  # the names of volumes that an allocation of no known job holds
        self.last_mounted = {}  # by volume ID, the index at which an allocation last began on it
        self.stuck = False
        self.may_start = True  # whether the token has the right to

    def run(self, name="app", volumes=("db",), kind="csi", count=1, **fields):
        """Each of `volumes` is a `mount`, or the name of a volume of this kind."""
        mounts = tuple(each if isinstance(each, Mount) else mount(each, kind) for each in volumes)
        self.apps[name] = App(name, mounts, count, **fields)
        self._place()
        return self.apps[name]

    def submit(self, volume="data"):
        """Runs the job `app` on one host volume."""
        return self.run(volumes=(volume,), kind="host")

    def deploy(self, name="app"):
        app = self.apps[name]
        app.add(app.current, is_stopped=False, made_by="", tag="", is_held=False)
        self._place()

    def stop(self, name="app"):
        """As a person would, who then waits for the job to end."""
        self.apps[name].add(self.apps[name].current, is_stopped=True, made_by="another")
        self._schedule()

    def scale(self, count, name="app"):
        self.apps[name].add(self.apps[name].current, counts={"g": count}, made_by="scale")

    def collect(self):
        """`nomad system gc`: a stopped job goes unless it has a tag, and evaluations do anyway."""
        self._schedule()
        for name, app in list(self.apps.items()):
            app.versions = [replace(each, made_by="") for each in app.versions]
            if app.current.is_stopped and not app.placed and not any(v.tag for v in app.versions):
                del self.apps[name]

    def claim(self, name):
        self.claimed.add(name)
        self._touch(self.live(name).id)

    def write(self, content, name="app"):
        """Each allocation of the job writes this to all its disks."""
        for placed in self.apps[name].placed.values():
            for disk in placed.disks.values():
                disk.data = content

    @property
    def mounted(self):
        """The node and the first disk of each job whose first allocation runs."""
        firsts = {name: app.placed[0] for name, app in self.apps.items() if 0 in app.placed}
        return {name: (each.node, next(iter(each.disks.values()))) for name, each in firsts.items()}

    def start_allocation(self, app, index, placed):
        """A test overrides this to see on which disks each allocation starts."""
        app.placed[index] = placed
        self._note_use(placed)
        self.last_mounted |= {each: self.indexes[each][1] for each in placed.volume_ids}

    def _expect_unused(self, volume_id, since):
        if since and self.last_mounted.get(volume_id, 0) > since:
            raise RefusedError(Fault.IN_USE)

    def _note_use(self, placed):
        for volume_id in filter(self.volumes.get, placed.volume_ids):
            self._copies_go_stale(volume_id)
            self._touch(volume_id)

    def _schedule(self):
        for app in () if self.stuck else self.apps.values():
            for index in sorted(app.placed.keys() - app.wanted | app.evicted):
                self._note_use(app.placed.pop(index))
                app.fewest_running = min(app.fewest_running, len(app.placed))
            app.evicted.clear()
        self._place()

    def _place(self):
        for app in () if self.stuck else self.apps.values():
            for index in () if app.current.is_held else app.wanted:
                if index in app.placed or not (placed := self._first_fit(app, index)):
                    continue
                app.failure = "task app: Terminated" if index in app.broken else ""
                if not app.failure:
                    self.start_allocation(app, index, placed)

    def _first_fit(self, app, index):
        asked = {each.volume_for(index): each.type for each in app.mounts}
        for node in self.nodes:
            found = [
                self.volumes.get(name) if kind == "csi" else _for_files(self._mountable(node, name))
                for name, kind in asked.items()
            ]
            disks = [each and self.disks.get(each.storage[1]) for each in found]
            if all(disks):
                ids = tuple(each.id for each in found)
                return Placed(node, ids, dict(zip(asked, disks, strict=True)))
        return None

    def _allocations_on(self, volume):
        """Their IDs."""
        found = [
            app.allocation(index).id
            for app in self.apps.values()
            for index, placed in app.placed.items()
            if volume.id in placed.volume_ids
        ]
        return (*found, *["a"] * (volume.key.id in self.claimed))

    def _usage(self):
        allocations = [app.allocation(n) for app in self.apps.values() for n in app.placed]
        allocations += [
            Allocation("a", "app", each.node_id, 0, False, (Mount("m", each.type, each.key.id),))
            for each in self.volumes.values()
            if each.key.id in self.claimed
        ]
        return Usage([*self.jobs, *(app.as_job() for app in self.apps.values())], allocations)

    def _job_state(self, job):
        app = self.apps.get(job.id)
        return app and JobState(0, tuple(app.versions), len(app.placed), failure=app.failure)

    def _on_job(self, op):
        app = self.apps[op.job.id]
        match op:
            case VetJob() | StartJob() if not self.may_start:
                raise RefusedError(Fault.DENIED)
            case VetJob():
                pass
            case HoldJob() | StopMember() | LiftHold():
                self._on_member(app, op)
            case StopJob(_, version):
                assert app.current.number == version
                assert self.restarts[op.job].stop.version == version, "not recorded first"
                app.versions[0] = replace(app.current, tag=f"{TAG_PREFIX}{version}")
                app.add(app.current, is_stopped=True, made_by="volward")
                app.stops += 1
            case StartJob(_, version, over):
                assert app.current.number == over
                (ran,) = [each for each in app.versions if each.number == version]
                app.add(ran, tag="", made_by="")
            case ScaleJob(_, _, count):
                self.scale(count, app.name)
            case UntagJob(_, tag):
                at = next(at for at, each in enumerate(app.versions) if each.tag == tag)
                app.versions[at] = replace(app.versions[at], tag="")
            case _:
                raise NotImplementedError(f"the model does not know the op {op!r}")

    def _on_member(self, app, op):
        match op:
            case HoldJob(_, version):
                assert app.current.number == version
                assert self.restarts[op.job].stop.member == op.member, "not recorded first"
                app.versions[0] = replace(app.current, tag=f"{TAG_PREFIX}{version}")
                app.add(app.current, is_held=True, tag="", made_by="")
            case StopMember(_, member):
                assert app.current.is_held, "Nomad would replace the member at once"
                app.evicted.add(member.index)
                app.members_stopped.append(member.index)
            case LiftHold(_, _, over):
                assert app.current.number == over
                app.add(app.current, is_held=False, tag="", made_by="")
