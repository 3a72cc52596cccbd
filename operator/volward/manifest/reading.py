"""Reads one volume file into its spec and its problems."""

import posixpath
from collections.abc import Sequence
from glob import escape
from json import dumps
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from volward.manifest import copies, environments, grow, opaque
from volward.manifest import settings as volward_block
from volward.manifest.decode import Keys, decode, top_level
from volward.manifest.defaults import Defaults
from volward.manifest.document import Document, unreadable
from volward.manifest.environments import Overlay
from volward.manifest.lint import TEMPLATE_MARK, Lint
from volward.model.spec import Problem, Spec
from volward.source.tree import File

_AT_ONCE = 32  # system calls between every two files make the parsing a seventh slower


class Wanted(NamedTuple):
    """A file to read, with its folder's defaults."""

    file: File
    defaults: Defaults
    certain: bool  # the file is known to be a volume file


class Reading(Struct, frozen=True):
    """The result of reading one file. It is empty for a file that is not a volume file."""

    spec: Spec | None = None
    problems: tuple[Problem, ...] = ()
    valid: bool = False
    unreadable: bool = False  # a failed read says nothing of the content, so it is not cached
    is_opaque: bool = False
    environments: tuple[tuple[str, int], ...] = ()  # each environment's name and line


class Reader(Struct, frozen=True):
    namespace: str  # for files that name none
    environment: str
    lint: bool

    def read(self, wanted: Sequence[Wanted]) -> list[Reading]:
        readings: list[Reading] = []
        for start in range(0, len(wanted), _AT_ONCE):
            batch = wanted[start : start + _AT_ONCE]
            readings += map(self._reading, batch, [_content(each.file) for each in batch])
        return readings

    def _reading(self, wanted: Wanted, content: bytes | Problem) -> Reading:
        file, defaults, certain = wanted
        if isinstance(content, Problem):
            return Reading(problems=(content,), unreadable=True)
        doc = Document(file.shown, content)
        if doc.opaque:
            is_error = certain or opaque.suggests_a_volume(file.path)
            message = f"{doc.opaque}. If it is no volume file, {_how_to_exclude(file)}"
            problem = Problem("error" if is_error else "warning", file.shown, 1, 1, message)
            return Reading(problems=(problem,), is_opaque=True)
        if not certain and not doc.declares_volume():
            return Reading()
        root = doc.parse()
        keys, blocks = environments.split(doc, top_level(root) if root else {})
        spec, is_template = None, bool(doc.failed and TEMPLATE_MARK.search(doc.text))
        if root:
            overlay = environments.read(doc, blocks.get(self.environment))
            spec, is_template = self._spec(doc, file, defaults, keys, overlay)
        problems = sorted(doc.problems, key=lambda problem: (problem.line, problem.column))
        if doc.failed and is_template:
            first = next(i for i, each in enumerate(problems) if each.severity == "error")
            advice = f"If this is a template, {_how_to_exclude(file)}"
            problems[first] = replace(
                problems[first], message=f"{problems[first].message}. {advice}"
            )
        lines = tuple((name, doc.line(block.offset)) for name, block in blocks.items())
        return Reading(spec, tuple(problems), valid=not doc.failed, environments=lines)

    def _spec(
        self, doc: Document, file: File, defaults: Defaults, base: Keys, overlay: Overlay
    ) -> tuple[Spec | None, bool]:
        """Return the file's spec, valid or not, and whether the file looks like a template."""
        keys, offsets = environments.apply_overlay(base, overlay), overlay.offsets
        volume = decode(doc, keys)
        is_template = doc.failed and bool(TEMPLATE_MARK.search(doc.text))
        if volume is None:
            return None, is_template
        written = volward_block.read(doc, base.get("volward", []))
        written |= volward_block.read(doc, overlay.settings)
        settings = replace(defaults.settings, **written) if written else defaults.settings
        chosen = {name: each for name, each in defaults.given if name not in overlay.keys}
        chosen |= environments.given(doc, overlay, ("name_prefix",))
        volume, overlaid = environments.placed(volume, chosen, settings)
        overlaid |= {name: f"{doc.name}:{doc.line(offset)}" for name, offset in offsets.items()}
        if volume.host_path and not (volume.node_id or settings.per_node):
            message = "host_path needs node_id or per_node, to say whose path it is"
            doc.error(keys["host_path"][0].offset, message)
        if self.lint:
            lint = Lint(doc, keys, volume, settings, offsets)
            lint.run()
            is_template |= lint.is_template
            volume = replace(volume, namespace=volume.namespace or self.namespace)
        own = volward_block.places([*overlay.settings, *base.get("volward", [])])
        places = {name: items[0].offset for name, items in keys.items()} | own
        lines = {name: doc.line(offset) for name, offset in places.items()}
        spec = Spec(volume.key, volume, settings, file.shown, file.path, lines, overlaid=overlaid)
        if self.lint:
            for check in (copies.check, grow.check):
                check(doc, spec, own, places.get("volward", places["type"]))
        return spec, is_template


def _content(file: File) -> bytes | Problem:
    try:
        return file.read()
    except OSError as error:
        return unreadable(file, error)


def _how_to_exclude(file: File) -> str:
    glob = dumps(escape(posixpath.basename(file.path)), ensure_ascii=False)
    return f"put in volward.hcl beside it: volward {{ exclude = [{glob}] }}"
