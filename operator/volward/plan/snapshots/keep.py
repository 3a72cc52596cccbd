"""Which of a volume's snapshots are no longer wanted."""

from collections.abc import Collection, Iterator, Sequence

from volward.model.snapshot import Kind, Snapshot, name_in
from volward.model.spec import Snapshots, Spec
from volward.plan.inputs import PlanInputs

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
    if not inputs.distrust(spec):  # guard: distrusted-prunes-no-snapshot
        found += beyond(spec.settings.snapshots, own)
    if not found or (inputs.has_disk(spec.key) and not inputs.cluster.one(spec.key)):
        return set()  # while its disk is missing, any of them may be the last copy of the data
    spared = {*awaited, *map(name_in, inputs.unspent(spec))}  # guard: named-snapshot-is-spared
    return {
        each.name
        for each in found
        if each.snapshot_id
        and each.name not in spared
        and each.snapshot_id not in inputs.snapshots_being_restored
        and not has_dependents(inputs, each)
    }


def _has_served(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    """Without a file, only its source's being there shows that it is not the last copy."""
    if snapshot.kind != "copy":
        return False
    return snapshot.volume in inputs.specs or bool(inputs.cluster.csi.holding(snapshot.storage))


def has_dependents(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    """Whether the plugin keeps it for a disk that was made from it, and that still lives."""
    is_refused = snapshot.ready and _HAS_DEPENDENTS in snapshot.error
    return is_refused and snapshot.snapshot_id in inputs.disk_origins
