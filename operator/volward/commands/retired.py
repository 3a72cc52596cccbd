"""A person's own commands on retired disks. They touch nothing else."""

import math
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from volward.commands import snapshot
from volward.model.decision import Decision, Plan
from volward.model.errors import VolwardError
from volward.model.ledger import Entry, Ledger
from volward.plan import limits, plan, reasons
from volward.plan.csi import attempt, retired, unretire
from volward.plan.host import attempt as host_attempt
from volward.plan.host import identity
from volward.plan.host import retired as host_retired
from volward.plan.host import unretire as host_unretire
from volward.plan.inputs import PlanInputs
from volward.plan.jobs import stopped
from volward.reconcile.reconciler import PassOptions, Reconciler
from volward.reconcile.state import StateReader
from volward.source.tree import NO_FILES, Tree


def purge(
    reader: StateReader, names: Sequence[str], lock_wait: float, *, despite_snapshots: bool = False
) -> Plan:
    ledger = reader.ledger.load()
    keys = {_find(ledger, name).key for name in names}

    def decide(inputs: PlanInputs) -> Iterable[Decision]:
        for entry in filter(None, map(inputs.ledger.entries.get, sorted(keys))):
            if entry.key.type == "host":
                yield (host_attempt if entry.is_attempt else host_retired).purge(inputs, entry)
            elif entry.is_attempt:
                yield attempt.purge(inputs, entry)
            else:
                yield retired.purge(inputs, entry, despite_snapshots=despite_snapshots)

    done = _carry_out(reader, NO_FILES, decide, lock_wait)
    if despite_snapshots:
        purged = [ledger.entries[key] for key in keys - reader.ledger.current.entries.keys()]
        snapshot.forget_deleted(reader, purged, PassOptions(lock_wait=lock_wait))
    return done


def restore(reader: StateReader, name: str, tree: Tree, lock_wait: float) -> Plan:
    wanted = _find(reader.ledger.load(), name)
    if wanted.is_attempt:
        raise VolwardError(f"{wanted.key} is a new disk that was given up, and may lack data")
    is_host, begun = wanted.key.type == "host", False

    def decide(inputs: PlanInputs) -> Iterable[Decision]:
        nonlocal begun
        spec = identity.declaring(inputs, wanted) if is_host else None
        former = spec.key if spec else wanted.former_key
        parent = identity.entry_of(inputs, spec) if spec else inputs.ledger.entries.get(former)
        if parent and parent.intent:
            begun = begun or parent.intent.action == "restore"
            return [each for each in plan(inputs).decisions if each.key == former]
        entry = inputs.ledger.entries.get(wanted.key)
        if entry is None:
            return []
        if not is_host and retired.is_back(inputs, entry):
            return [retired.release(inputs, entry)]
        if begun and parent and parent.refusal:
            return [Decision(former, "restore").because(reasons.csi.swap_refused(parent.refusal))]
        return [(host_unretire.by_hand if is_host else unretire.decide)(inputs, entry)]

    done = _carry_out(reader, tree, decide, lock_wait)
    if not (wanted.retirement and wanted.retirement.moved_to):
        return done
    note = reasons.retype.stays_after_restore(wanted)
    noted = (replace(each, notes=(*each.notes, note)) for each in done.decisions)
    return replace(done, decisions=tuple(noted))


def _carry_out(
    reader: StateReader,
    tree: Tree,
    decide: Callable[[PlanInputs], Iterable[Decision]],
    lock_wait: float,
) -> Plan:
    def planner(inputs: PlanInputs) -> Plan:
        inputs = stopped.counted(inputs)
        decisions = tuple(limits.when_due(inputs, each) for each in decide(inputs))
        return Plan(decisions, recheck_at=min((d.recheck_at for d in decisions), default=math.inf))

    return Reconciler(reader, planner=planner).apply(
        lambda _: tree, PassOptions(lock_wait=lock_wait)
    )


def _find(ledger: Ledger, name: str) -> Entry:
    """By its retired ID or, if that leaves no doubt, by the ID that it had."""
    found = [
        entry
        for key, entry in ledger.entries.items()
        if entry.retirement
        and name in (key.id, str(key), entry.retirement.former_id, str(entry.former_key))
    ]
    found = [entry for entry in found if not entry.is_attempt] or found
    if len(found) > 1:
        meant = ", ".join(str(entry.key) for entry in found)
        raise VolwardError(f"{name} could be any of {meant}; give one. See volward retired list")
    if not found:
        raise VolwardError(
            f"the ledger has no retired disk {name}; see volward retired list, or --name"
        )
    return found[0]
