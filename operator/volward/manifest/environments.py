"""Reads `environment` blocks, and applies the chosen environment's values to a file."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from volward.manifest import settings, values
from volward.manifest.decode import KEYS, MAPS, Keys, top_level
from volward.manifest.document import Document
from volward.manifest.lint import DOT_NAMES, NAMESPACE
from volward.manifest.syntax import Block, Item
from volward.model.spec import ENVIRONMENT_NAME, Problem, Settings
from volward.model.spelling import near_miss
from volward.model.volume import Volume

MAX_ENVIRONMENTS = 32
_NOMAD_KEYS = sorted({*KEYS["csi"], *KEYS["host"]} - {"volward"})
_PREFIX = re.compile(r"[A-Za-z0-9_.-]{0,64}")
_FOLDER_KEYS = ("namespace", "plugin_id", "name_prefix")


class Given(NamedTuple):
    """A value that an environment block sets for a folder's volumes, or for one volume file."""

    text: str
    place: str  # file:line


class Overlay(NamedTuple):
    """The keys and settings in one environment's block."""

    keys: Keys  # Nomad's keys, and name_prefix
    settings: list[Item]  # as a `volward` block

    @property
    def offsets(self) -> dict[str, int]:
        """The offset of each key and setting, and of each map entry, such as `parameters.pool`."""
        found = {name: items[0].offset for name, items in self.keys.items()}
        for item in (item for name in MAPS for item in self.keys.get(name, ())):
            found |= {f"{item.key.lower()}.{pair.key}": pair.offset for pair in _pairs(item)}
        return found | settings.places(self.settings)


def split(doc: Document, keys: Keys) -> tuple[Keys, dict[str, Item]]:
    """Return the file's keys without its `environment` blocks, and those blocks by name."""
    blocks: dict[str, Item] = {}
    rest = []
    for item in keys.get("volward", ()):
        pairs = [pair for body in values.blocks(doc, item) for pair in body]
        rest.append(
            Item(item.key, item.offset, Block([p for p in pairs if p.key != "environment"]))
        )
        for each in (each for p in pairs if p.key == "environment" for each in _named(doc, p)):
            if not ENVIRONMENT_NAME.fullmatch(each.key):
                doc.error(
                    each.offset, "an environment's name has up to 64 letters, digits, - and _"
                )
            elif each.key in blocks:
                doc.error(each.offset, f"environment {each.key} is set twice; merge the two")
            elif len(blocks) == MAX_ENVIRONMENTS:
                doc.error(each.offset, f"a file takes at most {MAX_ENVIRONMENTS} environments")
            else:
                blocks[each.key] = each
    return keys | {"volward": rest} if rest else keys, blocks


def _named(doc: Document, item: Item) -> Iterator[Item]:
    """Yield the environments in an `environment` item, each keyed by its name.

    `environment "prod" { … }` is short for `environment { prod { … } }`, the form that JSON uses.
    """
    if len(item.labels) == 1:
        yield Item(item.labels[0], item.offset, item.value)
        return
    inner = _pairs(item)
    if item.labels or not inner or not all(map(_is_environment, inner)):
        form = '"environment": {"prod": { … }}' if doc.is_json else 'environment "prod" { … }'
        doc.error(item.offset, f"an environment takes one name and a block; write {form}")
    else:
        yield from inner


def _is_environment(item: Item) -> bool:
    is_a_key = item.key in _NOMAD_KEYS or item.key in settings.NAMES
    return isinstance(item.value, Block | list) and not is_a_key


def _pairs(item: Item) -> list[Item]:
    bodies = item.value if isinstance(item.value, list) else [item.value]
    return [pair for body in bodies if isinstance(body, Block) for pair in body.items]


