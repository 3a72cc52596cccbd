"""The errors of a request, and the `Fault` that each of Nomad's error messages stands for."""

import re

from volward.cluster.answers import is_nomads_error, unwrapped
from volward.model.errors import Fault, VolwardError

_GRPC_CODE = re.compile(r"rpc error: code = (\w+)")
_ONE_SHORT_LINE = re.compile(r"[^<>\n]{1,200}")
_NOT_FEASIBLE = "is not feasible for volume"  # since Nomad 2.0.1, about a node named by ID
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
    Fault.UNFIT: ("no node meets constraints", _NOT_FEASIBLE),
    Fault.GONE: ("could not verify host path",),
    Fault.STALE: (
        "volume not found",
        "no such volume",
        "volume does not exist",
        "volume identity cannot be updated",
        "already exists on this node",
        "Current job has version",
        "Enforcing job modify index",
    ),
    Fault.WAITING: (
        "no CSI plugin named",
        "plugin not found",
        "no healthy controllers",
        "failed to find clients running controller plugin",
        "plugin has no controller",
        "no such plugin",
        "does not support snapshot",  # from an unhealthy plugin; an incapable one is never asked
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
        "and scale are disabled",
    ),
}


class NomadError(VolwardError):
    """A failed request. `status` is the HTTP status of Nomad's own answer, or 0 if it gave none."""

    def __init__(self, fault: Fault, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.fault = fault
        self.status = status


class UnreachableError(NomadError):
    """Nothing answered, so other requests will fare no better."""

    def __init__(self, message: str) -> None:
        super().__init__(Fault.UNCLEAR, message)


class UntrustedError(UnreachableError):
    """The server's certificate was refused."""


class ForeignAnswerError(NomadError):
    """An answer that is not recognisably Nomad's. It proves no absence and no refusal."""


class EmptyAnswerError(ForeignAnswerError):
    """An answer with no body: a proxy's, or that of a Nomad too old to have the route."""


def from_answer(
    status: int, body: bytes, address: str, *, on_task_socket: bool = False
) -> NomadError:
    """Return the error for an unsuccessful answer, whether from Nomad or from a proxy."""
    text = body.decode(errors="replace")
    if is_nomads_error(status, text, on_task_socket=on_task_socket):  # guard: only-nomads-answer
        return NomadError(classify(status, text), text, status)
    if 300 <= status < 400:
        message = f"{address} answers with a redirect, which the token never follows"
        return ForeignAnswerError(Fault.UNCLEAR, message)
    if status == 500 and text.strip() and not text.lstrip().startswith(("<", "{")):
        # Nomad has more error messages than volward knows, so this may still be Nomad's.
        return ForeignAnswerError(Fault.UNCLEAR, f"HTTP 500 from {address}: {text}")
    message = f"HTTP {status} from {address} is not an answer of Nomad's API"
    # Quote a page whole or not at all: it can echo the request, and half a secret is not scrubbed.
    if status >= 400 and _ONE_SHORT_LINE.fullmatch(text.strip()):
        message += f": {text.strip()}"
    kind = EmptyAnswerError if not body and status in (200, 404) else ForeignAnswerError
    return kind(Fault.PASSING if status == 429 else Fault.UNCLEAR, message)


def classify(status: int, text: str) -> Fault:
    """Return the fault for an error from Nomad itself. Nearly all are a 500 with a sentence."""
    if status in (401, 403):
        return Fault.DENIED
    if status in (404, 409):
        return Fault.STALE
    if status == 429:
        return Fault.PASSING
    if status < 500:
        return Fault.WAITING if "due to active deployment" in text else Fault.REFUSED
    if unwrapped(text).startswith(('job "', 'tag "')):
        return Fault.STALE  # there is no such job, version or tag
    # The plugin's own code comes first: Nomad's wording around it misleads.
    if (code := grpc_code(text)) == "Internal" and "volume not found" in text:
        return Fault.GONE  # Hetzner's driver has no other way to say it
    if code and code != "FailedPrecondition":
        return _BY_CODE.get(code, Fault.REFUSED)
    known = (fault for fault, parts in _BY_TEXT.items() if any(part in text for part in parts))
    # Unless the error is a known refusal, the request may have taken effect.
    return next(known, Fault.REFUSED if code else Fault.UNCLEAR)


def grpc_code(text: str) -> str:
    found = _GRPC_CODE.search(text)
    return found[1] if found else ""


def name_may_be_taken(error: NomadError) -> bool:
    """Whether Nomad may have passed over a node because it has a host volume of that name."""
    return ": 0 nodes had existing" not in str(error)


def tidy(text: str) -> str:
    """Return an error message on one line, without the prefixes that Nomad's layers add."""
    if found := _GRPC_CODE.search(text):
        detail = text[found.end() :].removeprefix(" desc = ")
        step = " on a node" if "NodeExpandVolume" in text else ""
        text = f"the plugin answered {found[1]}{step}: {detail}"
    elif text.endswith(_NOT_FEASIBLE):
        text += ": it does not meet the constraints, or lacks the plugin"
    line = " ".join(re.sub(r"\d+ errors? occurred:|\t\* ", " ", text).split())
    return line if len(line) <= 500 else line[:499] + "…"
