"""The two fields that Nomad never reads back, `secrets` and `mount_flags`."""

import hmac
import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from volward.model.redaction import Spellings, redact
from volward.model.volume import Volume

MASK = "[REDACTED]"
REFERENCE = re.compile(r"\$\{(nomad|env):([^{}]*)\}")
SECRET_WORD = re.compile(r"pass|pwd|secret|key|token|cred|auth", re.IGNORECASE)
_PLAIN_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_PLUGINS_WORDS = re.compile(r"rpc error: code = (\w+).*", re.DOTALL)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/@]+)@")


class Reference(NamedTuple):
    store: str  # nomad or env
    name: str
    namespace: str

    def __str__(self) -> str:
        return f"${{{self.store}:{self.name}}}"


def references(volume: Volume) -> list[Reference]:
    return [
        Reference(found[1], found[2], volume.namespace)
        for text in (*volume.secrets.values(), *volume.mount_flags)
        if "$" in text
        for found in REFERENCE.finditer(text)
    ]


def is_literal(secret: str) -> bool:
    return bool(REFERENCE.sub("", secret))


def passwords_in(flag: str) -> list[str]:
    """Return what looks like a password in a mount flag, leaving out references."""
    if "=" not in flag and "@" not in flag:
        return []
    literal = REFERENCE.sub("", flag)
    options = (option.partition("=") for option in literal.split(","))
    named = [value for name, _, value in options if value and SECRET_WORD.search(name)]
    return named + _URL_PASSWORD.findall(literal)


@lru_cache(maxsize=1024)  # most volumes have the same few flags
def _are_hidden(flags: tuple[str, ...]) -> bool:
    return any(REFERENCE.search(flag) or passwords_in(flag) for flag in flags)


def has_hidden(volume: Volume) -> bool:
    """Whether the ledger needs a digest to tell that this volume has changed."""
    return bool(volume.secrets) or _are_hidden(volume.mount_flags)


def masked(volume: Volume) -> Volume:
    """Return the volume as the ledger may keep it: references stay, and literal secrets go."""
    if not has_hidden(volume):
        return volume
    return replace(
        volume,
        secrets={name: MASK if is_literal(v) else v for name, v in volume.secrets.items()},
        mount_flags=tuple(MASK if passwords_in(flag) else flag for flag in volume.mount_flags),
    )


def is_masked(volume: Volume) -> bool:
    return MASK in volume.secrets.values() or MASK in volume.mount_flags


def without_plugin_text(text: str) -> str:
    """Cut the plugin's own text out of an error.

    This is for a call whose secrets only Nomad has, so that volward cannot search for their echo.
    """
    return _PLUGINS_WORDS.sub(r"the plugin answered \1; its words are in Nomad's log", text)


class Seal(Struct, frozen=True, omit_defaults=True):
    """Keyed digests of what `masked` hides or a reference stands for."""

    secrets: str = ""
    flags: str = ""


class SecretResolver:
    """The values of references, and the key of the digests, as far as they could be read."""

    def __init__(
        self,
        key: bytes | None = None,
        values: Mapping[Reference, str] | None = None,
        missing: Mapping[Reference, str] | None = None,
    ) -> None:
        self._key = key
        self._values = values or {}
        self._missing = missing or {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SecretResolver) and self._contents == other._contents

    @property
    def _contents(self) -> object:
        return self._key, self._values, self._missing

    @property
    def has_key(self) -> bool:
        return self._key is not None

    def unresolved(self, volume: Volume) -> str:
        """Return why the volume's references cannot all be filled in, or "" if they can."""
        lacking = (each for each in references(volume) if each not in self._values)
        return "; ".join(f"{each}: {self._missing.get(each, 'not read')}" for each in lacking)

    def resolve(self, volume: Volume) -> Volume:
        """Fills in the references that have a value."""

        def value(found: re.Match[str]) -> str:
            return self._values.get(Reference(found[1], found[2], volume.namespace), found[0])

        return replace(
            volume,
            secrets={name: REFERENCE.sub(value, text) for name, text in volume.secrets.items()},
            mount_flags=tuple(REFERENCE.sub(value, flag) for flag in volume.mount_flags),
        )

    def seal(self, volume: Volume) -> Seal | None:
        """Return digests of the volume's secrets, or None if the key or a value is unread."""
        if not has_hidden(volume):
            return Seal()
        if self._key is None or self.unresolved(volume):
            return None
        plain = self.resolve(volume)
        secrets, flags = (
            hmac.digest(self._key, json.dumps(sorted(part)).encode(), "sha256").hex()[:24]
            for part in (plain.secrets.items(), plain.mount_flags)
        )
        return Seal(
            secrets if volume.secrets else "", flags if _are_hidden(volume.mount_flags) else ""
        )

    def scrub(self, text: str, volume: Volume) -> str:
        """Removes what a plugin may have echoed of a resolved volume's secrets."""
        passwords = (each for flag in volume.mount_flags for each in passwords_in(flag))
        flags = (flag for flag in volume.mount_flags if "=" in flag)
        own = _spellings([*volume.secrets.values(), *passwords], flags)
        return redact(text, MASK, own, self._of_references)

    @cached_property
    def _of_references(self) -> Spellings:
        """Every volume's referenced secrets count, since a plugin may echo another call's."""
        return _spellings(self._values.values())


def _spellings(secrets: Collection[str], whole: Iterable[str] = ()) -> Spellings:
    # A run of letters and digits survives any escaping, however often it is applied.
    runs = (run for secret in secrets for run in _PLAIN_RUN.findall(secret))
    return Spellings([*secrets, *whole], runs)
