"""Finds volume files that moved into a hidden folder or behind a link.

Such a file is not applied, and its volume is not removed.
"""

import posixpath
import re
from collections.abc import Hashable, Iterator, Mapping

from msgspec.structs import replace

from volward.manifest.loader import Loader
from volward.model.spec import Desired, Problem, Spec
from volward.model.usage import set_of
from volward.model.volume import Key
from volward.source.tree import DEFAULTS_FILE, File, Hidden, Tree

# Spares the scanner the many JSON files that tools keep in hidden folders.
_MAY_BE_A_VOLUME = re.compile(rb"type\W{1,64}(?:csi|host)\b")


class HiddenFiles:
    """Searches for hidden files only while a volume's file is missing.

    The search is repeated only after a folder has changed.
    """

    def __init__(self, namespace: str, environment: str = "") -> None:
        self._loader = Loader(namespace, environment=environment)
        self._searched: tuple[Tree, Hidden] | None = None
        self._found = Desired()
        self._not_volume_files: set[Hashable] = set()  # files known not to be volume files

    def have_changed(self) -> bool:
        return self._searched is not None and not self._searched[1].is_current()

    def hold(self, tree: Tree, desired: Desired, paths: Mapping[Key, str]) -> Desired:
        """Return `desired` with the volumes whose files are now hidden kept from removal.

        `paths` has the last known file of each volume that could be removed.
        """
        missing = {key: path for key, path in paths.items() if path not in desired.paths}
        if missing:
            declared = _Declared(desired.specs)
            missing = {key: path for key, path in missing.items() if not declared.find(key)}
        if not missing:
            self._searched = None
            return desired
        found = self._search(tree)
        hidden = _Declared((*found.specs, *found.held_specs))
        # A file that is too broken to name its volume is recognised by its file name.
        broken = {
            posixpath.basename(each.file): each.file
            for each in found.problems
            if each.severity == "error"
        }
        moved, specs = {}, {}
        for key, path in missing.items():
            if spec := hidden.find(key):
                moved[path], specs[spec.path] = spec.file, spec
            elif file := broken.get(posixpath.basename(path)):
                moved[path] = file
        unread = desired.unread.union(moved)  # guard: hidden-is-not-removed
        return replace(
            desired,
            unread=unread,
            held_specs=(*desired.held_specs, *specs.values()),
            problems=(*desired.problems, *map(_warning, sorted(set(moved.values())))),
        )

    def _search(self, tree: Tree) -> Desired:
        if self._searched is None or self._searched[0] is not tree or self.have_changed():
            hidden = tree.hidden()
            defaults = (each for each in tree.files if _is_defaults(each))
            files = *defaults, *self._volume_files(hidden)
            self._found = self._loader.load(Tree(files, tree.origin))
            self._searched = tree, hidden
        return self._found

    def _volume_files(self, hidden: Hidden) -> Iterator[File]:
        earlier, self._not_volume_files = self._not_volume_files, set()
        for file in hidden.files:
            version = file.path, file.stamp
            if version not in earlier and _may_matter(file):
                yield file
            else:
                self._not_volume_files.add(version)


class _Declared:
    def __init__(self, specs: tuple[Spec, ...]) -> None:
        self._by_key = {key: spec for spec in specs for key in (spec.former_key, spec.key) if key}

    def find(self, key: Key) -> Spec | None:
        """Return the spec that declares this volume, or the set that the volume belongs to."""
        whole = self._by_key.get(set_of(key)._replace(node=""))
        return self._by_key.get(key) or (whole if whole and whole.settings.is_set else None)


def _is_defaults(file: File) -> bool:
    return posixpath.basename(file.path) == DEFAULTS_FILE


def _may_matter(file: File) -> bool:
    try:
        text = file.read().replace(b"\0", b"").lower()  # UTF-16 too
    except OSError:
        return True
    return _is_defaults(file) or b"plugin_id" in text or bool(_MAY_BE_A_VOLUME.search(text))


def _warning(file: str) -> Problem:
    is_hidden = "/." in f"/{file}".replace("/..", "")
    place = "in a hidden folder" if is_hidden else "behind a link"
    advice = "move or delete it" if is_hidden else "add --follow-links"
    message = f"{place}, so its volume is neither changed nor removed; {advice}"
    return Problem("warning", file, 1, 1, message)
