"""HCL1's and JSON's lexical rules.

Nomad reads volume files as HCL1, whose strings, numbers and keys differ from HCL2's. The scanner
never fails: invalid text becomes a `bad` token, so that a broken volume file can still be
recognised. No message here quotes the file, which may hold secrets.
"""

import json
import re
from itertools import islice

from msgspec import Struct

MAX_TOKENS = 20_000
# A group that `*+` repeats must be atomic, `(?>…)`, or Python before 3.11.5 keeps a part of the
# repeat that failed.
_HCL_SPACE = r"[ \t\r\n]*+(?>(?:(?:\#|//)[^\n]*|/\*.*?\*/)[ \t\r\n]*+)*+"  # with comments

_COMMON = r"""
    (?P<number>-?(?:0[xX][0-9a-fA-F]+|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
               (?![\w.]))
  | (?P<word>[^\W\d][\w.-]*+)
  | (?P<end>\Z)
  | (?P<bad>[\w.]+|.)
"""
_HCL = re.compile(
    _HCL_SPACE
    + r"""(?:
    (?P<mark>[={}\[\],])
  | (?P<plain>"[^"\\\n$]*")
  | (?P<string>")
  | (?P<heredoc><<-?[^\W]+\n)
  | (?P<comment>/\*)
  |"""
    + _COMMON
    + ")",
    re.VERBOSE | re.DOTALL,
)
_JSON = re.compile(
    r"""[ \t\r\n]*+(?:
    (?P<mark>[{}\[\],])
  | (?P<colon>:)
  | (?P<json>"(?>[^"\\\n]|\\[^\n])*+"?)
  |"""
    + _COMMON
    + ")",
    re.VERBOSE | re.DOTALL,
)
_STRING_PART = re.compile(
    r"""[^"\\\n$]+|\$\{?|\\(?:[abfnrtv\\"]|[0-3][0-7]{2}|x[0-9a-fA-F]{2}"""
    r"""|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})"""
)
_JSON_START = re.compile(r"(?>\s+|(?:#|//)[^\n]*)*+\{")
_BRACE = re.compile(r"[{}]")
_ESCAPES = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))
_HINTS = {
    "'": "strings take double quotes",
    ":": "write = between a key and its value",
    "“": "strings take straight double quotes",
    "”": "strings take straight double quotes",
    "\xa0": "a no-break space; write a plain one",
}


class Token(Struct, frozen=True, gc=False):
    """`kind` is string, number, word or bad, or the punctuation itself, with JSON's `:` as `=`."""

    kind: str
    text: str  # a string's value, a bad token's cause, or else the source
    offset: int


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def scan(text: str) -> list[Token]:
    pattern = _JSON if is_json(text) else _HCL
    tokens: list[Token] = []
    position = 0
    while True:
        for found in islice(pattern.finditer(text, position), MAX_TOKENS + 1 - len(tokens)):
            kind = found.lastgroup or "end"
            if kind == "mark":
                tokens.append(Token(mark := found[kind], mark, found.start(kind)))
            elif kind == "word" or kind == "number":
                tokens.append(Token(kind, found[kind], found.start(kind)))
            elif kind == "plain":
                tokens.append(Token("string", found[kind][1:-1], found.start(kind)))
            elif kind == "end":
                return tokens
            else:
                token, position = _other_token(text, kind, *found.span(kind))
                tokens.append(token)
                if position != found.end():
                    break  # the pattern matched only the token's start
        if len(tokens) > MAX_TOKENS:
            tokens[-1] = Token("bad", f"more than {MAX_TOKENS:,} tokens", tokens[-1].offset)
            return tokens


def _other_token(text: str, kind: str, start: int, end: int) -> tuple[Token, int]:
    """Return a token that needs decoding or is invalid, and the position after the token."""
    if kind == "colon":
        return Token("=", ":", start), end
    if kind == "json":
        return _json_string(text[start:end], start), end
    if kind == "string":
        return _string(text, start)
    if kind == "heredoc":
        return _heredoc(text, start, end)
    if kind == "comment":
        return Token("bad", "this comment is never closed", start), len(text)
    return Token("bad", _cause(text, start), start), end


def _cause(text: str, start: int) -> str:
    if text.startswith(("<<<<<<<", ">>>>>>>", "|||||||"), start):
        return "a merge conflict marker; finish the merge"
    if text.startswith(("#", "//", "/*"), start):
        return "JSON has no comments; remove this one, or write the file in HCL"
    if text[start].isdigit():
        return 'not a number; a value with a unit needs quotes, as in "10GiB"'
    return _HINTS.get(text[start], "unexpected character; volume files take literal values only")


def _json_string(source: str, start: int) -> Token:
    try:
        value = json.loads(source)
        value.encode()
    except ValueError:
        return Token("bad", "not a valid JSON string", start)
    return Token("string", value, start)


def _string(text: str, start: int) -> tuple[Token, int]:
    parts = []
    position = start + 1
    while found := _STRING_PART.match(text, position):
        part, position = found[0], found.end()
        if part == "${":
            position = _closing_brace(text, position)
            if not position:
                return Token("bad", "this ${ is never closed", found.start()), len(text)
            part = text[found.start() : position]
        parts.append(part)
    if text.startswith("\\", position):
        return Token("bad", "unknown escape; write \\\\ for a backslash", position), position + 1
    if not text.startswith('"', position):
        return Token("bad", "this string is never closed", start), position
    try:
        # Escapes stand for bytes, so a pair such as \xc3\xa9 makes one character.
        value = b"".join(map(_bytes, parts)).decode()
    except (ValueError, OverflowError):
        return Token("bad", "the escapes in this string are not valid UTF-8", start), position + 1
    return Token("string", value, start), position + 1


def _bytes(part: str) -> bytes:
    if part[0] != "\\":
        return part.encode()
    if part[1] in _ESCAPES:
        return _ESCAPES[part[1]].encode()
    if part[1] in "uU":
        return chr(int(part[2:], 16)).encode()
    return bytes([int(part[2:], 16) if part[1] == "x" else int(part[1:], 8)])


def _closing_brace(text: str, position: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, position):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return 0


def _heredoc(text: str, start: int, body: int) -> tuple[Token, int]:
    opener = text[start + 2 : body - 1]
    marker = opener.removeprefix("-")
    end = re.compile(rf"^([ \t]*+){re.escape(marker)}\r*\n", re.MULTILINE).search(text, body)
    if not end:
        cause = "this heredoc is never closed; its end marker needs a line of its own"
        return Token("bad", cause, start), len(text)
    content, indent = text[body : end.start()], end[1]
    lines = content.split("\n")[:-1]
    if opener == marker:
        content += indent
    elif all(line.startswith(indent) for line in lines):
        content = "".join(line.removeprefix(indent) + "\n" for line in lines)
    return Token("string", content, start), end.end()
