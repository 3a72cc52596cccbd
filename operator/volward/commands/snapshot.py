"""The `snapshot` commands. They change no volume."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from posixpath import basename
from typing import NamedTuple

from msgspec.structs import replace

from volward.cluster import snapshots
from volward.cluster.errors import NomadError
from volward.model.decision import Decision, Plan
from volward.model.entry import SetAside
from volward.model.errors import VolwardError
from volward.model.history import is_named
from volward.model.ops import TakeTogether
from volward.model.snapshot import REFUSALS, Catalog, Snapshot
from volward.model.spec import Spec
from volward.model.spelling import hint
from volward.model.take import take_key
from volward.model.usage import set_of
from volward.model.volume import Key, Volume
from volward.plan import decide, reasons
from volward.plan.backends.csi import disks
from volward.plan.inputs import PlanInputs
from volward.plan.proposal import Proposal
from volward.plan.rules import timing
from volward.plan.snapshots import points, steps, takes
from volward.reconcile.reconciler import PassOptions, Reconciler
from volward.reconcile.state import StateReader
from volward.source.tree import NO_FILES, Tree


class Unfinished(NamedTuple):
    """A snapshot or point that a command has not finished, and the step that is left."""

    name: str
    step: Decision


def listed(reader: StateReader, volume: str) -> tuple[Catalog, list[Snapshot]]:
    """Return the catalog and its snapshots, oldest first: all, or the named volume's or set's."""
    ledger, catalog = reader.ledger.load(), reader.ledger.load_snapshots()
    every = catalog.named.values()
    found = [s for s in every if volume in ("", s.name, s.point) or is_named(s.volume, volume)]
    if volume and not found and not any(is_named(key, volume) for key in ledger.entries):
        known = {key.id for key in ledger.entries}
        raise VolwardError(f"the ledger has no volume {volume}{hint(volume, known)}")
    return catalog, sorted(found, key=lambda each: (each.time, each.asked, each.name))


def mistaken_paths(reader: StateReader, paths: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each word that was taken for a PATH, and is also a volume's ID."""
    for path in paths:
        if key := next((k for k in reader.ledger.current.entries if is_named(k, path)), None):
            yield f"{path} was read as a PATH; for the volume, write {key.namespace}/{path}"


def create(
    reader: StateReader,
    volumes: Sequence[str],
    tree: Tree,
    options: PassOptions,
    warn: Callable[[str], None],
) -> tuple[list[Snapshot], list[Unfinished]]:
    """Take one point of these volumes. Return its snapshots in the order of the volumes."""
    before = reader.read(lambda _: tree)
    sources = dict(each for volume in volumes for each in _sources(before, volume))
    for unread in dict.fromkeys(set_of(key) for key in sources if not _has_file(before, key)):
        warn(f"no file under PATH declares {unread}, so it gets no hooks and no order by after")
    new = {key: disks.new_snapshot(before, key, disk, "manual") for key, disk in sources.items()}
    name, names = points.name_of(before, list(new.values())), {s.name for s in new.values()}
    failed: dict[str, Unfinished] = {}  # by the name of each snapshot that a failed take was for
    asked: set[str] = set()

    def propose(inputs: PlanInputs) -> Iterator[Proposal]:
        catalog = inputs.snapshots
        for failure in inputs.failures.values():
            if isinstance(failure.op, TakeTogether):
                step = Decision(failure.op.take.key).because(
                    reasons.snapshots.take_backs_off(failure)
                )
                failed.update(dict.fromkeys(failure.op.take.snapshots, Unfinished(name, step)))
        known = [catalog.named[each] for each in sorted(names & catalog.named.keys())]
        asked.update(each.name for each in known if each.snapshot_id or each.spoiled)
        yield from takes.follow_up(inputs)
        for each in (each for each in known if not catalog.open_take_of(each)):
            if each.spoiled and (each.name in failed or each.point or each.hooks):
                yield _take_away(inputs, each)
            elif not each.ready:
                yield steps.take(inputs, each)
        begun = {*catalog.named, *failed, *asked}
        left = points.NewPoints(inputs)
        left.add_as_one({k: s for k, s in new.items() if s.name not in begun}, name, len(new))
        yield from left.steps

    left = _carry_out(reader, tree, propose, options)
    recorded = reader.ledger.snapshots.named
    unfinished = {each.step.key: each for each in failed.values()}
    for each in (each for each in new.values() if each.name not in failed):
        if step := left.get(each.key) or left.get(take_key(each.volume)):
            unfinished[step.key] = Unfinished(each.name if step.key == each.key else name, step)
        elif each.name in asked and not (each.name in recorded and recorded[each.name].is_usable):
            unfinished[each.key] = Unfinished(
                each.name, Decision(each.key).because(reasons.snapshots.GIVEN_UP)
            )
    taken = [recorded[each.name] for each in new.values() if each.name in recorded]
    return taken, list(unfinished.values())


