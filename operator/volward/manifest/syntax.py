"""Parses tokens into a tree, with python-hcl2's grammar.

python-hcl2 would misread HCL1's keys and literals, so it parses a skeleton in which each key and
literal is replaced by its token's number. No user text reaches python-hcl2 or its error messages.
Each top-level statement's skeleton is cached: a thousand files have only a few dozen skeletons.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, pairwise
from typing import Any

from msgspec import Struct

from volward.manifest.tokens import Token

MAX_DEPTH = 32
_SHAPES = {"string": "s", "word": "s", "number": "n", "bad": "!"}
_NO_BRACKET = re.compile(r"[^{}\[\]]+")
_DEPTH_CHANGE = {"{": 1, "[": 1, "}": -1, "]": -1}
_STATEMENT_END = re.compile(r"[{}\[\]]|(?<==).")  # where a statement can end
# For each key, its token's number, where its labels end, and its value.
_Pairs = tuple[tuple[int, int, "_Outline"], ...]
_Outline = int | _Pairs | list["_Outline"]


class Item(Struct, frozen=True, gc=False):
    """`key = value`, or `key { … }`, which means the same as `key = { … }`."""

    key: str
    offset: int
    value: "Value"
    labels: tuple[str, ...] = ()


class Block(Struct, frozen=True, gc=False):
    items: list[Item]


Value = Token | Block | list["Value"]


class MalformedError(Exception):
    def __init__(self, offset: int, message: str) -> None:
        super().__init__(message)
        self.offset = offset
        self.message = message


def parse(tokens: list[Token], *, json: bool) -> Block:
    shape = "".join([_SHAPES.get(token.kind, token.kind) for token in tokens])
    if "!" in shape:
        bad = tokens[shape.index("!")]
        raise MalformedError(bad.offset, bad.text)
    if fault := _bracket_fault(_NO_BRACKET.sub("", shape)):
        number, cause = fault
        brackets = [token for token in tokens if token.kind in "{}[]"]
        raise MalformedError(brackets[number].offset, cause)
    if json:
        _check_json(tokens)
        tokens, shape = tokens[1:-1], shape[1:-1]
    items = []
    shape = shape.replace("=n", "=s")
    for start, end in _statements(shape):
        outline = _outline(shape[start:end])
        if isinstance(outline, int):
            raise _unexpected(tokens[start:end], outline)
        items += _items(outline, tokens[start:end], json)
    return Block(items)


@lru_cache(maxsize=256)
def _bracket_fault(brackets: str) -> tuple[int, str] | None:
    """Return the number of the bracket that is out of place, and why."""
    opened: list[int] = []
    for number, bracket in enumerate(brackets):
        if bracket in "{[":
            opened.append(number)
            if len(opened) > MAX_DEPTH:
                return number, f"nested more than {MAX_DEPTH} levels deep"
        elif not opened or brackets[opened.pop()] + bracket not in "{}[]":
            return number, f"this {bracket} closes nothing"
    if opened:
        return opened[-1], f"this {brackets[opened[-1]]} is never closed; is the file cut off?"
    return None


def _check_json(tokens: list[Token]) -> None:
    """Raise if a comma or colon is missing. JSON needs them where HCL may leave them out."""
    depth = 1
    for before, token in pairwise(tokens):
        if not depth:
            raise MalformedError(token.offset, "text after the end of the JSON object")
        if before.kind not in "{[,=" and token.kind not in "}],=":
            raise MalformedError(token.offset, "a comma or a colon is missing before this")
        depth += (token.kind in "{[") - (token.kind in "}]")


def _statements(shape: str) -> Iterator[tuple[int, int]]:
    """Yield the token numbers at which each top-level statement begins and ends."""
    start = depth = 0
    for found in _STATEMENT_END.finditer(shape):
        kind, end = found[0], found.end()
        depth += _DEPTH_CHANGE.get(kind, 0)
        if not depth and (kind in "}]" or end - 1 > start):
            yield start, end
            start = end + shape.startswith(",", end)
    if start < len(shape):
        yield start, len(shape)


def _skeleton(shape: str) -> Iterator[str]:
    """Yield the text that stands in for each token, so that together they form an HCL2 object."""
    brackets = ["{"]
    before = "{"  # punctuation, k for a key, or v for the end of a value
    for index, kind in enumerate(shape):
        in_block = brackets[-1] == "{"
        comma = "," if in_block and before == "v" and kind not in ",}" else ""
        if kind == "s" and in_block and before != "=":
            is_label = before == "k" and shape[index:].lstrip("s").startswith("{")
            yield "" if is_label else f"{comma}k{index}"
            before = "k"
        elif kind in "sn":
            yield f"{index}" if before in "=[," and (before == "=" or not in_block) else "?"
            before = "v"
        elif kind in "{[":
            yield comma + ("={" if before + kind == "k{" else kind if before in "=[," else "?")
            brackets.append(kind)
            before = kind
        elif kind in "}]":
            yield kind
            brackets.pop()
            before = "v"
        else:
            yield kind if before == ("k" if kind == "=" else "v") else "?"
            before = kind


@lru_cache(maxsize=4096)
def _outline(shape: str) -> _Pairs | int:
    """Return a statement's structure as token numbers, or the number of the unexpected token."""
    import hcl2
    from lark import UnexpectedInput

    text, columns = "r={", []
    for part in _skeleton(shape):
        columns.append(len(text))
        text += part + " "
        if part.endswith("?"):
            return len(columns) - 1
    try:
        outline: dict[str, Any] = hcl2.loads(text + "}\n")["r"]
    except UnexpectedInput as error:
        at = error.column - 1
        return len(shape) if at >= len(text) else sum(column <= at for column in columns) - 1
    return _pairs(outline, shape)


