"""Variables whose items may have any size, although Nomad allows a Variable only 64 KiB.

A large item's text is kept in parts, which are the Variables `PATH/part/N`. The item itself holds
only their numbers and the text's digest. Parts are written first, so a kill leaves no item without
its text. No policy allows a destroy, so a part that is no longer needed is used again.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import count

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from volward.cluster.variables import MAX_BYTES, Items, Variable, Variables

LARGE = 8 * 1024  # bytes; an ordinary entry has a third of that in the middle of a recreate
ROOM = MAX_BYTES - 500  # for the texts in one Variable, beside its `format` or its `after`
_REFERENCE_BYTES = 100  # and a few more for each part


class _Reference(Struct, frozen=True):
    parts: tuple[int, ...]
    sha256: str


def is_reference(text: str) -> bool:
    return text.startswith('{"parts":[')


def weight(label: str, text: str) -> int:
    """Return the most bytes that an item takes up in its own Variable."""
    size = len(text.encode())
    return len(label.encode()) + (size if size <= LARGE else _reference_weight(size))


def read(variables: Variables, path: str, known: Iterable[str] = ()) -> Variable | None:
    """Read a Variable with the full text of each item. The `known` texts are not read again.

    An item whose parts are missing or altered stays a reference.
    """
    variable = variables.read(path)
    if variable is None or not _references(variable):
        return variable
    texts = {_digest(text): text for text in known}
    while variable:
        references = _references(variable)
        for reference in references.values():
            if reference.sha256 not in texts:
                text = _read_parts(variables, path, reference)
                texts[_digest(text)] = text
        found = {label: texts[r.sha256] for label, r in references.items() if r.sha256 in texts}
        # A part is used again only after the Variable has changed, and then the new version counts.
        latest = variable if len(found) == len(references) else variables.read(path)
        if latest and latest.modify_index == variable.modify_index:
            return replace(variable, items=(variable.items or {}) | found)
        variable = latest
    return None


def write(variables: Variables, path: str, items: Items, expected: int) -> int:
    """Write a Variable with check-and-set, and return its new index."""
    if labels := _too_large(items):
        references = _write_parts(variables, path, {items[label] for label in labels})
        items = items | {label: references[items[label]] for label in labels}
    return variables.write(path, items, expected)


def _too_large(items: Items) -> list[str]:
    """Return the labels of the items to move into parts: large ones, and any that do not fit.

    A full Variable of an older format can overflow, if its records grow in the migration.
    """
    sizes = {label: len(text.encode()) for label, text in items.items()}
    total = sum(len(label.encode()) + size for label, size in sizes.items())
    labels = []
    for label in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if sizes[label] <= LARGE and total <= MAX_BYTES:
            break
        labels.append(label)
        total -= sizes[label] - _reference_weight(sizes[label])
    return labels


def _write_parts(variables: Variables, path: str, texts: Collection[str]) -> dict[str, str]:
    """Return a reference to each text, after writing the texts that the Variable does not have."""
    current = variables.read(path) or Variable(path, 0)
    stored = {each.sha256: each for each in _references(current).values()}
    digests = {text: _digest(text) for text in texts}
    free = _free_parts(variables, current)
    for text in (each for each in texts if digests[each] not in stored):
        numbers = []
        for piece in _split(text):
            number, index = next(free)
            # Nomad keeps a Variable's index if a write changes nothing, so `after` must differ.
            items = {"text": piece, "after": str(current.modify_index)}
            variables.write(f"{path}/part/{number}", items, index)
            numbers.append(number)
        stored[digests[text]] = _Reference(tuple(numbers), digests[text])
    return {text: msgspec.json.encode(stored[digests[text]]).decode() for text in texts}


def _free_parts(variables: Variables, current: Variable) -> Iterator[tuple[int, int]]:
    """Yield the number and the index of each part that may be written, the lowest first."""
    prefix = f"{current.path}/part/"
    indexes, _ = variables.listing(prefix)
    used = {number for each in _references(current).values() for number in each.parts}
    for number in count():
        index = indexes.get(f"{prefix}{number}", 0)
        # Another writer may be about to refer to a part that is newer than the Variable.
        is_pending = index > current.modify_index  # guard: pending-part-is-kept
        if number not in used and not is_pending:  # guard: used-part-is-kept
            yield number, index


def _read_parts(variables: Variables, path: str, reference: _Reference) -> str:
    found = (variables.read(f"{path}/part/{number}") for number in reference.parts)
    return "".join(part.item("text") for part in found if part)


def _references(variable: Variable) -> dict[str, _Reference]:
    found = {}
    for label, text in (variable.items or {}).items():
        if is_reference(text):
            with suppress(msgspec.DecodeError):
                found[label] = msgspec.json.decode(text, type=_Reference)
    return found


def _split(text: str) -> Iterator[str]:
    """Yield pieces that each fit in a part, cut between two characters."""
    while text:
        piece = text[:ROOM].encode()[:ROOM].decode(errors="ignore")
        yield piece
        text = text[len(piece) :]


def _reference_weight(size: int) -> int:
    return _REFERENCE_BYTES + 8 * (size // ROOM + 1)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
