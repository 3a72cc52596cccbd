"""Finds the tasks in which the `before` and `after` hooks of volumes must run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from volward.cluster.actions import Action
from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError
from volward.cluster.usage import UsageReader
from volward.cluster.wire import Wire
from volward.model.copy_job import COPY_PREFIX
from volward.model.errors import Fault
from volward.model.spelling import hint
from volward.model.take import Hooks
from volward.model.usage import Allocation, Usage
from volward.model.volume import Key


class _Named(Wire):
    name: str


class _VolumeMount(Wire):
    volume: str = ""


class _Task(Wire):
    name: str
    driver: str = ""
    actions: list[_Named] | None = None
    volume_mounts: list[_VolumeMount] | None = None

    def declares(self, action: str) -> bool:
        return any(each.name == action for each in self.actions or ())

    def mounts(self, label: str) -> bool:
        return any(each.volume == label for each in self.volume_mounts or ())


class _Group(Wire):
    name: str
    tasks: list[_Task]


class _Job(Wire):
    task_groups: list[_Group]


class _TaskState(Wire):
    state: str
    started_at: str | None = None


class _Allocation(Wire):
    task_group: str
    job: _Job
    task_states: dict[str, _TaskState] | None = None

    @property
    def tasks(self) -> list[_Task]:
        return [
            t for each in self.job.task_groups if each.name == self.task_group for t in each.tasks
        ]

    def running_since(self, task: _Task) -> str:
        state = (self.task_states or {}).get(task.name)
        return state.started_at or "" if state and state.state == "running" else ""


class Targets(NamedTuple):
    """The hooks to run. Each is listed once, however many volumes of its allocation name it."""

    before: tuple[Action, ...]
    after: tuple[Action, ...]
    # The start of each running task that has a hook or mounts a volume. A restart changes it.
    running: frozenset[tuple[str, str, str]]
    not_running: tuple[Action, ...]  # the `after` hooks of tasks that are between two runs


class _Writer(NamedTuple):
    """An allocation that may write to a volume."""

    stub: Allocation
    whole: _Allocation
    label: str

    def task_for(self, action: str) -> _Task | None:
        """Return the task that declares an action, preferring the task that mounts the volume.

        Any other task will do, such as a sidecar that has the database's client.
        """
        declaring = (each for each in self.whole.tasks if each.declares(action))
        return min(declaring, key=lambda each: not each.mounts(self.label), default=None)

    def starts(self, hooks: Hooks) -> dict[str, str]:
        """Return the start time of each running task that mounts the volume or has a hook."""
        mounting = (each for each in self.whole.tasks if each.mounts(self.label))
        tasks = (*mounting, *filter(None, map(self.task_for, (hooks.before, hooks.after))))
        return {each.name: since for each in tasks if (since := self.whole.running_since(each))}


def targets(nomad: Nomad, reader: UsageReader, hooks: Sequence[tuple[Key, Hooks]]) -> Targets:
    usages = {name: reader.read(name) for name in {key.namespace for key, _ in hooks}}
    allocations: dict[str, _Allocation | None] = {}
    before: dict[Action, bool] = {}  # each action, and whether its task is running
    after: dict[Action, bool] = {}
    running: set[tuple[str, str, str]] = set()
    for key, volume_hooks in hooks:
        writers = list(_writers(nomad, usages[key.namespace], key, allocations))
        for writer in _with_hooks(writers, volume_hooks):
            starts = writer.starts(volume_hooks)
            running.update((writer.stub.id, task, since) for task, since in starts.items())
            for name, found in ((volume_hooks.before, before), (volume_hooks.after, after)):
                if task := writer.task_for(name):
                    stub = writer.stub
                    action = Action(name, key.namespace, stub.job, stub.id, task.name, task.driver)
                    found[action] = task.name in starts
                    if found is before and starts and not found[action]:
                        raise NomadError(
                            Fault.WAITING, f"the task for hook {action} is not running"
                        )
    return Targets(
        tuple(action for action, runs in before.items() if runs),
        tuple(action for action, runs in reversed(after.items()) if runs),
        frozenset(running),
        tuple(action for action, runs in after.items() if not runs),
    )


def _writers(
    nomad: Nomad, usage: Usage, key: Key, read: dict[str, _Allocation | None]
) -> Iterator[_Writer]:
    if usage.blind:
        message = f"the token needs list-jobs and read-job in namespace {key.namespace}"
        raise NomadError(Fault.REFUSED, message)
    for stub in (each for each in usage.allocations if not each.job.startswith(COPY_PREFIX)):
        for mount in stub.mounts:
            names_volume = (mount.type, mount.volume_for(stub.index)) == (key.type, key.id)
            if names_volume and key.node in ("", stub.node) and not mount.read_only:
                if stub.id not in read:
                    get = nomad.allocation.get_allocation
                    read[stub.id] = nomad.find(_Allocation, get, route(stub.id))
                if whole := read[stub.id]:
                    yield _Writer(stub, whole, mount.label)


def _with_hooks(writers: Sequence[_Writer], hooks: Hooks) -> list[_Writer]:
    """Return the writers that declare a hook. Raise if a running writer lacks a hook's action.

    A job that declares neither action is skipped, if another job on the volume declares them.
    """
    names = [each for each in (hooks.before, hooks.after) if each]
    declaring = [each for each in writers if any(map(each.task_for, names))]
    for writer in declaring or writers:
        is_running = any(map(writer.whole.running_since, writer.whole.tasks))
        for name in names:
            if is_running and not writer.task_for(name):  # guard: undeclared-hook-fails
                known = [a.name for task in writer.whole.tasks for a in task.actions or ()]
                message = f"job {writer.stub.job} declares no action {name}{hint(name, known)}"
                raise NomadError(Fault.REFUSED, message)
    return declaring
