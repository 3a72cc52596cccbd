"""Turns a parsed file into the volume that the `nomad` CLI would send, and reports dropped keys."""

from collections.abc import Callable
from sys import intern
from typing import Any

from volward.manifest import values
from volward.manifest.document import Document
from volward.manifest.syntax import Block, Item
from volward.model.spec import Settings
from volward.model.spelling import near_miss
from volward.model.volume import (
    Capability,
    Constraint,
    Segments,
    TopologyRequest,
    Volume,
    VolumeType,
)

Keys = dict[str, list[Item]]

_SHARED = ("type", "id", "name", "namespace", "plugin_id", "capacity_min", "capacity_max")
_SHARED_BLOCKS = ("parameters", "capability", "volward")
_CSI = ("external_id", "snapshot_id", "clone_id", "secrets", "context", "mount_options")
_HOST = ("node_id", "node_pool", "host_path", "capacity", "constraint")
KEYS = {
    "csi": (*_SHARED, *_SHARED_BLOCKS, *_CSI, "topology_request"),
    "host": (*_SHARED, *_SHARED_BLOCKS, *_HOST),
}
MAPS = ("parameters", "secrets", "context")
MODE_KEYS = ("access_mode", "attachment_mode")
# `mode` is left out, since people also write it as a guess at one of Nomad's keys.
_SETTINGS = set(Settings.__struct_fields__) - {"mode", "snapshots_after"} | {"environment"}
# Data is at risk, or a disk starts empty, if one of these settings is silently ignored.
_PROTECTIVE = (
    "paused",
    "recreate",
    "renamed_from",
    "snapshots",
    "hooks",
    "clone_from",
    "environment",
)
_SHORTHANDS = ("version", "semver", "regexp", "set_contains")
_CONSTRAINT_KEYS = ("attribute", "operator", "value", "distinct_hosts", "distinct_property")
_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
# Names from Nomad's API, of which the CLI takes some, mangles some and drops the rest.
_API_NAMES = {
    "requestedcapacitymin": "capacity_min",
    "requestedcapacityminbytes": "capacity_min",
    "requestedcapacitymax": "capacity_max",
    "requestedcapacitymaxbytes": "capacity_max",
    "capacity": "capacity_min",
    "capacitybytes": "capacity",
    "requestedcapabilities": "capability",
    "accessmode": "capability",
    "attachmentmode": "capability",
    "requestedtopologies": "topology_request",
    "topologies": "topology_request",
}


def top_level(root: Block) -> Keys:
    keys: Keys = {}
    for item in root.items:
        keys.setdefault(intern(item.key.lower()), []).append(item)
    return keys


def decode(doc: Document, keys: Keys) -> Volume | None:
    """Return the file's volume, or None if not even its type is known.

    After any other error a volume is still returned, so that further checks can run.
    """
    kind = _type(doc, keys)
    if kind is None:
        return None
    fields: dict[str, Any] = {}
    for name, items in keys.items():
        if len(items) > 1:
            values.check_repeats(doc, items)
        if name not in KEYS[kind]:
            _unknown(doc, items[0], kind)
        elif name in _READERS:
            fields |= _READERS[name](doc, items)
        elif name.startswith("capacity"):
            fields[name] = values.size(doc, _pick(doc, items, 0))
        elif name not in ("type", "volward"):
            fields[name] = values.weak(doc, _pick(doc, items, -1))
    return Volume(type=kind, **fields)


def _type(doc: Document, keys: Keys) -> VolumeType | None:
    if "type" not in keys:
        doc.error(0, 'no volume type: the top level needs type = "csi" or type = "host"')
        return None
    item = _pick(doc, keys["type"], -1)
    kind = values.verbatim(doc, item).lower()
    if kind not in KEYS:
        doc.error(item.offset, 'unknown volume type; write type = "csi" or type = "host"')
        return None
    return "csi" if kind == "csi" else "host"


def _pick(doc: Document, items: list[Item], winner: int) -> Item:
    """Report a repeated key, and return the item that Nomad uses.

    `winner` is that item's index: Nomad takes the first or the last, depending on the key.
    """
    if len(items) == 1:
        return items[0]
    if len({item.key for item in items}) > 1:
        doc.error(items[1].offset, f"{items[1].key} is also set as {items[0].key}; remove one")
    else:
        line = doc.line(items[winner].offset)
        doc.warn(items[1].offset, f"{items[1].key} is repeated; Nomad uses the one on line {line}")
    return items[winner]


def _unknown(doc: Document, item: Item, kind: VolumeType) -> None:
    name = item.key.lower()
    if name in MODE_KEYS:
        return  # the lint shows the block to write
    if name in _SETTINGS:
        report = doc.error if name in _PROTECTIVE else doc.warn
        report(item.offset, f"{name} has no effect here; move it into volward {{ … }}")
        return
    of_other_type = name in KEYS["host" if kind == "csi" else "csi"]
    meant = _API_NAMES.get(name) or (None if of_other_type else near_miss(name, KEYS[kind]))
    if meant:
        # People guess at `node`, and their volumes have long lived wherever Nomad put them.
        report = doc.warn if name == "node" else doc.error
        report(item.offset, f"Nomad does not read {item.key[:64]}; did you mean {meant}?")
    else:
        doc.warn(item.offset, f"Nomad ignores {item.key[:64]} in a {kind} volume; remove it")


