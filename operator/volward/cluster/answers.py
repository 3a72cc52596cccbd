"""Tells Nomad's own answers from those of a proxy in front of it.

Only Nomad's answer proves an absence or a refusal. Proxies strip and add headers, so an answer
is known by its status and its body.
"""

import re

_NOT_FOUND = frozenset(
    {
        "ACL policy not found",
        "alloc not found",
        "job not found",
        "job source not found",
        "job versions not found",
        "Namespace not found",
        "node not found",
        "plugin not found",
        "variable doesn't exist",
        "variable not found",
        "volume not found",
    }
)
_DENIED = frozenset({"Permission denied", "ACL token not found", "ACL token expired"})
# A task's socket checks the token before the API does. Any proxy could say the same.
_DENIED_ON_TASK_SOCKET = frozenset({(401, "Unauthorized"), (403, "Forbidden")})
_CONFLICTS = ("attempting to modify locked variable", "variable doesn't hold a lock", "cas error:")
_BAD_REQUESTS = (
    "ACL support disabled",
    "failed to create result paginator",
    "failed to read result page",
    "Filter expression cannot be used",
    "Job must be specified",
    "job scaling blocked",
    "group count was ",
    "json: cannot unmarshal",
    "RPC Error:: 400,",
    "variable missing required Items",
)
# How Nomad's sentences begin. What follows can be a plugin's words, which may be anything.
_FAILURES = (
    "can not update mount options",
    "cannot change attachment mode",
    "cannot register volume",
    "cannot update volume",
    "could not create snapshot: ",
    'could not delete "',
    "could not delete volume ",
    "could not place volume ",
    "CSI.",
    "Current job has version ",
    "Enforcing job modify index ",
    "expand is not implemented",
    "HostVolume.",
    'invalid path "',
    'job "',
    "job not found",
    "Job registration, dispatch, and scale are disabled",
    "leadership lost",
    "max requested capacity",
    "missing plugin ID",
    "missing volume ",
    "No cluster leader",
    "no CSI plugin named",
    "no healthy controllers",
    "No path to ",
    "no such node ",
    "no such plugin",
    "no such volume",
    "node is not the leader",
    "Not ready to serve",
    "plugin does not support ",
    "plugin has no controller",
    "plugin not found: ",
    'tag "',
    "unable to expand volume: ",
    "unable to update volume: ",
    "unimplemented for this plugin",
    "validating volume ",
    "validation: ",
    "variable doesn't ",
    "variables are limited to ",
    "volume ",
)
_FAILURE = re.compile(
    "|".join(map(re.escape, _FAILURES))
    + r'|plugin "[^"]*" (for volume|does not support) |host volume \S+ (is in|has) nonexistent '
    + r"|controller \w+ (volume|snapshot)s?: "
    + r"|unknown volume (access|attachment) mode|failed to get conn: "
)
# What a server adds as it forwards a call, and as it joins several errors.
_WRAPPING = re.compile(r"(rpc error: |\d+ errors? occurred:\n\t\* )*")
# Go exports its field names, so they begin with a capital. Checks are keyed by their digests.
_JSON = re.compile(rb'\s*(\[|null|\{\s*(\}|"[A-Z]|"[0-9a-f]{32}"))')
_VARIABLE = re.compile(r'\{"[A-Z].*"ModifyIndex":\d+,.*"Path":"', re.DOTALL)


def is_success(status: int, body: bytes) -> bool:
    """Whether an answer is a 200 from Nomad's API.

    An empty body counts, since some writes return none. A read must still refuse an empty body.
    """
    return status == 200 and (not body or _JSON.match(body) is not None)


def unwrapped(text: str) -> str:
    return _WRAPPING.sub("", text, count=1)


def is_nomads_error(status: int, text: str, *, on_task_socket: bool = False) -> bool:
    if on_task_socket and (status, text) in _DENIED_ON_TASK_SOCKET:
        return True
    sentence = unwrapped(text)
    match status:
        case 400:
            return sentence.startswith(_BAD_REQUESTS)
        case 403:
            return sentence in _DENIED
        case 404:
            return sentence in _NOT_FOUND
        case 409:
            return sentence.startswith(_CONFLICTS) or _VARIABLE.match(text) is not None
        case 429:
            return sentence.startswith("Your IP is issuing too many")
        case 500:
            return _FAILURE.match(sentence) is not None
        case _:
            return False
