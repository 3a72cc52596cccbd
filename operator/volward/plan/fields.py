"""Comparing two definitions, field by field. A field that a file leaves out asks for nothing."""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from volward.model.decision import Change
from volward.model.volume import NODE_ID, Constraint, Volume

_SUFFIX = re.compile(r"-vw[0-9a-f]{8}\Z")
# The keys of a file that cannot change on a live volume, and their fields.
FIXED = {
    "csi": {
        "name": "name",
        "plugin_id": "plugin_id",
        "external_id": "external_id",
        "parameters": "parameters",
        "topology_request": "topology_request",
    },
    "host": {
        "plugin_id": "plugin_id",
        "node_id": "node_id",
        "node_pool": "node_pool",
        "constraint": "constraints",
    },
}
STORAGE = ("plugin_id", "external_id")  # the keys that say which CSI disk it is
FS_TYPE = "mount_options.fs_type"
AVOID = "avoid_nodes"
PLACE = ("constraint", "node_pool")  # the keys that say on which nodes a host volume may be
_ON_DISK = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "ntfs", "vfat", "xfs"}
_IGNORABLE = {
    "capacity_min": "capacity_min",
    "capacity_max": "capacity_max",
    "capacity": "capacity",
    "capability": "capabilities",
    "context": "context",
    "parameters": "parameters",
    "host_path": "host_path",
    "mount_options": "fs_type",
}


def plain_name(name: str) -> str:
    """Return a disk's name without the suffix that a recreate gave it."""
    return _SUFFIX.sub("", name)


def own_constraints(volume: Volume) -> tuple[Constraint, ...]:
    """Return a volume's constraints without the node pin that volward adds."""
    pin = Constraint(NODE_ID, "is", volume.node_id)
    return tuple(each for each in volume.constraints if each != pin)


def fixed_changes(old: Volume, new: Volume, *, exact: bool = False) -> list[Change]:
    """Return the differences in fields that cannot change on a live volume.

    `exact` also counts the fields that `new` leaves out.
    """
    changes: list[Change] = []
    for key, field in FIXED[new.type].items():
        if getattr(old, field) == getattr(new, field):
            continue
        if key == "parameters":
            changes += (
                map_changes(key, old.parameters, new.parameters) if exact or new.parameters else ()
            )
            continue
        if key == "topology_request" and not exact and _is_widened(old, new):
            continue
        before, after = _text(old, key), _text(new, key)
        same_name = key == "name" and plain_name(before) == after
        if before != after and (after or exact) and not same_name:
            changes.append(Change(key, before or None, after or None))
    if reformats(old, new):
        changes.append(Change(FS_TYPE, old.fs_type, new.fs_type))
    return changes


def _is_widened(old: Volume, new: Volume) -> bool:
    """Whether `new` only adds topologies or drops segments, so that a disk made for `old` fits."""
    was, now = old.topology_request, new.topology_request
    if was is None or now is None or bool(was.required) != bool(now.required):
        return False
    pairs = (was.required, now.required), (was.preferred, now.preferred)
    return all(
        any(wide.items() <= narrow.items() for wide in later)
        for earlier, later in pairs
        for narrow in earlier
    )


def reformats(old: Volume, new: Volume) -> bool:
    """Whether `fs_type` changes between on-disk formats, which the first mount has fixed."""
    return old.fs_type != new.fs_type and {old.fs_type.lower(), new.fs_type.lower()} <= _ON_DISK


def other_storage(disk: Volume, want: Volume) -> bool:
    return any(change.field in STORAGE for change in fixed_changes(disk, want))


def unedited(changes: Iterable[Change], applied: Volume, want: Volume) -> list[Change]:
    """The differences that no edit of the file brought about."""
    edited = {change.field for change in fixed_changes(applied, want, exact=True)}
    return [change for change in changes if change.field not in edited]


def keep_fixed(volume: Volume, source: Volume) -> Volume:
    if reformats(source, volume):
        volume = replace(volume, fs_type=source.fs_type)
    return replace(
        volume, **{field: getattr(source, field) for field in FIXED[volume.type].values()}
    )


def ignoring(want: Volume, have: Volume, ignore: tuple[str, ...]) -> Volume:
    """Return the file's volume, with the live value for each field in `ignore`."""
    fields = [_IGNORABLE[key] for key in ignore if key in _IGNORABLE]
    return replace(want, **{field: getattr(have, field) for field in fields}) if fields else want


def map_changes(name: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for key in sorted(old.keys() | new.keys()) if old != new else ():
        if old.get(key) != new.get(key):
            yield Change(f"{name}.{key}", old.get(key), new.get(key))


def capability_changes(old: Volume, new: Volume) -> list[Change]:
    if not new.capabilities or set(old.capabilities) == set(new.capabilities):
        return []
    before, after = (", ".join(map(str, each.capabilities)) for each in (old, new))
    return [Change("capability", before, after)]


def size_changes(old: tuple[int, int], new: tuple[int, int]) -> list[Change]:
    pairs = zip(("capacity_min", "capacity_max"), old, new, strict=True)
    return [Change(name, before, after) for name, before, after in pairs if before != after]


def _text(volume: Volume, key: str) -> str:
    if key == "constraint":
        return ", ".join(sorted(map(str, own_constraints(volume))))
    if key != "topology_request":
        return str(getattr(volume, key))
    request = volume.topology_request
    if request is None:
        return ""
    required, preferred = (
        [",".join(f"{name}={value}" for name, value in sorted(each.items())) for each in part]
        for part in (request.required, request.preferred)
    )
    parts = ("required", sorted(required)), ("preferred", preferred)
    return "; ".join(f"{name} {' | '.join(each)}" for name, each in parts if each)
