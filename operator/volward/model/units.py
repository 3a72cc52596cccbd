"""Sizes and times as people read them and write them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], float]  # seconds since the epoch
CLOCK_SLACK = 60.0  # a recorded time further ahead than this comes from a wrong clock

_BINARY = [(f"{prefix}iB", 1024**power) for power, prefix in enumerate("KMGTPE", 1)]
_DECIMAL = [(f"{prefix}B", 1000**power) for power, prefix in enumerate("kMGTPE", 1)]
_LARGEST_FIRST = sorted(_BINARY + _DECIMAL, key=lambda unit: -unit[1])
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h|d)"


def exact_size(count: int) -> str:
    """The shortest spelling that loses no byte, such as `10 GiB` or `1500 MB`."""
    for name, unit in _LARGEST_FIRST:
        if count and count % unit == 0:
            return f"{count // unit} {name}"
    return f"{count} B"


def size_in_a_file(count: int) -> str:
    """A size as a volume's file has it, such as `10GiB`."""
    return exact_size(count).replace(" ", "")


def size(count: int) -> str:
    """A size in the unit it was probably written in, else rounded."""
    exact = exact_size(count)
    if int(exact.split()[0]) < 1024:
        return exact
    name, unit = next(pair for pair in reversed(_BINARY) if pair[1] <= count)
    if count * 4 % unit and count % 1000**2 == 0:
        return exact
    return f"{count / unit:.4g} {name}"


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def age(seconds: float) -> str:
    """Spell an age in whole minutes, hours or days, such as `3 hours`."""
    for name, unit in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * unit:
            return f"{int(seconds // unit)} {name}s"
    return "under 2 minutes"


def seconds(duration: str) -> float:
    """Parse a duration such as `90s`, `24h` or `1h30m`."""
    if not re.fullmatch(f"(?:{_DURATION}){{1,5}}|0", duration):
        raise ValueError('not a duration; write it like "30s", "15m", "24h" or "7d"')
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_DURATION, duration))


def duration(seconds: float) -> str:
    """Spell a duration as a file would, such as `1h30m`."""
    parts = []
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        count, seconds = divmod(seconds, length)
        parts.append((count, unit))
    return "".join(f"{count:g}{unit}" for count, unit in (*parts, (seconds, "s")) if count) or "0s"