def delete(
    reader: StateReader, name: str, tree: Tree, options: PassOptions
) -> tuple[list[Snapshot], list[Unfinished]]:
    """Delete a snapshot or a whole point. Return the deleted snapshots, and the unfinished ones."""
    reader.ledger.load()
    catalog = reader.ledger.load_snapshots()
    if (point := catalog.point(name)) is None:
        raise VolwardError(f"volward knows no snapshot {name}; see volward snapshot list")
    last = {each.name: catalog.named[each.name] for each in point.members}

    def propose(inputs: PlanInputs) -> Iterator[Proposal]:
        known = list(filter(None, map(inputs.snapshots.named.get, last)))
        last.update((each.name, each) for each in known)
        found = [_take_away(inputs, each) for each in known]
        # Half a point is of little use, so none of it goes while any of it has to stay.
        held = [each for each in found if each.state == "blocked"]
        yield from (*takes.follow_up(inputs), *(held or found))

    left, recorded = _carry_out(reader, tree, propose, options), reader.ledger.snapshots.named
    unfinished = [
        # A snapshot is "in use" by a disk that was made from it, and no pass retries the delete.
        Unfinished(each.name, replace(step, state="blocked") if step.cause == "in_use" else step)
        for each in last.values()
        if (step := left.get(each.key))
    ]
    return [each for each in last.values() if each.name not in recorded], unfinished


def _take_away(inputs: PlanInputs, snapshot: Snapshot) -> Proposal:
    if take := inputs.snapshots.open_take_of(snapshot):
        return Proposal(snapshot.key, why=reasons.snapshots.after_take(take))
    if snapshot.snapshot_id:
        return steps.delete(inputs, snapshot)
    # The plugin may have taken the snapshot without answering. Only a create returns its ID.
    asking = steps.take(inputs, snapshot)
    in_vain = snapshot.wished or snapshot.refusals >= REFUSALS or asking.cause == "no_source"
    failure = inputs.failures.get(snapshot.key)
    if in_vain or (failure and failure.is_plugin_failure):
        return steps.rewrite(snapshot, None)
    return asking


def forget_deleted(reader: StateReader, purged: Sequence[SetAside], options: PassOptions) -> None:
    """Drop the records of snapshots that the plugin no longer lists after a purge."""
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
            there = snapshots.listed(reader.nomad, steps.volume_for_listing(inputs, alike))
            gone += (s for s in theirs if s.storage == alike.storage and s.snapshot_id not in there)

    def propose(inputs: PlanInputs) -> Iterator[Proposal]:
        return (steps.rewrite(each, None) for each in gone if each.name in inputs.snapshots.named)

    _carry_out(reader, NO_FILES, propose, options)


def _sources(inputs: PlanInputs, volume: str) -> Iterator[tuple[Key, Volume]]:
    """Yield the disk of the named volume, or of each member of the named set."""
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
        raise VolwardError(f"{volume} could be any of {', '.join(meant)}; write NAMESPACE/ID")
    for key in keys:
        live = inputs.cluster.one(key)
        if live is None:
            raise VolwardError(f"Nomad does not show {key}; run volward diff to see why")
        plugin = inputs.plugin(live.volume.plugin_id)
        if not plugin.can_snapshot:
            raise VolwardError(plugin.trouble or reasons.snapshots.not_supported(plugin.id))
        yield key, live.volume


def _has_file(inputs: PlanInputs, key: Key) -> bool:
    """Whether a file declares the volume. Raise if going on without it could skip hooks."""
    if inputs.file_of(key):
        return True
    name = basename(inputs.ledger.entries[key].path)
    errors = (each for each in inputs.desired.problems if each.severity == "error")
    if error := next(
        (each for each in errors if basename(each.file) in (name, "volward.hcl")), None
    ):
        raise VolwardError(f"the file of {key} may name hooks, and cannot be read: {error}")
    if any(s.hooks for s in inputs.snapshots.of(key)[-1:]):  # guard: unread-hooks-are-not-skipped
        raise VolwardError(f"{key} has hooks, which only its file names; give the file as PATH")
    return False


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
    """Carry out the proposed snapshot steps, and return the steps that are left."""

    def planner(inputs: PlanInputs) -> Plan:
        due = tuple(decide.alone(inputs, each) for each in propose(inputs))
        return Plan(snapshot_steps=due, recheck_at=timing.next_look(inputs, due, ()))

    last = Reconciler(reader, planner=planner).apply(lambda _: tree, options)
    return {each.key: each for each in last.snapshot_steps}
