"""A tree of files to what is desired. Unchanged files are not read twice."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from fnmatch import fnmatchcase
from glob import escape
from json import dumps
from typing import Any, NamedTuple

from msgspec.structs import replace

from volward.manifest import copies
from volward.manifest import settings as volward_block
from volward.manifest.decode import decode, top_level
from volward.manifest.document import Document
from volward.manifest.lint import TEMPLATE_MARK, Lint
from volward.model.schedule import Window
from volward.model.spec import Desired, Problem, Settings, Spec
from volward.model.volume import Key
from volward.source.tree import DEFAULTS_FILE, File, Tree


class Reading(NamedTuple):
    """What one file came to. A file that is no volume file has nothing."""

    spec: Spec | None = None
    problems: tuple[Problem, ...] = ()
    valid: bool = False
    unreadable: bool = False  # says nothing of the content, so it is not remembered


class Defaults(NamedTuple):
    """What the volward.hcl files above a folder add up to."""

    settings: Settings = Settings()
    excludes: tuple[tuple[str, str], ...] = ()  # folder and glob
    broken: bool = False
    uncommitted: bool = False


class Loader:
    def __init__(self, namespace: str, exclude: Sequence[str] = (), *, lint: bool = True) -> None:
        self._namespace = namespace
        self._exclude = exclude
        self._lint = lint
        self._readings: dict[Hashable, Reading] = {}
        self.read_failed = False  # in the last load, so the same tree may load differently

    def load(self, tree: Tree, known: Collection[str] = ()) -> Desired:
        """`known` are the paths that the ledger has as volume files."""
        folders = _Folders(tree)
        self.read_failed = folders.read_failed
        paths = frozenset(file.path for file in tree.files)
        # After a move of the whole folder, only the file's name is left to go by.
        gone = (path for path in known if path not in paths)
        moved = {posixpath.basename(path) for path in gone if not tree.origin.holds(path)}
        problems = list(tree.problems)
        declared: dict[Key, list[Spec]] = defaultdict(list)
        held: list[Spec] = []
        unread, uncommitted = set(tree.unread), set(tree.uncommitted)
        earlier, self._readings = self._readings, {}
        for file in tree.files:
            folder, name = posixpath.split(file.path)
            if name == DEFAULTS_FILE:
                continue
            defaults = folders.defaults(folder)
            if defaults.uncommitted:
                uncommitted.add(file.path)
            certain = file.named or file.path in known or name in moved
            memo = file.path, file.stamp, defaults.settings, certain
            reading = earlier.get(memo) or self._read(file, defaults.settings, certain)
            if reading.unreadable:
                self.read_failed = True
            else:
                self._readings[memo] = reading
            excluded = not file.named and self._is_excluded(file, defaults, tree)
            if excluded:
                unread.add(file.path)
            else:
                problems += reading.problems
            if reading.spec and reading.valid and not excluded and not defaults.broken:
                declared[reading.spec.key].append(reading.spec)
            elif reading.spec:
                held.append(reading.spec)
        specs = []
        for same in declared.values():
            clashes = list(_duplicates(same)) if self._lint else []
            problems += clashes
            if any(problem.severity == "error" for problem in clashes):
                held += same
            else:
                specs += same[:1] if self._lint else same
        return Desired(
            specs=tuple(specs),
            problems=(*folders.problems, *problems),
            held=frozenset(key for spec in held for key in _spoken_for(spec)),
            paths=paths,
            unread=frozenset(unread),
            uncommitted=frozenset(uncommitted),
            origin=tree.origin,
            revision=tree.revision,
            held_specs=tuple(held),
            windows=folders.windows,
        )

    def _is_excluded(self, file: File, defaults: Defaults, tree: Tree) -> bool:
        if not self._exclude and not defaults.excludes:
            return False
        flags = [(folder, glob) for folder in tree.origin.paths for glob in self._exclude]
        return any(_matches(file.shown, glob) for glob in self._exclude) or any(
            _matches(file.path.removeprefix(folder + "/"), glob)
            for folder, glob in (*defaults.excludes, *flags)
        )

    def _read(self, file: File, defaults: Settings, certain: bool) -> Reading:
        try:
            doc = Document(file.shown, file.read())
        except OSError as error:
            return Reading(problems=(_unreadable(file, error),), unreadable=True)
        if not certain and not doc.declares_volume():
            return Reading()
        spec, is_template = self._spec(doc, file, defaults)
        problems = sorted(doc.problems, key=lambda problem: (problem.line, problem.column))
        if doc.failed and is_template:
            first = next(i for i, each in enumerate(problems) if each.severity == "error")
            glob = dumps(escape(posixpath.basename(file.path)), ensure_ascii=False)
            advice = f"If this is a template, put in volward.hcl beside it: {_exclude_line(glob)}"
            problems[first] = replace(
                problems[first], message=f"{problems[first].message}. {advice}"
            )
        return Reading(spec, tuple(problems), valid=not doc.failed)

    def _spec(self, doc: Document, file: File, defaults: Settings) -> tuple[Spec | None, bool]:
        """The file's spec, right or wrong, and whether the file looks like a template."""
        root = doc.parse()
        keys = top_level(root) if root else {}
        volume = decode(doc, keys) if root else None
        is_template = doc.failed and bool(TEMPLATE_MARK.search(doc.text))
        if volume is None:
            return None, is_template
        settings = replace(defaults, **volward_block.read(doc, keys.get("volward", [])))
        if volume.type == "csi":
            settings = replace(settings, has_grace=False)  # its disk is retired in any case
        if volume.host_path and not (volume.node_id or settings.per_node):
            message = "host_path needs node_id or per_node, to say whose path it is"
            doc.error(keys["host_path"][0].offset, message)
        if self._lint:
            lint = Lint(doc, keys, volume, settings)
            lint.run()
            is_template |= lint.is_template
            volume = replace(volume, namespace=volume.namespace or self._namespace)
        own = volward_block.places(keys.get("volward", []))
        places = {name: items[0].offset for name, items in keys.items()} | own
        lines = {name: doc.line(offset) for name, offset in places.items()}
        spec = Spec(volume.key, volume, settings, file.shown, file.path, lines)
        if self._lint:
            copies.check(doc, spec, own, places.get("volward", places["type"]))
        return spec, is_template


