"""Which volume file governs the snapshots that are recorded under a key."""

from collections.abc import Iterator

from msgspec.structs import replace

from volward.model.spec import Spec
from volward.model.volume import Volume
from volward.plan.inputs import PlanInputs


def under_present_id(inputs: PlanInputs, spec: Spec) -> Spec | None:
    """Return the file under the ID that its disk has now: the former ID while a rename waits.

    None while the rename moves the records.
    """
    former = spec.former_key
    if former is None or former in inputs.specs or former in inputs.desired.held:
        return spec
    old, new = inputs.ledger.entries.get(former), inputs.ledger.entries.get(spec.key)
    if old is None or old.disk is None or (new and new.disk and not new.holds(old.disk)):
        return spec
    return replace(spec, key=former) if inputs.cluster.one(former) else None


def without_file(inputs: PlanInputs) -> Iterator[Spec]:
    """Yield a stand-in file, with no rule, for each undeclared volume with a pending snapshot."""
    if inputs.desired.has_errors or inputs.other_source or inputs.stale_checkout:
        return
    every = inputs.snapshots.named.values()
    keys = {s.volume for s in every if not s.is_usable or s.change or s.kind == "copy"}
    for key in sorted(keys):
        if not (key in inputs.specs or key in inputs.successors or key in inputs.desired.held):
            yield Spec(key, Volume(type="csi", namespace=key.namespace, id=key.id))
