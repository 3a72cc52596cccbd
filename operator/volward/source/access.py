"""How git authenticates to a remote, with no credential in an argument, a file or a message."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from volward.model.errors import VolwardError
from volward.source import urls

# The shell's own printf, so that the token is in no process's arguments.
_HELPER = (
    '!f() { printf "username=%s\\npassword=%s\\n" "$VOLWARD_GIT_USER" "$VOLWARD_GIT_TOKEN"; }; f'
)


@dataclass(frozen=True)
class Access:
    token: str = field(default="", repr=False)
    user: str = "x-access-token"
    ssh_key: str = ""
    known_hosts: str = ""
    allowed_signers: str = ""


def with_credentials(url: str, access: Access) -> tuple[str, dict[str, str]]:
    """Return the URL without its password, and the environment with which git authenticates."""
    env = {}
    parts = urls.split(url)
    if parts.ambiguous:
        raise VolwardError(
            "cannot tell the password in the source's URL from its host and path; start it with "
            "its scheme, and write / in a password as %2F and @ in a path as %40"
        )
    if parts.scheme.lower() in ("http", "https"):
        url = f"{parts.scheme.lower()}://{parts.address}"
        env = _token_environment(parts, access)
    elif parts.password:
        url = f"{parts.scheme}://{parts.user}@{parts.address}"  # ssh takes no password from a URL
    if access.ssh_key or access.known_hosts:
        ssh = ["ssh", "-o", "BatchMode=yes"]
        if access.ssh_key:
            ssh += ["-o", "IdentitiesOnly=yes", "-i", os.path.abspath(access.ssh_key)]
        if access.known_hosts:
            ssh += ["-o", f'UserKnownHostsFile="{os.path.abspath(access.known_hosts)}"']
        env["GIT_SSH_COMMAND"] = shlex.join(ssh)
    return url, env


def without_token(text: str, env: Mapping[str, str]) -> str:
    token = env.get("VOLWARD_GIT_TOKEN")
    return text.replace(token, "[REDACTED]") if token else text


def _token_environment(url: urls.Url, access: Access) -> dict[str, str]:
    user, token = access.user, access.token.strip()
    if url.password or (url.user and token):
        user, token = unquote(url.user) or user, unquote(url.password) or token
    elif url.user:
        token = unquote(url.user)
    if not token:
        return {}
    site = f"{url.scheme.lower()}://{url.address.partition('/')[0]}"
    return {
        "VOLWARD_GIT_USER": user,
        "VOLWARD_GIT_TOKEN": token,
        "GIT_CONFIG_COUNT": "2",
        # The empty helper clears the user's own, which might store the token.
        "GIT_CONFIG_KEY_0": "credential.helper",
        "GIT_CONFIG_VALUE_0": "",
        "GIT_CONFIG_KEY_1": f"credential.{site}.helper",
        "GIT_CONFIG_VALUE_1": _HELPER,
    }
