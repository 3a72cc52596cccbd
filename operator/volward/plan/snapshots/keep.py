"""Which of a volume's snapshots are no longer wanted."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from volward.model.point import Point
from volward.model.snapshot import Snapshot
from volward.model.spec import Snapshots, Spec
from volward.model.take import Kind
from volward.model.volume import Key
from volward.plan import gate
from volward.plan.inputs import PlanInputs
from volward.plan.rules import replaced

_HAS_DEPENDENTS = "FailedPrecondition"  # the code for a snapshot that is in use


def beyond(rule: Snapshots, own: Sequence[Snapshot]) -> Iterator[Snapshot]:
    """Yield the snapshots older than the last `keep` ready ones, for each kind in the rule."""
    if rule.keep is None or len(own) <= rule.keep:
        return
    takes: dict[Kind, object] = {"scheduled": rule.schedule, "before_change": rule.before_change}
    for kind in filter(takes.get, takes):
        alike = [each for each in own if each.kind == kind]
        ready = [each for each in alike if each.is_usable]  # guard: keep-counts-ready-ones
        if len(ready) >= rule.keep:
            yield from alike[: alike.index(ready[-rule.keep])]


class Pruning:
    """One plan's snapshot deletes. A complete point goes only once all its volumes agree."""

    def __init__(self, inputs: PlanInputs, awaited: Collection[str]) -> None:
        """`awaited` are the names of the snapshots that a change waits for or builds on."""
        self._inputs, self._awaited = inputs, awaited
        self._released: dict[Key, set[str]] = {}
        self._points: dict[str, bool] = {}

    def unwanted(self, spec: Spec) -> set[str]:
        """Name the snapshots to delete now. A delete that may have been sent is finished."""
        marked = {each.name for each in self._inputs.snapshots.of(spec.key) if each.deleting}
        sent = marked - self._inputs.queued_deletes  # guard: queued-snapshot-delete-is-dropped
        return sent | self.by_rule(spec)

    def awaited_by(self, volume: Key) -> Collection[str]:
        entry = self._inputs.ledger.entries.get(volume)
        if entry and entry.intent:  # a swap's snapshots are needed until the swap ends
            return {each.name for each in self._inputs.snapshots.of(volume) if each.change}
        return self._awaited

    def by_rule(self, spec: Spec) -> set[str]:
        catalog = self._inputs.snapshots
        found = (catalog.named[name] for name in self._released_by(spec.key, spec))
        return {
            each.name
            for each in found
            if not (each.point and each.is_usable) or self._may_go(catalog.point_of(each))
        }

    def _may_go(self, point: Point[Snapshot]) -> bool:
        def agrees(member: Snapshot) -> bool:
            spec = self._inputs.file_of(member.volume)
            if spec is None or spec.settings.paused:
                return False
            return member.name in self._released_by(member.volume, spec)

        if point.name not in self._points:
            is_whole = point.is_complete  # guard: point-is-dropped-whole
            self._points[point.name] = not is_whole or all(map(agrees, point.usable))
        return self._points[point.name]

    def _released_by(self, volume: Key, spec: Spec) -> set[str]:
        if volume not in self._released:
            its_file = spec if spec.key == volume else replace(spec, key=volume)
            self._released[volume] = _by_own_rule(self._inputs, its_file, self.awaited_by(volume))
        return self._released[volume]


def _by_own_rule(inputs: PlanInputs, spec: Spec, awaited: Collection[str]) -> set[str]:
    """Name the unneeded snapshots that are spoiled, have served a copy, or are beyond `keep`."""
    own = inputs.snapshots.of(spec.key)
    found = [each for each in own if each.spoiled or _has_served(inputs, each)]
    is_trusted = not inputs.distrust(spec)  # guard: distrusted-prunes-no-snapshot
    is_own = _has_its_own_disk(inputs, spec.key)  # guard: keep-needs-its-own-disk
    if is_trusted and is_own:
        found += _beyond_complete_points(inputs, spec)
    if not found or (inputs.has_disk(spec.key) and not inputs.cluster.one(spec.key)):
        return set()  # while the disk is missing, any snapshot may be the last copy of the data
    return {
        each.name
        for each in found
        if each.snapshot_id
        and each.name not in awaited
        and not gate.snapshot_is_needed(inputs, each)
        and not has_dependents(inputs, each)
    }


def _beyond_complete_points(inputs: PlanInputs, spec: Spec) -> list[Snapshot]:
    """Return the snapshots beyond `keep`. An incomplete point pushes out no complete point."""
    rule, own = spec.settings.snapshots, inputs.dated_snapshots(spec.key)
    old = list(beyond(rule, own))
    if not old or not any(each.point for each in own):
        return old
    complete = list(filter(inputs.snapshots.is_in_complete_point, own))
    kept = {each.name for each in complete}  # guard: keep-counts-complete-points
    kept -= {each.name for each in beyond(rule, complete)}
    return [each for each in old if each.name not in kept]


def _has_its_own_disk(inputs: PlanInputs, key: Key) -> bool:
    """Whether the volume still has its disk. If not, its snapshots may be all that is left."""
    entry, live = inputs.entry(key), inputs.cluster.one(key)
    if entry is None or live is None:
        return False
    return entry.holds(live.volume) and not replaced.may_be_made_anew(entry, live)


def _has_served(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    """Whether a temporary snapshot for a copy may be deleted.

    If the volume has no file, the source disk must exist, or the snapshot may be the last copy.
    """
    if snapshot.kind != "copy":
        return False
    return snapshot.volume in inputs.specs or bool(inputs.cluster.csi.holding(snapshot.storage))


def has_dependents(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    """Whether the plugin refuses to delete a snapshot while a disk made from it exists."""
    is_refused = snapshot.ready and _HAS_DEPENDENTS in snapshot.error
    return is_refused and snapshot.snapshot_id in inputs.disk_origins
