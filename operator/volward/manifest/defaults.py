"""The default settings that volward.hcl files give to the volume files below them."""

import posixpath
from typing import Any, NamedTuple

from msgspec.structs import replace

from volward.manifest import environments, settings
from volward.manifest.decode import top_level
from volward.manifest.document import Document, unreadable
from volward.manifest.environments import Given
from volward.model.schedule import Window
from volward.model.spec import Problem, Settings
from volward.source.tree import DEFAULTS_FILE, File, Tree


class Defaults(NamedTuple):
    """The merged settings of the volward.hcl files in and above a folder."""

    settings: Settings = Settings()
    given: tuple[tuple[str, Given], ...] = ()  # from environment blocks, the nearest last
    excludes: tuple[tuple[str, str], ...] = ()  # folder and glob
    broken: bool = False
    uncommitted: bool = False


class _Own(NamedTuple):
    settings: dict[str, Any]
    given: dict[str, Given]


_NOTHING = _Own({}, {})


class Folders:
    """Works out each folder's defaults from its own volward.hcl and its parent folders'."""

    def __init__(self, tree: Tree, environment: str) -> None:
        self.problems: list[Problem] = []
        self.read_failed = False
        self.environments: set[str] = set()
        self._defaults: dict[str, Defaults] = {}
        self._tree, self._environment = tree, environment
        self._own = {
            posixpath.dirname(file.path): self._read(file)
            for file in tree.files
            if file.path.rpartition("/")[2] == DEFAULTS_FILE
        }

    @property
    def windows(self) -> dict[str, Window | None]:
        found = ((path, own.settings) for path, own in self._own.items() if own)
        return {path: own["window"] for path, own in found if "window" in own}

    def defaults(self, folder: str) -> Defaults:
        if folder not in self._defaults:
            parent = posixpath.dirname(folder)
            above = Defaults() if parent == folder else self.defaults(parent)
            found = self._own.get(folder, _NOTHING)
            if (path := posixpath.join(folder, DEFAULTS_FILE)) in self._tree.unread:
                cause = "a link or not checked out, so the volumes below it lack its settings"
                self.problems.append(Problem("error", path, 1, 1, cause))
                found = None
            own = found or _NOTHING
            self._defaults[folder] = Defaults(
                replace(above.settings, **own.settings),
                (*above.given, *own.given.items()),
                above.excludes + tuple((folder, glob) for glob in own.settings.get("exclude", ())),
                # Without its defaults a file could lose `paused` or `recreate = "never"`.
                broken=above.broken or found is None,
                uncommitted=above.uncommitted or path in self._tree.uncommitted,
            )
        return self._defaults[folder]

    def _read(self, file: File) -> _Own | None:
        try:
            doc = Document(file.shown, file.read())
        except OSError as error:
            self.problems.append(unreadable(file, error))
            self.read_failed = True
            return None
        root = doc.parse()
        keys, blocks = environments.split(doc, top_level(root) if root else {})
        self.environments.update(blocks)
        overlay = environments.read(doc, blocks.get(self._environment), defaults=True)
        found = settings.read(doc, keys.pop("volward", []), defaults=True)
        found |= settings.read(doc, overlay.settings, defaults=True)
        own = _Own(found, environments.given(doc, overlay))
        for stray, *_ in keys.values():
            doc.error(stray.offset, f"{DEFAULTS_FILE} holds one volward {{ … }} block, no more")
        self.problems += doc.problems
        return None if doc.failed else own
