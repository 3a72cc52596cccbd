"""The `retired` commands. They touch only the disks that they are given."""

import math
from collections.abc import Callable, Iterable, Sequence

from volward.commands import snapshot
from volward.model.decision import Decision, Plan
from volward.model.entry import (
    Abandoned,
    Retired,
    SetAside,
)
from volward.model.errors import VolwardError
from volward.model.ledger import Ledger
from volward.model.volume import Key
from volward.plan import by_hand
from volward.plan.inputs import PlanInputs
from volward.reconcile.reconciler import PassOptions, Reconciler
from volward.reconcile.state import StateReader
from volward.source.tree import NO_FILES, Tree

Announce = Callable[[Plan], None]  # receives the plan before it is carried out


def purge(
    reader: StateReader,
    names: Sequence[str],
    lock_wait: float,
    announce: Announce,
    *,
    despite_snapshots: bool = False,
) -> Plan:
    ledger = reader.ledger.load()
    named = [_find(ledger, name) for name in names]
    keys = {each.key for each in named}

    def decide(inputs: PlanInputs) -> list[Decision]:
        return by_hand.purge(inputs, keys, despite_snapshots=despite_snapshots)

    done = _carry_out(reader, NO_FILES, decide, lock_wait, announce)
    if despite_snapshots:
        purged = [each for each in named if each.key not in reader.ledger.current.entries]
        snapshot.forget_deleted(reader, purged, PassOptions(lock_wait=lock_wait))
    return done


def restore(
    reader: StateReader, names: Sequence[str], tree: Tree, lock_wait: float, announce: Announce
) -> Plan:
    ledger = reader.ledger.load()
    wanted = _restorable(_find(ledger, name) for name in names)
    was_begun = False

    def decide(inputs: PlanInputs) -> list[Decision]:
        nonlocal was_begun
        parents = filter(None, (by_hand.volume_of(inputs, each) for each in wanted))
        was_begun |= any(each.intent and each.intent.action == "restore" for each in parents)
        return by_hand.restore(inputs, wanted, was_begun=was_begun)

    return _carry_out(reader, tree, decide, lock_wait, announce)


def _restorable(named: Iterable[SetAside]) -> list[Retired]:
    by_volume: dict[Key, Retired] = {}
    for entry in named:
        if isinstance(entry, Abandoned):
            raise VolwardError(f"{entry.key} is a new disk that was given up, and may lack data")
        other = by_volume.setdefault(entry.former_key, entry)
        if other.key != entry.key:
            both = f"{other.key.id} and {entry.key.id}"
            raise VolwardError(f"{both} are both disks of {entry.former_key}; give one of them")
    return list(by_volume.values())


def _carry_out(
    reader: StateReader,
    tree: Tree,
    decide: Callable[[PlanInputs], list[Decision]],
    lock_wait: float,
    announce: Announce,
) -> Plan:
    def planner(inputs: PlanInputs) -> Plan:
        decisions = tuple(decide(inputs))
        return Plan(decisions, recheck_at=min((d.recheck_at for d in decisions), default=math.inf))

    reconciler = Reconciler(reader, planner=planner)
    first = reconciler.plan(lambda _: tree)
    if reader.options.policy.dry_run:
        return first
    announce(first)
    return reconciler.apply(lambda _: tree, PassOptions(lock_wait=lock_wait))


def _find(ledger: Ledger, name: str) -> SetAside:
    """Find a retired disk by its retired ID, or by its former ID if only one disk had that ID."""
    found = [
        entry
        for key, entry in ledger.entries.items()
        if entry.retirement
        and name in (key.id, str(key), entry.retirement.former_id, str(entry.former_key))
    ]
    found = [entry for entry in found if not isinstance(entry, Abandoned)] or found
    if len(found) > 1:
        meant = ", ".join(str(entry.key) for entry in found)
        raise VolwardError(f"{name} could be any of {meant}; give one. See volward retired list")
    if not found:
        raise VolwardError(f"the ledger has no retired disk {name}; see volward retired list")
    return found[0]
