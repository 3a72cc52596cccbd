"""Which ledger a command with an `--environment` means, and whether that ledger's pin agrees."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from volward.cluster.client import Nomad, in_parallel
from volward.cluster.errors import NomadError
from volward.cluster.variables import ROOT, Variables
from volward.model.errors import Fault, VolwardError
from volward.plan import reasons
from volward.state.export import Export

_NAME = "[A-Za-z0-9_-]{1,64}"
_UNDER_A_NAME = re.compile(f"{ROOT}/({_NAME})/(.*)")


class Request(NamedTuple):
    """What the flags say of the ledger."""

    environment: str
    name: str  # with `is_named` false, the one to use if no ledger is pinned to the environment
    is_named: bool
    moves_the_pin: bool = False  # --new-source
    brings_a_pin: bool = False  # state import, whose export has this environment
    checks_in_each_pass: bool = False  # apply and run, which report a wrong pin to the forge too


class Pinned(NamedTuple):
    """What one ledger remembers of its environment."""

    environment: str | None = None  # None without a pin that can be read
    has_entries: bool = False


class _PinEnvironment(msgspec.Struct):
    """Only this field is decoded, so that the pin of a newer volward counts too."""

    environment: str = ""


class _ExportName(msgspec.Struct):
    name: str


def choose(nomad: Nomad, state_namespace: str, request: Request) -> str:
    """Return the `--name` to use, or raise if its ledger belongs to another environment."""
    is_settled = request.is_named and (request.moves_the_pin or request.checks_in_each_pass)
    if not request.environment or is_settled:
        return request.name
    return decide(request, _read_pins(Variables(nomad, state_namespace, request.name), request))


def decide(request: Request, ledgers: Mapping[str, Pinned]) -> str:
    """Return the `--name` to use. `ledgers` has each ledger that the token can see, by name."""
    environment = request.environment
    matching = sorted(name for name, each in ledgers.items() if each.environment == environment)
    if not request.is_named and len(matching) > 1:  # guard: several-ledgers-need-a-name
        raise VolwardError(
            f"{len(matching)} ledgers are pinned to environment {environment}. "
            f"Choose one with {_flags_for(matching)}"
        )
    name = matching[0] if matching and not request.is_named else request.name
    if why := _objection(request, name, ledgers.get(name, Pinned())):  # guard: pin-is-checked
        raise VolwardError(why)
    return name


def name_in_export(content: bytes) -> str:
    """Return the `--name` that an export is of, or "" if none can be read from it."""
    try:
        name = msgspec.json.decode(content, type=_ExportName).name
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return ""
    return name if re.fullmatch(_NAME, name) else ""


def check_export(saved: Export, environment: str) -> None:
    """An import gives an empty ledger the export's pin, so the export must be the environment's."""
    pinned = saved.source.environment if saved.source else ""
    if environment and pinned != environment:  # guard: export-of-another-environment
        raise VolwardError(
            f"the export is pinned to {_in_words(pinned)}, and this run has environment "
            f"{environment}. Nothing was written. Import another export, or leave out --environment"
        )


def _objection(request: Request, name: str, pinned: Pinned) -> str:
    """Return why the command may not use this ledger, or "" if it may."""
    environment = request.environment
    if pinned.environment == environment:
        return ""
    if pinned.environment is None:
        if not pinned.has_entries or request.moves_the_pin or request.brings_a_pin:
            return ""
        return (
            f"the ledger of --name {name} has no record of its environment. Give another --name, "
            f"or leave out --environment. {reasons.NEW_ENVIRONMENT}"
        )
    # A forgotten --name must not hand one environment's volumes to another.
    if request.moves_the_pin and (request.is_named or not pinned.environment):
        return ""
    back = f"Give --environment {pinned.environment}"
    back = back if pinned.environment else "Leave out --environment"
    return (
        f"the ledger of --name {name} is pinned to {_in_words(pinned.environment)}, and this run "
        f"has --environment {environment}. {back}, or give the --name of {environment}'s ledger. "
        f"To move the pin, read diff --name {name} --new-source, and apply once with those flags"
    )


def _read_pins(variables: Variables, request: Request) -> dict[str, Pinned]:
    found = filter(None, map(_UNDER_A_NAME.fullmatch, variables.listing()[0]))
    paths = [(each[1], each[2]) for each in found]
    with_entries = {name for name, rest in paths if rest.startswith("ledger/")}
    names = {request.name}
    if not request.is_named:
        # A token may be allowed to read a pin that it cannot list.
        names |= {request.environment, *with_entries, *(n for n, rest in paths if rest == "source")}

    def read(name: str) -> tuple[str, Pinned]:
        own = Variables(variables.nomad, variables.namespace, name)
        try:
            return name, Pinned(_pinned_environment(own), name in with_entries)
        except NomadError as error:
            if error.fault is not Fault.DENIED:
                raise
            denied[name] = error
            return name, Pinned()

    denied: dict[str, NomadError] = {}
    ledgers = dict(in_parallel(read, names))
    has_match = any(each.environment == request.environment for each in ledgers.values())
    if request.name in denied and not has_match:  # guard: forbidden-pin-is-not-absent
        raise denied[request.name]
    return ledgers


def _pinned_environment(variables: Variables) -> str | None:
    pin = variables.read(variables.path("source"))
    if pin is None:
        return None
    try:
        return msgspec.json.decode(pin.item("source"), type=_PinEnvironment).environment
    except msgspec.DecodeError:
        return None


def _in_words(environment: str) -> str:
    return f"environment {environment}" if environment else "no environment"


def _flags_for(names: Iterable[str]) -> str:
    return " or ".join(f"--name {name}" for name in names)