class _Folders:
    """Each folder's defaults, from the volward.hcl in it and those above."""

    def __init__(self, tree: Tree) -> None:
        self.problems: list[Problem] = []
        self.read_failed = False
        self._defaults: dict[str, Defaults] = {}
        self._tree = tree
        self._own = {
            posixpath.dirname(file.path): self._read(file)
            for file in tree.files
            if posixpath.basename(file.path) == DEFAULTS_FILE
        }

    @property
    def windows(self) -> dict[str, Window | None]:
        return {path: own["window"] for path, own in self._own.items() if own and "window" in own}

    def defaults(self, folder: str) -> Defaults:
        if folder not in self._defaults:
            parent = posixpath.dirname(folder)
            above = Defaults() if parent == folder else self.defaults(parent)
            own = self._own.get(folder, {})
            if (path := posixpath.join(folder, DEFAULTS_FILE)) in self._tree.unread:
                cause = "a link or not checked out, so the volumes below it lack its settings"
                self.problems.append(Problem("error", path, 1, 1, cause))
                own = None
            self._defaults[folder] = Defaults(
                replace(above.settings, **(own or {})),
                above.excludes + tuple((folder, glob) for glob in (own or {}).get("exclude", ())),
                # Without its defaults a file could lose `paused` or `recreate = "never"`.
                broken=above.broken or own is None,
                uncommitted=above.uncommitted or path in self._tree.uncommitted,
            )
        return self._defaults[folder]

    def _read(self, file: File) -> dict[str, Any] | None:
        try:
            doc = Document(file.shown, file.read())
        except OSError as error:
            self.problems.append(_unreadable(file, error))
            self.read_failed = True
            return None
        root = doc.parse()
        keys = top_level(root) if root else {}
        found = volward_block.read(doc, keys.pop("volward", []), defaults=True)
        for stray, *_ in keys.values():
            doc.error(stray.offset, f"{DEFAULTS_FILE} holds one volward {{ … }} block, no more")
        self.problems += doc.problems
        return None if doc.failed else found


def _spoken_for(spec: Spec) -> set[Key]:
    return {spec.key, spec.former_key or spec.key}


def _unreadable(file: File, error: OSError) -> Problem:
    return Problem("error", file.shown, 1, 1, f"unreadable: {error.strerror}")


def _exclude_line(glob: str) -> str:
    return f"volward {{ exclude = [{glob}] }}"


def _matches(path: str, glob: str) -> bool:
    """A glob with no slash matches a name at any depth, and a folder takes its files with it."""
    glob = glob.removeprefix("./").rstrip("/")
    anywhere = "/" not in glob or glob.startswith("**/")
    stem = glob.removeprefix("**/").removeprefix("/")
    starts = (stem, f"*/{stem}") if anywhere else (stem,)
    return any(fnmatchcase(path, start + end) for start in starts for end in ("", "/*"))


def _duplicates(same: list[Spec]) -> Iterator[Problem]:
    first = same[0]
    for spec in same[1:]:
        line = spec.lines.get("id" if spec.key.type == "csi" else "name", 1)
        also = f"{spec.key} is also declared in {first.file}"
        if (spec.volume, spec.settings) == (first.volume, first.settings):
            yield Problem("warning", spec.file, line, 1, f"{also}, the same way; remove one")
        else:
            yield Problem(
                "error", spec.file, line, 1, f"{also}, differently; remove or exclude one"
            )
