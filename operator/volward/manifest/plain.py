"""Reads the usual HCL file, which has only blocks and plain values, a whole pair at a time.

That takes a quarter of the time of the scanner and the grammar, and spares loading the grammar.
Whatever else a file has, and whatever is wrong with it, is left to those two.
"""

import re

from volward.manifest.syntax import MAX_DEPTH, Block, Item, Value
from volward.manifest.tokens import HCL_SPACE, WORD, Token

_TEXT = r'[^"\\\n$]*+(?>\$\{[^"\\\n{}]*+\}[^"\\\n$]*+)*+'  # what stands for itself in a string
_GAP = r"[ \t\n]*+"
_BOOLEAN = r"(?:true|false)(?![\w.-])"
_STRING = re.compile(f'"({_TEXT})"')
_PART = re.compile(
    rf"""{HCL_SPACE}(?:
      (?P<key> "{_TEXT}" | (?!{_BOOLEAN}) {WORD} ) {_GAP} (?:
          = {_GAP} (?: (?P<string> "{_TEXT}" )
                     | (?P<number> [0-9]++ (?![\w.]) )
                     | (?P<word> {_BOOLEAN} )
                     | (?P<list> \[ {_GAP} (?> "{_TEXT}" {_GAP} (?: , {_GAP} | (?=\]) ) )*+ \] )
                   ) ,?
        | (?P<block> (?: = | "(?P<label>{_TEXT})" )? {_GAP} \{{ )
      )
    | (?P<close> \}} ,? )
    | (?P<end> \Z )
    | .
    )""",
    re.VERBOSE | re.DOTALL,
)


def parse(text: str) -> Block | None:
    """The same tree as `syntax.parse` gives, or None."""
    items: list[Item] = []
    outer: list[list[Item]] = []
    value: Value
    for part in _PART.finditer(text):
        kind = part.lastgroup
        if kind == "string":
            value = Token(kind, part[kind][1:-1], part.start(kind))
        elif kind == "close" and outer:
            items = outer.pop()
            continue
        elif kind == "block" and len(outer) < MAX_DEPTH:
            labels = () if part["label"] is None else (part["label"],)
            block = Block([])
            items.append(Item(part["key"].strip('"'), part.start("key"), block, labels))
            outer.append(items)
            items = block.items
            continue
        elif kind in ("number", "word"):
            value = Token(kind, part[kind], part.start(kind))
        elif kind == "list":
            strings = _STRING.finditer(text, *part.span(kind))
            value = [Token("string", each[1], each.start()) for each in strings]
        else:
            break
        items.append(Item(part["key"].strip('"'), part.start("key"), value))
    return Block(items) if kind == "end" and not outer else None
