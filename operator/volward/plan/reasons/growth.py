"""Why a full disk grows, or does not."""

from msgspec.structs import replace

from volward.model.decision import Reason
from volward.model.fullness import BY_GROW, Growth, Reading
from volward.model.spec import Spec
from volward.model.units import moment, size, size_in_a_file
from volward.model.volume import Volume


def _full(reading: Reading) -> str:
    """Say how full a disk is in steps of five percent, since each new text is logged."""
    what = "out of inodes" if reading.inodes_are_fuller else "full"
    return f"{BY_GROW} {reading.fullest // 5 * 5:.0f}% {what}"


def grows(growth: Growth, expand: Reason) -> Reason:
    """Prefix an expand's reason with how full the disk is. A snapshot step keeps its cause."""
    text = f"{growth.percent}% {'of inodes used' if growth.of_inodes else 'full'}: {expand.text}"
    return replace(expand, text=text, cause="full" if expand.cause == "edited" else expand.cause)


def waits(reading: Reading, why: str) -> Reason:
    return Reason("waiting", "full", f"{_full(reading)}, and does not grow now: {why}")


def rests(reading: Reading, until: float) -> Reason:
    text = f"{_full(reading)}, and rests from its last growth until {moment(until)}"
    return Reason("waiting", "full", text, until=until)


def has_not_followed(reading: Reading, expected_by: float | None) -> Reason:
    sizes = f"{size(reading.file_system_size)} of the disk's {size(reading.capacity)}"
    text = f"{_full(reading)}, and its file system has only {sizes}"
    if expected_by:
        return Reason("waiting", "full", f"{text} so far", until=expected_by)
    advice = "Restart its job, so that the plugin grows the file system, or grow that by hand."
    return Reason("blocked", "cannot_expand", text, advice)


def is_shared(reading: Reading) -> Reason:
    text = f"{_full(reading)}, and cannot grow, since it is a folder on a shared file system"
    return Reason("blocked", "cannot_expand", text, "Free some space there, or move the volume.")


def cannot(reading: Reading, disk: Volume) -> Reason:
    why = f"plugin {disk.plugin_id} cannot expand it" if disk.plugin_id else "it has no plugin"
    advice = "Free some space, or move the volume to a plugin that can."
    return Reason("blocked", "cannot_expand", f"{_full(reading)}, and {why}", advice)


def at_ceiling(reading: Reading, spec: Spec, disk: Volume, ceiling: int) -> Reason:
    key = "max_capacity" if ceiling == spec.settings.max_capacity else "capacity_max"
    text = f"{_full(reading)}, and has reached its {key} of {size(ceiling)}"
    line = f'{key} = "{size_in_a_file(2 * disk.capacity)}"'
    return Reason("blocked", "max_capacity", text, f"Free some space, or raise the limit:\n{line}")
