"""The annex: values of any size that the leader publishes beside its status, in slices.

A value is compressed and cut up. Each slice's path ends in `/status`, so the policies that allow
the status allow the slices too.
"""

import base64
import zlib
from contextlib import suppress
from typing import TypeVar

import msgspec

from volward.cluster.client import in_parallel
from volward.cluster.errors import NomadError
from volward.cluster.variables import MAX_BYTES, Variables
from volward.model.errors import Fault

T = TypeVar("T")
_SLICE = MAX_BYTES - 100
_READS = 3  # a write of several slices can come between the reads of them


def write(variables: Variables, name: str, value: object) -> None:
    text = base64.b64encode(zlib.compress(msgspec.json.encode(value), 1)).decode()
    slices = [text[start : start + _SLICE] for start in range(0, len(text), _SLICE)]
    for number, each in reversed(list(enumerate(slices))):
        variables.write(_path(variables, name, number), {"text": each, "of": str(len(slices))})


def read(variables: Variables, name: str, shape: type[T]) -> T | None:
    """Return None if the value is absent, damaged, of another release, or forbidden."""

    def items(number: int) -> dict[str, str]:
        found = variables.read(_path(variables, name, number))
        return dict(found.items or {}) if found else {}

    try:
        for _ in range(_READS):
            if not (first := items(0)):
                break
            with suppress(KeyError, ValueError, zlib.error, msgspec.DecodeError):
                slices = first, *in_parallel(items, range(1, int(first["of"])))
                data = base64.b64decode("".join(each["text"] for each in slices))
                return msgspec.json.decode(zlib.decompress(data), type=shape)
    except NomadError as error:
        if error.fault is not Fault.DENIED:
            raise
    return None


def _path(variables: Variables, name: str, number: int) -> str:
    return variables.path("annex", name, str(number), "status")
