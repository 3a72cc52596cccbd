"""Which of a volume's snapshots are no longer wanted."""

from collections.abc import Collection, Iterator, Sequence

from volward.model.snapshot import Kind, Snapshot
from volward.model.spec import Snapshots, Spec
from volward.model.volume import Key
from volward.plan import gate
from volward.plan.inputs import PlanInputs
from volward.plan.rules import replaced

_HAS_DEPENDENTS = "FailedPrecondition"  # the code for a snapshot that is in use


def beyond(rule: Snapshots, own: Sequence[Snapshot]) -> Iterator[Snapshot]:
    """Those that are older than the last `keep` ready ones, of each kind that the rule takes."""
    if rule.keep is None or len(own) <= rule.keep:
        return
    takes: dict[Kind, object] = {"scheduled": rule.schedule, "before_change": rule.before_change}
    for kind in filter(takes.get, takes):
        alike = [each for each in own if each.kind == kind]
        ready = [each for each in alike if each.is_usable]  # guard: keep-counts-ready-ones
        if len(ready) >= rule.keep:
            yield from alike[: alike.index(ready[-rule.keep])]


def unwanted(inputs: PlanInputs, spec: Spec, awaited: Collection[str]) -> set[str]:
    """The names of those to delete now. A delete that may have been sent is seen through."""
    marked = {each.name for each in inputs.snapshots.of(spec.key) if each.deleting}
    sent = marked - inputs.queued_deletes  # guard: queued-snapshot-delete-is-dropped
    return sent | by_rule(inputs, spec, awaited)


def by_rule(inputs: PlanInputs, spec: Spec, awaited: Collection[str]) -> set[str]:
    """Those that are spoiled, have served or are beyond `keep`, and that nothing needs."""
    own = inputs.snapshots.of(spec.key)
    found = [each for each in own if each.spoiled or _has_served(inputs, each)]
    is_trusted = not inputs.distrust(spec)  # guard: distrusted-prunes-no-snapshot
    is_own = _has_its_own_disk(inputs, spec.key)  # guard: keep-needs-its-own-disk
    if is_trusted and is_own:
        found += beyond(spec.settings.snapshots, inputs.dated_snapshots(spec.key))
    if not found or (inputs.has_disk(spec.key) and not inputs.cluster.one(spec.key)):
        return set()  # while its disk is missing, any of them may be the last copy of the data
    return {
        each.name
        for each in found
        if each.snapshot_id
        and each.name not in awaited
        and not gate.snapshot_is_needed(inputs, each)
        and not has_dependents(inputs, each)
    }


def _has_its_own_disk(inputs: PlanInputs, key: Key) -> bool:
    """If somebody has put another disk in its place, the snapshots may be all that is left."""
    entry, live = inputs.entry(key), inputs.cluster.one(key)
    if entry is None or live is None:
        return False
    return entry.holds(live.volume) and not replaced.may_be_made_anew(entry, live)


def _has_served(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    """Without a file, only its source's being there shows that it is not the last copy."""
    if snapshot.kind != "copy":
        return False
    return snapshot.volume in inputs.specs or bool(inputs.cluster.csi.holding(snapshot.storage))


def has_dependents(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    """Whether the plugin keeps it for a disk that was made from it, and that still lives."""
    is_refused = snapshot.ready and _HAS_DEPENDENTS in snapshot.error
    return is_refused and snapshot.snapshot_id in inputs.disk_origins
