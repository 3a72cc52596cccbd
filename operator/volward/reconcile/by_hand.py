"""A person's own commands on retired disks. They touch nothing else."""

from collections.abc import Callable, Iterable, Sequence

from volward.model.decision import Decision, Plan
from volward.model.errors import VolwardError
from volward.model.ledger import Entry, Ledger
from volward.model.spec import Origin
from volward.plan import guards, plan, retired
from volward.plan.world import World
from volward.reconcile.look import Lookout
from volward.reconcile.reconciler import Reconciler, Steering
from volward.source.tree import Tree


def purge(lookout: Lookout, names: Sequence[str], lock_wait: float) -> Plan:
    ledger = lookout.ledger.load()
    keys = {_find(ledger, name).key for name in names}

    def decide(world: World) -> Iterable[Decision]:
        return (
            retired.purge(world, world.ledger.entries[key])
            for key in sorted(keys)
            if key in world.ledger.entries
        )

    return _carry_out(lookout, Tree((), Origin("", ())), decide, lock_wait)


def restore(lookout: Lookout, name: str, tree: Tree, lock_wait: float) -> Plan:
    wanted = _find(lookout.ledger.load(), name)
    former = retired.former_key(wanted)
    begun = False

    def decide(world: World) -> Iterable[Decision]:
        nonlocal begun
        parent = world.ledger.entries.get(former)
        if parent and parent.intent:
            begun = begun or parent.intent.action == "restore"
            return [each for each in plan(world).decisions if each.key == former]
        entry = world.ledger.entries.get(wanted.key)
        if entry is None:
            return []
        if retired.is_back(world, entry):
            return [retired.release(world, entry)]
        if begun and parent and parent.refusal:
            return [Decision(former, "restore", "failed", parent.refusal.message)]
        return [retired.restore(world, entry)]

    return _carry_out(lookout, tree, decide, lock_wait)


def _carry_out(
    lookout: Lookout, tree: Tree, decide: Callable[[World], Iterable[Decision]], lock_wait: float
) -> Plan:
    def planner(world: World) -> Plan:
        return Plan(tuple(guards.after_setback(world, each) for each in decide(world)))

    return Reconciler(lookout, planner=planner).apply(lambda _: tree, Steering(lock_wait=lock_wait))


def _find(ledger: Ledger, name: str) -> Entry:
    """By its retired ID or, if that leaves no doubt, by the ID that it had."""
    found = [
        entry
        for key, entry in ledger.entries.items()
        if entry.retirement
        and name in (key.id, str(key), entry.retirement.former_id, str(retired.former_key(entry)))
    ]
    if len(found) > 1:
        raise VolwardError(f"{name} could be any of {', '.join(str(entry.key) for entry in found)}")
    if not found:
        raise VolwardError(f"the ledger has no retired disk {name}; see volward retired list")
    return found[0]
