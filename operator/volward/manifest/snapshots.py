"""The `snapshots` block."""

from msgspec.structs import replace

from volward.manifest import schedule, values
from volward.manifest.document import Document
from volward.manifest.syntax import Block, Item, Value
from volward.model.spec import Snapshots

_KEYS = (*schedule.KEYS, "keep", "before_change")
_MAX_KEEP = 1000


def read(doc: Document, block: Item) -> Snapshots:
    earlier = len(doc.problems)
    given: list[Item] = []
    single = replace(block, value=_without_parameters(block.value, given))
    items = values.single_values(doc, single, (*_KEYS, "parameters"))
    bodies = (body for item in given for body in values.blocks(doc, item, listed=True))
    parameters = {pair.key: values.weak(doc, pair) for body in bodies for pair in body}
    found = Snapshots(
        schedule.read(doc, items),
        _keep(doc, items["keep"]) if "keep" in items else None,
        "before_change" in items and values.boolean(doc, items["before_change"]),
        tuple(sorted(parameters.items())),
    )
    if len(doc.problems) > earlier:
        return found  # a key that seems to be missing may only be misspelt
    takes_any = found.schedule or found.before_change
    if takes_any and found.keep is None:
        doc.warn(block.offset, "with no keep, no snapshot is ever deleted; add keep = 7, say")
    elif found.keep and not takes_any:
        advice = "add cron, every or before_change = true"
        doc.warn(items["keep"].offset, f"keep alone takes no snapshots; {advice}")
    return found


def _without_parameters(value: Value, taken: list[Item]) -> Value:
    """The `snapshots` block with its `parameters` moved to `taken`."""
    if isinstance(value, list):
        return [_without_parameters(each, taken) for each in value]
    if not isinstance(value, Block):
        return value
    taken += (item for item in value.items if item.key == "parameters")
    return Block([item for item in value.items if item.key != "parameters"])


def _keep(doc: Document, item: Item) -> int | None:
    text = values.verbatim(doc, item)
    if text.isdecimal() and len(text) < 9 and 1 <= int(text) <= _MAX_KEEP:
        return int(text)
    doc.error(item.offset, f"keep is a whole number from 1 to {_MAX_KEEP}")
    return None
