"""Loads a tree of files into the desired state. Unchanged files are not read twice."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from volward.manifest import environments
from volward.manifest.defaults import Defaults, Folders
from volward.manifest.reading import Reader, Reading, Wanted
from volward.model.spec import Desired, Problem, Spec
from volward.model.volume import Key
from volward.source.tree import DEFAULTS_FILE, File, Tree


class _Memo(Struct, frozen=True):
    stamp: Hashable
    defaults: Defaults
    certain: bool  # the file is known to be a volume file
    reading: Reading

    def holds_for(self, file: File, defaults: Defaults, certain: bool) -> bool:
        """Whether this cached reading is still valid for the file.

        A file that already gave a spec reads the same once the ledger knows it as a volume file.
        """
        is_alike = certain == self.certain or (certain and self.reading.spec is not None)
        return is_alike and file.stamp == self.stamp and defaults == self.defaults


class Loader:
    def __init__(
        self,
        namespace: str,
        exclude: Sequence[str] = (),
        *,
        lint: bool = True,
        environment: str = "",
    ) -> None:
        self._reader = Reader(namespace, environment, lint)
        self._environment = environment
        self._exclude = exclude
        self._memos: dict[str, _Memo] = {}
        self.read_failed = False  # in the last load, so the same tree may load differently

    def load(self, tree: Tree, known: Collection[str] = ()) -> Desired:
        """Read the tree's volume files. `known` has the paths of the ledger's volume files."""
        folders = Folders(tree, self._environment)
        self.read_failed = folders.read_failed
        paths = frozenset(file.path for file in tree.files)
        problems = [*tree.problems, *self._skipped_links(tree, folders)]
        blocks: dict[str, dict[str, int]] = defaultdict(dict)  # each environment's files and lines
        skipped: list[Spec] = []
        opaque_files = []
        held: list[Spec] = []
        unread, uncommitted = set(tree.unread), set(tree.uncommitted)
        valid: list[Spec] = []
        for file, memo in self._read(tree, folders, known, paths):
            defaults, reading = memo.defaults, memo.reading
            self.read_failed |= reading.unreadable
            if defaults.uncommitted:
                uncommitted.add(file.path)
            may_be_excluded = (self._exclude or defaults.excludes) and not file.named
            excluded = may_be_excluded and self._is_excluded(file.path, file.shown, defaults, tree)
            if excluded:
                unread.add(file.path)
            elif reading.problems or reading.environments:
                problems += reading.problems
                opaque_files += [file.shown] * reading.is_opaque
                for environment, line in reading.environments:
                    blocks[environment][file.shown] = line
            if reading.spec and (excluded or defaults.broken or not reading.valid):
                held.append(reading.spec)
            elif reading.spec:
                valid.append(reading.spec)
        misspelt = environments.misspelt(self._environment, blocks, folders.environments)
        problems += misspelt.values()
        applied: list[Spec] = []
        for spec in valid:
            if spec.file in misspelt or (spec.settings.skip and spec.settings.paused):
                held.append(spec)
            else:
                (skipped if spec.settings.skip else applied).append(spec)
        specs, clashing, clashes = _unique(applied) if self._reader.lint else (applied, [], [])
        held += clashing
        problems += clashes
        not_applied = (*held, *skipped)  # guard: skipped-file-withdraws
        return Desired(
            specs=tuple(specs),
            problems=(*folders.problems, *problems),
            held=frozenset(key for spec in held for key in _keys_named_by(spec)),
            paths=paths.difference(spec.path for spec in skipped),
            unread=frozenset(unread),
            uncommitted=frozenset(uncommitted),
            origin=tree.origin,
            revision=tree.revision,
            held_specs=not_applied,
            windows=folders.windows,
            environment=self._environment,
            environments=frozenset((*folders.environments, *blocks)),
            opaque=tuple(opaque_files),
        )

    def _read(
        self, tree: Tree, folders: Folders, known: Collection[str], paths: Collection[str]
    ) -> list[tuple[File, _Memo]]:
        """Read every file but a volward.hcl, from the cache if the file is unchanged."""
        # After a move of the whole folder, only the file's name is left to go by.
        gone = (path for path in known if path not in paths)
        moved = {posixpath.basename(path) for path in gone if not tree.origin.holds(path)}
        memos, files, wanted = dict(self._memos), [], []
        for file in tree.files:
            folder, slash, name = file.path.rpartition("/")
            if name == DEFAULTS_FILE:
                continue
            files.append(file)
            defaults = folders.defaults(folder or slash)
            certain = file.named or file.path in known or name in moved
            if not ((memo := memos.get(file.path)) and memo.holds_for(file, defaults, certain)):
                wanted.append(Wanted(file, defaults, certain))
        readings = self._reader.read(wanted)
        for (file, defaults, certain), reading in zip(wanted, readings, strict=True):
            memos[file.path] = _Memo(file.stamp, defaults, certain, reading)
        found = [(file, memos[file.path]) for file in files]
        self._memos = {file.path: memo for file, memo in found if not memo.reading.unreadable}
        return found

    def _skipped_links(self, tree: Tree, folders: Folders) -> Iterator[Problem]:
        for path, problem in tree.skipped:
            if not self._is_excluded(
                path, problem.file, folders.defaults(posixpath.dirname(path)), tree
            ):
                yield problem

    def _is_excluded(self, path: str, shown: str, defaults: Defaults, tree: Tree) -> bool:
        flags = [(folder, glob) for folder in tree.origin.paths for glob in self._exclude]
        return any(_matches(shown, glob) for glob in self._exclude) or any(
            _matches(path.removeprefix(folder + "/"), glob)
            for folder, glob in (*defaults.excludes, *flags)
        )


def _keys_named_by(spec: Spec) -> set[Key]:
    return {spec.key, spec.former_key or spec.key}


def _matches(path: str, glob: str) -> bool:
    """A glob with no slash matches a name at any depth, and a folder takes its files with it."""
    glob = glob.removeprefix("./").rstrip("/")
    anywhere = "/" not in glob or glob.startswith("**/")
    stem = glob.removeprefix("**/").removeprefix("/")
    starts = (stem, f"*/{stem}") if anywhere else (stem,)
    return any(fnmatchcase(path, start + end) for start in starts for end in ("", "/*"))


def _unique(specs: list[Spec]) -> tuple[list[Spec], list[Spec], list[Problem]]:
    """Return one spec per volume, the specs of volumes whose files disagree, and the problems."""
    if len({spec.key for spec in specs}) == len(specs):
        return specs, [], []
    declared = defaultdict(list)
    for spec in specs:
        declared[spec.key].append(spec)
    single, held, problems = [], [], []
    for same in declared.values():
        problems += (clashes := list(_duplicates(same)))
        if any(problem.severity == "error" for problem in clashes):
            held += same
        else:
            single.append(same[0])
    return single, held, problems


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
