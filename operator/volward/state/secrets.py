"""Reading the values of references, and the key for digests of secrets."""

import os
import secrets
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from volward.cluster.client import in_parallel
from volward.cluster.errors import NomadError, UnreachableError
from volward.cluster.variables import Items, Variables
from volward.model.secrets import Reference, SecretResolver

Place = tuple[str, str]  # namespace and path


class SecretReader:
    def __init__(self, variables: Variables, allowed_env: Sequence[str]) -> None:
        self._variables = variables
        self._allowed_env = allowed_env
        self._key_place = variables.namespace, variables.path("key")
        self._index = 0
        self._read: dict[Place, Items | None] = {}

    def read(self, wanted: Collection[Reference], table_index: int) -> SecretResolver:
        """Resolve references. Variables are read again only if some Variable may have changed."""
        if table_index != self._index or not table_index:
            self._index, self._read = table_index, {}
        places = {(r.namespace, r.name.partition("#")[0]) for r in wanted if r.store == "nomad"}
        unread = [place for place in (self._key_place, *places) if place not in self._read]
        failures = dict(zip(unread, in_parallel(self._fetch, unread), strict=True))
        values, missing = {}, {}
        for reference in wanted:
            try:
                values[reference] = self._value(reference, failures)
            except LookupError as error:
                missing[reference] = error.args[0]
        key = (self._read.get(self._key_place) or {}).get("key")
        return SecretResolver(key.encode() if key else None, values, missing)

    def ensure_key(self) -> None:
        """Create the key for digests of secrets if there is none. This needs the write lock."""
        path = self._key_place[1]
        found = self._variables.read(path)
        if not (found and found.items and found.items.get("key")):
            key = {"key": secrets.token_hex(32)}
            self._variables.write(path, key, expected=found.modify_index if found else 0)

    def _fetch(self, place: Place) -> str:
        """Read one Variable into the cache. Return why that failed, or "" if it did not."""
        try:
            variable = self._variables.read(place[1], place[0])
        except UnreachableError:
            raise
        except NomadError as error:
            return str(error)
        self._read[place] = variable.items if variable else None
        return ""

    def _value(self, reference: Reference, failures: dict[Place, str]) -> str:
        name = reference.name
        if reference.store == "env":
            if not any(fnmatchcase(name, glob) for glob in self._allowed_env):
                raise LookupError(f"not allowed; add --allow-env {name}")
            if not os.environ.get(name):
                raise LookupError("the environment variable is empty or not set")
            return os.environ[name]
        path, _, item = name.partition("#")
        place = reference.namespace, path
        if place == self._key_place:
            raise LookupError("volward's own key is not for volumes")
        items = self._read.get(place)
        if items is None:
            raise LookupError(failures.get(place) or f"no such Variable in namespace {place[0]}")
        if item not in items:
            raise LookupError(f'the Variable has no item "{item}"')
        return items[item]
