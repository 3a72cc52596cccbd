"""Reading the state, progress and result of copy jobs."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from volward.cluster import copy_spec
from volward.cluster.client import Nomad, route
from volward.cluster.errors import NomadError, UnreachableError, tidy
from volward.cluster.usage import UsageReader
from volward.cluster.variables import Variable, Variables
from volward.cluster.wire import Wire
from volward.model.backup_order import Signal
from volward.model.copy_job import CopyRun, Family, JobKey
from volward.model.errors import Fault
from volward.model.live import Unknown
from volward.model.progress import Progress
from volward.model.volume import Key

# With a longer gap between two reads, a job could come, write and be purged without a trace.
WATCHED_WITHIN = 20.0
_TAIL_BYTES, _LAST_LINES = 2048, 5
_LOOK_EVERY = 0.05
_ONE_CLIENT = re.compile("client [0-9a-f-]{36}")  # Nomad repeats such a cause for each client


class _Job(Wire):
    id: str
    stop: bool
    status: str


class _Event(Wire):
    type: str
    exit_code: int = 0
    display_message: str = ""


class _Task(Wire):
    events: list[_Event] | None = None


class _Port(msgspec.Struct, rename={"value": "Value", "host_ip": "HostIP"}):
    value: int
    host_ip: str


class _Shared(Wire):
    ports: list[_Port] | None = None


class _Resources(Wire):
    shared: _Shared


class _Allocation(Wire):
    id: str
    node_id: str
    client_status: str
    create_index: int
    task_states: dict[str, _Task] | None = None
    allocated_resources: _Resources | None = None  # not in lists

    @property
    def events(self) -> list[_Event]:
        return [event for task in (self.task_states or {}).values() for event in task.events or ()]


class _Metric(Wire):
    constraint_filtered: dict[str, int] | None = None
    dimension_exhausted: dict[str, int] | None = None


class _Evaluation(msgspec.Struct, rename={"failed": "FailedTGAllocs"}):
    failed: dict[str, _Metric] | None = None


class CopyRunReader:
    """Reads copy jobs, and remembers which of them succeeded while volward was not watching."""

    def __init__(self, nomad: Nomad, usage: UsageReader) -> None:
        self._nomad, self._usage = nomad, usage
        self._read_at: dict[Family, float] = {}
        # Long answers by allocation ID: those that this read has met, and those of the last.
        self._answers: dict[str, Progress | None] = {}
        self._earlier_answers: dict[str, Progress | None] = {}
        self._unwatched: set[JobKey] = set()

    def read(self, families: Mapping[Key, Family]) -> dict[Key, tuple[CopyRun, ...] | Unknown]:
        """Return the copy jobs of each volume's job family."""
        found: dict[Key, tuple[CopyRun, ...] | Unknown] = {}
        before, self._read_at = self._read_at, {}
        self._earlier_answers, self._answers = self._answers if families else {}, {}
        for key, family in families.items():
            began = time.monotonic()
            try:
                runs = list(self._family(family))
            except UnreachableError:
                raise
            except NomadError as error:
                found[key] = Unknown(f"cannot read its copy job: {tidy(str(error))}")
                continue
            gap = time.monotonic() - before.get(family, -WATCHED_WITHIN)
            if family not in before or gap > WATCHED_WITHIN:  # guard: copy-ended-while-watched
                self._unwatched.update(run.key for run in runs if run.state == "succeeded")
            self._read_at[family] = began
            found[key] = tuple(
                replace(run, is_fresh=False) if run.key in self._unwatched else run for run in runs
            )
        self._unwatched = self._unwatched if found else set()
        return found

    def await_last_pass(self, job: JobKey, timeout: float) -> None:
        """Wait for a backup job to end its last pass. Raise if it fails or `timeout` passes."""
        deadline, listed = time.monotonic() + timeout, _Job(job.id, stop=False, status="running")
        while time.monotonic() < deadline:
            run = self._run(job, listed, None)
            if run.progress and run.progress.phase in ("held", "done"):
                return
            if run.state != "running" or (run.progress and run.progress.why):
                why = (run.progress and run.progress.why) or run.trouble
                raise NomadError(Fault.REFUSED, why or "its job has ended")
            time.sleep(_LOOK_EVERY)
        raise NomadError(Fault.REFUSED, "the backup's last pass did not end in time")

    def _family(self, family: Family) -> Iterator[CopyRun]:
        prefix, namespaces, source = family
        for namespace in namespaces:
            reply = self._nomad.query("jobs", prefix=prefix, namespace=namespace)
            jobs = reply.parse_list(list[_Job])
            runs = {job.id: self._run(JobKey(namespace, job.id), job, source) for job in jobs}
            for job_id in self._with_variable(JobKey(namespace, prefix)):
                run = runs.get(job_id) or CopyRun(JobKey(namespace, job_id), "gone")
                runs[job_id] = replace(run, has_variable=True)
            yield from runs.values()

    def _with_variable(self, family: JobKey) -> list[str]:
        prefix = copy_spec.variable_path(family)
        reply = self._nomad.query("vars", prefix=prefix, namespace=family.namespace)
        return [each.path.rpartition("/")[2] for each in reply.parse_list(list[Variable])]

    def _run(self, key: JobKey, job: _Job, source: Key | None) -> CopyRun:
        path = route("job", key.id, "allocations")
        allocations = self._nomad.query(path, namespace=key.namespace).parse_list(list[_Allocation])
        run = CopyRun(key, "starting", job.stop)
        if not allocations:
            if job.stop or job.status == "dead":
                return replace(run, state="failed", trouble="it ended before it was placed")
            return self._unplaced(run)
        run = replace(
            run, allocations=tuple(a.id for a in allocations if a.client_status != "lost")
        )
        last = max(allocations, key=lambda each: each.create_index)
        run = replace(run, node=last.node_id)
        if last.client_status == "pending":
            return run
        progress = self._progress(last)
        if last.client_status == "running":
            run = replace(run, state="running", progress=progress)
            if source:
                return replace(run, address=self._address(last))
            waits = progress is not None and progress.phase in ("ahead", "held")
            return replace(run, signal=self._signal(key)) if waits else run
        codes = [event.exit_code for event in last.events if event.type == "Terminated"]
        was_killed = any(event.type == "Killing" for event in last.events)
        run = replace(run, progress=progress, exit_code=codes[-1] if codes else None)
        # After a drain or a lost node, the old claim may block the replacement allocation for ever.
        run = replace(run, may_go_on=job.status == "pending" and not job.stop)
        has_succeeded = last.client_status == "complete" and codes == [0] and not was_killed
        if not has_succeeded:  # guard: copy-exited-well
            return replace(run, state="failed", trouble=self._failure_text(last))
        used = source and self._usage.was_used_since(source.namespace, source.id, last.create_index)
        return replace(run, state="succeeded", is_fresh=not used)

    def _unplaced(self, run: CopyRun) -> CopyRun:
        path = route("job", run.key.id, "evaluations")
        reply = self._nomad.query(path, namespace=run.key.namespace)
        tried = reply.parse_list(list[_Evaluation])
        metrics = [metric for each in tried for metric in (each.failed or {}).values()]
        filtered = (cause for each in metrics for cause in each.constraint_filtered or ())
        causes = {_ONE_CLIENT.sub("some clients", cause) for cause in filtered}
        lacking = {f"too little {what}" for m in metrics for what in m.dimension_exhausted or ()}
        why = tidy("; ".join(sorted(causes | lacking))) or (
            "no node is eligible" if metrics else ""
        )
        return replace(run, state="unplaced", trouble=why, lacks_room=bool(lacking)) if why else run

    def _address(self, allocation: _Allocation) -> str:
        if allocation.allocated_resources is None:
            allocation = (
                self._nomad.read(route("allocation", allocation.id), _Allocation) or allocation
            )
        resources = allocation.allocated_resources
        for port in resources.shared.ports or () if resources else ():
            host = f"[{port.host_ip}]" if ":" in port.host_ip else port.host_ip
            return f"{host}:{port.value}"
        return ""

    def _progress(self, allocation: _Allocation) -> Progress | None:
        if cached := self._answers.get(allocation.id) or self._earlier_answers.get(allocation.id):
            self._answers[allocation.id] = cached
            return cached
        lines = self._tail(allocation, "stdout")
        if len(lines) == 1 and not _last_progress(lines) and allocation.client_status == "complete":
            whole = self._tail(allocation, "stdout", copy_spec.LONGEST_ANSWER)
            self._answers[allocation.id] = _last_progress(whole[-1:])
        return self._answers.get(allocation.id) or _last_progress(lines)

    def _signal(self, job: JobKey) -> Signal | None:
        """Return the signal last sent to a job. None if unreadable, as with a read-only token."""
        with suppress(NomadError, msgspec.DecodeError):
            found = Variables(self._nomad, job.namespace, "").read(copy_spec.variable_path(job))
            return msgspec.json.decode(found.item(copy_spec.SIGNAL) if found else "", type=Signal)
        return None

    def _failure_text(self, allocation: _Allocation) -> str:
        if allocation.client_status == "lost":
            return "its node was lost"
        causes = ("Driver Failure", "Setup Failure", "Failed Validation", "Killing", "Terminated")
        events = [each.display_message for each in allocation.events if each.type in causes]
        lines = self._tail(allocation, "stderr")
        if not lines:  # the command of a verify block may print its verdict to stdout
            lines = [
                each for each in self._tail(allocation, "stdout") if not _last_progress([each])
            ]
        return " | ".join([*lines[-_LAST_LINES:], *events[-2:]])

    def _tail(self, allocation: _Allocation, stream: str, size: int = _TAIL_BYTES) -> list[str]:
        """Return a task's last log lines. An unreadable log, as without read-logs, is no error."""
        try:
            tail = self._nomad.log_tail(allocation.id, copy_spec.TASK, stream, size)
        except NomadError as error:
            denied = "Permission denied" in str(error) and stream == "stderr"
            return ["(the token lacks read-logs)"] if denied else []
        return [line for line in tail.splitlines() if line.strip()]


def _last_progress(lines: list[str]) -> Progress | None:
    for line in reversed(lines):
        with suppress(msgspec.DecodeError):  # the first line may be cut off
            return msgspec.json.decode(line, type=Progress)
    return None