def _map(doc: Document, items: list[Item]) -> dict[str, Any]:
    name = items[0].key.lower()
    if len({item.key for item in items}) > 1:
        _pick(doc, items, 0)
    pairs = {
        intern(pair.key): values.weak(doc, pair, secret=name == "secrets")
        for item in items
        for body in values.blocks(doc, item, listed=True)
        for pair in body
    }
    return {name: pairs}


def _settings_of(doc: Document, items: list[Item], names: tuple[str, ...]) -> list[dict[str, str]]:
    return [
        {pair.key: values.weak(doc, pair) for pair in values.known(doc, body, names)}
        for item in items
        for body in values.blocks(doc, item)
    ]


def _capabilities(doc: Document, items: list[Item]) -> dict[str, Any]:
    found = _settings_of(doc, items, MODE_KEYS)
    return {"capabilities": tuple(Capability(*(f.get(k, "") for k in MODE_KEYS)) for f in found)}


def _constraints(doc: Document, items: list[Item]) -> dict[str, Any]:
    constraints = []
    for found in _settings_of(doc, items, _CONSTRAINT_KEYS + _SHORTHANDS):
        attribute, value = found.get("attribute", ""), found.get("value", "")
        operator = found.get("operator") or "="
        for shorthand in _SHORTHANDS:
            if shorthand in found:
                operator, value = shorthand, found[shorthand]
        if "distinct_hosts" in found:
            enabled = _BOOLEANS.get(found["distinct_hosts"].lower())
            if enabled is None:
                doc.error(items[0].offset, "distinct_hosts is true or false")
            if not enabled:
                continue
            operator, value = "distinct_hosts", "true"
        if "distinct_property" in found:
            operator, attribute = "distinct_property", found["distinct_property"]
        constraints.append(Constraint(attribute, operator, value))
    return {"constraints": tuple(constraints)}


def _each_block(doc: Document, items: list[Item]) -> list[Item]:
    """Return an item for each block under a key, whether the key repeats or holds a JSON list."""
    found = []
    for item in items:
        for body in values.blocks(doc, item):
            offset = body[0].offset if body and isinstance(item.value, list) else item.offset
            found.append(Item(item.key, offset, Block(body)))
    return found


def _body(doc: Document, block: Item, names: tuple[str, ...]) -> list[Item]:
    return [item for body in values.blocks(doc, block) for item in values.known(doc, body, names)]


def _mount_options(doc: Document, items: list[Item]) -> dict[str, Any]:
    """Read the first `mount_options` block, even if it is empty, as Nomad does."""
    fields: dict[str, Any] = {}
    blocks = _each_block(doc, items)
    for item in _body(doc, _pick(doc, blocks, 0), ("fs_type", "mount_flags")) if blocks else ():
        if item.key == "fs_type":
            fields["fs_type"] = values.verbatim(doc, item)
        else:
            fields["mount_flags"] = fields.get("mount_flags", ()) + values.strings(doc, item)
    return fields


def _topology_request(doc: Document, items: list[Item]) -> dict[str, Any]:
    """Check every `topology_request` block and use the last, even if it is empty, as Nomad does."""
    if not (blocks := _each_block(doc, items)):
        return {}
    requests = [_request(doc, block) for block in blocks]
    _pick(doc, blocks, -1)
    return {"topology_request": requests[-1]}


def _request(doc: Document, block: Item) -> TopologyRequest:
    """Read the first `required` and `preferred` blocks that are not empty, as Nomad does."""
    found = {}
    for name, items in top_level(Block(_body(doc, block, ("required", "preferred")))).items():
        filled = [
            (part, topologies)
            for item in items
            for part in _each_block(doc, [item])
            if (topologies := _topologies(doc, part, is_listed=isinstance(item.value, list)))
        ]
        if filled:
            _pick(doc, [part for part, _ in filled], 0)
            found[name] = filled[0][1]
    return TopologyRequest(**found)


def _topologies(doc: Document, part: Item, *, is_listed: bool) -> tuple[Segments, ...]:
    """Return a topology for each `segments` block, even for two in a single `topology` block.

    Nomad reads them the same way.
    """
    topologies = []
    for item in _body(doc, part, ("topology",)):
        if doc.is_json and not (is_listed and isinstance(item.value, list)):
            doc.error(part.offset, f'Nomad drops this; write "{part.key}": [{{"topology": [ … ]}}]')
        for topology in values.blocks(doc, item):
            filled = [
                {pair.key: values.verbatim(doc, pair) for pair in pairs}
                for segments in values.known(doc, topology, ("segments",))
                for pairs in values.blocks(doc, segments, listed=True)
                if pairs
            ]
            if not filled:
                doc.error(item.offset, 'a topology needs segments { key = "value" }')
            topologies += filled
    return tuple(topologies)


_READERS: dict[str, Callable[[Document, list[Item]], dict[str, Any]]] = {
    **dict.fromkeys(MAPS, _map),
    "capability": _capabilities,
    "constraint": _constraints,
    "mount_options": _mount_options,
    "topology_request": _topology_request,
}
