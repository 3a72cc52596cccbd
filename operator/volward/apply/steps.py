"""One decision's ops, in order, up to the first that fails or is no longer permitted."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar, assert_never

from msgspec.structs import replace
from tenacity import RetryCallState, retry, stop_after_attempt, wait_exponential

from volward.apply import jobs
from volward.apply.failures import explain
from volward.apply.outcome import Outcome
from volward.apply.takes import Taker, Turns
from volward.cluster import copy_jobs, lost_claims, neighbours, snapshots, volumes
from volward.cluster.client import Nomad
from volward.cluster.copy_runs import CopyRunReader
from volward.cluster.errors import NomadError, grpc_code, name_may_be_taken, tidy
from volward.cluster.usage import UsageReader
from volward.log import log
from volward.model.backup_order import Signal
from volward.model.decision import Decision
from volward.model.errors import Fault
from volward.model.live import ClusterState, Live
from volward.model.ops import (
    CopyOp,
    Create,
    Delete,
    DeleteSnapshot,
    Deregister,
    EndCopy,
    Evaluate,
    FreeName,
    JobOp,
    LastPass,
    NameOp,
    Op,
    OpFailure,
    PlainOp,
    RecordOp,
    Register,
    Rename,
    RunAfter,
    Shot,
    SignalCopy,
    SnapshotOp,
    StartCopy,
    TakeClone,
    TakeSnapshot,
    TakeTogether,
    Update,
    VetCopy,
    VetUnused,
    VolumeOp,
    is_background,
)
from volward.model.secrets import SecretResolver
from volward.model.units import Clock
from volward.model.usage import in_use_by
from volward.model.volume import NODE_ID, RETIRED_PREFIX, STAGING_PREFIX, Constraint, Volume

T = TypeVar("T")
SLOW_AFTER = 5.0  # from then on a call is no reason to keep the write lock
_TIME_FOR_A_CLAIM = 0.25  # a job may be placed and claim the volume during a call that is longer


class _NotPermittedError(Exception):
    pass


def _is_worth_repeating(attempt: RetryCallState) -> bool:
    """Whether to retry a call now. A busy plugin is left to a later plan, to free the worker."""
    error, op = attempt.outcome and attempt.outcome.exception(), attempt.args[1]
    if not isinstance(error, NomadError) or error.fault is not Fault.PASSING:
        return False
    if isinstance(op, TakeClone):
        return False  # a repeat may pass half a clone for whole
    failure = OpFailure(op, error.fault, "", code=grpc_code(str(error)))
    # A failed snapshot is recorded as such, since a repeat may pass half a snapshot for whole.
    return not (failure.is_busy or (isinstance(op, TakeSnapshot) and failure.is_plugin_failure))


class Steps:
    def __init__(
        self,
        nomad: Nomad,
        usage: UsageReader,
        permits: Callable[[VolumeOp | JobOp], bool],
        secrets: SecretResolver,
        decision: Decision,
        revision: str,
        clock: Clock,
        cluster: ClusterState,
        turns: Turns,
        abort: threading.Event,
    ) -> None:
        self._turns, self._abort = turns, abort
        self._cluster = cluster  # as the decision was planned from
        self._nomad, self._usage, self._permits, self._secrets = nomad, usage, permits, secrets
        self._decision, self._revision, self._clock = decision, revision, clock
        self._began: float | None = None
        self._error: NomadError | None = None  # of the latest write
        self.outcome = Outcome(decision, interrupted=True)  # stands if the ops never run
        self.op_name = ""  # of the op that is under way
        self.sent = clock()  # when the op's latest write was sent

    @property
    def age(self) -> float:
        return 0.0 if self._began is None else time.monotonic() - self._began

    def run(self, ops: tuple[Op, ...]) -> Outcome:
        self.sent, self._began = self._clock(), time.monotonic()
        outcome = self.outcome = Outcome(self._decision)
        for index, op in enumerate(ops):
            self.op_name = type(op).__name__.lower()
            if isinstance(op, RecordOp):
                outcome.records.append(op)
            elif isinstance(op, Evaluate):
                self._evaluate(op)
            elif isinstance(op, JobOp):
                self._attempt_on_job(op)
            elif isinstance(op, TakeTogether):
                self._taker().take(op, partial(self._may_begin, op))
                outcome.taken_between = self.sent, self._clock()
            elif isinstance(op, RunAfter):
                self._taker().run_owed(op)
            else:
                with self._turns.of([op.volume.plugin_id] if is_background(op) else ()):
                    self._attempt(op)
            if outcome.interrupted:
                outcome.left = ops[index:]
            if outcome.interrupted or outcome.failure:
                break
        return outcome

    def _taker(self) -> Taker:
        return Taker(self._nomad, self._usage, self._turns, self._abort, self._shoot, self.outcome)

    def _may_begin(self, op: TakeTogether) -> bool:
        self.sent = self._clock()
        return self._permits(op)

    def _shoot(self, shot: Shot) -> Outcome:
        """Run one shot of a take. The take already holds the plugin's turn if it needs that."""
        decision = Decision(shot.volume.key, ops=(shot,))
        given = self._secrets, decision, self._revision, self._clock, self._cluster
        steps = Steps(self._nomad, self._usage, lambda _: True, *given, Turns(), self._abort)
        return steps.run(decision.ops)

    def _attempt_on_job(self, op: JobOp) -> None:
        def is_permitted() -> bool:
            self.outcome.interrupted = not self._permits(op)
            return not self.outcome.interrupted

        if is_permitted():
            self.outcome.failure = jobs.attempt(self._nomad, op, is_permitted)

    def _attempt(self, op: PlainOp) -> None:
        about = {"op": self.op_name, "volume": str(op.volume.key), "type": op.volume.type}
        about |= {"snapshot": op.name} if isinstance(op, SnapshotOp) else {}
        changes = [each.as_json() for each in self._decision.changes]
        action = self._decision.action
        log.info("volume.step", **about, action=action, changes=changes, revision=self._revision)
        self._error = None
        try:
            with self._nomad.volume_calls:
                self._send(op)
        except _NotPermittedError:
            self.outcome.interrupted = True
            log.info("volume.step_dropped", **about)
        except NomadError as error:
            self._error = error
        else:
            return
        if self._error:
            fault, message = self._error.fault, explain(op, self._error, self._secrets)
            log.warning("volume.step_failed", **about, fault=fault.name.lower(), error=message)
            self.outcome.failure = OpFailure(op, fault, message, code=grpc_code(str(self._error)))

    @retry(
        retry=_is_worth_repeating,
        stop=stop_after_attempt(4),
        wait=wait_exponential(multiplier=0.2),
        reraise=True,
    )
    def _send(self, op: PlainOp) -> None:
        volume = op.volume
        match op:
            case Create() if volume.type == "host":
                self._place(op)
            case Create() | TakeClone():
                self._write(op, volumes.write, "create", volume)
            case Register():
                if op.unused_since:  # guard: last-look-after-the-deregister
                    self._still_unused(volume, op.unused_since)
                self._write(op, volumes.write, "register", volume)
            case VetUnused():
                self._still_unused(volume, op.since)
            case Update():
                self._update(op)
            case Rename() | FreeName():
                self._change_name(op)
            case Deregister():
                self._still_there(volume, if_free=op.unless == "claimed", index=op.index)
                self._write(op, volumes.deregister, volume)
            case Delete():
                self._retired_and_alone(volume)
                self._still_there(volume, if_free=True, jobs_count=op.jobs_count)
                self._write(op, volumes.delete, volume)
            case TakeSnapshot():
                self._still_there(volume, if_free=False)
                answer = self._call(op, snapshots.take, op.name, volume, op.parameters)
                self.outcome.took(op, answer, (self.sent, self._clock()))
            case DeleteSnapshot():
                self._call(op, snapshots.delete, op.snapshot_id, volume)
                self.outcome.notes.append(f"snapshot {op.name} was deleted")
            case _:
                self._send_about_a_copy(op)

    def _update(self, op: Update) -> None:
        volume = op.volume
        have = replace(volume, plugin_id=op.from_plugin or volume.plugin_id)
        self._still_there(have, if_free=volume.type == "host", jobs_count=False)
        self._write(op, volumes.write, op.route, volume)
        is_named_by_jobs = volume.type == "csi" and not volume.id.startswith(STAGING_PREFIX)
        if is_named_by_jobs and self._clock() - self.sent >= _TIME_FOR_A_CLAIM:
            # Only once its allocation runs can the next plan tell that a claim was lost.
            with suppress(NomadError):
                lost_claims.await_starting(self._nomad, self._usage, volume)

    def _send_about_a_copy(self, op: CopyOp) -> None:
        match op:
            case VetCopy():
                copy_jobs.vet(self._nomad, op.volume.namespace)
            case StartCopy():
                self._call(op, copy_jobs.start, op.job)
            case SignalCopy():
                self._call(op, copy_jobs.signal, op.job, op.signal)
            case LastPass():
                self._call(op, copy_jobs.signal, op.job, Signal("go", op.hooks))
                CopyRunReader(self._nomad, self._usage).await_last_pass(op.job, op.timeout)
            case EndCopy():
                purge = partial(copy_jobs.purge, has_variable=op.has_variable)
                self._call(op, purge if op.purge else copy_jobs.stop, op.job)
            case _:
                assert_never(op)

    def _change_name(self, op: NameOp) -> None:
        if isinstance(op, Rename):
            self._still_there(replace(op.volume, name=op.was), if_free=op.if_free)
            self._write(op, volumes.write, op.route, op.volume)
        else:
            self._still_there(op.volume, if_free=False)
            self._write(op, volumes.free_name, op.volume, op.name)

    def _write(self, op: VolumeOp, call: Callable[..., str | None], *arguments: object) -> None:
        if warnings := self._call(op, call, *arguments):
            text = self._secrets.scrub(warnings, op.volume)  # guard: warnings-are-scrubbed
            log.warning("volume.warning", volume=str(op.volume.key), warning=tidy(text))
            self.outcome.notes.append(f"Nomad warns: {tidy(text)}")

    def _call(self, op: VolumeOp, call: Callable[..., T], *arguments: object) -> T:
        self.sent = self._clock()
        if not self._permits(op):
            raise _NotPermittedError
        is_last = op == [each for each in self._decision.ops if isinstance(each, VolumeOp)][-1]
        try:
            answer = call(self._nomad, *arguments)
        except NomadError as error:
            self._error = error
            self.outcome.may_have_happened |= is_last and _may_land(op, error)
            was_slow = self._clock() - self.sent >= SLOW_AFTER
            self.outcome.was_cut_off = (
                was_slow and error.fault is Fault.UNCLEAR and not error.status
            )
            raise
        self.outcome.may_have_happened |= is_last
        return answer

    def _still_there(
        self, volume: Volume, *, if_free: bool, jobs_count: bool = True, index: int = 0
    ) -> None:
        live = volumes.read(self._nomad, volume.type, volume.namespace, volume.id)
        same = live is not None and _is_same(live, volume)  # guard: still-the-same-disk
        if live is None or not same or index not in (0, live.index):
            raise NomadError(Fault.STALE, "the volume changed in Nomad after it was planned")
        if if_free:  # guard: still-free
            usage = self._usage.read_claims(volume.namespace, volume.node_id)
            claims = live.claims(usage)
            if not (jobs_count or usage.blind):
                claims = usage.holders(live.volume, live.allocations)
            if claims:
                raise NomadError(Fault.IN_USE, in_use_by(claims))

    def _still_unused(self, volume: Volume, index: int) -> None:
        if self._usage.was_used_since(volume.namespace, volume.id, index):
            raise NomadError(Fault.IN_USE, "a job may have had the old disk since it was copied")

    def _retired_and_alone(self, volume: Volume) -> None:
        if volume.type == "csi" and not volume.id.startswith((RETIRED_PREFIX, STAGING_PREFIX)):
            raise NomadError(Fault.REFUSED, "only a retired or a staging ID is ever deleted")
        others = neighbours.inside(self._nomad, volume, self._cluster)
        if others:  # guard: delete-only-what-is-alone
            raise NomadError(Fault.STALE, f"its disk is shared with {others[0].key}")

    def _place(self, op: Create) -> None:
        """Create a host volume on the first of the op's nodes that meets its constraints.

        With a node named, a repeated create fails. With none, Nomad would make a second volume.
        """
        volume, nodes = op.volume, op.nodes
        if volume.node_id or not volume.constraints:
            self._write(op, volumes.write, "create", replace(volume, node_id=nodes[0]))
            return
        for node in nodes:
            # Nomad checks no constraint beside a node ID, so the node is one more constraint.
            pinned = (*volume.constraints, Constraint(NODE_ID, "is", node))
            try:
                self._write(op, volumes.write, "create", replace(volume, constraints=pinned))
                return
            except NomadError as error:
                if error.fault is not Fault.UNFIT:
                    raise
                if name_may_be_taken(error) and self._is_on(node, volume):
                    raise NomadError(Fault.STALE, "that node already has it") from None
                self.outcome.unfit.append((volume.constraints, node))
                self._error = None  # the next node may do
        raise NomadError(Fault.UNFIT, "no ready node meets the constraints")

    def _is_on(self, node: str, volume: Volume) -> bool:
        return any(
            each.name == volume.name for each in volumes.listed(self._nomad, "host", node_id=node)
        )

    def _evaluate(self, op: Evaluate) -> None:
        """Wake a job. That is harmless, so it also follows a call that outlasted the write lock."""
        try:
            volumes.evaluate(self._nomad, op.namespace, op.job)
        except NomadError as error:
            lacks = "the token lacks evaluate-job or, before Nomad 1.11.2, submit-job"
            why = lacks if error.fault is Fault.DENIED else tidy(str(error))
            self.outcome.notes.append(
                f"job {op.job} was not woken ({why}); run: nomad job eval "
                f"-namespace={op.namespace} {op.job}"
            )


def _may_land(op: VolumeOp, error: NomadError) -> bool:
    """Whether a failed write may have happened, or still may. A plugin's own error ends it."""
    code = grpc_code(str(error))
    if code in ("Internal", "Unknown") or (code and isinstance(op, Register)):
        return False
    return error.fault in (Fault.UNCLEAR, Fault.PASSING, Fault.STALE)


def _is_same(live: Live, volume: Volume) -> bool:
    if volume.type == "host":
        return (live.volume.plugin_id, live.volume.name) == (volume.plugin_id, volume.name)
    return live.volume.storage == volume.storage
