"""The `environment` blocks, and laying one over its file."""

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
_NOMADS = sorted({*KEYS["csi"], *KEYS["host"]} - {"volward"})
_PREFIX = re.compile(r"[A-Za-z0-9_.-]{0,64}")
_FOR_A_FOLDER = ("namespace", "plugin_id", "name_prefix")


class Given(NamedTuple):
    """A value for the volumes of a folder, or for one file's."""

    text: str
    place: str  # file:line


class Overlay(NamedTuple):
    """One environment's block."""

    keys: Keys  # Nomad's, and name_prefix
    settings: list[Item]  # as a `volward` block

    @property
    def offsets(self) -> dict[str, int]:
        """Of each key and setting, and of each key in a map, as `parameters.pool`."""
        found = {name: items[0].offset for name, items in self.keys.items()}
        for item in (item for name in MAPS for item in self.keys.get(name, ())):
            found |= {f"{item.key.lower()}.{pair.key}": pair.offset for pair in _pairs(item)}
        return found | settings.places(self.settings)


def split(doc: Document, keys: Keys) -> tuple[Keys, dict[str, Item]]:
    """The file without its environments, and the block of each."""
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
                doc.error(each.offset, f"a file ends at {MAX_ENVIRONMENTS} environments")
            else:
                blocks[each.key] = each
    return keys | {"volward": rest} if rest else keys, blocks


def _named(doc: Document, item: Item) -> Iterator[Item]:
    """`environment "prod" { … }` is short for `environment { prod { … } }`, as JSON has it."""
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
    is_a_key = item.key in _NOMADS or item.key in settings.NAMES
    return isinstance(item.value, Block | list) and not is_a_key


def _pairs(item: Item) -> list[Item]:
    bodies = item.value if isinstance(item.value, list) else [item.value]
    return [pair for body in bodies if isinstance(body, Block) for pair in body.items]


def read(doc: Document, block: Item | None, *, defaults: bool = False) -> Overlay:
    """Unlike Nomad at the top level, it refuses a key that it does not know."""
    if block is None:
        return Overlay({}, [])
    allowed = (*_FOR_A_FOLDER,) if defaults else (*_NOMADS, "name_prefix")
    body: list[Item] = []
    for pair in (pair for each in values.blocks(doc, block) for pair in each):
        if pair.key in ("volward", "environment"):
            doc.error(pair.offset, f"no {pair.key} block goes here; settings stand beside the keys")
        elif pair.key in _NOMADS and pair.key not in allowed:
            doc.error(pair.offset, f"{pair.key} is about one volume; move it to that volume's file")
        else:
            body += values.known(doc, [pair], (*allowed, *settings.NAMES))
    keys = top_level(Block([pair for pair in body if pair.key in allowed]))
    own = Block([pair for pair in body if pair.key not in allowed])
    return Overlay(keys, [Item("volward", block.offset, own)])


def laid_over(keys: Keys, overlay: Overlay) -> Keys:
    """Of a key that is repeated in a map, the last one counts."""
    merged = {
        name: [*keys.get(name, ()), *items] if name in MAPS else items
        for name, items in overlay.keys.items()
        if name != "name_prefix"
    }
    blocks = [*keys.get("volward", ()), *overlay.settings]
    return keys | merged | ({"volward": blocks} if blocks else {})


def given(
    doc: Document, overlay: Overlay, names: tuple[str, ...] = _FOR_A_FOLDER
) -> dict[str, Given]:
    found = {}
    for name in (name for name in names if name in overlay.keys):
        item, *again = overlay.keys[name]
        text = values.verbatim(doc, item)
        if again:
            doc.error(again[0].offset, f"{name} is set twice; remove one")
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
    """The volume with a folder's values, and the place of each that was used.

    A host volume takes only the namespace, since a folder may hold both types.
    """
    fields = {name: each for name, each in chosen.items() if name != "name_prefix"}
    own = volume.name or (volume.id if settings.per_alloc else "")  # a set's disks go by its ID
    if (prefix := chosen.get("name_prefix")) and prefix.text and own:
        fields["name"] = Given(prefix.text + own, prefix.place)
    used = {k: v for k, v in fields.items() if volume.type == "csi" or k == "namespace"}
    volume = replace(volume, **{name: each.text for name, each in used.items()}) if used else volume
    return volume, {name: each.place for name, each in used.items()}


def misspelt(
    name: str, blocks: Mapping[str, Mapping[str, int]], declared: Collection[str]
) -> dict[str, Problem]:
    """The files whose block is probably meant for `name`, which would get their base values.

    `blocks` has the files and lines that name each environment, and `declared` are volward.hcl's.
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
