"""Carries out ops. It decides nothing, but looks once more before each step that could do harm."""

import json
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import assert_never

import structlog
from msgspec.structs import replace
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from volward.cluster import volumes
from volward.cluster.client import Nomad
from volward.cluster.errors import NomadError, grpc_code, name_may_be_taken, tidy
from volward.cluster.ledger import LedgerStore
from volward.cluster.usage import UsageReader
from volward.model.decision import Decision
from volward.model.errors import Fault, VolwardError
from volward.model.live import Live
from volward.model.ops import (
    Create,
    Delete,
    Deregister,
    Evaluate,
    OpFailure,
    Record,
    Register,
    Update,
    VolumeOp,
)
from volward.model.secrets import SecretResolver
from volward.model.usage import in_use_by
from volward.model.volume import NODE_ID, RETIRED_PREFIX, Constraint, Key, Volume

WORKERS_PER_PLUGIN = 8

log = structlog.get_logger()


class LeaseLostError(VolwardError):
    def __init__(self) -> None:
        super().__init__("the lease on the lock ran out, so writing stopped; the next pass goes on")


@dataclass
class Outcome:
    decision: Decision
    failure: OpFailure | None = None
    records: list[Record] = field(default_factory=list)  # reached, and not yet saved
    notes: list[str] = field(default_factory=list)
    unfit: list[tuple[tuple[Constraint, ...], str]] = field(default_factory=list)


class Applier:
    """Each plugin has workers of its own, so one that hangs holds up no other."""

    def __init__(
        self,
        nomad: Nomad,
        ledger: LedgerStore,
        usage: UsageReader,
        may_write: Callable[[], bool],
        wake: threading.Event,
    ) -> None:
        self._nomad, self._ledger, self._usage = nomad, ledger, usage
        self._may_write = may_write
        self._wake = wake  # set whenever a plugin's workers run out of work
        self._lanes: dict[tuple[str, str], ThreadPoolExecutor] = {}
        self._queued: dict[tuple[str, str], int] = {}
        self._counting = threading.Lock()
        self._finished: list[Outcome] = []
        self.running: dict[Key, Future[Outcome]] = {}

    def start(self, decisions: Iterable[Decision], secrets: SecretResolver, revision: str) -> None:
        """Records that lead a decision are saved, all together, before any of its other ops."""
        work = [(each, list(takewhile(_is_record, each.ops))) for each in decisions]
        self._save(op for _, ahead in work for op in ahead if isinstance(op, Record))
        evaluated: set[Evaluate] = set()
        for decision, ahead in work:
            rest = decision.ops[len(ahead) :]
            if not rest:
                self._finished.append(Outcome(decision))
                self._wake.set()
                continue
            volume = next((op.volume for op in rest if isinstance(op, VolumeOp)), None)
            if volume is None:
                # The members of a set all wake the same job.
                rest = tuple(
                    op for op in rest if not (isinstance(op, Evaluate) and op in evaluated)
                )
                evaluated.update(op for op in rest if isinstance(op, Evaluate))
            lane = (volume.type, volume.plugin_id) if volume else ("", "")
            with self._counting:
                self._queued[lane] = self._queued.get(lane, 0) + 1
            if lane not in self._lanes:
                self._lanes[lane] = ThreadPoolExecutor(WORKERS_PER_PLUGIN)
            steps = _Steps(self._nomad, self._usage, self._may_write, secrets, decision, revision)
            future = self.running[decision.key] = self._lanes[lane].submit(steps.run, rest)
            future.add_done_callback(partial(self._leave, lane))

    def collect(self) -> list[Outcome]:
        done = [key for key, future in self.running.items() if future.done()]
        futures = [self.running.pop(key) for key in done]
        outcomes = self._finished + [
            future.result() for future in futures if not future.cancelled()
        ]
        self._finished = []
        self._save(record for outcome in outcomes for record in outcome.records)
        return outcomes

    def cancel_queued(self) -> None:
        for future in list(self.running.values()):
            future.cancel()

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)

    def _leave(self, lane: tuple[str, str], _: Future[Outcome]) -> None:
        with self._counting:
            self._queued[lane] -= 1
            if not self._queued[lane]:
                self._wake.set()

    def _save(self, records: Iterable[Record]) -> None:
        if changes := {record.key: record.entry for record in records}:
            if not self._may_write():
                raise LeaseLostError
            self._ledger.save(changes)


def _is_record(op: object) -> bool:
    return isinstance(op, Record)


