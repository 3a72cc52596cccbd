"""Nomad answers nearly every failure with a 500 and a sentence. This sorts the sentences."""

import re

from volward.model.errors import Fault, VolwardError

_GRPC_CODE = re.compile(r"rpc error: code = (\w+)")
_BY_CODE = {
    "Unavailable": Fault.PASSING,
    "DeadlineExceeded": Fault.PASSING,
    "Canceled": Fault.PASSING,
    "Aborted": Fault.PASSING,
    "Internal": Fault.PASSING,
    "Unknown": Fault.PASSING,
    "ResourceExhausted": Fault.NO_ROOM,
    "NotFound": Fault.GONE,
}
_BY_TEXT = {
    Fault.IN_USE: ("in use", "cannot be expanded online"),
    Fault.UNFIT: ("no node meets constraints",),
    Fault.GONE: ("could not verify host path",),
    Fault.STALE: (
        "volume not found",
        "no such volume",
        "volume does not exist",
        "volume identity cannot be updated",
        "already exists on this node",
    ),
    Fault.WAITING: (
        "no CSI plugin named",
        "plugin not found",
        "no healthy controllers",
        "failed to find clients running controller plugin",
        "plugin has no controller",
        "no such plugin",
        "No path to node",
        "without force=true",
    ),
    Fault.UNCLEAR: ("signal: killed", "leadership lost", "EOF"),
    Fault.PASSING: (
        "No cluster leader",
        "not the leader",
        "Not ready to serve",
        "(retryable)",
        "failed to get conn",
        "connection refused",
        "connection reset",
        "exit status",
    ),
    Fault.REFUSED: (
        "validation",
        "missing ",
        "unknown ",
        "cannot be",
        "not compatible",
        "max requested capacity",
        "not implemented",
        "does not exist",
        "does not support",
        "nonexistent namespace",
        "is required",
        "not executable",
        "invalid ",
    ),
}


class NomadError(VolwardError):
    def __init__(self, fault: Fault, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.fault = fault
        self.status = status


def classify(status: int, text: str) -> Fault:
    if status in (401, 403):
        return Fault.DENIED
    if status in (404, 409):
        return Fault.STALE
    if status in (429, 503):
        return Fault.PASSING
    if status < 500:
        return Fault.REFUSED
    # The plugin's own code comes first: Nomad's wording around it misleads.
    if (code := grpc_code(text)) and code != "FailedPrecondition":
        return _BY_CODE.get(code, Fault.REFUSED)
    known = (fault for fault, parts in _BY_TEXT.items() if any(part in text for part in parts))
    # What is not known to be a refusal may have happened.
    return next(known, Fault.REFUSED if code else Fault.UNCLEAR)


def grpc_code(text: str) -> str:
    found = _GRPC_CODE.search(text)
    return found[1] if found else ""


def tidy(text: str) -> str:
    """One line, without the wrapping that Nomad's layers add."""
    if found := _GRPC_CODE.search(text):
        detail = text[found.end() :].removeprefix(" desc = ")
        step = " on a node" if "NodeExpandVolume" in text else ""
        text = f"the plugin answered {found[1]}{step}: {detail}"
    line = " ".join(re.sub(r"\d+ errors? occurred:|\t\* ", " ", text).split())
    return line if len(line) <= 500 else line[:499] + "…"
