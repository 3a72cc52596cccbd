"""The `snapshots` block."""

from typing import Any

from msgspec.structs import replace

from volward.manifest import schedule, values
from volward.manifest.document import Document
from volward.manifest.syntax import Block, Item, Value
from volward.model.spec import Snapshots

_KEYS = (*schedule.KEYS, "keep", "before_change")
_MAX_KEEP = 1000
_MAX_AFTER = 32


def read(doc: Document, block: Item) -> dict[str, Any]:
    """Return fields of `Settings`. A block with only `after` keeps the folder's schedule."""
    after_items: list[Item] = []
    rest = replace(block, value=_without("after", block.value, after_items))
    for repeated in after_items[1:]:
        doc.error(repeated.offset, 'after is set twice; write after = ["one", "other"]')
    order = {"snapshots_after": _after(doc, after_items[0])} if after_items else {}
    bodies = rest.value if isinstance(rest.value, list) else [rest.value]
    if order and all(isinstance(each, Block) and not each.items for each in bodies):
        return order
    return order | {"snapshots": _rule(doc, rest)}


def _after(doc: Document, item: Item) -> tuple[str, ...]:
    names = values.one_or_more(doc, item)
    if len(names) > _MAX_AFTER or not all(name and "/" not in name for name in names):
        advice = f"the IDs of up to {_MAX_AFTER} volumes in this namespace"
        doc.error(item.offset, f'after takes {advice}, as in after = "pgdata"')
        return ()
    return names


def _rule(doc: Document, block: Item) -> Snapshots:
    problems_before = len(doc.problems)
    given: list[Item] = []
    single = replace(block, value=_without("parameters", block.value, given))
    items = values.single_values(doc, single, (*_KEYS, "parameters", "after"))
    bodies = (body for item in given for body in values.blocks(doc, item, listed=True))
    parameters = {pair.key: values.weak(doc, pair) for body in bodies for pair in body}
    found = Snapshots(
        schedule.read(doc, items),
        (values.count(_MAX_KEEP, doc, items["keep"]) or None) if "keep" in items else None,
        "before_change" in items and values.boolean(doc, items["before_change"]),
        tuple(sorted(parameters.items())),
    )
    if len(doc.problems) > problems_before:
        return found  # a key that seems to be missing may only be misspelt
    takes_any = found.schedule or found.before_change
    if takes_any and found.keep is None:
        doc.warn(block.offset, "with no keep, no snapshot is ever deleted; add keep = 7, say")
    elif found.keep and not takes_any:
        advice = "add cron, every or before_change = true"
        doc.warn(items["keep"].offset, f"keep alone takes no snapshots; {advice}")
    return found


def _without(key: str, value: Value, taken: list[Item]) -> Value:
    """Return the `snapshots` block without the items named `key`, which are added to `taken`."""
    if isinstance(value, list):
        return [_without(key, each, taken) for each in value]
    if not isinstance(value, Block):
        return value
    taken += (item for item in value.items if item.key == key)
    return Block([item for item in value.items if item.key != key])
