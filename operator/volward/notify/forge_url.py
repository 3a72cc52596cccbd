"""Works out a repository's URL in its forge's API."""

import re
from typing import Literal
from urllib.parse import quote, urlsplit

from volward.model.errors import VolwardError
from volward.source import urls

Kind = Literal["github", "gitlab", "gitea"]
_API = {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1"}
_REPOSITORY_IN_API = re.compile(r"/(repos/[^/]+/[^/]+|api/v4/projects/[^/]+)$")


def repository(kind: Kind, forge_url: str, remote: str) -> str:
    """Return the repository's URL in the forge's API.

    `forge_url` may name the forge, its API or the repository. The git remote gives the rest.
    """
    site, names = _site_and_path(remote)
    if not (forge_url or site):
        raise VolwardError("the files' remote does not tell where the forge is; add --forge-url")
    parts = urlsplit(forge_url or site)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
        raise VolwardError("--forge-url must start with https:// or http://, and hold no login")
    root, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/").removesuffix(".git")
    if _REPOSITORY_IN_API.search(path):
        return root + path
    below, is_api = re.subn(r"/api/v\d+$", "", path)
    prefix = below.split("/")[1:]  # of a forge that is not at its host's root
    if len(prefix) >= 2 and not is_api:
        prefix, names, site = [], prefix, root
    if kind == "gitlab" and site:  # only GitLab has groups within groups
        names = names[len(prefix) :] if names[: len(prefix)] == prefix else names
    else:
        prefix, names = prefix or (names[:-2] if site == root else []), names[-2:]
    if len(names) < 2:
        raise VolwardError(
            "the files have no remote that names the repository; add it to --forge-url"
        )
    base = "/".join([root, *prefix])
    if kind == "github" and parts.hostname == "github.com":
        base = "https://api.github.com"
    elif kind != "github" or not parts.hostname.startswith("api."):
        base += _API[kind]
    if kind == "gitlab":
        return f"{base}/projects/{quote('/'.join(names), safe='')}"
    return f"{base}/repos/{'/'.join(quote(each, safe='') for each in names)}"


def _site_and_path(remote: str) -> tuple[str, list[str]]:
    """Return a remote's web address and the parts of its path. A local remote has no address."""
    host, *names = urls.canonical(remote).split("/") if remote else [""]
    given = urls.split(remote)
    if given.scheme.lower() in ("http", "https"):
        return f"{given.scheme.lower()}://{given.address.partition('/')[0]}", names
    return (f"https://{host}" if host else ""), names
