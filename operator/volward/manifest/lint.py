"""Finds mistakes that the `nomad` CLI sends silently, and that the server refuses or misreads."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from volward.manifest.decode import MODE_KEYS, Keys
from volward.manifest.document import Document, did_you_mean
from volward.manifest.syntax import Block, Value
from volward.manifest.tokens import Token
from volward.model.secrets import MASK, REFERENCE, SECRET_WORD, is_literal, passwords_in
from volward.model.spec import Problem, Settings, Spec
from volward.model.units import size
from volward.model.volume import RETIRED_PREFIX, STAGING_PREFIX, Volume

_SINGLE_NODE = ("single-node-reader-only", "single-node-writer")
ACCESS_MODES = {
    "csi": (
        *_SINGLE_NODE,
        "multi-node-reader-only",
        "multi-node-single-writer",
        "multi-node-multi-writer",
    ),
    "host": (*_SINGLE_NODE, "single-node-single-writer", "single-node-multi-writer"),
}
ATTACHMENT_MODES = ("file-system", "block-device")

# What sed, envsubst, nomad-pack and their like would have replaced.
TEMPLATE_MARK = re.compile(r"\[\[|\{\{|\$\{(?!nomad:|env:|attr\.|meta\.|node\.)|__[A-Z]|%[A-Z]")
_ALL_CAPS = r"__[A-Z][A-Z0-9_]{0,62}__|%[A-Z][A-Z_]{2,62}%|\$\{[A-Z][A-Z0-9_]{0,62}\}|\[\[ "
_IN_VALUE = re.compile(_ALL_CAPS)
_IN_IDENTITY = re.compile(
    _ALL_CAPS + r"|\$\{|\{\{|\[\[|\$[A-Z]|(?<![A-Za-z])(?:[A-Z]{1,32}_(?:NAME|ID)|CHANGE_?ME)\b"
)
# Each placeholder above and each reference contains one of these, or an escape that spells it.
_MARKS = ("$", "%", "__", "[[", "{{", "_NAME", "_ID", "CHANGE", "\\")
_IDENTITY = ("id", "name", "namespace", "plugin_id", "external_id", "node_id", "node_pool")
DOT_NAMES = (".", "..")  # in a URL's path these mean folders
NAMESPACE = re.compile(r"[a-zA-Z0-9-]{1,128}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_VARIABLE = re.compile(r"[a-zA-Z0-9_~/-]{1,128}#.+")
_ALMOST_A_REFERENCE = re.compile(r"\$\{ ?(?:nomad|env|vault) ?[:.]", re.IGNORECASE)
_ENV_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# These fields go into the labels of records and the list of slow calls, which must fit a Variable.
_NAMES, _LONGEST_NAME = ("id", "name", "plugin_id"), 500


class Lint:
    def __init__(
        self,
        doc: Document,
        keys: Keys,
        volume: Volume,
        settings: Settings,
        overlaid: Mapping[str, int],
    ) -> None:
        """`overlaid` has the offset of each key and setting that an environment block sets."""
        self.overlaid = overlaid
        self.doc, self.keys, self.volume, self.settings = doc, keys, volume, settings
        self.is_template = False

    def run(self) -> None:
        self._texts()
        self._identity()
        self._capabilities()
        self._sizes()
        self._settings()
        if self.volume.type == "csi":
            self._csi()
        else:
            self._host()

    def _error(self, key: str, message: str, *involved: str) -> None:
        """Report an error at `key`, or where an environment sets that key or an `involved` key."""
        at_key = self.keys.get(key, self.keys["type"])[0].offset
        overlaid = (self.overlaid[name] for name in (key, *involved) if name in self.overlaid)
        self.doc.error(next(overlaid, at_key), message)

    def _texts(self) -> None:
        # A look at the whole file spares most files the searches of each literal.
        has_marks = any(mark in self.doc.text for mark in _MARKS)
        for name, items in self.keys.items():
            if not (has_marks or name in ("secrets", "mount_options")):
                continue
            for key, token in _literals(Block(items)):
                if name in _IDENTITY and _IN_IDENTITY.search(token.text):
                    self.is_template = True
                    self.doc.error(token.offset, f"{name} holds a placeholder; fill it in")
                elif _IN_VALUE.search(token.text):
                    self.doc.warn(token.offset, f"{key}: Nomad sends this placeholder as it is")
                if name == "secrets" or (name, key) == ("mount_options", "mount_flags"):
                    self._secret(key, token, is_flag=name != "secrets")
                elif REFERENCE.search(token.text):
                    self.doc.error(token.offset, "references work in secrets and mount_flags only")

    def _secret(self, key: str, token: Token, *, is_flag: bool) -> None:
        for store, name in REFERENCE.findall(token.text):
            if not (_VARIABLE if store == "nomad" else _ENV_NAME).fullmatch(name):
                self.doc.error(token.offset, "write ${nomad:PATH#ITEM} or ${env:NAME}")
            elif store == "nomad" and "//" in f"/{name.partition('#')[0]}":
                self.doc.error(token.offset, "a Variable's path has no leading / and no //")
        if _ALMOST_A_REFERENCE.search(REFERENCE.sub("", token.text)):
            advice = "write ${nomad:PATH#ITEM} or ${env:NAME}"
            self.doc.warn(token.offset, f"{key}: this is sent as it is; for a reference, {advice}")
        elif token.text == MASK:
            self.doc.error(token.offset, f"{MASK} is what Nomad shows; write the real value")
        elif (
            passwords_in(token.text)
            if is_flag
            else SECRET_WORD.search(key) and is_literal(token.text)
        ):
            advice = "keep it in a Nomad Variable and write ${nomad:PATH#ITEM}"
            self.doc.warn(token.offset, f"{key} holds a literal password; {advice}")

    def _identity(self) -> None:
        volume = self.volume
        field, value = ("id", volume.id) if volume.type == "csi" else ("name", volume.name)
        if not value:
            self._error(field, f'a {volume.type} volume needs {field} = "…"')
        elif volume.type == "csi" and ("/" in value or value in DOT_NAMES):
            problem = "Nomad cannot read or remove an ID that is . or .. or has / in it"
            self._error(field, f"{problem}; use - instead")
        elif value.startswith(RETIRED_PREFIX):
            self._error(field, f"{RETIRED_PREFIX}… is kept for disks that volward set aside")
        elif value.startswith(STAGING_PREFIX):
            self._error(field, f"{STAGING_PREFIX}… is kept for volumes that volward is preparing")
        elif not value.isprintable():
            self._error(field, f"{field} holds a character that cannot be printed; remove it")
        for name in _NAMES:
            if len(getattr(volume, name).encode()) > _LONGEST_NAME:
                self._error(name, f"{name} takes at most {_LONGEST_NAME} bytes")
        if volume.namespace and not self.is_template and not NAMESPACE.fullmatch(volume.namespace):
            self._error("namespace", "a namespace has only letters, digits and -")

    def _capabilities(self) -> None:
        volume = self.volume
        if legacy := [self.keys[name][0] for name in MODE_KEYS if name in self.keys]:
            modes = dict(zip(MODE_KEYS, ("single-node-writer", "file-system"), strict=True))
            modes |= {key.lower(): token.text for key, token in _literals(Block(legacy))}
            block = " ".join(f'{name} = "{value}"' for name, value in modes.items())
            report = self.doc.warn if volume.capabilities else self.doc.error
            report(legacy[0].offset, f"Nomad ignores this here; write capability {{ {block} }}")
        elif volume.type == "csi" and "capability" not in self.keys:
            example = 'access_mode = "single-node-writer" attachment_mode = "file-system"'
            self._error(
                "type", f"a csi volume needs a capability; write capability {{ {example} }}"
            )
        choices = ACCESS_MODES[volume.type], ATTACHMENT_MODES
        for capability in volume.capabilities:
            for name, mode, known in zip(MODE_KEYS, capability, choices, strict=True):
                if mode not in known:
                    written = _literals(Block(self.keys["capability"]))
                    offsets = {(key, token.text): token.offset for key, token in written}
                    offset = offsets.get((name, mode), self.keys["capability"][0].offset)
                    what = "unknown" if mode else "missing"
                    self.doc.error(offset, f"{what} {name}; {did_you_mean(mode, known)}")

    def _sizes(self) -> None:
        least, most = self.volume.sizes
        for name in ("capacity_min", "capacity_max", "capacity"):
            count = getattr(self.volume, name)
            for _, token in _literals(Block(self.keys[name][:1])) if count else ():
                if not token.text.strip()[-1].isalpha():
                    report = self.doc.error if count < 1 << 20 else self.doc.warn
                    report(token.offset, f'{name} has no unit, so it is {size(count)}; add "GiB"?')
        if 0 < most < least:
            self._error(
                "capacity_max", f"capacity_max is below capacity_min, {size(least)}", "capacity_min"
            )
        elif least and self.volume.type == "host" and "capacity_max" not in self.keys:
            self._error("capacity_min", "a host volume with capacity_min also needs capacity_max")

    def _settings(self) -> None:
        settings, is_csi = self.settings, self.volume.type == "csi"
        if settings.per_node and (is_csi or settings.per_alloc or self.volume.node_id):
            self._error(
                "volward",
                "per_node is for a host volume with no node_id or per_alloc",
                "per_node",
                "per_alloc",
                "node_id",
            )
        if settings.per_alloc and self.volume.names_storage and settings.mode != "create":
            self._error(
                "volward",
                "every member of this set would get the same storage",
                "per_alloc",
                "external_id",
            )
        if settings.renamed_from and settings.per_node:
            self._error(
                "volward",
                "renamed_from does not go with per_node; remove one",
                "renamed_from",
                "per_node",
            )
        elif "/" in settings.renamed_from or settings.renamed_from in DOT_NAMES:
            self._error(
                "volward", "Nomad's API cannot address the ID in renamed_from", "renamed_from"
            )
        if settings.on_remove == "delete" and any(map(is_literal, self.volume.secrets.values())):
            self._error(
                "secrets",
                'on_remove = "delete" needs these secrets after the file is gone; '
                "write each as ${nomad:PATH#ITEM} or ${env:NAME}",
                "on_remove",
            )

    def _csi(self) -> None:
        if not self.volume.plugin_id:
            self._error("plugin_id", 'a csi volume needs plugin_id = "…"')
        elif self.volume.plugin_id in DOT_NAMES:
            self._error("plugin_id", "Nomad's API cannot address a plugin named . or ..")
        if self.volume.snapshot_id and self.volume.clone_id:
            self._error("clone_id", "Nomad takes snapshot_id or clone_id, not both", "snapshot_id")

    def _host(self) -> None:
        volume = self.volume
        if volume.node_id and not self.is_template and not _UUID.fullmatch(volume.node_id):
            self._error("node_id", "node_id is the node's full ID; see nomad node status -verbose")
        if self.settings.mode == "register" and not volume.host_path:
            self._error(
                "type", 'mode = "register" needs host_path, and node_id or per_node', "mode"
            )
        if any(each.operator.startswith("distinct_") for each in volume.constraints):
            self._error("constraint", "Nomad refuses distinct_ constraints here; use per_alloc")


def _literals(value: Value, key: str = "") -> Iterator[tuple[str, Token]]:
    """Yield every literal inside a value, with its nearest key."""
    if isinstance(value, Token):
        yield key, value
    elif isinstance(value, Block):
        for item in value.items:
            yield from _literals(item.value, item.key)
    else:
        for each in value:
            yield from _literals(each, key)


def shared_disks(specs: Iterable[Spec]) -> Iterator[Problem]:
    """Report volumes that would share a disk, since a plugin identifies storage by its name."""
    by_name = defaultdict(list)
    for spec in specs:
        if spec.disk_name:
            by_name[spec.volume.plugin_id, spec.disk_name].append(spec)
    for first, *others in by_name.values():
        for spec in others:
            message = f"would share a disk with {first.key} ({first.file}); give it its own name"
            yield Problem("error", spec.file, spec.lines.get("name", 1), 1, message)
