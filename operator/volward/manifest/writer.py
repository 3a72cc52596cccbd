"""A live volume as a file that both volward and the `nomad` CLI read back unchanged."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from volward.model.units import size_in_a_file
from volward.model.volume import NODE_ID, Mode, Segments, Volume, digest

_BARE_KEY = re.compile(r"(?!true\Z|false\Z)[A-Za-z_][A-Za-z0-9_-]*")
_PLAIN_NAME = re.compile(r"(?!volward\Z)[a-z0-9][a-z0-9_-]{0,63}")
# HCL1 keeps ${…} as it is, but only if it closes, and reads no escapes inside it.
_SPECIAL = re.compile(r"\$(?=\{)(?!\{[\w.:/#-]*\})|[\"\\]|[^ -~]")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "$": "\\x24"}
_PAUSED = """\
# Nomad does not show secrets or mount flags, and an update without them would erase them.
# Write any that this volume has, then remove `paused`{and_ignore}."""
_REGISTERED = """\
# With mode = "register", volward never copies or deletes the disk; "create" allows both.
# After the first apply, a new mode needs a `state forget`, whose command the plan prints."""


class Hidden(NamedTuple):
    """What Nomad does not show of a CSI volume, as far as the user has supplied it."""

    mode: Mode = "register"
    secrets: Mapping[str, str] | None = None  # None if unknown
    mount_flags: tuple[str, ...] = ()  # for the volumes that have any

    def lacks_flags_of(self, volume: Volume) -> bool:
        return bool(volume.mount_flags) and not self.mount_flags

    def completes(self, volume: Volume) -> bool:
        """Whether an update from this volume's file would erase nothing."""
        is_known = self.secrets is not None and not self.lacks_flags_of(volume)
        return is_known or volume.type != "csi"


_NOTHING_SUPPLIED = Hidden()


def path(volume: Volume) -> str:
    """Return a relative file path that is unique to the volume, even if case is ignored."""
    stem = _safe(volume.key.id) + (f".{_safe(volume.node_id[:8])}" if volume.type == "host" else "")
    return f"{_safe(volume.namespace)}/{stem}.hcl"


def _safe(name: str) -> str:
    if _PLAIN_NAME.fullmatch(name):
        return name
    return f"{re.sub('[^a-z0-9]+', '-', name.lower()).strip('-')[:48] or 'volume'}+{digest(name)}"


def quote(text: str) -> str:
    def escape(found: re.Match[str]) -> str:
        character = found[0]
        if character in _ESCAPES:
            return _ESCAPES[character]
        if character.isprintable() and character != "\ufffd":
            return character
        return (
            f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"
        )

    return f'"{_SPECIAL.sub(escape, text)}"'


def write(volume: Volume, hidden: Hidden = _NOTHING_SUPPLIED) -> str:
    is_csi = volume.type == "csi"
    if is_csi and hidden.mode == "create":  # the plugin chooses these anew for each disk
        volume = replace(volume, external_id="", context={})
    registered_host = not is_csi and not volume.plugin_id
    head = {
        "type": volume.type,
        "id": volume.id * is_csi,
        "name": volume.name,
        "namespace": volume.namespace,
        "plugin_id": volume.plugin_id,
        "external_id": volume.external_id,
        "node_id": volume.node_id,
        "host_path": volume.host_path * registered_host,
        "capacity": _size(volume.capacity * registered_host),
        "capacity_min": _size(volume.capacity_min),
        "capacity_max": _size(volume.capacity_max),
    }
    parts = [_pairs({key: value for key, value in head.items() if value})]
    parts += [_block("capability", _pairs(each._asdict())) for each in volume.capabilities]
    mount_options = _pairs({"fs_type": volume.fs_type} if volume.fs_type else {})
    if volume.mount_flags and hidden.mount_flags:
        mount_options.append(f"mount_flags = [{', '.join(map(quote, hidden.mount_flags))}]")
    if mount_options:
        parts.append(_block("mount_options", mount_options))
    if is_csi and hidden.secrets:
        parts.append(_block("secrets", _pairs(hidden.secrets)))
    parts += [
        _block(name, _pairs(pairs))
        for name in ("parameters", "context")
        if (pairs := getattr(volume, name))
    ]
    if (request := volume.topology_request) is not None:
        wishes = _topologies("required", request.required) + _topologies(
            "preferred", request.preferred
        )
        parts.append(_block("topology_request", wishes))
    parts += [
        _block("constraint", _pairs(c._asdict()))
        for c in volume.constraints
        if c.attribute != NODE_ID or c.operator != "is"
    ]
    if is_csi:
        parts.append(_settings(volume, hidden))
    return "\n\n".join("\n".join(part) for part in parts) + "\n"


def _settings(volume: Volume, hidden: Hidden) -> list[str]:
    """Return a CSI volume's `volward` block, with the comments that explain it."""
    comments, lines = [], []
    if not hidden.completes(volume):
        ignore = ['ignore = ["mount_options"]'] if hidden.lacks_flags_of(volume) else []
        comments = _PAUSED.format(and_ignore=" and `ignore`" if ignore else "").split("\n")
        lines = ["paused = true", *ignore]
    comments += _REGISTERED.split("\n") if hidden.mode == "register" else []
    mode = f'{"mode":{len("paused") if lines else 1}} = "{hidden.mode}"'
    return comments + _block("volward", [*lines, mode])


def _size(count: int) -> str:
    return size_in_a_file(count) if count else ""


def _pairs(pairs: Mapping[str, str]) -> list[str]:
    keys = {key: key if _BARE_KEY.fullmatch(key) else quote(key) for key in pairs}
    width = min(24, max(map(len, keys.values()), default=0))
    return [f"{keys[key]:{width}} = {quote(value)}" for key, value in pairs.items()]


def _block(name: str, lines: Iterable[str]) -> list[str]:
    return [f"{name} {{", *(f"  {line}" for line in lines), "}"]


def _topologies(name: str, found: tuple[Segments, ...]) -> list[str]:
    each = (
        line
        for segments in found
        for line in _block("topology", _block("segments", _pairs(segments)))
    )
    return _block(name, each) if found else []
