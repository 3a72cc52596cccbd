"""The routes by which the files of two environments would reach the same storage.

The files do not say which cluster an environment runs on, so each rule holds across clusters too.
One ID in two environments is no such route: on one cluster, only one ledger can have it.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from volward.model.spec import MAX_MEMBERS, Problem, Spec
from volward.model.volume import Volume

_MEMBER = re.compile(r"(.*)-([0-9]{1,4})")
_Route = Literal["name", "external_id", "context", "folder", "host_path"]
_OWN_BLOCK = "in its environment block, or skip = true there"
_WAY_OUT: dict[_Route, str] = {
    "name": 'Give one a name_prefix, with ignore = ["name"] if its volumes exist already',
    "external_id": f"Give one another external_id {_OWN_BLOCK}",
    "context": f"Give one another context {_OWN_BLOCK}",
    "folder": f"Give one a share or subDir outside the other's {_OWN_BLOCK}",
    "host_path": f"Give one another host_path, node_id or node_pool {_OWN_BLOCK}",
}
_KEYS_TO_POINT_AT: dict[_Route, tuple[str, ...]] = {
    "name": ("name", "id"),
    "folder": ("context", "parameters", "external_id"),
}


class _Reach(NamedTuple):
    """One way in which a declared volume gets at storage."""

    route: _Route
    place: tuple[str, ...]  # a place that begins with another lies inside that one
    words: str  # the place, for a message
    environment: str
    spec: Spec


def problems(specs: Mapping[str, Sequence[Spec]]) -> list[Problem]:
    """`specs` has the volumes of each environment, by the environment's name."""
    if len(specs) < 2:
        return []
    indexes = _written_indexes([spec for own in specs.values() for spec in own])
    reaches = [
        _Reach(*found, environment, spec)
        for environment, own in specs.items()
        for spec in own
        for found in _places(spec, indexes)
    ]
    found: dict[tuple[str, ...], Problem] = {}
    for first, second in _meetings(reaches):
        once = first.environment, second.environment, second.spec.file, second.route
        found.setdefault(once, _error(first, second))
    return [*found.values(), *_same_id_on_two_plugins(reaches)]


def _meetings(reaches: Sequence[_Reach]) -> Iterator[tuple[_Reach, _Reach]]:
    """Pair each reach with the first of another environment at the same place, or around it."""
    at: dict[tuple[str, ...], list[_Reach]] = defaultdict(list)
    for reach in sorted(reaches, key=lambda each: len(each.place)):
        around = (at.get(reach.place[:depth], ()) for depth in range(1, len(reach.place) + 1))
        others = (each for same in around for each in same if _can_meet(each, reach))
        if other := next(others, None):  # guard: environments-share-no-storage
            yield other, reach
        at[reach.place].append(reach)


def _can_meet(first: _Reach, second: _Reach) -> bool:
    if first.environment == second.environment:
        return False
    one, other = first.spec.volume, second.spec.volume
    if one.node_id and other.node_id:
        return one.node_id == other.node_id
    is_by_node = first.spec.settings.per_node and second.spec.settings.per_node
    return not (is_by_node and _exclude_each_others_nodes(one, other))


def _exclude_each_others_nodes(one: Volume, other: Volume) -> bool:
    if len({one.node_pool, other.node_pool} - {"", "all"}) == 2:
        return True
    equal = ("", "=", "==", "is")
    required = {c.attribute: c.value for c in one.constraints if c.operator in equal}
    return any(
        required.get(each.attribute, each.value) != each.value
        for each in other.constraints
        if each.operator in equal
    )


def _written_indexes(specs: Sequence[Spec]) -> dict[str, set[int]]:
    """Return, by stem, each index at which a written name could equal a set member's."""
    found = defaultdict(set)
    for spec in specs:
        volume = spec.volume
        for name in (volume.name, volume.external_id):
            if member := _MEMBER.fullmatch(name):
                found[member[1]].add(int(member[2]))
    return dict(found)


