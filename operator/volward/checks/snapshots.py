"""What is amiss with the recorded snapshots."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator

from volward.checks.audit import Finding
from volward.model.snapshot import Snapshot
from volward.model.usage import set_of
from volward.model.volume import Key
from volward.plan.inputs import PlanInputs


def audit(inputs: PlanInputs, unlisted: Iterable[Snapshot]) -> Iterator[Finding]:
    """Yield the findings. `unlisted` has the ready snapshots that their plugin does not list."""
    for each in unlisted:
        message = f"plugin {each.plugin_id} no longer lists its snapshot {each.name}"
        advice = (
            f"If the storage lacks {each.snapshot_id} too, drop the record: "
            f"volward snapshot delete {each.name}"
        )
        yield Finding("lost_snapshot", str(each.volume), message, advice)
    for each in inputs.snapshots.named.values():
        if error := each.error if each.deleting else inputs.snapshot_trouble(each):
            step = "deleted" if each.deleting else "taken"
            message = f"snapshot {each.name} is not {step}: {error}"
            advice = f"Look at the plugin's log, or run: volward snapshot delete {each.name}"
            yield Finding("failing_snapshot", str(each.volume), message, advice)
    yield from _left_behind(inputs)


def _left_behind(inputs: PlanInputs) -> Iterator[Finding]:
    taken = Counter(each.volume for each in inputs.snapshots.named.values() if each.snapshot_id)
    for key, count in taken.items():
        if not _is_declared(inputs, key):
            message = (
                f"no file declares it, so nothing prunes its snapshots, of which it has {count}"
            )
            name = shlex.quote(str(key))
            advice = f"See volward snapshot list {name}, and delete the ones that are not needed."
            yield Finding("undeclared_snapshots", str(key), message, advice)


def _is_declared(inputs: PlanInputs, key: Key) -> bool:
    """Whether a file declares the volume. With no files at all, whether the ledger has it."""
    if not inputs.desired.specs:
        return key in inputs.ledger.entries
    is_held = key in inputs.desired.held or set_of(key) in inputs.desired.held
    return key in inputs.specs or key in inputs.renamed or is_held
