"""Finding the name that a misspelt one or a pattern was meant to be."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from glob import escape


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known word that this one is probably a slip for."""
    plain = {_plain(name): name for name in known}
    spelt = _plain(word)
    closest = get_close_matches(spelt, plain, n=1, cutoff=0.8)
    swapped = [name for name in plain if sorted(name) == sorted(spelt)]
    return next((plain[name] for name in (*closest, *swapped)), None)


def hint(word: str, known: Iterable[str]) -> str:
    """A remark to put after a name that is not known, or nothing."""
    names = sorted(set(known))
    near = None if word in names else near_miss(word, names)
    return f" (did you mean {near}?)" if near else ""


def matches(name: str, pattern: str) -> bool:
    """Only * is special, since a set's members have brackets in their IDs."""
    return fnmatchcase(name, "*".join(map(escape, pattern.split("*"))))


def _plain(word: str) -> str:
    return re.sub("[-_. ]", "", word[:64].lower())