def _places(
    spec: Spec, indexes: Mapping[str, Collection[int]]
) -> Iterator[tuple[_Route, tuple[str, ...], str]]:
    volume, key = spec.volume, spec.key

    def members(stem: str) -> list[str]:
        """Return the member names worth comparing. Two sets that overlap do so at index 0."""
        if (per_alloc := spec.settings.per_alloc) is None:
            return [stem]
        count = MAX_MEMBERS if per_alloc.job else per_alloc.count
        return [f"{stem}-{n}" for n in sorted({0, *indexes.get(stem, ())}) if n < count]

    if key.type == "host":
        if volume.host_path:
            path = _parts(volume.host_path)
            yield "host_path", ("path", *path), f"the path {volume.host_path} of a node"
        return
    # Many plugins make a disk's ID of its name, so the two are compared.
    names = members(volume.name or volume.id) if spec.disk_name else []
    for name in names:
        yield "name", ("disk", volume.plugin_id, name), f"the disk named {name}"
    if spec.declared_mode == "register" and (disk := volume.external_id):
        yield "external_id", ("disk", volume.plugin_id, disk), f"the disk {disk}"
    elif spec.declared_mode == "register" and volume.context:
        context = repr(sorted(volume.context.items()))
        yield "context", ("context", volume.plugin_id, context), "the storage that context names"
    for folder in filter(None, (_folder(volume, name) for name in names or [""])):
        shown = ":/".join(filter(None, (folder[1], "/".join(folder[2:]))))
        yield "folder", ("folder", *folder), f"the folder {shown}"


def _folder(volume: Volume, created_as: str) -> tuple[str, ...]:
    """Return `Volume.folder`, extended to whole shares, static CephFS paths and future disks."""
    told = {key.lower(): value for key, value in (volume.parameters | volume.context).items()}
    if not volume.folder and told.get("rootpath"):
        ceph = f"{told.get('clusterid', '')}/{told.get('fsname', '')}"
        return volume.plugin_id, ceph, *_parts(told["rootpath"])
    if not volume.folder and (told.get("share") or told.get("source")):
        volume = replace(volume, context=volume.context | {"subdir": created_as or "."})
    if not volume.folder:
        return ()
    plugin, server, *path = volume.folder
    if not server and told.get("source", "").startswith("//"):  # as SMB names its server
        plugin, (server, *path) = "", path
    return plugin, server.lower(), *_parts("/".join(path))


def _parts(path: str) -> list[str]:
    return [part for part in posixpath.normpath("/" + path.replace("\\", "/")).split("/") if part]


def _error(first: _Reach, second: _Reach) -> Problem:
    message = f"{first.environment} and {second.environment} would share {second.words[:160]}"
    if first.spec.file != second.spec.file or first.route != second.route:
        message += f", which {first.environment} reaches by {first.spec.file}:{_line(first)}"
    way_out = _WAY_OUT[second.route]
    return Problem("error", second.spec.file, _line(second), 1, f"{message}. {way_out}")


def _same_id_on_two_plugins(reaches: Sequence[_Reach]) -> Iterator[Problem]:
    """Warn of one external ID on two plugins, which may serve the same storage system."""
    first: dict[str, _Reach] = {}
    for reach in (each for each in reaches if each.route == "external_id"):
        other = first.setdefault(reach.spec.volume.external_id, reach)
        one, two = other.spec.volume, reach.spec.volume
        is_alike = other.environment != reach.environment and one.context == two.context
        if is_alike and one.plugin_id != two.plugin_id:
            message = (
                f"{other.environment} and {reach.environment} would share {reach.words[:160]} if "
                f"plugins {one.plugin_id} and {two.plugin_id} serve the same storage. "
                f"{_WAY_OUT['external_id']}"
            )
            yield Problem("warning", reach.spec.file, _line(reach), 1, message)


def _line(reach: _Reach) -> int:
    keys, lines = _KEYS_TO_POINT_AT.get(reach.route, (reach.route,)), reach.spec.lines
    return next((lines[key] for key in keys if key in lines), 1)
