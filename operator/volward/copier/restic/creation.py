"""Creates a restic repository, even while another volward process creates the same repository.

`restic init` writes a key and then the configuration, and no store writes both atomically. If two
inits run at once, both keys stay, and the key that does not fit the configuration locks restic out.
"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from volward.copier.errors import ResticError
from volward.copier.restic.program import NO_REPOSITORY, Restic

_UNFIT_KEY = re.compile(r"config or key ([0-9a-f]{8,}) is damaged")
_LEAST_WAIT = 2.0
_LOCK_PATIENCE = 20.0


def create(restic: Restic) -> None:
    began, refusal = time.monotonic(), None
    try:
        restic.run("init")  # restic refuses if the store already has keys or snapshots
    except ResticError as error:
        refusal = error
    # A concurrent init may still overwrite the configuration, and no backup may begin before that.
    time.sleep(max(_LEAST_WAIT, time.monotonic() - began))
    try:
        _remove_unfit_keys(restic)
    except ResticError as error:
        raise (refusal if refusal and error.restic_code == NO_REPOSITORY else error) from None


def _remove_unfit_keys(restic: Restic) -> None:
    keys = _keys(restic, "")
    for prefix in _other_prefixes(keys) if isinstance(keys, str) else ():
        if not isinstance(keys := _keys(restic, prefix), str):
            break
    if isinstance(keys, str):
        raise ResticError(f"the password opens no key of the new repository {restic.url}; erase it")
    fitting = next(key for key, is_current in keys.items() if is_current)
    for key in keys.keys() - {fitting}:
        unfit = _keys(restic, key)
        if isinstance(unfit, str) and unfit.startswith(key[:8]):
            with suppress(ResticError):  # the other process may have removed the key
                restic.run("key", "remove", f"--key-hint={fitting}", key, patience=_LOCK_PATIENCE)


def _keys(restic: Restic, hint: str) -> dict[str, bool] | str:
    """Return whether each key, by ID, is in use, or else the ID of a key that does not fit."""
    try:
        listed = restic.run("key", "list", "--json", "--no-lock", f"--key-hint={hint}").output
    except ResticError as error:
        if unfit := _UNFIT_KEY.search(str(error)):
            return unfit[1]
        raise
    return {each["id"]: each["current"] for each in json.loads(listed)}


def _other_prefixes(unfit: str) -> Iterator[str]:
    """Yield ID prefixes that may match a key other than `unfit`.

    restic cannot list keys before it has opened the repository, but accepts a prefix as a hint.
    """
    for length in range(3):
        yield from (
            unfit[:length] + digit for digit in "0123456789abcdef" if digit != unfit[length]
        )
