"""A tree of files to what is desired. Unchanged files are not read twice."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from fnmatch import fnmatchcase
from glob import escape
from json import dumps

from msgspec import Struct
from msgspec.structs import replace

from volward.manifest import copies, environments, opaque
from volward.manifest import settings as volward_block
from volward.manifest.decode import Keys, decode, top_level
from volward.manifest.defaults import Defaults, Folders
from volward.manifest.document import Document, unreadable
from volward.manifest.environments import Overlay
from volward.manifest.lint import TEMPLATE_MARK, Lint
from volward.model.spec import Desired, Problem, Spec
from volward.model.volume import Key
from volward.source.tree import DEFAULTS_FILE, File, Tree


class Reading(Struct, frozen=True):
    """What one file came to. A file that is no volume file has nothing."""

    spec: Spec | None = None
    problems: tuple[Problem, ...] = ()
    valid: bool = False
    unreadable: bool = False  # says nothing of the content, so it is not remembered
    is_opaque: bool = False
    environments: tuple[tuple[str, int], ...] = ()  # each with its line


class _Memo(Struct, frozen=True):
    stamp: Hashable
    defaults: Defaults
    certain: bool  # that it is a volume file
    reading: Reading

    def holds_for(self, file: File, defaults: Defaults, certain: bool) -> bool:
        """A file that declares a volume by itself is read alike once the ledger knows it."""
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
        self._environment = environment
        self._namespace = namespace
        self._exclude = exclude
        self._lint = lint
        self._readings: dict[str, _Memo] = {}
        self.read_failed = False  # in the last load, so the same tree may load differently

    def load(self, tree: Tree, known: Collection[str] = ()) -> Desired:
        """`known` are the paths that the ledger has as volume files."""
        folders = Folders(tree, self._environment)
        self.read_failed = folders.read_failed
        paths = frozenset(file.path for file in tree.files)
        # After a move of the whole folder, only the file's name is left to go by.
        gone = (path for path in known if path not in paths)
        moved = {posixpath.basename(path) for path in gone if not tree.origin.holds(path)}
        problems = [*tree.problems, *self._skipped_links(tree, folders)]
        blocks: dict[str, dict[str, int]] = defaultdict(dict)  # the files and lines of each
        skipped: list[Spec] = []
        opaque_files = []
        held: list[Spec] = []
        unread, uncommitted = set(tree.unread), set(tree.uncommitted)
        earlier, self._readings = self._readings, {}
        valid: list[Spec] = []
        for file in tree.files:
            folder, slash, name = file.path.rpartition("/")
            if name == DEFAULTS_FILE:
                continue
            defaults = folders.defaults(folder or slash)
            if defaults.uncommitted:
                uncommitted.add(file.path)
            certain = file.named or file.path in known or name in moved
            memo = earlier.get(file.path)
            if not (memo and memo.holds_for(file, defaults, certain)):
                memo = _Memo(file.stamp, defaults, certain, self._read(file, defaults, certain))
            reading = memo.reading
            if reading.unreadable:
                self.read_failed = True
            else:
                self._readings[file.path] = memo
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
        slips = environments.misspelt(self._environment, blocks, folders.environments)
        problems += slips.values()
        applied: list[Spec] = []
        for spec in valid:
            if spec.file in slips or (spec.settings.skip and spec.settings.paused):
                held.append(spec)
            else:
                (skipped if spec.settings.skip else applied).append(spec)
        specs, clashing, clashes = _each_once(applied) if self._lint else (applied, [], [])
        held += clashing
        problems += clashes
        not_applied = (*held, *skipped)  # guard: skipped-file-withdraws
        return Desired(
            specs=tuple(specs),
            problems=(*folders.problems, *problems),
            held=frozenset(key for spec in held for key in _spoken_for(spec)),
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

    def _read(self, file: File, defaults: Defaults, certain: bool) -> Reading:
        try:
            doc = Document(file.shown, file.read())
        except OSError as error:
            return Reading(problems=(unreadable(file, error),), unreadable=True)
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
            overlay = environments.read(doc, blocks.get(self._environment))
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
        """The file's spec, right or wrong, and whether the file looks like a template."""
        keys, offsets = environments.laid_over(base, overlay), overlay.offsets
        volume = decode(doc, keys)
        is_template = doc.failed and bool(TEMPLATE_MARK.search(doc.text))
        if volume is None:
            return None, is_template
        written = volward_block.read(doc, base.get("volward", []))
        settings = replace(defaults.settings, **written | volward_block.read(doc, overlay.settings))
        chosen = {name: each for name, each in defaults.given if name not in overlay.keys}
        chosen |= environments.given(doc, overlay, ("name_prefix",))
        volume, overlaid = environments.placed(volume, chosen, settings)
        overlaid |= {name: f"{doc.name}:{doc.line(offset)}" for name, offset in offsets.items()}
        if volume.type == "csi":
            settings = replace(settings, has_grace=False)  # its disk is retired in any case
        if volume.host_path and not (volume.node_id or settings.per_node):
            message = "host_path needs node_id or per_node, to say whose path it is"
            doc.error(keys["host_path"][0].offset, message)
        if self._lint:
            lint = Lint(doc, keys, volume, settings, offsets)
            lint.run()
            is_template |= lint.is_template
            volume = replace(volume, namespace=volume.namespace or self._namespace)
        own = volward_block.places([*overlay.settings, *base.get("volward", [])])
        places = {name: items[0].offset for name, items in keys.items()} | own
        lines = {name: doc.line(offset) for name, offset in places.items()}
        spec = Spec(volume.key, volume, settings, file.shown, file.path, lines, overlaid=overlaid)
        if self._lint:
            copies.check(doc, spec, own, places.get("volward", places["type"]))
        return spec, is_template


def _spoken_for(spec: Spec) -> set[Key]:
    return {spec.key, spec.former_key or spec.key}


def _how_to_exclude(file: File) -> str:
    glob = dumps(escape(posixpath.basename(file.path)), ensure_ascii=False)
    return f"put in volward.hcl beside it: volward {{ exclude = [{glob}] }}"


def _matches(path: str, glob: str) -> bool:
    """A glob with no slash matches a name at any depth, and a folder takes its files with it."""
    glob = glob.removeprefix("./").rstrip("/")
    anywhere = "/" not in glob or glob.startswith("**/")
    stem = glob.removeprefix("**/").removeprefix("/")
    starts = (stem, f"*/{stem}") if anywhere else (stem,)
    return any(fnmatchcase(path, start + end) for start in starts for end in ("", "/*"))


def _each_once(specs: list[Spec]) -> tuple[list[Spec], list[Spec], list[Problem]]:
    """One spec for each volume; those of volumes whose files disagree; and the problems."""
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
