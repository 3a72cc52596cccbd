"""Nomad's weak typing: how a literal becomes a string, a map or a size."""

import math
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import lru_cache
from sys import intern

from volward.manifest.document import Document, did_you_mean
from volward.manifest.syntax import Block, Item, Value
from volward.manifest.tokens import Token
from volward.model.units import seconds

_INT64 = 2**63
_SIZE = re.compile(r"([0-9.,]+)\s*([a-z]*)\s*")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
_UNITS = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgtpe", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


def verbatim(doc: Document, item: Item) -> str:
    """Return a literal's text as it was written."""
    if not isinstance(item.value, Token):
        doc.error(item.offset, f"{item.key} takes a single value, not a block or a list")
        return ""
    if item.value.kind == "number" and _number(item.value.text) is None:
        doc.error(item.value.offset, f"{item.key} is not a number that Nomad reads; quote it")
    return intern(item.value.text)  # most values are the same in many files


def weak(doc: Document, item: Item, *, secret: bool = False) -> str:
    """Return a literal as Nomad converts it to a string: `true` becomes "1"."""
    if isinstance(item.value, Token) and item.value.kind == "string":
        return intern(item.value.text)
    text = verbatim(doc, item)
    if not isinstance(item.value, Token):
        return text
    sent = {"true": "1", "false": "0"}.get(text) or _number(text) or text
    if sent != text:
        how = "changes this value" if secret else f'sends {text} as "{sent[:40]}"'
        doc.warn(item.value.offset, f"{item.key}: Nomad {how}; quote it to keep it as written")
    return sent


@lru_cache(maxsize=256)
def _number(text: str) -> str | None:
    digits = text.lstrip("-").lower()
    try:
        if not digits.startswith("0x") and not digits.isdigit():
            real = float(text)
            return format(Decimal(repr(real)).normalize(), "f") if math.isfinite(real) else None
        whole = int(text, 16 if digits.startswith("0x") else 8 if digits[0] == "0" else 10)
    except ValueError:
        return None
    return str(whole) if -_INT64 <= whole < _INT64 else None


def choice(choices: tuple[str, ...], doc: Document, item: Item) -> str:
    text = verbatim(doc, item)
    if text not in choices:
        doc.error(item.offset, f"unknown value for {item.key}; {did_you_mean(text, choices)}")
    return text


def boolean(doc: Document, item: Item) -> bool:
    return choice(("true", "false"), doc, item) == "true"


def size(doc: Document, item: Item) -> int:
    text = verbatim(doc, item)
    if not text:
        return 0
    found = _SIZE.fullmatch(text.lower())
    number, unit = found.groups() if found else ("", "")
    if "," in number and not _THOUSANDS.fullmatch(number):
        doc.error(item.offset, f"{item.key}: Nomad drops the comma, so 1,5G is 15G; write a point")
        return 0
    try:
        # Through a float and then truncated, as Nomad does it.
        count = int(float(number.replace(",", "")) * _UNITS[unit])
    except (ValueError, KeyError, OverflowError):
        doc.error(item.offset, f'{item.key} is not a size; write it like "10GiB" or "500MB"')
        return 0
    if count >= _INT64:
        doc.error(item.offset, f"{item.key} is too large; sizes end below 8 EiB")
    return count


def duration(max_days: int, doc: Document, item: Item) -> float:
    try:
        found = seconds(verbatim(doc, item))
    except ValueError as error:
        doc.error(item.offset, f"{item.key} is {error}")
        return 0.0
    if not 1 <= found <= max_days * 86400:
        doc.error(item.offset, f'{item.key} is at least "1s" and at most "{max_days}d"')
    return found


def count(most: int, doc: Document, item: Item) -> int:
    """Return a whole number from 1 to `most`, or report an error and return 0."""
    text = verbatim(doc, item)
    if text.isdecimal() and len(text) < 9 and 1 <= int(text) <= most:
        return int(text)
    doc.error(item.offset, f"{item.key} is a whole number from 1 to {most}")
    return 0


def is_block(item: Item) -> bool:
    return not isinstance(item.value, Token)


def blocks(doc: Document, item: Item, *, listed: bool = False) -> Iterator[list[Item]]:
    """Yield the body of each block under a key. In JSON a list stands for a repeated block."""
    values: list[Value] = [item.value]
    if isinstance(item.value, list) and (listed or doc.is_json):
        values = item.value
    for value in values:
        if item.labels:
            doc.error(item.offset, f"Nomad drops a block with a label; write {item.key} {{ … }}")
        elif isinstance(value, Block):
            check_repeats(doc, value.items)
            yield value.items
        else:
            doc.error(item.offset, f"{item.key} is a block; write {item.key} {{ … }}")


def check_repeats(doc: Document, body: list[Item]) -> None:
    """Report a repeated key, unless its values are all strings, or all blocks and lists.

    Nomad converts a repeated key's last value to the type of its first, or refuses the file.
    """
    first: dict[str, Value] = {}
    for item in body:
        earlier = first.setdefault(item.key, item.value)
        if earlier is not item.value and not _may_repeat(earlier, item.value):
            doc.error(item.offset, f"{item.key[:64]} is set twice; remove one")


def _may_repeat(earlier: Value, later: Value) -> bool:
    if isinstance(earlier, Token) and isinstance(later, Token):
        return earlier.kind == later.kind == "string"
    return not (isinstance(earlier, Token) or isinstance(later, Token))


def known(doc: Document, body: list[Item], names: Collection[str]) -> Iterator[Item]:
    for item in body:
        if item.key in names:
            yield item
        else:
            doc.error(item.offset, f"unknown key {item.key[:64]}; {did_you_mean(item.key, names)}")


def single_values(
    doc: Document, block: Item, names: Collection[str], others: Collection[str] = ()
) -> dict[str, Item]:
    """Return the items of a block that may appear only once, by key.

    Each key in `names` takes a single value. A key in `others` may also take a block or a list.
    """
    body, *repeated = list(blocks(doc, block)) or [[]]
    if repeated:
        doc.error(block.offset, f"{block.key} is set twice; remove one")
    items: dict[str, Item] = {}
    for item in known(doc, body, (*names, *others)):
        if item.key in items:
            doc.error(item.offset, f"{item.key} is set twice; remove one")
        elif isinstance(item.value, Token) or item.key in others:
            items[item.key] = item
        else:
            doc.error(item.offset, f"{item.key} takes a single value, not a block or a list")
    return items


def strings(doc: Document, item: Item) -> tuple[str, ...]:
    if not isinstance(item.value, list):
        doc.error(item.offset, f'{item.key} is a list; write {item.key} = ["…"]')
        return ()
    return tuple(verbatim(doc, Item(item.key, item.offset, each)) for each in item.value)


def one_or_more(doc: Document, item: Item) -> tuple[str, ...]:
    return strings(doc, item) if isinstance(item.value, list) else (verbatim(doc, item),)
