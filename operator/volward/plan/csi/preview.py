"""What follows once a disk has its ID again. A plan holds only next steps, but tells of it."""

from typing import NamedTuple

from volward.model.decision import Change
from volward.model.volume import Volume
from volward.plan import reasons
from volward.plan.context import VolumeContext
from volward.plan.csi import disks
from volward.plan.rules import fields


class Preview(NamedTuple):
    changes: list[Change]
    recreate_note: str
    growth_note: str

    @property
    def notes(self) -> tuple[str, str]:
        return self.recreate_note, self.growth_note


def of(ctx: VolumeContext, disk: Volume) -> Preview:
    """The recreate and the growth that the file will then ask of this disk."""
    changes, sizing = disks.fixed_changes(ctx, disk), disks.sizing(ctx, disk)
    recreate = growth = ""
    if changes:
        empty = ctx.mode == "create" and ctx.settings.recreate == "discard"
        recreate = "then a recreate, which starts empty" if empty else "then a recreate is due"
    if sizing.grows:
        growth = f"then {reasons.grows(disk, sizing.sizes[0]).text}"
        changes += fields.size_changes(disk.sizes, sizing.sizes)
    return Preview(changes, recreate, growth)
