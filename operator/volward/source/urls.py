"""Parsing the URLs of git remotes, and giving each remote one spelling."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from volward.model.errors import VolwardError

_SCP_LIKE = re.compile(r"(?:[^@/:]+@)?([^/:]+):(?!//)(.*)")
_HOST = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?")
_QUALIFIED_HOST = re.compile(r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\w:.%]+\])(?::\d+)?")


@dataclass(frozen=True)
class Url:
    scheme: str  # empty for a path, or for user@host:path
    address: str  # host, port and path
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    ambiguous: bool = False  # what was taken for credentials may be a host and a path


def absolute(remote: str) -> str:
    """Return a URL unchanged, and a path made absolute, so that it holds in any working folder."""
    return remote if is_url(remote) else os.path.abspath(remote)


def is_url(source: str) -> bool:
    return "://" in source or (bool(_SCP_LIKE.fullmatch(source)) and not os.path.exists(source))


def split(url: str) -> Url:
    """Split a URL. Unlike `urlsplit`, this finds a password with an unencoded / # ? or @."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        # A URL that lacks its scheme reads as host:path, with the password in the path.
        before, _, after = url.rpartition("@")
        has_password = "@" not in url.partition(":")[0] and ":" in before
        if has_password and is_url(url) and _is_qualified(re.split("[/:]", after)[0]):
            return Url("", after, ambiguous=not _is_qualified(before.partition(":")[0]))
        return Url("", url)
    if scheme.lower() == "file":
        return Url(scheme, rest)
    credentials, _, address = rest.rpartition("@")
    ambiguous = False
    if "/" in credentials and not re.search("[#?]", credentials):
        authority, _, path = rest.partition("/")
        plain_credentials, _, host = authority.rpartition("@")
        if _HOST.fullmatch(host):
            # The last @ is either in the path, or ends a password with a slash in it.
            early, late = _is_qualified(host), _is_qualified(address.partition("/")[0])
            ambiguous = early == late and ":" in authority
            if not ambiguous and (early or not late):
                credentials, address = plain_credentials, f"{host}/{path}"
    user, _, password = credentials.partition(":")
    return Url(scheme, address, user, password, ambiguous)


def _is_qualified(host: str) -> bool:
    return bool(_QUALIFIED_HOST.fullmatch(host))


def canonical(url: str) -> str:
    """One spelling for a remote, whether reached by SSH or HTTPS, and without credentials."""
    found = split(url)
    if found.scheme or found.ambiguous:
        try:
            parts = urlsplit(f"//{found.address}")
        except ValueError:
            raise VolwardError("the host in the remote's URL is not valid") from None
        host, path = parts.hostname or "", parts.path
    elif scp := _SCP_LIKE.fullmatch(url):
        host, path = scp[1].lower(), scp[2]
    else:
        host, path = "", url
    path = f"{host}/{path.strip('/').lower()}" if host else os.path.realpath(path)
    return path.removesuffix(".git").rstrip("/")