def read(doc: Document, block: Item | None, *, defaults: bool = False) -> Overlay:
    """Read one environment's block. An unknown key is an error, unlike at Nomad's top level."""
    if block is None:
        return Overlay({}, [])
    allowed = (*_FOLDER_KEYS,) if defaults else (*_NOMAD_KEYS, "name_prefix")
    body: list[Item] = []
    for pair in (pair for each in values.blocks(doc, block) for pair in each):
        if pair.key in ("volward", "environment"):
            doc.error(pair.offset, f"no {pair.key} block goes here; settings stand beside the keys")
        elif pair.key in _NOMAD_KEYS and pair.key not in allowed:
            doc.error(pair.offset, f"{pair.key} is about one volume; move it to that volume's file")
        else:
            body += values.known(doc, [pair], (*allowed, *settings.NAMES))
    keys = top_level(Block([pair for pair in body if pair.key in allowed]))
    own = Block([pair for pair in body if pair.key not in allowed])
    return Overlay(keys, [Item("volward", block.offset, own)])


def apply_overlay(keys: Keys, overlay: Overlay) -> Keys:
    """Return the file's keys with an environment's values applied.

    Maps such as `parameters` are merged, and the environment's entry wins by coming last.
    """
    merged = {
        name: [*keys.get(name, ()), *items] if name in MAPS else items
        for name, items in overlay.keys.items()
        if name != "name_prefix"
    }
    blocks = [*keys.get("volward", ()), *overlay.settings]
    return keys | merged | ({"volward": blocks} if blocks else {})


def given(
    doc: Document, overlay: Overlay, names: tuple[str, ...] = _FOLDER_KEYS
) -> dict[str, Given]:
    found = {}
    for name in (name for name in names if name in overlay.keys):
        item, *repeats = overlay.keys[name]
        text = values.verbatim(doc, item)
        if repeats:
            doc.error(repeats[0].offset, f"{name} is set twice; remove one")
        elif name == "namespace" and not NAMESPACE.fullmatch(text):
            doc.error(item.offset, "a namespace has only letters, digits and -")
        elif name == "name_prefix" and not _PREFIX.fullmatch(text):
            doc.error(item.offset, "name_prefix has up to 64 letters, digits, dots, - and _")
        elif name == "plugin_id" and text in ("", *DOT_NAMES):
            doc.error(item.offset, 'plugin_id takes the ID of a CSI plugin, as in "ceph"')
        found[name] = Given(text, f"{doc.name}:{doc.line(item.offset)}")
    return found


def placed(
    volume: Volume, chosen: Mapping[str, Given], settings: Settings
) -> tuple[Volume, dict[str, str]]:
    """Apply a folder's environment values to a volume, and return the file:line of each value used.

    A host volume takes only the namespace, since a folder may hold both CSI and host volumes.
    """
    fields = {name: each for name, each in chosen.items() if name != "name_prefix"}
    # A set's disks are named after the set's ID.
    base_name = volume.name or (volume.id if settings.per_alloc else "")
    if (prefix := chosen.get("name_prefix")) and prefix.text and base_name:
        fields["name"] = Given(prefix.text + base_name, prefix.place)
    used = {k: v for k, v in fields.items() if volume.type == "csi" or k == "namespace"}
    volume = replace(volume, **{name: each.text for name, each in used.items()}) if used else volume
    return volume, {name: each.place for name, each in used.items()}


def misspelt(
    name: str, blocks: Mapping[str, Mapping[str, int]], declared: Collection[str]
) -> dict[str, Problem]:
    """Return an error for each file with a block that probably misspells the environment `name`.

    Such a file would otherwise be applied with its base values. `blocks` has the files and lines
    that name each environment, and `declared` has the environments that a volward.hcl names.
    """
    found: dict[str, Problem] = {}
    for other, files in blocks.items() if name in (*blocks, *declared) else ():
        is_real = other in declared or (len(files) > 1 and name not in declared)
        if not is_real and near_miss(other, [name]):  # guard: misspelt-environment
            advice = f'If not, put environment "{other}" {{}} into the block of a volward.hcl'
            message = f"environment {other}: did you mean {name}? {advice}"
            found |= {
                file: Problem("error", file, line, 1, message)
                for file, line in files.items()
                if file not in blocks.get(name, ())
            }
    return found
