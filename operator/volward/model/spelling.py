"""Finding the name that was meant by a misspelling or a pattern."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from glob import escape


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is probably a misspelling of."""
    plain = {_plain(name): name for name in known}
    spelt = _plain(word)
    closest = get_close_matches(spelt, plain, n=1, cutoff=0.8)
    swapped = [name for name in plain if sorted(name) == sorted(spelt)]
    return next((plain[name] for name in (*closest, *swapped)), None)


def hint(word: str, known: Iterable[str]) -> str:
    """Return a "did you mean" remark to put after an unknown name, or "" if nothing is close."""
    names = sorted(set(known))
    near = None if word in names else near_miss(word, names)
    return f" (did you mean {near}?)" if near else ""


def matches(name: str, pattern: str) -> bool:
    """Whether a name fits a pattern. Only * is special, since members' IDs have brackets."""
    return fnmatchcase(name, "*".join(map(escape, pattern.split("*"))))


def _plain(word: str) -> str:
    return re.sub("[-_. ]", "", word[:64].lower())
