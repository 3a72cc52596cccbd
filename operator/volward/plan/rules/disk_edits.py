"""Which edits of a file give its volume another disk, whose name only the ledger then knows."""

from msgspec.structs import replace

from volward.model.entry import (
    Entry,
)
from volward.model.spec import Spec
from volward.plan import fields


def gave_another_disk(old: Spec, new: Spec, *, knows_first_name: bool) -> bool:
    """Whether the edit between two versions of a file gave the volume another disk.

    A renamed volume keeps its disk, under the disk's first name.
    """
    if old.key.type != new.key.type:
        return True
    was, now = old.settings, new.settings
    if (was.discard_once, was.restore_from) != (now.discard_once, now.restore_from):
        return True
    if was.clone_from and not now.clone_from and not knows_first_name:
        return True  # a copy's disk has a name of its own
    if now.copy == "job" and 0 < new.volume.capacity_max < old.volume.capacity_min:
        return True
    is_renamed = old.key.id != new.key.id and knows_first_name
    left_out = {*now.ignore, *(["name"] if is_renamed else [])}
    changes = fields.fixed_changes(old.volume, new.volume)
    return any(change.setting not in left_out for change in changes)


def was_pending(entry: Entry, spec: Spec) -> bool:
    """Whether the file asks for a different disk than an imported entry records."""
    lines = spec.settings.restore_from
    if lines and set(lines).isdisjoint(entry.restored_from) and not spec.member_of:
        return True
    applied = replace(spec, key=entry.key, volume=entry.applied)
    return gave_another_disk(applied, spec, knows_first_name=True)