@dataclass
class _Steps:
    """One decision's ops, in order, up to the first that fails."""

    nomad: Nomad
    usage: UsageReader
    may_write: Callable[[], bool]
    secrets: SecretResolver
    decision: Decision
    revision: str

    def run(self, ops: Iterable[Record | Evaluate | VolumeOp]) -> Outcome:
        self.outcome = outcome = Outcome(self.decision)
        for op in ops:
            if isinstance(op, Record):
                outcome.records.append(op)
            elif isinstance(op, Evaluate):
                self._evaluate(op)
            elif failure := self._attempt(op):
                outcome.failure = failure
                break
        return outcome

    def _attempt(self, op: VolumeOp) -> OpFailure | None:
        about = {
            "op": type(op).__name__.lower(),
            "volume": str(op.volume.key),
            "type": op.volume.type,
        }
        changes = [{"field": c.field, "from": c.old, "to": c.new} for c in self.decision.changes]
        log.info(
            "volume.step",
            **about,
            action=self.decision.action,
            changes=changes,
            revision=self.revision,
        )
        try:
            with self.nomad.volume_calls:
                self._send(op)
        except NomadError as error:
            message = self._explain(op, error)
            log.warning(
                "volume.step_failed", **about, fault=error.fault.name.lower(), error=message
            )
            return OpFailure(op, error.fault, message)
        return None

    def _explain(self, op: VolumeOp, error: NomadError) -> str:
        volume, text = op.volume, str(error)
        if error.fault is Fault.DENIED:
            verb = "delete" if isinstance(op, Delete | Deregister) else "create"
            registers = isinstance(op, Register) or (
                isinstance(op, Update) and op.route == "register"
            )
            needs = (
                "csi-write-volume"
                if volume.type == "csi"
                else f"host-volume-{'register' if registers else verb}"
            )
            return f"permission denied: the token needs {needs} in namespace {volume.namespace}"
        if isinstance(op, Delete) and (code := grpc_code(text)):
            # It was sent with secrets that only Nomad has, so an echo of them could not be told.
            return f"the plugin answered {code}; its words are in Nomad's log"
        return tidy(self.secrets.scrub(text, volume))

    @retry(
        retry=retry_if_exception(lambda e: isinstance(e, NomadError) and e.fault is Fault.PASSING),
        stop=stop_after_attempt(4),
        wait=wait_exponential(multiplier=0.2),
        reraise=True,
    )
    def _send(self, op: VolumeOp) -> None:
        volume = op.volume
        match op:
            case Create() if volume.type == "host":
                self._place(volume, op.nodes)
            case Create():
                self._write(volumes.write, "create", volume)
            case Register():
                self._write(volumes.write, "register", volume)
            case Update():
                self._still_there(volume, if_free=volume.type == "host", jobs_count=False)
                self._write(volumes.write, op.route, volume)
            case Deregister():
                self._still_there(volume, if_free=op.unless == "claimed")
                self._write(volumes.deregister, volume)
            case Delete():
                if volume.type == "csi":
                    self._retired_and_alone(volume)
                self._still_there(volume, if_free=True)
                self._write(volumes.delete, volume)
            case _:
                assert_never(op)

    def _write(self, call: Callable[..., None], *arguments: object) -> None:
        if not self.may_write():
            raise LeaseLostError
        call(self.nomad, *arguments)

    def _still_there(self, volume: Volume, *, if_free: bool, jobs_count: bool = True) -> None:
        live = volumes.read(self.nomad, volume.type, volume.namespace, volume.id)
        if live is None or not _is_same(live, volume):
            raise NomadError(Fault.STALE, "it changed in Nomad while volward was at work")
        if if_free:
            usage = self.usage.read(volume.namespace, volume.node_id)
            find = usage.claims if jobs_count or usage.blind else usage.holders
            if claims := find(live.volume, live.allocations):
                raise NomadError(Fault.IN_USE, in_use_by(claims))

    def _retired_and_alone(self, volume: Volume) -> None:
        if not volume.id.startswith(RETIRED_PREFIX):
            raise NomadError(Fault.REFUSED, "only a retired ID is ever deleted")
        same_disk = f"ExternalID == {json.dumps(volume.external_id, ensure_ascii=False)}"
        for stub in volumes.listed(self.nomad, "csi", filter=same_disk):
            if stub.plugin_id == volume.plugin_id and (stub.namespace, stub.id) != volume.key[1:3]:
                raise NomadError(Fault.STALE, f"its disk is shared with {stub.namespace}/{stub.id}")

    def _place(self, volume: Volume, nodes: tuple[str, ...]) -> None:
        """With a node named, a repeated create fails. With none, Nomad would make a twin."""
        if volume.node_id or not volume.constraints:
            self._write(volumes.write, "create", replace(volume, node_id=nodes[0]))
            return
        for node in nodes:
            # Nomad checks no constraint beside a node ID, so the node is one more constraint.
            pinned = (*volume.constraints, Constraint(NODE_ID, "is", node))
            try:
                self._write(volumes.write, "create", replace(volume, constraints=pinned))
                return
            except NomadError as error:
                if error.fault is not Fault.UNFIT:
                    raise
                if name_may_be_taken(error) and self._is_on(node, volume):
                    raise NomadError(Fault.STALE, "that node already has it") from None
                self.outcome.unfit.append((volume.constraints, node))
        raise NomadError(Fault.UNFIT, "no ready node meets the constraints")

    def _is_on(self, node: str, volume: Volume) -> bool:
        return any(
            each.name == volume.name for each in volumes.listed(self.nomad, "host", node_id=node)
        )

    def _evaluate(self, op: Evaluate) -> None:
        try:
            self._write(volumes.evaluate, op.namespace, op.job)
        except NomadError as error:
            why = "the token lacks submit-job" if error.fault is Fault.DENIED else tidy(str(error))
            self.outcome.notes.append(
                f"job {op.job} was not woken ({why}); run nomad job eval on it"
            )


def _is_same(live: Live, volume: Volume) -> bool:
    if volume.type == "host":
        return live.volume.plugin_id == volume.plugin_id
    return live.volume.storage == volume.storage
