"""What follows once a disk has its ID again. A plan holds only next steps, but tells of it."""

from volward.model.decision import Change
from volward.model.volume import Volume
from volward.plan import fields, sizes
from volward.plan.context import VolumeContext


def foretell(case: VolumeContext, disk: Volume) -> list[Change]:
    """Notes the recreate or growth that the file then asks of this disk, and gives its changes."""
    want = fields.ignoring(case.want, disk, case.settings.ignore)
    sizing = sizes.csi(want, disk, case.inputs.plugin(disk.plugin_id))
    changes = case.fixed_changes(disk)
    if changes:
        empty = case.mode == "create" and case.settings.recreate == "discard"
        case.notes.append("then a recreate" + (", which starts empty" if empty else " is due"))
    if sizing.grows:
        case.notes.append(f"then {sizes.growth(disk, want.capacity_min)}")
        changes += fields.size_changes(disk.sizes, sizing.sizes)
    return changes
