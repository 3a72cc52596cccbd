"""A person's own commands on snapshots. They change no volume."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from volward.cluster import snapshots
from volward.cluster.errors import NomadError
from volward.model.decision import Decision, Plan
from volward.model.entry import SetAside
from volward.model.errors import VolwardError
from volward.model.history import is_named
from volward.model.snapshot import REFUSALS, Snapshot
from volward.model.spec import Spec
from volward.model.spelling import hint
from volward.model.usage import set_of
from volward.model.volume import Key, Volume
from volward.plan import decide, reasons
from volward.plan.backends.csi import disks
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import timing
from volward.plan.snapshots import steps
from volward.reconcile.reconciler import PassOptions, Reconciler
from volward.reconcile.state import StateReader
from volward.source.tree import NO_FILES, Tree


def listed(reader: StateReader, volume: str) -> list[Snapshot]:
    """Oldest first. With a `volume`, only its own, or those of that set's members."""
    ledger = reader.ledger.load()
    every = reader.ledger.load_snapshots().named.values()
    found = [each for each in every if not volume or is_named(each.volume, volume)]
    if volume and not found and not any(is_named(key, volume) for key in ledger.entries):
        known = {key.id for key in ledger.entries}
        raise VolwardError(f"the ledger has no volume {volume}{hint(volume, known)}")
    return sorted(found, key=lambda each: (each.time, each.asked, each.name))


def create(
    reader: StateReader, volume: str, tree: Tree, options: PassOptions
) -> list[tuple[Snapshot, Decision | None]]:
    """Each new snapshot, with the step at which it was left if it is not ready."""
    before = reader.read(lambda _: tree)
    new = [
        disks.new_snapshot(before, key, source, "manual")
        for key, source in _sources(before, volume)
    ]

    def propose(inputs: PlanInputs) -> Iterator[Proposal]:
        known = (inputs.snapshots.named.get(each.name, each) for each in new)
        return (steps.take(inputs, each) for each in known if not each.ready)

    left = _carry_out(reader, tree, propose, options)
    return [(reader.ledger.snapshots.named.get(s.name, s), left.get(s.key)) for s in new]


def delete(
    reader: StateReader, name: str, tree: Tree, options: PassOptions
) -> tuple[Snapshot, Decision | None]:
    """The snapshot as last recorded, with the step at which it was left if it is still there."""
    reader.ledger.load()
    known = reader.ledger.load_snapshots().named
    if name not in known:
        raise VolwardError(f"volward knows no snapshot {name}; see volward snapshot list")
    last = known[name]

    def propose(inputs: PlanInputs) -> Iterator[Proposal]:
        nonlocal last
        if snapshot := inputs.snapshots.named.get(name):
            last = snapshot
            yield _take_away(inputs, snapshot)

    step = _carry_out(reader, tree, propose, options).get(last.key)
    if step and step.cause == "in_use":  # by a disk that was made from it; no pass asks again
        step = replace(step, state="blocked")
    return last, step


def _take_away(inputs: PlanInputs, snapshot: Snapshot) -> Proposal:
    if snapshot.snapshot_id:
        return steps.delete(inputs, snapshot)
    # Only a create tells its ID, and the plugin may have taken it without a word.
    asking = steps.take(inputs, snapshot)
    in_vain = snapshot.refusals >= REFUSALS or asking.cause == "no_source"
    failure = inputs.failures.get(snapshot.key)
    if in_vain or (failure and failure.is_plugins_no):
        return steps.rewrite(snapshot, None)
    return asking


def forget_deleted(reader: StateReader, purged: Sequence[SetAside], options: PassOptions) -> None:
    """Drops the records of the snapshots that went with these disks, if their plugin can tell."""
    reader.ledger.load()
    catalog = reader.ledger.load_snapshots(needed=False)
    theirs = [
        s for each in purged if each.disk for s in catalog.of_disk(each.former_key, each.disk)
    ]
    if not theirs:
        return
    inputs = reader.read(lambda _: NO_FILES)
    gone: list[Snapshot] = []
    for alike in {each.storage: each for each in theirs}.values():
        with suppress(NomadError):  # no list is no evidence
            there = snapshots.listed(reader.nomad, steps.as_far_as_known(inputs, alike))
            gone += (s for s in theirs if s.storage == alike.storage and s.snapshot_id not in there)

    def propose(inputs: PlanInputs) -> Iterator[Proposal]:
        return (steps.rewrite(each, None) for each in gone if each.name in inputs.snapshots.named)

    _carry_out(reader, NO_FILES, propose, options)


def _sources(inputs: PlanInputs, volume: str) -> Iterator[tuple[Key, Volume]]:
    """The disk of that volume, or of each member of that set."""
    keys = [key for key, entry in inputs.ledger.entries.items() if not entry.retirement]
    keys = [key for key in keys if volume in (key.id, str(key))] or [
        key for key in keys if is_named(key, volume)
    ]
    if not keys:
        raise VolwardError(_unknown(volume, inputs.desired.specs))
    if all(key.type == "host" for key in keys):
        raise VolwardError(f"{volume} is a host volume, of which Nomad can take no snapshot")
    keys = sorted(key for key in keys if key.type == "csi")
    if len(meant := sorted({str(set_of(key)) for key in keys})) > 1:
        raise VolwardError(f"{volume} could be any of {', '.join(meant)}")
    for key in keys:
        live = inputs.cluster.one(key)
        if live is None:
            raise VolwardError(f"Nomad does not show {key}; run volward diff to see why")
        plugin = inputs.plugin(live.volume.plugin_id)
        if not plugin.can_snapshot:
            raise VolwardError(plugin.trouble or reasons.snapshots.not_supported(plugin.id))
        yield key, live.volume


def _unknown(volume: str, specs: Sequence[Spec]) -> str:
    if any(is_named(spec.key, volume) for spec in specs):
        return f"{volume} is not in the ledger yet; run volward apply first"
    return f"the ledger has no volume {volume}{hint(volume, [spec.key.id for spec in specs])}"


def _carry_out(
    reader: StateReader,
    tree: Tree,
    propose: Callable[[PlanInputs], Iterable[Proposal]],
    options: PassOptions,
) -> dict[Key, Decision]:
    """Gives the steps that are left."""

    def planner(inputs: PlanInputs) -> Plan:
        due = tuple(decide.alone(inputs, each) for each in propose(inputs))
        return Plan(snapshot_steps=due, recheck_at=timing.next_look(inputs, due, ()))

    last = Reconciler(reader, planner=planner).apply(lambda _: tree, options)
    return {each.key: each for each in last.snapshot_steps}
