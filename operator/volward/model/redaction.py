"""Masking secrets in a text, however the text spells them.

Encoders differ in what they escape, and an error passes through several. So the text is decoded
in every plausible way and searched each time, rather than the secret encoded in every way.
"""

import base64
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

_MAX_LAYERS = 3
_MIN_ENCODED = 6  # shorter pieces of base64 or hex would match by chance
_BACKSLASH = re.compile(
    rb"""\\ (?: u [dD][89abAB][0-9a-fA-F]{2} \\u [0-9a-fA-F]{4}
              | u [0-9a-fA-F]{4}
              | U 00 (?: 0[0-9a-fA-F] | 10 ) [0-9a-fA-F]{4}
              | x [0-9a-fA-F]{2}
              | [0-3][0-7]{2}
              | . )""",
    re.VERBOSE,
)
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


class _Decoding(NamedTuple):
    text: bytes
    offsets: Sequence[int]  # in the original, of each byte and of the end


class Spellings:
    """Every spelling of some secrets, indexed so that a search does not grow with their number."""

    def __init__(self, secrets: Iterable[str], fragments: Iterable[str] = ()) -> None:
        """`fragments` are found too, but not looked for in base64 or hex."""
        self._forms = {form for secret in secrets for form in _forms(secret)}
        self._forms.update(map(_utf8, fragments))
        self._forms.discard(b"")
        self._lengths: dict[int, set[int]] = {}  # by a form's first byte
        for form in self._forms:
            self._lengths.setdefault(form[0], set()).add(len(form))

    def __bool__(self) -> bool:
        return bool(self._forms)

    def spans(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each occurrence."""
        for start, byte in enumerate(text):
            for end in (start + length for length in self._lengths.get(byte, ())):
                if end <= len(text) and text[start:end] in self._forms:
                    yield start, end


def redact(text: str, mask: str, *secrets: Spellings) -> str:
    """Replace each secret in a text with the mask."""
    original = _utf8(text)
    spans = sorted(
        (decoding.offsets[start], decoding.offsets[end])
        for decoding in (_decodings(original) if any(secrets) else ())
        for spellings in secrets
        for start, end in spellings.spans(decoding.text)
    )
    kept, position = [], 0
    for start, end in spans:
        if start >= position:
            kept.append(original[position:start])
        position = max(position, end)
    return _utf8(mask).join([*kept, original[position:]]).decode(errors="replace")


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _forms(secret: str) -> Iterator[bytes]:
    """The secret, and the spellings of it that decoding the text does not undo."""
    plain = _utf8(secret)
    yield plain
    yield from (_utf8(line.strip()) for line in secret.splitlines())
    yield _utf8(repr(secret)[1:-1])  # in which \xa0 is a character, not a byte
    yield from (plain.replace(b"'", quoted) for quoted in (rb"'\''", b"'\"'\"'"))  # for a shell
    yield base64.b64encode(plain).rstrip(b"=")
    for encoded in (*_within_base64(plain), plain.hex().encode(), plain.hex().upper().encode()):
        if len(encoded) >= _MIN_ENCODED:
            yield from (encoded, encoded.translate(_URL_SAFE))


def _within_base64(plain: bytes) -> Iterator[bytes]:
    """Yield the base64 that a secret has wherever it lies in a value such as `user:password`."""
    for before, mixed in ((0, 0), (1, 2), (2, 3)):
        yield base64.b64encode(bytes(before) + plain)[mixed : (before + len(plain)) * 4 // 3]


def _backslash(escape: bytes) -> bytes:
    """Decode one backslash escape of JSON, Go's %q, Python's repr or protobuf's text format."""
    kind, digits = escape[1:2], escape[2:]
    if not digits:
        return bytes([_CONTROLS.get(kind[0], kind[0])])
    if kind == b"u":
        return _utf8(json.loads(b'"%b"' % escape))  # which joins a surrogate pair
    if kind == b"U":
        return _utf8(chr(int(digits, 16)))
    return bytes([int(digits, 16) if kind == b"x" else int(escape[1:], 8)])


_ESCAPES: tuple[tuple[re.Pattern[bytes], Callable[[bytes], bytes]], ...] = (
    (_BACKSLASH, _backslash),
    (re.compile(rb"%[0-9a-fA-F]{2}"), unquote_to_bytes),
    (re.compile(rb"%[0-9a-fA-F]{2}|\+"), lambda each: unquote_to_bytes(each.replace(b"+", b" "))),
    (re.compile(rb"&#?\w{1,32};"), lambda each: _utf8(html.unescape(each.decode()))),
)


def _decodings(text: bytes) -> list[_Decoding]:
    """The text itself, and what is left as one layer of escapes after another is undone."""
    found = {text: _Decoding(text, range(len(text) + 1))}
    for _ in range(_MAX_LAYERS):
        for source in list(found.values()):
            for pattern, decode in _ESCAPES:
                decoded = _undo(source, pattern, decode)
                found.setdefault(decoded.text, decoded)
    return list(found.values())


def _undo(
    source: _Decoding, pattern: re.Pattern[bytes], decode: Callable[[bytes], bytes]
) -> _Decoding:
    text, position = bytearray(), 0
    offsets: list[int] = []
    for escape in pattern.finditer(source.text):
        meaning = decode(escape[0])
        text += source.text[position : escape.start()] + meaning
        offsets += source.offsets[position : escape.start()]
        offsets += [source.offsets[escape.start()]] * len(meaning)
        position = escape.end()
    return _Decoding(bytes(text) + source.text[position:], [*offsets, *source.offsets[position:]])