def _pairs(block: dict[str, Any], shape: str) -> _Pairs:
    def value(parsed: Any) -> _Outline:
        if isinstance(parsed, dict):
            return _pairs(parsed, shape)
        return list(map(value, parsed)) if isinstance(parsed, list) else int(parsed)

    def end_of_labels(index: int) -> int:
        return next(at for at in count(index) if shape[at] != "s")

    keys = ((int(name[1:]), inner) for name, inner in block.items())
    return tuple((index, end_of_labels(index), value(inner)) for index, inner in keys)


def _unexpected(statement: list[Token], index: int) -> MalformedError:
    if index >= len(statement):
        return MalformedError(statement[-1].offset, "a value is missing; is the file cut off?")
    token = statement[index]
    what = {"word": "name", "string": "string", "number": "number"}.get(token.kind, token.text)
    return MalformedError(token.offset, f"unexpected {what}; expected `key = value` or `key {{`")


def _items(pairs: _Pairs, tokens: list[Token], json: bool) -> list[Item]:
    items = []
    for index, end, inner in pairs:
        key = tokens[index]
        if key.kind != "string" and (json or key.text in ("true", "false")):
            raise MalformedError(key.offset, "this key needs quotes")
        labels = tuple([each.text for each in tokens[index + 1 : end]]) if end > index + 1 else ()
        items.append(Item(key.text, key.offset, _value(inner, tokens, json), labels))
    return items


def _value(outline: _Outline, tokens: list[Token], json: bool) -> Value:
    if isinstance(outline, tuple):
        return Block(_items(outline, tokens, json))
    if isinstance(outline, list):
        return [_value(each, tokens, json) for each in outline]
    token = tokens[outline]
    if json and token.kind == "word" and token.text == "null":
        return Token("string", "", token.offset)
    if token.kind == "word" and token.text not in ("true", "false"):
        cause = "this value needs quotes; volume files have no variables, functions or null"
        raise MalformedError(token.offset, cause)
    return token
