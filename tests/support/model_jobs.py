"""The model cluster, with jobs that can be stopped, started and collected as Nomad's can."""

import dataclasses

from msgspec.structs import replace

from support.model import Model
from support.model_snapshots import RefusedError
from volward.model.copy_job import JobKey
from volward.model.errors import Fault
from volward.model.ops import RecordRestart, ScaleJob, StartJob, StopJob, UntagJob, VetJob
from volward.model.restart import TAG_PREFIX, JobState, Version
from volward.model.usage import Allocation, Group, Job, Mount, Usage


class App:
    def __init__(self, name, volumes, kind, **fields):
        self.name, self.volumes, self.kind, self.fields = name, volumes, kind, fields
        self.versions = [Version(0, counts={"g": 1})]  # the newest first
        self.is_up = False
        self.stops = 0  # by volward

    @property
    def current(self):
        return self.versions[0]

    def add(self, like, **changed):
        self.versions.insert(0, replace(like, number=self.current.number + 1, **changed))


class JobModel(Model):
    """A job starts and ends between two rounds of a pass, unless it is `stuck`."""

    def __init__(self):
        super().__init__()
        self.apps, self.restarts, self.freeze = {}, {}, None
        self.stuck = False
        self.may_start = True

    def run(self, name="app", volumes=("db",), kind="csi", **fields):
        self.apps[name] = App(name, volumes, kind, **fields)
        self._schedule()
        return self.apps[name]

    def deploy(self, name="app"):
        app = self.apps[name]
        app.add(app.current, is_stopped=False, made_by="", tag="")

    def stop(self, name="app"):
        self.apps[name].add(self.apps[name].current, is_stopped=True, made_by="another")

    def scale(self, count, name="app"):
        self.apps[name].add(self.apps[name].current, counts={"g": count}, made_by="scale")

    def collect(self):
        """`nomad system gc`: a stopped job goes unless it has a tag, and evaluations do anyway."""
        self._schedule()
        for name, app in list(self.apps.items()):
            app.versions = [replace(each, made_by="") for each in app.versions]
            if app.current.is_stopped and not app.is_up and not any(v.tag for v in app.versions):
                del self.apps[name]

    def _schedule(self):
        for app in () if self.stuck else self.apps.values():
            is_up = not app.current.is_stopped and all(map(self.live, app.volumes))
            if is_up != app.is_up:
                app.is_up = is_up
                for name in filter(self.live, app.volumes):
                    self._touch(self.live(name).id)
        self.claimed = {name for app in self.apps.values() if app.is_up for name in app.volumes}

    def world(self, setbacks=None):
        self._schedule()
        inputs, jobs, allocations = super().world(setbacks), [], []
        for app in self.apps.values():
            mounts = tuple(Mount(name, app.kind, name) for name in app.volumes)
            groups, now = (Group("g", 1, mounts),), app.current
            job = Job("default", app.name, groups, not now.is_stopped, version=now.number)
            jobs.append(replace(job, **app.fields))
            node = self.live(app.volumes[0]).node_id if app.is_up else ""
            version = None if now.is_stopped else now.number
            running = Allocation(app.name, app.name, node, 0, False, mounts, version)
            allocations += [running] * app.is_up
        volumes = {
            key: tuple(replace(each, allocations=self._on(each)) for each in found)
            for key, found in inputs.cluster.volumes.items()
        }
        usage = {"default": Usage(jobs, allocations)}
        return dataclasses.replace(
            inputs,
            cluster=replace(inputs.cluster, volumes=volumes, usage=usage),
            ledger=replace(inputs.ledger, restarts=dict(self.restarts), freeze=self.freeze),
            jobs={job: self._state(job) for job, each in self.restarts.items() if each.stop},
        )

    def _on(self, live):
        users = (app for app in self.apps.values() if app.is_up and app.kind == "csi")
        return tuple(app.name for app in users if live.volume.id in app.volumes)

    def _state(self, job: JobKey):
        app = self.apps.get(job.id)
        return app and JobState(0, tuple(app.versions), int(app.is_up))

    def carry_out(self, op):
        if isinstance(op, RecordRestart):
            self.restarts[op.job] = op.restart
            self.restarts = {job: each for job, each in self.restarts.items() if each}
        elif isinstance(op, VetJob | StopJob | StartJob | ScaleJob | UntagJob):
            self._on_job(op, self.apps[op.job.id])
        else:
            return super().carry_out(op)
        return None

    def _on_job(self, op, app):
        match op:
            case VetJob() | StartJob() if not self.may_start:
                raise RefusedError(Fault.DENIED)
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
