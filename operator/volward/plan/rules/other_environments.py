"""An environment never gets storage that a volume of another --name has."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.ledger import Ledger
from volward.model.spec import Desired, Spec
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.inputs import PlanInputs


def reaches_for_storage(desired: Desired, ledger: Ledger, spec: Spec) -> bool:
    """Whether a file of an environment names storage that its volume does not have yet."""
    want = spec.volume
    if not (desired.environment and (want.names_storage or want.folder)):
        return False
    entry = ledger.entries.get(spec.key)
    if entry is None or entry.disk is None:
        return True
    return (entry.applied.storage, entry.applied.folder) != (want.storage, want.folder)


def objection(inputs: PlanInputs, spec: Spec) -> Reason | None:
    if not reaches_for_storage(inputs.desired, inputs.ledger, spec):
        return None
    want = replace(spec.volume, node_id=spec.key.node)
    for other in inputs.neighbours(want):
        owner = inputs.owner(other.key) if other.key[:3] != spec.key[:3] else ""
        if owner and not _is_another_share(inputs, want, other):  # guard: environments-apart
            return reasons.another_environments_disk(other.key, owner)
    return None


def _is_another_share(inputs: PlanInputs, want: Volume, other: Volume) -> bool:
    """Whether two registered volumes are different shares.

    Such shares may all have one dummy external ID, and differ only in their context.
    """
    if want.type == "host" or inputs.plugin(want.plugin_id).can_create:
        return False
    if want.folder and other.folder:
        return not want.overlaps(replace(other, external_id=""))
    return bool(other.context) and other.context != want.context
