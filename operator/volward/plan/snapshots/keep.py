"""Which of a volume's snapshots are no longer wanted."""

from collections.abc import Collection, Iterator, Sequence

from volward.model.snapshot import Kind, Snapshot, name_in
from volward.model.spec import Snapshots, Spec
from volward.plan.inputs import PlanInputs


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
    """The names of those to delete now."""
    own = inputs.snapshots.of(spec.key)
    found = [each for each in own if each.spoiled or each.kind == "copy"]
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
        and not is_pinned(inputs, each)
    }


def is_pinned(inputs: PlanInputs, snapshot: Snapshot) -> bool:
    """Whether the plugin has refused to delete it, and a disk that was made from it still lives."""
    return bool(snapshot.ready and snapshot.error) and snapshot.snapshot_id in inputs.disk_origins
