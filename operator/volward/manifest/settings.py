"""The `volward` block, in a volume file or as a folder's defaults."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from volward.manifest import backup, grow, hooks, snapshots, values, window
from volward.manifest.decode import KEYS
from volward.manifest.document import Document, did_you_mean
from volward.manifest.syntax import Block, Item
from volward.model.snapshot import name_in, volume_in
from volward.model.spec import MAX_MEMBERS, PerAlloc
from volward.model.units import seconds

IGNORABLE = sorted({*KEYS["csi"], *KEYS["host"]} - {"type", "id", "namespace", "volward"})
_ONE_VOLUME_ONLY = ("discard_once", "renamed_from", "restore_from", "clone_from")
# These settings may repeat, since the plan prints a line to add for each blocked member of a set.
_REPEATABLE = ("discard_once", "restore_from")
_MAX_RESTORE = 256
_MAX_JOBS = 100
_MAX_NODES = 1000


def read(doc: Document, items: list[Item], *, defaults: bool = False) -> dict[str, Any]:
    """Return the settings in a `volward` block, as fields of `Settings`."""
    found: dict[str, Any] = {}
    seen = set()
    if not items:
        return found
    body = [pair for item in items for each in values.blocks(doc, item) for pair in each]
    for item in values.known(doc, body, (*_READERS, "environment")):
        if item.key in _REPEATABLE and item.key in found:
            found[item.key] += _READERS[item.key](doc, item)
        elif item.key in seen:
            doc.error(item.offset, f"{item.key} is set twice; remove one")
        elif defaults and item.key in _ONE_VOLUME_ONLY:
            doc.error(item.offset, f"{item.key} is about one volume; move it to that volume's file")
        elif not defaults and item.key == "exclude":
            doc.error(item.offset, "exclude belongs in a file named volward.hcl")
        elif item.key == "snapshots":
            found |= snapshots.read(doc, item)
        else:
            found[item.key] = _READERS[item.key](doc, item)
        seen.add(item.key)
    if defaults and found.get("window"):
        found["window"] = replace(found["window"], inherited=True)
    return found


def places(items: list[Item]) -> dict[str, int]:
    """Return the offset of each setting that is written in a `volward` block."""
    found: dict[str, int] = {}
    for item in items:
        for block in item.value if isinstance(item.value, list) else [item.value]:
            for pair in block.items if isinstance(block, Block) else []:
                if pair.key in _READERS:
                    found.setdefault(pair.key, pair.offset)
    return found


def _ignore(doc: Document, item: Item) -> tuple[str, ...]:
    names = values.one_or_more(doc, item)
    for name in names:
        if name not in IGNORABLE:
            doc.error(item.offset, f"cannot ignore {name[:64]}; {did_you_mean(name, IGNORABLE)}")
    return names


def _restore_from(doc: Document, item: Item) -> tuple[str, ...]:
    names = values.one_or_more(doc, item)
    for name in names:
        source = volume_in(name).split("/") if "@" in name.partition("#")[0] else ["its own"]
        if not name_in(name).strip():
            doc.error(item.offset, "restore_from takes the name of a snapshot or a backup")
        elif not all(source) or len(source) > 2:
            doc.error(item.offset, 'restore_from takes "NAME", "ID@NAME" or "NAMESPACE/ID@NAME"')
            return ()
        elif len(name) > _MAX_RESTORE:
            doc.error(item.offset, f"a restore_from name has at most {_MAX_RESTORE} characters")
    return names


def _clone_from(doc: Document, item: Item) -> str:
    text = values.verbatim(doc, item)
    if not all(parts := text.split("/")) or len(parts) > 2:
        doc.error(item.offset, 'clone_from takes "ID" or "NAMESPACE/ID"')
        return ""
    return text


def _grace(doc: Document, item: Item) -> float:
    try:
        return seconds(values.verbatim(doc, item))
    except ValueError as error:
        doc.error(item.offset, f"grace is {error}")
        return 0.0


def _restart_jobs(doc: Document, item: Item) -> tuple[str, ...]:
    names = values.one_or_more(doc, item)
    if len(names) > _MAX_JOBS:
        doc.error(item.offset, f"restart_jobs takes at most {_MAX_JOBS} jobs")
    elif any("/" in name for name in names):
        advice = "a job is in its volume's namespace, and one whose ID has a / cannot be stopped"
        doc.error(item.offset, f"restart_jobs takes IDs without a /: {advice}")
    elif not all(name not in ("", "true", "false") and " " not in name for name in names):
        doc.error(item.offset, 'restart_jobs takes the IDs of jobs, as in ["postgres", "backup"]')
    return names


def _avoid_nodes(doc: Document, item: Item) -> tuple[str, ...]:
    names = values.one_or_more(doc, item)
    if len(names) > _MAX_NODES:
        doc.error(item.offset, f"avoid_nodes takes at most {_MAX_NODES:,} nodes")
    elif not all(name.strip() and "," not in name for name in names):
        doc.error(item.offset, 'avoid_nodes takes the names or IDs of nodes, as in ["n3", "n4"]')
    return tuple(name.strip() for name in names)


def _max_capacity(doc: Document, item: Item) -> int:
    problems_before, limit = len(doc.problems), values.size(doc, item)
    if limit < 1000**2 and len(doc.problems) == problems_before:
        doc.error(item.offset, 'max_capacity is at least "1MB"; write it with its unit, as "2TiB"')
    return limit


def _per_alloc(doc: Document, item: Item) -> PerAlloc | None:
    body = list(values.known(doc, next(values.blocks(doc, item), []), ("count", "job")))
    text = values.verbatim(doc, body[0]) if len(body) == 1 else ""
    if not text:
        doc.error(item.offset, 'per_alloc takes either count = 3 or job = "name"')
    elif body[0].key == "job":
        return PerAlloc(job=text)
    elif text.isdecimal() and len(text) < 9 and int(text) <= MAX_MEMBERS:
        return PerAlloc(count=int(text))
    else:
        doc.error(body[0].offset, f"count is a whole number of at most {MAX_MEMBERS:,} members")
    return None


_READERS: dict[str, Callable[[Document, Item], object]] = {
    "mode": partial(values.choice, ("create", "register")),
    "recreate": partial(values.choice, ("safe", "discard", "never")),
    "copy": partial(values.choice, ("auto", "clone", "snapshot", "job", "in-place")),
    "discard_once": values.one_or_more,
    "on_remove": partial(values.choice, ("retain", "delete")),
    "grace": _grace,
    "renamed_from": values.verbatim,
    "ignore": _ignore,
    "paused": values.boolean,
    "skip": values.boolean,
    "per_alloc": _per_alloc,
    "per_node": values.boolean,
    "exclude": values.one_or_more,
    "snapshots": snapshots.read,
    "hooks": hooks.read,
    "backup": backup.read,
    "restore_from": _restore_from,
    "clone_from": _clone_from,
    "restart_jobs": _restart_jobs,
    "restart": partial(values.choice, ("rolling", "together")),
    "discard_ephemeral_disk": values.boolean,
    "window": window.read,
    "max_capacity": _max_capacity,
    "grow": grow.read,
    "avoid_nodes": _avoid_nodes,
}
NAMES = tuple(_READERS)
