"""Creates a repository, also while another volward does the same.

`restic init` writes a key and then the configuration, and no store makes the two one step. Of two
that run at once, both keys stay, and the one that does not fit the configuration shuts restic out.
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
        restic.run("init")  # which refuses if the place has keys or snapshots
    except ResticError as error:
        refusal = error
    # No backup may begin before a rival has written its configuration over this one.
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
        raise ResticError(f"no key fits the new repository at {restic.url}; erase it")
    fitting = next(key for key, is_current in keys.items() if is_current)
    for key in keys.keys() - {fitting}:
        unfit = _keys(restic, key)
        if isinstance(unfit, str) and unfit.startswith(key[:8]):
            with suppress(ResticError):  # the rival may have removed it
                restic.run("key", "remove", f"--key-hint={fitting}", key, patience=_LOCK_PATIENCE)


def _keys(restic: Restic, hint: str) -> dict[str, bool] | str:
    """Return whether each key is the one in use, or else the ID of a key that does not fit."""
    try:
        listed = restic.run("key", "list", "--json", "--no-lock", f"--key-hint={hint}").output
    except ResticError as error:
        if unfit := _UNFIT_KEY.search(str(error)):
            return unfit[1]
        raise
    return {each["id"]: each["current"] for each in json.loads(listed)}


def _other_prefixes(unfit: str) -> Iterator[str]:
    """restic lists no key before it has opened the repository, but takes a prefix of one."""
    for length in range(3):
        yield from (
            unfit[:length] + digit for digit in "0123456789abcdef" if digit != unfit[length]
        )
